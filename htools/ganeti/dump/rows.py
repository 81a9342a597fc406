"""The lines of a text dump. Older versions wrote fewer columns, and those that newer ones add are ignored."""

from typing import Literal, TypeVar, get_args

from msgspec import Struct

from htools.ganeti.iallocator.wire import Balance, Name, Ratio, Size, Speed
from htools.model.cluster import AllocPolicy
from htools.model.instance import Status, Template

Record = TypeVar("Record", bound=Struct)
YesOrNo = Literal["Y", "N"]
# Offline, neither, or the master.
NodeRole = Literal["Y", "N", "M"]
# What an error offers, by column.
CHOICES = {
    "alloc_policy": get_args(AllocPolicy),
    "role": get_args(NodeRole),
    "status": get_args(Status),
    "template": get_args(Template),
} | dict.fromkeys(("exclusive_storage", "auto_balance", "forthcoming"), get_args(YesOrNo))


class DumpRow(Struct, array_like=True, gc=False):
    """A column has the name of the model's field for it, if there is one."""


class GroupRow(DumpRow):
    name: Name
    uuid: str
    alloc_policy: AllocPolicy
    tags: str
    networks: str = ""


class NodeRow(DumpRow):
    name: Name
    total_memory_mib: Size
    host_memory_mib: Size
    free_memory_mib: Balance
    total_disk_mib: Size
    free_disk_mib: Balance
    total_cpus: Size
    role: NodeRole
    group: str
    total_spindles: Size = 1
    tags: str = ""
    exclusive_storage: YesOrNo = "N"
    free_spindles: Balance = 0
    host_cpus: Size = 1
    cpu_speed: Speed = 1.0


class InstanceRow(DumpRow):
    name: Name
    memory_mib: Size
    disk_mib: Size
    vcpus: Size
    status: Status
    auto_balance: YesOrNo
    primary: str
    secondary: str
    template: Template
    tags: str
    spindle_use: Size = 1
    spindles: Size | None = None
    forthcoming: YesOrNo = "N"


class SpecRow(DumpRow):
    memory: Size
    vcpus: Size
    disk: Size
    disk_count: Size
    nic_count: Size
    spindles: Size


class PolicyRow(DumpRow):
    """The cluster's own has no `group`."""

    group: str
    standard: str
    ranges: str
    templates: str
    vcpu_ratio: Ratio
    spindle_ratio: Ratio


def converted(source: Struct, kind: type[Record], **differences: object) -> Record:
    """A row as a value of the model, or the reverse. Fields of one name are copied, but for the `differences`."""
    shared = {name: getattr(source, name) for name in kind.__struct_fields__ if hasattr(source, name)}
    return kind(**shared | differences)
