"""Instances that exist: a move keeps one in its set where it can, and a family may be found apart."""

from collections.abc import Iterable, Iterator

from htools.model.cluster import Cluster, Node
from htools.model.instance import Instance
from htools.model.names import short_names
from htools.model.restriction import Reason, Restriction
from htools.model.tags import TagIndex, cached_per_index, node_values
from htools.rules.sets.building import set_names
from htools.rules.sets.job import anchors_of, is_in_reservation, own_keys
from htools.rules.sets.tags import keys_in, tag_for, with_tag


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
