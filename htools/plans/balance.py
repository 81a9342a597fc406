"""The goal of `balance`: the lowest score for the least traffic."""

from collections.abc import Iterator
from itertools import islice, takewhile
from math import inf, pow
from typing import TypeAlias

from msgspec import Struct
from toolz import unique

from htools.allocator.answer import Allocator
from htools.allocator.moves.routes import MoveKind, kinds_for
from htools.kernel.columns import Columns, columns_by_group, usable_nodes, with_instance
from htools.model.instance import Instance
from htools.model.values import replace
from htools.plans.feasible import (
    FeasibleMove,
    by_score,
    feasible_moves,
    is_free_to_move,
    is_on_down_node,
    sparing_the_stopped,
    taking,
)
from htools.plans.gains import (
    InstanceBatches,
    after_move,
    best_first,
    gain_bounds,
    instance_batches_of,
    instances_in,
    only,
    rescues_may_cost_n1,
)
from htools.plans.plan import (
    Bounds,
    Obstacle,
    PartialPlan,
    Plan,
    Proposal,
    Undone,
    Watch,
    empty_plan,
    finished,
    group_score,
    last_step,
    search,
    unwatched,
    within_budget,
    without_budget,
)

MIN_GAIN = 1e-4
# What any move costs in time and risk, as if it were traffic.
OVERHEAD_MIB = 2048
# A move is worth its gain, divided by its traffic to this power. At 0 that is hbal's choice; near 1 the same instances
# are moved again and again.
TRAFFIC_EXPONENT = 0.7
# In a group of more instances than this, only a shortlist is scored between two looks at all, and only while its
# moves are worth what the least of them was at the look.
LARGE_GROUP, SHORTLIST = 400, 48
# Where N+1 refuses move after move, the search ends after so many of an instance's kind, and of a group's.
MAX_OF_A_KIND, MAX_OF_A_GROUP = 3, 120


class GroupMemo(Struct, frozen=True):
    """What the search knows of a group from its earlier steps."""

    # Of its own nodes alone, so that a step costs no more in a large cluster than in a small one.
    columns: Columns
    everyone: InstanceBatches
    shortlist: InstanceBatches
    floor: float = inf
    # Of its latest move. The group with the most goes next, so that a budget is spent where it gains most.
    worth: float = inf


Memos: TypeAlias = dict[str, GroupMemo]


def balance_plan(allocator: Allocator, bounds: Bounds, watch: Watch = unwatched) -> Plan:
    first = empty_plan(allocator.state, allocator.options, bounds)
    last, memos = last_step(lower_score, (first, _first_memos(first)), watch)
    undone = [Undone(obstacle, group=group) for group in first.groups if (obstacle := _obstacle(last, group))]
    if next(search(lower_score, (without_budget(last), memos)), None):
        undone.append(Undone("budget"))
    # The caller chose the budget, so spending it is no failure. Leaving an instance on a node that is down is one.
    stranded = any(is_on_down_node(last, instance) for group in first.groups for instance in instances_in(last, group))
    return finished(first, last, undone, success=not stranded)


def lower_score(partial_plan: PartialPlan, known: Memos) -> Iterator[Proposal[Memos]]:
    """Propose the moves of each group, beginning with the group whose last move was worth the most."""
    memos = dict(known)
    for group in sorted(memos, key=lambda name: -memos[name].worth) if within_budget(partial_plan, 1, 0) else ():
        yield from rescues_may_cost_n1(_proposals(partial_plan, group, memos))
        memos[group] = replace(memos[group], shortlist={}, worth=0)


def _proposals(partial_plan: PartialPlan, group: str, memos: Memos) -> Iterator[tuple[FeasibleMove, Proposal[Memos]]]:
    for memo, feasible in _moves_in(_with_columns(partial_plan, memos[group].columns), group, memos[group]):
        after = taking(partial_plan, feasible, "score")
        yield feasible, (after, memos | {group: _after_move(memo, feasible, after)})


def _first_memos(partial_plan: PartialPlan) -> Memos:
    own = columns_by_group(partial_plan.state.cluster, partial_plan.state.columns.rows.extras, partial_plan.groups)
    seen = {group: _with_columns(partial_plan, columns) for group, columns in own.items()}
    return {
        group: GroupMemo(own[group], instance_batches_of(narrowed, instances_in(narrowed, group), _rate), {})
        for group, narrowed in seen.items()
    }


