"""The iallocator message as the master writes it. Keys that are not named here are ignored."""

from typing import Annotated, get_args

from msgspec import Meta, Raw, Struct

from htools.model.cluster import MAX_FIGURE, MIN_RATIO, AllocPolicy
from htools.model.instance import Template
from htools.model.requests import EvacMode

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


Request = WireAllocate | WireMultiAllocate | WireAllocateSecondary | WireRelocate | WireEvacuate | WireChangeGroup
# What an error offers, by key.
CHOICES = {
    "type": [kind.__struct_config__.tag for kind in get_args(Request)],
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
