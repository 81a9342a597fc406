"""The fewest moves after which the allocator accepts a request."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import chain, islice, repeat
from typing import TypeAlias

from returns.curry import partial
from returns.result import Failure, Result, Success
from toolz import interleave

from htools.allocator.answer import Allocator, Answer, answer
from htools.kernel.bounds.capacity import could_ever_hold
from htools.kernel.bounds.room import emptied
from htools.kernel.columns import usable_nodes
from htools.kernel.state import State
from htools.model.cluster import home_group, in_order, is_allocable
from htools.model.instance import largest_first
from htools.model.options import Options
from htools.model.outcomes import Batch, Denied, GroupResults
from htools.model.requests import Allocate, MultiAllocate, groups_open_to
from htools.model.restriction import ROLES, open_nodes
from htools.model.values import either, replace
from htools.plans.feasible import feasible_moves, taking
from htools.plans.plan import (
    Bounds,
    MakesWay,
    MovePlan,
    Obstacle,
    PartialPlan,
    Undone,
    Watch,
    empty_plan,
    finished,
    keeps_n1,
    search,
    with_move,
)
from htools.plans.preemption import Tries, Want, clearings, targets_for_eviction

# The cluster with the instances placed, or the allocator's refusal.
Ask: TypeAlias = Callable[[State, Options, Sequence[Allocate]], Result[State, GroupResults | Denied]]

# The most moves for one instance, in the order in which they are tried. Up to four, none is left out.
DEPTHS = (1, 2, 3, 4, 8, 24)
# At each depth: how many residents may be tried, and how much of that one question to the allocator costs.
EFFORT, COST_OF_ASKING = 1200, 12
# How many nodes are cleared in turn, each with as many moves, before the next number is tried.
BREADTH = 4


def make_room(
    state: State, options: Options, bounds: Bounds, ask: Ask, requests: Sequence[Allocate], watch: Watch = iter
) -> MovePlan:
    first = empty_plan(state, options, bounds)

    def accepts(partial_plan: PartialPlan) -> bool:
        return isinstance(either(ask(partial_plan.state, options, requests)), State)

    if accepts(first):
        return finished(first, first, (), success=True)
    if obstacle := _hopeless(first, ask, requests):
        return finished(first, first, [Undone(obstacle)], success=False)
    by_size = sorted(requests, key=lambda request: largest_first(request.instance))
    *_, held = (first, *watch(_holding_each(first, ask, by_size)))
    # Replayed without the instances that held the room meanwhile.
    last = keeps_n1(
        first,
        reduce(
            lambda partial_plan, each: with_move(partial_plan, each.move, each.kind, each.purpose), held.moves, first
        ),
    )
    if last and accepts(last):
        return finished(first, last, (), success=True)
    return finished(first, first, [Undone("gave-up")], success=False)


def _hopeless(partial_plan: PartialPlan, ask: Ask, requests: Sequence[Allocate]) -> Obstacle | None:
    state, empty, unguarded = (
        partial_plan.state,
        emptied(partial_plan.state),
        replace(partial_plan.options, check_n1=False),
    )
    wanted = {
        group.name
        for request in requests
        for group in groups_open_to(state.cluster, request.group if request.group in state.cluster.groups else None)
    }
    groups = [name for name in partial_plan.groups if name in wanted]
    if any(not isinstance(either(ask(empty, unguarded, [each])), State) for each in requests):
        return "too-large"
    if all(len(usable_nodes(state.columns, name)) < 2 for name in groups):
        return "one-node"
    instances, options = [request.instance for request in requests], partial_plan.options
    each_fits = all(
        any(could_ever_hold(state.columns, [name], [each], options) for name in groups) for each in instances
    )
    return None if each_fits and could_ever_hold(state.columns, groups, instances, options) else "too-full"


def _holding_each(partial_plan: PartialPlan, ask: Ask, requests: Sequence[Allocate]) -> Iterator[PartialPlan]:
    """Room for one after another. Each is placed, and stays, so that the next does not take its room."""
    for request in requests:
        found = next(search(partial_plan, partial(_room_for, ask, request)), None)
        if found is None:
            return
        yield (
            partial_plan := replace(
                found, bounds=replace(found.bounds, fixed=found.bounds.fixed | {request.instance.name})
            )
        )


def _room_for(ask: Ask, request: Allocate, partial_plan: PartialPlan) -> Iterator[PartialPlan]:
    most = partial_plan.bounds.max_moves
    depths = dict.fromkeys(each if most is None else min(each, most - len(partial_plan.moves)) for each in DEPTHS)
    aimed = (_placed_within(ask, request, partial_plan, depth, frozenset()) for depth in depths)
    for tries in chain(aimed, [_placed_after_any_move(ask, request, partial_plan)] if any(depths) else []):
        yield from filter(None, islice(tries, int(EFFORT * partial_plan.bounds.effort)))


def _placed_after_any_move(ask: Ask, request: Allocate, partial_plan: PartialPlan) -> Tries:
    """For what clearing a node cannot do, such as to free a rack of a replica, or to shift a reserve."""
    cluster, new = partial_plan.state.cluster, request.instance
    residents = [each for each in in_order(cluster.instances) if home_group(cluster, each) in partial_plan.groups]
    for unrelated in (False, True):
        some = sorted(
            (each for each in residents if set(each.tags).isdisjoint(new.tags) == unrelated), key=largest_first
        )
        for feasible in interleave(feasible_moves(partial_plan, each, lambda move, _: move.score) for each in some):
            yield from repeat(None, COST_OF_ASKING)
            verdict = either(ask(taking(partial_plan, feasible, "score").state, partial_plan.options, [request]))
            if isinstance(verdict, State):
                purpose = MakesWay(verdict.cluster.instances[new.name].nodes[0], new.name)
                yield replace(taking(partial_plan, feasible, purpose), state=verdict)


def _placed_within(ask: Ask, request: Allocate, partial_plan: PartialPlan, depth: int, spared: frozenset[str]) -> Tries:
    verdict = either(ask(partial_plan.state, partial_plan.options, [request]))
    yield from repeat(None, COST_OF_ASKING)
    if isinstance(verdict, State):
        yield replace(partial_plan, state=verdict)
        return
    group_results = verdict.group_results if isinstance(verdict, Denied) else verdict
    wants, homes = _wants(partial_plan, group_results) if group_results and depth else ([], frozenset[str]())
    for count in range(1, depth + 1):
        breadth = BREADTH
        for found in clearings(partial_plan, wants, count, spared | homes):
            if found is None:
                yield None
                continue
            want, cleared = found
            yield from _placed_within(ask, request, cleared, depth - count, spared | {want.node})
            if not (breadth := breadth - 1):
                break


def _wants(partial_plan: PartialPlan, group_results: GroupResults) -> tuple[list[Want], frozenset[str]]:
    """Where more room could help, and the nodes that have room already and should keep it."""
    state, instance = partial_plan.state, group_results.instance
    wants: list[Want] = []
    homes = set()
    for no_fit in group_results.no_fits:
        group, last = no_fit.group, no_fit.fail_stats[-1].nearest if no_fit.fail_stats else None
        is_open = group.name in partial_plan.groups and is_allocable(group, group_results.named_group)
        if not is_open or last is None or last.rule == "policy":
            continue
        if last.rule == "n+1":
            homes.add(last.node)
            left_over = instance if last.instance == instance.name else state.cluster.instances[last.instance]
            wants += targets_for_eviction(state, left_over, last.source)
        for role in ROLES[: 1 + (group_results.node_count > 1 and (last.rule == "n+1" or last.role == "secondary"))]:
            hosts = open_nodes(group_results.restrictions, role, usable_nodes(state.columns, group.name))
            wants += (Want(instance, name, role) for name in hosts)
    return wants, frozenset(homes)


def room_plan(allocator: Allocator, bounds: Bounds, requests: Sequence[Allocate], watch: Watch = iter) -> MovePlan:
    return make_room(allocator.state, allocator.options, bounds, partial(_ask, allocator), requests, watch)


def asked_for_all(allocator: Allocator, requests: Sequence[Allocate]) -> Answer:
    whole = replace(allocator, options=replace(allocator.options, partial=False))
    return answer(whole, MultiAllocate(tuple(requests)))


def _ask(
    allocator: Allocator, state: State, options: Options, requests: Sequence[Allocate]
) -> Result[State, GroupResults | Denied]:
    answered = asked_for_all(replace(allocator, state=state, options=options), requests)
    outcome = answered.outcome
    if isinstance(outcome, Batch) and outcome.refused:
        return Failure(outcome.refused[0])
    return Failure(outcome) if isinstance(outcome, Denied) else Success(answered.after)
