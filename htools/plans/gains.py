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
    with_moved,
)
from htools.kernel.score import baseline_of, scope_of
from htools.model.instance import Instance
from htools.model.values import replace
from htools.plans.feasible import FeasibleMove, is_free_to_move, traffic_by_kind
from htools.plans.plan import Memo, PartialPlan, Proposal

# The instances of one group that may move, by the kinds of move that they may make.
InstanceBatches: TypeAlias = Mapping[tuple[MoveKind, ...], InstanceBatch]
# An instance's moves of one kind, best first, each after its worth.
MovesOf: TypeAlias = Callable[[Instance, MoveKind], Iterator[tuple[float, FeasibleMove]]]


class GainBound(NamedTuple):
    """An upper bound on the worth of an instance's moves of one kind."""

    worth: float
    instance: Instance
    kind: MoveKind


def instances_in(partial_plan: PartialPlan, group: str) -> list[Instance]:
    columns = partial_plan.state.columns
    return [instance for at in columns.layout.members[group].tolist() for instance in columns.primaries[at]]


def instance_batches_of(
    partial_plan: PartialPlan,
    instances: Iterable[Instance],
    price: Callable[[int, MoveKind], float] = lambda *_: 0,
    among: Container[MoveKind] | None = None,
) -> InstanceBatches:
    """Batch the instances that may move. A move is worth its gain, less the `price` of its traffic and kind."""

    def kinds_of(instance: Instance) -> tuple[MoveKind, ...]:
        allowed = (kind for kind in kinds_for(instance) if kind in partial_plan.bounds.kinds)
        return tuple(kind for kind in allowed if among is None or kind in among)

    def batch_of(kinds: Sequence[MoveKind], alike: Sequence[Instance]) -> InstanceBatch:
        endings = [stops(kind, (PRIMARY, SECONDARY)[: alike[0].node_count], repeat(TARGET))[-1] for kind in kinds]
        traffics = (traffic_by_kind(partial_plan, instance) for instance in alike)
        prices = [[price(traffic[kind], kind) for kind in kinds] for traffic in traffics]
        return instance_batch_of(
            partial_plan.state.columns, alike, endings, prices, partial_plan.options.ignore_soft_errors
        )

    movable = sorted((instance for instance in instances if is_free_to_move(partial_plan, instance)), key=_position)
    return {kinds: batch_of(kinds, alike) for kinds, alike in groupby(kinds_of, movable).items() if kinds}


def after_move(batches: InstanceBatches, partial_plan: PartialPlan) -> InstanceBatches:
    """Update the batches for the latest move of `partial_plan`."""
    moved = partial_plan.state.cluster.instances[partial_plan.moves[-1].move.instance.name]

    def updated(batch: InstanceBatch) -> InstanceBatch:
        at = bisect_left(batch.instances, _position(moved), key=_position)
        is_here = at < len(batch.instances) and batch.instances[at].name == moved.name
        return with_moved(partial_plan.state.columns, batch, at, moved) if is_here else batch

    return {kinds: updated(batch) for kinds, batch in batches.items()}


def gain_bounds(
    partial_plan: PartialPlan, group: str, batches: InstanceBatches, least_gain: float
) -> Iterator[GainBound]:
    """Bound the gains of the moves that might gain `least_gain`, highest first."""
    columns = partial_plan.state.columns
    targets, baseline = usable_nodes(columns, group), baseline_of(columns, scope_of(columns, group))

    def of_one(kinds: Sequence[MoveKind], batch: InstanceBatch) -> Iterator[GainBound]:
        for worth, instance, ending in most_promising(columns, baseline, batch, targets, least_gain):
            yield GainBound(worth, batch.instances[instance], kinds[ending])

    return merge(*(of_one(kinds, batch) for kinds, batch in batches.items() if targets), key=lambda bound: -bound.worth)


def best_first(bounds: Iterator[GainBound], moves_of: MovesOf) -> Iterator[tuple[float, FeasibleMove]]:
    """Yield the moves by worth. As in Ganeti, a tie goes to the earlier instance, then to the earlier target."""
    queue: list[tuple[tuple[float, int, str, int, int], FeasibleMove, Iterator[tuple[float, FeasibleMove]]]] = []
    bound = latest = next(bounds, None)
    while bound or queue:
        if bound and latest and (not queue or _may_beat(bound, latest, -queue[0][0][0], queue[0][1])):
            moves, latest, bound = (
                moves_of(bound.instance, bound.kind),
                bound,
                next(bounds, None),
            )
        else:
            rank, feasible, moves = heappop(queue)
            yield -rank[0], feasible
        if head := next(moves, None):
            heappush(queue, ((-head[0], *_tie_break(head[1])), head[1], moves))


def rescues_may_cost_n1(proposals: Iterable[tuple[FeasibleMove, Proposal[Memo]]]) -> Iterator[Proposal[Memo]]:
    """Pass the proposals on. Once a run of moves off down nodes is refused, propose it again as urgent."""
    for rescues, run in runs(proposals, key=lambda pair: pair[0].is_rescue):
        refused = []
        for _, proposal in run:
            yield proposal
            refused += [proposal] * rescues
        yield from ((replace(partial_plan, may_worsen_n1=True), memo) for partial_plan, memo in refused)


def _may_beat(bound: GainBound, latest: GainBound, worth: float, best: FeasibleMove) -> bool:
    """Whether a move under `bound` could come before `best`. A later instance with the same bound can only tie."""
    is_alike = bound.worth == latest.worth and _position(bound.instance) > _position(best.mover.instance)
    return bound.worth - 2 * SLACK * is_alike >= worth


def _position(instance: Instance) -> tuple[int, str]:
    return instance.order, instance.name


def _tie_break(feasible: FeasibleMove) -> tuple[int, str, int, int]:
    instance, position = feasible.mover.instance, feasible.mover.columns.layout.position
    target = max((position[node] for node in feasible.nodes if node not in instance.nodes), default=-1)
    return *_position(instance), target, ("FailoverToAny", *DRBD_KINDS).index(feasible.kind)
