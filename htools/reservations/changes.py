"""Create, update, delete and restore. Each returns a new book or a refusal, so a change is all or nothing."""

from collections.abc import Sequence

from returns.curry import partial
from returns.pipeline import is_successful
from returns.result import Failure, Result, Success
from toolz import frequencies

from htools.model.values import replace
from htools.reservations import accounting, conflicts, edits
from htools.reservations.accounting import Change, mark_maintenance
from htools.reservations.book import MAX_RESERVATIONS, TOO_MANY, Book, book_of, find, free_ids, listed
from htools.reservations.conflicts import check_overlap, double_booked
from htools.reservations.records import (
    DRAFT_ID,
    MAX_COUNT,
    MAX_NAME_LENGTH,
    NOT_A_NAME,
    Refusal,
    Reservation,
    is_comment,
    is_name,
    unsigned,
)
from htools.reservations.request import OUT_OF_RANGE, Edit, Edited, Request, Step, through
from htools.reservations.schedule import (
    DAY,
    LAST_INSTANT,
    MINUTE,
    Schedule,
    at_instant,
    fits_period,
    in_range,
    is_zone,
    starting,
)
from htools.reservations.site import Site
from htools.reservations.upkeep import advance


def _set_identity(edit: Edit, draft: Reservation) -> Edited:
    """Assign the next free id and, without a name, one made of the first owner and that id."""
    book = edit.book
    if len(book.reservations) >= MAX_RESERVATIONS:
        return Failure(TOO_MANY)
    if not draft.name:
        owner = draft.owners[0].removeprefix("-")[: MAX_NAME_LENGTH - 16]
        number = next(number for number in free_ids(book) if f"{owner}_{number}" not in book.reservations)
        return Success(replace(draft, name=f"{owner}_{number}", id=number))
    if not is_name(draft.name):
        return Failure(Refusal("invalid_reservation", NOT_A_NAME, names=(draft.name,)))
    if draft.name in book.reservations:
        return Failure(Refusal("invalid_reservation", "the name is taken", names=(draft.name,)))
    return Success(replace(draft, id=next(free_ids(book))))


def _record_default_partition(edit: Edit, draft: Reservation) -> Edited:
    picks = edit.request.node_count and draft.partition is None
    return Success(replace(draft, partition=edit.site.default_partition) if picks else draft)


WINDOW_STEPS: tuple[Step, ...] = (edits.set_times, edits.set_flags, edits.check_period, edits.set_partition)
_NODE_STEPS = (edits.set_nodes, edits.set_count, edits.check_contents, conflicts.check_overlap, conflicts.check_jobs)
CLAIM_STEPS = (edits.set_licenses, conflicts.check_license_peak, _record_default_partition, *_NODE_STEPS)
_USER_STEPS = (edits.set_users, edits.check_owned)
_CREATE_STEPS = (*WINDOW_STEPS, edits.set_accounts, *_USER_STEPS, *CLAIM_STEPS, edits.set_comment, _set_identity)
# Slurm's order, which decides the error when a request has several faults.
_UPDATE_STEPS = (
    *(edits.set_flags, edits.set_partition, edits.set_accounts, edits.set_licenses, edits.clear_features),
    *(*_USER_STEPS, edits.set_times, edits.check_period, *_NODE_STEPS, conflicts.check_license_peak, edits.set_comment),
)


def _edited(steps: tuple[Step, ...], edit: Edit, reservation: Reservation) -> Edited:
    return through((partial(step, edit) for step in (*steps, edits.check_associations)), reservation)


def draft(steps: tuple[Step, ...], book: Book, site: Site, request: Request, now: int) -> Edited:
    """Build a new reservation by the given steps, without adding it to the book."""
    if request.skip:
        return Failure(Refusal("not_supported", "only an existing reservation can skip an occurrence"))
    if request.end is None and request.duration_minutes is None:
        return Failure(Refusal("invalid_time", "an end or a duration is needed"))
    start = request.start or at_instant(now, site.zone)
    minutes = request.duration_minutes
    overruled = minutes is not None and request.end not in (None, start.instant + minutes * MINUTE)
    settled = replace(
        request,
        start=start,
        duration_minutes=None if overruled else minutes,
        nodes=request.nodes or None,
        node_count=None if request.nodes else request.node_count,
    )
    blank = Reservation(
        name=request.name or "",
        id=DRAFT_ID,
        serial=book.next_serial,
        schedule=starting(start, site.zone, 0),
        effective_start=start.instant,
        features=request.features or (),
    )
    return _edited(steps, Edit(book, site, settled, now), blank)


