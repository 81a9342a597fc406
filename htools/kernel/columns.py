"""A cluster as read-only columns, one entry a node: how they are built, and updated as an instance comes or goes."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from msgspec import Struct
from toolz import groupby, unique

from htools.kernel.arrays import Floats, Mask, Positions, frozen
from htools.kernel.layout import NOWHERE, Layout, domain_count, layout_of, location_faults
from htools.kernel.mirrors import (
    Mirrors,
    mirrored_amounts,
    mirrors_of,
    reserved_memory,
    reserved_once_grown,
    with_change,
)
from htools.kernel.rows import INSTANCES, Hardware, Rows, footprint, hardware_of, rows_of, shapes_of
from htools.kernel.tags import (
    Confinement,
    Holders,
    confinement_of,
    holders_of,
    with_confined,
    with_holder,
    without_holder,
)
from htools.model.cluster import Cluster, by_name, in_order, instances_in
from htools.model.instance import Instance, is_displaced, is_rebuilt, must_leave
from htools.model.policy import Policy, policy_breach
from htools.model.resources import Resource
from htools.model.restriction import ROLES, Role
from htools.model.tags import policy_in, tags_with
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
    free: Floats = (columns.free[rows] - columns.hardware.leeway[rows]).min(axis=0).clip(min=0)
    return free


def usable_nodes(columns: Columns, group: str) -> tuple[str, ...]:
    return columns.layout.usable_members.get(group, ())


def is_lone_domain(columns: Columns, group: str) -> bool:
    """Whether the group's usable nodes all fail together, as a single one does."""
    members = columns.layout.members[group]
    return domain_count(columns.layout, members[columns.hardware.usable[members]]) == 1


def is_dedicated(columns: Columns, group: str) -> bool:
    """Whether it has exclusive storage, under which Ganeti keeps no N+1; and no tag asks it to survive a domain."""
    if (members := columns.layout.members.get(group)) is None:
        return True
    return bool(columns.hardware.exclusive_storage[members].all() and (columns.layout.domain[members] == members).all())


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


def columns_of(cluster: Cluster, extras: tuple[Resource, ...]) -> Columns:
    nodes, instances = in_order(cluster.nodes), instances_in(cluster)[::-1]
    rows, layout, count = rows_of(extras), layout_of(cluster, nodes), len(nodes)
    exclusive = np.array([node.exclusive_storage for node in nodes], np.intp)
    primaries, secondaries = _hosts(layout, instances)
    shapes, samples = shapes_of(rows, instances)
    paired = secondaries != NOWHERE

    as_primary = _footprints(rows, samples, "primary", shapes, exclusive[primaries])
    as_secondary = _footprints(rows, samples, "secondary", shapes[paired], exclusive[secondaries[paired]])
    used = _sums(as_primary, primaries, count) + _sums(as_secondary, secondaries[paired], count)
    largest = np.zeros(used[rows.displaced].shape)
    for row, sizes in zip(largest, as_primary[rows.displaced], strict=True):
        np.maximum.at(row, primaries, sizes)

    amounts = np.array([mirrored_amounts(rows, sample) for sample in samples]).reshape(-1, 2 + len(rows.hard)).T
    mirrors = mirrors_of(layout, primaries[paired], secondaries[paired], amounts[:, shapes[paired]])
    policies = {name: policy_in(cluster, group) for name, group in cluster.groups.items()}
    hardware = hardware_of(rows, nodes, [policies[node.group] for node in nodes], used)
    hosted: list[list[Instance]] = [[] for _ in nodes]
    for primary, instance in zip(primaries.tolist(), instances, strict=True):
        hosted[primary].append(instance)

    return Columns(
        rows=rows,
        layout=layout,
        hardware=hardware,
        used=frozen(used),
        free=frozen(hardware.capacity - used),
        mirrors=mirrors,
        reserved_memory=reserved_memory(mirrors),
        holders=holders_of(layout, instances),
        location_faults=frozen(_location_faults(layout, instances, primaries, secondaries)),
        largest_displaced=frozen(largest),
        misfits=frozen(_misfits(layout, exclusive, samples, shapes, primaries)),
        confinement=confinement_of(layout, instances),
        primaries=tuple(map(tuple, hosted)),
    )


def columns_by_group(cluster: Cluster, extras: tuple[Resource, ...], groups: Iterable[str]) -> dict[str, Columns]:
    """Each group's nodes and their instances. An instance that lies in two groups brings its other node along."""
    nodes = cluster.nodes
    members = groupby(lambda node: node.group, nodes.itervalues())
    hosted: dict[str, list[Instance]] = {group: [] for group in members}
    for instance in cluster.instances.itervalues():
        for group in {nodes[name].group for name in instance.nodes}:
            hosted[group].append(instance)

    def of_one(group: str) -> Columns:
        hosts = [*members[group], *(nodes[name] for instance in hosted[group] for name in instance.nodes)]
        return columns_of(replace(cluster, nodes=by_name(hosts), instances=by_name(hosted[group])), extras)

    return {group: of_one(group) for group in groups}


def _hosts(layout: Layout, instances: Sequence[Instance]) -> tuple[Positions, Positions]:
    position = layout.position
    primaries = np.array([position[instance.nodes[0]] for instance in instances], np.intp)
    lasts = np.array([position[instance.nodes[-1]] for instance in instances], np.intp)
    return primaries, np.where(lasts == primaries, NOWHERE, lasts)


def _footprints(rows: Rows, samples: Sequence[Instance], role: Role, shapes: Positions, exclusive: Positions) -> Floats:
    """A column for each of `shapes`, on a node with that kind of storage."""
    cases, case_of = np.unique(shapes * 2 + exclusive, return_inverse=True)
    footprints = [footprint(rows, samples[case // 2], role, bool(case % 2)) for case in cases.tolist()]
    return np.array(footprints).reshape(len(cases), rows.displaced.start + len(rows.hard) - INSTANCES).T[:, case_of]


def _sums(amounts: Floats, hosts: Positions, count: int) -> Floats:
    return np.array([np.bincount(hosts, row, count) for row in amounts], float)


def _misfits(
    layout: Layout, exclusive: Positions, samples: Sequence[Instance], shapes: Positions, primaries: Positions
) -> Floats:
    # Nodes that agree in policy and storage judge a shape alike, so the first of them judges for all.
    first_of: dict[object, int] = {}
    judges = [first_of.setdefault((group.policy, exclusive[at]), at) for at, group in enumerate(layout.group_of)]
    cases, case_of = np.unique(np.array(judges, np.intp)[primaries] * len(samples) + shapes, return_inverse=True)
    verdicts = [
        is_misfit(samples[shape], layout.group_of[judge].policy, bool(exclusive[judge]))
        for judge, shape in (divmod(case, len(samples)) for case in cases.tolist())
    ]
    return np.bincount(primaries, np.array(verdicts, float)[case_of], len(layout.names)).astype(float)


def _location_faults(
    layout: Layout, instances: Sequence[Instance], primaries: Positions, secondaries: Positions
) -> Floats:
    faults = np.zeros(len(layout.names))
    if not layout.has_locations:
        return faults
    present = (at for at, instance in enumerate(instances) if not instance.forthcoming)
    kinds = groupby(lambda at: (desired_locations(layout, instances[at]), len(instances[at].nodes) > 1), present)
    for (desired, paired), alike in kinds.items():
        added = location_faults(layout, desired, primaries[alike], secondaries[alike] if paired else None)
        np.add.at(faults, primaries[alike], added)
    return faults
