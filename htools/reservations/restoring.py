"""Taking in reservations that were saved elsewhere, and may have been edited by hand."""

from collections.abc import Sequence
from itertools import islice

from returns.iterables import Fold
from returns.result import Failure, Result, Success
from toolz import frequencies

from htools.model.values import replace
from htools.reservations import accounting
from htools.reservations.accounting import Change
from htools.reservations.book import MAX_RESERVATIONS, TOO_MANY, Book, book_of, listed
from htools.reservations.clock import DAY, LAST_INSTANT, MINUTE, in_range, is_zone
from htools.reservations.conflicts import check_overlap, double_booked
from htools.reservations.records import MAX_COUNT, Refusal, Reservation, is_comment, is_name, unsigned
from htools.reservations.request import Edit, Edited, Request
from htools.reservations.schedule import Schedule, fits_period
from htools.reservations.site import Site


def _is_sound(schedule: Schedule) -> bool:
    first = schedule.first
    return (
        0 <= first.instant <= schedule.start < schedule.window.end < LAST_INSTANT
        and abs(first.wall - first.instant) <= DAY
        and fits_period(schedule)
    )


def _flaw(reservation: Reservation) -> str | None:
    """Why no sequence of changes could have made this record."""
    features = (name for _, name in reservation.features)
    names = (reservation.name, *unsigned(reservation.owners), *reservation.nodes, *reservation.licenses)
    instants = (reservation.effective_start, reservation.idle_since or 0)
    minutes = [each for each in (reservation.duration_minutes, reservation.purge_minutes) if each is not None]
    counts = (reservation.id, reservation.serial + 1, reservation.cpus + 1, *reservation.licenses.values())
    lists = (reservation.users, reservation.accounts, reservation.groups)
    checks = {
        "a name is empty, too long or unprintable": all(map(is_name, (*names, *features))),
        "its time zone is unknown": is_zone(reservation.schedule.zone),
        "its window is impossible": _is_sound(reservation.schedule) and all(map(in_range, instants)),
        "a duration is out of range": all(0 < each * MINUTE < LAST_INSTANT for each in minutes),
        "a number is out of range": all(0 < count <= MAX_COUNT for count in counts),
        "it has no users, accounts or groups": bool(reservation.owners),
        "a list both admits and denies": all(len({name.startswith("-") for name in each}) < 2 for each in lists),
        "its comment is too long or unprintable": is_comment(reservation.comment),
        "it lists a node twice": len(set(reservation.nodes)) == len(reservation.nodes),
    }
    return next((flaw for flaw, holds in checks.items() if not holds), None)


def _malformed(reservations: Sequence[Reservation], counter: int) -> Refusal | None:
    if len(reservations) > MAX_RESERVATIONS:
        return TOO_MANY
    if not 0 <= counter <= MAX_COUNT:
        return Refusal("invalid_reservation", "the id counter is out of range")
    names = frequencies(reservation.name for reservation in reservations)
    ids = frequencies(reservation.id for reservation in reservations)
    for reservation in reservations:
        repeated = names[reservation.name] > 1 or ids[reservation.id] > 1
        if flaw := "its name or id is used twice" if repeated else _flaw(reservation):
            return Refusal("invalid_reservation", flaw, names=(reservation.name,))
    return None


def replacing(old: Book, site: Site, new: Book, now: int) -> Change:
    """Accounting hears only of the reservations that differ."""
    gone = [each for each in listed(old) if new.reservations.get(each.name) != each]
    come = [each for each in listed(new) if old.reservations.get(each.name) != each]
    removals = (accounting.removed(site, each, now) for each in gone)
    additions = (accounting.added(site, each, now) for each in come)
    return Change(replace(new, maintenance=old.maintenance), (*removals, *additions))


def restore(
    book: Book, site: Site, reservations: Sequence[Reservation], counter: int, now: int
) -> Result[Change, Refusal]:
    """These reservations in place of the book's, all or none. What the site no longer has is no reason to refuse."""
    if refusal := _malformed(reservations, counter):
        return Failure(refusal)
    edit = Edit(book_of(reservations, counter), site, Request(), now)

    def apart(suspect: Reservation) -> Edited:
        return check_overlap(edit, suspect).alt(lambda refusal: replace(refusal, names=(suspect.name,)))

    checks = map(apart, islice(double_booked(reservations, now), 1))
    return Fold.collect(checks, Success(())).map(lambda _: replacing(book, site, edit.book, now))
