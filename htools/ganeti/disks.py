"""Read the state of disks, which no query tells, by read-only jobs.

Such jobs take shared locks, so they avoid what is locked, and are not left waiting.
"""

import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import msgspec
from msgspec import Struct
from returns.result import Result

from htools.ganeti.luxi import call, live_cluster
from htools.ganeti.queries import Table
from htools.model.cluster import Cluster, home_group, in_order, instances_in, with_free, with_total
from htools.model.instance import DiskFault, Instance, Mirror
from htools.model.names import listing
from htools.model.status import with_mirrors
from htools.model.values import BadInput, replace

Value = TypeVar("Value")

# Ganeti runs 20 jobs at a time by default.
MAX_JOBS_AT_ONCE = 4
PAUSE_S = 0.1
UNFINISHED = ("queued", "waiting", "running")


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
        name: with_free(with_total(cluster.nodes[name], disk=int(size)), disk=int(free))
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


# A job fails as a whole, as when one of its instances has just been removed.
INSTANCES_PER_JOB = 10
VOLUME_GROUPS_TIMEOUT_S = 15.0


class Effort(NamedTuple):
    """How much to ask. A mirror that is suspect, or has its primary on an offline node, is always asked about."""

    # The others are asked about only if there are no more than this.
    max_routine: int
    timeout_s: float
    # Whether a plan will count on the mirrors that have a half on a drained or offline node.
    for_moves: bool


FOR_A_CHECK, FOR_A_PLAN = Effort(20, 25.0, for_moves=False), Effort(200, 120.0, for_moves=True)
EFFORTS = {"check": FOR_A_CHECK, "plan": FOR_A_PLAN}


def cluster_with_storage(path: str, static_kvm_memory_mib: int) -> Result[Cluster, BadInput]:
    """Read the cluster, with the disk figures of its volume groups even where a query gives a file system's."""

    def corrected(cluster: Cluster) -> Cluster:
        if cluster.unread_volume_group is None:
            return cluster
        hosts = [node.name for node in in_order(cluster.nodes) if node.vm_capable and not node.offline]
        locked, deadline = locked_names(path), time.monotonic() + VOLUME_GROUPS_TIMEOUT_S
        idle = [name for name in hosts if name not in locked]
        opcodes = [volume_groups_opcode(idle, cluster.unread_volume_group)] if idle else []
        rows = [row for result in run_queries(path, VolumeGroups, opcodes, deadline) for row in result or ()]
        is_whole = {name for name, _, _ in rows}.issuperset(hosts)
        return with_volume_groups(replace(cluster, unread_volume_group=None) if is_whole else cluster, rows)

    return live_cluster(path, static_kvm_memory_mib).map(corrected)


def with_mirrors_seen(
    path: str, cluster: Cluster, effort: Effort, only: Collection[str] | None = None
) -> tuple[Cluster, list[str]]:
    """Add the state of the mirrors, or of those of `only`, with a warning about any that the master did not tell."""
    active = active_mirrors(cluster, only)
    if not active:
        return cluster, []
    locked, deadline = locked_names(path), time.monotonic() + effort.timeout_s
    busy = {home_group(cluster, instance) for instance in instances_in(cluster) if instance.name in locked}
    busy |= {node.group for node in in_order(cluster.nodes) if node.name in locked}
    is_few = len(active) <= effort.max_routine
    in_doubt = (instance for instance in active if not is_few or cluster.nodes[instance.nodes[0]].offline)
    groups = sorted({home_group(cluster, instance) for instance in in_doubt} - busy)
    verdicts = zip(groups, run_queries(path, GroupVerdict, [*map(verify_disks_opcode, groups)], deadline), strict=True)
    flagged = {group: set(verdict.to_activate) for group, verdict in verdicts if verdict}
    suspects = {name for names in flagged.values() for name in names}
    wanted = worth_asking(cluster, active, effort, suspects)
    names = [instance.name for instance in wanted if locked.isdisjoint((instance.name, *instance.nodes))]
    opcodes = [
        instance_info_opcode(names[at : at + INSTANCES_PER_JOB]) for at in range(0, len(names), INSTANCES_PER_JOB)
    ]
    infos = {
        name: info
        for result in run_queries(path, InstanceInfos, opcodes, deadline)
        for name, info in (result or {}).items()
    }
    verified = (instance.name for instance in active if home_group(cluster, instance) in flagged)
    told = infos.keys() | (set(verified) - {instance.name for instance in wanted})
    cause = "a job holds their locks, or the master did not answer in time"
    return with_infos(cluster, infos, flagged), unseen_warnings(active, told, cause)


