"""Keeping replicated VMs right: services and a cluster become a scenario, and its plan becomes changes."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from typing import Literal

from msgspec import Struct
from returns.result import Result, Success

from htools.allocator.answer import Allocator, Answer
from htools.clones.plan import Outcome, Plan, make_plan
from htools.clones.scenario import Clone, Location, Node, Order, Primitive, Scenario, bundle
from htools.clones.services.room import PROMOTED_TAG, GanetiRoom, Service, is_replica, is_running
from htools.kernel.state import add_instance
from htools.model.cluster import Cluster, in_order, networks_meant
from htools.model.instance import Instance
from htools.model.names import offer, unused_names
from htools.model.outcomes import Moves, Step
from htools.model.tags import tags_with
from htools.model.values import BadInput, collected, replace, unless

# A usable node outscores a drained one by more than stickiness, so a replica leaves a drained node if it can.
USABLE_SCORE, STICKINESS = 10, 1


class ReplicaChange(Struct, frozen=True):
    """One thing to do to a replica. `replica` is as it was before the plan or, if it is new, as it is to be made."""

    kind: Literal["demote", "shutdown", "add", "startup", "move", "promote"]
    service: Service
    replica: Instance
    steps: tuple[Step, ...] = ()

    @property
    def resyncs(self) -> bool:
        new_mirror = self.kind == "add" and self.replica.template == "drbd"
        return new_mirror or any(step.action == "replace-secondary" for step in self.steps)


class ServicePlan(Struct, frozen=True):
    before: Cluster
    plan: Plan
    # In the order in which to make them.
    changes: tuple[ReplicaChange, ...]
    answers: tuple[Answer, ...]
    # What the changes leave undone: how many replicas each service still lacks, and those still on a drained node.
    lacking: Mapping[str, int]
    on_drained: tuple[Instance, ...]


def plan_services(allocator: Allocator, services: Sequence[Service]) -> Result[ServicePlan, BadInput]:
    """Plan the changes that give each service its replicas. Each must come after those that it names in `after`."""
    cluster = allocator.state.cluster
    return Result.do(
        _service_plan(cluster, plan)
        for checked in unless(_faults(cluster, services), services)
        for connected in collected(_connected(cluster, service) for service in checked)
        for plan in _plan_with_shutdowns(_room(allocator, connected), {})
    )


def _connected(cluster: Cluster, service: Service) -> Result[Service, BadInput]:
    uuids = networks_meant(cluster, service.pattern.networks)
    named = uuids.alt(lambda fault: BadInput(f"{service.name} asks for an {fault.message}"))
    return named.map(lambda networks: replace(service, pattern=replace(service.pattern, networks=networks)))


def _room(allocator: Allocator, services: Sequence[Service]) -> GanetiRoom:
    replicas = {service.name: _replicas(allocator.state.cluster, service) for service in services}
    return GanetiRoom(allocator, {service.name: service for service in services}, replicas)


def _plan_with_shutdowns(room: GanetiRoom, stopping: Mapping[str, Outcome]) -> Result[Plan, BadInput]:
    """Plan until the shutdowns are known. They run first and free memory, so the others are then placed again."""

    def with_shutdowns(plan: Plan) -> Result[Plan, BadInput]:
        found = {outcome.instance: outcome for outcome in plan.outcomes if outcome.before and not outcome.after}
        if found.keys() <= stopping.keys():
            return Success(
                replace(plan, outcomes=tuple(stopping.get(outcome.instance, outcome) for outcome in plan.outcomes))
            )
        return _plan_with_shutdowns(room, {**found, **stopping})

    state = room.allocator.state
    for replica in (room.cluster.instances[name] for name in stopping):
        state = add_instance(state, replace(replica, status="ADMIN_down"), replica.nodes)
    after_shutdowns = replace(room, allocator=replace(room.allocator, state=state))
    return make_plan(_scenario(room, stopping), after_shutdowns).bind(with_shutdowns)


def _faults(cluster: Cluster, services: Sequence[Service]) -> Iterator[str]:
    node_tags = {tag for node in cluster.nodes.values() for tag in node.tags}
    for service in services:
        if service.group is not None and service.group not in cluster.groups:
            yield f"{service.name} asks for group {service.group}, but {offer('groups', service.group, cluster.groups)}"
        for key in service.limits:
            if key != "node" and not tags_with((f"{key}:",), node_tags):
                known = offer("keys", key, ["node", *(tag.rpartition(":")[0] for tag in node_tags if ":" in tag)])
                yield f"{service.name} has a limit per {key}, but no node has a tag that starts with {key}: ({known})"
    for instance in in_order(cluster.instances):
        owners = [service.name for service in services if service.tag in instance.tags]
        if len(owners) > 1:
            yield f"{instance.name} is tagged as a replica of both {owners[0]} and {owners[1]}"


def _replicas(cluster: Cluster, service: Service) -> dict[str, Instance]:
    """The existing replicas, then enough new ones to replace them all. The scheduler uses only as many as it needs."""
    existing = [replica for replica in cluster.instances.values() if is_replica(service, replica)]
    # By length first, so that db-10 comes after db-9.
    existing.sort(key=lambda replica: (len(replica.name), replica.name))
    taken = {name.partition(".")[0].lower() for name in (*cluster.instances, *cluster.nodes)}
    labels = unused_names(taken, f"{service.name}-")
    suffix = f".{service.dns_domain}" if service.dns_domain else ""
    tags = (service.tag, *service.pattern.tags)
    new = [replace(service.pattern, name=label + suffix, tags=tags) for label in islice(labels, service.count)]
    return {replica.name: replica for replica in (*existing, *new)}


def _scenario(room: GanetiRoom, stopping: Collection[str]) -> Scenario:
    cluster, services = room.cluster, room.services.values()
    members = in_order(cluster.nodes)
    scores = {node.name: USABLE_SCORE if node.usable else 0 for node in members}
    return Scenario(
        # Ganeti can still stop what is on an offline node, so to the scheduler that is in standby.
        nodes=tuple(Node(node.name, "standby" if node.offline else "online") for node in members),
        resources=tuple(_clone(cluster, service, room.replicas[service.name], stopping) for service in services),
        locations=tuple(Location("usable nodes", service.tag, scores) for service in services),
        orders=tuple(
            order for service in services for name in service.after for order in _orders(room.services[name], service)
        ),
        probes=False,
    )


def _clone(cluster: Cluster, service: Service, replicas: Mapping[str, Instance], stopping: Collection[str]) -> Clone:
    everywhere = frozenset(cluster.nodes)
    # Any replica may be promoted, and all are equal, so the one that is promoted stays so.
    promotion_scores = dict.fromkeys(everywhere, 0)
    parts = tuple(
        Primitive(
            replica.name,
            service.name,
            priority=_priority(cluster, replica),
            stickiness=STICKINESS,
            max_role="Stopped" if replica.name in stopping else "Promoted",
            promotion_scores=promotion_scores,
            running_on=replica.nodes[:1] if is_running(replica) else (),
            promoted=is_running(replica) and PROMOTED_TAG in replica.tags,
            known_on=everywhere,
        )
        for replica in replicas.values()
    )
    if service.is_bundle:
        return bundle(service.tag, parts, service.count, service.limits["node"], service.promoted)
    return Clone(
        service.tag,
        parts,
        total_max=service.count,
        node_max=service.limits["node"],
        unique=True,
        promotable=service.promoted > 0,
        promoted_max=service.promoted,
    )


def _priority(cluster: Cluster, replica: Instance) -> int:
    """A replica's priority: the less it takes to have it running well, the higher."""
    if not is_running(replica):
        return 1 if replica.nodes else 0
    node = cluster.nodes[replica.nodes[0]]
    return 2 + (not node.offline) + 2 * node.usable + (PROMOTED_TAG in replica.tags)


