"""The tags that ask for placement sets, the sets that the nodes' tags make, and the order in which they are tried."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import get_args

from msgspec import Struct
from toolz import groupby

from htools.kernel.bounds.room import free_vcpus_and_memory
from htools.kernel.state import State
from htools.model.cluster import AllocPolicy, Cluster, Group, Node, in_order
from htools.model.instance import Instance
from htools.model.names import listing, short_names
from htools.model.tag_forms import WORD, TagFault, TagForm, Tagged, malformed_tags, read_tags
from htools.model.tags import SET_STEMS, WITH_HEAD, node_values

KEY = TagForm("htools:pset", (WORD,), "htools:pset:KEY, with no colon in KEY")
WITH = TagForm(WITH_HEAD, (WORD,), "htools:pset-with:INSTANCE")
EXPLICIT = TagForm("htools:pset-explicit", (), "htools:pset-explicit, with nothing after it")
NO_SPAN = TagForm("htools:pset-nospan", (), "htools:pset-nospan, with nothing after it")
FORMS = (KEY, WITH, EXPLICIT, NO_SPAN)
HOST_KEY = "host"
REST = '""'


class SetSize(Struct, frozen=True, order=True):
    """In PBS's order: the smallest set comes first and, among equals, the fullest."""

    total_cpus: int
    total_memory_mib: int
    # Infinite under a policy that sets no vCPU ratio.
    free_vcpus: float
    free_memory_mib: int


class PlacementSet(Struct, frozen=True):
    """The nodes of one group that share a tag. With no `name`, it is a pool: every node of its groups."""

    name: str | None
    groups: tuple[Group, ...]
    nodes: tuple[str, ...]
    size: SetSize

    @property
    def title(self) -> str:
        groups = f"group{'s' * (len(self.groups) > 1)} {listing(group.name for group in self.groups)}"
        return f"placement set {self.name} of {groups}" if self.name else f"the whole of {groups}"


class GroupNodes(Struct, frozen=True):
    """The nodes that sets are built from, by group, and what each has free."""

    cluster: Cluster
    members: Mapping[str, Sequence[Node]]
    free: Mapping[str, tuple[float, int]]


def keys_on(holder: Tagged) -> tuple[str, ...]:
    return tuple(key for (key,) in read_tags(KEY, holder.tags))


def keys_in(cluster: Cluster, group: Group, own: tuple[str, ...]) -> tuple[str, ...]:
    """Take the keys of the first level that has any: instance, group, cluster. Levels are never merged."""
    return own or keys_on(group) or keys_on(cluster)


def anchor_names(instance: Instance) -> list[str]:
    """Name the instances that it is to stay with. A family's first may name itself, so that all carry one tag."""
    return [name for (name,) in read_tags(WITH, instance.tags) if name not in short_names(instance.name)]


def tag_for(anchor: Instance, followers: Sequence[Instance]) -> str:
    """Give the tag by which `followers` name `anchor`, as they wrote it."""
    written = {name for follower in followers for name in anchor_names(follower)}
    return with_tag(next((name for name in short_names(anchor.name) if name in written), anchor.name))


def with_tag(anchor: str) -> str:
    return f"{WITH.head}:{anchor}"


def faults_on(holder: Tagged) -> Iterator[TagFault]:
    return malformed_tags(SET_STEMS, FORMS, holder)


def faults_bearing_on(cluster: Cluster, instances: Sequence[Instance], groups: Sequence[Group]) -> Iterator[TagFault]:
    """Find the faults that could change where `instances` go, if `groups` are those that they may go to."""
    for instance in instances:
        yield from faults_on(instance)
    has_own_keys = any(map(keys_on, instances))
    has_sets = has_own_keys or any(keys_in(cluster, group, ()) for group in groups)
    inherits = not all(map(keys_on, groups))
    holders: list[Tagged] = [*groups, cluster]
    for holder in holders:
        # A bad key does no harm where a nearer level's keys take its place, nor a bad setting where there are no sets.
        keys_count = not has_own_keys and (inherits or holder is not cluster)
        yield from (fault for fault in faults_on(holder) if (has_sets if _is_setting(fault.tag) else keys_count))


def group_nodes_of(state: State) -> GroupNodes:
    return GroupNodes(state.cluster, members_by_group(state.cluster), free_vcpus_and_memory(state.columns))


def members_by_group(cluster: Cluster) -> dict[str, list[Node]]:
    return groupby(lambda node: node.group, (node for node in in_order(cluster.nodes) if node.vm_capable))


def set_names(cluster: Cluster, node: Node, key: str) -> list[str]:
    """Name the sets that a node joins under one key: one for each value, or else the rest set."""
    values = node_values(key, node.tags) or (() if EXPLICIT.head in cluster.tags else (REST,))
    return [f"{key}={value}" for value in values]


def nodes_by_set(cluster: Cluster, nodes: Sequence[Node], keys: Iterable[str]) -> dict[str, list[Node]]:
    """Group the nodes into sets, in the order of creation: by key, then by the first node that has the value."""
    members: dict[str, list[Node]] = {}
    for key in keys:
        for node in nodes:
            for name in set_names(cluster, node, key):
                members.setdefault(name, []).append(node)
    return members


def sets_in(group_nodes: GroupNodes, group: Group, keys: Iterable[str]) -> list[PlacementSet]:
    members = nodes_by_set(group_nodes.cluster, group_nodes.members.get(group.name, ()), keys)
    return [_measured(group_nodes, name, [group], nodes) for name, nodes in members.items()]


def pool_of(group_nodes: GroupNodes, groups: Sequence[Group]) -> PlacementSet:
    return _measured(
        group_nodes, None, groups, [node for group in groups for node in group_nodes.members.get(group.name, ())]
    )


def host_sets(group_nodes: GroupNodes, groups: Sequence[Group]) -> list[PlacementSet]:
    """Make a set for each machine, unsorted, in the groups where some machine holds several nodes."""
    by_group = (sets_in(group_nodes, group, [HOST_KEY]) for group in groups)
    return [host for hosts in by_group if any(map(_is_shared_machine, hosts)) for host in hosts]


def policy_rank(candidate: PlacementSet) -> int:
    return get_args(AllocPolicy).index(candidate.groups[0].alloc_policy)


def in_trying_order(candidates: Iterable[PlacementSet]) -> list[PlacementSet]:
    """Sort by allocation policy; then the sets by size, and after them the pool of the groups that have no keys."""
    return sorted(candidates, key=lambda candidate: (policy_rank(candidate), candidate.name is None, candidate.size))


def _is_setting(tag: str) -> bool:
    return tag.startswith(f"{KEY.head}-")


def _is_shared_machine(host: PlacementSet) -> bool:
    return len(host.nodes) > 1 and host.name != f"{HOST_KEY}={REST}"


def _measured(
    group_nodes: GroupNodes, name: str | None, groups: Sequence[Group], nodes: Sequence[Node]
) -> PlacementSet:
    free = [group_nodes.free[node.name] for node in nodes]
    size = SetSize(
        total_cpus=sum(node.total_cpus for node in nodes),
        total_memory_mib=sum(node.total_memory_mib for node in nodes),
        free_vcpus=sum(vcpus for vcpus, _ in free),
        free_memory_mib=sum(memory_mib for _, memory_mib in free),
    )
    return PlacementSet(name, tuple(groups), tuple(node.name for node in nodes), size)
