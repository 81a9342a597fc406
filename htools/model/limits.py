"""How large a cluster may be, and what makes one consistent. Every reader of clusters ends here."""

from collections.abc import Iterator, Sequence

from returns.result import Failure, Result, Success
from toolz import frequencies

from htools.model.cluster import Cluster, Group, Node, by_name, with_residents
from htools.model.instance import Instance
from htools.model.policy import Policy
from htools.model.values import BadInput
from htools.model.words import unknown

# Sums of figures up to this size stay exact in floating point. As MiB, it is one EiB.
MAX_FIGURE = 2**40
# Dividing by a ratio or a speed any nearer to 0 could overflow.
MIN_RATIO = 1 / MAX_FIGURE
MAX_NODES = 50_000
# Every pair of a group's nodes is a candidate for DRBD.
MAX_GROUP_NODES = 5_000
MAX_INSTANCES = 1_000_000


def checked_cluster(
    groups: Sequence[Group], nodes: Sequence[Node], instances: Sequence[Instance], tags: tuple[str, ...], policy: Policy
) -> Result[Cluster, BadInput]:
    fault = next(_faults(groups, nodes, instances), None)
    if fault:
        return Failure(BadInput(fault))
    return Success(with_residents(Cluster(by_name(groups), by_name(nodes), by_name([]), tags, policy), instances))


def too_many(what: str, count: int, limit: int) -> str | None:
    return f"{count} {what} are more than the limit of {limit}" if count > limit else None


def repeats(kind: str, names: Sequence[str]) -> Iterator[str]:
    if len(set(names)) < len(names):
        yield from (f"{kind} '{name}' occurs twice" for name, count in frequencies(names).items() if count > 1)


def _faults(groups: Sequence[Group], nodes: Sequence[Node], instances: Sequence[Instance]) -> Iterator[str]:
    group_sizes = frequencies(node.group for node in nodes)
    sizes = [("nodes", len(nodes), MAX_NODES), ("instances", len(instances), MAX_INSTANCES)]
    sizes += [(f"nodes in group '{name}'", count, MAX_GROUP_NODES) for name, count in group_sizes.items()]
    yield from filter(None, (too_many(*size) for size in sizes))

    for kind, members in (("group", groups), ("node", nodes), ("instance", instances)):
        yield from repeats(kind, [member.name for member in members])

    for group in groups:
        for kind, ratio in (("vCPU", group.policy.vcpu_ratio), ("spindle", group.policy.spindle_ratio)):
            if 0 < abs(ratio) < MIN_RATIO:
                yield f"group '{group.name}': its {kind} ratio of {ratio} is nearer to 0 than the limit of {MIN_RATIO}"

    group_names, node_names = {group.name for group in groups}, {node.name for node in nodes}
    for node in nodes:
        if node.group not in group_names:
            yield f"node '{node.name}': {unknown('group', node.group, group_names)}"
    for instance in instances:
        hosts = instance.nodes
        if not node_names.issuperset(hosts):
            stranger = min(set(hosts) - node_names)
            yield f"instance '{instance.name}': in its nodes, {unknown('node', stranger, node_names)}"
        elif len(hosts) == 2:
            if hosts[0] == hosts[1]:
                yield f"instance '{instance.name}': its nodes name {hosts[0]} as both primary and secondary"
        elif len(hosts) != instance.node_count:
            yield f"instance '{instance.name}': {instance.template} needs {instance.node_count} nodes, not {len(hosts)}"
