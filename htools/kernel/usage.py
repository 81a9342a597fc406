"""What an instance takes of a node. Summed over a node's instances, this is one column of the usage matrix."""

from operator import attrgetter
from typing import Generic, NamedTuple, TypeVar

from htools.model.instance import LOCAL_STORAGE, SHARED_STORAGE, STOPPED, Instance
from htools.model.restriction import Role

Amount = TypeVar("Amount")


class Usage(NamedTuple, Generic[Amount]):
    """A `planned` figure also counts forthcoming instances and, for memory, stopped ones."""

    # The score balances these, and a secondary takes some of them.
    storage: Amount  # spindles under exclusive storage, else disk
    storage_planned: Amount
    spindle_use: Amount
    spindle_use_planned: Amount
    disk_load: Amount
    # The score balances these too, but only a primary takes them.
    memory: Amount
    memory_planned: Amount
    vcpus: Amount
    vcpus_planned: Amount
    cpu_load: Amount
    memory_load: Amount
    network_load: Amount
    # These are only counted.
    disk: Amount
    disk_planned: Amount
    spindles: Amount
    spindles_planned: Amount
    instances: Amount
    primaries: Amount
    # What must find room on any other node if this one fails.
    displaced: Amount
    displaced_memory: Amount
    displaced_disk: Amount
    displaced_spindles: Amount


ROW = Usage(*range(len(Usage._fields)))
BALANCED = slice(ROW.disk)
BALANCED_BY_BOTH = slice(ROW.memory)
BALANCED_BY_PRIMARY = slice(ROW.memory, ROW.disk)
PLANNED = frozenset(row for name, row in ROW._asdict().items() if name.endswith("_planned"))
DISPLACED = slice(ROW.displaced_memory, None)
DISPLACED_ONTO = [ROW.memory, ROW.disk, ROW.spindles]

# Instances that agree in these have the same footprint, and fare alike under a policy.
shape_of = attrgetter(
    "memory_mib",
    "vcpus",
    "disk_mib",
    "disks",
    "template",
    "spindle_use",
    "status",
    "forthcoming",
    "auto_balance",
    "load",
    "anchored",
)


def running_memory(instance: Instance) -> int:
    return 0 if instance.forthcoming or instance.status in STOPPED else instance.memory_mib


def active_vcpus(instance: Instance) -> int:
    return 0 if instance.status == "ADMIN_offline" else instance.vcpus


def standby_memory(instance: Instance) -> int:
    """What its secondary keeps free for it."""
    return instance.memory_mib if instance.auto_balance and instance.status != "ADMIN_offline" else 0


def must_leave(instance: Instance) -> bool:
    """Whether the N+1 check has to find it a new home when its primary fails."""
    return not (instance.forthcoming or instance.anchored)


def is_rebuilt(instance: Instance) -> bool:
    """Whether that means creating it anew, since its disks are lost with the node."""
    return instance.template != "drbd" and instance.template not in SHARED_STORAGE


def footprint(instance: Instance, role: Role, exclusive_storage: bool) -> Usage[float]:
    present = not instance.forthcoming
    primary = role == "primary"
    local = instance.template in LOCAL_STORAGE
    displaced = primary and must_leave(instance) and instance.template != "drbd"
    memory = running_memory(instance) * primary
    vcpus = active_vcpus(instance) * primary
    disk = instance.disk_mib * local
    spindles = (instance.spindles or 0) if exclusive_storage else 0
    spindle_use = instance.spindle_use * (local and not exclusive_storage)
    storage = spindles if exclusive_storage else disk
    return Usage(
        storage=storage * present,
        storage_planned=storage,
        spindle_use=spindle_use * present,
        spindle_use_planned=spindle_use,
        disk_load=instance.load.disk * present,
        memory=memory,
        memory_planned=instance.memory_mib * primary,
        vcpus=vcpus * present,
        vcpus_planned=vcpus,
        cpu_load=instance.load.cpu * (present and primary),
        memory_load=instance.load.memory * (present and primary),
        network_load=instance.load.network * (present and primary),
        disk=disk * present,
        disk_planned=disk,
        spindles=spindles * present,
        spindles_planned=spindles,
        instances=present,
        primaries=present and primary,
        displaced=displaced,
        displaced_memory=memory * displaced,
        displaced_disk=disk * displaced,
        displaced_spindles=spindles * displaced,
    )
