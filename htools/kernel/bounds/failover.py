"""N+1 as plain numbers for an integer model: what leaves each node of a group if it fails, and the room elsewhere."""

from collections import Counter
from collections.abc import Mapping
from math import inf
from typing import TypeAlias

import numpy as np
from msgspec import Struct

from htools.kernel.bounds.linear import Hosts, room_in
from htools.kernel.columns import Columns
from htools.kernel.confinement import binding_tags
from htools.kernel.layout import can_migrate, has_tag
from htools.kernel.mirrors import FAILOVER_NEEDS, mirrored_amounts
from htools.kernel.n1.guard import Guard
from htools.kernel.n1.shortcut import failover_fails
from htools.kernel.n1.targets import failover_targets
from htools.kernel.rows import Rows, by_shape, footprint
from htools.model.instance import Instance

# An amount of each resource with a hard limit.
Bulk: TypeAlias = tuple[int, ...]


class FailoverTargets(Struct, frozen=True):
    # Whether some failover is impossible already, so that the group takes nothing.
    broken: bool
    # By node.
    room: Mapping[int, tuple[float, ...]]
    leaving: Mapping[int, Counter[Bulk]]
    # Those of the instances that may go to any refuge.
    displaced: frozenset[Bulk]


@by_shape
def bulk_of(rows: Rows, instance: Instance, /) -> Bulk:
    """What it needs of another node if its primary fails."""
    displaced = footprint(rows, instance, "primary", False)[rows.displaced]
    return tuple((displaced + mirrored_amounts(rows, instance)[FAILOVER_NEEDS]).astype(int).tolist())


def failover_targets_under(guard: Guard, tag: str | None = None) -> FailoverTargets:
    """With a `tag`, only the instances that it confines, and the nodes that have it."""
    columns = guard.columns
    rows, layout, members = columns.rows, columns.layout, columns.layout.members[guard.group]

    def counts(instance: Instance) -> bool:
        stays_in_group = layout.group_of[layout.position[instance.nodes[-1]]].name == guard.group
        return stays_in_group and (tag is None or tag in binding_tags(layout, instance))

    targets = (
        columns.hardware.failover_target if tag is None else columns.hardware.failover_target & has_tag(layout, tag)
    )
    hosted = {node: list(filter(counts, columns.primaries[node])) for node in members.tolist()}
    return FailoverTargets(
        broken=bool(failover_fails(columns)[members].any()),
        room={node: _room_on(columns, node) for node in members[targets[members]].tolist()},
        leaving={node: Counter(bulk_of(rows, each) for each in instances) for node, instances in hosted.items()},
        displaced=frozenset(bulk_of(rows, each) for on in hosted.values() for each in on if each.template != "drbd"),
    )


def can_fail_over(columns: Columns, hosts: Hosts) -> bool:
    primary, secondary = map(np.array, hosts)
    return bool(failover_targets(columns, primary, secondary) & can_migrate(columns.layout, primary, secondary))


def _room_on(columns: Columns, node: int) -> tuple[float, ...]:
    rows, disk_known = columns.rows, columns.hardware.disk_known
    return tuple(
        inf if resource.mirrored and not disk_known else max(0, room_in(columns, row, node))
        for resource, row in zip(rows.hard, rows.hard_rows, strict=True)
    )
