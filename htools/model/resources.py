"""What instances take of nodes, as one table. Limits, the score, N+1, bounds and reports all read it."""

from collections.abc import Callable
from math import floor, inf
from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct

from htools.model.cluster import Node, with_free, with_total
from htools.model.instance import LOCAL_STORAGE, VCPU_PARTS, Instance
from htools.model.policy import Policy
from htools.model.refusals import Unit
from htools.model.status import is_admin_offline, may_run
from htools.model.values import replace


class Supply(NamedTuple):
    """What one node has for instances. The score takes its share in use to be `idle + used / size`."""

    limit: float = inf
    size: float = 1
    idle: float = 0


# Of a node, under its group's policy, given what its instances take now.
Supplier: TypeAlias = Callable[[Node, Policy, float], Supply]


def unlimited(*_: object) -> Supply:
    return Supply()


class Resource(Struct, frozen=True):
    """A row of the table: something that instances take of nodes, in whole `parts` if it has a limit.

    Only a hard limit binds a forced move, and the N+1 check.
    """

    name: str
    # While it runs, on a node without or with exclusive storage.
    takes: Callable[[Instance, bool], float]
    # By default, as the node's figures say.
    supply: Supplier | None = None
    limit: Literal["hard", "soft", "none"] = "hard"
    # What is held against the limit, or None if the limit does not apply. By default, whatever it takes.
    asks: Callable[[Instance], float | None] | None = None
    # A DRBD secondary takes it too.
    mirrored: bool = False
    while_stopped: bool = True
    # Ganeti wants some of it to be left over, and so refuses an exact fit.
    keeps_spare: bool = False
    # So many parts of a unit may be asked for.
    parts: int = 1
    # Whether reports give what is left of it.
    reported: bool = True
    # Whether it is counted a second time, as if stopped and forthcoming instances ran; and the supply then.
    planned: bool = True
    planned_supply: Supplier | None = None
    # Of its share's standard deviation, in the score.
    weight: float = 0
    # The key of the node's figures that it draws on, if not its own name.
    draws_on: str = ""
    # The total of a node that has no figure for it, which a tag may state.
    stated: Callable[[Node], int] = lambda _: 0
    # The field of the policy by which the node's total is multiplied, if any.
    ratio: str = ""
    unit: Unit = Unit()

    @property
    def figure(self) -> str:
        return self.draws_on or self.name

    @property
    def column(self) -> str:
        """Its name in a report, with the unit."""
        return f"{self.name}_mib" if self.unit.in_mib else self.name


def total_of(resource: Resource, node: Node) -> int:
    """How much of the hardware behind `resource` the node has."""
    total = node.total.get(resource.figure)
    return resource.stated(node) if total is None else total


def with_more(resource: Resource, node: Node, amount: int) -> Node:
    """Give the node `amount` more of the hardware behind `resource`, all of it free."""
    key = resource.figure
    larger = with_total(node, **{key: total_of(resource, node) + amount})
    return with_free(larger, **{key: node.free[key] + amount}) if key in node.free else larger


def supply_by_figures(resource: Resource, node: Node, policy: Policy, used: float) -> Supply:
    """The default supply: the node's total times any ratio; or what it reports as free, and its instances take."""
    total, free = total_of(resource, node), node.free.get(resource.figure)
    if resource.ratio:
        return Supply(_allowed(total, getattr(policy, resource.ratio)), total)
    limit = total if free is None else free + used
    return Supply(limit, total, 1 - limit / total if total else 0)


def _allowed(total: int, ratio: float) -> float:
    """A total times a ratio, in whole units. A negative ratio sets no limit."""
    # The small addition keeps 2.3 * 100 from falling to 229.
    allowed = ratio * total + 1e-9
    return floor(allowed) if ratio >= 0 and allowed < inf else inf


def guest_memory_mib(node: Node, policy: Policy) -> float:
    """The memory that a node may give out."""
    own_mib = node.total["memory"] - node.host_memory_mib
    return own_mib if policy.memory_ratio == 1 else _allowed(own_mib, policy.memory_ratio)


def startable_mib(node: Node, policy: Policy) -> int:
    """The free memory that the master would see. Where no live node has said, the ratio is taken to hold."""
    if policy.memory_ratio <= 1 or not (node.calculated or node.exact_fit) or not node.total["memory"]:
        return node.free["memory"]
    return node.free["memory"] + int(guest_memory_mib(node, policy)) - node.total["memory"] + node.host_memory_mib


def _memory(node: Node, policy: Policy, used: float) -> Supply:
    """A node may report more than it should have free; Ganeti believes the lower figure."""
    return _of_memory(node, policy, min(startable_mib(node, policy) + used, guest_memory_mib(node, policy)))


def _planned_memory(node: Node, policy: Policy, used: float) -> Supply:
    """Ganeti goes by the reported figure alone, but what a tag keeps for the host is no stopped instance's either."""
    if policy.memory_ratio != 1:
        return _of_memory(node, policy, guest_memory_mib(node, policy))
    return (
        _memory(node, policy, used) if node.host_memory_stated else _of_memory(node, policy, node.free["memory"] + used)
    )


def _of_memory(node: Node, policy: Policy, limit: float) -> Supply:
    total = node.total["memory"] * policy.memory_ratio
    return Supply(limit, total, 1 - limit / total if total else 1)


def _storage(node: Node, _: Policy, used: float) -> Supply:
    key = "spindles" if node.exclusive_storage else "disk"
    free, total = node.free[key], node.total[key]
    return Supply(inf, total, 1 - (free + used) / total if total else 0)


