"""The master's queries that describe a cluster, and their answers: from LUXI, from RAPI, or saved from RAPI."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct, field
from returns.result import Failure, Result, Success

from htools.ganeti.formats import read_json
from htools.ganeti.iallocator.message import STATUSES, Balance, Name, Size, Speed, WirePolicy, policy_from
from htools.model.cluster import AllocPolicy, Cluster, Group, Network, Node, checked_cluster, with_free
from htools.model.instance import LOCAL_STORAGE, Disk, Instance, Mirror, Status, Template
from htools.model.values import BadInput, NodeDown, collected, replace

Record = TypeVar("Record")

END_OF_MESSAGE = b"\x03"
# Each cell of an answer has a status. Any other than this one means that there is no value.
HAS_VALUE = 0
# RAPI's saved replies. The first holds /2/info, and the others /2/groups?bulk=1 and the like.
FILES = ("info.json", "groups.json", "nodes.json", "instances.json")
# A query names a parameter `be/vcpus`, where those nest it.
NESTED = {"be": "beparams", "ndp": "ndparams"}


class ClusterInfo(Struct):
    tags: tuple[str, ...]
    ipolicy: WirePolicy
    master: str
    default_hypervisor: str
    enabled_disk_templates: tuple[str, ...] = ()
    volume_group_name: str | None = None


class GroupRecord(Struct):
    name: Name
    uuid: str
    alloc_policy: AllocPolicy
    ipolicy: WirePolicy
    tags: tuple[str, ...]


class NetworkRecord(Struct):
    name: str
    uuid: str
    # For each group that it is connected to: the group's name, then the settings of the NICs there.
    connections: tuple[tuple[str, ...], ...] = field(name="group_list")


class NodeRecord(Struct, kw_only=True):
    """A node that is down has no live figures, and one with only shared storage has none for disks."""

    name: Name
    group: str = field(name="group.uuid")
    offline: bool
    drained: bool
    vm_capable: bool
    tags: tuple[str, ...]
    spindle_count: Size = field(name="ndp/spindle_count")
    exclusive_storage: bool = field(name="ndp/exclusive_storage")
    cpu_speed: Speed = field(name="ndp/cpu_speed", default=1.0)
    total_memory: Size | None = field(name="mtotal", default=None)
    host_memory: Size = field(name="mnode", default=0)
    free_memory: Balance = field(name="mfree", default=0)
    total_disk: Size = field(name="dtotal", default=0)
    free_disk: Balance = field(name="dfree", default=0)
    total_cpus: Size = field(name="ctotal", default=0)
    host_cpus: Size = field(name="cnos", default=0)
    total_spindles: Size = field(name="sptotal", default=0)
    free_spindles: Balance = field(name="spfree", default=0)


class InstanceRecord(Struct, kw_only=True):
    """A forthcoming instance may have no name yet, and no node."""

    name: str = ""
    uuid: str
    memory: Size = field(name="be/maxmem")
    vcpus: Size = field(name="be/vcpus")
    spindle_use: Size = field(name="be/spindle_use")
    auto_balance: bool = field(name="be/auto_balance")
    always_failover: bool = field(name="be/always_failover", default=False)
    disk_usage: Size
    disk_template: Template
    disk_sizes: tuple[Size, ...] = field(name="disk.sizes")
    disk_spindles: tuple[Size | None, ...] = field(name="disk.spindles")
    status: Status
    admin_state: str = "up"
    disks_active: bool | None = None
    networks: tuple[str | None, ...] = field(name="nic.networks")
    primary: str = field(name="pnode", default="")
    secondaries: tuple[str, ...] = field(name="snodes", default=())
    tags: tuple[str, ...]
    forthcoming: bool = False


class LuxiReply(Struct):
    success: bool
    result: Raw


class Table(Struct):
    data: list[list[tuple[int, Any]]]


def _field_names(kind: type) -> list[str]:
    return [column.encode_name for column in msgspec.structs.fields(kind)]


def question(method: str, *args: object) -> bytes:
    return msgspec.json.encode({"method": method, "args": args}) + END_OF_MESSAGE


QUERIED_FIELDS = {
    "group": _field_names(GroupRecord),
    "network": _field_names(NetworkRecord),
    "node": _field_names(NodeRecord),
    "instance": _field_names(InstanceRecord),
}
QUESTIONS = (
    question("QueryClusterInfo"),
    *(question("Query", what, fields, None) for what, fields in QUERIED_FIELDS.items()),
)


def read_answer(kind: type[Record], data: bytes) -> Result[Record, BadInput]:
    return read_json(kind, data, "the answer is not that of a Ganeti master", strict=False)


def result_of(kind: type[Record], reply: bytes) -> Result[Record, BadInput]:
    """Decode the result in a LUXI reply."""
    return _opened(reply).bind(lambda result: read_answer(kind, result))


def read_replies(replies: Sequence[bytes], static_kvm_memory_mib: int) -> Result[Cluster, BadInput]:
    """Read the cluster from LUXI's replies to `QUESTIONS`."""
    return collected(map(_opened, replies)).bind(lambda results: read_results(results, static_kvm_memory_mib))


