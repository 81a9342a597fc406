"""The columns that no placement changes: what each node has for instances, and how its use turns into a share."""

from collections.abc import Sequence
from operator import attrgetter

import numpy as np
from msgspec import Struct

from htools.kernel.arrays import Floats, Mask, frozen, inverse
from htools.kernel.usage import BALANCED, ROW, Usage
from htools.model.cluster import Node
from htools.model.policy import Policy


class Hardware(Struct, frozen=True):
    # By the rows of `Usage`; infinite where nothing limits a row.
    capacity: Floats
    # A node's share of a balanced row is `share_when_empty + share_per_unit * used`.
    share_when_empty: Floats
    share_per_unit: Floats
    per_memory_mib: Floats
    exclusive_storage: Mask
    usable: Mask
    refuge: Mask
    # For a request on shared storage, the master reports no disk on any node.
    disk_known: bool


def hardware_of(nodes: Sequence[Node], policies: Sequence[Policy], used: Floats) -> Hardware:
    """`policies` has one entry a node. `used` is what the nodes' free figures already leave out."""
    taken = Usage(*used)
    exclusive = _column(nodes, "exclusive_storage") > 0
    total_memory, total_cpus = _column(nodes, "total_memory_mib"), _column(nodes, "total_cpus")
    total_disk, total_spindles = _column(nodes, "total_disk_mib"), _column(nodes, "total_spindles")
    host_cpus = _column(nodes, "host_cpus")

    reported_memory = _column(nodes, "free_memory_mib") + taken.memory
    # A node may report more than it should have free; Ganeti believes the lower figure.
    memory = np.minimum(reported_memory, total_memory - _column(nodes, "host_memory_mib"))
    disk = _column(nodes, "free_disk_mib") + taken.disk
    spindles = _column(nodes, "free_spindles") + taken.spindles
    spindle_use = _column(policies, "spindle_ratio") * total_spindles
    vcpu_ratio = _column(policies, "vcpu_ratio")

    capacity = np.full(used.shape, np.inf)
    capacity[ROW.memory], capacity[ROW.memory_planned] = memory, reported_memory
    # The limit on disk already keeps one MiB.
    capacity[ROW.disk], capacity[ROW.disk_planned] = disk, disk - (_column(nodes, "kept_disk_mib") - 1).clip(min=0)
    capacity[[ROW.spindles, ROW.spindles_planned]] = np.where(exclusive, spindles, np.inf)
    capacity[[ROW.spindle_use, ROW.spindle_use_planned]] = np.where(exclusive, np.inf, spindle_use)
    # The small addition keeps 2.3 * 100 from falling to 229.
    vcpus = np.floor(vcpu_ratio * total_cpus + 1e-9) - host_cpus
    capacity[[ROW.vcpus, ROW.vcpus_planned]] = np.where(vcpu_ratio < 0, np.inf, vcpus)

    per_memory = inverse(total_memory)
    per_storage = inverse(np.where(exclusive, total_spindles, total_disk))
    per_cpu = inverse(total_cpus * _column(nodes, "cpu_speed"))
    empty, per_unit = np.zeros(used[BALANCED].shape), np.ones(used[BALANCED].shape)
    for rows, when_empty, unit in (
        ([ROW.memory], memory * per_memory, -per_memory),
        ([ROW.memory_planned], reported_memory * per_memory, -per_memory),
        (
            [ROW.storage, ROW.storage_planned],
            np.where(per_storage > 0, np.where(exclusive, spindles, disk) * per_storage, 1),
            -per_storage,
        ),
        ([ROW.spindle_use, ROW.spindle_use_planned], 0, inverse(spindle_use)),
        ([ROW.vcpus, ROW.vcpus_planned], host_cpus * per_cpu, per_cpu),
        ([ROW.cpu_load], _column(nodes, "host_cpu_load"), 1),
    ):
        empty[rows], per_unit[rows] = when_empty, unit

    return Hardware(
        capacity=frozen(capacity),
        share_when_empty=frozen(empty),
        share_per_unit=frozen(per_unit),
        per_memory_mib=frozen(per_memory),
        exclusive_storage=frozen(exclusive),
        usable=frozen(_column(nodes, "usable") > 0),
        refuge=frozen(_column(nodes, "refuge") > 0),
        disk_known=bool(total_disk.any()),
    )


def _column(records: Sequence[object], field: str) -> Floats:
    return np.fromiter(map(attrgetter(field), records), float, len(records))
