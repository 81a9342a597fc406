"""Accounting events. They are values, returned with the change that caused them."""

from typing import Any, Literal, TypeAlias

from msgspec import Struct

from htools.model.values import replace
from htools.reservations.book import Book, drop, listed, maintenance_nodes, put
from htools.reservations.jobs import associations_of
from htools.reservations.records import Reservation
from htools.reservations.schedule import in_range, is_active, skipped
from htools.reservations.site import Association, Site, cpu_total, in_order

EventKind: TypeAlias = Literal["added", "modified", "removed", "node_down"]

_PEOPLE = ("users", "accounts", "associations")
_ACCOUNTED = frozenset(("nodes", "cpus", "flags", "groups", *_PEOPLE))


class Event(Struct, frozen=True, omit_defaults=True):
    """One accounting record.

    A field is None where the kind has no use for it, and in `modified` where it did not change.
    """

    kind: EventKind
    time: int
    cluster: str
    id: int | None = None
    name: str | None = None
    start: int | None = None
    end: int | None = None
    previous_start: int | None = None
    nodes: tuple[str, ...] | None = None
    cpus: int | None = None
    flags: tuple[str, ...] | None = None
    users: tuple[str, ...] | None = None
    accounts: tuple[str, ...] | None = None
    associations: tuple[Association, ...] | None = None
    groups: tuple[str, ...] | None = None


class Change(Struct, frozen=True):
    """A book, and the events that led to it."""

    book: Book
    events: tuple[Event, ...] = ()

    def then(self, later: "Change") -> "Change":
        return Change(later.book, self.events + later.events)


def added(site: Site, reservation: Reservation, now: int) -> Event:
    return Event(
        "added",
        now,
        site.name,
        reservation.id,
        reservation.name,
        start=reservation.effective_start,
        end=reservation.schedule.window.end,
        nodes=reservation.nodes,
        cpus=reservation.cpus,
        flags=tuple(sorted(reservation.flag_names)),
        users=reservation.users,
        accounts=reservation.accounts,
        associations=None if site.associations is None else associations_of(site, reservation),
        groups=reservation.groups or None,
    )


def removed(site: Site, reservation: Reservation, now: int) -> Event:
    return Event("removed", now, site.name, reservation.id, reservation.name, start=reservation.effective_start)


def announce(book: Book, site: Site, now: int) -> tuple[Event, ...]:
    """Return an `added` event for every reservation, for an accounting service that has just connected."""
    return tuple(added(site, reservation, now) for reservation in listed(book))


def add(book: Book, site: Site, reservation: Reservation, now: int) -> Change:
    """Enter a new reservation, or a new occurrence of one."""
    entered = replace(reservation, effective_start=reservation.schedule.start, cpus=cpu_total(site, reservation.nodes))
    return Change(put(book, entered), (added(site, entered, now),))


def modify(book: Book, site: Site, reservation: Reservation, now: int) -> Change:
    """Enter an edited reservation. An edit that matters to accounting opens a new period, if it is under way."""
    old = book.reservations[reservation.name]
    new = replace(reservation, cpus=cpu_total(site, reservation.nodes))
    if new == old:
        return Change(book)
    before, after = added(site, old, now), added(site, new, now)
    changed = {field for field in _ACCOUNTED if getattr(before, field) != getattr(after, field)}
    told = changed.union(_PEOPLE if changed & {"users", "accounts", "groups"} else ())
    unreported: dict[str, Any] = dict.fromkeys(_ACCOUNTED - told) | ({"groups": new.groups} if "groups" in told else {})
    event = replace(after, kind="modified", previous_start=old.effective_start, **unreported)
    start = old.effective_start if new.schedule.start == old.schedule.start else new.schedule.start
    if changed and is_active(new.schedule, now):
        start = now
    return Change(put(book, replace(new, effective_start=start)), (replace(event, start=start),))


def remove(book: Book, site: Site, reservation: Reservation, now: int) -> Change:
    return Change(drop(book, reservation.name), (removed(site, reservation, now),))


def skip(book: Book, site: Site, reservation: Reservation, now: int) -> Change:
    """Cancel the current occurrence, and enter the next one if there is any."""
    removal, following = remove(book, site, reservation, now), skipped(reservation.schedule)
    if following.repeat is None or not in_range(following.window.end):
        return removal
    return removal.then(add(removal.book, site, replace(reservation, schedule=following), now))


def mark_maintenance(site: Site, now: int, change: Change) -> Change:
    """Report again each node that is down as it enters or leaves maintenance: planned downtime is booked apart."""
    book, marked = change.book, maintenance_nodes(change.book, now)
    down = (node for node in marked ^ book.maintenance if node in site.position and node not in site.available)
    events = tuple(
        Event("node_down", now, site.name, nodes=(node,), flags=("MAINT",) if node in marked else ())
        for node in in_order(site, down)
    )
    return change.then(Change(replace(book, maintenance=marked), events))
