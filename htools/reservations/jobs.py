"""What reservations mean for a job: access, start time, nodes and licences. Every occurrence of a repeat counts."""

from collections.abc import Iterable, Sequence

from returns.curry import partial
from returns.result import Failure, Result, Success

from htools.model.values import replace
from htools.reservations.book import Book, find, holds_in, listed
from htools.reservations.records import Hold, Refusal, Reservation, denies, unsigned
from htools.reservations.schedule import (
    MINUTE,
    UNLIMITED_MINUTES,
    Window,
    has_ended,
    last_begun,
    next_window,
    second_at,
)
from htools.reservations.site import Association, Job, Partition, Site, lineage

EMPTY_RETRY_SECONDS = 10 * MINUTE


def _list_admits(names: tuple[str, ...], held: Iterable[str | None]) -> bool:
    return not names or frozenset(held).isdisjoint(unsigned(names)) == denies(names)


def admits(site: Site, reservation: Reservation, job: Job) -> bool:
    """Whether a job has access.

    Each list that the reservation has must match, so users plus accounts means both. A parent account counts.
    """
    return (
        _list_admits(reservation.users, [job.user])
        and _list_admits(reservation.accounts, lineage(site, job.account))
        and _list_admits(reservation.groups, job.groups)
    )


def attracts(site: Site, reservation: Reservation, job: Job) -> bool:
    """Whether a job that names no reservation may use this one all the same."""
    magnetic = "MAGNETIC" in reservation.flags and not job.reservation
    return magnetic and admits(site, reservation, job)


def is_member(site: Site, reservation: Reservation, job: Job) -> bool:
    """Whether a job names the reservation and has access to it, or is attracted by it."""
    named = job.reservation == reservation.name and admits(site, reservation, job)
    return named or attracts(site, reservation, job)


def associations_of(site: Site, reservation: Reservation) -> tuple[Association, ...]:
    """The known associations that a reservation lists. They are derived, so they follow the accounting database."""
    return tuple(
        (user, account)
        for user, account in sorted(site.associations or ())
        if _list_admits(reservation.users, [user]) and _list_admits(reservation.accounts, [account])
    )


def unassociated(site: Site, reservation: Reservation) -> tuple[str, ...]:
    """The user-account pairs, or with users alone the users, that an enforcing accounting database lacks."""
    if site.associations is None or denies(reservation.users):
        return ()
    if reservation.accounts and not denies(reservation.accounts):
        pairs = ((user, account) for user in reservation.users for account in reservation.accounts)
        return tuple("/".join(pair) for pair in pairs if pair not in site.associations)
    charged = {user for user, _ in site.associations}
    return tuple(user for user in reservation.users if user not in charged)


def visible_to(book: Book, site: Site, user: str) -> list[Reservation]:
    """The reservations that a user may see under PrivateData: by name, or through an account or a group."""
    own = [job for job in site.jobs if job.user == user]
    pairs = [(user, job.account) for job in own] if site.associations is None else site.associations
    accounts = {None, *(account for owner, account in pairs if owner == user)}
    groups = tuple({group for job in own for group in job.groups})
    jobs = [Job("", user=user, account=account, groups=groups) for account in accounts]
    return [
        reservation
        for reservation in listed(book)
        if user in site.operators or user in reservation.users or any(admits(site, reservation, job) for job in jobs)
    ]


def _partition(site: Site, job: Job) -> Partition:
    return site.partitions.get(job.partition or site.default_partition or "") or Partition(())


def _limit_minutes(site: Site, job: Job) -> int:
    return _partition(site, job).max_minutes if job.limit_minutes is None else job.limit_minutes


def run_from(site: Site, job: Job, start: int) -> Window:
    """The time that a job would take up: until its known end, else for its limit or its partition's."""
    minutes = _limit_minutes(site, job)
    shares = 1 if minutes == UNLIMITED_MINUTES else _partition(site, job).gang_shares
    end = start + minutes * shares * MINUTE if job.end is None else job.end
    return Window(start, max(end, start + 1))


