"""Every limit on a placement, written once, over columns, in the order in which Ganeti checks them.

An instance is checked against columns that do not hold it. A *forced* placement skips the soft limits.
"""

from collections.abc import Iterable
from math import inf
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from htools.kernel.arrays import Floats, Mask, Positions
from htools.kernel.columns import Columns, fails_reserve
from htools.kernel.layout import can_migrate
from htools.kernel.mirrors import STANDBY_MEMORY, mirrored
from htools.kernel.rows import Rows, by_shape
from htools.kernel.tags import clashes_on_nodes, exclusion_tags
from htools.model.instance import Instance
from htools.model.policy import Breach, Policy, policy_breach
from htools.model.refusals import NonResourceLimit
from htools.model.resources import RESERVE, Resource, asked, is_held_now, is_needed_for_failover
from htools.model.restriction import Role
from htools.model.status import needs_reserve


class Need(NamedTuple):
    resource: Resource
    row: int
    amount: float
    planned: bool


class Check(Struct, frozen=True, gc=False):
    """One limit, tried on many candidates at once. The arrays broadcast to primaries by secondaries."""

    limit: Need | NonResourceLimit
    role: Role
    nodes: Positions
    broken: Mask
    room: Floats | None = None
    breach: Breach | None = None
    sources: Positions | None = None

    @property
    def resource(self) -> Resource | None:
        return self.limit.resource if isinstance(self.limit, Need) else None


@by_shape
def needs_of(rows: Rows, instance: Instance, role: Role, forced: bool, /) -> tuple[list[Need], list[Need]]:
    """List what it needs of a node now, and what it needs once everything planned runs."""
    table = rows.table.values()
    taken = [(resource, asked(resource, instance)) for resource in table if role == "primary" or resource.mirrored]
    now = [(resource, amount and amount * is_held_now(resource, instance)) for resource, amount in taken]
    if forced:
        taken, now = [], [(resource, amount) for resource, amount in now if resource.limit == "hard"]
    elif role == "secondary":
        kept = [(resource, asked(resource, instance)) for resource in table if is_needed_for_failover(resource)]
        taken = now = taken + [(resource, amount and amount * needs_reserve(instance)) for resource, amount in kept]
    return _needs(rows.now, [] if instance.forthcoming else now, False), _needs(rows.planned, taken, True)


def _needs(row_of: dict[str, int], amounts: list[tuple[Resource, float | None]], planned: bool) -> list[Need]:
    counted = ((resource, amount) for resource, amount in amounts if resource.name in row_of)
    return [
        Need(resource, row_of[resource.name], amount, planned) for resource, amount in counted if amount is not None
    ]


def falls_short(resource: Resource, room: Any, need: Any) -> Any:
    """Whether `room` is too little for `need`. Either may be an array."""
    return room <= need if resource.keeps_spare else room < need


def beyond_reserve(free_memory: Floats, reserved: Floats, kept: Floats) -> Floats:
    # A node that is already short of its reserve is not held to it.
    return np.where(fails_reserve(free_memory, reserved), inf, free_memory - kept)


def room_checks(
    columns: Columns, role: Role, nodes: Positions, needs: list[Need], primaries: Positions | None = None
) -> list[Check]:
    """Check each need on `nodes`. One that even the cluster's tightest node can meet gets no check."""
    checks = []
    for need in needs:
        resource, row, amount, _ = need
        tightest = columns.tightest_beyond_reserve if resource is RESERVE else columns.tightest[row]
        if not falls_short(resource, tightest, amount):
            continue
        room = columns.free[row][nodes]
        if resource is RESERVE:
            reserved = columns.reserved_memory[nodes]
            # A secondary's reserve grows only with what it keeps for this primary.
            kept = reserved if primaries is None else mirrored(columns.mirrors, STANDBY_MEMORY, primaries, nodes)
            room = beyond_reserve(room, reserved, kept)
        checks.append(Check(need, role, nodes, falls_short(resource, room, amount), room))
    return checks


def primary_checks(columns: Columns, instance: Instance, nodes: Positions, forced: bool) -> list[Check]:
    now, planned = needs_of(columns.rows, instance, "primary", forced)
    return [
        *room_checks(columns, "primary", nodes, now),
        *([] if forced else exclusion_checks(columns, instance, nodes)),
        *room_checks(columns, "primary", nodes, planned),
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
    now, planned = needs_of(columns.rows, instance, "secondary", forced)
    checks, layout = room_checks(columns, "secondary", nodes, now + planned, primaries), columns.layout
    if layout.shared_domains:
        checks.insert(0, Check("domain", "secondary", nodes, layout.domain[primaries] == layout.domain[nodes]))
    return checks


def policy_checks(columns: Columns, policy: Policy, instance: Instance, nodes: Positions) -> list[Check]:
    exclusive = columns.hardware.exclusive_storage[nodes]
    return [
        Check("policy", "primary", nodes, exclusive == storage, breach=breach)
        for storage in sorted(set(exclusive.ravel().tolist()))
        if (breach := policy_breach(policy, instance, storage))
    ]


def migration_check(columns: Columns, sources: Positions, nodes: Positions) -> Check:
    return Check("migration", "primary", nodes, ~can_migrate(columns.layout, sources, nodes), sources=sources)


def usable_check(columns: Columns, nodes: Positions, role: Role = "primary") -> Check:
    return Check("unusable", role, nodes, ~columns.hardware.usable[nodes])


def times_within(resource: Resource, need: float, room: Floats) -> Floats:
    if not 0 < need < inf:
        return np.where(falls_short(resource, room, need), 0.0, inf)
    times: Floats = np.ceil(room / need) - 1 if resource.keeps_spare else np.floor(room / need)
    return times.clip(min=0)


def copies_within(needs: Iterable[Need], free: Floats, reserved: Floats) -> Floats:
    """Count the like instances that fit on nodes with that much `free` in each row, and that much memory `reserved`."""
    copies = np.full(free.shape[1:], inf)
    for resource, row, amount, _ in needs:
        room = beyond_reserve(free[row], reserved, reserved) if resource is RESERVE else free[row]
        copies = np.minimum(copies, times_within(resource, amount, room))
    return copies


def primary_copies(columns: Columns, instance: Instance, nodes: Positions, forced: bool) -> Floats:
    now, planned = needs_of(columns.rows, instance, "primary", forced)
    copies = copies_within(now + planned, columns.free.take(nodes, 1), columns.reserved_memory[nodes])
    for check in [] if forced else exclusion_checks(columns, instance, nodes):
        copies = np.minimum(copies, ~check.broken)
    return copies