def outage(site: Site, request: Request, now: int) -> Edited:
    """Build the MAINT reservation that would take down the request's nodes. By default it is now, for a minute."""
    if not (request.nodes or request.partition or request.features):
        return Failure(Refusal("invalid_node", "name a reservation, or give Nodes, PartitionName or Features"))
    open_ended = request.end is None and request.duration_minutes is None
    timed = replace(request, flags=("MAINT",), duration_minutes=1 if open_ended else request.duration_minutes)
    nothing = Refusal("invalid_node", "no node matches all that was given")
    return Result.do(
        replace(maintenance, nodes=nodes)
        for maintenance in draft(WINDOW_STEPS, Book(), site, timed, now)
        for nodes in edits.nodes_matching(site, request).bind(lambda met: Success(met) if met else Failure(nothing))
    )


def create(book: Book, site: Site, request: Request, now: int) -> Result[Change, Refusal]:
    """Add a reservation. The start defaults to now, an end beats a duration, and named nodes beat a count."""

    def enter(reservation: Reservation) -> Change:
        change = accounting.add(replace(book, counter=reservation.id), site, reservation, now)
        return mark_maintenance(site, now, change) if "MAINT" in reservation.flags else change

    return draft(_CREATE_STEPS, book, site, request, now).map(enter)


def _skip(site: Site, name: str, now: int, change: Change) -> Result[Change, Refusal]:
    reservation = change.book.reservations[name]
    if reservation.schedule.repeat is None:
        return Failure(Refusal("not_supported", "only a repeating reservation can skip an occurrence", names=(name,)))
    after = change.then(accounting.skip(change.book, site, reservation, now))
    return Success(after) if name in after.book.reservations else Failure(OUT_OF_RANGE)


def _edit(site: Site, name: str, request: Request, now: int, change: Change) -> Result[Change, Refusal]:
    book = change.book
    old = book.reservations[name]
    if request.nodes == () and request.node_count is None:
        request = replace(request, node_count=len(old.nodes))
    edited = _edited(_UPDATE_STEPS, Edit(book, site, request, now), old)
    return edited.map(lambda new: change.then(accounting.modify(book, site, new, now)))


