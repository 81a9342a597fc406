"""The lines of a text dump. Older versions wrote fewer columns, and those that newer ones add are ignored."""

from typing import Literal, get_args

from msgspec import Struct

from htools.formats.iallocator.wire import Balance, Name, Ratio, Size, Speed
from htools.model.cluster import AllocPolicy
from htools.model.instance import Status, Template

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


class Row(Struct, array_like=True, gc=False):
    pass


class GroupRow(Row):
    name: Name
    uuid: str
    alloc_policy: AllocPolicy
    tags: str
    networks: str = ""


class NodeRow(Row):
    name: Name
    total_memory: Size
    host_memory: Size
    free_memory: Balance
    total_disk: Size
    free_disk: Balance
    total_cpus: Size
    role: NodeRole
    group: str
    total_spindles: Size = 1
    tags: str = ""
    exclusive_storage: YesOrNo = "N"
    free_spindles: Balance = 0
    host_cpus: Size = 1
    cpu_speed: Speed = 1.0


class InstanceRow(Row):
    name: Name
    memory: Size
    disk: Size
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


class SpecRow(Row):
    memory: Size
    vcpus: Size
    disk: Size
    disk_count: Size
    nic_count: Size
    spindles: Size


class PolicyRow(Row):
    """The cluster's own has no `group`."""

    group: str
    standard: str
    ranges: str
    templates: str
    vcpu_ratio: Ratio
    spindle_ratio: Ratio
