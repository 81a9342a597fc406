"""`htools:clonemax:NAME:DOMAIN:N`: how many replicas of a clone may share a node, a rack or any other domain."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from htools.model.cluster import Cluster, Node
from htools.model.instance import Instance
from htools.model.restriction import ROLES, Restriction, Role
from htools.model.tag_forms import BrokenRule
from htools.model.tags import node_values
from htools.model.words import listing
from htools.rules.tags import CloneLimit, clone_limits, clones_of

PRIMARY, BOTH_ROLES = slice(1), slice(2)


def domains_of(node: Node, key: str) -> frozenset[str]:
    """Nodes that lack the tag share one domain, so that a forgotten tag cannot lift the limit.

    A node with no `host:` tag, though, is a machine of its own.
    """
    tagged = frozenset(f"{key}:{value}" for value in node_values(key, node.tags))
    if key == "node" or (key == "host" and not tagged):
        return frozenset({node.name})
    return tagged or frozenset({f"the nodes with no {key} tag"})


def replica_limits(cluster: Cluster, instance: Instance) -> Iterator[Restriction]:
    for clone in clones_of(instance):
        limits = [limit for limit in clone_limits(cluster) if limit.clone == clone]
        if limits:
            others = [each for each in _replicas(cluster, limits[0]) if each.name != instance.name]
            for limit in limits:
                yield from _restrictions(cluster, instance, limit, others)


def share_within_limits(
    cluster: Cluster, instances: Sequence[Instance], node_sets: Sequence[Sequence[str]]
) -> list[float]:
    """For each set of nodes, a bound on the share of the new `instances` that the limits would let onto it."""
    shares = [1.0] * len(node_sets)
    for limit in clone_limits(cluster):
        if asked := sum(limit.replica_tag in instance.tags for instance in instances):
            primaries = _occupants(cluster, limit.key, _replicas(cluster, limit), PRIMARY)
            for at, names in enumerate(node_sets):
                domains = _members((cluster.nodes[name] for name in names), limit.key)
                places = sum(max(0, limit.most - len(primaries.get(domain, ()))) for domain in domains)
                shares[at] = min(shares[at], places / asked)
    return shares


def exceeded_limits(cluster: Cluster) -> Iterator[BrokenRule]:
    for limit in clone_limits(cluster):
        for domain, names in _occupants(cluster, limit.key, _replicas(cluster, limit), PRIMARY).items():
            if len(names) > limit.most:
                nodes = sorted({cluster.instances[name].nodes[0] for name in names})
                reason = f"{limit.tag} allows {limit.most} in {domain}, but {listing(names)} are there"
                yield BrokenRule(limit.tag, tuple(nodes), tuple(names), reason)


def _restrictions(
    cluster: Cluster, instance: Instance, limit: CloneLimit, others: Sequence[Instance]
) -> Iterator[Restriction]:
    """Closed where the primaries reach the limit, and avoided where a failover could make them.

    Off a dead node the limit yields: if one instance is stuck, the master moves none of that node's.
    """
    primaries = _occupants(cluster, limit.key, others, PRIMARY)
    members = _members(cluster.nodes.itervalues(), limit.key)
    # A move within a domain adds nothing to it, even if the domain is over the limit already.
    own = domains_of(cluster.nodes[instance.nodes[0]], limit.key) if instance.nodes else frozenset()
    off_dead_node = any(cluster.nodes[name].offline for name in instance.nodes)
    for domain, names in _occupants(cluster, limit.key, others, BOTH_ROLES).items():
        if len(names) < limit.most:
            continue
        nodes, running = frozenset(members[domain]), primaries.get(domain, [])
        if len(running) >= limit.most and domain not in own:
            yield Restriction(nodes, _taken(limit, domain, running), ("primary",), closed=not off_dead_node)
        yield Restriction(nodes, _crowded(limit, domain, names), _roles_to_fill(instance), closed=False)


def _roles_to_fill(instance: Instance) -> tuple[Role, ...]:
    """An instance that is being converted to DRBD keeps its primary."""
    return ("secondary",) if 0 < len(instance.nodes) < instance.node_count else ROLES


def _taken(limit: CloneLimit, domain: str, names: Sequence[str]) -> str:
    return f"{limit.tag} allows no more in {domain} beside {listing(names)}"


def _crowded(limit: CloneLimit, domain: str, names: Sequence[str]) -> str:
    return f"counting mirrors, {limit.tag} is reached in {domain} by {listing(dict.fromkeys(names))}"


def _replicas(cluster: Cluster, limit: CloneLimit) -> list[Instance]:
    """Stopped and forthcoming ones too, since they start without asking the allocator."""
    tag = limit.replica_tag
    return sorted((each for each in cluster.instances.itervalues() if tag in each.tags), key=lambda each: each.name)


def _occupants(cluster: Cluster, key: str, replicas: Iterable[Instance], roles: slice) -> dict[str, list[str]]:
    """By domain, a replica's name for each of its `roles` that is there."""
    occupants: dict[str, list[str]] = {}
    for replica in replicas:
        for node in replica.nodes[roles]:
            for domain in sorted(domains_of(cluster.nodes[node], key)):
                occupants.setdefault(domain, []).append(replica.name)
    return occupants


def _members(nodes: Iterable[Node], key: str) -> Mapping[str, list[str]]:
    members: dict[str, list[str]] = {}
    for node in nodes:
        for domain in domains_of(node, key):
            members.setdefault(domain, []).append(node.name)
    return members
