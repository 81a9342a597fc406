"""The engine's whole input: nodes, resources and the constraints between them."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from msgspec import Struct
from pyrsistent import pmap

from htools.clones.causes import Cause
from htools.clones.resources import Resource, Role
from htools.clones.scores import Table

Task: TypeAlias = Literal["start", "stop", "promote", "demote"]
Discovery: TypeAlias = Literal["always", "never", "exclusive"]
NodeState: TypeAlias = Literal["online", "standby", "maintenance", "shutting down", "joining", "offline"]
QuorumPolicy: TypeAlias = Literal["stop", "freeze", "demote"]
PlacementStrategy: TypeAlias = Literal["default", "utilization", "balanced", "minimal"]


class ClusterNode(Struct, frozen=True):
    """Only an `online` node takes resources. An `offline` or `joining` one cannot even act."""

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
    id: str
    resource: str
    scores: Table
    # It then bears on promotion alone.
    for_promoted: bool = False
    discovery: Discovery = "always"


class Colocation(Struct, frozen=True):
    """`dependent` with `primary`. A role of None stands for any."""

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
    """`first`, then `then`. Where there are several firsts, any one of them is enough."""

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


class CloneScenario(Struct, frozen=True):
    nodes: tuple[ClusterNode, ...]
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


# The names under which the library exports them, and pickles hold them.
Node = ClusterNode
Scenario = CloneScenario
