"""Placement sets, as in PBS: their tags, the sets that a request may use, and the rule that keeps a move in them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import get_args

from msgspec import Struct
from toolz import groupby, unique

from htools.kernel.bounds.room import free_vcpus_and_memory
from htools.kernel.state import State
from htools.model.cluster import (
    AllocPolicy,
    Cluster,
    Group,
    Node,
    by_first_label,
    first_label,
    in_order,
    instances_named_like,
)
from htools.model.instance import Instance
from htools.model.names import full_names, listing, offer, short_names
from htools.model.requests import Allocate, groups_open_to
from htools.model.restriction import Reason, Restriction
from htools.model.tag_forms import WORD, TagFault, TagForm, Tagged, holder_name, malformed_tags, read_tags
from htools.model.tags import RESERVATION_TAG, SET_STEMS, WITH_HEAD, TagIndex, cached_per_index, node_values, tags_with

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
    members = groupby(lambda node: node.group, (node for node in in_order(state.cluster.nodes) if node.vm_capable))
    return GroupNodes(state.cluster, members, free_vcpus_and_memory(state.columns))


def set_names(cluster: Cluster, node: Node, key: str) -> list[str]:
    """Name the sets that a node joins under one key: one for each value, or else the rest set."""
    values = node_values(key, node.tags) or (() if EXPLICIT.head in cluster.tags else (REST,))
    return [f"{key}={value}" for value in values]


def sets_in(group_nodes: GroupNodes, group: Group, keys: Iterable[str]) -> list[PlacementSet]:
    """Make a group's sets, in the order of creation: by key, then by the first node that has the value."""
    members: dict[str, list[Node]] = {}
    for key, node in product(keys, group_nodes.members.get(group.name, ())):
        for name in set_names(group_nodes.cluster, node, key):
            members.setdefault(name, []).append(node)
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


class SetJob(Struct, frozen=True):
    """One request as a PBS job: all its instances go into one set."""

    requests: tuple[Allocate, ...]
    # The groups that every one of its instances may go to, and the keys in force in each.
    groups: tuple[Group, ...]
    keys: dict[str, tuple[str, ...]]
    # The instances in the cluster that it is to stay with.
    anchors: tuple[Instance, ...]
    uses_sets: bool


def job_of(cluster: Cluster, requests: Sequence[Allocate]) -> SetJob:
    instances = [request.instance for request in requests]
    anchors = anchors_of(cluster, instances)
    own = own_keys(instances, anchors)
    open_to = [
        {group.name for group in groups_open_to(cluster, name)} for name in {request.group for request in requests}
    ]
    reachable = [group for group in in_order(cluster.groups) if any(group.name in names for names in open_to)]
    shared = tuple(group for group in reachable if all(group.name in names for names in open_to))
    keys = {group.name: keys_in(cluster, group, own) for group in reachable}
    uses_sets = bool(anchors or own) or (any(keys.values()) and not any(map(is_in_reservation, instances)))
    return SetJob(tuple(requests), shared, keys, anchors, uses_sets)


def is_in_reservation(instance: Instance) -> bool:
    """Whether a reservation chose the instance's nodes, so that only its own tags give it sets."""
    return bool(tags_with((RESERVATION_TAG,), instance.tags))


def anchors_of(cluster: Cluster, instances: Sequence[Instance]) -> tuple[Instance, ...]:
    """Find the instances that these are to stay with. One in the request binds nothing: a request gets one set."""
    asked = by_first_label(instance.name for instance in instances)
    named = {name for instance in instances for name in anchor_names(instance)}
    outside = {meant[0] for name in named if len(meant := _meant(cluster, asked, name)) == 1}
    outside -= {instance.name for instance in instances}
    return tuple(cluster.instances[name] for name in sorted(outside))


def own_keys(instances: Sequence[Instance], anchors: Sequence[Instance]) -> tuple[str, ...]:
    """Take the keys of the instance level. A later member of a family need not repeat those of its first."""
    return next(filter(None, map(keys_on, (*instances, *anchors))), ())


def candidates_for(group_nodes: GroupNodes, job: SetJob) -> list[PlacementSet]:
    """List the job's sets, in order. Groups that have no keys are offered whole."""
    if not job.uses_sets:
        return []
    sets = [candidate for group in job.groups for candidate in sets_in(group_nodes, group, job.keys[group.name])]
    if job.anchors:
        return in_trying_order(_holding_family(group_nodes.cluster, job.anchors, sets))
    keyless = groupby(lambda group: group.alloc_policy, (group for group in job.groups if not job.keys[group.name]))
    pools = [pool_of(group_nodes, groups) for groups in keyless.values()]
    return in_trying_order([*sets, *(pool for pool in pools if pool.nodes)])


def request_faults(cluster: Cluster, instances: Sequence[Instance], hint: bool = True) -> Iterator[TagFault]:
    """Find the tags of new instances that are well formed, but cannot be followed.

    Looking for the names nearest to an unknown one is slow, so only the first fault gets that `hint`.
    """
    yield from _clashing_keys(instances)
    asked = by_first_label(instance.name for instance in instances)
    own = own_keys(instances, anchors_of(cluster, instances))
    for instance in instances:
        for name in anchor_names(instance):
            if problem := _anchor_problem(cluster, asked, name, own, hint):
                yield TagFault(holder_name(instance), with_tag(name), problem)
                hint = False


def keep_in_set(tag_index: TagIndex, instance: Instance) -> Iterator[Restriction]:
    if len(instance.nodes) == instance.node_count:
        yield from _outside_its_sets(tag_index, instance)
        yield from _apart_from_its_family(tag_index, instance)


