"""An upper bound on the count. The allocator is greedy, so its own count may fall short of the best placement."""

from bisect import bisect_left
from collections.abc import Mapping
from math import floor

from msgspec import Struct

from htools.allocator.answer import Allocator
from htools.allocator.search import groups_with_nodes
from htools.capacity.demand import Mix, Size, request_for
from htools.kernel.bounds.capacity import (
    most_on_nodes,
    most_through,
    n1_checks_of,
    outages_under,
    pool_of,
    taken_from_pool,
)
from htools.kernel.columns import usable_nodes
from htools.kernel.n1.targets import would_be_pinned
from htools.model.cluster import Group, is_allocable, networks_lacking
from htools.model.names import unused_names
from htools.model.options import restrictions_on
from htools.model.restriction import open_nodes


class GroupBound(Struct, frozen=True):
    """What one group could take at most: of each size alone, and of all together."""

    alone: Mapping[Size, int]
    pool: list[float]


def upper_bound(allocator: Allocator, mix: Mix) -> int:
    """Count the most instances, in the proportions of `mix`, for which the groups have the room."""
    every = (_group_bound(allocator, group, mix) for group in groups_with_nodes(allocator.state))
    bounds = [bound for bound in every if any(bound.alone.values())]
    alone = {size: sum(bound.alone[size] for bound in bounds) for size in mix}
    pooled = [sum(amounts) for amounts in zip(*(bound.pool for bound in bounds), strict=True)]
    needs = {size: taken_from_pool(allocator.state.columns, request_for(size, size.name).instance) for size in mix}

    def is_too_many(total: int) -> bool:
        counts = {size: floor(total * share) for size, share in mix.items()}
        return any(counts[size] > alone[size] for size in mix) or any(
            sum(counts[size] * needs[size][resource] for size in mix) > room for resource, room in enumerate(pooled)
        )

    return bisect_left(range(1, sum(alone.values()) + 1), True, key=is_too_many)


def _group_bound(allocator: Allocator, group: Group, mix: Mix) -> GroupBound:
    state, options = allocator.state, allocator.options
    hosts = usable_nodes(state.columns, group.name)
    outages = [
        outage for n1_check in n1_checks_of(state.columns, group.name, options) for outage in outages_under(n1_check)
    ]
    name = next(unused_names(state.cluster.instances, "new"))
    instances = {size: request_for(size, name).instance for size in mix}
    # These need no room on other nodes.
    pinned = {size for size in mix if would_be_pinned(state.columns, group.name, instances[size])}

    def most(size: Size) -> int:
        if not is_open_to(group, size):
            return 0
        instance = instances[size]
        restrictions = restrictions_on(options, state, instance)
        primaries, secondaries = (
            open_nodes(restrictions, "primary", hosts),
            open_nodes(restrictions, "secondary", hosts),
        )
        on_nodes = most_on_nodes(state.columns, group, instance, primaries, secondaries, options.ignore_soft_errors)
        return int(min(on_nodes, most_through(state.columns, [] if size in pinned else outages, instance)))

    pool = pool_of(state.columns, group.name, [] if pinned else outages, options.ignore_soft_errors)
    return GroupBound({size: most(size) for size in mix}, pool)


def is_open_to(group: Group, size: Size) -> bool:
    allowed = is_allocable(group) if size.group is None else size.group == group.name
    return allowed and not networks_lacking(group, size.networks)
