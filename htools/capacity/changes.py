"""What-ifs on hardware and policy. Each takes a cluster and gives another."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice, repeat

from msgspec import Struct
from pyrsistent import pmap
from returns.result import Failure, Result, Success

from htools.capacity.demand import Mix, request_for
from htools.model.cluster import (
    MAX_GROUP_NODES,
    Cluster,
    Group,
    Node,
    by_name,
    checked_cluster,
    in_order,
    is_allocable,
    too_many,
    with_free,
)
from htools.model.names import full_name, unused_names
from htools.model.policy import Policy
from htools.model.resources import MEMORY, taken_now
from htools.model.tags import domain_tag, required_tags, tolerated_key, with_memory_ratio_tag
from htools.model.values import BadInput, replace
from htools.model.volumes import groups_named_in
from htools.rules.resources import amounts_in, host_memory_mib, with_amounts
from htools.rules.tags import HAS, USES


class NodeSpec(Struct, frozen=True):
    """A node to add: like the one named, or else the first usable one, except for what is given here."""

    like: str | None = None
    group: str | None = None
    memory_mib: int | None = None
    disk_mib: int | None = None
    cpus: int | None = None
    tags: tuple[str, ...] | None = None
    # Its totals of further resources. One that the model has no figure for is stated by a tag.
    resources: tuple[tuple[str, int], ...] = ()


def new_cluster(
    count: int, hardware: NodeSpec, spindles: int, host_memory_mib: int, tags: tuple[str, ...]
) -> Result[Cluster, BadInput]:
    """Build one group of empty nodes. Its policy has Ganeti's ratios, and no bounds on the size of an instance."""
    name = hardware.group or "default"
    empty = Cluster(by_name([Group(name, name, policy=Policy(ranges=()))]), pmap(), pmap(), tags)
    free = {"memory": 0, "disk": 0, "spindles": 0}
    bare = Node("", name, free | {"vcpus": 0, "spindles": spindles}, free, host_memory_mib=host_memory_mib)
    return with_nodes_like(empty, count, bare, hardware)


def with_memory_ratio(cluster: Cluster, ratio: float | None, group: str | None = None) -> Cluster:
    """Set the memory ratio of one group or of all. None changes nothing.

    A node whose free memory is exactly what its instances leave has measured nothing, so only the ratio limits it.
    """
    if ratio is None:
        return cluster
    used_mib = Counter[str]()
    for instance in cluster.instances.itervalues():
        used_mib[instance.nodes[0]] += int(taken_now(MEMORY, instance))
    nodes = (
        replace(node, calculated=True)
        for node in cluster.nodes.itervalues()
        if group in (None, node.group)
        and node.free_memory_mib + used_mib[node.name] == node.total_memory_mib - node.host_memory_mib
    )
    groups = (with_memory_ratio_tag(old, ratio) for old in cluster.groups.itervalues() if group in (None, old.name))
    return replace(cluster, nodes=cluster.nodes.update(by_name(nodes)), groups=cluster.groups.update(by_name(groups)))


def add_nodes(cluster: Cluster, count: int, hardware: NodeSpec) -> Result[Cluster, BadInput]:
    return Result.do(
        grown for model in model_node(cluster, hardware) for grown in with_nodes_like(cluster, count, model, hardware)
    )


def suited_to(cluster: Cluster, mix: Mix, hardware: NodeSpec) -> NodeSpec:
    """Fill in what was not given: the group that all sizes name, and a model node that suits them."""
    if hardware.like:
        return hardware
    first, *others = {size.group for size in mix}
    group, given = hardware.group or (None if others else first), dict(hardware.resources)
    required = {tag for size in mix for tag in required_tags(request_for(size, size.name).instance.tags)}
    used = [(name, n) for size in mix for name, n in amounts_in(USES, size.tags).items() if name not in given and n]
    used_groups = {name for size in mix for name in size.volume_groups if name}
    if not (required or used or used_groups) or hardware.tags is not None:
        return replace(hardware, group=group)

    def suits(node: Node) -> bool:
        return (
            used_groups <= groups_named_in(node.tags)
            and required <= set(node.tags)
            and all(amounts_in(HAS, node.tags).get(name, 0) >= n for name, n in used)
        )

    suitable = [node for node in in_order(cluster.nodes) if node.usable and suits(node)]
    model = max(suitable, key=lambda node: node.group == group, default=None)
    return replace(hardware, group=group, like=model.name if model else None)


