"""Building the columns afresh from a cluster's maps. Instances come in few shapes, so each shape is worked out once."""

from collections.abc import Iterable, Sequence

import numpy as np
from toolz import groupby

from htools.kernel.arrays import Floats, Positions, frozen
from htools.kernel.columns import Columns, desired_locations, is_misfit
from htools.kernel.confinement import confinement_of
from htools.kernel.exclusion import holders_of
from htools.kernel.hardware import hardware_of
from htools.kernel.layout import NOWHERE, Layout, layout_of, location_faults
from htools.kernel.mirrors import mirrored_amounts, mirrors_of, reserved_memory
from htools.kernel.rows import INSTANCES, Rows, footprint, rows_of, shapes_of
from htools.model.cluster import Cluster, by_name, in_order, residents_of
from htools.model.instance import Instance
from htools.model.resources import Resource
from htools.model.restriction import Role
from htools.model.values import replace


def columns_of(cluster: Cluster, extras: tuple[Resource, ...]) -> Columns:
    nodes, instances = in_order(cluster.nodes), residents_of(cluster)[::-1]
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
    mirrors = mirrors_of(count, primaries[paired], secondaries[paired], amounts[:, shapes[paired]])
    hardware = hardware_of(rows, nodes, [group.policy for group in layout.group_of], used)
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
        hosts = [*members[group], *(nodes[name] for each in hosted[group] for name in each.nodes)]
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
