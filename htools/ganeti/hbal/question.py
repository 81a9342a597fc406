"""What hbal is asked, and what it says of a group before it moves anything."""

from collections.abc import Sequence

from msgspec import Struct
from returns.result import Failure, Result, Success

from htools.allocator.moves.routes import STEPS, MoveKind
from htools.kernel.figures import NodeFigures, node_figures
from htools.kernel.score import RESERVED_TOTAL
from htools.kernel.state import State
from htools.model.cluster import Cluster, by_name, home_group, in_order
from htools.model.instance import Instance
from htools.model.names import full_name, listing, unknown
from htools.model.status import needs_reserve
from htools.model.values import BadInput, collected, replace
from htools.plans.plan import Bounds, group_score


class GroupReview(Struct, frozen=True):
    name: str
    nodes: tuple[NodeFigures, ...]
    # Those whose primary is in the group.
    instances: tuple[Instance, ...]
    # The usable nodes that are short of their failover reserve, and how many instances have a role on them.
    bad_nodes: tuple[str, ...]
    bad_instances: int
    score: float
    # The part of the score that Ganeti expects to remain, since DRBD must keep some memory in reserve.
    optimum: float


def chosen_group(cluster: Cluster, word: str | None) -> Result[str, BadInput]:
    """Find the group with this name or UUID. It may be left out if only one group has nodes."""
    groups = in_order(cluster.groups)
    if word is not None:
        named = [group for group in groups if word in (group.name, group.uuid)]
        return Success(named[0].name) if named else Failure(BadInput(unknown("group", word, cluster.groups)))
    inhabited = {node.group for node in cluster.nodes.values()}
    names = [group.name for group in groups if group.name in inhabited]
    if len(names) > 1:
        return Failure(BadInput(f"Found multiple node groups: {listing(names, len(names))}; choose one with -G"))
    return Success(names[0])


def fixed_instances(
    cluster: Cluster, selected: Sequence[str], excluded: Sequence[str]
) -> Result[frozenset[str], BadInput]:
    """Name the instances that may not move. If none is selected, all are."""
    everyone = frozenset(cluster.instances)
    return Result.do(
        everyone.difference(free or everyone).union(held)
        for free in collected(full_name("instance", name, everyone) for name in selected)
        for held in collected(full_name("instance", name, everyone) for name in excluded)
    )


def allowed_kinds(disk_moves: bool, instance_moves: bool) -> tuple[MoveKind, ...]:
    return tuple(
        kind
        for kind in Bounds().kinds
        if (disk_moves or "ReplaceSecondary" not in STEPS[kind]) and (instance_moves or kind == "ReplaceSecondary")
    )


def review_of(state: State, group: str) -> GroupReview:
    nodes = tuple(figures for figures in node_figures(state) if figures.node.group == group)
    members, everyone = {figures.node.name for figures in nodes}, in_order(state.cluster.instances)
    bad = tuple(figures.node.name for figures in nodes if figures.node.usable and figures.short_of_reserve)
    present = [instance for instance in everyone if not instance.forthcoming]
    mirrored = (
        instance for instance in present if needs_reserve(instance) and members.intersection(instance.nodes[1:])
    )
    return GroupReview(
        name=group,
        nodes=nodes,
        instances=tuple(instance for instance in everyone if instance.nodes[0] in members),
        bad_nodes=bad,
        bad_instances=sum(any(node in bad for node in instance.nodes) for instance in present),
        score=group_score(state, group),
        optimum=_optimum(
            [figures.node.total_memory_mib for figures in nodes], sum(instance.memory_mib for instance in mirrored)
        ),
    )


def policy_fault(figures: NodeFigures) -> str | None:
    """Name the ratio that a node is past, as one of Ganeti's failure modes."""
    node, policy = figures.node, figures.policy
    if figures.used["spindle-use"] > policy.spindle_ratio * node.total_spindles:
        return "FailDisk"
    return "FailCPU" if figures.free["vcpus"] < 0 else None


def split_instances(cluster: Cluster) -> list[str]:
    instances = in_order(cluster.instances)
    return [instance.name for instance in instances if len({cluster.nodes[node].group for node in instance.nodes}) > 1]


def group_alone(cluster: Cluster, group: str) -> Cluster:
    """Keep one group's nodes and instances, and any secondary in another, without which no dump could be read."""
    instances = [instance for instance in cluster.instances.values() if home_group(cluster, instance) == group]
    hosts = {node for instance in instances for node in instance.nodes}
    nodes = (node for node in cluster.nodes.values() if node.group == group or node.name in hosts)
    return replace(cluster, nodes=by_name(nodes), instances=by_name(instances))


def _optimum(node_memories_mib: Sequence[int], mirrored_mib: int) -> float:
    """Compute by how much the share of memory in use would rise if the largest node failed."""
    total = sum(node_memories_mib)
    left = total - max(node_memories_mib, default=0)
    return RESERVED_TOTAL * (mirrored_mib / left - mirrored_mib / total) if left > 0 else 0.0