def _without_unchanged(request: Request, old: Reservation) -> Request:
    """Drop the figures that a pasted `show` left as they were, so that they cannot contradict the edited ones."""
    schedule = old.schedule
    same_start = request.start and request.start.instant == schedule.start and request.zone in (None, schedule.zone)
    same_length = request.duration_minutes == -(-schedule.seconds // MINUTE)
    return replace(
        request,
        start=None if same_start else request.start,
        end=None if request.end == schedule.window.end and (same_start or not same_length) else request.end,
        duration_minutes=None if same_length else request.duration_minutes,
        node_count=None if request.node_count == len(old.nodes) else request.node_count,
    )


def update(book: Book, site: Site, request: Request, now: int) -> Result[Change, Refusal]:
    """Change the fields that the request has. Times refer to the current occurrence, and hold for all later ones."""

    def revise(old: Reservation) -> Result[Change, Refusal]:
        asked = _without_unchanged(request, old) if request.restated else request
        skip, edit = partial(_skip, site, old.name, now), partial(_edit, site, old.name, asked, now)
        # Skipping alone only frees nodes, so nothing that has moved onto them can refuse it.
        steps = [skip] if request == Request(name=old.name, skip=True) else [skip, edit] if request.skip else [edit]
        return through(steps, advance(book, site, old, now))

    return find(book, request.name).bind(revise).map(partial(mark_maintenance, site, now))


def delete(book: Book, site: Site, name: str | None, now: int) -> Result[Change, Refusal]:
    """Remove a reservation that no unfinished job names."""

    def remove(old: Reservation) -> Result[Change, Refusal]:
        if jobs := site.unfinished_in.get(old.name):
            return Failure(Refusal("reservation_busy", "it is still in use", jobs=tuple(job.name for job in jobs)))
        return Success(accounting.remove(book, site, old, now))

    return find(book, name).bind(remove).map(partial(mark_maintenance, site, now))


def _is_valid(schedule: Schedule) -> bool:
    first = schedule.first
    return (
        0 <= first.instant <= schedule.start < schedule.window.end < LAST_INSTANT
        and abs(first.wall - first.instant) <= DAY
        and fits_period(schedule)
    )


def _fault(reservation: Reservation) -> str | None:
    """Say why no sequence of changes could have made this record, which may have been edited by hand."""
    features = (name for _, name in reservation.features)
    names = (reservation.name, *unsigned(reservation.owners), *reservation.nodes, *reservation.licenses)
    instants = (reservation.effective_start, reservation.idle_since or 0)
    minutes = [length for length in (reservation.duration_minutes, reservation.purge_minutes) if length is not None]
    counts = (reservation.id, reservation.serial + 1, reservation.cpus + 1, *reservation.licenses.values())
    lists = (reservation.users, reservation.accounts, reservation.groups)
    checks = {
        "a name is empty, too long or unprintable": all(map(is_name, (*names, *features))),
        "its time zone is unknown": is_zone(reservation.schedule.zone),
        "its window is impossible": _is_valid(reservation.schedule) and all(map(in_range, instants)),
        "a duration is out of range": all(0 < length * MINUTE < LAST_INSTANT for length in minutes),
        "a number is out of range": all(0 < count <= MAX_COUNT for count in counts),
        "it has no users, accounts or groups": bool(reservation.owners),
        "a list both admits and denies": all(len({name.startswith("-") for name in people}) < 2 for people in lists),
        "its comment is too long or unprintable": is_comment(reservation.comment),
        "it lists a node twice": len(set(reservation.nodes)) == len(reservation.nodes),
    }
    return next((fault for fault, holds in checks.items() if not holds), None)


def _malformed(reservations: Sequence[Reservation], counter: int) -> Refusal | None:
    if len(reservations) > MAX_RESERVATIONS:
        return TOO_MANY
    if not 0 <= counter <= MAX_COUNT:
        return Refusal("invalid_reservation", "the id counter is out of range")
    names = frequencies(reservation.name for reservation in reservations)
    ids = frequencies(reservation.id for reservation in reservations)
    for reservation in reservations:
        repeated = names[reservation.name] > 1 or ids[reservation.id] > 1
        if fault := "its name or id is used twice" if repeated else _fault(reservation):
            return Refusal("invalid_reservation", fault, names=(reservation.name,))
    return None


def replacing(old: Book, site: Site, new: Book, now: int) -> Change:
    """Replace one book with another. Accounting hears only of the reservations that differ."""
    gone = [reservation for reservation in listed(old) if new.reservations.get(reservation.name) != reservation]
    come = [reservation for reservation in listed(new) if old.reservations.get(reservation.name) != reservation]
    removals = (accounting.removed(site, reservation, now) for reservation in gone)
    additions = (accounting.added(site, reservation, now) for reservation in come)
    return Change(replace(new, maintenance=old.maintenance), (*removals, *additions))


def restore(
    book: Book, site: Site, reservations: Sequence[Reservation], counter: int, now: int
) -> Result[Change, Refusal]:
    """Replace the book's reservations with these, all or none. What the site no longer has is no reason to refuse."""
    if refusal := _malformed(reservations, counter):
        return Failure(refusal)
    edit = Edit(book_of(reservations, counter), site, Request(), now)
    suspect = next(double_booked(reservations, now), None)
    if suspect and not is_successful(apart := check_overlap(edit, suspect)):
        return Failure(replace(apart.failure(), names=(suspect.name,)))
    return Success(replacing(book, site, edit.book, now))
