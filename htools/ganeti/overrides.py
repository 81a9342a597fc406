"""The cluster as Ganeti's -O, --max-cpu and --min-disk change it."""

from collections.abc import Sequence
from math import floor

from returns.result import Result

from htools.model.cluster import Cluster, Node, by_name, with_group_ratios
from htools.model.names import full_name
from htools.model.values import BadInput, collected, replace


def with_overrides(
    cluster: Cluster, offline: Sequence[str], vcpu_ratio: float | None, kept_disk_share: float
) -> Result[Cluster, BadInput]:
    return Result.do(
        replace(changed, nodes=by_name(_node(node, names, kept_disk_share) for node in changed.nodes.values()))
        for names in collected(full_name("node", name, cluster.nodes) for name in offline)
        for changed in with_group_ratios(cluster, vcpu_ratio, None)
    )


def _node(node: Node, offline: Sequence[str], kept_disk_share: float) -> Node:
    if node.name in offline and not node.offline:
        # Calling it offline stops none of its instances.
        node = replace(node, offline=True, still_running=True)
    return replace(node, kept_disk_mib=floor(kept_disk_share * node.total_disk_mib))
