"""Every limit on a placement, written once, over columns, in the order in which Ganeti checks them.

An instance is checked against columns that do not hold it. A *forced* placement skips the soft limits.
"""

from math import inf

import numpy as np
from msgspec import Struct

from htools.kernel.arrays import Floats, Mask, Positions
from htools.kernel.columns import Columns
from htools.kernel.exclusion import clashes_on_nodes, exclusion_tags
from htools.kernel.layout import can_migrate
from htools.kernel.mirrors import STANDBY_MEMORY, mirrored
from htools.kernel.usage import ROW, footprint, running_memory, standby_memory
from htools.model.instance import LOCAL_STORAGE, Instance
from htools.model.policy import Breach, Policy, policy_breach
from htools.model.refusals import Rule
from htools.model.restriction import Role

# Ganeti wants some of these to be left over, so it refuses an exact fit.
KEEPS_A_SPARE = frozenset({"memory", "disk", "reserve"})
ON_STORAGE = frozenset({"disk", "spindles"})


class Check(Struct, frozen=True, gc=False):
    """One limit, tried on many candidates at once. The arrays broadcast to primaries by secondaries."""

    rule: Rule
    role: Role
    nodes: Positions
    broken: Mask
    need: float = 0
    room: Floats | None = None
    planned: bool = False
    breach: Breach | None = None
    sources: Positions | None = None


def _fit(rule: Rule, role: Role, nodes: Positions, need: float, room: Floats, planned: bool = False) -> Check:
    return Check(rule, role, nodes, room <= need if rule in KEEPS_A_SPARE else room < need, need, room, planned)


def _storage_checks(instance: Instance, role: Role, nodes: Positions, free: Floats, planned: bool) -> list[Check]:
    """Disk, spindles and spindle use. Only the last is a soft limit."""
    if instance.template not in LOCAL_STORAGE:
        return []
    spindles = instance.spindles
    disk_row, spindles_row, use_row = (
        (ROW.disk_planned, ROW.spindles_planned, ROW.spindle_use_planned)
        if planned
        else (ROW.disk, ROW.spindles, ROW.spindle_use)
    )
    return [
        _fit("disk", role, nodes, instance.disk_mib, free[disk_row], planned),
        _fit("spindles", role, nodes, inf if spindles is None else spindles, free[spindles_row], planned),
        _fit("spindle-use", role, nodes, instance.spindle_use, free[use_row], planned),
    ]


def _beyond_reserve(free_memory: Floats, reserved: Floats, kept: Floats) -> Floats:
    # A node that is already short of its reserve is not held to it.
    return np.where(free_memory <= reserved, inf, free_memory - kept)


def room_checks(
    instance: Instance, nodes: Positions, free: Floats, reserved: Floats, forced: bool
) -> tuple[list[Check], list[Check]]:
    """What a primary needs now, and once everything planned runs, of nodes with that much `free` and `reserved`."""
    memory = running_memory(instance)
    in_memory = _fit("memory", "primary", nodes, memory, free[ROW.memory])
    now = [in_memory, *_storage_checks(instance, "primary", nodes, free, planned=False)]
    if forced:
        return [check for check in now if check.rule != "spindle-use" and not instance.forthcoming], []
    vcpus = footprint(instance, "primary", False).vcpus_planned
    now += [
        _fit("reserve", "primary", nodes, memory, _beyond_reserve(free[ROW.memory], reserved, reserved)),
        _fit("vcpus", "primary", nodes, vcpus, free[ROW.vcpus]),
    ]
    planned = [
        _fit("memory", "primary", nodes, instance.memory_mib, free[ROW.memory_planned], planned=True),
        *_storage_checks(instance, "primary", nodes, free, planned=True),
        _fit("vcpus", "primary", nodes, vcpus, free[ROW.vcpus_planned], planned=True),
    ]
    return [] if instance.forthcoming else now, planned


def primary_checks(columns: Columns, instance: Instance, nodes: Positions, forced: bool) -> list[Check]:
    now, planned = room_checks(instance, nodes, columns.free.take(nodes, 1), columns.reserved_memory[nodes], forced)
    return [*now, *([] if forced else exclusion_checks(columns, instance, nodes)), *planned]


def exclusion_checks(columns: Columns, instance: Instance, nodes: Positions) -> list[Check]:
    if instance.forthcoming or not exclusion_tags(columns.layout, instance):
        return []
    return [
        Check("exclusion", "primary", nodes, clashes_on_nodes(columns.holders, columns.layout, instance, nodes) > 0)
    ]


def secondary_checks(
    columns: Columns, instance: Instance, primaries: Positions, nodes: Positions, forced: bool
) -> list[Check]:
    if instance.template != "drbd":
        return [Check("unmirrored", "secondary", nodes, np.ones(nodes.shape, bool))]
    free = columns.free.take(nodes, 1)
    now = _storage_checks(instance, "secondary", nodes, free, planned=False)
    if forced:
        return [check for check in now if check.rule != "spindle-use" and not instance.forthcoming]
    memory = standby_memory(instance)
    for_primary = mirrored(columns.mirrors, STANDBY_MEMORY, primaries, nodes)
    beyond_reserve = _beyond_reserve(free[ROW.memory], columns.reserved_memory[nodes], for_primary)
    now += [
        _fit("memory", "secondary", nodes, memory, free[ROW.memory]),
        _fit("reserve", "secondary", nodes, memory, beyond_reserve),
    ]
    planned = [
        *_storage_checks(instance, "secondary", nodes, free, planned=True),
        _fit("memory", "secondary", nodes, memory, free[ROW.memory_planned], planned=True),
    ]
    return planned if instance.forthcoming else now + planned


def policy_checks(columns: Columns, policy: Policy, instance: Instance, nodes: Positions) -> list[Check]:
    exclusive = columns.hardware.exclusive_storage[nodes]
    return [
        Check("policy", "primary", nodes, exclusive == storage, breach=breach)
        for storage in sorted(set(exclusive.ravel().tolist()))
        if (breach := policy_breach(policy, instance, storage))
    ]


def migration_check(columns: Columns, sources: Positions, nodes: Positions) -> Check:
    return Check("migration", "primary", nodes, ~can_migrate(columns.layout, sources, nodes), sources=sources)


def usable_check(columns: Columns, nodes: Positions) -> Check:
    return Check("unusable", "primary", nodes, ~columns.hardware.usable[nodes])


def allocation_checks(
    columns: Columns,
    policy: Policy,
    instance: Instance,
    primaries: Positions,
    secondaries: Positions | None,
    forced: bool,
) -> list[Check]:
    checks = policy_checks(columns, policy, instance, primaries) + primary_checks(columns, instance, primaries, forced)
    return (
        checks if secondaries is None else checks + secondary_checks(columns, instance, primaries, secondaries, forced)
    )
