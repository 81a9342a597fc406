"""Services, and a Ganeti cluster as the scheduler's `Room`: the allocator says where a replica fits."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from msgspec import Struct
from pyrsistent import PMap, pmap
from returns.curry import partial
from returns.result import Failure, Result, Success
from toolz import frequencies

from htools.allocator.answer import Allocator, Answer, answer
from htools.clones.placement.state import Room
from htools.clones.scenario import Cause, Primitive
from htools.kernel.state import remove_instance
from htools.model.cluster import Cluster, home_group
from htools.model.instance import Instance
from htools.model.options import narrowed
from htools.model.outcomes import Denied, GroupResults, Moves, NoFit, Stuck
from htools.model.requests import Allocate, EvacMode, Evacuate
from htools.model.restriction import ROLES, Restriction, bearing_on
from htools.model.status import is_admin_offline, may_run, why_primary_cannot_move
from htools.model.values import replace
from htools.rules.affinity import domains_of
from htools.rules.tags import CLONE

PROMOTED_TAG = "htools:role:promoted"


class Service(Struct, frozen=True, kw_only=True):
    """A replicated service, as an operator asks for it."""

    name: str
    count: int
    # The most replicas for each `node`, and for each value of any other node tag prefix, such as `rack`.
    limits: Mapping[str, int]
    promoted: int = 0
    # The services that must be up first.
    after: tuple[str, ...] = ()
    is_bundle: bool = False
    # What a new replica is made from. Its name and its clone tag are still to be given.
    pattern: Instance
    os: str
    group: str | None = None
    dns_domain: str | None = None

    @property
    def tag(self) -> str:
        return f"{CLONE.head}:{self.name}"


def is_replica(service: Service, instance: Instance) -> bool:
    """Whether an instance is a replica. One that is marked offline, or forthcoming, cannot start and does not count."""
    return service.tag in instance.tags and not is_admin_offline(instance) and not instance.forthcoming


class LimitReached(Struct, frozen=True):
    """A running replica's domain already has all the replicas that it may."""

    domain: str
    limit: int


class Waiting(Struct, frozen=True):
    """No replica of a service that must be up first can run."""

    service: str


class StoppedElsewhere(Struct, frozen=True):
    """A stopped replica starts where it is or not at all, and this node of its own is not on offer."""

    node: str


Obstacle: TypeAlias = LimitReached | Waiting | StoppedElsewhere | GroupResults | Stuck | Denied


class GanetiRoom(Struct, frozen=True):
    """The cluster, with the replicas that are placed so far."""

    allocator: Allocator
    services: Mapping[str, Service]
    # By service, every replica that there is or may be. A new one has no nodes.
    replicas: Mapping[str, Mapping[str, Instance]]
    # The primary of each replica that is to run.
    placed: PMap[str, str] = pmap()
    # The allocator's answers for those that are created, started or moved, in the order in which each made room.
    answers: tuple[tuple[str, Answer], ...] = ()

    def take(self, primitive: Primitive, nodes: Sequence[str]) -> Result[tuple[str, Room], Cause]:
        service = self.services[primitive.resource]
        replica = self.replicas[service.name][primitive.name]
        taken = _take(self, service, replica, frozenset(nodes))
        return taken.map(partial(_record_node, replica.name)).alt(lambda obstacle: Cause("no-room", detail=obstacle))

    @property
    def cluster(self) -> Cluster:
        return self.allocator.state.cluster


def is_running(replica: Instance) -> bool:
    return bool(replica.nodes) and may_run(replica)


def _record_node(name: str, room: GanetiRoom) -> tuple[str, Room]:
    node = room.cluster.instances[name].nodes[0]
    return node, replace(room, placed=room.placed.set(name, node))


def _take(
    room: GanetiRoom, service: Service, replica: Instance, offered: frozenset[str]
) -> Result[GanetiRoom, Obstacle]:
    hosts = _hosts(room, service)
    if is_running(replica) and replica.nodes[0] in offered:
        reached = _full_nodes(room.cluster, service, hosts).get(replica.nodes[0])
        return Failure(reached) if reached else Success(room)
    if is_running(replica):
        # It must not take the place of a replica whose turn is still to come.
        found = _move(_restricted(room, service, offered, hosts + _nodes_of_unplaced(room, service, replica)), replica)
    elif missing := [name for name in service.after if not _hosts(room, room.services[name])]:
        return Failure(Waiting(missing[0]))
    elif not replica.nodes:
        found = _allocate(
            _restricted(room, service, offered, hosts), Allocate(replica, replica.node_count, service.group)
        )
    elif replica.nodes[0] in offered and all(room.cluster.nodes[name].usable for name in replica.nodes):
        found = _fit_in_place(_restricted(room, service, offered, hosts), replace(replica, status="running"))
    else:
        unusable = (name for name in replica.nodes if not room.cluster.nodes[name].usable)
        return Failure(StoppedElsewhere(next(unusable, replica.nodes[0])))
    return found.map(partial(_carry_out, room, replica.name))


