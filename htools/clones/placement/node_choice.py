"""Choose a primitive's node by score and by utilization, and record why."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cmp_to_key, partial, reduce
from typing import TypeAlias

from msgspec import Struct
from returns.pipeline import is_successful
from toolz import concat, unique

from htools.clones.placement.state import Assignment, PlacementState
from htools.clones.scenario import Cause, Clone, Group, Primitive, Resource, current_node, primitives
from htools.clones.scores import INFINITY, NodeScores, add_on, allows
from htools.clones.working_set import WorkingSet
from htools.model.values import replace

# A primitive's table after each thing that changed it. The last one decides; the others explain.
Trail: TypeAlias = Sequence[tuple[Cause, NodeScores]]

Amounts: TypeAlias = Mapping[str, int]


class AssignOptions(Struct, frozen=True):
    """A clone's options for one attempt to assign an instance."""

    preferred: str | None = None
    # The limit by which the clone has closed nodes that nothing else forbids.
    limit: Cause = Cause("opt-in")


NO_OPTIONS = AssignOptions()


def choose_node(state: PlacementState, primitive: Primitive, trail: Trail, preferred: str | None) -> PlacementState:
    """Assign a primitive to the best-scoring node that has room, or stop it."""
    table = trail[-1][1]
    state = state.with_table(primitive, table)
    current = current_node(primitive)
    if not primitive.managed:
        role = "Promoted" if primitive.promoted else state.cluster.running_role(primitive) if current else "Stopped"
        return _record(state, primitive, Assignment(current, role, table.get(current or "", 0), (Cause("unmanaged"),)))

    usable = {node: score for node, score in table.items() if score >= 0 and node in state.cluster.available}
    refusals: list[Cause] = []
    for candidates in _tiers(state, primitive, usable, preferred):
        taken = state.room.take(primitive, candidates)
        if is_successful(taken):
            node, room = taken.unwrap()
            reasons = (
                _why_here(node, current, usable),
                *_why_no_better(state.cluster, primitive, trail, node, refusals),
            )
            chosen = Assignment(node, state.cluster.running_role(primitive), usable[node], reasons)
            return _record(replace(state, room=room), primitive, chosen)
        refusals.append(taken.failure())
    return _record(
        state, primitive, Assignment(None, "Stopped", 0, _why_nowhere(state.cluster, primitive, trail, refusals))
    )


def _record(state: PlacementState, primitive: Primitive, chosen: Assignment) -> PlacementState:
    state = replace(state, assignments=state.assignments.set(primitive.name, chosen))
    if chosen.node is None:
        return state
    load = {**state.load, chosen.node: state.load[chosen.node] + 1}
    return replace(state, load=load, free=_after_taking(state, primitive, chosen.node))


def ranked_nodes(state: PlacementState, nodes: Iterable[str], current: str | None) -> list[str]:
    """Nodes of equal score, in the order that the placement strategy gives them."""
    strategy = state.cluster.scenario.placement_strategy
    if strategy == "minimal":
        return sorted(nodes)
    ranked = [node for _, _, node in sorted([(state.load[node], node != current, node) for node in nodes])]
    return sorted(ranked, key=cmp_to_key(partial(_compare_capacity, state))) if strategy == "balanced" else ranked


def _tiers(
    state: PlacementState, primitive: Primitive, usable: NodeScores, preferred: str | None
) -> Iterator[Sequence[str]]:
    """The usable nodes, best first, in sets between which only the room can decide."""
    current = current_node(primitive)
    parent = state.cluster.parents.get(primitive.name)
    is_sticky = not (isinstance(parent, Clone) and parent.unique)
    for position, score in enumerate(sorted(set(usable.values()), reverse=True)):
        if preferred and position == 0 and usable.get(preferred) == score:
            yield (preferred,)
        if current and is_sticky and score > 0 and usable.get(current) == score:
            yield (current,)
        yield ranked_nodes(state, [node for node, own in usable.items() if own == score], current)


def _why_here(node: str, current: str | None, usable: NodeScores) -> Cause:
    score = usable[node]
    if node == current:
        return Cause("current", number=score)
    if len(usable) == 1:
        return Cause("only-node", number=score)
    return Cause("tie" if list(usable.values()).count(score) > 1 else "best-score", number=score)


