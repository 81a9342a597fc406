"""The engine's whole input: nodes, resources and the constraints between them."""

from typing import Literal, TypeAlias

from msgspec import Struct

from htools.clones.resources import Resource, Role
from htools.clones.scores import Table

Task: TypeAlias = Literal["start", "stop", "promote", "demote"]
Discovery: TypeAlias = Literal["always", "never", "exclusive"]
NodeState: TypeAlias = Literal["online", "standby", "maintenance", "shutting down", "joining", "offline"]


class ClusterNode(Struct, frozen=True):
    """Only an `online` node takes resources. An `offline` or `joining` one cannot even act."""

    name: str
    state: NodeState = "online"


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
    without_quorum: Literal["stop", "freeze"] | None = None


# The names under which the library exports them, and pickles hold them.
Node = ClusterNode
Scenario = CloneScenario
