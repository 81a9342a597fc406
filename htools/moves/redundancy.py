"""Whether moves make N+1 worse: the one measure for evacuations, changes of group and plans."""

from collections.abc import Container, Iterable, Iterator
from itertools import islice

from toolz import concat, unique

from htools.kernel.columns import Columns
from htools.kernel.n1.redundancy import unintended_losses
from htools.kernel.score import scope_of
from htools.model.refusals import Loss
from htools.model.values import replace


def unsurvivable(columns: Columns, groups: Iterable[str]) -> Iterator[Loss]:
    """Lazily, one loss for each node whose failure `groups` would not survive."""
    every = concat(unintended_losses(columns, scope_of(columns), group) for group in groups)
    return unique(every, key=lambda loss: loss.node)


def unsurvivable_count(columns: Columns, groups: Iterable[str]) -> int:
    return sum(1 for _ in unsurvivable(columns, groups))


def count_unless_worse(columns: Columns, groups: Iterable[str], allowed: int) -> int | None:
    """How many failures are not survivable, or None as soon as that is more than `allowed`."""
    count = sum(1 for _ in islice(unsurvivable(columns, groups), allowed + 1))
    return count if count <= allowed else None


def added_losses(before: Iterable[Loss], after: Iterable[Loss]) -> tuple[Loss, ...]:
    """Those of `after` whose node's failure was survivable `before`."""
    known = {loss.node for loss in before}
    return tuple(loss for loss in after if loss.node not in known)


def without_failover_to(columns: Columns, nodes: Container[str]) -> Columns:
    refuge = columns.hardware.refuge & [name not in nodes for name in columns.layout.names]
    return replace(columns, hardware=replace(columns.hardware, refuge=refuge))
