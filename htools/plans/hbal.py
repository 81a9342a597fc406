"""The goal of `hbal`, which is Ganeti's: the best score at each step. Our rules and N+1 only take candidates away."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import TypeAlias

from msgspec import Struct
from returns.curry import partial

from htools.allocator.answer import Allocator
from htools.allocator.moves.routes import MoveKind
from htools.model.instance import Instance
from htools.model.values import replace
from htools.plans.feasible import FeasibleMove, feasible_moves, is_on_down_node, keeping_memory_of_stopped, taking
from htools.plans.gains import (
    InstanceBatches,
    after_move,
    best_first,
    gain_bounds,
    instance_batches_of,
    instances_in,
    rescues_may_cost_n1,
)
from htools.plans.plan import (
    Bounds,
    Goal,
    PartialPlan,
    Plan,
    Proposal,
    Watch,
    empty_plan,
    finished,
    group_score,
    last_step,
    unwatched,
    within_budget,
)

# Scores that agree to so many digits are tied, and a gain must show in them.
DIGITS = 10
# Each refusal for N+1 costs a simulation. One step tries so many moves, and so many of one size to the same nodes.
MAX_TRIES, MAX_TRIES_ALIKE = 500, 3
# So many moves may follow a rescue before N+1 must be as good as it was.
MAX_LOOKAHEAD = 3


class HbalFlags(Struct, frozen=True, kw_only=True):
    """When hbal stops, and which moves it considers. The defaults are Ganeti's."""

    min_score: float = 1e-9
    # Once the score is down to `min_gain_limit`, a step must gain `min_gain`.
    min_gain: float = 0.01
    min_gain_limit: float = 0.1
    evac_mode: bool = False
    restricted_migration: bool = False


# The batches from which the latest move was chosen, or None before the first.
Batches: TypeAlias = InstanceBatches | None


def hbal_plan(allocator: Allocator, bounds: Bounds, flags: HbalFlags, watch: Watch = unwatched) -> Plan:
    """Balance one group that has nodes, which `bounds` names."""
    first = empty_plan(allocator.state, replace(allocator.options, min_disk_binds_holders=True), bounds)
    goal: Goal[Batches] = partial(_best_score, flags)
    return finished(first, last_step(goal, (first, None), watch)[0], (), success=True)


def _best_score(flags: HbalFlags, partial_plan: PartialPlan, batches: Batches) -> Iterator[Proposal[Batches]]:
    """Propose moves by score. The best rescue may cost N+1 for a while, if the best moves after it win that back."""
    moves = _proposals(flags, partial_plan, batches)
    if (best := next(moves, None)) is None:
        return
    proposals = rescues_may_cost_n1(chain([best], moves))
    yield next(proposals)
    if best[0].is_rescue:
        yield from islice(_lookahead(flags, best[1]), MAX_LOOKAHEAD)
    yield from proposals


def _lookahead(flags: HbalFlags, proposal: Proposal[Batches]) -> Iterator[Proposal[Batches]]:
    """Extend a proposal move by move, by the score alone."""
    while best := next(_proposals(flags, *proposal), None):
        yield (proposal := best[1])


def _proposals(
    flags: HbalFlags, partial_plan: PartialPlan, batches: Batches
) -> Iterator[tuple[FeasibleMove, Proposal[Batches]]]:
    """Yield the moves that lower the score, best first, each with its proposal."""
    (group,) = partial_plan.groups
    score = partial_plan.moves[-1].score if partial_plan.moves else group_score(partial_plan.state, group)
    if score <= flags.min_score or not within_budget(partial_plan, 1, 0):
        return
    least_gain = max(10**-DIGITS, 0 if score > flags.min_gain_limit else flags.min_gain)
    # Which instances are in question, and which moves they have, changes only as they leave nodes that are down.
    if batches is None or is_on_down_node(partial_plan, partial_plan.moves[-1].move.instance):
        batches = _batches_in(flags, partial_plan, group)
    else:
        batches = after_move(batches, partial_plan)
    bounds = gain_bounds(partial_plan, group, batches, least_gain)
    moves = (move for _, move in best_first(bounds, partial(_moves_of, flags, partial_plan, score, least_gain)))
    for move in islice(_few_alike(moves), MAX_TRIES) if partial_plan.options.check_n1 else moves:
        longer = taking(partial_plan, move, "score")
        if longer.moves[-1].score < score - 10**-DIGITS:
            yield move, (longer, batches)


def _few_alike(moves: Iterable[FeasibleMove]) -> Iterator[FeasibleMove]:
    """Limit the tries of one size to the same nodes: if N+1 needs the room there, it refuses them all."""
    tries: Counter[object] = Counter()
    for move in moves:
        instance = move.mover.instance
        tries[likeness := (instance.template, instance.memory_mib, move.nodes)] += 1
        if tries[likeness] <= MAX_TRIES_ALIKE:
            yield move


def _batches_in(flags: HbalFlags, partial_plan: PartialPlan, group: str) -> InstanceBatches:
    instances = [
        instance for instance in instances_in(partial_plan, group) if _is_in_question(flags, partial_plan, instance)
    ]
    kinds = {kind for instance in instances for kind in _kinds(flags, partial_plan, instance)}
    return instance_batches_of(partial_plan, instances, among=kinds)


def _is_in_question(flags: HbalFlags, partial_plan: PartialPlan, instance: Instance) -> bool:
    """Ganeti's hbal never moves a diskless instance, though its evacuation does."""
    return instance.template != "diskless" and (not flags.evac_mode or is_on_down_node(partial_plan, instance))


def _moves_of(
    flags: HbalFlags, partial_plan: PartialPlan, score: float, least_gain: float, instance: Instance, kind: MoveKind
) -> Iterator[tuple[float, FeasibleMove]]:
    allowed = _kinds(flags, partial_plan, instance)
    moves = feasible_moves(
        partial_plan, instance, lambda move, _: round(move.score, DIGITS), [kind] * (kind in allowed), True
    )
    for feasible in (
        keeping_memory_of_stopped(partial_plan, instance, moves, allowed) if partial_plan.options.check_n1 else moves
    ):
        if score - feasible.score < least_gain:
            return
        if feasible.avoided <= 0 or feasible.is_rescue:
            yield score - round(feasible.score, DIGITS), feasible


def _kinds(flags: HbalFlags, partial_plan: PartialPlan, instance: Instance) -> tuple[MoveKind, ...]:
    if not flags.restricted_migration:
        return partial_plan.bounds.kinds
    return (
        ("FailoverToAny", "Failover", "ReplaceSecondary")
        if partial_plan.state.cluster.nodes[instance.nodes[0]].usable
        else ("FailoverToAny", "Failover", "ReplaceSecondary", "ReplaceAndFailover", "FailoverAndReplace")
    )
