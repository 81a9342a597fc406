"""The scheduler's input: nodes, resources with their present state, and constraints; and the reasons that it gives."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, TypeAlias

from msgspec import Struct
from pyrsistent import pmap
from toolz import concat

from htools.clones.scores import NodeScores
from htools.model.values import replace

Kind: TypeAlias = Literal[
    # For a node.
    "current",
    "only-node",
    "best-score",
    "tie",
    "unmanaged",
    # Against one.
    "outscored",
    "unavailable",
    "location",
    "opt-in",
    "colocation",
    "dependent",
    "total-max",
    "node-max",
    "orphan",
    "target-role",
    "no-room",
    "capacity",
    "joint-capacity",
    # For a role.
    "rank",
    "promoted-later",
    # For or against an action.
    "placement",
    "failure",
    "parameters",
    "multiple-active",
    "unknown-state",
    "order",
    "group",
    "no-partner",
    "too-few",
    "no-quorum",
    "unprobed",
    "blocked",
    "nowhere",
    "loop",
    "pending",
    "migration",
    "no-migration",
    "aborted-migration",
    "dangling",
    "unfenced",
    "fenced",
    # For or against fencing a node, or unfencing it.
    "unseen",
    "lost",
    "controller-lost",
    "rejected",
    "terminate",
    "pending-timeout",
    "failed-action",
    "still-active",
    "never-unfenced",
    "device-changed",
    "no-device",
    "nothing-managed",
]


class Cause(Struct, frozen=True):
    """Why a resource is where it is, why an action is needed, or why one cannot run.

    `subject` is the constraint, resource or node state that the kind speaks of; `number` is a score or a limit.
    """

    kind: Kind
    subject: str = ""
    number: int = 0
    node: str = ""
    # What a `Room` has to say about its refusal. The scheduler only passes it on.
    detail: object = None


Role: TypeAlias = Literal["Stopped", "Started", "Unpromoted", "Promoted"]


class Primitive(Struct, frozen=True):
    """One thing that an agent runs. In a clone, `name` is that of the copy (`db:0`) and `resource` is shared (`db`)."""

    name: str
    resource: str
    priority: int = 0
    stickiness: int = 0
    # The highest role that it may take.
    max_role: Role = "Promoted"
    # Whether the member before it in a group moves for its sake.
    critical: bool = True
    managed: bool = True
    needs_quorum: bool = True
    promotion_scores: NodeScores = pmap()

    running_on: tuple[str, ...] = ()
    promoted: bool = False
    # The nodes on which its state is known, so that they need no probe.
    known_on: frozenset[str] = frozenset()
    failed: bool = False
    # What a failure, or a change of its parameters, calls for. A blocked resource waits for an operator.
    # `start` is for one that only a failed migration may have left on its node: it is started with no stop.
    recovery: Literal["restart", "demote", "reload", "block", "start"] | None = None
    # It runs, but the configuration has no place for it.
    orphan: bool = False

    # Whether it waits until every unclean node is fenced, and until its own node is unfenced.
    needs_fencing: bool = True
    needs_unfencing: bool = False
    is_fence_device: bool = False
    # What it takes of a node's capacity.
    utilization: Mapping[str, int] = pmap()
    allow_migrate: bool = False
    # The target of a live migration that is half done. It runs on both nodes, and the source comes first.
    migrating_to: str | None = None
    # The nodes that it has migrated away from, and where a stop must still clean up.
    dangling_on: tuple[str, ...] = ()
    start_pending: bool = False


class Group(Struct, frozen=True):
    """Primitives that start in order and run on one node, unless `ordered` or `colocated` is off."""

    name: str
    resource: str
    members: tuple[Primitive, ...]
    priority: int = 0
    stickiness: int = 0
    ordered: bool = True
    colocated: bool = True


Instance: TypeAlias = Primitive | Group


class Clone(Struct, frozen=True):
    """A resource that runs as several `instances`, which are in the order of their numbers, orphans last."""

    name: str
    instances: tuple[Instance, ...]
    total_max: int
    node_max: int = 1
    # How many instances must be able to run before anything that is ordered after the clone may.
    total_min: int = 0
    unique: bool = False
    promotable: bool = False
    promoted_max: int = 1
    promoted_node_max: int = 1
    notify: bool = False
    ordered: bool = False
    interleave: bool = False
    priority: int = 0
    stickiness: int = 0
    managed: bool = True
    is_bundle: bool = False

    @property
    def resource(self) -> str:
        return self.name


Resource: TypeAlias = Primitive | Group | Clone


def children(resource: Resource) -> tuple[Instance, ...]:
    if isinstance(resource, Primitive):
        return ()
    return resource.members if isinstance(resource, Group) else resource.instances


def family(resource: Resource) -> Iterator[Resource]:
    """The resource and everything inside it."""
    yield resource
    for child in children(resource):
        yield from family(child)


def primitives(resource: Resource) -> tuple[Primitive, ...]:
    return (resource,) if isinstance(resource, Primitive) else tuple(concat(map(primitives, children(resource))))


def active_nodes(resource: Resource) -> tuple[str, ...]:
    if isinstance(resource, Primitive):
        return resource.running_on
    return tuple(dict.fromkeys(node for part in primitives(resource) for node in part.running_on))


def current_node(instance: Instance) -> str | None:
    return next(iter(active_nodes(instance)), None)


def has_failed(instance: Instance) -> bool:
    return any(part.failed for part in primitives(instance))


def is_blocked(resource: Resource) -> bool:
    return any(part.recovery == "block" for part in primitives(resource))


def is_orphan(instance: Instance) -> bool:
    return any(part.orphan for part in primitives(instance))


def numbered(template: Instance, number: int, orphan: bool = False) -> Instance:
    """The copy of a primitive or group that has this number in a clone."""

    def copy(part: Primitive) -> Primitive:
        return replace(part, name=f"{part.resource}:{number}", orphan=orphan)

    if isinstance(template, Primitive):
        return copy(template)
    return replace(template, name=f"{template.resource}:{number}", members=tuple(map(copy, template.members)))


def bundle(name: str, replicas: Sequence[Primitive], count: int, per_host: int = 1, promoted_max: int = 0) -> Clone:
    """Make a clone of the given replicas: `count` of them run, at most `per_host` on a node."""
    return Clone(
        name,
        tuple(replicas),
        total_max=count,
        node_max=per_host,
        unique=per_host > 1,
        promotable=promoted_max > 0,
        promoted_max=promoted_max,
        is_bundle=True,
    )


def representative(resource: Resource) -> Resource:
    """The resource whose scores stand for this one: of a group, its first member, on which the others depend."""
    return resource.members[0] if isinstance(resource, Group) else resource


Task: TypeAlias = Literal["start", "stop", "promote", "demote"]
Discovery: TypeAlias = Literal["always", "never", "exclusive"]
NodeState: TypeAlias = Literal["online", "standby", "maintenance", "shutting down", "joining", "offline"]
QuorumPolicy: TypeAlias = Literal["stop", "freeze", "demote"]
PlacementStrategy: TypeAlias = Literal["default", "utilization", "balanced", "minimal"]


class Node(Struct, frozen=True):
    """A cluster node. Only an `online` node takes resources. An `offline` or `joining` one cannot even act."""

    name: str
    state: NodeState = "online"
    # Why it must be fenced, if it must. It then takes no resources and cannot act, whatever its state.
    unclean: Cause | None = None
    # Why it must be unfenced, if it must.
    unfence: Cause | None = None
    is_dc: bool = False
    capacity: Mapping[str, int] = pmap()
    attributes: Mapping[str, str] = pmap()
    # Whether it is unfenced even if nothing on it waits for that.
    unfence_anyway: bool = False


class Location(Struct, frozen=True):
    """A location constraint: a resource's score on each of some nodes."""

    id: str
    resource: str
    scores: NodeScores
    # It then bears on promotion alone.
    for_promoted: bool = False
    discovery: Discovery = "always"