def read_results(results: Sequence[bytes], static_kvm_memory_mib: int) -> Result[Cluster, BadInput]:
    """Read the cluster from its settings, then a table for each of `QUERIED_FIELDS`."""
    settings, group_table, network_table, node_table, instance_table = results
    return Result.do(
        cluster
        for info in read_answer(ClusterInfo, settings)
        for networks in _records("network", NetworkRecord, network_table)
        for groups in _records("group", GroupRecord, group_table)
        for hosts in _records("node", NodeRecord, node_table).bind(_all_answering)
        for guests in _records("instance", InstanceRecord, instance_table)
        for cluster in _cluster(info, networks, groups, hosts, guests, static_kvm_memory_mib)
    )


def _all_answering(hosts: list[NodeRecord]) -> Result[list[NodeRecord], BadInput]:
    silent = [host.name for host in hosts if host.total_memory is None and host.vm_capable and not host.offline]
    if not silent:
        return Success(hosts)
    remedy = f"if it is down, say so with `gnt-node modify --offline=yes {silent[0]}`"
    others = f" (nor do {len(silent) - 1} more)" * (len(silent) > 1)
    return Failure(NodeDown(f"node '{silent[0]}' does not answer the master{others}; {remedy}"))


def _cluster(
    info: ClusterInfo,
    networks: Sequence[NetworkRecord],
    group_records: Sequence[GroupRecord],
    hosts: Sequence[NodeRecord],
    guests: Sequence[InstanceRecord],
    static_kvm_memory_mib: int,
) -> Result[Cluster, BadInput]:
    groups = [_group(record, order, networks) for order, record in enumerate(group_records)]
    names = {group.uuid: group.name for group in groups}
    host_memory_mib = static_kvm_memory_mib if info.default_hypervisor == "kvm" else 0
    nodes = [_node(host, order, names, info.master, host_memory_mib) for order, host in enumerate(hosts)]
    # A query lists them by name, but an allocator's request by UUID, and the greedy N+1 check goes by the order.
    placed = sorted((guest for guest in guests if guest.primary), key=lambda guest: guest.uuid)
    instances = [_instance(guest, order) for order, guest in enumerate(placed)]
    if unread := _unread_volume_group(info):
        nodes = _less_their_volumes(nodes, instances)
    named = tuple(Network(network.name, network.uuid) for network in networks)
    cluster = checked_cluster(groups, nodes, instances, info.tags, policy_from(info.ipolicy))
    return cluster.map(lambda checked: replace(checked, networks=named, unread_volume_group=unread))


def _less_their_volumes(nodes: Sequence[Node], instances: Sequence[Instance]) -> list[Node]:
    """A file system's free space does not fall as volumes are made, so at least those are taken off its size."""
    used_mib = Counter[str]()
    for instance in instances:
        if instance.template in LOCAL_STORAGE and not instance.forthcoming:
            used_mib.update(dict.fromkeys(instance.nodes, instance.disk_mib))
    return [
        with_free(node, disk=max(0, min(node.free_disk_mib, node.total_disk_mib - used_mib[node.name])))
        for node in nodes
    ]


def _unread_volume_group(info: ClusterInfo) -> str | None:
    """A query gives the disk figures of the first enabled template that has any."""
    local = [template for template in info.enabled_disk_templates if template in LOCAL_STORAGE or template == "file"]
    return info.volume_group_name if len(local) > 1 and local[0] == "file" else None


def _opened(data: bytes) -> Result[bytes, BadInput]:
    def result(reply: LuxiReply) -> Result[bytes, BadInput]:
        if reply.success:
            return Success(bytes(reply.result))
        said = read_answer(object, bytes(reply.result))
        return said.bind(lambda words: Failure(BadInput(f"the master refused the query: {words!s:.300}")))

    return read_answer(LuxiReply, data).bind(result)