def model_node(cluster: Cluster, hardware: NodeSpec) -> Result[Node, BadInput]:
    """Choose the node that new ones are modelled on."""
    if hardware.like is not None:
        return full_name("node", hardware.like, cluster.nodes).map(cluster.nodes.__getitem__).bind(_with_known_hardware)

    def suitability(node: Node) -> tuple[bool, ...]:
        return node.group == hardware.group, is_allocable(cluster.groups[node.group]), node.usable

    described = [node for node in in_order(cluster.nodes) if node.total_memory_mib]
    if not described:
        return Failure(BadInput("no node is left whose hardware is known, so there is none to copy"))
    return Success(max(described, key=suitability))


def with_nodes_like(cluster: Cluster, count: int, model: Node, hardware: NodeSpec) -> Result[Cluster, BadInput]:
    """Add `count` empty nodes. A group that does not exist yet gets the policy and networks of the model's."""
    if excess := too_many("new nodes", count, MAX_GROUP_NODES):
        return Failure(BadInput(excess))
    blank = blank_node(model, hardware)
    if blank.free_memory_mib <= 0:
        kept_mib = host_memory_mib(blank)
        return Failure(BadInput(f"a new node needs more memory than the {kept_mib} MiB that its host keeps"))
    groups = in_order(cluster.groups)
    if blank.group not in cluster.groups:
        named = replace(cluster.groups[model.group], name=blank.group, uuid=blank.group)
        groups.append(replace(named, alloc_policy="preferred", order=groups[-1].order + 1))
    nodes = [*in_order(cluster.nodes), *copies_of(blank, count, cluster, "node", spread=hardware.tags is None)]
    checked = checked_cluster(groups, nodes, list(cluster.instances.values()), cluster.tags, cluster.policy)
    return checked.map(lambda grown: replace(cluster, groups=grown.groups, nodes=grown.nodes))


def copies_of(blank: Node, count: int, cluster: Cluster, stem: str, spread: bool = True) -> list[Node]:
    """Copy a node, with names and numbers that come after the cluster's own nodes.

    With `spread`, each goes in place of the model's failure domain to the one that has the least memory.
    """
    names = islice(unused_names(cluster.nodes, stem), count)
    first_order = max((node.order + 1 for node in cluster.nodes.values()), default=0)
    tags = _spread_over_domains(blank, cluster) if spread else repeat(blank.tags)
    return [replace(blank, name=name, order=order, tags=next(tags)) for order, name in enumerate(names, first_order)]


def _spread_over_domains(blank: Node, cluster: Cluster) -> Iterator[tuple[str, ...]]:
    """Yield the tags of one new node after another. A group with one domain also gets those of other groups."""
    key = tolerated_key(cluster, cluster.groups.get(blank.group) or Group("", ""))
    if (own := domain_tag(key, blank)) is None:
        yield from repeat(blank.tags)
    tagged = [(tag, node) for node in in_order(cluster.nodes) if node.usable and (tag := domain_tag(key, node))]
    memory_mib = Counter[str]()
    for tag, node in tagged:
        memory_mib.update({tag: node.total_memory_mib} if node.group == blank.group else {})
    if len(memory_mib) < 2:
        memory_mib.update(dict.fromkeys([tag for tag, _ in tagged] or [str(own)], 0))
    while True:
        memory_mib[emptiest := min(memory_mib, key=memory_mib.__getitem__)] += blank.total_memory_mib
        yield tuple(emptiest if tag == own else tag for tag in blank.tags)


def _with_known_hardware(node: Node) -> Result[Node, BadInput]:
    unknown = f"{node.name} is offline or hosts no VMs, so its hardware is unknown"
    return Success(node) if node.total_memory_mib else Failure(BadInput(unknown))


def blank_node(model: Node, hardware: NodeSpec) -> Node:
    """Build an empty node that has no name yet."""
    given = {
        "memory": hardware.memory_mib,
        "disk": hardware.disk_mib,
        "vcpus": hardware.cpus,
        **dict(hardware.resources),
    }
    total = {name: usual if (amount := given.get(name)) is None else amount for name, usual in model.total.items()}
    tagged = {name: amount for name, amount in hardware.resources if name not in total}
    blank = Node(
        name="",
        group=model.group if hardware.group is None else hardware.group,
        total=total,
        free={name: total[name] for name in model.free},
        host_memory_mib=model.host_memory_mib,
        host_cpus=model.host_cpus,
        exclusive_storage=model.exclusive_storage,
        tags=with_amounts(HAS, model.tags if hardware.tags is None else hardware.tags, tagged),
        cpu_speed=model.cpu_speed,
        exact_fit=model.exact_fit,
        calculated=True,
    )
    return with_free(
        blank, memory=total["memory"] - host_memory_mib(blank), spindles=total["spindles"] * blank.exclusive_storage
    )
