"""Create, update and delete. Each gives a new book or a refusal, so a change is all or nothing by construction."""

from returns.curry import partial
from returns.result import Failure, Result, Success

from htools.model.values import replace
from htools.reservations import accounting, conflicts, edits, owners
from htools.reservations.accounting import Change, mark_maintenance
from htools.reservations.book import MAX_RESERVATIONS, TOO_MANY, Book, find, free_ids
from htools.reservations.clock import MINUTE, at_instant
from htools.reservations.records import DRAFT_ID, MAX_NAME_LENGTH, Refusal, Reservation, is_name
from htools.reservations.request import OUT_OF_RANGE, Edit, Edited, Request, Step, through
from htools.reservations.schedule import starting
from htools.reservations.site import Site
from htools.reservations.upkeep import advance


def _set_identity(edit: Edit, partial_plan: Reservation) -> Edited:
    """The next free id, and without a name one made of the first owner and that id."""
    book = edit.book
    if len(book.reservations) >= MAX_RESERVATIONS:
        return Failure(TOO_MANY)
    if not partial_plan.name:
        owner = partial_plan.owners[0].removeprefix("-")[: MAX_NAME_LENGTH - 16]
        number = next(number for number in free_ids(book) if f"{owner}_{number}" not in book.reservations)
        return Success(replace(partial_plan, name=f"{owner}_{number}", id=number))
    if not is_name(partial_plan.name):
        return Failure(
            Refusal(
                "invalid_reservation",
                f"not a name of 1 to {MAX_NAME_LENGTH} printable characters",
                names=(partial_plan.name,),
            )
        )
    if partial_plan.name in book.reservations:
        return Failure(Refusal("invalid_reservation", "the name is taken", names=(partial_plan.name,)))
    return Success(replace(partial_plan, id=next(free_ids(book))))


def _record_default_partition(edit: Edit, partial_plan: Reservation) -> Edited:
    picks = edit.request.node_count and partial_plan.partition is None
    return Success(replace(partial_plan, partition=edit.site.default_partition) if picks else partial_plan)


WINDOW_STEPS: tuple[Step, ...] = (edits.set_times, edits.set_flags, edits.check_period, edits.set_partition)
_NODE_STEPS = (edits.set_nodes, edits.set_count, edits.check_contents, conflicts.check_overlap, conflicts.check_jobs)
CLAIM_STEPS = (edits.set_licenses, conflicts.check_license_peak, _record_default_partition, *_NODE_STEPS)
_USER_STEPS = (owners.set_users, owners.check_owned)
_CREATE_STEPS = (*WINDOW_STEPS, owners.set_accounts, *_USER_STEPS, *CLAIM_STEPS, edits.set_comment, _set_identity)
# Slurm's order, which decides the error when a request has several faults.
_UPDATE_STEPS = (
    *(edits.set_flags, edits.set_partition, owners.set_accounts, edits.set_licenses, edits.clear_features),
    *(*_USER_STEPS, edits.set_times, edits.check_period, *_NODE_STEPS, conflicts.check_license_peak, edits.set_comment),
)


def _edited(steps: tuple[Step, ...], edit: Edit, reservation: Reservation) -> Edited:
    return through((partial(step, edit) for step in (*steps, owners.check_associations)), reservation)


def partial_plan(steps: tuple[Step, ...], book: Book, site: Site, request: Request, now: int) -> Edited:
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
    return _edited(steps, Edit(book, site, settled, now), blank)


def outage(site: Site, request: Request, now: int) -> Edited:
    """The maintenance that would take down the request's nodes, to ask what if. By default it is now, for a minute."""
    if not (request.nodes or request.partition or request.features):
        return Failure(Refusal("invalid_node", "name a reservation, or give Nodes, PartitionName or Features"))
    open_ended = request.end is None and request.duration_minutes is None
    timed = replace(request, flags=("MAINT",), duration_minutes=1 if open_ended else request.duration_minutes)
    nothing = Refusal("invalid_node", "no node matches all that was given")
    return Result.do(
        replace(maintenance, nodes=nodes)
        for maintenance in partial_plan(WINDOW_STEPS, Book(), site, timed, now)
        for nodes in edits.nodes_matching(site, request).bind(lambda met: Success(met) if met else Failure(nothing))
    )


def create(book: Book, site: Site, request: Request, now: int) -> Result[Change, Refusal]:
    """Add a reservation. The start defaults to now, an end beats a duration, and named nodes beat a count."""

    def enter(reservation: Reservation) -> Change:
        change = accounting.add(replace(book, counter=reservation.id), site, reservation, now)
        return mark_maintenance(site, now, change) if "MAINT" in reservation.flags else change

    return partial_plan(_CREATE_STEPS, book, site, request, now).map(enter)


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
        asked = _without_unchanged(request, old) if request.restated else request
        skip, edit = partial(_skip, site, old.name, now), partial(_edit, site, old.name, asked, now)
        # Skipping alone only frees nodes, so nothing that has moved onto them can refuse it.
        steps = [skip] if request == Request(name=old.name, skip=True) else [skip, edit] if request.skip else [edit]
        return through(steps, advance(book, site, old, now))

    return find(book, request.name).bind(revise).map(partial(mark_maintenance, site, now))


def delete(book: Book, site: Site, name: str | None, now: int) -> Result[Change, Refusal]:
    def remove(old: Reservation) -> Result[Change, Refusal]:
        if jobs := site.unfinished_in.get(old.name):
            return Failure(Refusal("reservation_busy", "it is still in use", jobs=tuple(job.name for job in jobs)))
        return Success(accounting.remove(book, site, old, now))

    return find(book, name).bind(remove).map(partial(mark_maintenance, site, now))