def _why_no_better(
    cluster: WorkingSet, primitive: Primitive, trail: Trail, chosen: str, refusals: Sequence[Cause]
) -> Sequence[Cause]:
    """Why a running primitive leaves its node, or stays although another scores higher."""
    current, table = current_node(primitive), trail[-1][1]
    if current is None:
        return ()
    if refusals and current in cluster.available and table.get(current, -1) >= table[chosen]:
        return refusals[:1]
    return () if current == chosen else (_why_not(cluster, primitive, trail, current),)


def _why_nowhere(
    cluster: WorkingSet, primitive: Primitive, trail: Trail, refusals: Sequence[Cause]
) -> tuple[Cause, ...]:
    if primitive.orphan or primitive.max_role == "Stopped":
        return (Cause("orphan" if primitive.orphan else "target-role"),)
    # What the room has against the best nodes says more than the rules against all the others.
    nodes = [*primitive.running_on, *(() if refusals else cluster.nodes)]
    causes = (_why_not(cluster, primitive, trail, node) for node in nodes)
    # A usable node outscores nothing here: the room refused it.
    against = [*(cause for cause in causes if cause.kind != "outscored"), *refusals]
    return tuple(unique(against, key=lambda cause: (cause.kind, cause.subject))) or (Cause("nowhere", primitive.name),)


def _why_not(cluster: WorkingSet, primitive: Primitive, trail: Trail, node: str) -> Cause:
    if node not in cluster.available:
        return cluster.unavailability(node)
    if allows(trail[-1][1], node):
        return Cause("outscored", number=trail[-1][1][node], node=node)
    if not allows(trail[0][1], node):
        bans = [location for location in cluster.locations[primitive.name] if location.scores.get(node, 0) < 0]
        if ban := min(
            (location for location in bans if not location.for_promoted), key=lambda it: it.scores[node], default=None
        ):
            return Cause("location", ban.id, ban.scores[node], node)
        if node not in trail[0][1]:
            return Cause("opt-in")
    return next(cause for cause, table in trail if not allows(table, node))


def _compare_capacity(state: PlacementState, left: str, right: str) -> int:
    """Compare two nodes: negative if the left one has more free of more kinds of capacity."""
    mine, theirs = state.free[left], state.free[right]
    differences = (theirs.get(kind, 0) - mine.get(kind, 0) for kind in {*mine, *theirs})
    return sum((difference > 0) - (difference < 0) for difference in differences)


def _after_taking(state: PlacementState, primitive: Primitive, node: str) -> Mapping[str, Amounts]:
    if not primitive.utilization:
        return state.free
    left = {kind: amount - primitive.utilization.get(kind, 0) for kind, amount in state.free[node].items()}
    return {**state.free, node: left}


def within_capacity(
    state: PlacementState, primitive: Primitive, table: NodeScores
) -> tuple[Cause, NodeScores, str | None]:
    """Forbid the nodes that cannot hold the primitive along with all that must be with it.

    If that would be every node, it is enough to hold the primitive alone, and the roomiest node is preferred.
    """
    usable = sorted(node for node, score in table.items() if score >= 0 and node in state.cluster.available)
    joint = _joint_utilization(state, primitive)
    lacking, roomiest = _lacking(state, usable, joint), None
    if usable and len(lacking) == len(usable):
        joint, lacking = primitive.utilization, _lacking(state, usable, primitive.utilization)
        roomiest = reduce(lambda best, node: node if _compare_capacity(state, node, best) < 0 else best, usable)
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
    for resource in (other for other in tied.values() if not state.is_assigned(other)):
        if isinstance(resource, Primitive):
            total.update(resource.utilization)
        elif isinstance(resource, Group):
            total.update({} if resource.colocated else resource.members[0].utilization)
        elif resource.name not in state.assigning:
            for part in concat(map(primitives, resource.instances[:1])):
                total.update(part.utilization)
    return dict(total)


def _tied_to(state: PlacementState, resource: Resource) -> Iterator[Resource]:
    cluster = state.cluster
    if isinstance(resource, Group) and resource.colocated:
        yield from resource.members
        return
    ends = [(colocation, colocation.primary) for colocation in cluster.primaries[resource.name]]
    for colocation in cluster.dependents[resource.name]:
        if not isinstance(resource, Clone) or isinstance(cluster.resources[colocation.dependent], Clone):
            ends.append((colocation, colocation.dependent))
    for colocation, other in ends:
        if colocation.score >= INFINITY and not (colocation.dependent_role or colocation.primary_role):
            yield cluster.resources[other]
