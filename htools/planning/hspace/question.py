"""What hspace is asked, and the cluster as those flags change it."""

from math import floor

from msgspec import Struct
from returns.result import Result

from htools.model.cluster import Cluster, Node, by_name
from htools.model.faults import collected
from htools.model.instance import Instance, Template
from htools.model.names import full_name
from htools.model.values import BadInput, replace
from htools.planning.capacity.changes import with_ratios
from htools.planning.hspace.sizes import AllocSize


class Question(Struct, frozen=True, kw_only=True):
    """What is None comes from the cluster's policy."""

    template: Template | None = None
    spindle_use: int | None = None
    standard: AllocSize | None = None
    tiered: AllocSize | None = None
    vcpu_ratio: float | None = None
    # The most instances that each of the two passes may place.
    most: int | None = None
    offline: tuple[str, ...] = ()
    kept_disk_share: float = 0.0
    check_n1: bool = True
    independent_groups: bool = False
    accept_existing_errors: bool = False


def as_asked(cluster: Cluster, question: Question) -> Result[Cluster, BadInput]:
    return Result.do(
        _adjusted(changed, question, offline)
        for offline in collected(full_name("node", name, cluster.nodes) for name in question.offline)
        for changed in with_ratios(cluster, question.vcpu_ratio, None)
    )


def _adjusted(cluster: Cluster, question: Question, offline: tuple[str, ...]) -> Cluster:
    nodes = by_name(_node(node, question, node.name in offline) for node in cluster.nodes.values())
    cluster = replace(cluster, nodes=nodes)
    if not question.accept_existing_errors:
        return cluster
    return replace(cluster, instances=by_name(_excused(cluster, each) for each in cluster.instances.values()))


def _node(node: Node, question: Question, offline: bool) -> Node:
    kept_disk_mib = floor(question.kept_disk_share * node.total_disk_mib)
    return replace(node, offline=node.offline or offline, kept_disk_mib=kept_disk_mib)


def _excused(cluster: Cluster, instance: Instance) -> Instance:
    """The failure of a node that is down already need not be survived."""
    return replace(instance, anchored=not cluster.nodes[instance.nodes[0]].usable)
