"""A few moves that would make room for a refused instance, if a short search finds them."""

from collections.abc import Iterator, Sequence
from itertools import islice

from htools.allocator.admission import allocations_in
from htools.explain.changes import MoveInstance, Scenario
from htools.model.cluster import Group
from htools.model.requests import groups_open_to
from htools.model.values import replace
from htools.plans.plan import Bounds
from htools.plans.room import room_plan

# An explanation should come at once, and `make-room` is there to search at length.
MAX_MOVES, MAX_GROUPS, MAX_NODES, EFFORT = 3, 2, 250, 0.125


def room_ideas(scenario: Scenario, groups: Sequence[Group], new: Sequence[str]) -> Iterator[tuple[MoveInstance, ...]]:
    """One group at a time, so that no try pays for the others. The `new` instances are not there to be moved."""
    allocator = replace(scenario.allocator, options=replace(scenario.allocator.options, packing_seconds=0))
    requests = allocations_in(scenario.request)
    cluster, members = allocator.state.cluster, allocator.state.columns.layout.members
    named = (each.group for each in requests if each.group is None or each.group in cluster.groups)
    allowed = {group.name for name in named for group in groups_open_to(cluster, name)}
    small = (each.name for each in groups if each.name in allowed and 1 < len(members.get(each.name, ())) <= MAX_NODES)
    for group in islice(small, MAX_GROUPS):
        bounds = Bounds(groups=(group,), fixed=frozenset(new), max_moves=MAX_MOVES, effort=EFFORT)
        plan = room_plan(allocator, bounds, [replace(each, group=each.group or group) for each in requests])
        if plan.success and plan.moves:
            yield tuple(MoveInstance(each.move.instance.name, each.move.nodes) for each in plan.moves)
