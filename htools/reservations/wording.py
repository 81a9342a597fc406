"""Text for times, occurrences and refusals, the same for every command and for `hail`."""

from collections.abc import Sequence
from functools import lru_cache

from htools.model.names import listing, offer
from htools.reservations.records import MAX_NAME_LENGTH, Hold, Refusal
from htools.reservations.schedule import local

_PLURALS = {
    "invalid_account": "accounts",
    "invalid_feature": "features",
    "invalid_group": "user groups",
    "invalid_licenses": "licences",
    "invalid_node": "nodes",
    "invalid_partition": "partitions",
    "invalid_reservation": "reservations",
    "invalid_user": "users",
    "no_default_partition": "partitions",
}
# `check` may meet one unknown name on a thousand instances, and finding the nearest is slow.
_offer = lru_cache(maxsize=16)(offer)


def time_text(instant: int, zone: str) -> str:
    return local(instant, zone).isoformat()


def _printable(name: str) -> str:
    shortened = name if len(name) <= MAX_NAME_LENGTH else f"{name[:40]}..."
    return shortened if name and name.isprintable() else ascii(shortened)


def some_of(names: Sequence[str]) -> str:
    """List names, shortened and made printable."""
    return listing(map(_printable, names))


def hold_text(hold: Hold, zone: str) -> str:
    purpose = "maintenance reservation" if "MAINT" in hold.reservation.flags else "reservation"
    start, end = (time_text(instant, zone) for instant in hold.window)
    return f"{purpose} {hold.reservation.name}, from {start} until {end}"


def refusal_text(refusal: Refusal, zone: str) -> str:
    """Format a refusal as one line that starts with its kind."""
    subject = f"{some_of(refusal.names)}: " if refusal.names else ""
    nodes = f": {some_of(refusal.nodes)}" if refusal.nodes else ""
    jobs = f" (by {some_of(refusal.jobs)})" if refusal.jobs else ""
    hold = f" ({hold_text(refusal.hold, zone)})" if refusal.hold else ""
    name, *_ = (*refusal.names, *refusal.nodes, "")
    known = "" if refusal.known is None else f"; {_offer(_PLURALS[refusal.kind], name, refusal.known)}"
    return f"{refusal.kind}: {subject}{refusal.reason}{nodes}{jobs}{hold}{known}"
