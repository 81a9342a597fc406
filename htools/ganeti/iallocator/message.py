"""Read an iallocator message into a cluster and a request. Keys that no record here names are ignored."""

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Annotated, Any, TypeVar, get_args

import msgspec
from msgspec import Meta, Raw, Struct
from returns.result import Failure, Result
from toolz import unique

from htools.model.cluster import (
    MAX_FIGURE,
    MAX_INSTANCES,
    MAX_NODES,
    MIN_RATIO,
    AllocPolicy,
    Cluster,
    Group,
    Node,
    checked_cluster,
    repeats,
    too_many,
)
from htools.model.instance import Disk, Instance, Status, Template
from htools.model.policy import Policy, Spec, SpecRange
from htools.model.requests import (
    Allocate,
    AllocateSecondary,
    ChangeGroup,
    EvacMode,
    Evacuate,
    MultiAllocate,
    Relocate,
    Request,
)
from htools.model.values import BadInput, replace
from htools.model.volumes import as_requested, tagged_groups
from htools.shell.text import UnreadableError, with_choices

Size = Annotated[int, Meta(ge=0, le=MAX_FIGURE)]
# An overcommitted node can report less than nothing free.
Balance = Annotated[int, Meta(ge=-MAX_FIGURE, le=MAX_FIGURE)]
Ratio = Annotated[float, Meta(ge=-MAX_FIGURE, le=MAX_FIGURE)]
Speed = Annotated[float, Meta(ge=MIN_RATIO, le=MAX_FIGURE)]
Name = Annotated[str, Meta(min_length=1)]


class Key:
    """A key of a name-keyed map. No two are equal, so a name that occurs twice is not silently dropped."""

    __slots__ = ("name",)

    def __init__(self, _: type, name: str) -> None:
        self.name = name


class WireSpec(Struct, rename="kebab"):
    memory_size: Size
    cpu_count: Size
    disk_size: Size
    disk_count: Size
    nic_count: Size
    spindle_use: Size


class WireSpecRange(Struct):
    min: WireSpec
    max: WireSpec


class WirePolicy(Struct, rename="kebab"):
    minmax: list[WireSpecRange]
    std: WireSpec
    disk_templates: tuple[Template, ...]
    vcpu_ratio: Ratio
    spindle_ratio: Ratio
    memory_ratio: Annotated[float, Meta(ge=0.001, le=999)] = 1.0


class WireGroup(Struct):
    name: Name
    alloc_policy: AllocPolicy
    networks: tuple[str, ...]
    ipolicy: WirePolicy
    tags: tuple[str, ...]


class NodeParameters(Struct):
    exclusive_storage: bool
    spindle_count: Size | None = None


class WireNode(Struct):
    """An offline node, or one that cannot run instances, has no figures."""

    group: str
    offline: bool
    drained: bool
    ndparams: NodeParameters
    vm_capable: bool | None = None
    tags: tuple[str, ...] = ()
    total_memory: Size | None = None
    reserved_memory: Size | None = None
    free_memory: Balance | None = None
    total_disk: Size | None = None
    free_disk: Balance | None = None
    total_cpus: Size | None = None
    reserved_cpus: Size | None = None
    total_spindles: Size | None = None
    free_spindles: Balance | None = None


class WireDisk(Struct, frozen=True, gc=False):
    size: Size
    spindles: Size | None = None
    vg: str | None = None


class Nic(Struct, frozen=True, gc=False):
    network: str | None = None


class WireInstance(Struct, gc=False, kw_only=True):
    memory: Size
    vcpus: Size
    disk_space_total: Size
    disks: tuple[WireDisk, ...]
    disk_template: Template
    spindle_use: Size
    nics: tuple[Nic, ...]
    tags: tuple[str, ...]
    admin_state: str | None = None
    forthcoming: bool | None = None


class PlacedInstance(WireInstance, gc=False, kw_only=True):
    nodes: tuple[str, ...]


class NewInstance(WireInstance, kw_only=True, rename={"restrict_to_nodes": "restrict-to-nodes"}):
    name: Name
    required_nodes: int
    group_name: str | None = None
    restrict_to_nodes: tuple[str, ...] | None = None


class WireAllocate(NewInstance, tag="allocate"):
    pass


class WireMultiAllocate(Struct, tag="multi-allocate"):
    instances: list[Raw]
    group_name: str | None = None


class WireAllocateSecondary(Struct, tag="allocate-secondary"):
    name: str


class WireRelocate(Struct, tag="relocate"):
    name: str
    required_nodes: int
    relocate_from: tuple[str, ...]


class WireEvacuate(Struct, tag="node-evacuate"):
    instances: tuple[str, ...]
    evac_mode: EvacMode


class WireChangeGroup(Struct, tag="change-group"):
    instances: tuple[str, ...]
    target_groups: tuple[str, ...]


