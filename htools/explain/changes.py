"""The changes that can be suggested, and what each does to a request, to the flags or to the cluster."""

from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from math import ceil
from typing import Literal, TypeAlias

from msgspec import Struct
from returns.curry import partial

from htools.allocator.answer import Allocator
from htools.kernel.state import move_instance, rebuilt
from htools.model.cluster import Cluster, Group, Node, by_name
from htools.model.instance import Instance, Template, disk_needed_mib
from htools.model.policy import Measure, Policy
from htools.model.requests import Allocate, MultiAllocate, Request
from htools.model.resources import Resource, with_more
from htools.model.values import replace
from htools.model.volumes import with_volumes

Bound: TypeAlias = Literal["least", "most"]

SPEC_FIELDS: dict[Measure, str] = {
    "memory": "memory_mib",
    "disk-size": "disk_mib",
    "vcpus": "vcpus",
    "spindles": "spindles",
    "disk-count": "disk_count",
}


class Scenario(Struct, frozen=True):
    allocator: Allocator
    request: Request


class Tagged(Struct, frozen=True, tag_field="kind"):
    """In JSON, a change says which kind it is."""


class Resize(Tagged, frozen=True, tag="resize"):
    """Ask for at least, or at most, `value` of memory, vCPUs, or each disk."""

    instance: str
    measure: Measure
    bound: Bound
    value: int


class UseTemplate(Tagged, frozen=True, tag="use-template"):
    instance: str
    template: Template


class DropTag(Tagged, frozen=True, tag="drop-tag"):
    instances: tuple[str, ...]
    tag: str


class DropClusterTag(Tagged, frozen=True, tag="drop-cluster-tag"):
    tag: str


class AddClusterTag(Tagged, frozen=True, tag="add-cluster-tag"):
    tag: str


class DropConstraint(Tagged, frozen=True, tag="drop-wish"):
    instance: str
    wish: Literal["group_name", "restrict-to-nodes"]


class Flag(Tagged, frozen=True, tag="flag"):
    """Give the flag; or, for `--restrict-allocation-to`, leave it out."""

    flag: Literal["--ignore-soft-errors", "--no-capacity-checks", "--partial", "--restrict-allocation-to"]


class Undrain(Tagged, frozen=True, tag="undrain"):
    node: str


class Enlarge(Tagged, frozen=True, tag="enlarge"):
    """Give a node `amount` more of the resource named `supply`."""

    node: str
    supply: str
    amount: int
    in_mib: bool = False


class AddNodes(Tagged, frozen=True, tag="add-nodes"):
    """Empty nodes with the hardware, tags and group of the node `like`."""

    like: str
    count: int


class MoveInstance(Tagged, frozen=True, tag="move-instance"):
    """An instance that is there already goes to `nodes`, primary first."""

    instance: str
    nodes: tuple[str, ...]


class SetRatio(Tagged, frozen=True, tag="set-ratio"):
    """`ratio` is spelt as in Ganeti's policy, such as `vcpu-ratio`."""

    group: str
    ratio: str
    value: float

    @property
    def field(self) -> str:
        return self.ratio.replace("-", "_")


class WidenPolicy(Tagged, frozen=True, tag="widen-policy"):
    """Move one bound of the policy's first range."""

    group: str
    measure: Measure
    bound: Bound
    value: int


class AllowTemplate(Tagged, frozen=True, tag="allow-template"):
    group: str
    template: Template


class Connect(Tagged, frozen=True, tag="connect"):
    group: str
    networks: tuple[str, ...]


class MakeAllocable(Tagged, frozen=True, tag="make-allocable"):
    group: str


RequestChange: TypeAlias = Resize | UseTemplate | DropConstraint
NodeChange: TypeAlias = Undrain | Enlarge | AddNodes
GroupChange: TypeAlias = SetRatio | WidenPolicy | AllowTemplate | Connect | MakeAllocable
TagChange: TypeAlias = DropTag | DropClusterTag | AddClusterTag
Change: TypeAlias = RequestChange | TagChange | Flag | MoveInstance | NodeChange | GroupChange


def with_changes(scenario: Scenario, changes: Iterable[Change]) -> Scenario:
    changes, allocator = tuple(changes), scenario.allocator
    cluster = reduce(partial(_changed_cluster, allocator.state.columns.rows.table), changes, allocator.state.cluster)
    if cluster is not allocator.state.cluster:
        allocator = replace(allocator, state=rebuilt(allocator.state, cluster))
    allocator = reduce(_with_move, (change for change in changes if isinstance(change, MoveInstance)), allocator)
    allocator = reduce(_with_flag, (change for change in changes if isinstance(change, Flag)), allocator)
    return Scenario(allocator, reduce(_changed_request, changes, scenario.request))


