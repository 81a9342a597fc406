"""The lowest score for the least traffic."""

from collections.abc import Iterator
from itertools import islice, takewhile
from math import inf, pow

from msgspec import Struct
from toolz import unique

from htools.allocator.answer import Allocator
from htools.allocator.moves.routes import MoveKind, ScoredMove, kinds_for
from htools.kernel.columns import Columns, columns_by_group, usable_nodes, with_instance
from htools.model.instance import Instance
from htools.model.values import replace
from htools.plans.feasible import (
    FeasibleMove,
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
    rescuing_if_need_be,
)
from htools.plans.plan import (
    Bounds,
    MovePlan,
    Obstacle,
    PartialPlan,
    Undone,
    Watch,
    empty_plan,
    finished,
    group_score,
    pursue,
    search,
    within_budget,
)

MIN_GAIN = 1e-4
# What any move costs in time and risk, as if it were traffic.
OVERHEAD_MIB = 2048
# A move is worth its gain, divided by its traffic to this power. At 0 that is hbal's choice; near 1 the same instances
# are moved again and again.
THRIFT = 0.7
# In a group of more instances than this, only so many are followed between two looks at all, and only while they are
# worth what the least of them was at the look.
LARGE_GROUP, FOLLOWED = 400, 48
# Where N+1 refuses move after move, the search ends after so many of an instance's kind, and of a group's.
MAX_OF_A_KIND, MAX_OF_A_GROUP = 3, 120


class Lead(Struct, frozen=True):
    """What is known of a group from the steps before."""

    # Of its own nodes alone, so that a step costs no more in a large cluster than in a small one.
    columns: Columns
    everyone: InstanceBatches
    followed: InstanceBatches
    floor: float = inf
    # Of its latest move. The group with the most goes next, so that a budget is spent where it gains most.
    worth: float = inf


def balance_plan(allocator: Allocator, bounds: Bounds, watch: Watch = iter) -> MovePlan:
    first = empty_plan(allocator.state, allocator.options, bounds)
    last = pursue(first, lower_score, watch)
    undone = [Undone(obstacle, group=group) for group in first.groups if (obstacle := _obstacle(last, group))]
    if next(search(replace(last, bounds=replace(bounds, max_moves=None, max_traffic_mib=None)), lower_score), None):
        undone.append(Undone("budget"))
    # A budget is a wish of the caller's, and so no failure. An instance that is left on a node that is down is one.
    stranded = any(is_on_down_node(last, each) for group in first.groups for each in instances_in(last, group))
    return finished(first, last, undone, success=not stranded)


def lower_score(partial_plan: PartialPlan) -> Iterator[PartialPlan]:
    leads: dict[str, Lead] = dict(partial_plan.notes or _first_leads(partial_plan))
    for group in sorted(leads, key=lambda name: -leads[name].worth) if within_budget(partial_plan, 1, 0) else ():
        yield from rescuing_if_need_be(_proposals(partial_plan, group, leads))
        leads[group] = replace(leads[group], followed={}, worth=0)


def _proposals(
    partial_plan: PartialPlan, group: str, leads: dict[str, Lead]
) -> Iterator[tuple[FeasibleMove, PartialPlan]]:
    for lead, feasible in _moves_in(_seen_through(partial_plan, leads[group].columns), group, leads[group]):
        after = taking(partial_plan, feasible, "score")
        yield feasible, replace(after, notes=leads | {group: _after_move(lead, feasible, after)})


def _first_leads(partial_plan: PartialPlan) -> dict[str, Lead]:
    own = columns_by_group(partial_plan.state.cluster, partial_plan.state.columns.rows.extras, partial_plan.groups)
    seen = {group: _seen_through(partial_plan, columns) for group, columns in own.items()}
    return {
        group: Lead(own[group], instance_batches_of(each, instances_in(each, group), _rate), {})
        for group, each in seen.items()
    }


