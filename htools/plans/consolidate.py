"""The goal of `consolidate`: the most nodes are empty, and the rest is N+1."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from msgspec import Struct
from pyrsistent import pmap
from toolz import concat

from htools.allocator.answer import Allocator
from htools.allocator.moves.n1 import Exposure
from htools.kernel.bounds.room import most_to_free
from htools.model.cluster import Node, in_order, instances_in
from htools.model.instance import Instance, must_leave
from htools.model.outcomes import traffic_mib
from htools.model.requests import Allocate
from htools.model.restriction import Restriction
from htools.model.rule import Rule
from htools.model.tags import TagIndex
from htools.model.values import replace
from htools.plans.evacuation import Evacuation, closed_for, instances_on, may_leave, wanted_for, without_nodes
from htools.plans.layouts import MAX_PLACED, local_search_layouts, plan_for, rearranged
from htools.plans.ordering import Layout
from htools.plans.plan import (
    Bounds,
    PartialPlan,
    Plan,
    Undone,
    Watch,
    empty_plan,
    finished,
    unwatched,
    with_moves,
    within_budget,
    without_budget,
)
from htools.plans.room import asked_for_all, room_plan

# In a group of more instances than this, only those on the freed nodes move, and each try gets less effort.
MAX_REARRANGED, LARGE_EFFORT = 200, 0.3


class Consolidation(Struct, frozen=True):
    # The nodes that may be freed. None is all.
    nodes: frozenset[str] | None = None
    # The new instances that must still fit.
    requests: Sequence[Allocate] = ()


def consolidation_plan(allocator: Allocator, bounds: Bounds, asked: Consolidation, watch: Watch = unwatched) -> Plan:
    """Free the most nodes of each group. The new instances are placed first, and move like any other."""
    first = plan = empty_plan(allocator.state, allocator.options, bounds)
    if asked.requests:
        if not (room := room_plan(allocator, bounds, asked.requests, watch)).success:
            return room
        plan = with_moves(first, room.moves)
        plan = replace(plan, state=asked_for_all(replace(allocator, state=plan.state), asked.requests).after)
    freed, bound, undone = list[str](), 0, []
    # The instances of a node that is down will need the room that looks spare.
    primaries = (first.state.cluster.nodes[vm.nodes[0]] for vm in instances_in(first.state.cluster) if must_leave(vm))
    awaiting_rescue = {node.group for node in primaries if node.dead}
    for group in first.groups:
        if plan.options.check_n1 and group in awaiting_rescue:
            undone.append(Undone("not-n+1", group=group))
            continue
        candidates = _candidates(plan, group, asked.nodes)
        most = max(0, most_to_free(plan.state.columns, group, candidates, plan.options))
        plan, nodes = _freeing(plan, group, candidates, most, watch)
        freed, bound = [*freed, *nodes], bound + most
        if not nodes and any(plan.exposure.get(group, ())):
            undone.append(Undone("not-n+1", group=group))
    real = (step for step in plan.moves if step.move.instance.name in first.state.cluster.instances)
    last = with_moves(first, real) if asked.requests else plan
    if len(freed) < bound and without_budget(first).bounds != bounds:
        undone.append(Undone("budget"))
    success = all(left.obstacle == "budget" for left in undone)
    return replace(finished(first, last, undone, success), freed=tuple(freed), freed_bound=bound)


def _candidates(plan: PartialPlan, group: str, named: Collection[str] | None) -> list[str]:
    """List the nodes that could be freed, the cheapest to empty first. The master and reserved nodes stay."""
    cluster, traffic = plan.state.cluster, Counter[str]()
    kept = set(_reserved(plan))

    def is_candidate(node: Node) -> bool:
        is_named = named is None or node.name in named
        return node.group == group and node.vm_capable and not (node.dead or node.master) and is_named

    names = frozenset(node.name for node in cluster.nodes.itervalues() if is_candidate(node))
    for instance in instances_on(cluster, names, migrate_only=False):
        kept.update(node for node in instance.nodes if not may_leave(plan, instance, node))
        traffic.update({node: _traffic_off(instance, node) for node in instance.nodes})
    free = [node for node in in_order(cluster.nodes) if node.name in names - kept]
    return [node.name for node in sorted(free, key=lambda node: (node.usable, traffic[node.name], -node.order))]


def _traffic_off(instance: Instance, node: str) -> int:
    """The least traffic that takes an instance off that node of its own."""
    return traffic_mib(
        instance, ["replace-secondary", "migrate"] if node == instance.nodes[0] else ["replace-secondary"]
    )


def _reserved(plan: PartialPlan) -> Iterator[str]:
    """Yield the nodes that reservations hold, now or later: those that an outsider is kept off."""
    for resident in instances_in(plan.state.cluster)[:1]:
        outsider = Instance("", 0, 0, 0, (), "diskless", resident.nodes[:1])
        rules = (rule for rule in plan.options.rules if rule.kind == "outsiders")
        yield from concat(closed.nodes for rule in rules for closed in rule.restrict(plan.state, outsider))


def _freeing(
    plan: PartialPlan, group: str, candidates: Sequence[str], most: int, watch: Watch
) -> tuple[PartialPlan, list[str]]:
    """Find how many nodes can go, trying the smallest. Then free as many for less traffic, if that can be done."""
    hosts = plan.state.cluster.nodes
    smallest = sorted(candidates, key=lambda name: hosts[name].total_memory_mib * hosts[name].usable)
    is_small = len(candidates) <= MAX_PLACED
    layouts: dict[frozenset[str], Layout | None] = {}

    def is_feasible(nodes: Sequence[str]) -> bool:
        if (key := frozenset(nodes)) not in layouts:
            layouts[key] = _layout_without(plan, group, key, watch)
        return layouts[key] is not None

    def choices(count: int) -> Iterator[list[str]]:
        # What keeps the smallest nodes short of the bound will most likely keep the others short too.
        for margin in dict.fromkeys((0, most - count) if is_small else (most - count,)):
            yield _cheapest(plan, group, candidates, count, margin)
        yield smallest[:count]
        # The rules may need one of these nodes.
        for kept in smallest[:count] if is_small and count < len(candidates) else ():
            yield [name for name in smallest if name != kept][:count]

    # The answer is mostly near the bound, so the strides down from there start small.
    low, high, stride = 0, most, 1
    while low < high:
        count = max(high + 1 - stride, (low + high + 1) // 2)
        tried = choices(count) if is_small or without_budget(plan).bounds != plan.bounds else [smallest[:count]]
        is_possible = any(len(nodes) == count and is_feasible(nodes) for nodes in tried)
        low, high, stride = (count, high, stride) if is_possible else (low, count - 1, 2 * stride)
    for count in range(low, 0, -1):
        for nodes in filter(is_feasible, (nodes for nodes in choices(count) if len(nodes) == count)):
            evacuation, layout = _evacuation(plan, frozenset(nodes)), layouts[frozenset(nodes)] or {}
            start = _start(plan, group, evacuation)
            if found := plan_for(start, wanted_for(evacuation, start, group), layout, watch):
                emptied = replace(found, options=plan.options, exposure=plan.exposure)
                return emptied, sorted(nodes, key=lambda name: hosts[name].order)
    return plan, []


def _cheapest(plan: PartialPlan, group: str, candidates: Sequence[str], count: int, margin: int) -> list[str]:
    """Take the nodes that are cheapest to empty, while the bound allows `count` in all and `margin` more."""
    chosen: list[str] = []
    for name in candidates:
        others = [other for other in candidates if other != name and other not in chosen]
        more = most_to_free(plan.state.columns, group, others, plan.options, [*chosen, name])
        if len(chosen) < count and more >= 0 and len(chosen) + 1 + more >= count + margin:
            chosen.append(name)
    return chosen


def _evacuation(plan: PartialPlan, nodes: frozenset[str]) -> Evacuation:
    leaving = instances_on(plan.state.cluster, nodes, migrate_only=False)
    return Evacuation(nodes, tuple(instance.name for instance in leaving), going_down=True)


def _start(plan: PartialPlan, group: str, evacuation: Evacuation) -> PartialPlan:
    closed = without_nodes(closed_for(evacuation, plan), evacuation.nodes)
    # Once the other nodes are off, an instance would have no way off one whose reservation begins.
    rules = tuple(_as_closed(rule) if rule.kind == "outsiders" else rule for rule in closed.options.rules)
    return replace(
        closed,
        options=replace(closed.options, rules=rules),
        exposure=pmap({group: Exposure()} if plan.options.check_n1 else {}),
    )


def _as_closed(rule: Rule) -> Rule:
    """Close the nodes that a rule only steers instances away from."""

    def restrict(tag_index: TagIndex, instance: Instance) -> tuple[Restriction, ...]:
        held = rule.restrict(tag_index, instance)
        return tuple(replace(one, closed=one.closed or one.steers, binds=one.is_binding) for one in held)

    return replace(rule, restrict=restrict)


def _layout_without(plan: PartialPlan, group: str, nodes: frozenset[str], watch: Watch) -> Layout | None:
    """Find where the instances could be if these nodes were gone."""
    evacuation = _evacuation(plan, nodes)
    leaving = [plan.state.cluster.instances[name] for name in evacuation.leaving]
    if not within_budget(
        plan, len(leaving), sum(_traffic_off(vm, node) for vm in leaving for node in nodes.intersection(vm.nodes))
    ):
        return None
    start = _start(plan, group, evacuation)
    wanted = wanted_for(evacuation, start, group)
    # An instance that the rules leave no place is not among those to be placed, and would stay.
    if not {vm.name for vm in wanted.placing}.issuperset(evacuation.leaving):
        return None
    watch(plan)
    if len(wanted.placing) + len(wanted.bystanders) > MAX_REARRANGED and wanted.placing:
        brief = replace(start, bounds=replace(start.bounds, effort=LARGE_EFFORT))
        return next(local_search_layouts(brief, wanted, ()), None)
    found = rearranged(start, wanted)
    return {step.move.instance.name: step.move.nodes for step in found.moves[len(plan.moves) :]} if found else None
