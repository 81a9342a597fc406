"""Shorten or complete the greedy plan of `repair`, and spread surplus replicas."""

from collections.abc import Container, Iterator, Sequence
from itertools import chain, islice

from toolz import groupby

from htools.allocator.moves.n1 import Exposure
from htools.check.findings import broken_rules, is_within, unsurvivable_failures, violations_on_nodes
from htools.kernel.bounds.capacity import could_ever_hold
from htools.kernel.columns import is_lone_domain
from htools.kernel.state import State
from htools.model.cluster import home_group, instances_in
from htools.model.instance import Instance
from htools.model.values import replace
from htools.model.violation import Violation
from htools.plans.feasible import by_traffic, feasible_moves, is_on_down_node, taking
from htools.plans.layouts import Wanted, has_places, is_impossible, movable_in, rearranged
from htools.plans.plan import (
    PartialPlan,
    PlannedMove,
    Proposal,
    Purpose,
    Watch,
    instances_moved,
    with_moves,
    with_new_exposure,
    within_budget,
)

# The groups whose layouts are searched.
MAX_GROUPS = 8
# To spread replicas: how many are tried, and how many moves of each.
MAX_REPLICAS, MAX_MOVES = 8, 3


def may_be_n1(plan: PartialPlan, group: str) -> bool:
    """Whether the group has the room for N+1 in total, or may hand instances to another."""
    columns, may_leave = plan.state.columns, bool({*plan.bounds.to_groups} - {group})
    return may_leave or (not is_lone_domain(columns, group) and could_ever_hold(columns, [group], (), plan.options))


def groups_to_repair(plan: PartialPlan) -> Iterator[str]:
    """Yield the groups that still have something which moves might repair."""
    hosts = plan.state.cluster.nodes
    broken = {
        hosts[node].group for violation in violations_in(plan, plan.state, plan.groups) for node in violation.nodes
    }
    exposed = {group for group, exposure in plan.exposure.items() if any(exposure)}
    return (group for group in plan.groups if group in broken | exposed or on_offline_nodes(plan, group))


def shortest_repair(first: PartialPlan, greedy: PartialPlan, watch: Watch) -> tuple[PartialPlan, list[str]]:
    """Improve on `greedy`, group by group. Also name the groups that no layout would make N+1."""
    unrepaired, plan, beyond_repair = list(groups_to_repair(greedy)), greedy, []
    by_group = groupby(lambda planned: home_group(first.state.cluster, planned.move.instance), greedy.moves)
    movers = {group: instances_moved(by_group.get(group, ())) for group in first.groups}
    moves_interact = bool(first.bounds.to_groups) and len(by_group) > 1
    for group in islice((name for name in first.groups if name in unrepaired or len(movers[name]) > 1), MAX_GROUPS):
        if on_offline_nodes(plan, group):
            plan = _rescued(plan, group, watch)
        if on_offline_nodes(plan, group) or not may_be_n1(plan, group):
            continue
        # Rescues come first and may be forced; and moves between groups may count on each other. All are kept.
        is_final = moves_interact or any(map(_is_for_an_outage, by_group.get(group, ())))
        replaceable = [] if is_final else [step for step in plan.moves if step.move.instance.name in movers[group]]
        if replaceable or group in groups_to_repair(plan):
            plan, is_hopeless = _searched_anew(first, plan, group, replaceable, group not in unrepaired, watch)
            beyond_repair += [group] * is_hopeless
    return plan, beyond_repair


def _searched_anew(
    first: PartialPlan,
    plan: PartialPlan,
    group: str,
    replaceable: Sequence[PlannedMove],
    is_repaired: bool,
    watch: Watch,
) -> tuple[PartialPlan, bool]:
    """Search for a complete repair of a group in place of some moves. Also tell whether none can exist."""
    kept_moves = (step for step in plan.moves if step not in replaceable)
    start = with_new_exposure(first, with_moves(first, kept_moves)) if replaceable else plan
    to_beat = with_moves(start, replaceable) if is_repaired else None
    if group in start.exposure:
        start = replace(start, exposure=start.exposure.set(group, Exposure()))
    if (wanted := _complete_repair(start, group)) is None:
        return plan, False
    if (found := rearranged(start, wanted, to_beat, watch)) and found is not to_beat:
        return found, False
    lacks_only_n1 = not is_repaired and not any(violations_in(plan, plan.state, [group]))
    return plan, lacks_only_n1 and is_impossible(start, wanted)