def submit(book: Book, site: Site, job: Job) -> Result[Reservation | None, Refusal]:
    """Find the reservation that a job names, if any. Access is checked; the time is not."""

    def admitted(reservation: Reservation) -> Result[Reservation | None, Refusal]:
        if admits(site, reservation, job):
            return Success(reservation)
        return Failure(Refusal("access_denied", "its user and account have no access", names=(reservation.name,)))

    return find(book, job.reservation).bind(admitted) if job.reservation else Success(None)


def confines(reservation: Reservation) -> bool:
    """Whether its jobs must stay on its nodes. One that holds only licences leaves them free."""
    licenses_only = bool(reservation.licenses) and not reservation.nodes
    return not licenses_only and reservation.flags.isdisjoint(("ANY_NODES", "FLEX"))


def next_hold(instant: int, reservation: Reservation) -> Result[Hold, Refusal]:
    """The occurrence in progress, else the coming one."""
    if window := next_window(reservation.schedule, instant):
        return Success(Hold(reservation, window))
    return Failure(Refusal("invalid_reservation", "it has ended", hold=Hold(reservation, reservation.schedule.window)))


def _open_at(instant: int, own: Reservation | None) -> Result[Reservation | None, Refusal]:
    if own is None or "FLEX" in own.flags:
        return Success(own)
    if "NO_HOLD_JOBS_AFTER" in own.flags and has_ended(own.schedule, instant):
        return Success(None)
    return next_hold(instant, own).bind(partial(_under_way, instant))


def _under_way(instant: int, hold: Hold) -> Result[Reservation | None, Refusal]:
    own = hold.reservation
    if instant < hold.window.start:
        return Failure(Refusal("invalid_time", "it has not begun", hold=hold, retry_at=hold.window.start))
    if confines(own) and not own.nodes:
        return Failure(Refusal("invalid_time", "it has no nodes", hold=hold, retry_at=instant + EMPTY_RETRY_SECONDS))
    return Success(own)


def can_start(book: Book, site: Site, job: Job, instant: int) -> Result[Reservation | None, Refusal]:
    """Check as `submit` does, and that the reservation is active. A job refused with no `retry_at` should be held."""
    return submit(book, site, job).bind(partial(_open_at, instant))


def attracting(book: Book, site: Site, job: Job, instant: int) -> list[Reservation]:
    """The active MAGNETIC reservations to try, in order, for a job that names none."""
    active = (hold.reservation for hold in holds_in(book, second_at(instant)))
    return [reservation for reservation in active if attracts(site, reservation, job)]


def _others_in(book: Book, job: Job, run: Window) -> list[Hold]:
    return [hold for hold in holds_in(book, run) if hold.reservation.name != job.reservation]


def closures(book: Book, job: Job, run: Window) -> list[tuple[Hold, Sequence[str]]]:
    """The other reservations that meet a run, each with the nodes that it closes to the job.

    MAINT or OVERLAP on the job's own reservation keeps that one's nodes open.
    """
    own = book.reservations.get(job.reservation or "")
    kept = frozenset(own.nodes if own and own.may_overlap else ())
    others = _others_in(book, job, run)
    closed = ((hold, [node for node in hold.reservation.nodes if node not in kept]) for hold in others)
    return [(hold, nodes) for hold, nodes in closed if nodes]


