"""Ceilings on what a node group could take. Each holds for every placement, and not only for the allocator's own."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from msgspec import Struct

from htools.kernel.arrays import Floats, Positions
from htools.kernel.columns import Columns, has_exclusive_storage, usable_nodes
from htools.kernel.copies import copies_within, primary_copies, times_within
from htools.kernel.guard import Guard, overlooking_damage
from htools.kernel.layout import positions
from htools.kernel.limits import policy_checks, primary_needs
from htools.kernel.mirrors import FAILOVER_MEMORY, mirrored
from htools.kernel.score import scope_of
from htools.kernel.usage import ROW, footprint
from htools.model.cluster import Group
from htools.model.instance import Instance
from htools.model.options import Options
from htools.model.restriction import ROLES

# What a secondary gives up for each instance. Its memory is only promised, and to many instances at once.
TAKEN_BY_A_COPY = frozenset({"disk", "spindles", "spindle-use"})


class Pool(Struct, frozen=True):
    """Amounts summed over nodes, as if an instance could be spread across them."""

    memory_mib: float
    disk_mib: float
    vcpus: float


class Outage(Struct, frozen=True):
    """The room on the rest of a group, once one node has failed and its DRBD instances have failed over."""

    memory_by_node: Floats
    disk_by_node: Floats
    # In all, and after the failed node's other instances have had their share.
    spare_memory: float


def most_on_nodes(
    columns: Columns,
    group: Group,
    instance: Instance,
    primaries: Sequence[str],
    secondaries: Sequence[str],
    forced: bool,
) -> float:
    """How many such instances the limits of these nodes allow."""
    nodes = positions(columns.layout, primaries)
    slots = primary_copies(columns, instance, nodes, forced)
    for outside_policy in policy_checks(columns, group.policy, instance, nodes):
        slots[outside_policy.broken] = 0
    as_primary = float(slots.sum())
    if instance.node_count == 1:
        return as_primary
    hosts = positions(columns.layout, dict.fromkeys([*primaries, *secondaries]))
    now, planned = primary_needs(instance, forced)
    on_storage = [need for need in now + planned if need[0] in TAKEN_BY_A_COPY]
    copies = copies_within(on_storage, columns.free[:, hosts], columns.reserved_memory[hosts])
    # An instance has two copies, and at most one of them is on the roomiest node.
    return min(as_primary, float(copies.sum() // 2), float(copies.sum() - copies.max(initial=0)))


def most_through(outages: Iterable[Outage], instance: Instance) -> float:
    """Whichever node fails, every new instance must find room on the others, beside the failed node's own."""
    return min((_most_in_outage(outage, instance) for outage in outages), default=np.inf)


def pool_of(columns: Columns, group: Group, outages: Iterable[Outage], forced: bool) -> Pool:
    free = columns.free[:, positions(columns.layout, usable_nodes(columns, group.name))].clip(min=0).sum(axis=1)
    memory = min([free[ROW.memory], *(outage.spare_memory for outage in outages)])
    return Pool(float(memory), float(free[ROW.disk]), np.inf if forced else float(free[ROW.vcpus]))


def taken_from_pool(instance: Instance) -> Pool:
    copies = [footprint(instance, role, exclusive_storage=False) for role in ROLES[: instance.node_count]]
    return Pool(copies[0].memory, sum(copy.disk for copy in copies), copies[0].vcpus)


def outages_in(columns: Columns, group: Group, options: Options) -> Iterator[Outage]:
    """The failures that the N+1 check is sure to try, without the damage that it may overlook."""
    if not options.check_n1 or has_exclusive_storage(columns, group.name):
        return
    guard = overlooking_damage(Guard(columns, scope_of(columns, group.name), group.name))
    members = columns.layout.members[group.name]
    hosts = members[(columns.hardware.usable | columns.hardware.refuge)[members]]
    for failed in members.tolist() if guard.active else ():
        yield _outage(guard.columns, failed, hosts[hosts != failed])


def _outage(columns: Columns, failed: int, others: Positions) -> Outage:
    failovers = mirrored(columns.mirrors, FAILOVER_MEMORY, np.array([failed]), others)
    memory = (columns.free[ROW.memory][others] - failovers).clip(min=0)
    disk = columns.free[ROW.disk][others] if columns.hardware.disk_known else np.full(others.shape, np.inf)
    return Outage(memory, disk, max(0.0, float(memory.sum() - columns.used[ROW.displaced_memory][failed])))


def _most_in_outage(outage: Outage, instance: Instance) -> float:
    slots = times_within("memory", instance.memory_mib, outage.memory_by_node)
    if rebuilt_disk := footprint(instance, "primary", exclusive_storage=False).displaced_disk:
        slots = np.minimum(slots, times_within("disk", rebuilt_disk, outage.disk_by_node))
    return min(float(slots.sum()), outage.spare_memory // instance.memory_mib)