def _with_columns(partial_plan: PartialPlan, columns: Columns) -> PartialPlan:
    """Narrow the columns to one group's. The rules still see the whole cluster."""
    return replace(partial_plan, state=replace(partial_plan.state, columns=columns))


def _after_move(memo: GroupMemo, feasible: FeasibleMove, after: PartialPlan) -> GroupMemo:
    columns = with_instance(feasible.mover.columns, after.state.cluster.instances[feasible.mover.instance.name])
    seen = _with_columns(after, columns)
    return replace(
        memo, columns=columns, everyone=after_move(memo.everyone, seen), shortlist=after_move(memo.shortlist, seen)
    )


def _rate(traffic_mib: int) -> float:
    return pow(traffic_mib + OVERHEAD_MIB, -TRAFFIC_EXPONENT)


def _moves_in(partial_plan: PartialPlan, group: str, memo: GroupMemo) -> Iterator[tuple[GroupMemo, FeasibleMove]]:
    """Yield the moves on the shortlist while they reach its floor; then everyone's, with a new shortlist."""
    score, looked_at = group_score(partial_plan.state, group), set[str]()

    def moves_of(instance: Instance, kind: MoveKind) -> Iterator[tuple[float, FeasibleMove]]:
        looked_at.add(instance.name)
        return _moves_of(partial_plan, score, instance, kind)

    def pruned(memo: GroupMemo, worth: float, feasible: FeasibleMove) -> tuple[GroupMemo, FeasibleMove]:
        """Drop from the shortlist the instances whose estimate was too high."""
        names = {instance.name for batch in memo.shortlist.values() for instance in batch.instances}
        failed = (looked_at - {feasible.mover.instance.name}) & names
        shortlist = only(memo.shortlist, names - failed) if failed else memo.shortlist
        return replace(memo, shortlist=shortlist, worth=worth), feasible

    above_floor = takewhile(
        lambda bound: bound.worth >= memo.floor, gain_bounds(partial_plan, group, memo.shortlist, MIN_GAIN)
    )
    for worth, feasible in islice(best_first(above_floor, moves_of), MAX_OF_A_GROUP):
        if worth < memo.floor:
            break
        yield pruned(memo, worth, feasible)
    is_large = sum(len(batch.instances) for batch in memo.everyone.values()) > LARGE_GROUP
    bounds = list(gain_bounds(partial_plan, group, memo.everyone, MIN_GAIN))
    for worth, feasible in islice(best_first(iter(bounds), moves_of), MAX_OF_A_GROUP):
        others = (bound for bound in bounds if is_large and bound.instance.name not in looked_at)
        leading = list(islice(unique(others, key=lambda bound: bound.instance.name), SHORTLIST))
        shortlist = only(memo.everyone, {bound.instance.name for bound in leading})
        yield replace(memo, shortlist=shortlist, floor=leading[-1].worth if leading else inf, worth=worth), feasible


def _moves_of(
    partial_plan: PartialPlan, score: float, instance: Instance, kind: MoveKind
) -> Iterator[tuple[float, FeasibleMove]]:
    # Nothing yields while there is another way off a node that is down.
    forced = is_on_down_node(partial_plan, instance) and not any(
        move.stranded < 0 for move in feasible_moves(partial_plan, instance)
    )
    moves = sparing_the_stopped(
        partial_plan, instance, feasible_moves(partial_plan, instance, by_score, [kind], forced)
    )
    gaining = takewhile(lambda move: score - move.score >= MIN_GAIN, moves)
    allowed = (move for move in gaining if move.stranded < 0 or (move.avoided <= 0 and not forced))
    return (((score - move.score) * _rate(move.traffic_mib), move) for move in islice(allowed, MAX_OF_A_KIND))


def _obstacle(partial_plan: PartialPlan, group: str) -> Obstacle | None:
    instances = instances_in(partial_plan, group)
    if not instances:
        return "no-instances"
    if len(usable_nodes(partial_plan.state.columns, group)) < 2:
        return "one-node"
    return (
        None
        if any(kinds_for(instance) and is_free_to_move(partial_plan, instance) for instance in instances)
        else "fixed"
    )
