"""The goal of `make-room`: the fewest moves after which the allocator accepts a request, or an instance can grow."""

from collections.abc import Iterator, Sequence
from itertools import islice, repeat

from returns.pipeline import is_successful
from returns.result import Failure, Result, Success

from htools.allocator.answer import Allocator, Answer, answer
from htools.check.findings import findings_in
from htools.kernel.bounds.capacity import could_ever_hold
from htools.kernel.bounds.room import emptied
from htools.kernel.columns import usable_nodes
from htools.kernel.state import without_placed
from htools.model.cluster import Cluster, home_group, is_allocable
from htools.model.instance import Instance, largest_first
from htools.model.outcomes import Batch, Denied, GroupResults
from htools.model.requests import Allocate, MultiAllocate, groups_open_to
from htools.model.restriction import ROLES, open_nodes
from htools.model.values import replace
from htools.plans.feasible import other_groups_for
from htools.plans.layouts import Wanted, is_impossible, movable_in, rearranged
from htools.plans.plan import (
    Bounds,
    Obstacle,
    PartialPlan,
    Plan,
    Undone,
    Watch,
    accepted_step,
    empty_plan,
    finished,
    first_accepted_step,
    unwatched,
    with_fixed,
    with_moves,
)
from htools.plans.preemption import RoomNeed, Tries, failover_needs, preemptions

# The most moves for one instance, in the order in which they are tried. Up to four, none is left out.
DEPTHS = (1, 2, 3, 4, 8, 24)
# At each depth: how many residents may be tried, and how much of that one question to the allocator costs.
EFFORT, COST_OF_ASKING = 1200, 12
# How many nodes are cleared in turn, each with as many moves, before the next number is tried.
BREADTH = 4
# The groups whose layouts are searched.
MAX_GROUPS = 8


def room_plan(allocator: Allocator, bounds: Bounds, requests: Sequence[Allocate], watch: Watch = unwatched) -> Plan:
    first = empty_plan(allocator.state, allocator.options, bounds)
    if is_successful(_placed(allocator, first, requests)):
        return finished(first, first, (), success=True)
    groups = _groups_for(first, requests)
    if obstacle := _why_impossible(allocator, first, requests):
        return _refused(first, obstacle, groups)
    best = _by_preemption(allocator, first, requests, watch)
    # One instance needs room in one group, and a search of each is the more thorough.
    scopes = [[name] for name in groups] if len(requests) == 1 else [groups]
    new = [request.instance for request in requests]
    roomy = (
        names for names in scopes if bounds.to_groups or could_ever_hold(first.state.columns, names, new, first.options)
    )
    searches = [_wanted(allocator, first, requests, names) for names in islice(roomy, MAX_GROUPS)]
    for wanted in searches:
        best = best if best and len(best.moves) < 2 else rearranged(first, wanted, best, watch)
    if best:
        return finished(first, best, (), success=True)
    is_sound = len(searches) < MAX_GROUPS and not findings_in(allocator)
    return _refused(
        first, "impossible" if is_sound and all(is_impossible(first, one) for one in searches) else "gave-up", groups
    )


def growth_plan(allocator: Allocator, bounds: Bounds, grown: Sequence[Instance], watch: Watch = unwatched) -> Plan:
    """Plan the fewest moves after which the instances can have these sizes. They move at the size that they have."""
    first, state = empty_plan(allocator.state, allocator.options, bounds), allocator.state
    groups, homes = first.groups, {node for instance in grown for node in instance.nodes}
    bystanders = sorted(movable_in(first, groups, grown), key=lambda instance: homes.isdisjoint(instance.nodes))
    wanted = Wanted(
        groups=groups,
        placing=grown,
        bystanders=bystanders,
        purposes={instance.name: "grow" for instance in grown},
        counts_moves=True,
    )
    rest = replace(allocator, state=without_placed(state, [state.cluster.instances[vm.name] for vm in grown]))
    obstacle = _why_impossible(rest, replace(first, state=rest.state), as_requests(state.cluster, grown))
    if obstacle == "too-large" and not any(other_groups_for(first, instance) for instance in grown):
        return _refused(first, obstacle, groups)
    # A group that could not take the instances anew may still let them grow where they are.
    start = replace(first, bounds=replace(bounds, max_moves=0)) if obstacle in ("too-full", "one-node") else first
    if found := rearranged(start, wanted, watch=watch):
        return finished(first, found, (), success=True)
    if not obstacle and not findings_in(allocator, groups=groups) and is_impossible(first, wanted):
        obstacle = "impossible"
    return _refused(first, obstacle or "gave-up", groups)


def as_requests(cluster: Cluster, grown: Sequence[Instance]) -> list[Allocate]:
    """Ask for the instances as if they were new, each in its own group."""
    return [Allocate(replace(vm, nodes=()), vm.node_count, home_group(cluster, vm)) for vm in grown]


def _refused(first: PartialPlan, obstacle: Obstacle, groups: Sequence[str]) -> Plan:
    return finished(first, first, [Undone(obstacle, group=groups[0] if len(groups) == 1 else None)], success=False)


def _by_preemption(
    allocator: Allocator, first: PartialPlan, requests: Sequence[Allocate], watch: Watch
) -> PartialPlan | None:
    """Clear a node for each instance in turn. It is placed, and stays, so that the next does not take its room."""
    held = first
    for request in sorted(requests, key=lambda request: largest_first(request.instance)):
        if (found := first_accepted_step(held, _room_for(allocator, request, held))) is None:
            break
        watch(held := with_fixed(found, [request.instance.name]))
    last = accepted_step(first, with_moves(first, held.moves))
    return last if last and is_successful(_placed(allocator, last, requests)) else None


def _wanted(allocator: Allocator, first: PartialPlan, requests: Sequence[Allocate], groups: Sequence[str]) -> Wanted:
    """Describe the requests to the search. An instance that shares a tag with one is the likeliest to be in its way."""
    columns, tags = first.state.columns, {tag for request in requests for tag in request.instance.tags}

    def hosts_for(request: Allocate) -> frozenset[str]:
        hosts = frozenset(node for group in _groups_for(first, [request]) for node in usable_nodes(columns, group))
        return hosts if request.only_nodes is None else hosts.intersection(request.only_nodes)

    return Wanted(
        groups=groups,
        placing=[request.instance for request in requests],
        hosts_for={request.instance.name: hosts_for(request) for request in requests},
        bystanders=sorted(movable_in(first, groups), key=lambda instance: tags.isdisjoint(instance.tags)),
        is_reached=lambda plan: is_successful(_placed(allocator, plan, requests)),
        counts_moves=True,
    )


def _groups_for(partial_plan: PartialPlan, requests: Sequence[Allocate]) -> list[str]:
    cluster = partial_plan.state.cluster
    named = (request.group if request.group in cluster.groups else None for request in requests)
    wanted = {group.name for name in named for group in groups_open_to(cluster, name)}
    return [name for name in partial_plan.groups if name in wanted]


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
    groups = _groups_for(partial_plan, requests)
    if not all(is_successful(_placed(empty, replace(partial_plan, state=empty.state), [one])) for one in requests):
        return "too-large"
    if {*partial_plan.bounds.to_groups} - {*groups} or (partial_plan.bounds.to_groups and len(groups) > 1):
        return None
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
    for depth in depths:
        tries = _placed_within(allocator, request, partial_plan, depth, frozenset())
        yield from filter(None, islice(tries, int(EFFORT * partial_plan.bounds.effort)))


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
