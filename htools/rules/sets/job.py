"""One request as a PBS job: its keys, its family, and the sets that it may use."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct
from toolz import groupby, unique

from htools.model.cluster import Cluster, Group, Node, by_first_label, first_label, in_order, instances_named_like
from htools.model.instance import Instance
from htools.model.names import full_names, listing, offer, short_names
from htools.model.requests import Allocate, groups_open_to
from htools.model.restriction import Reason, Restriction
from htools.model.tag_forms import TagFault, holder_name
from htools.model.tags import RESERVATION_TAG, TagIndex, cached_per_index, node_values, tags_with
from htools.rules.sets.building import (
    KEY,
    PlacementSet,
    Stock,
    anchor_names,
    in_trying_order,
    keys_in,
    keys_on,
    pool_of,
    set_names,
    sets_in,
    tag_for,
    with_tag,
)


class SetJob(Struct, frozen=True):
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
    open_to = [{group.name for group in groups_open_to(cluster, name)} for name in {each.group for each in requests}]
    reachable = [group for group in in_order(cluster.groups) if any(group.name in names for names in open_to)]
    shared = tuple(group for group in reachable if all(group.name in names for names in open_to))
    keys = {group.name: keys_in(cluster, group, own) for group in reachable}
    uses_sets = bool(anchors or own) or (any(keys.values()) and not any(map(is_in_reservation, instances)))
    return SetJob(tuple(requests), shared, keys, anchors, uses_sets)


def is_in_reservation(instance: Instance) -> bool:
    """Its nodes were chosen when the reservation was made, so only its own tags give it sets."""
    return bool(tags_with((RESERVATION_TAG,), instance.tags))


def anchors_of(cluster: Cluster, instances: Sequence[Instance]) -> tuple[Instance, ...]:
    """An anchor that is in the request itself binds nothing more: one request gets one set."""
    asked = by_first_label(instance.name for instance in instances)
    named = {name for instance in instances for name in anchor_names(instance)}
    outside = {meant[0] for name in named if len(meant := _meant(cluster, asked, name)) == 1}
    outside -= {instance.name for instance in instances}
    return tuple(cluster.instances[name] for name in sorted(outside))


def _meant(cluster: Cluster, asked: Mapping[str, list[str]], name: str) -> list[str]:
    """The instances, in the cluster or the request, that the name in a tag may stand for."""
    if name in cluster.instances:
        return [name]
    return full_names(name, {*asked.get(first_label(name), ()), *instances_named_like(cluster, name)})


def own_keys(instances: Sequence[Instance], anchors: Sequence[Instance]) -> tuple[str, ...]:
    """The instance level. A later member of a family need not repeat the keys of its first."""
    return next(filter(None, map(keys_on, (*instances, *anchors))), ())


def candidates_for(stock: Stock, job: SetJob) -> list[PlacementSet]:
    """Its sets, in order. Groups that have no keys are offered whole."""
    if not job.uses_sets:
        return []
    sets = [each for group in job.groups for each in sets_in(stock, group, job.keys[group.name])]
    if job.anchors:
        return in_trying_order(_holding_family(stock.cluster, job.anchors, sets))
    keyless = groupby(lambda group: group.alloc_policy, (each for each in job.groups if not job.keys[each.name]))
    pools = [pool_of(stock, groups) for groups in keyless.values()]
    return in_trying_order([*sets, *(pool for pool in pools if pool.nodes)])


def _holding_family(cluster: Cluster, anchors: Sequence[Instance], sets: Sequence[PlacementSet]) -> list[PlacementSet]:
    """An anchor may be in several sets. The family's are those that hold the most of its other members."""
    holding = [each for each in sets if all(anchor.nodes[0] in each.nodes for anchor in anchors)]
    if len(holding) < 2:
        return holding
    tags = {with_tag(name) for anchor in anchors for name in short_names(anchor.name)}
    hosts = [each.nodes[0] for each in cluster.instances.itervalues() if not tags.isdisjoint(each.tags)]
    counts = [sum(map(frozenset(each.nodes).__contains__, hosts)) for each in holding]
    return [each for each, count in zip(holding, counts, strict=True) if count == max(counts)]


def request_faults(cluster: Cluster, instances: Sequence[Instance], hint: bool = True) -> Iterator[TagFault]:
    """Tags of new instances that are well formed, but cannot be followed.

    Looking for the names nearest to an unknown one is slow, so only the first fault gets that `hint`.
    """
    yield from _clashing_keys(instances)
    asked, own = by_first_label(each.name for each in instances), own_keys(instances, anchors_of(cluster, instances))
    for instance in instances:
        for name in anchor_names(instance):
            if problem := _anchor_problem(cluster, asked, name, own, hint):
                yield TagFault(holder_name(instance), with_tag(name), problem)
                hint = False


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


def keep_in_set(tag_index: TagIndex, instance: Instance) -> Iterator[Restriction]:
    if len(instance.nodes) == instance.node_count:
        yield from _outside_its_sets(tag_index, instance)
        yield from _apart_from_its_family(tag_index, instance)


def keep_with_family(tag_index: TagIndex, instance: Instance) -> Iterable[Restriction]:
    """The only part of `keep_in_set` that it can be breaking, since it is always in its own sets."""
    return _apart_from_its_family(tag_index, instance) if len(instance.nodes) == instance.node_count else ()


def _outside_its_sets(tag_index: TagIndex, instance: Instance) -> Iterator[Restriction]:
    """The nodes outside each of its sets are avoided, so a full leaf gives way to the spine before any other node."""
    cluster = tag_index.cluster
    anchors = anchors_of(cluster, [instance])
    own = own_keys([instance], anchors)
    if is_in_reservation(instance) and not (own or anchors):
        return
    # Sets end at the edge of a group. In an anchor's group its sets count, and elsewhere the instance's own.
    leaders = {_primary(cluster, each).group: each for each in (instance, *anchors)}
    for leader in leaders.values():
        home = _primary(cluster, leader)
        for name, inside in _sets_of(tag_index, home, own):
            outside = tag_index.nodes_in[home.group] - inside
            reason = Reason("own-set" if leader is instance else "anchor-set", place=name, names=(leader.name,))
            yield Restriction(outside, reason, ("primary",), closed=False, binds=leader is instance)


def _apart_from_its_family(tag_index: TagIndex, instance: Instance) -> Iterator[Restriction]:
    """A tie binds both ends, so that a plan takes neither away from the other."""
    cluster = tag_index.cluster
    followers = (each for name in short_names(instance.name) for each in tag_index.tagged(with_tag(name)))
    for follower in dict.fromkeys([instance, *followers]):
        anchors = anchors_of(cluster, [follower])
        for anchor in (each for each in anchors if instance.name in (each.name, follower.name)):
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
    """The name and the nodes of each set that holds `home`."""
    cluster, peers = tag_index.cluster, tag_index.nodes_in[home.group]
    for key in keys_in(cluster, cluster.groups[home.group], own):
        by_value = [tag_index.nodes_tagged[f"{key}:{value}"] for value in node_values(key, home.tags)]
        members = [peers & tagged for tagged in by_value] or [peers & tag_index.nodes_without(key)]
        yield from zip(set_names(cluster, home, key), members, strict=False)
