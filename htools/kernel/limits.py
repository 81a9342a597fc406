"""Every limit on a placement, written once, over columns, in the order in which Ganeti checks them.

An instance is checked against columns that do not hold it. A *forced* placement skips the soft limits.
"""

from math import inf
from typing import Any, TypeAlias

import numpy as np
from msgspec import Struct

from htools.kernel.arrays import Floats, Mask, Positions
from htools.kernel.columns import Columns
from htools.kernel.exclusion import clashes_on_nodes, exclusion_tags
from htools.kernel.layout import can_migrate
from htools.kernel.mirrors import STANDBY_MEMORY, mirrored
from htools.kernel.usage import PLANNED, ROW, active_vcpus, running_memory, standby_memory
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


# So much is needed under a rule, of the room in a row of `Usage`.
Need: TypeAlias = tuple[Rule, int, float]


def primary_needs(instance: Instance, forced: bool) -> tuple[list[Need], list[Need]]:
    """What a primary needs now, and what it needs once everything planned runs."""
    memory, vcpus = running_memory(instance), active_vcpus(instance)
    storage, planned_storage = _storage_needs(instance, forced)
    now: list[Need] = [("memory", ROW.memory, memory), *storage]
    planned: list[Need] = []
    if not forced:
        now += [("reserve", ROW.memory, memory), ("vcpus", ROW.vcpus, vcpus)]
        planned = [("memory", ROW.memory_planned, instance.memory_mib), *planned_storage]
        planned.append(("vcpus", ROW.vcpus_planned, vcpus))
    return [] if instance.forthcoming else now, planned


def secondary_needs(instance: Instance, forced: bool) -> tuple[list[Need], list[Need]]:
    memory = standby_memory(instance)
    now, planned = _storage_needs(instance, forced)
    if not forced:
        now = [*now, ("memory", ROW.memory, memory), ("reserve", ROW.memory, memory)]
        planned = [*planned, ("memory", ROW.memory_planned, memory)]
    return [] if instance.forthcoming else now, planned


def _storage_needs(instance: Instance, forced: bool) -> tuple[list[Need], list[Need]]:
    if instance.template not in LOCAL_STORAGE:
        return [], []
    disk, stated, use = instance.disk_mib, instance.spindles, instance.spindle_use
    spindles = inf if stated is None else stated
    hard: list[Need] = [("disk", ROW.disk, disk), ("spindles", ROW.spindles, spindles)]
    if forced:
        return hard, []
    return [*hard, ("spindle-use", ROW.spindle_use, use)], [
        ("disk", ROW.disk_planned, disk),
        ("spindles", ROW.spindles_planned, spindles),
        ("spindle-use", ROW.spindle_use_planned, use),
    ]


def falls_short(rule: Rule, room: Any, need: float) -> Any:
    """For one amount of room, or for an array of them."""
    return room <= need if rule in KEEPS_A_SPARE else room < need


def beyond_reserve(free_memory: Floats, reserved: Floats, kept: Floats) -> Floats:
    # A node that is already short of its reserve is not held to it.
    return np.where(free_memory <= reserved, inf, free_memory - kept)


def _room_checks(
    columns: Columns, role: Role, nodes: Positions, needs: list[Need], primaries: Positions | None = None
) -> list[Check]:
    """A need that even the cluster's tightest node can meet costs no array work, and gets no check."""
    checks = []
    for rule, row, need in needs:
        tightest = columns.tightest_beyond_reserve if rule == "reserve" else columns.tightest[row]
        if not falls_short(rule, tightest, need):
            continue
        room = columns.free[row][nodes]
        if rule == "reserve":
            reserved = columns.reserved_memory[nodes]
            # A secondary's reserve grows only with what it keeps for this primary.
            kept = reserved if primaries is None else mirrored(columns.mirrors, STANDBY_MEMORY, primaries, nodes)
            room = beyond_reserve(room, reserved, kept)
        checks.append(Check(rule, role, nodes, falls_short(rule, room, need), need, room, row in PLANNED))
    return checks


def primary_checks(columns: Columns, instance: Instance, nodes: Positions, forced: bool) -> list[Check]:
    now, planned = primary_needs(instance, forced)
    return [
        *_room_checks(columns, "primary", nodes, now),
        *([] if forced else exclusion_checks(columns, instance, nodes)),
        *_room_checks(columns, "primary", nodes, planned),
    ]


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
    now, planned = secondary_needs(instance, forced)
    return _room_checks(columns, "secondary", nodes, now + planned, primaries)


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
