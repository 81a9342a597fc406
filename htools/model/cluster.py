"""Nodes, node groups and the cluster that holds them and the instances; its size limits and its consistency."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any, Literal, TypeAlias, TypeVar

from msgspec import Struct
from pyrsistent import PMap, pmap
from returns.result import Failure, Result, Success
from toolz import frequencies, groupby

from htools.model.instance import Instance
from htools.model.names import offer, unknown
from htools.model.policy import Policy
from htools.model.values import BadInput, replace, unless

AllocPolicy: TypeAlias = Literal["preferred", "last_resort", "unallocable"]


class Node(Struct, frozen=True, gc=False):
    """A host, with its figures by the name of the resource. Neither map is ever changed in place."""

    name: str
    group: str
    # Its hardware, before any ratio: under `vcpus` are its physical CPUs. Memory and disk are in MiB.
    total: Mapping[str, int]
    # As it reports them, with its instances already taken off. A resource need not have such a figure.
    free: Mapping[str, int]
    host_memory_mib: int = 0
    host_cpus: int = 0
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
    # Instances may take its last MiB of memory and disk, which Ganeti would refuse.
    exact_fit: bool = False
    # Its free memory was worked out from its instances, and not reported by a live node.
    calculated: bool = False

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def dead(self) -> bool:
        return self.offline and not self.still_running

    @property
    def usable(self) -> bool:
        return self.vm_capable and not (self.offline or self.drained)

    @property
    def total_memory_mib(self) -> int:
        return self.total["memory"]

    @property
    def free_memory_mib(self) -> int:
        return self.free["memory"]

    @property
    def total_disk_mib(self) -> int:
        return self.total["disk"]

    @property
    def free_disk_mib(self) -> int:
        return self.free["disk"]

    @property
    def total_spindles(self) -> int:
        return self.total["spindles"]

    @property
    def free_spindles(self) -> int:
        return self.free["spindles"]

    @property
    def total_cpus(self) -> int:
        return self.total["vcpus"]


def with_total(node: Node, **amounts: int) -> Node:
    """Set some of a node's totals."""
    return replace(node, total={**node.total, **amounts})


def with_free(node: Node, **amounts: int) -> Node:
    """Set some of the figures that a node reports as free."""
    return replace(node, free={**node.free, **amounts})


def gone_offline(node: Node) -> Node:
    """The node as the master reports it once it is offline: with no figures but its configured spindle count."""
    total = dict.fromkeys(node.total, 0) | {"spindles": node.total_spindles}
    return replace(node, offline=True, total=total, free=dict.fromkeys(node.free, 0), host_cpus=0)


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
    # It was read from lists, so no Ganeti command applies to it. `assumed` says what was made of them.
    is_inventory: bool = False
    assumed: tuple[str, ...] = ()

    @cached_property
    def _ordered(self) -> Sequence[Instance]:
        return in_order(self.instances)

    @cached_property
    def _by_first_label(self) -> Mapping[str, list[str]]:
        return by_first_label(self.instances)

    def node_rows(self) -> list[dict[str, Any]]:
        """Give a row for each node. `from_records` reads them back, with `instance_rows`, and nothing is lost."""
        from htools.model.records import node_rows  # it imports this module

        return list(node_rows(self))

    def instance_rows(self) -> list[dict[str, Any]]:
        """Give a row for each instance."""
        from htools.model.records import instance_rows

        return list(instance_rows(self))

    def __repr__(self) -> str:
        return f"<Cluster: {len(self.groups)} groups, {len(self.nodes)} nodes, {len(self.instances)} instances>"


def is_allocable(group: Group, named: bool = False) -> bool:
    """Whether new instances may go there. Naming a group overrides its allocation policy."""
    return named or group.alloc_policy != "unallocable"


def networks_lacking(group: Group, networks: Iterable[str]) -> set[str]:
    return set(networks).difference(group.networks)


def home_group(cluster: Cluster, instance: Instance) -> str:
    """The group of its primary."""
    return cluster.nodes[instance.nodes[0]].group


def instances_in(cluster: Cluster) -> Sequence[Instance]:
    """List its instances in order. A large map is slow to go through, so that is done once."""
    return cluster._ordered


def with_instances(cluster: Cluster, instances: Iterable[Instance]) -> Cluster:
    """Set its instances, and keep their order for `instances_in`."""
    ordered = sorted(instances, key=attrgetter("order"))
    filled = replace(cluster, instances=by_name(ordered))
    vars(filled)["_ordered"] = ordered
    return filled


def instances_named_like(cluster: Cluster, name: str) -> Sequence[str]:
    """The names of its instances that begin with the same label as `name`."""
    return cluster._by_first_label.get(first_label(name), ())


def by_first_label(names: Iterable[str]) -> Mapping[str, list[str]]:
    """Group names by their first label, to look up a short name quickly."""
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


