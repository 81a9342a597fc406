"""Create, update and delete. Each gives a new book or a refusal, so a change is all or nothing by construction."""

from returns.curry import partial
from returns.result import Failure, Result, Success

from htools.model.values import replace
from htools.reservations import accounting, edits, owners
from htools.reservations.accounting import Change
from htools.reservations.book import MAX_RESERVATIONS, Book, find, free_ids
from htools.reservations.clock import MINUTE, at_instant, in_range
from htools.reservations.records import DRAFT_ID, MAX_NAME_LENGTH, Refusal, Reservation, is_name
from htools.reservations.request import Edit, Edited, Request, Step
from htools.reservations.schedule import skipped, starting
from htools.reservations.site import Site
from htools.reservations.upkeep import advance


def _set_identity(edit: Edit, draft: Reservation) -> Edited:
    """The next free id, and without a name one made of the first owner and that id."""
    book = edit.book
    if len(book.reservations) >= MAX_RESERVATIONS:
        return Failure(Refusal("not_supported", f"there can be at most {MAX_RESERVATIONS} reservations"))
    if not draft.name:
        owner = draft.owners[0].removeprefix("-")[: MAX_NAME_LENGTH - 16]
        number = next(number for number in free_ids(book) if f"{owner}_{number}" not in book.reservations)
        return Success(replace(draft, name=f"{owner}_{number}", id=number))
    if not is_name(draft.name):
        return Failure(
            Refusal(
                "invalid_reservation", f"not a name of 1 to {MAX_NAME_LENGTH} printable characters", names=(draft.name,)
            )
        )
    if draft.name in book.reservations:
        return Failure(Refusal("invalid_reservation", "the name is taken", names=(draft.name,)))
    return Success(replace(draft, id=next(free_ids(book))))


def _record_default_partition(edit: Edit, draft: Reservation) -> Edited:
    picks = edit.request.node_count and draft.partition is None
    return Success(replace(draft, partition=edit.site.default_partition) if picks else draft)


WINDOW_STEPS: tuple[Step, ...] = (edits.set_times, edits.set_flags, edits.check_period, edits.set_partition)
_OWNER_STEPS: tuple[Step, ...] = (owners.set_accounts, owners.set_users, owners.check_owned)
CLAIM_STEPS: tuple[Step, ...] = (
    edits.set_licenses,
    edits.check_license_peak,
    edits.set_nodes,
    _record_default_partition,
    edits.set_count,
    edits.check_contents,
    edits.check_overlap,
    edits.check_jobs,
)
_CREATE_STEPS = (
    *WINDOW_STEPS,
    *_OWNER_STEPS,
    *CLAIM_STEPS,
    edits.set_comment,
    _set_identity,
    owners.check_associations,
)
_UPDATE_STEPS: tuple[Step, ...] = (
    edits.set_flags,
    edits.set_partition,
    owners.set_accounts,
    edits.set_licenses,
    edits.clear_features,
    owners.set_users,
    owners.check_owned,
    edits.set_times,
    edits.check_period,
    edits.set_nodes,
    edits.set_count,
    edits.check_contents,
    edits.check_overlap,
    edits.check_jobs,
    edits.check_license_peak,
    edits.set_comment,
    owners.check_associations,
)


def draft(steps: tuple[Step, ...], book: Book, site: Site, request: Request, now: int) -> Edited:
    """A new reservation after the given steps, not yet in the book."""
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
    return edits.apply(steps, Edit(book, site, settled, now), blank)


def outage(site: Site, request: Request, now: int) -> Edited:
    """The maintenance that would take down the request's nodes, to ask what if. By default it is now, for a minute."""
    if not (request.nodes or request.partition or request.features):
        return Failure(Refusal("invalid_node", "name a reservation, or give Nodes, PartitionName or Features"))
    open_ended = request.end is None and request.duration_minutes is None
    timed = replace(request, flags=("MAINT",), duration_minutes=1 if open_ended else request.duration_minutes)
    return Result.do(
        replace(maintenance, nodes=nodes)
        for maintenance in draft(WINDOW_STEPS, Book(), site, timed, now)
        for nodes in edits.nodes_matching(site, request).bind(_at_least_one)
    )


def _at_least_one(nodes: tuple[str, ...]) -> Result[tuple[str, ...], Refusal]:
    return Success(nodes) if nodes else Failure(Refusal("invalid_node", "no node matches all that was given"))


def _marked(site: Site, now: int, change: Change) -> Change:
    return change.then(accounting.mark_maintenance(change.book, site, now))


def create(book: Book, site: Site, request: Request, now: int) -> Result[Change, Refusal]:
    """Add a reservation. The start defaults to now, an end beats a duration, and named nodes beat a count."""

    def enter(reservation: Reservation) -> Change:
        change = accounting.add(replace(book, counter=reservation.id), site, reservation, now)
        return _marked(site, now, change) if "MAINT" in reservation.flags else change

    return draft(_CREATE_STEPS, book, site, request, now).map(enter)


def _skip(site: Site, name: str, now: int, change: Change) -> Result[Change, Refusal]:
    reservation = change.book.reservations[name]
    if reservation.schedule.repeat is None:
        return Failure(Refusal("not_supported", "only a repeating reservation can skip an occurrence", names=(name,)))
    following = replace(reservation, schedule=skipped(reservation.schedule))
    if not in_range(following.schedule.window.end):
        return Failure(Refusal("invalid_time", "times must lie in the years 1970 to 2999"))
    cancelled = change.then(accounting.remove(change.book, site, reservation, now))
    return Success(cancelled.then(accounting.add(cancelled.book, site, following, now)))


def _edit(site: Site, name: str, request: Request, now: int, change: Change) -> Result[Change, Refusal]:
    book = change.book
    old = book.reservations[name]
    if request.nodes == () and request.node_count is None:
        request = replace(request, node_count=len(old.nodes))

    def enter(new: Reservation) -> Change:
        return change.then(accounting.modify(book, site, new, now))

    return edits.apply(_UPDATE_STEPS, Edit(book, site, request, now), old).map(enter)


def _without_unchanged(request: Request, old: Reservation) -> Request:
    """Of a restatement's figures only those that were edited count, so that the others cannot contradict them."""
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
        change: Result[Change, Refusal] = Success(advance(book, site, old, now))
        if request.skip:
            change = change.bind(partial(_skip, site, old.name, now))
        # Skipping alone only frees nodes, so nothing that has moved onto them can refuse it.
        if request == Request(name=old.name, skip=True):
            return change
        asked = _without_unchanged(request, old) if request.restated else request
        return change.bind(partial(_edit, site, old.name, asked, now))

    return find(book, request.name).bind(revise).map(partial(_marked, site, now))


def delete(book: Book, site: Site, name: str | None, now: int) -> Result[Change, Refusal]:
    def remove(old: Reservation) -> Result[Change, Refusal]:
        if jobs := site.unfinished_in.get(old.name):
            return Failure(Refusal("reservation_busy", "it is still in use", jobs=tuple(job.name for job in jobs)))
        return Success(accounting.remove(book, site, old, now))

    return find(book, name).bind(remove).map(partial(_marked, site, now))
