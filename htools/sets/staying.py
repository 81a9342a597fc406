"""Instances that exist: a move keeps one in its set where it can, and a family may be found apart."""

from collections.abc import Iterator

from htools.model.cluster import Cluster, Node, in_order
from htools.model.instance import Instance
from htools.model.restriction import Restriction
from htools.model.tag_forms import BrokenRule
from htools.sets.building import set_names
from htools.sets.job import anchors_of, is_in_reservation, own_keys
from htools.sets.tags import keys_in, tag_for


def keep_in_set(cluster: Cluster, instance: Instance) -> Iterator[Restriction]:
    """The nodes outside each of its sets are avoided, so a full leaf gives way to the spine before any other node."""
    if len(instance.nodes) < instance.node_count:
        return
    anchors = anchors_of(cluster, [instance])
    own = own_keys([instance], anchors)
    if is_in_reservation(instance) and not (own or anchors):
        return
    # Sets end at the edge of a group. In an anchor's group its sets count, and elsewhere the instance's own.
    leaders = {_primary(cluster, each).group: each for each in (instance, *anchors)}
    for leader in leaders.values():
        whose = "its placement set" if leader is instance else f"{leader.name}'s placement set"
        for name, outside in _outside_each_set(cluster, _primary(cluster, leader), own):
            yield Restriction(outside, f"outside {whose} {name}", ("primary",), closed=False)


def parted_families(cluster: Cluster) -> Iterator[BrokenRule]:
    for instance in in_order(cluster.instances):
        anchors = anchors_of(cluster, [instance])
        own = own_keys([instance], anchors)
        for anchor in anchors:
            if not _share_a_set(cluster, _primary(cluster, instance), _primary(cluster, anchor), own):
                tag, nodes = tag_for(anchor, [instance]), (instance.nodes[0], anchor.nodes[0])
                reason = f"{instance.name} has the tag {tag}, but {nodes[0]} and {nodes[1]} share no placement set"
                yield BrokenRule(tag, nodes, (instance.name, anchor.name), reason)


def _primary(cluster: Cluster, instance: Instance) -> Node:
    return cluster.nodes[instance.nodes[0]]


def _sets_of(cluster: Cluster, node: Node, own: tuple[str, ...]) -> list[tuple[str, str]]:
    """Each set of a node, after the key that gives it."""
    keys = keys_in(cluster, cluster.groups[node.group], own)
    return [(key, name) for key in keys for name in set_names(cluster, node, key)]


def _outside_each_set(cluster: Cluster, home: Node, own: tuple[str, ...]) -> Iterator[tuple[str, frozenset[str]]]:
    for key, name in _sets_of(cluster, home, own):
        peers = (node for node in cluster.nodes.itervalues() if node.group == home.group)
        yield name, frozenset(node.name for node in peers if name not in set_names(cluster, node, key))


def _share_a_set(cluster: Cluster, one: Node, other: Node, own: tuple[str, ...]) -> bool:
    common = set(_sets_of(cluster, one, own)) & set(_sets_of(cluster, other, own))
    return one.name == other.name or (one.group == other.group and bool(common))
