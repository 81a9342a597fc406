"""`htools:hostmem:MIB`: the memory that one node keeps for itself."""

from collections import Counter
from collections.abc import Iterator

from htools.model.cluster import Cluster, Node, in_order
from htools.model.resources import MEMORY, taken_now
from htools.model.restriction import Reason
from htools.model.values import replace
from htools.model.violation import Violation
from htools.rules.tags import HOST_MEMORY, stated_host_memory_mib


def host_memory_mib(node: Node) -> int:
    """Of two tags the larger counts, for an evacuation goes ahead whatever is wrong with the tags."""
    return max(stated_host_memory_mib(node), default=node.host_memory_mib)


def with_host_memory(cluster: Cluster) -> Cluster:
    kept = _kept_mib(cluster)
    changed = {
        name: replace(cluster.nodes[name], host_memory_mib=mib, host_memory_stated=True) for name, mib in kept.items()
    }
    return replace(cluster, nodes=cluster.nodes.update(changed))


def squeezed_hosts(cluster: Cluster) -> Iterator[Violation]:
    """The nodes whose running instances take some of what the host should keep."""
    running_mib, kept_mib = Counter[str](), _kept_mib(cluster)
    for instance in cluster.instances.itervalues() if kept_mib else ():
        running_mib[instance.nodes[0]] += int(taken_now(MEMORY, instance))
    for name, mib in kept_mib.items():
        node, tag = cluster.nodes[name], f"{HOST_MEMORY.head}:{mib}"
        left_mib = max(0, node.total_memory_mib - running_mib[name])
        if left_mib < mib and node.vm_capable and not node.offline:
            reason = Reason("hostmem", tag, amount=left_mib)
            yield Violation(kind="rule", nodes=(name,), size=mib - left_mib, reason=reason, tag=tag)


def _kept_mib(cluster: Cluster) -> dict[str, int]:
    return {
        node.name: host_memory_mib(node)
        for node in in_order(cluster.nodes)
        if node.tags and stated_host_memory_mib(node)
    }
