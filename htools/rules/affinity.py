"""The rules on where an instance may be.

`htools:require:TAG` keeps it, and its mirror, on nodes with that tag. `htools:clonemax:NAME:DOMAIN:N` limits how many
replicas of a clone share a node, a rack or any other domain.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence

from htools.model.cluster import Node
from htools.model.instance import Instance
from htools.model.restriction import ROLES, Reason, Restriction, Role
from htools.model.rule import Quota, Rule
from htools.model.tags import TagIndex, cached_per_index, node_values, required_tags
from htools.model.values import replace
from htools.rules.tags import REQUIRE, CloneLimit, clone_limits, clones_of

# How many of a replica's nodes count.
PRIMARY, BOTH_ROLES = 1, 2


def domains_of(node: Node, key: str) -> frozenset[str]:
    """Name a node's domains. Nodes that lack the tag share one, so that a forgotten tag cannot lift the limit.

    A node with no `host:` tag, though, is a machine of its own.
    """
    if key == "node":
        return frozenset({node.name})
    tagged = frozenset(f"{key}:{value}" for value in node_values(key, node.tags))
    return tagged or frozenset({node.name if key == "host" else f"the nodes with no {key} tag"})


def share_within_limits(
    tag_index: TagIndex, instances: Sequence[Instance], node_sets: Sequence[Sequence[str]]
) -> list[float]:
    """Bound, for each set of nodes, the share of the new `instances` that the limits would let onto it."""
    shares = [1.0] * len(node_sets)
    for limit in clone_limits(tag_index.cluster):
        if asked := sum(limit.replica_tag in instance.tags for instance in instances):
            primaries = _occupants(tag_index, limit, PRIMARY)
            for at, names in enumerate(node_sets):
                domains = {domain for name in names for domain in domains_of(tag_index.cluster.nodes[name], limit.key)}
                places = sum(max(0, limit.most - len(primaries.get(domain, ()))) for domain in domains)
                shares[at] = min(shares[at], places / asked)
    return shares


def _limits_on(tag_index: TagIndex, instance: Instance) -> Iterator[CloneLimit]:
    return (limit for clone in clones_of(instance) for limit in clone_limits(tag_index.cluster) if limit.clone == clone)


def _replica_limits(tag_index: TagIndex, instance: Instance) -> Iterator[Restriction]:
    """Close the domains whose primaries reach the limit, and avoid those where a failover could make them."""
    for limit in _limits_on(tag_index, instance):
        for domain in _occupants(tag_index, limit, BOTH_ROLES):
            if len(names := _others(tag_index, instance, limit, domain, BOTH_ROLES)) >= limit.most:
                yield from _if_full(tag_index, instance, limit, domain)
                crowded = Reason("clonemax-mirrors", limit.tag, domain, tuple(dict.fromkeys(names)))
                yield Restriction(
                    _members(tag_index, limit.key, domain), crowded, _roles_to_fill(instance), closed=False
                )


def _at_home(tag_index: TagIndex, instance: Instance) -> Iterator[Restriction]:
    for limit in _limits_on(tag_index, instance):
        for domain in sorted(_own_domains(tag_index, instance, limit)):
            yield from _if_full(tag_index, instance, limit, domain)


def _quotas(tag_index: TagIndex, instance: Instance) -> Iterator[Quota]:
    """Count the places left for a new replica. A limit may yield to one that moves, so that has no quota."""
    for limit in () if instance.nodes else _limits_on(tag_index, instance):
        running = _occupants(tag_index, limit, PRIMARY)
        for domain in sorted(
            {name for node in tag_index.cluster.nodes.values() for name in domains_of(node, limit.key)}
        ):
            left = max(0, limit.most - len(running.get(domain, ())))
            yield Quota((limit.tag, domain), _members(tag_index, limit.key, domain), left)


def _if_full(tag_index: TagIndex, instance: Instance, limit: CloneLimit, domain: str) -> Iterator[Restriction]:
    """Close a full domain. Off a dead node the limit yields: with one instance stuck, the master would move none."""
    if len(running := _others(tag_index, instance, limit, domain, PRIMARY)) >= limit.most:
        nodes = _members(tag_index, limit.key, domain)
        reason = Reason("clonemax", limit.tag, domain, running, limit.most)
        # A move within a domain adds nothing to it, even if the domain is over the limit already.
        stays = domain in _own_domains(tag_index, instance, limit)
        kept = Restriction(nodes, reason, ("primary",), quiet=stays, steers=not stays, binds=True, quota=limit.most)
        yield replace(kept, closed=not (stays or any(tag_index.cluster.nodes[name].dead for name in instance.nodes)))


def _own_domains(tag_index: TagIndex, instance: Instance, limit: CloneLimit) -> frozenset[str]:
    return domains_of(tag_index.cluster.nodes[instance.nodes[0]], limit.key) if instance.nodes else frozenset()


def _roles_to_fill(instance: Instance) -> tuple[Role, ...]:
    """Name the roles to be chosen. An instance that is being converted to DRBD keeps its primary."""
    return ("secondary",) if 0 < len(instance.nodes) < instance.node_count else ROLES


def _others(tag_index: TagIndex, instance: Instance, limit: CloneLimit, domain: str, roles: int) -> tuple[str, ...]:
    names = _occupants(tag_index, limit, roles).get(domain, ())
    # They are in order, and a name may be there twice.
    return names[: bisect_left(names, instance.name)] + names[bisect_right(names, instance.name) :]


@cached_per_index
def _occupants(tag_index: TagIndex, limit: CloneLimit, roles: int) -> Mapping[str, tuple[str, ...]]:
    """By domain, a replica's name for each of its `roles` that is there.

    Stopped and forthcoming replicas count too, since they start without asking the allocator.
    """
    occupants: dict[str, list[str]] = {}
    for replica in tag_index.tagged(limit.replica_tag):
        for node in replica.nodes[:roles]:
            for domain in sorted(domains_of(tag_index.cluster.nodes[node], limit.key)):
                occupants.setdefault(domain, []).append(replica.name)
    return {domain: tuple(names) for domain, names in occupants.items()}


def _members(tag_index: TagIndex, key: str, domain: str) -> frozenset[str]:
    if key != "node" and domain.startswith(f"{key}:"):
        return tag_index.nodes_tagged[domain]
    if domain in tag_index.node_names:
        return frozenset({domain})
    return tag_index.nodes_without(key)


REPLICA_LIMITS = Rule("rule", _replica_limits, _quotas, _at_home)


def _requirements(tag_index: TagIndex, instance: Instance) -> Iterator[Restriction]:
    """Close the nodes that lack a required tag. For a role that is on such a node already, only avoid them."""
    for tag in required_tags(instance.tags):
        lacking = tag_index.node_names.difference(tag_index.nodes_tagged.get(tag, ()))
        reason = Reason("require", f"{REQUIRE.head}:{tag}", tag)
        misplaced = [role for role, node in zip(ROLES, instance.nodes, strict=False) if node in lacking]
        if held := tuple(role for role in ROLES if role not in misplaced):
            yield Restriction(lacking, reason, held)
        yield from (Restriction(lacking, reason, (role,), closed=False, binds=True) for role in misplaced)


REQUIREMENTS = Rule("rule", _requirements)
