"""A virtual machine, placed or still to be placed."""

from typing import Literal, TypeAlias, get_args

from msgspec import Struct

Template: TypeAlias = Literal[
    "diskless", "file", "sharedfile", "plain", "blockdev", "drbd", "rbd", "ext", "gluster", "mixed"
]
Status: TypeAlias = Literal[
    "running",
    "ADMIN_down",
    "ADMIN_offline",
    "USER_down",
    "ERROR_down",
    "ERROR_up",
    "ERROR_nodedown",
    "ERROR_nodeoffline",
    "ERROR_wrongnode",
]

# The templates that can be asked for. An instance becomes `mixed` only when unlike disks are attached to it.
TEMPLATES: tuple[Template, ...] = tuple(template for template in get_args(Template) if template != "mixed")
# Ganeti counts only these against a node's disk; `file` lives on a file system that it does not watch.
LOCAL_STORAGE = frozenset({"plain", "drbd"})
SHARED_STORAGE = frozenset({"diskless", "sharedfile", "rbd", "ext", "gluster"})
# A move trusts a block device to be shared, though the N+1 check does not.
MOVABLE = SHARED_STORAGE | {"drbd", "blockdev"}
# Ganeti can copy these to another node, with the instance stopped.
COPYABLE = frozenset({"plain", "file"})

DRBD_METADATA_MIB = 128
VCPU_PARTS = 1000
# What is wrong with one half of a DRBD mirror. `inactive`: its instance is stopped, so that nobody can tell.
DiskFault: TypeAlias = Literal["failed", "inconsistent", "unassembled", "disconnected", "syncing", "inactive"]


class Disk(Struct, frozen=True, gc=False, cache_hash=True):
    size_mib: int
    spindles: int | None = None
    # Only a new instance tells.
    volume_group: str | None = None


class Load(Struct, frozen=True, gc=False, cache_hash=True):
    """How busy an instance is. Unless it was measured, every instance counts as 1."""

    cpu: float = 1.0
    memory: float = 1.0
    disk: float = 1.0
    network: float = 1.0


class Mirror(Struct, frozen=True, gc=False):
    """The state of a DRBD instance's halves. One on an offline node has no fault of its own."""

    primary: DiskFault | None = None
    secondary: DiskFault | None = None
    # If not, its disks are active, but their state is not known.
    seen: bool = True
    # The operator agrees to a failover to its stale secondary.
    accepted: bool = False


class Instance(Struct, frozen=True, gc=False):
    """`disk_mib` is what it takes on each node, DRBD's metadata included. `nodes` has the primary first."""

    name: str
    memory_mib: int
    # Only an inventory or a what-if has fractions.
    vcpus: float
    disk_mib: int
    disks: tuple[Disk, ...]
    template: Template
    nodes: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    networks: tuple[str, ...] = ()
    spindle_use: int = 1
    status: Status = "running"
    forthcoming: bool = False
    # Its place in the input, or in the order of arrival after that. Ganeti's N+1 check goes by it.
    order: int = 0
    auto_balance: bool = True
    load: Load = Load()
    # It keeps its room, but the N+1 check does not ask it to leave a failed node.
    exempt_from_n1: bool = False
    # The master turns its migrations into failovers, which reboot it. Only a live cluster tells.
    always_failover: bool = False
    # Only a live cluster tells this either.
    mirror: Mirror | None = None
    # The part of `disk_mib` that lies in each volume group but the default, by name.
    other_volumes: tuple[tuple[str, int], ...] = ()

    @property
    def default_disk_mib(self) -> int:
        """What it takes of the default volume group."""
        return (
            max(0, self.disk_mib - sum(mib for _, mib in self.other_volumes)) if self.other_volumes else self.disk_mib
        )

    @property
    def spindles(self) -> int | None:
        """The spindles that its disks take under exclusive storage, or None if a disk does not say."""
        stated = [disk.spindles for disk in self.disks if disk.spindles is not None]
        return sum(stated) if len(stated) == len(self.disks) else None

    @property
    def node_count(self) -> int:
        return 2 if self.template == "drbd" else 1


def disk_needed_mib(template: Template, disks: tuple[Disk, ...]) -> int:
    """The `disk_space_total` that Ganeti's master would ask for."""
    return sum(disk.size_mib + (DRBD_METADATA_MIB if template == "drbd" else 0) for disk in disks)


def largest_first(instance: Instance) -> tuple[int, int]:
    return -instance.memory_mib, -instance.disk_mib


def must_leave(instance: Instance) -> bool:
    """Whether the N+1 check has to find it a new home when its primary fails."""
    return not (instance.forthcoming or instance.exempt_from_n1)


def is_displaced(instance: Instance) -> bool:
    """Whether that new home may be any other node, since it has no secondary to fail over to."""
    return instance.template != "drbd" and must_leave(instance)


def is_rebuilt(instance: Instance) -> bool:
    """Whether leaving means creating it anew, since its disks are lost with the node."""
    return instance.template != "drbd" and instance.template not in SHARED_STORAGE