def usable_nodes(book: Book, site: Site, job: Job, start: int) -> Result[tuple[str, ...], Refusal]:
    """The nodes that reservations leave to a job that starts then. It need not finish within its own."""

    def usable(own: Reservation | None) -> Result[tuple[str, ...], Refusal]:
        offered = own.nodes if own and confines(own) else tuple(site.position)
        required = frozenset(job.nodes)
        if own and confines(own) and (outside := required.difference(offered)):
            reason = "required nodes lie outside it"
            return Failure(Refusal("invalid_reservation", reason, names=(own.name,), nodes=tuple(sorted(outside))))
        closing = closures(book, job if own else replace(job, reservation=None), run_from(site, job, start))
        if blocking := [(hold, nodes) for hold, nodes in closing if not required.isdisjoint(nodes)]:
            hold, nodes = max(blocking, key=lambda closure: closure[0].window.end)
            held = tuple(node for node in nodes if node in required)
            reason = "required nodes are reserved"
            return Failure(Refusal("nodes_busy", reason, nodes=held, hold=hold, retry_at=hold.window.end))
        closed = {node for _, nodes in closing for node in nodes}
        return Success(tuple(node for node in offered if node not in closed))

    return can_start(book, site, job, start).bind(usable)


def withheld_licenses(book: Book, site: Site, job: Job, name: str, start: int) -> int:
    """How many of a licence other reservations keep from a job that starts then."""
    holds = _others_in(book, job, run_from(site, job, start))
    return sum(hold.reservation.licenses.get(name, 0) for hold in holds)


def licenses_fit(book: Book, site: Site, job: Job, start: int) -> Result[Job, Refusal]:
    """Check that the licences that a job wants, those in use and those reserved are within each total."""
    run = run_from(site, job, start)
    for name, wanted in sorted(job.licenses.items()):
        if name not in site.licenses:
            return Failure(Refusal("invalid_licenses", "no such licence", names=(name,), known=tuple(site.licenses)))
        users = (other for other in site.jobs if other.licenses and other.name != job.name)
        in_use = sum(other.licenses.get(name, 0) for other in users if other.runs_past(run.start))
        withheld, total = withheld_licenses(book, site, job, name, start), site.licenses[name]
        if wanted + in_use + withheld > total:
            holds = (hold for hold in _others_in(book, job, run) if name in hold.reservation.licenses)
            soonest = min(holds, key=lambda hold: hold.window.end, default=None)
            reason = f"{wanted} wanted, but of {total} there are {in_use} in use and {withheld} reserved"
            retry_at = soonest.window.end if soonest else None
            return Failure(Refusal("invalid_licenses", reason, names=(name,), hold=soonest, retry_at=retry_at))
    return Success(job)


def trimmed(book: Book, site: Site, job: Job, now: int) -> Job:
    """Cut a starting job's time limit to end before others need its nodes, but not below its minimum."""
    run, nodes = run_from(site, job, now), frozenset(job.nodes)
    sharing = (hold for hold in _others_in(book, job, run) if not nodes.isdisjoint(hold.reservation.nodes))
    # An occurrence that is already under way cannot be avoided, but the one after it can.
    coming = (
        hold.window if hold.window.start > now else next_window(hold.reservation.schedule, hold.window.end)
        for hold in sharing
    )
    starts = [window.start for window in coming if window and window.start < run.end]
    if not starts:
        return job
    minutes = max(min(_limit_minutes(site, job), max(0, min(starts) - now) // MINUTE), job.min_minutes)
    return replace(job, limit_minutes=minutes, end=now + minutes * MINUTE)


def is_overrunning(site: Site, reservation: Reservation, job: Job, now: int) -> bool:
    """Whether a bound job has outlived the occurrence that it started in; with no known start, the latest one.

    A pending job can wait for the next occurrence, so it over-runs only a reservation that does not repeat.
    Under NO_HOLD_JOBS_AFTER a job may start after the end, so only one that is known to have started before over-runs.
    """
    if "NO_HOLD_JOBS_AFTER" in reservation.flags and (job.start is None or job.start >= reservation.schedule.end):
        return False
    waits = job.state == "pending" and reservation.schedule.repeat is not None
    if waits or job.state == "finished" or "FLEX" in reservation.flags:
        return False
    window = last_begun(reservation.schedule, now if job.start is None else job.start) or reservation.schedule.window
    return now > window.end + site.overrun_minutes * MINUTE
