"""What `repair` does after its greedy moves: look for a shorter or a complete plan, and spread surplus replicas."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

from htools.allocator.moves.n1 import Exposure
from htools.check.findings import exceeded_limits, is_within, shared_exclusion_tags, unsurvivable_failures
from htools.kernel.bounds.capacity import could_ever_hold
from htools.kernel.state import State
from htools.model.cluster import home_group, instances_in
from htools.model.instance import Instance
from htools.model.rule import violations_of
from htools.model.values import replace
from htools.model.violation import Violation
from htools.plans.feasible import feasible_moves, is_on_down_node, taking
from htools.plans.layouts import Wanted, is_impossible, movable_in, rearranged
from htools.plans.plan import PartialPlan, Proposal, Purpose, Watch, keeps_n1, with_moves, within_budget
from htools.rules.resources import squeezed_hosts

# The groups whose layouts are searched; and the replicas, and the moves of each, that are tried to spread them.
MAX_GROUPS, MAX_REPLICAS, MAX_MOVES = 8, 8, 3


def may_be_n1(plan: PartialPlan, group: str) -> bool:
    """Whether the group has the room for N+1 in total, or may hand instances to another."""
    return bool({*plan.bounds.to_groups} - {group}) or could_ever_hold(plan.state.columns, [group], (), plan.options)


def unsettled(plan: PartialPlan) -> Iterator[str]:
    """Yield the groups that still have something which moves might repair."""
    cluster = plan.state.cluster
    offline = {node.name for node in cluster.nodes.itervalues() if node.offline}
    held = (node for instance in instances_in(cluster) for node in offline.intersection(instance.nodes))
    named = (node for violation in _broken(plan, plan.state, plan.groups) for node in violation.nodes)
    groups = {cluster.nodes[node].group for node in chain(held, named)}
    return (group for group in plan.groups if group in groups or any(plan.exposure.get(group, ())))


def shortest_repair(first: PartialPlan, greedy: PartialPlan, watch: Watch) -> tuple[PartialPlan, list[str]]:
    """Improve on `greedy`, group by group. Also name the groups that no layout would make N+1."""
    left, plan, beyond_repair = list(unsettled(greedy)), greedy, []
    cluster = first.state.cluster
    movers = {group: set[str]() for group in first.groups}
    for planned in greedy.moves:
        movers.setdefault(home_group(cluster, planned.move.instance), set()).add(planned.move.instance.name)
    worth_a_search = (
        name for name in first.groups if may_be_n1(first, name) and (name in left or len(movers[name]) > 1)
    )
    for group in islice(worth_a_search, MAX_GROUPS):
        own = [planned for planned in plan.moves if planned.move.instance.name in movers[group]]
        # A rescue off an offline node stays as it is, since it comes first and may be forced.
        if any(
            isinstance(planned.purpose, Violation) and planned.purpose.kind in ("offline", "mirror") for planned in own
        ):
            others, own = plan.moves, []
        else:
            others = tuple(planned for planned in plan.moves if planned.move.instance.name not in movers[group])
        # Moves into or out of other groups may count on each other.
        if (not own and group not in left) or (first.bounds.to_groups and others and own):
            continue
        start = keeps_n1(first, replace(with_moves(first, others), urgent=True)) or first
        aim = replace(start, exposure=start.exposure.set(group, Exposure())) if group in start.exposure else start
        wanted = _wanted(aim, group)
        complete = None if group in left else with_moves(start, own)
        if wanted and (found := rearranged(aim, wanted, complete, watch)) and found is not complete:
            plan = found
        elif wanted and not complete and not any(_broken(plan, plan.state, [group])) and is_impossible(aim, wanted):
            beyond_repair.append(group)
    return plan, beyond_repair


def _wanted(start: PartialPlan, group: str) -> Wanted | None:
    """Describe a complete repair of the group to the search; None if a violation is of instances that cannot move."""
    state, broken = start.state, list(_broken(start, start.state, [group]))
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
        return not any(_broken(start, after, [group]))

    def is_suspect(instance: Instance) -> bool:
        return instance.name in purposes

    return Wanted(
        groups=[group],
        bystanders=sorted(movable, key=is_suspect, reverse=True),
        is_clean=is_clean,
        is_reached=lambda plan: is_clean(plan.state),
        purposes=purposes,
    )


def _broken(plan: PartialPlan, state: State, groups: Sequence[str]) -> Iterator[Violation]:
    """Yield the broken limits and rules of these groups."""
    rules = (violation for rule in plan.options.rules for violation in violations_of(rule, state))
    on_nodes = shared_exclusion_tags(state.columns), exceeded_limits(state.columns), squeezed_hosts(state.cluster)
    return (violation for violation in chain(*on_nodes, rules) if is_within(state, groups, violation))


def spread_replicas(plan: PartialPlan, _: None) -> Iterator[Proposal[None]]:
    """Where an exclusion tag or a replica limit cannot be kept, move from the fullest domain to the emptiest."""
    broken = _broken(plan, plan.state, plan.groups) if within_budget(plan, 1, 0) else ()
    crowded = [violation for violation in broken if violation.tag and len(violation.instances) > 2]
    for violation in sorted(crowded, key=lambda violation: -len(violation.instances)):
        replicas = (plan.state.cluster.instances[name] for name in violation.instances)
        smallest = sorted((vm for vm in replicas if not is_on_down_node(plan, vm)), key=lambda vm: vm.memory_mib)
        for tolerated in range(1, len(violation.instances) - 1):
            for instance in smallest[:MAX_REPLICAS]:
                moves = feasible_moves(plan, instance, lambda move, mib: (mib, move.score), None, True, None, tolerated)
                leaving = (move for move in moves if move.nodes[0] not in violation.nodes)
                helpful = (move for move in leaving if violation.kind == "exclusion" or move.breaches < 0)
                yield from ((taking(plan, move, violation), None) for move in islice(helpful, MAX_MOVES))
