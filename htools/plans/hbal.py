"""Ganeti's own goal: the best score at each step. Our rules and N+1 only take candidates away."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from msgspec import Struct
from returns.curry import partial

from htools.allocator.answer import Allocator
from htools.allocator.moves.routes import MoveKind
from htools.model.instance import Instance
from htools.model.values import replace
from htools.plans.feasible import FeasibleMove, feasible_moves, is_on_down_node, sparing_the_stopped, taking
from htools.plans.gains import (
    InstanceBatches,
    after_move,
    best_first,
    gain_bounds,
    instance_batches_of,
    instances_in,
    rescuing_if_need_be,
)
from htools.plans.plan import (
    Bounds,
    MovePlan,
    PartialPlan,
    Watch,
    empty_plan,
    finished,
    group_score,
    pursue,
    within_budget,
)

# Scores that agree to so many digits are tied, and a gain must show in them.
DIGITS = 10
# Each refusal for N+1 costs a simulation. One step tries so many moves, and so many of one size to the same nodes.
MAX_TRIES, MAX_TRIES_ALIKE = 500, 3
# So many moves may follow a rescue before N+1 must be as good as it was.
MAX_LOOKAHEAD = 3


class HbalFlags(Struct, frozen=True, kw_only=True):
    """The defaults are Ganeti's."""

    min_score: float = 1e-9
    # Once the score is down to `min_gain_limit`, a step must gain `min_gain`.
    min_gain: float = 0.01
    min_gain_limit: float = 0.1
    evac_mode: bool = False
    restricted_migration: bool = False


def as_hbal(flags: HbalFlags, partial_plan: PartialPlan) -> Iterator[PartialPlan]:
    """For one group. The best rescue may cost N+1 for a while, if the best moves that follow it win that back."""
    proposals = _proposals(flags, partial_plan)
    if (best := next(proposals, None)) is None:
        return
    partial_plans = rescuing_if_need_be(chain([best], proposals))
    yield next(partial_plans)
    if best[0].stranded < 0:
        yield from islice(_best_moves_after(flags, best[1]), MAX_LOOKAHEAD)
    yield from partial_plans


def _best_moves_after(flags: HbalFlags, partial_plan: PartialPlan) -> Iterator[PartialPlan]:
    """Ever longer drafts, by the score alone."""
    while best := next(_proposals(flags, partial_plan), None):
        yield (partial_plan := best[1])


def _proposals(flags: HbalFlags, partial_plan: PartialPlan) -> Iterator[tuple[FeasibleMove, PartialPlan]]:
    """The moves that lower the score, best first, each with the draft that it leads to."""
    (group,) = partial_plan.groups
    score = partial_plan.moves[-1].score if partial_plan.moves else group_score(partial_plan.state, group)
    if score <= flags.min_score or not within_budget(partial_plan, 1, 0):
        return
    least_gain = max(10**-DIGITS, 0 if score > flags.min_gain_limit else flags.min_gain)
    # Which instances are in question, and which moves they have, changes only as they leave nodes that are down.
    is_settled = partial_plan.notes is not None and not is_on_down_node(
        partial_plan, partial_plan.moves[-1].move.instance
    )
    instance_batches = (
        after_move(partial_plan.notes, partial_plan) if is_settled else _rosters(flags, partial_plan, group)
    )
    promising = gain_bounds(partial_plan, group, instance_batches, least_gain)
    moves = (
        feasible for _, feasible in best_first(promising, partial(_moves_of, flags, partial_plan, score, least_gain))
    )
    worth_trying = islice(_few_alike(moves), MAX_TRIES) if partial_plan.options.check_n1 else moves
    taken = (
        (feasible, replace(taking(partial_plan, feasible, "score"), notes=instance_batches))
        for feasible in worth_trying
    )
    yield from ((move, longer) for move, longer in taken if longer.moves[-1].score < score - 10**-DIGITS)


def _few_alike(moves: Iterable[FeasibleMove]) -> Iterator[FeasibleMove]:
    """If the room on a node is what keeps the group N+1, every instance of a size is refused there in turn."""
    tries: Counter[object] = Counter()
    for move in moves:
        instance = move.mover.instance
        tries[likeness := (instance.template, instance.memory_mib, move.nodes)] += 1
        if tries[likeness] <= MAX_TRIES_ALIKE:
            yield move


def _rosters(flags: HbalFlags, partial_plan: PartialPlan, group: str) -> InstanceBatches:
    instances = [each for each in instances_in(partial_plan, group) if _is_in_question(flags, partial_plan, each)]
    kinds = {kind for each in instances for kind in _kinds(flags, partial_plan, each)}
    return instance_batches_of(partial_plan, instances, lambda _: 1, kinds)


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
        sparing_the_stopped(partial_plan, instance, moves, allowed) if partial_plan.options.check_n1 else moves
    ):
        if score - feasible.score < least_gain:
            return
        if feasible.shunned <= 0 or feasible.stranded < 0:
            yield score - round(feasible.score, DIGITS), feasible


def _kinds(flags: HbalFlags, partial_plan: PartialPlan, instance: Instance) -> tuple[MoveKind, ...]:
    if not flags.restricted_migration:
        return partial_plan.bounds.kinds
    return (
        ("FailoverToAny", "Failover", "ReplaceSecondary")
        if partial_plan.state.cluster.nodes[instance.nodes[0]].usable
        else ("FailoverToAny", "Failover", "ReplaceSecondary", "ReplaceAndFailover", "FailoverAndReplace")
    )


def hbal_plan(allocator: Allocator, bounds: Bounds, flags: HbalFlags, watch: Watch = iter) -> MovePlan:
    """`bounds` names one group that has nodes."""
    first = empty_plan(allocator.state, allocator.options, bounds)
    return finished(first, pursue(first, partial(as_hbal, flags), watch), (), success=True)
