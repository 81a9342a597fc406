"""Placement rules as the allocator's hooks."""

from collections.abc import Sequence

from htools.model.cluster import Cluster
from htools.model.instance import Instance
from htools.model.requests import Request
from htools.model.restriction import Restriction
from htools.planning.admission import groups_in_question
from htools.rules.replicas import replica_limits
from htools.rules.require import requirements
from htools.rules.tags import faults_bearing_on


def rule_faults(
    cluster: Cluster, request: Request, instances: Sequence[Instance], bad_nodes: Sequence[str]
) -> list[str]:
    groups = {group.name for group in groups_in_question(cluster, request)}
    suspects = (cluster.nodes[name] for name in bad_nodes if name in cluster.nodes)
    nodes = [node for node in suspects if node.usable and node.group in groups]
    return [str(fault) for fault in faults_bearing_on(cluster, instances, nodes)]


def rule_restrictions(cluster: Cluster, instance: Instance) -> list[Restriction]:
    return [*requirements(cluster, instance), *replica_limits(cluster, instance)]