def _carry_out(room: GanetiRoom, name: str, answered: Answer) -> GanetiRoom:
    allocator = replace(room.allocator, state=answered.after)
    return replace(room, allocator=allocator, answers=(*room.answers, (name, answered)))


def _hosts(room: GanetiRoom, service: Service) -> list[str]:
    return [room.placed[name] for name in room.replicas[service.name] if name in room.placed]


def _nodes_of_unplaced(room: GanetiRoom, service: Service, mover: Instance) -> list[str]:
    """The nodes of the other running replicas that may yet stay where they are."""
    waiting = (name for name in room.replicas[service.name] if name != mover.name and name not in room.placed)
    others = (room.cluster.instances[name] for name in waiting if name in room.cluster.instances)
    return [other.nodes[0] for other in others if is_running(other) and room.cluster.nodes[other.nodes[0]].usable]


def _full_nodes(cluster: Cluster, service: Service, hosts: Sequence[str]) -> dict[str, LimitReached]:
    """The nodes that can take no more of the service, with replicas on `hosts`."""
    full_nodes = {}
    for key, limit in service.limits.items():
        counts = frequencies(domain for host in hosts for domain in domains_of(cluster.nodes[host], key))
        full = {domain for domain, count in counts.items() if count >= limit}
        for node in cluster.nodes.values() if full else ():
            if shared := full & domains_of(node, key):
                full_nodes[node.name] = LimitReached(min(shared), limit)
    return full_nodes


def _restricted(room: GanetiRoom, service: Service, offered: frozenset[str], hosts: Sequence[str]) -> Allocator:
    full_nodes = frozenset(_full_nodes(room.cluster, service, hosts))
    limits = " and ".join(f"{limit} a {key}" for key, limit in service.limits.items())
    usable = frozenset(name for name, node in room.cluster.nodes.items() if node.usable)
    return _with_closed(
        room.allocator,
        Restriction(full_nodes, f"{service.name} may have only {limits}", ("primary",)),
        Restriction(usable - offered - full_nodes, f"kept for other replicas of {service.name}", ("primary",)),
    )


def _with_closed(allocator: Allocator, *restrictions: Restriction) -> Allocator:
    return replace(allocator, options=narrowed(allocator.options, *restrictions))


def _allocate(allocator: Allocator, request: Allocate | Evacuate) -> Result[Answer, Obstacle]:
    answered = answer(allocator, request)
    outcome = answered.outcome
    if isinstance(outcome, GroupResults | Denied):
        return Failure(outcome)
    return Failure(outcome.stuck[0]) if isinstance(outcome, Moves) and outcome.stuck else Success(answered)


def _fit_in_place(allocator: Allocator, replica: Instance) -> Result[Answer, Obstacle]:
    """Whether the allocator would put the replica on the very nodes that it has, if it were new."""
    cluster = allocator.state.cluster
    roles = zip(ROLES, replica.nodes, strict=False)
    others = (
        Restriction(frozenset(cluster.nodes) - {node}, f"{replica.name} is not there", (role,)) for role, node in roles
    )
    emptied = replace(allocator, state=remove_instance(allocator.state, replica.name))
    request = Allocate(replace(replica, nodes=()), len(replica.nodes), home_group(cluster, replica))
    return _allocate(_with_closed(emptied, *others), request).alt(partial(_about_own_nodes, replica))


def _about_own_nodes(replica: Instance, obstacle: Obstacle) -> Obstacle:
    """Drop from a refusal the other nodes, which were closed only to test the replica's own."""

    def on_own(no_fit: NoFit) -> NoFit:
        return replace(no_fit, closed=bearing_on(no_fit.closed, primary=replica.nodes[:1], secondary=replica.nodes[1:]))

    if not isinstance(obstacle, GroupResults):
        return obstacle
    return replace(obstacle, results=tuple(result.alt(on_own) for result in obstacle.results))


def _move(allocator: Allocator, replica: Instance) -> Result[Answer, Obstacle]:
    """Move a replica, by a migration if that will do. Failing that, a DRBD replica has its disks moved as well."""
    # `auto_balance` does not hold a replica: its service says where it belongs.
    if why_primary_cannot_move(allocator.state.cluster, loose := replace(replica, auto_balance=True)):
        return Failure(Stuck(loose, "pinned"))
    moved = _evacuate(allocator, replica, "primary-only")
    return moved.lash(lambda _: _evacuate(allocator, replica, "all")) if replica.template == "drbd" else moved


def _evacuate(allocator: Allocator, replica: Instance, mode: EvacMode) -> Result[Answer, Obstacle]:
    moved = _allocate(allocator, Evacuate((replica.name,), mode))
    if allocator.state.cluster.nodes[replica.nodes[0]].offline:
        return moved
    # An evacuation is for emergencies, and bends limits. A replica that is still serving has to keep them all.
    return Result.do(
        answered
        for answered in moved
        for _ in _fit_in_place(replace(allocator, state=answered.after), answered.after.cluster.instances[replica.name])
    )