def _spindle_use(node: Node, policy: Policy, _: float) -> Supply:
    allowed = policy.spindle_ratio * node.total["spindles"]
    return Supply(inf if node.exclusive_storage else allowed, allowed)


def _vcpus(node: Node, policy: Policy, _: float) -> Supply:
    cpus = node.total["vcpus"]
    limit, size = _allowed(cpus, policy.vcpu_ratio) - node.host_cpus, cpus * node.cpu_speed
    return Supply(limit, size, node.host_cpus / size if size > 0 else 0)


def _active_vcpus(instance: Instance) -> float:
    """A fraction is cut to 36 binary places, so that sums are exact and ten of 0.1 are no more than 1."""
    return 0 if is_admin_offline(instance) else instance.vcpus - instance.vcpus % 2**-36


def _if_local(instance: Instance, amount: float) -> float | None:
    return amount if instance.template in LOCAL_STORAGE else None


def _load(name: str, supply: Supplier = unlimited, mirrored: bool = False) -> Resource:
    def takes(instance: Instance, _: bool) -> float:
        return float(getattr(instance.load, name))

    return Resource(f"{name}_load", takes, supply, "none", mirrored=mirrored, planned=False, weight=1)


MEMORY = Resource(
    "memory",
    takes=lambda instance, _: instance.memory_mib,
    supply=_memory,
    asks=lambda instance: instance.memory_mib,
    while_stopped=False,
    keeps_spare=True,
    planned_supply=_planned_memory,
    weight=0.5,
    unit=Unit("of memory free", in_mib=True),
)
DISK = Resource(
    "disk",
    takes=lambda instance, _: _if_local(instance, instance.default_disk_mib) or 0,
    supply=lambda node, _, used: Supply(node.free["disk"] + used),
    asks=lambda instance: _if_local(instance, instance.default_disk_mib),
    mirrored=True,
    keeps_spare=True,
    # The spare is one MiB of what is to be kept.
    planned_supply=lambda node, _, used: Supply(node.free["disk"] + used - max(0, node.kept_disk_mib - 1)),
    unit=Unit("of disk free", fail_mode="FailDisk", in_mib=True),
)
# Whole spindles, under exclusive storage. An instance that does not state its own fits on no such node.
SPINDLES = Resource(
    "spindles",
    takes=lambda instance, exclusive: (instance.spindles or 0) if exclusive else 0,
    supply=lambda node, _, used: Supply(node.free["spindles"] + used if node.exclusive_storage else inf),
    asks=lambda instance: _if_local(instance, inf if instance.spindles is None else instance.spindles),
    mirrored=True,
    unit=Unit("spindle{s} free", fail_mode="FailSpindles"),
)
STORAGE = Resource(
    "storage",
    takes=lambda instance, exclusive: (SPINDLES if exclusive else DISK).takes(instance, exclusive),
    supply=_storage,
    limit="none",
    mirrored=True,
    weight=0.5,
)
SPINDLE_USE = Resource(
    "spindle-use",
    takes=lambda instance, exclusive: 0 if exclusive else _if_local(instance, instance.spindle_use) or 0,
    supply=_spindle_use,
    limit="soft",
    asks=lambda instance: _if_local(instance, instance.spindle_use),
    draws_on="spindles",
    ratio="spindle_ratio",
    mirrored=True,
    weight=0.5,
    unit=Unit("unit{s} of spindle use left under the policy's spindle ratio", "spindle ratio", "FailDisk"),
)
# Memory once more, of which the kernel sets aside what the node keeps for DRBD failovers.
RESERVE = replace(
    MEMORY,
    name="reserve",
    limit="soft",
    planned=False,
    weight=0,
    draws_on="memory",
    unit=Unit("of memory free beyond its failover reserve", "failover reserve", in_mib=True),
)
VCPUS = Resource(
    "vcpus",
    takes=lambda instance, _: _active_vcpus(instance),
    supply=_vcpus,
    limit="soft",
    asks=_active_vcpus,
    ratio="vcpu_ratio",
    parts=VCPU_PARTS,
    weight=0.5,
    unit=Unit("vCPU{s} left under the policy's vCPU ratio", "vCPU ratio", "FailCPU"),
)
CPU_LOAD = _load("cpu", lambda node, *_: Supply(idle=node.host_cpu_load))
LOADS = (CPU_LOAD, _load("memory"), _load("disk", mirrored=True), _load("network"))
# In the order in which Ganeti checks them.
BUILT_IN = (MEMORY, DISK, SPINDLES, STORAGE, SPINDLE_USE, RESERVE, VCPUS, *LOADS)


def asked(resource: Resource, instance: Instance) -> float | None:
    """What `instance` holds against the limit, or None if the limit does not apply to it."""
    if resource.limit == "none":
        return None
    return resource.asks(instance) if resource.asks else resource.takes(instance, False) or None


def is_held_now(resource: Resource, instance: Instance) -> bool:
    return not instance.forthcoming if resource.while_stopped else may_run(instance)


def taken_now(resource: Resource, instance: Instance, exclusive_storage: bool = False) -> float:
    return resource.takes(instance, exclusive_storage) * is_held_now(resource, instance)


def is_needed_for_failover(resource: Resource) -> bool:
    """Whether a secondary must have it free, though it takes none until the failover."""
    return resource is RESERVE or (resource.limit == "hard" and not resource.mirrored)