WireRequest = WireAllocate | WireMultiAllocate | WireAllocateSecondary | WireRelocate | WireEvacuate | WireChangeGroup
# What an error offers, by key.
CHOICES = {
    "type": [kind.__struct_config__.tag for kind in get_args(WireRequest)],
    "alloc_policy": get_args(AllocPolicy),
    "evac_mode": get_args(EvacMode),
    "disk_template": get_args(Template),
    "disk-templates": get_args(Template),
}


class Named(Struct):
    name: str = "?"


class WireMessage(Struct):
    """The entries stay raw here and are decoded one by one, so that an error can name its node or instance."""

    nodegroups: dict[Key, Raw]
    nodes: dict[Key, Raw]
    instances: dict[Key, Raw]
    cluster_tags: tuple[str, ...]
    enabled_hypervisors: tuple[str, ...]
    request: Raw = Raw(b"null")


Entry = TypeVar("Entry")
Value = TypeVar("Value")

# KVM's own figure for the host swings with the page cache, so Ganeti puts a fixed one in its place.
STATIC_KVM_MEMORY_MIB = 4096
STATUSES: dict[str | None, Status] = {"down": "ADMIN_down", "offline": "ADMIN_offline"}


class Message(Struct, frozen=True):
    cluster: Cluster
    request: Request | None


def read_message(text: str, static_kvm_memory_mib: int = STATIC_KVM_MEMORY_MIB) -> Result[Message, BadInput]:
    try:
        message = _decoded("message", _decoder(WireMessage), text)
        groups = _groups(message)
        names = {group.uuid: group.name for group in groups}
        host_memory_mib = static_kvm_memory_mib if message.enabled_hypervisors[:1] == ("kvm",) else 0
        nodes, instances = _nodes(message, names, host_memory_mib), _instances(message)
        request = _request(message.request, names)
    except UnreadableError as error:
        return Failure(BadInput(str(error)))
    # As in Ganeti, only the groups' policies are read: older masters wrote the cluster's in another form.
    cluster = checked_cluster(groups, nodes, instances, message.cluster_tags, Policy())
    return cluster.map(lambda checked: Message(checked, _with_volume_groups(checked, request)))


def _with_volume_groups(cluster: Cluster, request: Request | None) -> Request | None:
    known = tagged_groups(cluster) if isinstance(request, Allocate | MultiAllocate) else set()

    def with_volumes(new: Allocate) -> Allocate:
        return replace(new, instance=as_requested(known, new.instance))

    if isinstance(request, MultiAllocate):
        return MultiAllocate(tuple(map(with_volumes, request.allocations)))
    return with_volumes(request) if isinstance(request, Allocate) else request


def _decoder(kind: type[Entry]) -> "msgspec.json.Decoder[Entry]":
    # Not strict, so that 4096.0 is an integer.
    return msgspec.json.Decoder(kind, strict=False, dec_hook=Key)


def _decoded(place: str, decoder: "msgspec.json.Decoder[Entry]", source: Raw | str) -> Entry:
    try:
        return decoder.decode(source)
    except msgspec.DecodeError as error:
        raise UnreadableError(f"{place}: {_located(str(error), source)}") from None
    except RecursionError:
        raise UnreadableError(f"{place}: the JSON is nested too deeply, past the limit of about 1,000 levels") from None


def _located(fault: str, source: Raw | str) -> str:
    """Add to msgspec's error the line of a syntax error, since editors do not count in bytes."""
    at = re.search(r"\(byte (\d+)\)", fault)
    if at is None or not isinstance(source, str):
        return with_choices(fault.replace("`$.", "`"), CHOICES)
    line = 1 + source.encode().count(b"\n", 0, int(at[1]))
    return fault.replace(at[0], f"(line {line}, byte {at[1]})")


def _entries(
    what: str, kind: type[Entry], raw: Mapping[Key, Raw], limit: int, convert: Callable[[str, Entry, int], Value]
) -> list[Value]:
    if excess := too_many(f"{what}s", len(raw), limit):
        raise UnreadableError(excess)
    decoder = _decoder(kind)
    return [
        convert(key.name, _decoded(f"{what} '{key.name}'", decoder, entry), order)
        for order, (key, entry) in enumerate(raw.items())
    ]


def _groups(message: WireMessage) -> list[Group]:
    def convert(uuid: str, group: WireGroup, order: int) -> Group:
        return Group(
            group.name, uuid, group.alloc_policy, policy_from(group.ipolicy), group.networks, group.tags, order
        )

    groups = _entries("group", WireGroup, message.nodegroups, MAX_NODES, convert)
    _refuse_repeats("group", [group.uuid for group in groups])
    # The UUID is what identifies a group here, so a name that comes again is told apart by it.
    first_named = {group.name: group for group in reversed(groups)}
    return [
        group if first_named[group.name] is group else replace(group, name=f"{group.name}/{group.uuid}")
        for group in groups
    ]


