"""The steps that apply each field of a request to a reservation. `changes` puts the steps in order."""

from typing import get_args

from returns.result import Failure, Result, Success
from toolz import unique

from htools.model.values import replace
from htools.reservations.conflicts import named_nodes, partition_nodes, pick, shrunk, with_features
from htools.reservations.jobs import unassociated
from htools.reservations.records import (
    DERIVED_FLAGS,
    MAX_COMMENT_LENGTH,
    NOT_A_NAME,
    ErrorKind,
    Flag,
    Refusal,
    Reservation,
    denies,
    is_comment,
    is_name,
    unsigned,
)
from htools.reservations.request import OUT_OF_RANGE, Edit, Edited, Request, split_sign
from htools.reservations.schedule import MINUTE, PERIODS, fits_period, in_range, repeating, starting
from htools.reservations.site import Site, full_name, in_order, unknown_among

GRACE_SECONDS = 60
DEFAULT_PURGE_MINUTES = 5

_WHOLE_FLAGS: frozenset[Flag] = frozenset({"ALL_NODES", "PART_NODES"})
_NAMED_FLAGS = DERIVED_FLAGS | _WHOLE_FLAGS
_FLAGS: tuple[Flag, ...] = get_args(Flag)

Names = tuple[str, ...]


def set_times(edit: Edit, reservation: Reservation) -> Edited:
    """Apply the start, then the end, then the duration."""
    request, schedule, minutes = edit.request, reservation.schedule, reservation.duration_minutes
    start = request.start_or(schedule.start)
    end = schedule.window.end if minutes is None else start + minutes * MINUTE
    if request.end is not None:
        end, minutes = request.end, None
    if request.duration_minutes is not None:
        end, minutes = start + request.duration_minutes * MINUTE, request.duration_minutes
    end, minutes = end + request.added_minutes * MINUTE, minutes and minutes + request.added_minutes
    earliest = 0 if request.restated else edit.now - GRACE_SECONDS
    if request.start and start < earliest:
        return Failure(Refusal("invalid_time", "the start is in the past"))
    if start >= end:
        return Failure(Refusal("invalid_time", "the start must come before the end"))
    comes_again = request.restated and not PERIODS.keys().isdisjoint(request.flags)
    if end != schedule.window.end and end < edit.now - GRACE_SECONDS and not comes_again:
        return Failure(Refusal("invalid_time", "the end is in the past"))
    if not (in_range(start) and in_range(end)):
        return Failure(OUT_OF_RANGE)
    if request.start:
        schedule = starting(request.start, request.zone or edit.site.zone, end - start, schedule.repeat)
    return Success(replace(reservation, schedule=replace(schedule, seconds=end - start), duration_minutes=minutes))


def set_flags(edit: Edit, reservation: Reservation) -> Edited:
    """Add and remove flags one by one. Unknown flags, and those that cannot be asked for, are dropped."""
    if not edit.request.flags:
        return Success(reservation)
    names = reservation.flag_names
    for sign, name in map(split_sign, edit.request.flags):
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


def set_comment(edit: Edit, reservation: Reservation) -> Edited:
    comment = edit.request.comment
    if comment is not None and not is_comment(comment):
        return Failure(Refusal("not_supported", f"a comment is one line of at most {MAX_COMMENT_LENGTH} characters"))
    return Success(reservation if comment is None else replace(reservation, comment=comment))


def set_licenses(edit: Edit, reservation: Reservation) -> Edited:
    request, totals = edit.request, edit.site.licenses
    if request.licenses is None:
        return Success(reservation)
    for name, wanted in sorted(request.licenses.items()):
        if name not in totals:
            return Failure(Refusal("invalid_licenses", "no such licence", names=(name,), known=tuple(totals)))
        if not 0 < wanted <= totals[name]:
            return Failure(Refusal("invalid_licenses", f"the count must be 1 to {totals[name]}", names=(name,)))
    keeps_nodes = bool(request.nodes or reservation.nodes if request.node_count is None else request.node_count)
    if reservation.licenses and not request.licenses and not keeps_nodes:
        return Failure(Refusal("invalid_licenses", "without its licences it would hold nothing"))
    return Success(replace(reservation, licenses=request.licenses))


def clear_features(edit: Edit, reservation: Reservation) -> Edited:
    if edit.request.features in (None, reservation.features):
        return Success(reservation)
    if edit.request.features:
        return Failure(Refusal("not_supported", "features can be cleared, but not changed"))
    return Success(replace(reservation, features=()))


def edited_list(old: Names, items: Names, kind: ErrorKind) -> Result[Names, Refusal]:
    """Edit a list of names: plain items replace it; signed ones remove, then add."""
    signed = [split_sign(item) for item in items]
    plain, added, removed = (tuple(name for sign, name in signed if sign == wanted) for wanted in ("", "+", "-"))
    if plain and (added or removed):
        return Failure(Refusal(kind, "a name without + or - cannot be mixed with signed ones", names=plain))
    if malformed := tuple(name for name in plain + added if not is_name(name) or split_sign(name)[0]):
        return Failure(Refusal(kind, NOT_A_NAME, names=malformed))
    before, gone = frozenset(old), frozenset(removed)
    if absent := tuple(name for name in removed if name not in before):
        return Failure(Refusal(kind, "not listed, so it cannot be removed", names=absent, known=old))
    kept = tuple(name for name in old if name not in gone) if added or removed else plain
    return Success(tuple(unique(kept + added)))


