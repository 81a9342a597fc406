"""The moves that lower a group's score, best first, looking closely only at the instances that could have the next."""

from collections.abc import Callable, Iterator, Sequence
from heapq import heapify, heappop, heappush
from itertools import repeat
from typing import NamedTuple, TypeAlias

from toolz import groupby

from htools.kernel.columns import usable_nodes
from htools.kernel.estimate import PRIMARY, SECONDARY, TARGET, best_gains
from htools.kernel.score import baseline_of, scope_of
from htools.model.instance import Instance
from htools.moves.every import kinds_for
from htools.moves.routes import stops
from htools.plans.lawful import LawfulMove, kinds_open_to, traffic_by_kind
from htools.plans.search import Draft

# The estimate and the exact score differ by rounding, most of all where a deviation is near zero.
SLACK = 1e-7

# What a gain is worth, at so much traffic. It must grow with the gain.
Worth: TypeAlias = Callable[[float, int], float]


class Prospect(NamedTuple):
    """No move of the instance is worth more."""

    worth: float
    instance: Instance


def instances_in(draft: Draft, group: str) -> list[Instance]:
    columns = draft.state.columns
    return [instance for at in columns.layout.members[group].tolist() for instance in columns.primaries[at]]


def prospects(
    draft: Draft, group: str, instances: Sequence[Instance], worth: Worth, least_gain: float
) -> list[Prospect]:
    """Those that might gain enough, the most promising first."""
    columns = draft.state.columns
    targets, baseline = usable_nodes(columns, group), baseline_of(columns, scope_of(columns, group))
    found = []
    for kinds, alike in groupby(kinds_for, instances).items():
        endings = [stops(kind, (PRIMARY, SECONDARY)[: alike[0].node_count], repeat(TARGET))[-1] for kind in kinds]
        estimates = best_gains(columns, baseline, alike, endings, targets) if kinds and targets else []
        for instance, gains in zip(alike, estimates, strict=False):
            enough = {kind: gain + SLACK for kind, gain in zip(kinds, gains, strict=True) if gain + SLACK >= least_gain}
            if enough and (open_kinds := enough.keys() & kinds_open_to(draft, instance)):
                traffic = traffic_by_kind(draft, instance)
                found.append(Prospect(max(worth(enough[kind], traffic[kind]) for kind in open_kinds), instance))
    return sorted(found, key=lambda each: (-each.worth, each.instance.order))


def best_first(
    promising: Sequence[Prospect], moves_of: Callable[[Instance], Iterator[tuple[float, LawfulMove]]]
) -> Iterator[tuple[float, LawfulMove]]:
    """`moves_of` gives an instance's own, best first and each with its worth. A tie goes to the earlier instance."""
    queue = [(-each.worth, False, each.instance.order, at) for at, each in enumerate(promising)]
    heapify(queue)
    opened: dict[int, Iterator[tuple[float, LawfulMove]]] = {}
    heads: dict[int, tuple[float, LawfulMove]] = {}
    while queue:
        _, is_exact, order, at = heappop(queue)
        if is_exact:
            yield heads[at]
        else:
            opened[at] = moves_of(promising[at].instance)
        if head := next(opened[at], None):
            heads[at] = head
            heappush(queue, (-head[0], True, order, at))
