"""Why a node does not take an instance."""

from typing import Literal, TypeAlias

from msgspec import Struct

from htools.model.policy import Breach
from htools.model.restriction import Role

Rule: TypeAlias = Literal[
    "policy",  # the group's instance policy
    "memory",
    "disk",
    "spindles",  # whole spindles, under exclusive storage
    "spindle-use",  # the spindle ratio
    "reserve",  # the memory that a node keeps for DRBD failovers
    "vcpus",
    "exclusion",
    "migration",
    "unmirrored",  # a secondary was asked for, but the template has none
    "unusable",  # the node is offline or drained
    "n+1",
]


class Refusal(Struct, frozen=True, omit_defaults=True):
    """`node` breaks `rule`. Sizes are in MiB, and each rule fills in the fields that it has a use for."""

    rule: Rule
    node: str
    role: Role = "primary"
    need: float = 0
    room: float = 0
    # The room is what will be left once stopped and forthcoming instances run.
    planned: bool = False
    breach: Breach | None = None
    tag: str = ""
    # The instance that is in the way, or that N+1 leaves over.
    instance: str = ""
    # The node that a migration starts from, or whose failure breaks N+1.
    source: str = ""


class Miss(Struct, frozen=True):
    """The candidates that one rule turned away: how many, and the one that came nearest."""

    count: int
    nearest: Refusal


class Loss(Struct, frozen=True):
    """If `node` fails, `instance` has nowhere to go."""

    node: str
    instance: str