def active_mirrors(cluster: Cluster, only: Collection[str] | None = None) -> list[Instance]:
    wanted = (instance for instance in instances_in(cluster) if only is None or instance.name in only)
    return [instance for instance in wanted if instance.mirror and not instance.mirror.seen]


def worth_asking(
    cluster: Cluster, active: Collection[Instance], effort: Effort, suspects: Collection[str] = ()
) -> list[Instance]:
    """Pick mirrors, the most urgent first: off an offline primary, a failover takes whatever the secondary has."""

    def rank(instance: Instance) -> int:
        primary, secondary = (cluster.nodes[name] for name in instance.nodes)
        must_move = effort.for_moves and not (primary.usable and secondary.usable)
        return [primary.offline, instance.name in suspects, must_move, True].index(True)

    is_few = len(active) <= effort.max_routine
    return sorted((instance for instance in active if is_few or rank(instance) < 3), key=rank)


def with_infos(cluster: Cluster, infos: InstanceInfos, flagged: Mapping[str, Collection[str]]) -> Cluster:
    mirrors = {
        instance.name: mirror_from(cluster, instance, infos[instance.name], flagged.get(home_group(cluster, instance)))
        for instance in active_mirrors(cluster)
        if instance.name in infos
    }
    return with_mirrors(cluster, mirrors)


def unseen_warnings(active: Iterable[Instance], told: Collection[str], cause: str) -> list[str]:
    unseen = [instance.name for instance in active if instance.name not in told]
    return [f"the DRBD mirrors of {listing(unseen)} were not examined: {cause}"] if unseen else []


def storage_warnings(cluster: Cluster) -> list[str]:
    if not cluster.unread_volume_group:
        return []
    return [
        f"the volume group {cluster.unread_volume_group} could not be read, so its room is estimated from the size of "
        "file storage; put plain or drbd before file in `gnt-cluster modify --enabled-disk-templates`"
    ]


def locked_names(path: str) -> frozenset[str]:
    """Name the instances and nodes that a job holds exclusively, as a resync does for hours."""
    locks = _rows(path, "lock", "name", "mode")
    held = {str(name).partition("/")[2] for name, mode in locks if mode == "exclusive"}
    nodes = {str(name) for name, uuid in _rows(path, "node", "name", "uuid") if uuid in held} if held else set()
    return frozenset(held | nodes)


def run_queries(
    path: str, kind: type[Value], opcodes: Sequence[dict[str, object]], deadline: float
) -> list[Value | None]:
    """Give the result of each opcode, or None if it failed or had not ended by `deadline` on the monotonic clock.

    Each job is archived, as the watcher's are, so that a frequent check does not fill the queue.
    """
    results: list[Value | None] = [None] * len(opcodes)
    unsent, running = list(enumerate(opcodes)), dict[int, int]()
    try:
        while (unsent or running) and time.monotonic() < deadline:
            while unsent and len(running) < MAX_JOBS_AT_ONCE:
                at, opcode = unsent.pop(0)
                reason = {"reason": [("htools", "reading the state of disks", time.time_ns())]}
                if (job_id := call(path, int, "SubmitJob", [opcode | reason]).value_or(None)) is not None:
                    running[job_id] = at
            time.sleep(PAUSE_S * bool(running))
            for job_id, result in _ended(path, list(running)).items():
                results[running.pop(job_id)] = _converted(result, kind)
                call(path, object, "ArchiveJob", job_id)
    finally:
        # One that waits for a lock would hold up other jobs with the locks that it has already.
        for job_id in running:
            call(path, object, "CancelJob", job_id, False)
    return results


def _ended(path: str, ids: Sequence[int]) -> dict[int, object]:
    """Give the result of each of these jobs that has ended, which is None unless it succeeded."""
    if not ids:
        return {}
    kind = list[tuple[str | None, list[object] | None] | None]
    jobs = call(path, kind, "QueryJobs", ids, ("status", "opresult")).value_or([])
    states = zip(ids, (job or (None, None) for job in jobs), strict=False)
    return {
        job_id: results[0] if status == "success" and results else None
        for job_id, (status, results) in states
        if status not in UNFINISHED
    }


def _converted(result: object, kind: type[Value]) -> Value | None:
    try:
        return msgspec.convert(result, kind)
    except msgspec.ValidationError:
        return None


def _rows(path: str, what: str, *fields: str) -> list[list[object]]:
    table = call(path, Table, "Query", what, fields, None).value_or(Table([]))
    return [[value for _, value in row] for row in table.data]