def _seen_through(partial_plan: PartialPlan, columns: Columns) -> PartialPlan:
    """The rules still see the whole cluster."""
    return replace(partial_plan, state=replace(partial_plan.state, columns=columns))


def _after_move(lead: Lead, feasible: FeasibleMove, after: PartialPlan) -> Lead:
    columns = with_instance(feasible.mover.columns, after.state.cluster.instances[feasible.mover.instance.name])
    seen = _seen_through(after, columns)
    return replace(
        lead, columns=columns, everyone=after_move(lead.everyone, seen), followed=after_move(lead.followed, seen)
    )


def _rate(traffic_mib: int) -> float:
    return pow(traffic_mib + OVERHEAD_MIB, -THRIFT)


def _moves_in(partial_plan: PartialPlan, group: str, lead: Lead) -> Iterator[tuple[Lead, FeasibleMove]]:
    """Those of the instances that are followed, while they are worth it; then, after a new look, everyone's."""
    score, looked_at = group_score(partial_plan.state, group), set[str]()

    def moves_of(instance: Instance, kind: MoveKind) -> Iterator[tuple[float, FeasibleMove]]:
        looked_at.add(instance.name)
        return _moves_of(partial_plan, score, instance, kind)

    def going_on(lead: Lead, worth: float, feasible: FeasibleMove) -> tuple[Lead, FeasibleMove]:
        """Whoever promised more than this move is worth could not keep the promise, and is followed no further."""
        names = {each.name for instance_batch in lead.followed.values() for each in instance_batch.instances}
        failed = (looked_at - {feasible.mover.instance.name}) & names
        followed = only(lead.followed, names - failed) if failed else lead.followed
        return replace(lead, followed=followed, worth=worth), feasible

    hopeful = takewhile(
        lambda each: each.worth >= lead.floor, gain_bounds(partial_plan, group, lead.followed, MIN_GAIN)
    )
    for worth, feasible in islice(best_first(hopeful, moves_of), MAX_OF_A_GROUP):
        if worth < lead.floor:
            break
        yield going_on(lead, worth, feasible)
    is_large = sum(len(instance_batch.instances) for instance_batch in lead.everyone.values()) > LARGE_GROUP
    promising = list(gain_bounds(partial_plan, group, lead.everyone, MIN_GAIN))
    for worth, feasible in islice(best_first(iter(promising), moves_of), MAX_OF_A_GROUP):
        others = (each for each in promising if is_large and each.instance.name not in looked_at)
        leading = list(islice(unique(others, key=lambda each: each.instance.name), FOLLOWED))
        followed = only(lead.everyone, {each.instance.name for each in leading})
        yield replace(lead, followed=followed, floor=leading[-1].worth if leading else inf, worth=worth), feasible


def _moves_of(
    partial_plan: PartialPlan, score: float, instance: Instance, kind: MoveKind
) -> Iterator[tuple[float, FeasibleMove]]:
    def by_score(move: ScoredMove, _: int) -> float:
        return move.score

    # Nothing yields while there is another way off a node that is down.
    forced = is_on_down_node(partial_plan, instance) and not any(
        each.stranded < 0 for each in feasible_moves(partial_plan, instance, by_score)
    )
    moves = sparing_the_stopped(
        partial_plan, instance, feasible_moves(partial_plan, instance, by_score, [kind], forced)
    )
    gaining = takewhile(lambda each: score - each.score >= MIN_GAIN, moves)
    welcome = (each for each in gaining if each.stranded < 0 or (each.shunned <= 0 and not forced))
    return (((score - each.score) * _rate(each.traffic_mib), each) for each in islice(welcome, MAX_OF_A_KIND))


def _obstacle(partial_plan: PartialPlan, group: str) -> Obstacle | None:
    instances = instances_in(partial_plan, group)
    if not instances:
        return "no-instances"
    if len(usable_nodes(partial_plan.state.columns, group)) < 2:
        return "one-node"
    return None if any(kinds_for(each) and is_free_to_move(partial_plan, each) for each in instances) else "fixed"