def _orders(first: Service, then: Service) -> Iterator[Order]:
    """The orders for `after`. They only sequence, so that a new replica of one service restarts none of the other."""
    order = Order(f"{then.name} after {first.name}", (first.tag,), then.tag, mandatory=False)
    yield order
    if first.promoted:
        yield replace(order, first_task="promote")


def _service_plan(before: Cluster, plan: Plan) -> ServicePlan:
    room = plan.room
    assert isinstance(room, GanetiRoom)
    outcomes = {outcome.instance: outcome for outcome in plan.outcomes}
    services = list(room.services.values())
    changes = [change for service in reversed(services) for change in _departures(room, service, outcomes)]
    changes += _quick_first(room, [change for service in services for change in _arrivals(room, service, outcomes)])
    shown = tuple(outcome for service in services for outcome in _shown_outcomes(room, service, outcomes))
    return ServicePlan(
        before=before,
        plan=replace(plan, outcomes=shown),
        changes=tuple(changes),
        answers=tuple(answered for _, answered in room.answers),
        lacking={service.name: lack for service in services if (lack := _shortfall(room, service)) > 0},
        on_drained=tuple(
            room.cluster.instances[name] for name, node in sorted(room.placed.items()) if before.nodes[node].drained
        ),
    )


def _quick_first(room: GanetiRoom, changes: Sequence[ReplicaChange]) -> list[ReplicaChange]:
    """Put migrations before resyncs, which may take hours, unless they go to a node that must be left first."""
    first: list[ReplicaChange] = []
    later: list[ReplicaChange] = []
    for change in changes:
        replica = change.replica
        # A failover starts the replica anew, so what it comes `after` must be up by then.
        waits = bool(change.service.after) and bool(replica.nodes) and room.cluster.nodes[replica.nodes[0]].offline
        yet_to_be_left = {earlier.replica.nodes[0] for earlier in later if earlier.kind == "move"}
        overtakes = change.kind == "move" and not waits and room.placed[replica.name] not in yet_to_be_left
        (later if change.resyncs or (later and not overtakes) else first).append(change)
    return first + later


