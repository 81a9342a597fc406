"""A request, and the steps that apply each of its fields to a reservation. `changes` puts the steps in order."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Literal, TypeAlias, get_args

from msgspec import Struct
from returns.curry import partial
from returns.result import Failure, Result, Success

from htools.model.values import replace
from htools.reservations.access import unassociated
from htools.reservations.book import Book
from htools.reservations.clock import MINUTE, Moment, in_range
from htools.reservations.conflicts import busy_nodes, license_shortage, overlap
from htools.reservations.picking import named_nodes, partition_nodes, pick, shrunk, with_features
from htools.reservations.records import (
    DERIVED_FLAGS,
    ErrorKind,
    Features,
    Flag,
    Licenses,
    Refusal,
    Reservation,
    is_name,
)
from htools.reservations.schedule import PERIODS, fits_period, repeating, starting
from htools.reservations.site import Site, in_order, unknown_among

GRACE_SECONDS = 60
DEFAULT_PURGE_MINUTES = 5

_WHOLE_FLAGS: frozenset[Flag] = frozenset({"ALL_NODES", "PART_NODES"})
_NAMED_FLAGS = DERIVED_FLAGS | _WHOLE_FLAGS
_FLAGS: tuple[Flag, ...] = get_args(Flag)


class Request(Struct, frozen=True, kw_only=True):
    """What to create or change. None leaves a field as it is, and an empty value clears it.

    An item of `flags`, `users` or `accounts` may begin with `+` or `-`.
    """

    name: str | None = None
    start: Moment | None = None
    end: int | None = None
    duration_minutes: int | None = None
    flags: tuple[str, ...] = ()
    purge_minutes: int | None = None  # goes with the flag PURGE_COMP
    partition: str | None = None
    users: tuple[str, ...] | None = None
    accounts: tuple[str, ...] | None = None
    licenses: Licenses | None = None
    features: Features | None = None
    nodes: tuple[str, ...] | Literal["ALL"] | None = None
    node_count: int | None = None
    skip: bool = False


class Edit(Struct, frozen=True):
    """A request, with all that it is judged against."""

    book: Book
    site: Site
    request: Request
    now: int


Edited: TypeAlias = Result[Reservation, Refusal]
Step: TypeAlias = Callable[[Edit, Reservation], Edited]


def apply(steps: Iterable[Step], edit: Edit, reservation: Reservation) -> Edited:
    """The first step to fail decides the error."""
    start: Edited = Success(reservation)
    return reduce(lambda edited, step: edited.bind(partial(step, edit)), steps, start)


def _unless(refusal: Refusal | None, reservation: Reservation) -> Edited:
    return Failure(refusal) if refusal else Success(reservation)


def _sign(item: str) -> tuple[str, str]:
    return (item[0], item[1:]) if item.startswith(("+", "-")) else ("", item)


def set_times(edit: Edit, reservation: Reservation) -> Edited:
    """The start, then the end, then the duration."""
    request, schedule, minutes = edit.request, reservation.schedule, reservation.duration_minutes
    start = request.start.instant if request.start else schedule.start
    end = schedule.window.end if minutes is None else start + minutes * MINUTE
    if request.end is not None:
        end, minutes = request.end, None
    if request.duration_minutes is not None:
        end, minutes = start + request.duration_minutes * MINUTE, request.duration_minutes
    if request.start and start < edit.now - GRACE_SECONDS:
        return Failure(Refusal("invalid_time", "the start is in the past"))
    if start >= end:
        return Failure(Refusal("invalid_time", "the start must come before the end"))
    if end != schedule.window.end and end < edit.now - GRACE_SECONDS:
        return Failure(Refusal("invalid_time", "the end is in the past"))
    if not (in_range(start) and in_range(end)):
        return Failure(Refusal("invalid_time", "times must lie in the years 1970 to 2999"))
    if request.start:
        schedule = starting(request.start, edit.site.zone, end - start, schedule.repeat)
    return Success(replace(reservation, schedule=replace(schedule, seconds=end - start), duration_minutes=minutes))


def set_flags(edit: Edit, reservation: Reservation) -> Edited:
    """Add and remove flags one by one. Unknown flags, and those that cannot be asked for, are dropped."""
    if not edit.request.flags:
        return Success(reservation)
    names = reservation.flag_names
    for sign, name in map(_sign, edit.request.flags):
        if name not in DERIVED_FLAGS:
            names = names - {name} if sign == "-" else names | {name}
    repeats = tuple(repeat for repeat in PERIODS if repeat in names)
    if len(repeats) > 1:
        return Failure(Refusal("not_supported", "a reservation can repeat in one way only", names=repeats))
    if {"STATIC", "REPLACE_DOWN"} <= names:
        return Failure(Refusal("not_supported", "these flags contradict each other", names=("STATIC", "REPLACE_DOWN")))
    purge_minutes = edit.request.purge_minutes or reservation.purge_minutes or DEFAULT_PURGE_MINUTES
    idle_since = reservation.idle_since if reservation.purge_minutes else edit.now
    edited = replace(
        reservation,
        flags=frozenset(flag for flag in _FLAGS if flag in names),
        schedule=repeating(reservation.schedule, repeats[0] if repeats else None),
        purge_minutes=purge_minutes if "PURGE_COMP" in names else None,
        idle_since=idle_since if "PURGE_COMP" in names else None,
    )
    return Success(edited)


def check_period(_: Edit, reservation: Reservation) -> Edited:
    if fits_period(reservation.schedule):
        return Success(reservation)
    return Failure(Refusal("invalid_time", f"the window is too long to repeat {reservation.schedule.repeat}"))


def set_partition(edit: Edit, reservation: Reservation) -> Edited:
    name = edit.request.partition
    if name is None:
        return Success(reservation)
    edited = replace(reservation, partition=name or None)
    return partition_nodes(edit.site, name).map(lambda _: edited) if name else Success(edited)


def _edited_list(
    old: tuple[str, ...], items: tuple[str, ...] | None, known: frozenset[str], kind: ErrorKind
) -> Result[tuple[str, ...], Refusal]:
    """A plain list replaces; a signed one removes, then adds. A name that has vanished can still be removed."""
    if items is None:
        return Success(old)
    signed = [_sign(item) for item in items]
    plain, added, removed = (tuple(name for sign, name in signed if sign == wanted) for wanted in ("", "+", "-"))
    if plain and (added or removed):
        return Failure(Refusal(kind, "a name without + or - cannot be mixed with signed ones", names=plain))
    if malformed := tuple(name for name in plain + added if not is_name(name) or _sign(name)[0]):
        return Failure(Refusal(kind, "not a valid name", names=malformed))
    if unknown := unknown_among(known, plain + added):
        return Failure(Refusal(kind, "not known to the cluster", names=unknown))
    if absent := tuple(name for name in removed if name not in old):
        return Failure(Refusal(kind, "not listed, so it cannot be removed", names=absent))
    kept = tuple(name for name in old if name not in removed) if added or removed else plain
    return Success(tuple(dict.fromkeys(kept + added)))


def set_accounts(edit: Edit, reservation: Reservation) -> Edited:
    accounts = _edited_list(reservation.accounts, edit.request.accounts, edit.site.accounts, "invalid_account")
    return accounts.map(lambda names: replace(reservation, accounts=names))


def set_users(edit: Edit, reservation: Reservation) -> Edited:
    users = _edited_list(reservation.users, edit.request.users, edit.site.users, "invalid_user")
    return users.map(lambda names: replace(reservation, users=names))


def check_owned(_: Edit, reservation: Reservation) -> Edited:
    if reservation.users or reservation.accounts:
        return Success(reservation)
    return Failure(Refusal("invalid_account", "a reservation needs users or accounts"))


def check_associations(edit: Edit, reservation: Reservation) -> Edited:
    if missing := unassociated(edit.site, reservation):
        return Failure(Refusal("invalid_account", "no such association", names=missing))
    return Success(reservation)


def set_licenses(edit: Edit, reservation: Reservation) -> Edited:
    request, totals = edit.request, edit.site.licenses
    if request.licenses is None:
        return Success(reservation)
    for name, wanted in sorted(request.licenses.items()):
        if name not in totals:
            return Failure(Refusal("invalid_licenses", "no such licence", names=(name,)))
        if not 0 < wanted <= totals[name]:
            return Failure(Refusal("invalid_licenses", f"the count must be 1 to {totals[name]}", names=(name,)))
    keeps_nodes = bool(request.nodes or reservation.nodes if request.node_count is None else request.node_count)
    if reservation.licenses and not request.licenses and not keeps_nodes:
        return Failure(Refusal("invalid_licenses", "without its licences it would hold nothing"))
    return Success(replace(reservation, licenses=request.licenses))


def clear_features(edit: Edit, reservation: Reservation) -> Edited:
    if edit.request.features:
        return Failure(Refusal("not_supported", "features can be cleared, but not changed"))
    return Success(reservation if edit.request.features is None else replace(reservation, features=()))


def _with_named(reservation: Reservation, nodes: tuple[str, ...], *flags: Flag) -> Reservation:
    return replace(reservation, nodes=nodes, flags=(reservation.flags - _NAMED_FLAGS).union(("SPEC_NODES", *flags)))


def _with_partition(site: Site, reservation: Reservation) -> Edited:
    if reservation.partition is None:
        return Failure(Refusal("invalid_partition", "PART_NODES needs a partition"))
    return partition_nodes(site, reservation.partition).map(lambda nodes: _with_named(reservation, nodes, "PART_NODES"))


def set_nodes(edit: Edit, reservation: Reservation) -> Edited:
    """Named nodes, `ALL` as it is now, or with a partition all of that. An empty list lets go of every node."""
    site, request = edit.site, edit.request
    asks_to_follow = not {"PART_NODES", "+PART_NODES"}.isdisjoint(request.flags) and "PART_NODES" in reservation.flags
    if request.nodes == "ALL":
        if reservation.partition or asks_to_follow:
            return _with_partition(site, reservation)
        return Success(_with_named(reservation, tuple(site.position), "ALL_NODES"))
    if asks_to_follow and (request.nodes is not None or request.node_count is not None):
        return Failure(Refusal("invalid_node", "PART_NODES takes the whole partition, not a list or a count"))
    if request.nodes is None:
        moves = "PART_NODES" in reservation.flags and request.partition is not None
        return _with_partition(site, reservation) if asks_to_follow or moves else Success(reservation)
    if not request.nodes:
        return Success(replace(reservation, nodes=(), flags=reservation.flags - _NAMED_FLAGS))
    return named_nodes(site, request.nodes).map(lambda nodes: _with_named(reservation, nodes))


def nodes_matching(site: Site, request: Request) -> Result[tuple[str, ...], Refusal]:
    """Every node that the request's list, partition and features allow, whatever its state."""
    everything: Result[tuple[str, ...], Refusal] = Success(tuple(site.position))
    return Result.do(
        tuple(featured)
        for named in (named_nodes(site, request.nodes) if isinstance(request.nodes, tuple) else everything)
        for members in (partition_nodes(site, request.partition) if request.partition else everything)
        for featured in with_features(site, request.features or (), in_order(site, set(named) & set(members)))
    )


