"""Whether moves make N+1 worse: the one measure for evacuations, changes of group and plans."""

from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from toolz import concat, unique

from htools.kernel.columns import Columns
from htools.kernel.n1.redundancy import stranded, unintended_losses
from htools.kernel.score import scope_of
from htools.model.refusals import Loss
from htools.model.values import replace


class Exposure(NamedTuple):
    """How far a group is from N+1. It is worse if either count is higher."""

    # The failure domains, mostly single nodes, whose failure it would not survive.
    failures: int = 0
    # The instances that could not leave their node even on their own. More of them need not add to `failures`.
    stranded: int = 0

    def is_within(self, allowed: "Exposure") -> bool:
        return self.failures <= allowed.failures and self.stranded <= allowed.stranded

    def worst_of(self, other: "Exposure") -> "Exposure":
        return Exposure(*map(max, self, other))


class N1Cost(NamedTuple):
    """What moves have cost, for a warning."""

    # One loss for each node whose failure was survivable before.
    failures: tuple[Loss, ...] = ()
    # The instances that are newly stranded on the other nodes.
    stranded: tuple[Loss, ...] = ()


def exposure_of(columns: Columns, group: str) -> Exposure:
    return _with_stranded(columns, group, unsurvivable_count(columns, [group]))


def exposure_unless_worse(columns: Columns, group: str, allowed: Exposure) -> Exposure | None:
    """Measure the group's exposure, or give None if it is worse than `allowed`."""
    failures = count_unless_worse(columns, [group], allowed.failures)
    if failures is None:
        return None
    exposure = _with_stranded(columns, group, failures)
    return exposure if exposure.is_within(allowed) else None


def _with_stranded(columns: Columns, group: str, failures: int) -> Exposure:
    return Exposure(failures, len(stranded(columns, group)) if failures else 0)


def n1_cost(before: Columns, after: Columns, groups: Sequence[str]) -> N1Cost:
    """Name what `groups` could survive `before`, and cannot `after`."""
    exposed = tuple(unsurvivable(after, groups))
    if not exposed:
        return N1Cost()
    known = {loss.node for loss in unsurvivable(before, groups)}
    earlier = {instance.name for group in groups for instance in stranded(before, group)}
    layout = after.layout
    later = (
        Loss(layout.names[layout.domain[layout.position[instance.nodes[0]]]], instance.name)
        for group in groups
        for instance in stranded(after, group)
        if instance.name not in earlier
    )
    return N1Cost(
        failures=tuple(loss for loss in exposed if loss.node not in known),
        stranded=tuple(loss for loss in later if loss.node in known),
    )


def unsurvivable(columns: Columns, groups: Iterable[str]) -> Iterator[Loss]:
    """Yield, lazily, one loss for each node whose failure `groups` would not survive."""
    every = concat(unintended_losses(columns, scope_of(columns), group) for group in groups)
    return unique(every, key=lambda loss: loss.node)


def unsurvivable_count(columns: Columns, groups: Iterable[str]) -> int:
    return sum(1 for _ in unsurvivable(columns, groups))


def count_unless_worse(columns: Columns, groups: Iterable[str], allowed: int) -> int | None:
    """Count the failures that are not survivable, or give None as soon as they are more than `allowed`."""
    count = sum(1 for _ in islice(unsurvivable(columns, groups), allowed + 1))
    return count if count <= allowed else None


def without_failover_to(columns: Columns, nodes: Container[str]) -> Columns:
    failover_target = columns.hardware.failover_target & [name not in nodes for name in columns.layout.names]
    return replace(columns, hardware=replace(columns.hardware, failover_target=failover_target))