def _with_move(allocator: Allocator, change: MoveInstance) -> Allocator:
    state = allocator.state
    return replace(allocator, state=move_instance(state, state.cluster.instances[change.instance], change.nodes))


def _with_flag(allocator: Allocator, change: Flag) -> Allocator:
    options = allocator.options
    changed = {
        "--ignore-soft-errors": replace(options, ignore_soft_errors=True),
        "--no-capacity-checks": replace(options, check_n1=False),
        "--partial": replace(options, partial=True),
        "--restrict-allocation-to": replace(options, restrict=allocator.hooks.restrict),
    }
    return replace(allocator, options=changed[change.flag])


def _changed_request(request: Request, change: Change) -> Request:
    if isinstance(request, MultiAllocate):
        return MultiAllocate(tuple(_changed_allocation(allocation, change) for allocation in request.allocations))
    return _changed_allocation(request, change) if isinstance(request, Allocate) else request


def _changed_allocation(request: Allocate, change: Change) -> Allocate:
    instance = request.instance
    if isinstance(change, DropTag) and instance.name in change.instances:
        return replace(request, instance=_untagged(instance, change.tag))
    if not isinstance(change, RequestChange) or change.instance != instance.name:
        return request
    match change:
        case Resize():
            return replace(request, instance=_resized(instance, change))
        case UseTemplate():
            converted = replace(
                instance, template=change.template, disk_mib=disk_needed_mib(change.template, instance.disks)
            )
            return replace(request, instance=with_volumes(converted), node_count=converted.node_count)
    return replace(request, group=None) if change.wish == "group_name" else replace(request, only_nodes=None)


def _untagged(instance: Instance, tag: str) -> Instance:
    return replace(instance, tags=tuple(own for own in instance.tags if own != tag))


def _resized(instance: Instance, change: Resize) -> Instance:
    bounded: Callable[[int], int] = partial(min if change.bound == "most" else max, change.value)
    if change.measure == "memory":
        return replace(instance, memory_mib=bounded(instance.memory_mib))
    if change.measure == "vcpus":
        return replace(instance, vcpus=bounded(ceil(instance.vcpus)))
    disks = tuple(replace(disk, size_mib=bounded(disk.size_mib)) for disk in instance.disks)
    return with_volumes(replace(instance, disks=disks, disk_mib=disk_needed_mib(instance.template, disks)))


def _changed_cluster(table: Mapping[str, Resource], cluster: Cluster, change: Change) -> Cluster:
    if isinstance(change, NodeChange):
        return replace(cluster, nodes=cluster.nodes.update(by_name(_changed_nodes(table, cluster, change))))
    if isinstance(change, GroupChange):
        group = _changed_group(cluster.groups[change.group], change)
        return replace(cluster, groups=cluster.groups.set(group.name, group))
    if isinstance(change, AddClusterTag):
        return replace(cluster, tags=(*cluster.tags, change.tag))
    if isinstance(change, DropClusterTag):
        return replace(cluster, tags=tuple(tag for tag in cluster.tags if tag != change.tag))
    if isinstance(change, DropTag) and (present := [name for name in change.instances if name in cluster.instances]):
        untagged = by_name(_untagged(cluster.instances[name], change.tag) for name in present)
        return replace(cluster, instances=cluster.instances.update(untagged))
    return cluster


def _changed_nodes(table: Mapping[str, Resource], cluster: Cluster, change: NodeChange) -> list[Node]:
    match change:
        case Undrain():
            return [replace(cluster.nodes[change.node], drained=False)]
        case Enlarge():
            return [with_more(table[change.supply], cluster.nodes[change.node], change.amount)]
    from htools.capacity.changes import NodeSpec, blank_node, copies_of  # for start-up: few remedies add nodes

    blank = blank_node(cluster.nodes[change.like], NodeSpec())
    return copies_of(blank, change.count, cluster, "new-node-")


def _changed_group(group: Group, change: GroupChange) -> Group:
    match change:
        case Connect():
            return replace(group, networks=group.networks + change.networks)
        case MakeAllocable():
            return replace(group, alloc_policy="last_resort")
    return replace(group, policy=_changed_policy(group.policy, change))


def _changed_policy(policy: Policy, change: SetRatio | WidenPolicy | AllowTemplate) -> Policy:
    match change:
        case SetRatio():
            return replace(policy, **{change.field: change.value})  # type: ignore[arg-type]
        case AllowTemplate():
            return replace(policy, templates=(*policy.templates, change.template))
    first, *others = policy.ranges
    spec = replace(getattr(first, change.bound), **{SPEC_FIELDS[change.measure]: change.value})
    return replace(policy, ranges=(replace(first, **{change.bound: spec}), *others))
