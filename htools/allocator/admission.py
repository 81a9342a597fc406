"""Whether a request makes sense on a cluster, before any node is tried."""

from collections.abc import Collection

from returns.result import Failure, Result, Success

from htools.model.cluster import Cluster, Group, home_group, in_order
from htools.model.instance import MOVABLE, Instance
from htools.model.names import offer
from htools.model.outcomes import Denied
from htools.model.requests import (
    Allocate,
    AllocateSecondary,
    ChangeGroup,
    Evacuate,
    MultiAllocate,
    Relocate,
    Request,
    groups_open_to,
    groups_wanted,
)
from htools.model.values import BadInput


def allocations_in(request: Request) -> tuple[Allocate, ...]:
    if isinstance(request, Allocate):
        return (request,)
    return request.allocations if isinstance(request, MultiAllocate) else ()


def instances_moved_by(request: Request) -> tuple[str, ...]:
    if isinstance(request, Evacuate | ChangeGroup):
        return request.instances
    return (request.instance,) if isinstance(request, Relocate | AllocateSecondary) else ()


def instances_in(cluster: Cluster, request: Request) -> list[Instance]:
    new = [allocation.instance for allocation in allocations_in(request)]
    return new + [cluster.instances[name] for name in instances_moved_by(request)]


def groups_in_question(cluster: Cluster, request: Request) -> list[Group]:
    """List the groups in which a request could put something."""
    if isinstance(request, ChangeGroup):
        wanted = groups_wanted(cluster, request)
        return [group for group in groups_open_to(cluster, None) if group.name in wanted]
    homes = {home_group(cluster, cluster.instances[name]) for name in instances_moved_by(request)}
    named = {allocation.group for allocation in allocations_in(request)}
    names = homes | {group.name for name in named for group in groups_open_to(cluster, name)}
    return [group for group in in_order(cluster.groups) if group.name in names]


def is_emergency(cluster: Cluster, instance: Instance) -> bool:
    """Whether to move this instance is to move it off a node that is offline or drained."""
    gains_a_node = len(instance.nodes) < instance.node_count
    return not gains_a_node and any(not cluster.nodes[name].usable for name in instance.nodes)


def moves_in_emergency(cluster: Cluster, request: Request) -> bool:
    return any(is_emergency(cluster, cluster.instances[name]) for name in instances_moved_by(request))


def with_known_names(cluster: Cluster, request: Request) -> Result[Request, BadInput]:
    """Check that the cluster has every instance, node and group that a move names."""
    named: list[tuple[str, str, Collection[str]]]
    named = [("instance", name, cluster.instances) for name in instances_moved_by(request)]
    if isinstance(request, Relocate):
        named += [("node", name, cluster.nodes) for name in request.away_from]
    if isinstance(request, ChangeGroup):
        named += [("group", name, cluster.groups) for name in request.target_groups]
    for kind, name, known in named:
        if name not in known:
            return Failure(BadInput(f"request: the cluster has no {kind} '{name}'; {offer(f'{kind}s', name, known)}"))
    return Success(request)


def is_supported(cluster: Cluster, request: Request) -> Result[tuple[str, ...], Denied]:
    """Refuse the requests that Ganeti's allocator does not support, in its words."""
    if isinstance(request, Relocate):
        faults = [_relocation_fault(cluster, request)]
    elif isinstance(request, AllocateSecondary):
        faults = [_conversion_fault(cluster, request)]
    else:
        faults = [_allocation_fault(cluster, allocation) for allocation in allocations_in(request)]
    fault = next(filter(None, faults), None)
    return Failure(Denied(fault)) if fault else Success(())


def as_evacuation(cluster: Cluster, request: Relocate) -> Evacuate:
    """Restate a relocation: a DRBD instance gets a new secondary, and any other a new primary."""
    mirrored = cluster.instances[request.instance].template == "drbd"
    return Evacuate((request.instance,), "secondary-only" if mirrored else "primary-only")


def _allocation_fault(cluster: Cluster, request: Allocate) -> str | None:
    name = request.instance.name
    if request.group is not None and request.group not in cluster.groups:
        return f"{name} asks for group {request.group}, but {offer('groups', request.group, cluster.groups)}"
    if request.node_count not in (1, 2):
        return f"{name} asks for {request.node_count} nodes; Unsupported number of nodes, only one or two supported"
    return None


def _conversion_fault(cluster: Cluster, request: AllocateSecondary) -> str | None:
    _, *secondary = cluster.instances[request.instance].nodes
    return f"{request.instance} is mirrored on {secondary[0]}; Instance already has a secondary" if secondary else None


def _relocation_fault(cluster: Cluster, request: Relocate) -> str | None:
    instance = cluster.instances[request.instance]
    if request.node_count != 1:
        return f"a relocation changes one node; Exchange {request.node_count} nodes mode is not implemented"
    if instance.template not in MOVABLE:
        return (
            f"{instance.name} has {instance.template} disks, which exist only on {instance.nodes[0]}; "
            "Can't relocate non-mirrored instances"
        )
    role, node = ("secondary", instance.nodes[1]) if instance.template == "drbd" else ("primary", instance.nodes[0])
    if request.away_from != (node,):
        return (
            f"{instance.name} can only be relocated from {node}; "
            f"Unsupported request: excluded nodes not equal to instance's {role}"
        )
    return None
