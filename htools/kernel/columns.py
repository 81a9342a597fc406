"""A cluster as read-only columns, one entry a node, and how they change as an instance comes or goes."""

from functools import cached_property

import numpy as np
from msgspec import Struct
from toolz import unique

from htools.kernel.arrays import Floats, Mask, frozen
from htools.kernel.confinement import Confinement, with_confined
from htools.kernel.exclusion import Holders, with_holder, without_holder
from htools.kernel.hardware import Hardware
from htools.kernel.layout import Layout, location_faults
from htools.kernel.mirrors import Mirrors, mirrored_amounts, reserved_memory, reserved_once_grown, with_change
from htools.kernel.rows import Rows, footprint
from htools.model.instance import Instance, is_displaced, is_rebuilt, must_leave
from htools.model.policy import Policy, policy_breach
from htools.model.resources import Resource
from htools.model.restriction import ROLES
from htools.model.tags import tags_with
from htools.model.values import replace, without_one


class Columns(Struct, frozen=True, dict=True):
    rows: Rows
    layout: Layout
    hardware: Hardware
    # By row. `free` is the capacity less `used`.
    used: Floats
    free: Floats
    mirrors: Mirrors
    reserved_memory: Floats
    holders: Holders
    location_faults: Floats
    # The most that any one displaced instance needs of each resource with a hard limit.
    largest_displaced: Floats
    # Primaries that the policy would not let be rebuilt.
    misfits: Floats
    confinement: Confinement
    # Each node's primaries, the latest first.
    primaries: tuple[tuple[Instance, ...], ...]

    @cached_property
    def tightest(self) -> list[float]:
        """The least that any node has free, in each row."""
        least: list[float] = self.free.min(axis=1, initial=np.inf).tolist()
        return least

    @cached_property
    def tightest_beyond_reserve(self) -> float:
        return float((self.free[self.rows.memory] - self.reserved_memory).min(initial=np.inf))


def fails_reserve(free_memory: Floats, reserved: Floats) -> Mask:
    """Ganeti's N+1 flag: the nodes that could not take over from one of their peers."""
    return free_memory <= reserved


def short_of_reserve(columns: Columns) -> Mask:
    return fails_reserve(columns.free[columns.rows.memory], columns.reserved_memory)


def free_when_all_run(columns: Columns, resource: Resource) -> Floats:
    """What stopped and forthcoming instances will need is not free."""
    rows = [columns.rows.now[resource.name], columns.rows.planned[resource.name]]
    free: Floats = columns.free[rows].min(axis=0).clip(min=0)
    return free


def usable_nodes(columns: Columns, group: str) -> tuple[str, ...]:
    return columns.layout.usable_members.get(group, ())


def has_exclusive_storage(columns: Columns, group: str) -> bool:
    members = columns.layout.members.get(group)
    return members is None or bool(columns.hardware.exclusive_storage[members].all())


def is_misfit(instance: Instance, policy: Policy, exclusive_storage: bool) -> bool:
    return must_leave(instance) and is_rebuilt(instance) and bool(policy_breach(policy, instance, exclusive_storage))


def desired_locations(layout: Layout, instance: Instance) -> frozenset[str]:
    return tags_with(layout.scheme.desired_location, instance.tags)


def with_instance(columns: Columns, instance: Instance) -> Columns:
    """The columns with `instance` on its nodes. No limit is checked."""
    primary = columns.layout.position[instance.nodes[0]]
    holders = with_holder(columns.holders, columns.layout, instance)
    return _changed(columns, instance, 1, holders, (instance, *columns.primaries[primary]))


def without_instance(columns: Columns, instance: Instance) -> Columns:
    primary = columns.layout.position[instance.nodes[0]]
    holders = without_holder(columns.holders, columns.layout, instance)
    return _changed(columns, instance, -1, holders, without_one(columns.primaries[primary], instance))


def _changed(
    columns: Columns, instance: Instance, sign: int, holders: Holders, primaries: tuple[Instance, ...]
) -> Columns:
    rows, layout, hardware = columns.rows, columns.layout, columns.hardware
    primary, *secondary = hosts = [layout.position[name] for name in instance.nodes]
    exclusive = bool(hardware.exclusive_storage[primary])

    used = columns.used.copy()
    for role, host in zip(ROLES, hosts, strict=False):
        taken = footprint(rows, instance, role, bool(hardware.exclusive_storage[host]))
        used[:, host] += taken if sign > 0 else -taken

    mirrors, reserved = columns.mirrors, columns.reserved_memory
    if secondary:
        mirrors = with_change(mirrors, primary, secondary[0], sign * mirrored_amounts(rows, instance))
        reserved = (
            reserved_once_grown(reserved, mirrors, primary, secondary[0]) if sign > 0 else reserved_memory(mirrors)
        )

    faults = columns.location_faults
    if layout.has_locations and not instance.forthcoming:
        mirror = np.array(secondary) if secondary else None
        added = location_faults(layout, desired_locations(layout, instance), np.array([primary]), mirror)
        faults = _added(faults, primary, sign * added[0])

    largest, misfits = columns.largest_displaced, columns.misfits
    if is_displaced(instance):
        largest = _with_largest(columns, primary, exclusive, (instance,) if sign > 0 else primaries, afresh=sign < 0)
        if is_misfit(instance, layout.group_of[primary].policy, exclusive):
            misfits = _added(misfits, primary, sign)

    return replace(
        columns,
        used=frozen(used),
        free=frozen(hardware.capacity - used),
        mirrors=mirrors,
        reserved_memory=reserved,
        holders=holders,
        location_faults=faults,
        largest_displaced=largest,
        misfits=misfits,
        confinement=with_confined(columns.confinement, layout, (instance,), sign),
        primaries=(*columns.primaries[:primary], primaries, *columns.primaries[primary + 1 :]),
    )


def _added(column: Floats, node: int, amount: float) -> Floats:
    changed = column.copy()
    changed[node] += amount
    return frozen(changed)


def _with_largest(columns: Columns, node: int, exclusive: bool, hosted: tuple[Instance, ...], afresh: bool) -> Floats:
    rows, changed = columns.rows, columns.largest_displaced.copy()
    changed[:, node] *= not afresh
    for instance in unique(hosted, key=rows.shape_of):
        changed[:, node] = np.maximum(changed[:, node], footprint(rows, instance, "primary", exclusive)[rows.displaced])
    return frozen(changed)