def keep_with_family(tag_index: TagIndex, instance: Instance) -> Iterable[Restriction]:
    """Give the only part of `keep_in_set` that an instance can be breaking, as it is always in its own sets."""
    return _apart_from_its_family(tag_index, instance) if len(instance.nodes) == instance.node_count else ()


def _meant(cluster: Cluster, asked: Mapping[str, list[str]], name: str) -> list[str]:
    """List the instances, in the cluster or the request, that the name in a tag may stand for."""
    if name in cluster.instances:
        return [name]
    return full_names(name, {*asked.get(first_label(name), ()), *instances_named_like(cluster, name)})


def _holding_family(cluster: Cluster, anchors: Sequence[Instance], sets: Sequence[PlacementSet]) -> list[PlacementSet]:
    """Keep the sets that hold every anchor and, of those, the ones that hold the most of the other members."""
    holding = [candidate for candidate in sets if all(anchor.nodes[0] in candidate.nodes for anchor in anchors)]
    if len(holding) < 2:
        return holding
    tags = {with_tag(name) for anchor in anchors for name in short_names(anchor.name)}
    hosts = [instance.nodes[0] for instance in cluster.instances.itervalues() if not tags.isdisjoint(instance.tags)]
    counts = [sum(map(frozenset(candidate.nodes).__contains__, hosts)) for candidate in holding]
    return [candidate for candidate, count in zip(holding, counts, strict=True) if count == max(counts)]


def _clashing_keys(instances: Sequence[Instance]) -> Iterator[TagFault]:
    keyed = list(unique(filter(keys_on, instances), key=keys_on))
    if len(keyed) > 1:
        first, other = keyed[:2]
        key = min(set(keys_on(first)) ^ set(keys_on(other)))
        having, lacking = (first, other) if key in keys_on(first) else (other, first)
        problem = f"is not among the keys of {lacking.name}, and one request gets one set: send them separately"
        yield TagFault(holder_name(having), f"{KEY.head}:{key}", problem)


def _anchor_problem(
    cluster: Cluster, asked: Mapping[str, list[str]], name: str, own: tuple[str, ...], hint: bool
) -> str | None:
    meant = _meant(cluster, asked, name)
    if not meant:
        nearest = f"; {offer('instances', name, cluster.instances)}" if hint else ""
        return f"names no instance of this cluster{nearest}"
    if len(meant) > 1:
        return f"could mean {listing(meant)}: give the full name"
    if meant[0] in asked.get(first_label(name), ()):
        return None
    group = cluster.groups[cluster.nodes[cluster.instances[meant[0]].nodes[0]].group]
    if not keys_in(cluster, group, own):
        return f"does not say what kind of set to share with {name}: add {KEY.head}:KEY"
    return None


def _outside_its_sets(tag_index: TagIndex, instance: Instance) -> Iterator[Restriction]:
    """Avoid the nodes outside each of its sets, so that a full leaf gives way to the spine before any other node."""
    cluster = tag_index.cluster
    anchors = anchors_of(cluster, [instance])
    own = own_keys([instance], anchors)
    if is_in_reservation(instance) and not (own or anchors):
        return
    # Sets end at the edge of a group. In an anchor's group its sets count, and elsewhere the instance's own.
    leaders = {_primary(cluster, member).group: member for member in (instance, *anchors)}
    for leader in leaders.values():
        home = _primary(cluster, leader)
        for name, inside in _sets_of(tag_index, home, own):
            outside = tag_index.nodes_in[home.group] - inside
            reason = Reason("own-set" if leader is instance else "anchor-set", place=name, names=(leader.name,))
            yield Restriction(outside, reason, ("primary",), closed=False, binds=leader is instance)


def _apart_from_its_family(tag_index: TagIndex, instance: Instance) -> Iterator[Restriction]:
    """Avoid the nodes apart from its family. A tie binds both ends, so that a plan moves neither away."""
    cluster = tag_index.cluster
    followers = (tagged for name in short_names(instance.name) for tagged in tag_index.tagged(with_tag(name)))
    for follower in dict.fromkeys([instance, *followers]):
        anchors = anchors_of(cluster, [follower])
        for anchor in (member for member in anchors if instance.name in (member.name, follower.name)):
            other = anchor if follower.name == instance.name else follower
            sets = _sets_of(tag_index, _primary(cluster, other), own_keys([follower], anchors))
            apart = _all_but(tag_index, *([inside for _, inside in sets] or [frozenset(other.nodes[:1])]))
            reason = Reason("family", tag_for(anchor, [follower]), follower.name, (other.name,))
            yield Restriction(apart, reason, ("primary",), False, quiet=True, steers=False, binds=True, quota=1)


@cached_per_index
def _all_but(tag_index: TagIndex, *sets: frozenset[str]) -> frozenset[str]:
    return tag_index.node_names.difference(*sets)


def _primary(cluster: Cluster, instance: Instance) -> Node:
    return cluster.nodes[instance.nodes[0]]


def _sets_of(tag_index: TagIndex, home: Node, own: tuple[str, ...]) -> Iterator[tuple[str, frozenset[str]]]:
    """Yield the name and the nodes of each set that holds `home`."""
    cluster, peers = tag_index.cluster, tag_index.nodes_in[home.group]
    for key in keys_in(cluster, cluster.groups[home.group], own):
        by_value = [tag_index.nodes_tagged[f"{key}:{value}"] for value in node_values(key, home.tags)]
        members = [peers & tagged for tagged in by_value] or [peers & tag_index.nodes_without(key)]
        yield from zip(set_names(cluster, home, key), members, strict=False)
