"""The goal of `make-room`: the fewest moves after which the allocator accepts a request."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import chain, islice, repeat

from returns.pipeline import is_successful
from returns.result import Failure, Result, Success
from toolz import interleave

from htools.allocator.answer import Allocator, Answer, answer
from htools.kernel.bounds.capacity import could_ever_hold
from htools.kernel.bounds.room import emptied
from htools.kernel.columns import usable_nodes
from htools.model.cluster import home_group, in_order, is_allocable
from htools.model.instance import largest_first
from htools.model.outcomes import Batch, Denied, GroupResults
from htools.model.requests import Allocate, MultiAllocate, groups_open_to
from htools.model.restriction import ROLES, open_nodes
from htools.model.values import replace
from htools.plans.feasible import feasible_moves, taking
from htools.plans.plan import (
    Bounds,
    MakesWay,
    Obstacle,
    PartialPlan,
    Plan,
    Undone,
    Watch,
    empty_plan,
    finished,
    first_keeping_n1,
    keeps_n1,
    unwatched,
    with_fixed,
    with_move,
)
from htools.plans.preemption import RoomNeed, Tries, failover_needs, preemptions

# The most moves for one instance, in the order in which they are tried. Up to four, none is left out.
DEPTHS = (1, 2, 3, 4, 8, 24)
# At each depth: how many residents may be tried, and how much of that one question to the allocator costs.
EFFORT, COST_OF_ASKING = 1200, 12
# How many nodes are cleared in turn, each with as many moves, before the next number is tried.
BREADTH = 4


def room_plan(allocator: Allocator, bounds: Bounds, requests: Sequence[Allocate], watch: Watch = unwatched) -> Plan:
    first = empty_plan(allocator.state, allocator.options, bounds)
    if is_successful(_placed(allocator, first, requests)):
        return finished(first, first, (), success=True)
    if obstacle := _why_impossible(allocator, first, requests):
        return finished(first, first, [Undone(obstacle)], success=False)
    # Each new instance is placed, and stays, so that the next does not take its room.
    held = first
    for request in sorted(requests, key=lambda request: largest_first(request.instance)):
        if (found := first_keeping_n1(held, _room_for(allocator, request, held))) is None:
            break
        watch(held := with_fixed(found, [request.instance.name]))
    # The same moves, without the new instances.
    replayed = reduce(lambda plan, step: with_move(plan, step.move, step.kind, step.purpose), held.moves, first)
    if (last := keeps_n1(first, replayed)) and is_successful(_placed(allocator, last, requests)):
        return finished(first, last, (), success=True)
    return finished(first, first, [Undone("gave-up")], success=False)


def asked_for_all(allocator: Allocator, requests: Sequence[Allocate]) -> Answer:
    """Ask the allocator for all of the instances, or none."""
    whole = replace(allocator, options=replace(allocator.options, partial=False))
    return answer(whole, MultiAllocate(tuple(requests)))


def on_empty_nodes(allocator: Allocator) -> Allocator:
    """Take every instance away, and N+1 with them, to see what could never fit."""
    return replace(allocator, state=emptied(allocator.state), options=replace(allocator.options, check_n1=False))


def _placed(
    allocator: Allocator, partial_plan: PartialPlan, requests: Sequence[Allocate]
) -> Result[PartialPlan, GroupResults | None]:
    """Place the instances after the plan's moves. A failure says how the groups refused, if they were tried."""
    answered = asked_for_all(replace(allocator, state=partial_plan.state), requests)
    if isinstance(answered.outcome, Denied):
        return Failure(answered.outcome.group_results)
    if isinstance(answered.outcome, Batch) and answered.outcome.refused:
        return Failure(answered.outcome.refused[0])
    return Success(replace(partial_plan, state=answered.after))


