"""Pacemaker's clone logic, as pure functions from a `Scenario` to a `Plan`.

Call `make_plan`. Its `placement` gives each resource a node and a role, and `actions` turns that into a graph.
"""

from htools.clones.plan import Plan, make_plan
from htools.clones.scenario import (
    Clone,
    Colocation,
    Group,
    Location,
    Node,
    Order,
    Primitive,
    Scenario,
    bundle,
    numbered,
)
from htools.clones.scores import INFINITY

__all__ = [
    "INFINITY",
    "Clone",
    "Colocation",
    "Group",
    "Location",
    "Node",
    "Order",
    "Plan",
    "Primitive",
    "Scenario",
    "bundle",
    "make_plan",
    "numbered",
]
