"""Nodes, node groups, and the cluster that holds them and the instances."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Literal, TypeAlias, TypeVar

from msgspec import Struct
from pyrsistent import PMap, pmap
from toolz import groupby

from htools.model.instance import Instance
from htools.model.policy import Policy
from htools.model.values import replace

AllocPolicy: TypeAlias = Literal["preferred", "last_resort", "unallocable"]


class Node(Struct, frozen=True, gc=False):
    """A host. The `free_` figures are as it reports them, with its instances already taken off."""

    name: str
    group: str
    total_memory_mib: int
    free_memory_mib: int
    total_disk_mib: int
    free_disk_mib: int
    total_cpus: int
    host_memory_mib: int = 0
    host_cpus: int = 0
    total_spindles: int = 1
    free_spindles: int = 0
    exclusive_storage: bool = False
    offline: bool = False
    drained: bool = False
    vm_capable: bool = True
    tags: tuple[str, ...] = ()
    cpu_speed: float = 1.0
    master: bool = False
    # Whether the N+1 check may count on it to take in the instances of a failed node.
    failover_target: bool = True
    # Its place in the input. A tie goes to the later node.
    order: int = 0
    # The measured CPU load that its instances do not account for.
    host_cpu_load: float = 0.0
    # No placement may leave it less disk than this, unless a node has failed.
    kept_disk_mib: int = 0
    # It is marked offline, but instances run on it. A text dump has one mark for offline and drained nodes.
    still_running: bool = False
    # A tag states `host_memory_mib`.
    host_memory_stated: bool = False

    @property
    def dead(self) -> bool:
        return self.offline and not self.still_running

    @property
    def usable(self) -> bool:
        return self.vm_capable and not (self.offline or self.drained)


class Group(Struct, frozen=True):
    name: str
    uuid: str
    alloc_policy: AllocPolicy = "preferred"
    policy: Policy = Policy()
    networks: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    order: int = 0


class Network(Struct, frozen=True):
    """Groups and instances refer to it by its UUID."""

    name: str
    uuid: str


class Cluster(Struct, frozen=True, dict=True):
    """Each map is keyed by name. A map's own order changes between runs, so go through it with `in_order`."""

    groups: PMap[str, Group]
    nodes: PMap[str, Node]
    instances: PMap[str, Instance]
    tags: tuple[str, ...] = ()
    policy: Policy = Policy()
    # Only a live cluster names its networks, and those of every existing instance. From a file this is None.
    networks: tuple[Network, ...] | None = None
    # The volume group, if some nodes' disk figures are not its own but those of the directory for `file` disks.
    unread_volume_group: str | None = None

    @cached_property
    def _residents(self) -> Sequence[Instance]:
        return in_order(self.instances)

    @cached_property
    def _namesakes(self) -> Mapping[str, list[str]]:
        return by_first_label(self.instances)

    def __repr__(self) -> str:
        return f"<Cluster: {len(self.groups)} groups, {len(self.nodes)} nodes, {len(self.instances)} instances>"


def is_allocable(group: Group, named: bool = False) -> bool:
    """Whether new instances may go there. Naming a group overrides its allocation policy."""
    return named or group.alloc_policy != "unallocable"


def networks_lacking(group: Group, networks: Iterable[str]) -> set[str]:
    return set(networks).difference(group.networks)


def home_group(cluster: Cluster, instance: Instance) -> str:
    """An instance belongs to the group of its primary."""
    return cluster.nodes[instance.nodes[0]].group


def residents_of(cluster: Cluster) -> Sequence[Instance]:
    """Its instances in order. A large map is slow to go through, so that is done once."""
    return cluster._residents


def with_residents(cluster: Cluster, instances: Iterable[Instance]) -> Cluster:
    """With these as its instances. They need never be read back from the map."""
    residents = sorted(instances, key=attrgetter("order"))
    filled = replace(cluster, instances=by_name(residents))
    vars(filled)["_residents"] = residents
    return filled


def namesakes_in(cluster: Cluster, name: str) -> Sequence[str]:
    """The names of its instances that begin with the same label as `name`."""
    return cluster._namesakes.get(first_label(name), ())


def by_first_label(names: Iterable[str]) -> Mapping[str, list[str]]:
    """So that a short name is looked up among its namesakes alone."""
    return groupby(first_label, names)


def first_label(name: str) -> str:
    return name.partition(".")[0]


def network_uuids(cluster: Cluster) -> dict[str, str]:
    """The UUID of each known network, under everything that it may be called."""
    named = {word: network.uuid for network in cluster.networks or () for word in (network.name, network.uuid)}
    return named | {uuid: uuid for group in in_order(cluster.groups) for uuid in group.networks}


Member = TypeVar("Member", Group, Node, Instance)


def by_name(members: Iterable[Member]) -> PMap[str, Member]:
    return pmap({member.name: member for member in members})


def in_order(members: PMap[str, Member]) -> list[Member]:
    return sorted(members.itervalues(), key=attrgetter("order"))
