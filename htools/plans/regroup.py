"""Moves between node groups: those that even the groups out, and which groups could take an instance in."""

from collections.abc import Iterator, Sequence
from itertools import islice

from htools.allocator.answer import Allocator
from htools.kernel.columns import usable_nodes
from htools.kernel.figures import gauge_of
from htools.kernel.score import scored_by_size
from htools.kernel.state import rebuilt
from htools.model.cluster import in_order, is_allocable
from htools.model.instance import Instance
from htools.model.resources import DISK, MEMORY, VCPUS
from htools.model.values import replace
from htools.plans.balance import balance_plan
from htools.plans.feasible import WHOLE_MOVES, feasible_moves, other_groups_for, taking
from htools.plans.layouts import movable_in
from htools.plans.plan import (
    Bounds,
    PartialPlan,
    Plan,
    Proposal,
    Undone,
    Watch,
    empty_plan,
    first_accepted_step,
    last_step,
    search,
    unwatched,
    without_budget,
)

EVENED = (MEMORY, VCPUS, DISK)
# Groups whose shares in use differ by less than this are even.
MIN_GAP = 0.02
# At each step, the instances that are tried, and the nodes for each.
MAX_CANDIDATES, MAX_TARGETS = 24, 3
# To advise a change of group, so many are looked at, and so many named.
MAX_GROUPS_TRIED, MAX_GROUPS_NAMED = 12, 3


def regroup_plan(allocator: Allocator, bounds: Bounds, watch: Watch = unwatched, measured: bool = False) -> Plan:
    """Even out the groups against those in `to_groups`, and then balance each. What has changed group stays put."""
    state = replace(allocator.state, columns=scored_by_size(allocator.state.columns, measured))
    first = empty_plan(state, allocator.options, bounds)
    last, _ = last_step(_even_out, (first, None), watch)
    within = replace(
        bounds,
        groups=tuple(dict.fromkeys((*first.groups, *bounds.to_groups))),
        to_groups=(),
        fixed=bounds.fixed.union(planned.move.instance.name for planned in last.moves),
        max_moves=bounds.max_moves and bounds.max_moves - len(last.moves),
        max_traffic_mib=bounds.max_traffic_mib and bounds.max_traffic_mib - last.traffic_mib,
    )
    plan = balance_plan(replace(allocator, state=rebuilt(state, last.state.cluster)), within, watch, measured)
    entered = {planned.move.group for planned in last.moves}
    undone = [left for left in plan.undone if left.group not in entered]
    if Undone("budget") not in undone and next(search(_even_out, (without_budget(last), None)), None):
        undone.append(Undone("budget"))
    return replace(plan, before=first.state, bounds=bounds, moves=last.moves + plan.moves, undone=tuple(undone))


def _even_out(plan: PartialPlan, _: None) -> Iterator[Proposal[None]]:
    """Propose moves to an emptier group, off the fullest nodes first."""
    columns, hosts = plan.state.columns, plan.state.cluster.nodes
    names = [name for name in (*plan.groups, *plan.bounds.to_groups) if usable_nodes(columns, name)]
    gauges = {name: gauge_of(columns, usable_nodes(columns, name)) for name in names}

    def gain(instance: Instance, source: str, target: str) -> float:
        """The gap between the shares in use halfway through the move, by the resources that the instance takes."""
        gaps = []
        for resource in EVENED:
            amount = resource.takes(instance, False) * (instance.node_count if resource.mirrored else 1)
            old, new = (gauges[name].capacity[resource.column] for name in (source, target))
            if amount and old > 0 and new > 0:
                left = (gauges[source].free[resource.column] + amount / 2) / old
                gaps.append((amount / old, (gauges[target].free[resource.column] - amount / 2) / new - left))
        return sum(weight * gap for weight, gap in gaps) / (sum(weight for weight, _ in gaps) or 1)

    def share_free(instance: Instance) -> float:
        node = hosts[instance.nodes[0]]
        return node.free_memory_mib / max(1, node.total_memory_mib) if node.usable else -1

    worthwhile = (
        (instance, targets)
        for instance in sorted(movable_in(plan, [name for name in plan.groups if name in gauges]), key=share_free)
        for gains in [{name: gain(instance, hosts[instance.nodes[0]].group, name) for name in gauges}]
        if any(gains.get(name, 0) > MIN_GAP for name in plan.bounds.to_groups)
        for group, targets in sorted(other_groups_for(plan, instance).items(), key=lambda entry: -gains[entry[0]])
        if gains[group] > MIN_GAP
    )
    for instance, targets in islice(worthwhile, MAX_CANDIDATES):
        moves = (
            move for move in feasible_moves(plan, instance, kinds=WHOLE_MOVES, targets=targets) if move.avoided <= 0
        )
        yield from ((taking(plan, move, "regroup"), None) for move in islice(moves, MAX_TARGETS))


def groups_with_room(plan: Plan, instances: Sequence[Instance], barred: Sequence[str]) -> list[str]:
    """Name some groups, other than the `barred`, that could take in one of the instances and stay N+1."""
    others = (group.name for group in in_order(plan.after.cluster.groups) if is_allocable(group))
    names = (name for name in others if name not in barred and usable_nodes(plan.after.columns, name))

    def has_room(group: str) -> bool:
        start = without_budget(
            empty_plan(plan.after, plan.options, replace(plan.bounds, groups=(), to_groups=(group,)))
        )
        proposals = (
            taking(start, move, "leave")
            for instance in instances
            for targets in other_groups_for(start, instance).values()
            for move in islice(feasible_moves(start, instance, kinds=WHOLE_MOVES, targets=targets), MAX_TARGETS)
        )
        return first_accepted_step(start, proposals) is not None

    return list(islice(filter(has_room, islice(names, MAX_GROUPS_TRIED)), MAX_GROUPS_NAMED))
