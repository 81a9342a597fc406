"""The moves that lower a group's score, best first, looking closely only at those that could be the next."""

from bisect import bisect_left
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from heapq import heappop, heappush, merge
from itertools import groupby as runs
from itertools import repeat
from typing import NamedTuple, TypeAlias

from toolz import groupby

from htools.allocator.moves.routes import DRBD_KINDS, MoveKind, kinds_for, stops
from htools.kernel.columns import usable_nodes
from htools.kernel.estimate import (
    PRIMARY,
    SECONDARY,
    SLACK,
    TARGET,
    InstanceBatch,
    instance_batch_of,
    most_promising,
    part_of,
    with_moved,
)
from htools.kernel.score import baseline_of, scope_of
from htools.model.instance import Instance
from htools.model.values import replace
from htools.plans.feasible import FeasibleMove, is_free_to_move, traffic_by_kind
from htools.plans.plan import PartialPlan

# The instances of one group that may move, by the kinds of move that they may make.
InstanceBatches: TypeAlias = Mapping[tuple[MoveKind, ...], InstanceBatch]
# An instance's moves of one kind, best first, each after its worth.
MovesOf: TypeAlias = Callable[[Instance, MoveKind], Iterator[tuple[float, FeasibleMove]]]


class GainBound(NamedTuple):
    """No move of that kind is worth more. One that is within `slack` of it is worth as much, but for rounding."""

    worth: float
    slack: float
    instance: Instance
    kind: MoveKind


def instances_in(partial_plan: PartialPlan, group: str) -> list[Instance]:
    columns = partial_plan.state.columns
    return [instance for at in columns.layout.members[group].tolist() for instance in columns.primaries[at]]


def instance_batches_of(
    partial_plan: PartialPlan,
    instances: Iterable[Instance],
    rate: Callable[[int], float],
    among: Container[MoveKind] | None = None,
) -> InstanceBatches:
    """`rate` is what a gain of 1 is worth at so much traffic."""

    def kinds_of(instance: Instance) -> tuple[MoveKind, ...]:
        allowed = (kind for kind in kinds_for(instance) if kind in partial_plan.bounds.kinds)
        return tuple(kind for kind in allowed if among is None or kind in among)

    def instance_batch(kinds: Sequence[MoveKind], alike: Sequence[Instance]) -> InstanceBatch:
        endings = [stops(kind, (PRIMARY, SECONDARY)[: alike[0].node_count], repeat(TARGET))[-1] for kind in kinds]
        rates = [[rate(traffic_by_kind(partial_plan, each)[kind]) for kind in kinds] for each in alike]
        return instance_batch_of(
            partial_plan.state.columns, alike, endings, rates, partial_plan.options.ignore_soft_errors
        )

    movable = sorted((each for each in instances if is_free_to_move(partial_plan, each)), key=_place)
    return {kinds: instance_batch(kinds, alike) for kinds, alike in groupby(kinds_of, movable).items() if kinds}


def after_move(instance_batches: InstanceBatches, partial_plan: PartialPlan) -> InstanceBatches:
    """With the latest move of `partial_plan` made."""
    moved = partial_plan.state.cluster.instances[partial_plan.moves[-1].move.instance.name]

    def updated(instance_batch: InstanceBatch) -> InstanceBatch:
        at = bisect_left(instance_batch.instances, _place(moved), key=_place)
        is_here = at < len(instance_batch.instances) and instance_batch.instances[at].name == moved.name
        return with_moved(partial_plan.state.columns, instance_batch, at, moved) if is_here else instance_batch

    return {kinds: updated(instance_batch) for kinds, instance_batch in instance_batches.items()}


def only(instance_batches: InstanceBatches, names: Container[str]) -> InstanceBatches:
    chosen = {
        kinds: [at for at, each in enumerate(instance_batch.instances) if each.name in names]
        for kinds, instance_batch in instance_batches.items()
    }
    return {kinds: part_of(instance_batches[kinds], some) for kinds, some in chosen.items() if some}


def gain_bounds(
    partial_plan: PartialPlan, group: str, instance_batches: InstanceBatches, least_gain: float
) -> Iterator[GainBound]:
    """Those that might gain enough, the most promising first."""
    columns = partial_plan.state.columns
    targets, baseline = usable_nodes(columns, group), baseline_of(columns, scope_of(columns, group))

    def of_one(kinds: Sequence[MoveKind], instance_batch: InstanceBatch) -> Iterator[GainBound]:
        for worth, instance, ending in most_promising(columns, baseline, instance_batch, targets, least_gain):
            yield GainBound(
                worth,
                2 * SLACK * float(instance_batch.rates[ending, instance, 0]),
                instance_batch.instances[instance],
                kinds[ending],
            )

    return merge(*(of_one(*each) for each in instance_batches.items() if targets), key=lambda each: -each.worth)


def best_first(promising: Iterator[GainBound], moves_of: MovesOf) -> Iterator[tuple[float, FeasibleMove]]:
    """As in Ganeti, a tie goes to the earlier instance, and then to the earlier target."""
    queue: list[tuple[tuple[float, int, str, int, int], FeasibleMove, Iterator[tuple[float, FeasibleMove]]]] = []
    gain_bound = latest = next(promising, None)
    while gain_bound or queue:
        if gain_bound and latest and (not queue or _may_beat(gain_bound, latest, -queue[0][0][0], queue[0][1])):
            moves, latest, gain_bound = (
                moves_of(gain_bound.instance, gain_bound.kind),
                gain_bound,
                next(promising, None),
            )
        else:
            rank, feasible, moves = heappop(queue)
            yield -rank[0], feasible
        if head := next(moves, None):
            heappush(queue, ((-head[0], *_turn(head[1])), head[1], moves))


def rescuing_if_need_be(proposals: Iterable[tuple[FeasibleMove, PartialPlan]]) -> Iterator[PartialPlan]:
    """The drafts, for the search. A move off a down node may cost N+1, but only once its like have been refused."""
    for rescues, alike in runs(proposals, key=lambda proposal: proposal[0].stranded < 0):
        refused = []
        for _, partial_plan in alike:
            yield partial_plan
            refused += [partial_plan] * rescues
        yield from (replace(partial_plan, urgent=True) for partial_plan in refused)


def _may_beat(gain_bound: GainBound, latest: GainBound, worth: float, best: FeasibleMove) -> bool:
    """Instances that are alike promise just the same. If the first has kept that promise, the others can only tie."""
    is_alike = gain_bound.worth == latest.worth and _place(gain_bound.instance) > _place(best.mover.instance)
    return gain_bound.worth - gain_bound.slack * is_alike >= worth


def _place(instance: Instance) -> tuple[int, str]:
    return instance.order, instance.name


def _turn(feasible: FeasibleMove) -> tuple[int, str, int, int]:
    instance, position = feasible.mover.instance, feasible.mover.columns.layout.position
    target = max((position[node] for node in feasible.nodes if node not in instance.nodes), default=-1)
    return *_place(instance), target, ("FailoverToAny", *DRBD_KINDS).index(feasible.kind)
