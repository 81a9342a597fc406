"""The state of an assignment under way. It is a value, so a tentative step is undone by dropping its result."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from msgspec import Struct
from pyrsistent import PMap, pmap
from returns.result import Result, Success

from htools.clones.scenario import Cause, Instance, Location, Primitive, Resource, Role, primitives
from htools.clones.scores import INFINITY, NodeScores, add
from htools.clones.working_set import WorkingSet
from htools.model.values import replace


class Room(Protocol):
    """Whatever limits a node beyond scores, such as its memory."""

    def take(self, primitive: Primitive, nodes: Sequence[str]) -> Result[tuple[str, "Room"], Cause]:
        """One of these equally scored nodes, which come in the scheduler's order, and the room that is then left."""


class Unlimited(Struct, frozen=True):
    """A room with no limits, which takes the first node offered."""

    def take(self, primitive: Primitive, nodes: Sequence[str]) -> Result[tuple[str, Room], Cause]:
        return Success((nodes[0], self))


class Assignment(Struct, frozen=True):
    """What has been decided for a primitive. With no node it is stopped."""

    node: str | None
    role: Role
    score: int
    reasons: tuple[Cause, ...]


class PlacementState(Struct, frozen=True):
    """Every resource's node scores, and the assignments made so far."""

    cluster: WorkingSet
    tables: PMap[str, NodeScores]
    room: Room
    # How many primitives each node has been given.
    load: Mapping[str, int]
    # What they have left of each node's capacity.
    free: Mapping[str, Mapping[str, int]]
    # The top-level resources, in the order in which they are assigned.
    assign_order: Sequence[Resource] = ()
    assignments: PMap[str, Assignment] = pmap()
    # The children of each finished group or clone, in their final order.
    sorted_children: PMap[str, Sequence[Instance]] = pmap()
    # For each finished clone, the instances that a dependent can follow, in the same order and with their assignments.
    followable: PMap[str, Sequence[tuple[Instance, Assignment | None]]] = pmap()
    # For each finished clone, the assignments that a colocation short of mandatory follows one by one.
    followed: PMap[str, Sequence[Assignment]] = pmap()
    # Those being assigned, where a loop of colocations ends.
    assigning: frozenset[str] = frozenset()

    def is_assigned(self, resource: Resource) -> bool:
        return resource.name in (self.assignments if isinstance(resource, Primitive) else self.sorted_children)

    def assignment_of(self, instance: Instance) -> Assignment | None:
        """The assignment of the first part that has a node."""
        decided = (self.assignments.get(part.name) for part in primitives(instance))
        return next((assigned for assigned in decided if assigned and assigned.node), None)

    def node_of(self, instance: Instance) -> str | None:
        assigned = self.assignment_of(instance)
        return assigned.node if assigned else None

    def with_table(self, resource: Resource, table: NodeScores) -> "PlacementState":
        return replace(self, tables=self.tables.set(resource.name, table))


def initial_state(room: Room, cluster: WorkingSet) -> PlacementState:
    """Score every node for every resource, by locations and stickiness."""
    blank = {} if cluster.scenario.opt_in else dict.fromkeys(cluster.nodes, 0)
    located: dict[str, NodeScores] = {}
    for name, locations in cluster.locations.items():
        parent = cluster.parents.get(name)
        is_like_parent = parent is not None and locations == cluster.locations[parent.name]
        located[name] = located[parent.name] if parent and is_like_parent else with_locations(blank, locations)
    tables = {name: _with_stickiness(table, cluster.resources[name]) for name, table in located.items()}
    free = {name: node.capacity for name, node in cluster.nodes.items()}
    return PlacementState(cluster, pmap(tables), room, dict.fromkeys(cluster.nodes, 0), free)


def exclusive_nodes(locations: Sequence[Location]) -> set[str] | None:
    """The only nodes on which the resource may be looked for, if any location says so."""
    marked = [location for location in locations if location.discovery == "exclusive"]
    return {node for location in marked for node in location.scores} if marked else None


def with_locations(blank: NodeScores, locations: Sequence[Location]) -> NodeScores:
    table = dict(blank)
    for location in locations:
        if not location.for_promoted:
            table |= {node: add(table.get(node, 0), score) for node, score in location.scores.items()}
    only = exclusive_nodes(locations)
    return table if only is None else {node: score for node, score in table.items() if node in only}


def _with_stickiness(table: NodeScores, resource: Resource) -> NodeScores:
    if not isinstance(resource, Primitive) or not resource.running_on:
        return table
    if not resource.managed:
        return {**table, **{node: add(table.get(node, 0), INFINITY) for node in resource.running_on}}
    node, *others = resource.running_on
    if others or resource.stickiness <= 0 or node not in table:
        return table
    return {**table, node: add(table[node], resource.stickiness)}