def _records(what: str, kind: type[Record], data: bytes) -> Result[list[Record], BadInput]:
    names = _field_names(kind)

    def converted(table: Table) -> Result[list[Record], BadInput]:
        records = []
        for row in table.data:
            cells = zip(names, row, strict=False)
            values = {name: value for name, (status, value) in cells if status == HAS_VALUE and value is not None}
            try:
                records.append(msgspec.convert(values, kind, strict=False))
            except msgspec.ValidationError as error:
                return Failure(BadInput(f"{what} '{values.get('name', '?')}': {error}"))
        return Success(records)

    return read_answer(Table, data).bind(converted)


def _group(record: GroupRecord, order: int, networks: Sequence[NetworkRecord]) -> Group:
    connected = tuple(
        network.uuid for network in networks if any(link[:1] == (record.name,) for link in network.connections)
    )
    policy = policy_from(record.ipolicy)
    return Group(record.name, record.uuid, record.alloc_policy, policy, connected, record.tags, order)


def _node(record: NodeRecord, order: int, group_names: Mapping[str, str], master: str, host_memory_mib: int) -> Node:
    return Node(
        name=record.name,
        group=group_names.get(record.group, record.group),
        total={
            "memory": record.total_memory or 0,
            "disk": record.total_disk,
            "vcpus": record.total_cpus,
            "spindles": record.total_spindles if record.exclusive_storage else record.spindle_count,
        },
        free={"memory": record.free_memory, "disk": record.free_disk, "spindles": record.free_spindles},
        host_memory_mib=host_memory_mib or record.host_memory,
        host_cpus=record.host_cpus,
        exclusive_storage=record.exclusive_storage,
        offline=record.offline,
        drained=record.drained,
        vm_capable=record.vm_capable,
        tags=record.tags,
        cpu_speed=record.cpu_speed,
        master=record.name == master,
        order=order,
    )


def _status(record: InstanceRecord) -> Status:
    """Of an instance on a dead node, `status` tells only that the node is dead, and not whether it was shut down."""
    if record.status == "ERROR_nodeoffline":
        return STATUSES.get(record.admin_state, record.status)
    return record.status


def _mirror(record: InstanceRecord) -> Mirror | None:
    if record.disk_template != "drbd" or not record.secondaries or record.forthcoming or record.disks_active is None:
        return None
    if record.disks_active:
        return Mirror(seen=False)
    # With its primary gone there is no way to find out, and no other copy to move from.
    return None if record.status == "ERROR_nodeoffline" else Mirror(secondary="inactive")


def _instance(record: InstanceRecord, order: int) -> Instance:
    return Instance(
        name=record.name or record.uuid,
        memory_mib=record.memory,
        vcpus=record.vcpus,
        disk_mib=record.disk_usage,
        disks=tuple(map(Disk, record.disk_sizes, record.disk_spindles)),
        template=record.disk_template,
        nodes=(record.primary, *record.secondaries[:1]),
        tags=record.tags,
        networks=tuple(filter(None, record.networks)),
        spindle_use=record.spindle_use,
        status=_status(record),
        forthcoming=record.forthcoming,
        order=order,
        auto_balance=record.auto_balance,
        always_failover=record.always_failover,
        mirror=_mirror(record),
    )


def read_saved_rapi(files: Mapping[str, bytes], static_kvm_memory_mib: int) -> Result[Cluster, BadInput]:
    """Read replies of the remote API that were saved to `FILES`, as `hbal -m file://DIR` does."""

    def table(kind: str) -> Result[bytes, BadInput]:
        name, fields = f"{kind}s.json", QUERIED_FIELDS[kind]
        return Result.do(
            msgspec.json.encode({"data": [[(HAS_VALUE, _value(row, field)) for field in fields] for row in rows]})
            for rows in read_json(list[dict[str, Any]], files.get(name, b"[]"), name)
        )

    return Result.do(
        replace(cluster, networks=None)
        for tables in collected(map(table, QUERIED_FIELDS))
        for cluster in read_results([files[FILES[0]], *tables], static_kvm_memory_mib)
    )


def _value(record: Mapping[str, Any], field: str) -> object:
    if field == "nic.networks":
        # These replies do not say which groups have a network. A move stays in its group, so none is needed.
        return ()
    section, _, key = field.rpartition("/")
    holder = record.get(NESTED[section]) if section else record
    return holder.get(key) if isinstance(holder, dict) else None