def groups_meant(cluster: Cluster, words: Iterable[str]) -> Result[tuple[str, ...], BadInput]:
    """Return the names of node groups that are given by name or by UUID."""
    by_uuid = {group.uuid: name for name, group in cluster.groups.items()}
    names = tuple(word if word in cluster.groups else by_uuid.get(word, word) for word in words)
    return unless((group_fault(cluster, name) for name in names), names)


def with_group_ratios(
    cluster: Cluster, vcpu: float | None, spindle: float | None, group: str | None = None
) -> Result[Cluster, BadInput]:
    """Change the policy's ratios in one group, or in all. None leaves a ratio as it is."""
    changed = []
    for old in cluster.groups.values():
        policy = old.policy
        policy = replace(policy, vcpu_ratio=vcpu or policy.vcpu_ratio, spindle_ratio=spindle or policy.spindle_ratio)
        changed.append(replace(old, policy=policy) if group in (None, old.name) else old)
    return unless([group_fault(cluster, group)], replace(cluster, groups=by_name(changed)))


def group_fault(cluster: Cluster, name: str | None) -> str | None:
    if name is None or name in cluster.groups:
        return None
    return f"there is no group {name!r}; {offer('groups', name, cluster.groups)}"


def networks_meant(cluster: Cluster, words: Sequence[str]) -> Result[tuple[str, ...], BadInput]:
    """The UUIDs of networks that are given by name or by UUID."""
    uuids = network_uuids(cluster)
    if strange := [word for word in words if word not in uuids]:
        hint = " (a file has only UUIDs; the live cluster has names too)" * (cluster.networks is None)
        return Failure(BadInput(unknown("network", strange[0], uuids) + hint))
    return Success(tuple(uuids[word] for word in words))


# Sums of figures up to this size stay exact in floating point. As MiB, it is one EiB.
MAX_FIGURE = 2**40
# Dividing by a ratio or a speed any nearer to 0 could overflow.
MIN_RATIO = 1 / MAX_FIGURE
MAX_NODES = 50_000
# Every pair of a group's nodes is a candidate for DRBD.
MAX_GROUP_NODES = 5_000
MAX_INSTANCES = 1_000_000


def checked_cluster(
    groups: Sequence[Group], nodes: Sequence[Node], instances: Sequence[Instance], tags: tuple[str, ...], policy: Policy
) -> Result[Cluster, BadInput]:
    """Build a cluster if it is consistent and within the limits. Every reader of clusters ends here."""
    fault = next(_faults(groups, nodes, instances), None)
    if fault:
        return Failure(BadInput(fault))
    return Success(with_instances(Cluster(by_name(groups), by_name(nodes), by_name([]), tags, policy), instances))


def too_many(what: str, count: int, limit: int) -> str | None:
    return f"{count} {what} are more than the limit of {limit}" if count > limit else None


def repeats(kind: str, names: Sequence[str]) -> Iterator[str]:
    if len(set(names)) < len(names):
        yield from (f"{kind} '{name}' occurs twice" for name, count in frequencies(names).items() if count > 1)


def _faults(groups: Sequence[Group], nodes: Sequence[Node], instances: Sequence[Instance]) -> Iterator[str]:
    group_sizes = frequencies(node.group for node in nodes)
    sizes = [("nodes", len(nodes), MAX_NODES), ("instances", len(instances), MAX_INSTANCES)]
    sizes += [(f"nodes in group '{name}'", count, MAX_GROUP_NODES) for name, count in group_sizes.items()]
    yield from filter(None, (too_many(*size) for size in sizes))

    for kind, members in (("group", groups), ("node", nodes), ("instance", instances)):
        yield from repeats(kind, [member.name for member in members])

    for group in groups:
        for kind, ratio in (("vCPU", group.policy.vcpu_ratio), ("spindle", group.policy.spindle_ratio)):
            if 0 < abs(ratio) < MIN_RATIO:
                yield f"group '{group.name}': its {kind} ratio of {ratio} is nearer to 0 than the limit of {MIN_RATIO}"

    group_names, node_names = {group.name for group in groups}, {node.name for node in nodes}
    for node in nodes:
        if node.group not in group_names:
            yield f"node '{node.name}': {unknown('group', node.group, group_names)}"
    for instance in instances:
        hosts = instance.nodes
        if not node_names.issuperset(hosts):
            missing = min(set(hosts) - node_names)
            yield f"instance '{instance.name}': in its nodes, {unknown('node', missing, node_names)}"
        elif len(hosts) == 2:
            if hosts[0] == hosts[1]:
                yield f"instance '{instance.name}': its nodes name {hosts[0]} as both primary and secondary"
        elif len(hosts) != instance.node_count:
            yield f"instance '{instance.name}': {instance.template} needs {instance.node_count} nodes, not {len(hosts)}"
