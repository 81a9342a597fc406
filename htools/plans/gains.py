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
from htools.plans.lawful import LawfulMove, kinds_open_to, traffic_of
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
    columns, found = draft.state.columns, []
    targets, baseline = usable_nodes(columns, group), baseline_of(columns, scope_of(columns, group))
    for kinds, alike in groupby(kinds_for, instances).items() if targets else ():
        endings = [stops(kind, (PRIMARY, SECONDARY)[: alike[0].node_count], repeat(TARGET))[-1] for kind in kinds]
        for instance, gains in zip(
            alike, best_gains(columns, baseline, alike, endings, targets) if kinds else (), strict=False
        ):
            if max(gains) + SLACK >= least_gain:
                gain_by = dict(zip(kinds, gains, strict=True))
                worths = [
                    worth(gain_by[kind] + SLACK, traffic_of(instance, kind))
                    for kind in kinds_open_to(draft, instance)
                    if gain_by[kind] + SLACK >= least_gain
                ]
                found += [Prospect(max(worths), instance)] if worths else []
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
