"""Why a node does not take an instance, and Ganeti's coarser names for the reasons."""

from collections.abc import Iterable
from typing import Literal, TypeAlias

from msgspec import Struct

from htools.model.policy import Breach
from htools.model.restriction import Role

# The limits that are not on a resource.
NonResourceLimit: TypeAlias = Literal[
    "policy",  # the group's instance policy
    "exclusion",
    "migration",
    "unmirrored",  # a secondary was asked for, but the template has none
    "domain",  # the secondary would fail with the primary
    "unusable",  # the node is offline or drained
    "n+1",
]


class Unit(Struct, frozen=True):
    """How to speak of a resource. `left` follows an amount that is still to be had; `{s}` is the plural's ending."""

    left: str = "{name} free"
    # Of its limit, if not the resource's own name.
    label: str = ""
    fail_mode: str = "FailMem"
    in_mib: bool = False


class NodeRefusal(Struct, frozen=True, omit_defaults=True):
    """`node` breaks `rule`. Sizes are in MiB, and each rule fills in the fields that it has a use for."""

    # A `NonResourceLimit`, or the name of a resource.
    rule: str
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
    # Only for a resource.
    unit: Unit | None = None
    # The part of `room` that only allows an exact fit.
    leeway: float = 0

    @property
    def free(self) -> float:
        """The room as a report gives it."""
        return round(self.room - self.leeway, 3)


class FailStats(Struct, frozen=True):
    """The candidates that one rule turned away: how many, and the one that came nearest."""

    count: int
    nearest: NodeRefusal


class Loss(Struct, frozen=True):
    """If the failure domain whose first node is `node` fails, `instance` has nowhere to go."""

    node: str
    instance: str
    # The search for an order of failovers gave up, so one may yet exist.
    gave_up: bool = False


# In the order in which Ganeti lists them.
FAIL_MODES = ("FailMem", "FailDisk", "FailCPU", "FailN1", "FailTags", "FailMig", "FailDiskCount", "FailSpindles")
MODE_OF: dict[str, str] = {
    "memory": "FailMem",
    "disk-size": "FailDisk",
    "template": "FailDisk",
    "unmirrored": "FailDisk",
    "vcpus": "FailCPU",
    "n+1": "FailN1",
    "domain": "FailN1",
    "exclusion": "FailTags",
    "migration": "FailMig",
    "unusable": "FailMig",
    "disk-count": "FailDiskCount",
    "spindles": "FailSpindles",
}


def fail_mode(refusal: NodeRefusal) -> str:
    if refusal.unit:
        return refusal.unit.fail_mode
    if (refusal.rule, refusal.role) == ("unusable", "secondary"):
        # Ganeti has no mode for a secondary that nothing could fail over to.
        return "FailN1"
    return MODE_OF[refusal.breach.measure if refusal.breach else refusal.rule]


def failure_counts(fail_stats: Iterable[FailStats]) -> dict[str, int]:
    """How many candidates each mode turned away."""
    counts = dict.fromkeys(FAIL_MODES, 0)
    for stats in fail_stats:
        counts[fail_mode(stats.nearest)] += stats.count
    return counts