class Colocation(Struct, frozen=True):
    """A colocation constraint: `dependent` with `primary`. A role of None stands for any."""

    id: str
    dependent: str
    primary: str
    score: int
    dependent_role: Role | None = None
    primary_role: Role | None = None
    # Whether a running primary moves for the dependent's sake.
    influence: bool = True
    # Nodes with the same value of this attribute count as one place.
    node_attribute: str | None = None


class Order(Struct, frozen=True):
    """An order constraint: `first`, then `then`. Where there are several firsts, any one of them is enough."""

    id: str
    first: tuple[str, ...]
    then: str
    first_task: Task = "start"
    then_task: Task = "start"
    mandatory: bool = True
    symmetrical: bool = True
    # If false, one instance of a first clone is enough, and its other instances restart nothing.
    require_all: bool = True


class Fencing(Struct, frozen=True):
    """How a cluster that has fencing enabled goes about it."""

    action: Literal["reboot", "off"] = "reboot"
    has_device: bool = True
    concurrent: bool = True


class Scenario(Struct, frozen=True):
    """The scheduler's whole input."""

    nodes: tuple[Node, ...]
    resources: tuple[Resource, ...]
    locations: tuple[Location, ...] = ()
    colocations: tuple[Colocation, ...] = ()
    orders: tuple[Order, ...] = ()
    # A resource may then run only where a location names it.
    opt_in: bool = False
    probes: bool = True
    # What the loss of quorum calls for, if it is lost.
    without_quorum: QuorumPolicy | None = None
    fencing: Fencing | None = None
    placement_strategy: PlacementStrategy = "default"