def _edited_denials(old: Names, items: Names, kind: ErrorKind) -> Result[Names, Refusal]:
    """Edit a list of denied names, where `-` adds a name and `+` takes one off."""
    flipped = tuple({"+": "-", "-": "+"}[sign] + name for sign, name in map(split_sign, items))
    return edited_list(unsigned(old), flipped, kind).map(lambda names: tuple(f"-{name}" for name in names))


def _owners(
    edit: Edit, old: Names, items: Names | None, known: frozenset[str], kind: ErrorKind
) -> Result[Names, Refusal]:
    """Edit a list of users, accounts or groups.

    As in Slurm, `-` denies a name where none is admitted by name. One that has vanished can still be removed.
    """

    def all_known(names: Names) -> Result[Names, Refusal]:
        if unknown := unknown_among(known.union(unsigned(old)) if known else known, names):
            return Failure(Refusal(kind, "not known to the cluster", names=unknown, known=tuple(known)))
        return Success(names)

    if items is None:
        return Success(old)
    base, signs = () if edit.request.restated else old, {split_sign(item)[0] for item in items}
    denying = signs <= {"+", "-"} if denies(base) else not base and signs == {"-"}
    return (_edited_denials if denying else edited_list)(base, items, kind).bind(all_known)


def set_accounts(edit: Edit, reservation: Reservation) -> Edited:
    accounts = _owners(edit, reservation.accounts, edit.request.accounts, edit.site.accounts, "invalid_account")
    return accounts.map(lambda names: replace(reservation, accounts=names))


def set_users(edit: Edit, reservation: Reservation) -> Edited:
    return Result.do(
        replace(reservation, users=users, groups=groups)
        for users in _owners(edit, reservation.users, edit.request.users, edit.site.users, "invalid_user")
        for groups in _owners(edit, reservation.groups, edit.request.groups, edit.site.groups, "invalid_group")
    )


def check_owned(_: Edit, reservation: Reservation) -> Edited:
    if reservation.owners:
        return Success(reservation)
    return Failure(Refusal("invalid_account", "a reservation needs users, accounts or groups"))


def check_associations(edit: Edit, reservation: Reservation) -> Edited:
    if missing := unassociated(edit.site, reservation):
        return Failure(Refusal("invalid_account", "no such association", names=missing))
    return Success(reservation)


def _with_named(reservation: Reservation, nodes: tuple[str, ...], *flags: Flag) -> Reservation:
    return replace(reservation, nodes=nodes, flags=(reservation.flags - _NAMED_FLAGS).union(("SPEC_NODES", *flags)))


def _with_partition(site: Site, reservation: Reservation) -> Edited:
    if reservation.partition is None:
        return Failure(Refusal("invalid_partition", "PART_NODES needs a partition"))
    return partition_nodes(site, reservation.partition).map(lambda nodes: _with_named(reservation, nodes, "PART_NODES"))


def _listed_nodes(site: Site, held: tuple[str, ...], items: tuple[str, ...]) -> Result[tuple[str, ...], Refusal]:
    """Edit the list of nodes. A node that is held already may have vanished: it can stay, or be removed."""
    vanished = {node for node in held if node not in site.position}
    names = tuple(sign + (full_name(site, name) or name) for sign, name in map(split_sign, items))
    return Result.do(
        in_order(site, (*present, *vanished.intersection(nodes)))
        for nodes in edited_list(held, names, "invalid_node")
        for present in named_nodes(site, [node for node in nodes if node not in vanished])
    )


def set_nodes(edit: Edit, reservation: Reservation) -> Edited:
    """Apply `Nodes`: names, or `ALL` as it is now, or with a partition all of that. An empty list drops every node."""
    site, request = edit.site, edit.request
    asks_to_follow = not {"PART_NODES", "+PART_NODES"}.isdisjoint(request.flags) and "PART_NODES" in reservation.flags
    if request.nodes == "ALL":
        if reservation.partition or asks_to_follow:
            return _with_partition(site, reservation)
        return Success(_with_named(reservation, tuple(site.position), "ALL_NODES"))
    if request.restated and request.nodes:
        flags = (reservation.flags - _NAMED_FLAGS) | _NAMED_FLAGS.intersection(request.flags)
        listed = _listed_nodes(site, reservation.nodes, request.nodes)
        return listed.map(lambda nodes: replace(reservation, nodes=nodes, flags=flags))
    if asks_to_follow and (request.nodes is not None or request.node_count is not None):
        return Failure(Refusal("invalid_node", "PART_NODES takes the whole partition, not a list or a count"))
    if request.nodes is None:
        moves = "PART_NODES" in reservation.flags and request.partition is not None
        return _with_partition(site, reservation) if asks_to_follow or moves else Success(reservation)
    if not request.nodes:
        return Success(replace(reservation, nodes=(), flags=reservation.flags - _NAMED_FLAGS))
    return _listed_nodes(site, reservation.nodes, request.nodes).map(lambda nodes: _with_named(reservation, nodes))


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
    """Apply `NodeCnt`, by picking more nodes or dropping some."""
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
    """Refuse a reservation that holds nothing, or whose flags contradict how its nodes were given."""
    if not reservation.nodes and not reservation.licenses:
        return Failure(Refusal("invalid_node", "a reservation needs nodes, a count of nodes, or licences"))
    if {"REPLACE_DOWN", "SPEC_NODES"} <= reservation.flags:
        return Failure(Refusal("invalid_node", "REPLACE_DOWN needs a count of nodes, not their names"))
    return Success(reservation)
