"""`htools:require:TAG`: an instance, and its mirror, only on nodes with that tag."""

from collections.abc import Iterator

from htools.model.cluster import Cluster, in_order
from htools.model.instance import Instance
from htools.model.restriction import ROLES, Restriction, Role
from htools.model.tag_forms import BrokenRule
from htools.rules.tags import REQUIRE, required_tags


def requirements(cluster: Cluster, instance: Instance) -> Iterator[Restriction]:
    """A role that is on a wrong node already gets no worse on another, so there the wrong nodes are only avoided."""
    for tag in required_tags(instance):
        lacking = frozenset(node.name for node in cluster.nodes.itervalues() if tag not in node.tags)
        reason = f"{REQUIRE.head}:{tag} asks for nodes tagged {tag}"
        astray = tuple(_roles_astray(cluster, instance, tag))
        held = tuple(role for role in ROLES if role not in astray)
        if held:
            yield Restriction(lacking, reason, held)
        if astray:
            yield Restriction(lacking, reason, astray, closed=False)


def unmet_requirements(cluster: Cluster) -> Iterator[BrokenRule]:
    for instance in in_order(cluster.instances):
        for tag in required_tags(instance):
            rule = f"{REQUIRE.head}:{tag}"
            for role, node in _roles_astray(cluster, instance, tag).items():
                reason = f"{instance.name} has the tag {rule}, but its {role} {node} is not tagged {tag}"
                yield BrokenRule(rule, (node,), (instance.name,), reason)


def _roles_astray(cluster: Cluster, instance: Instance, tag: str) -> dict[Role, str]:
    hosts = zip(ROLES, instance.nodes, strict=False)
    return {role: node for role, node in hosts if tag not in cluster.nodes[node].tags}
