"""Something that is wrong with a cluster as it stands."""

from typing import Literal, TypeAlias

from msgspec import Struct

from htools.model.refusals import FailStats
from htools.model.restriction import Reason

Severity: TypeAlias = Literal["critical", "warning"]

# It is critical if instances are down, or would stay down after a node's failure.
SEVERITY: dict[str, Severity] = {
    "offline": "critical",
    "n+1": "critical",
    "stranded": "critical",
    "reserve": "critical",
    "mirror": "critical",
    "resync": "warning",
    "wrong-node": "warning",
    "lone-node": "warning",
    "pinned": "warning",
    "overcommit": "warning",
    "exclusion": "warning",
    "rule": "warning",
    "tag": "warning",
    "outsiders": "warning",
    "reservations": "warning",
}


class Violation(Struct, frozen=True, kw_only=True):
    """`nodes` and `instances` are its subjects. A text as `reason` is a whole sentence."""

    kind: str
    nodes: tuple[str, ...] = ()
    instances: tuple[str, ...] = ()
    # By how much it is broken, in instances or in the unit of its resource.
    size: float = 1
    reason: Reason | str = ""
    tag: str = ""
    # The limits in question, with their numbers.
    fail_stats: tuple[FailStats, ...] = ()
    # The search for an order of failovers gave up, so one may yet exist.
    gave_up: bool = False

    @property
    def is_intended(self) -> bool:
        """Whether the operator asked for it. It is listed, but fails neither `check` nor `repair`."""
        return self.kind == "pinned"

    @property
    def severity(self) -> Severity:
        return SEVERITY.get(self.kind, "warning")
