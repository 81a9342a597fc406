"""`htools:clonemax:NAME:DOMAIN:N`: how many replicas of a clone may share a node, a rack or any other domain."""

from collections.abc import Iterable, Iterator, Sequence

from htools.model.census import Census
from htools.model.cluster import Node
from htools.model.instance import Instance
from htools.model.restriction import ROLES, Reason, Restriction, Role
from htools.model.rule import Quota, Rule
from htools.model.tags import node_values
from htools.model.values import replace
from htools.rules.tags import CloneLimit, clone_limits, clones_of

PRIMARY, BOTH_ROLES = slice(1), slice(2)


def domains_of(node: Node, key: str) -> frozenset[str]:
    """Nodes that lack the tag share one domain, so that a forgotten tag cannot lift the limit.

    A node with no `host:` tag, though, is a machine of its own.
    """
    if key == "node":
        return frozenset({node.name})
    tagged = frozenset(f"{key}:{value}" for value in node_values(key, node.tags))
    return tagged or frozenset({node.name if key == "host" else f"the nodes with no {key} tag"})


def share_within_limits(
    census: Census, instances: Sequence[Instance], node_sets: Sequence[Sequence[str]]
) -> list[float]:
    """For each set of nodes, a bound on the share of the new `instances` that the limits would let onto it."""
    shares = [1.0] * len(node_sets)
    for limit in clone_limits(census.cluster):
        if asked := sum(limit.replica_tag in instance.tags for instance in instances):
            primaries = _occupants(census, limit.key, census.tagged(limit.replica_tag), PRIMARY)
            for at, names in enumerate(node_sets):
                domains = {domain for name in names for domain in domains_of(census.cluster.nodes[name], limit.key)}
                places = sum(max(0, limit.most - len(primaries.get(domain, ()))) for domain in domains)
                shares[at] = min(shares[at], places / asked)
    return shares


def _limits_on(census: Census, instance: Instance) -> Iterator[CloneLimit]:
    return (limit for clone in clones_of(instance) for limit in clone_limits(census.cluster) if limit.clone == clone)


def _replica_limits(census: Census, instance: Instance) -> Iterator[Restriction]:
    return (each for limit in _limits_on(census, instance) for each in _restrictions(census, instance, limit))


def _quotas(census: Census, instance: Instance) -> Iterator[Quota]:
    """Only of new replicas, since the limit may yield to one that moves."""
    for limit in () if instance.nodes else _limits_on(census, instance):
        running = _occupants(census, limit.key, census.tagged(limit.replica_tag), PRIMARY)
        for domain in sorted({each for node in census.cluster.nodes.values() for each in domains_of(node, limit.key)}):
            left = max(0, limit.most - len(running.get(domain, ())))
            yield Quota((limit.tag, domain), _members(census, limit.key, domain), left)


def _restrictions(census: Census, instance: Instance, limit: CloneLimit) -> Iterator[Restriction]:
    """Closed where the primaries reach the limit, and avoided where a failover could make them.

    Off a dead node the limit yields: if one instance is stuck, the master moves none of that node's.
    """
    # Stopped and forthcoming replicas count too, since they start without asking the allocator.
    others = [each for each in census.tagged(limit.replica_tag) if each.name != instance.name]
    primaries = _occupants(census, limit.key, others, PRIMARY)
    hosts = [census.cluster.nodes[name] for name in instance.nodes]
    own = domains_of(hosts[0], limit.key) if hosts else frozenset()
    for domain, names in _occupants(census, limit.key, others, BOTH_ROLES).items():
        if len(names) < limit.most:
            continue
        nodes, running = _members(census, limit.key, domain), primaries.get(domain, [])
        if len(running) >= limit.most:
            reason = Reason("clonemax", limit.tag, domain, tuple(running), limit.most)
            # A move within a domain adds nothing to it, even if the domain is over the limit already.
            stays = domain in own
            kept = Restriction(nodes, reason, ("primary",), quiet=stays, steers=not stays, binds=True, quota=limit.most)
            yield replace(kept, closed=not (stays or any(host.dead for host in hosts)))
        crowded = Reason("clonemax-mirrors", limit.tag, domain, tuple(dict.fromkeys(names)))
        yield Restriction(nodes, crowded, _roles_to_fill(instance), closed=False)


def _roles_to_fill(instance: Instance) -> tuple[Role, ...]:
    """An instance that is being converted to DRBD keeps its primary."""
    return ("secondary",) if 0 < len(instance.nodes) < instance.node_count else ROLES


def _occupants(census: Census, key: str, replicas: Iterable[Instance], roles: slice) -> dict[str, list[str]]:
    """By domain, a replica's name for each of its `roles` that is there."""
    occupants: dict[str, list[str]] = {}
    for replica in replicas:
        for node in replica.nodes[roles]:
            for domain in sorted(domains_of(census.cluster.nodes[node], key)):
                occupants.setdefault(domain, []).append(replica.name)
    return occupants


def _members(census: Census, key: str, domain: str) -> frozenset[str]:
    if key != "node" and domain.startswith(f"{key}:"):
        return census.nodes_tagged[domain]
    if domain in census.node_names:
        return frozenset({domain})
    return census.nodes_without(key)


REPLICA_LIMITS = Rule("rule", _replica_limits, _quotas)