def set_count(edit: Edit, reservation: Reservation) -> Edited:
    count, held = edit.request.node_count, len(reservation.nodes)
    if count is None or count == held:
        return Success(reservation)
    if count < 0:
        return Failure(Refusal("invalid_node", "a count of nodes cannot be negative"))
    resized = replace(reservation, flags=reservation.flags - _WHOLE_FLAGS)
    if count < held:
        return Success(replace(resized, nodes=shrunk(edit.site, resized.nodes, count)))
    return pick(edit.book, edit.site, resized, count - held, edit.now).map(lambda nodes: replace(resized, nodes=nodes))


def check_contents(_: Edit, reservation: Reservation) -> Edited:
    if not reservation.nodes and not reservation.licenses:
        return Failure(Refusal("invalid_node", "a reservation needs nodes, a count of nodes, or licences"))
    if {"REPLACE_DOWN", "SPEC_NODES"} <= reservation.flags:
        return Failure(Refusal("invalid_node", "REPLACE_DOWN needs a count of nodes, not their names"))
    return Success(reservation)


def check_overlap(edit: Edit, reservation: Reservation) -> Edited:
    return _unless(overlap(edit.book, reservation, edit.now), reservation)


def check_jobs(edit: Edit, reservation: Reservation) -> Edited:
    return _unless(busy_nodes(edit.site, reservation, edit.now), reservation)


def check_license_peak(edit: Edit, reservation: Reservation) -> Edited:
    return _unless(license_shortage(edit.book, edit.site, reservation, edit.now), reservation)