def _shortfall(room: GanetiRoom, service: Service) -> int:
    return service.count - sum(name in room.placed for name in room.replicas[service.name])


def _is_promoted(outcome: Outcome) -> bool:
    return any(place.role == "Promoted" for place in outcome.after)


def _departures(room: GanetiRoom, service: Service, outcomes: Mapping[str, Outcome]) -> Iterator[ReplicaChange]:
    replicas = room.replicas[service.name].values()
    for replica in replicas:
        if PROMOTED_TAG in replica.tags and not _is_promoted(outcomes[replica.name]):
            yield ReplicaChange("demote", service, replica)
    for replica in replicas:
        if is_running(replica) and replica.name not in room.placed:
            yield ReplicaChange("shutdown", service, replica)


def _arrivals(room: GanetiRoom, service: Service, outcomes: Mapping[str, Outcome]) -> Iterator[ReplicaChange]:
    """Additions, starts, moves and promotions, in the allocator's order: one may need the room that another left."""
    replicas = room.replicas[service.name]
    for replica, answered in ((replicas[name], answered) for name, answered in room.answers if name in replicas):
        if isinstance(answered.outcome, Moves):
            yield ReplicaChange("move", service, replica, answered.outcome.moved[0].steps)
        elif replica.nodes:
            yield ReplicaChange("startup", service, replica)
        else:
            yield ReplicaChange("add", service, room.cluster.instances[replica.name])
    for replica in replicas.values():
        if _is_promoted(outcomes[replica.name]) and PROMOTED_TAG not in replica.tags:
            yield ReplicaChange("promote", service, replica)


def _shown_outcomes(room: GanetiRoom, service: Service, outcomes: Mapping[str, Outcome]) -> list[Outcome]:
    """The replicas that exist or will, and one that does not fit for each that the service is short of."""
    replicas = room.replicas[service.name]
    real = [name for name in replicas if name in room.cluster.instances]
    unplaced = [name for name in replicas if name not in room.cluster.instances]
    return [outcomes[name] for name in (*real, *unplaced[: _shortfall(room, service)])]
