"""Nodes' capacities, and what resources take of them, under a placement strategy other than the default."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import reduce
from typing import TypeAlias

from toolz import concat

from htools.clones.causes import Cause
from htools.clones.placement.state import PlacementState
from htools.clones.resources import Clone, Primitive, Resource, ResourceGroup, primitives
from htools.clones.scores import INFINITY, Table, add_on

Amounts: TypeAlias = Mapping[str, int]


def compare_capacity(state: PlacementState, left: str, right: str) -> int:
    """Negative if the left node has more left of more kinds of capacity than the right one."""
    mine, theirs = state.free[left], state.free[right]
    differences = (theirs.get(kind, 0) - mine.get(kind, 0) for kind in {*mine, *theirs})
    return sum((difference > 0) - (difference < 0) for difference in differences)


def after_taking(state: PlacementState, primitive: Primitive, node: str) -> Mapping[str, Amounts]:
    if not primitive.utilization:
        return state.free
    left = {kind: amount - primitive.utilization.get(kind, 0) for kind, amount in state.free[node].items()}
    return {**state.free, node: left}


def within_capacity(state: PlacementState, primitive: Primitive, table: Table) -> tuple[Cause, Table, str | None]:
    """Forbid the nodes that cannot hold the primitive along with all that must be with it.

    If that would be every node, it is enough to hold the primitive alone, and the roomiest node is preferred.
    """
    usable = sorted(node for node, score in table.items() if score >= 0 and node in state.cluster.available)
    joint = _joint_utilization(state, primitive)
    lacking, roomiest = _lacking(state, usable, joint), None
    if usable and len(lacking) == len(usable):
        joint, lacking = primitive.utilization, _lacking(state, usable, primitive.utilization)
        roomiest = reduce(lambda best, node: node if compare_capacity(state, node, best) < 0 else best, usable)
    kinds = " or ".join(sorted(set(concat(lacking.values()))))
    cause = Cause("capacity" if joint == primitive.utilization else "joint-capacity", kinds)
    return cause, add_on(table, dict.fromkeys(lacking, -INFINITY)), roomiest


def _lacking(state: PlacementState, nodes: list[str], needed: Amounts) -> Mapping[str, list[str]]:
    short = {node: [kind for kind in needed if needed[kind] > state.free[node].get(kind, 0)] for node in nodes}
    return {node: kinds for node, kinds in short.items() if kinds}


def _joint_utilization(state: PlacementState, primitive: Primitive) -> Amounts:
    """The sum over what is tied to the primitive and has no node yet. Of a clone, one instance counts."""
    tied: dict[str, Resource] = {}
    pending: list[Resource] = [primitive]
    while pending:
        if (resource := pending.pop()).name not in tied:
            tied[resource.name] = resource
            pending += _tied_to(state, resource)
    total: Counter[str] = Counter()
    for resource in (each for each in tied.values() if not state.is_settled(each)):
        if isinstance(resource, Primitive):
            total.update(resource.utilization)
        elif isinstance(resource, ResourceGroup):
            total.update({} if resource.colocated else resource.members[0].utilization)
        elif resource.name not in state.busy:
            for part in concat(map(primitives, resource.instances[:1])):
                total.update(part.utilization)
    return dict(total)


def _tied_to(state: PlacementState, resource: Resource) -> Iterator[Resource]:
    cluster = state.cluster
    if isinstance(resource, ResourceGroup) and resource.colocated:
        yield from resource.members
        return
    ends = [(each, each.primary) for each in cluster.primaries[resource.name]]
    for each in cluster.dependents[resource.name]:
        if not isinstance(resource, Clone) or isinstance(cluster.resources[each.dependent], Clone):
            ends.append((each, each.dependent))
    for colocation, other in ends:
        if colocation.score >= INFINITY and not (colocation.dependent_role or colocation.primary_role):
            yield cluster.resources[other]