def _is_for_an_outage(planned: PlannedMove) -> bool:
    return isinstance(planned.purpose, Violation) and planned.purpose.kind in ("offline", "mirror")


def on_offline_nodes(plan: PartialPlan, *groups: str) -> list[Instance]:
    hosts = plan.state.cluster.nodes.itervalues()
    offline = frozenset(node.name for node in hosts if node.offline and node.group in groups)
    return [vm for vm in instances_in(plan.state.cluster) if not offline.isdisjoint(vm.nodes)] if offline else []


def _rescued(plan: PartialPlan, group: str, watch: Watch) -> PartialPlan:
    """Search for room for all that is still on offline nodes and could leave. That may cost N+1."""
    hosts, start = plan.state.cluster.nodes, replace(plan, exposure=plan.exposure.discard(group))
    stuck = [instance for instance in on_offline_nodes(plan, group) if has_places(start, instance)]
    offline = {name for name, node in hosts.items() if node.offline}
    purposes = {instance.name: offline_violation(instance, offline) for instance in stuck}
    bystanders = [instance for instance in movable_in(start, [group], stuck) if not is_on_down_node(start, instance)]
    wanted = Wanted(groups=[group], placing=stuck, sure_to_move=len(stuck), bystanders=bystanders, purposes=purposes)
    found = rearranged(start, wanted, watch=watch) if stuck else None
    return with_new_exposure(plan, found) if found else plan


def _complete_repair(start: PartialPlan, group: str) -> Wanted | None:
    """Describe a complete repair of the group to the search; None if a violation is of instances that cannot move."""
    state, broken = start.state, list(violations_in(start, start.state, [group]))
    found = [*broken, *(unsurvivable_failures(state.columns, group) if group in start.exposure else ())]
    movable = movable_in(start, [group])
    names = {instance.name for instance in movable}
    if any(violation.instances and names.isdisjoint(violation.instances) for violation in broken):
        return None
    purposes: dict[str, Purpose] = {}
    for violation in reversed(found):
        there = violation.instances or [vm.name for vm in movable if not {*violation.nodes}.isdisjoint(vm.nodes)]
        purposes |= dict.fromkeys(there, violation)

    def is_clean(after: State) -> bool:
        return not any(violations_in(start, after, [group]))

    def is_suspect(instance: Instance) -> bool:
        return instance.name in purposes

    return Wanted(
        groups=[group],
        bystanders=sorted(movable, key=is_suspect, reverse=True),
        is_clean=is_clean,
        is_reached=lambda plan: is_clean(plan.state),
        purposes=purposes,
    )


def violations_in(plan: PartialPlan, state: State, groups: Sequence[str]) -> Iterator[Violation]:
    """Yield the broken limits and rules of these groups."""
    found = chain(broken_rules(state, plan.options), violations_on_nodes(state))
    return (violation for violation in found if is_within(state, groups, violation))


def offline_violation(instance: Instance, offline: Container[str]) -> Violation:
    nodes = tuple(name for name in instance.nodes if name in offline)
    return Violation(kind="offline", nodes=nodes, instances=(instance.name,))


def spread_replicas(plan: PartialPlan, _: None) -> Iterator[Proposal[None]]:
    """Propose moves from the fullest domain to the emptiest, where an exclusion tag or replica limit cannot be kept."""
    broken = violations_in(plan, plan.state, plan.groups) if within_budget(plan, 1, 0) else ()
    crowded = [violation for violation in broken if violation.tag and len(violation.instances) > 2]
    for violation in sorted(crowded, key=lambda violation: -len(violation.instances)):
        replicas = (plan.state.cluster.instances[name] for name in violation.instances)
        smallest = sorted((vm for vm in replicas if not is_on_down_node(plan, vm)), key=lambda vm: vm.memory_mib)
        for tolerated in range(1, len(violation.instances) - 1):
            for instance in smallest[:MAX_REPLICAS]:
                moves = feasible_moves(plan, instance, by_traffic, forced=True, tolerated=tolerated)
                leaving = (move for move in moves if move.nodes[0] not in violation.nodes)
                helpful = (move for move in leaving if violation.kind == "exclusion" or move.breaches < 0)
                yield from ((taking(plan, move, violation), None) for move in islice(helpful, MAX_MOVES))
