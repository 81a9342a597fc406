"""The read-only jobs that tell the state of disks, which no query does, and their results."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, TypeAlias

from msgspec import Struct

from htools.model.cluster import Cluster
from htools.model.instance import DiskFault, Instance, Mirror
from htools.model.values import replace

# Ganeti's `ldisk_status`. Its 3 is any other state than these, such as Inconsistent or Outdated.
LOCAL_DISK: dict[int | None, DiskFault | None] = {1: None, 2: "syncing", 4: "failed"}
WORST_FIRST: tuple[DiskFault, ...] = ("failed", "inconsistent", "unassembled", "disconnected", "syncing")


class DeviceStatus(Struct, array_like=True):
    path: Any
    major: Any
    minor: Any
    sync_percent: Any
    seconds_left: Any
    # It is not connected to its peer, or its own disk is not up to date.
    degraded: bool
    local_disk: int | None


class DiskInfo(Struct):
    """A status is None if the device is not assembled, or its node is offline."""

    pstatus: DeviceStatus | None
    sstatus: DeviceStatus | None


class InstanceInfo(Struct):
    pnode: str
    snodes: tuple[str, ...]
    disks: tuple[DiskInfo, ...]


class GroupVerdict(Struct, array_like=True):
    node_errors: dict[str, Any]
    # The instances with a half that is not assembled, has failed, or has dropped its link.
    to_activate: list[str]
    # Every volume on an offline node is among them.
    missing_volumes: dict[str, Any]


InstanceInfos: TypeAlias = dict[str, InstanceInfo]
# For each node its name, and the size and free space of its volume group.
VolumeGroups: TypeAlias = list[tuple[str, float, float]]


def instance_info_opcode(names: Sequence[str]) -> dict[str, object]:
    """`gnt-instance info`. It costs a call to a node for each instance, and six more for each DRBD disk."""
    return {"OP_ID": "OP_INSTANCE_QUERY_DATA", "instances": names, "static": False, "use_locking": True}


def verify_disks_opcode(group: str) -> dict[str, object]:
    """What the watcher runs every five minutes. It costs two calls to each node, and does not see a resync."""
    return {"OP_ID": "OP_GROUP_VERIFY_DISKS", "group_name": group}


def volume_groups_opcode(nodes: Sequence[str], volume_group: str) -> dict[str, object]:
    asked = {"nodes": nodes, "storage_type": "lvm-vg", "name": volume_group, "output_fields": ("node", "size", "free")}
    return {"OP_ID": "OP_NODE_QUERY_STORAGE", **asked}


def with_volume_groups(cluster: Cluster, rows: VolumeGroups) -> Cluster:
    nodes = {
        name: replace(cluster.nodes[name], total_disk_mib=int(size), free_disk_mib=int(free))
        for name, size, free in rows
        if name in cluster.nodes
    }
    return replace(cluster, nodes=cluster.nodes.update(nodes))


def mirror_from(cluster: Cluster, instance: Instance, info: InstanceInfo, flagged: Collection[str] | None) -> Mirror:
    """`flagged` has the instances that verify-disks named in its group, and is None if that was not run."""
    if (info.pnode, *info.snodes) != instance.nodes:
        return Mirror(seen=False)
    primary_is_up, secondary_is_up = (not cluster.nodes[node].offline for node in instance.nodes)
    primary = _worst(_own_fault(disk.pstatus) for disk in info.disks) if primary_is_up else None
    if not secondary_is_up:
        return Mirror(primary)
    secondary = _worst(_own_fault(disk.sstatus) for disk in info.disks)
    if primary or secondary:
        return Mirror(primary, secondary)
    if primary_is_up:
        is_apart = any(disk.sstatus and disk.sstatus.degraded for disk in info.disks)
        return Mirror(secondary="disconnected" if is_apart else None)
    # Every secondary of a dead primary is degraded. Only verify-disks tells one that had dropped the link before.
    if flagged is None:
        return Mirror(seen=False)
    return Mirror(secondary="disconnected" if instance.name in flagged else None)


def _own_fault(status: DeviceStatus | None) -> DiskFault | None:
    return "unassembled" if status is None else LOCAL_DISK.get(status.local_disk, "inconsistent")


def _worst(faults: Iterable[DiskFault | None]) -> DiskFault | None:
    return min(filter(None, faults), key=WORST_FIRST.index, default=None)