def policy_from(policy: WirePolicy) -> Policy:
    ranges = tuple(SpecRange(_spec(limits.min), _spec(limits.max)) for limits in policy.minmax)
    return Policy(
        ranges, _spec(policy.std), policy.disk_templates, policy.vcpu_ratio, policy.spindle_ratio, policy.memory_ratio
    )


def _spec(spec: WireSpec) -> Spec:
    return Spec(spec.memory_size, spec.cpu_count, spec.disk_size, spec.disk_count, spec.nic_count, spec.spindle_use)


def _nodes(message: WireMessage, group_names: Mapping[str, str], host_memory_mib: int) -> list[Node]:
    def convert(name: str, node: WireNode, order: int) -> Node:
        vm_capable, exclusive = node.vm_capable is not False, node.ndparams.exclusive_storage

        def stated(record: object, key: str) -> int:
            if (value := getattr(record, key)) is None:
                raise UnreadableError(f"node '{name}': Object missing required field `{key}`")
            return int(value)

        def figure(key: str) -> int:
            return stated(node, key) if vm_capable and not node.offline else 0

        return Node(
            name=name,
            group=group_names.get(node.group, node.group),
            total={
                "memory": figure("total_memory"),
                "disk": figure("total_disk"),
                "vcpus": figure("total_cpus"),
                "spindles": figure("total_spindles") if exclusive else stated(node.ndparams, "spindle_count"),
            },
            free={"memory": figure("free_memory"), "disk": figure("free_disk"), "spindles": figure("free_spindles")},
            host_memory_mib=host_memory_mib or figure("reserved_memory"),
            host_cpus=figure("reserved_cpus"),
            exclusive_storage=exclusive,
            offline=node.offline,
            drained=node.drained,
            vm_capable=vm_capable,
            tags=node.tags,
            order=order,
        )

    return _entries("node", WireNode, message.nodes, MAX_NODES, convert)


def _instance_reader() -> Callable[[str, WireInstance, tuple[str, ...], int], Instance]:
    """Make a converter of instances that caches disks and networks, since most instances have those of another."""

    @cache
    def disks_of(disks: tuple[WireDisk, ...]) -> tuple[Disk, ...]:
        return tuple(Disk(disk.size, disk.spindles, disk.vg) for disk in disks)

    @cache
    def networks_of(nics: tuple[Nic, ...]) -> tuple[str, ...]:
        return tuple(nic.network for nic in nics if nic.network is not None)

    def read(name: str, entry: WireInstance, nodes: tuple[str, ...], order: int) -> Instance:
        return Instance(
            name,
            entry.memory,
            entry.vcpus,
            entry.disk_space_total,
            disks_of(entry.disks),
            entry.disk_template,
            nodes,
            entry.tags,
            networks_of(entry.nics),
            entry.spindle_use,
            STATUSES.get(entry.admin_state, "running"),
            entry.forthcoming is True,
            order,
        )

    return read


def _instances(message: WireMessage) -> list[Instance]:
    read = _instance_reader()

    def convert(name: str, entry: PlacedInstance, order: int) -> Instance:
        return read(name, entry, entry.nodes[:2], order)

    return _entries("instance", PlacedInstance, message.instances, MAX_INSTANCES, convert)


def _request(raw: Raw, group_names: Mapping[str, str]) -> Request | None:
    kinds: Any = WireRequest | None
    match request := _decoded("request", _decoder(kinds), raw):
        case WireAllocate():
            return _allocation(request, None)
        case WireMultiAllocate():
            return _batch(request)
        case WireAllocateSecondary():
            return AllocateSecondary(request.name)
        case WireRelocate():
            return Relocate(request.name, request.required_nodes, request.relocate_from)
        case WireEvacuate():
            return Evacuate(tuple(unique(request.instances)), request.evac_mode)
        case WireChangeGroup():
            targets = tuple(group_names.get(group, group) for group in request.target_groups)
            return ChangeGroup(tuple(unique(request.instances)), targets)
    return None


def _allocation(entry: NewInstance, default_group: str | None) -> Allocate:
    instance = _instance_reader()(entry.name, entry, (), 0)
    if instance.template == "drbd" and entry.required_nodes == 1:
        raise UnreadableError(f"requested instance '{entry.name}': drbd needs `required_nodes` 2, not 1")
    return Allocate(instance, entry.required_nodes, entry.group_name or default_group, entry.restrict_to_nodes)


def _batch(request: WireMultiAllocate) -> MultiAllocate:
    named, whole = _decoder(Named), _decoder(NewInstance)
    names = [_decoded("requested instance", named, raw).name for raw in request.instances]
    entries = [
        _decoded(f"requested instance '{name}'", whole, raw) for name, raw in zip(names, request.instances, strict=True)
    ]
    _refuse_repeats("requested instance", names)
    return MultiAllocate(tuple(_allocation(entry, request.group_name) for entry in entries))


def _refuse_repeats(what: str, names: list[str]) -> None:
    if fault := next(repeats(what, names), None):
        raise UnreadableError(fault)