def _why_impossible(allocator: Allocator, partial_plan: PartialPlan, requests: Sequence[Allocate]) -> Obstacle | None:
    state, empty = partial_plan.state, on_empty_nodes(allocator)
    wanted = {
        group.name
        for request in requests
        for group in groups_open_to(state.cluster, request.group if request.group in state.cluster.groups else None)
    }
    groups = [name for name in partial_plan.groups if name in wanted]
    if not all(is_successful(_placed(empty, replace(partial_plan, state=empty.state), [one])) for one in requests):
        return "too-large"
    if all(len(usable_nodes(state.columns, name)) < 2 for name in groups):
        return "one-node"
    instances, options = [request.instance for request in requests], partial_plan.options
    all_fit_alone = all(
        any(could_ever_hold(state.columns, [name], [instance], options) for name in groups) for instance in instances
    )
    return None if all_fit_alone and could_ever_hold(state.columns, groups, instances, options) else "too-full"


def _room_for(allocator: Allocator, request: Allocate, partial_plan: PartialPlan) -> Iterator[PartialPlan]:
    limit = partial_plan.bounds.max_moves
    depths = dict.fromkeys(depth if limit is None else min(depth, limit - len(partial_plan.moves)) for depth in DEPTHS)
    aimed = (_placed_within(allocator, request, partial_plan, depth, frozenset()) for depth in depths)
    for tries in chain(aimed, [_placed_after_any_move(allocator, request, partial_plan)] if any(depths) else []):
        yield from filter(None, islice(tries, int(EFFORT * partial_plan.bounds.effort)))


def _placed_after_any_move(allocator: Allocator, request: Allocate, partial_plan: PartialPlan) -> Tries:
    """Try any single move, for what preemption cannot do, such as to free a rack of a replica or shift a reserve."""
    cluster, new = partial_plan.state.cluster, request.instance
    residents = [
        instance for instance in in_order(cluster.instances) if home_group(cluster, instance) in partial_plan.groups
    ]
    for unrelated in (False, True):
        some = sorted(
            (instance for instance in residents if set(instance.tags).isdisjoint(new.tags) == unrelated),
            key=largest_first,
        )
        for feasible in interleave(feasible_moves(partial_plan, instance) for instance in some):
            yield from repeat(None, COST_OF_ASKING)
            if placed := _placed(allocator, taking(partial_plan, feasible, "score"), [request]).value_or(None):
                purpose = MakesWay(placed.state.cluster.instances[new.name].nodes[0], new.name)
                yield replace(taking(partial_plan, feasible, purpose), state=placed.state)


def _placed_within(
    allocator: Allocator, request: Allocate, partial_plan: PartialPlan, depth: int, spared: frozenset[str]
) -> Tries:
    placed = _placed(allocator, partial_plan, [request])
    yield from repeat(None, COST_OF_ASKING)
    if is_successful(placed):
        yield placed.unwrap()
        return
    group_results = placed.failure()
    needs, homes = _needs(partial_plan, group_results) if group_results and depth else ([], frozenset[str]())
    for count in range(1, depth + 1):
        breadth = BREADTH
        for found in preemptions(partial_plan, needs, count, spared | homes):
            if found is None:
                yield None
                continue
            need, cleared = found
            yield from _placed_within(allocator, request, cleared, depth - count, spared | {need.node})
            if not (breadth := breadth - 1):
                break


def _needs(partial_plan: PartialPlan, group_results: GroupResults) -> tuple[list[RoomNeed], frozenset[str]]:
    """List where more room could help, and the nodes that have room already and should keep it."""
    state, instance = partial_plan.state, group_results.instance
    needs: list[RoomNeed] = []
    homes = set()
    for no_fit in group_results.no_fits:
        group, last = no_fit.group, no_fit.fail_stats[-1].nearest if no_fit.fail_stats else None
        is_open = group.name in partial_plan.groups and is_allocable(group, group_results.named_group)
        if not is_open or last is None or last.rule == "policy":
            continue
        if last.rule == "n+1":
            homes.add(last.node)
            left_over = instance if last.instance == instance.name else state.cluster.instances[last.instance]
            needs += failover_needs(state, left_over, last.source)
        for role in ROLES[: 1 + (group_results.node_count > 1 and (last.rule == "n+1" or last.role == "secondary"))]:
            hosts = open_nodes(group_results.restrictions, role, usable_nodes(state.columns, group.name))
            needs += (RoomNeed(instance, name, role) for name in hosts)
    return needs, frozenset(homes)
