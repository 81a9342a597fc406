"""The periodic pass. Nothing else depends on its having run, except for repairs and for purging."""

from collections.abc import Callable, Iterable, Iterator

from msgspec import Struct

from htools.model.values import replace
from htools.reservations import accounting
from htools.reservations.accounting import Change, Event
from htools.reservations.book import Book, drop, listed, put
from htools.reservations.conflicts import collisions, pick
from htools.reservations.jobs import is_overrunning
from htools.reservations.records import Reservation
from htools.reservations.schedule import MINUTE, caught_up, has_ended, in_range, is_active
from htools.reservations.site import Site, unknown_among
from htools.reservations.wording import some_of

URGENT_SECONDS = 10 * MINUTE

Task = Callable[[Book, Site, Reservation, int], Change]


class Notice(Struct, frozen=True):
    """Something for an operator to look at. It never discards a reservation or stops a job."""

    kind: str  # a key of `_NOTICES`
    reservation: str
    names: tuple[str, ...]
    urgent: bool = False


_NOTICES = {
    "vanished_nodes": "has nodes that the cluster no longer has",
    "vanished_users": "has users that the cluster no longer lists",
    "vanished_accounts": "has accounts that the cluster no longer lists",
    "vanished_groups": "has user groups that the cluster no longer lists",
    "vanished_licenses": "has licences that the cluster no longer lists",
    "vanished_partition": "has a partition that the cluster no longer has",
    "unreplaced_nodes": "has failed nodes, and too few are free to replace them",
    "unfollowed_nodes": "lacks nodes of its partition, which another reservation holds",
    "overrun": "is over, but these still use it",
}


def notice_text(notice: Notice) -> str:
    return f"reservation {notice.reservation} {_NOTICES[notice.kind]}: {some_of(notice.names)}"


class JobCount(Struct, frozen=True):
    pending: int
    running: int


class TickResult(Struct, frozen=True):
    change: Change
    purged: tuple[str, ...]
    notices: tuple[Notice, ...]
    job_counts: tuple[tuple[str, JobCount], ...]


def _for_each(tasks: Iterable[Task], book: Book, site: Site, names: Iterable[str], now: int) -> Change:
    events: list[Event] = []
    for task in tasks:
        for name in names:
            if reservation := book.reservations.get(name):
                change = task(book, site, reservation, now)
                book = change.book
                events += change.events
    return Change(book, tuple(events))


def advance(book: Book, site: Site, reservation: Reservation, now: int) -> Change:
    """Move a repeating reservation to its current occurrence, in one step however many have passed."""
    schedule = caught_up(reservation.schedule, now)
    if schedule == reservation.schedule or not in_range(schedule.window.end):
        return Change(book)
    return accounting.add(book, site, replace(reservation, schedule=schedule), now)


def _purge_ended(book: Book, site: Site, reservation: Reservation, now: int) -> Change:
    done = has_ended(reservation.schedule, now) and reservation.name not in site.unfinished_in
    return Change(drop(book, reservation.name) if done else book)


def _purge_idle(book: Book, site: Site, reservation: Reservation, now: int) -> Change:
    """Apply PURGE_COMP. Of a repeating reservation only the occurrence goes. Accounting learns of the early end."""
    if reservation.purge_minutes is None:
        return Change(book)
    if reservation.name in site.unfinished_in:
        return Change(book if reservation.idle_since is None else put(book, replace(reservation, idle_since=None)))
    if reservation.idle_since is None:
        return Change(put(book, replace(reservation, idle_since=now)))
    if now < max(reservation.idle_since, reservation.schedule.start) + reservation.purge_minutes * MINUTE:
        return Change(book)
    return accounting.skip(book, site, reservation, now)


def _members(site: Site, reservation: Reservation, now: int) -> tuple[str, ...] | None:
    """The nodes of the partition that a reservation follows, if it still follows one."""
    if "PART_NODES" not in reservation.flags or has_ended(reservation.schedule, now):
        return None
    partition = site.partitions.get(reservation.partition or "")
    return partition.nodes if partition else None


def _follow_partition(book: Book, site: Site, reservation: Reservation, now: int) -> Change:
    members = _members(site, reservation, now)
    if members is None or members == reservation.nodes:
        return Change(book)
    overlapping = collisions(book, replace(reservation, nodes=members), now)
    taken = {node for hold in overlapping for node in hold.reservation.nodes}.difference(reservation.nodes)
    nodes = tuple(node for node in members if node not in taken)
    return accounting.modify(book, site, replace(reservation, nodes=nodes), now)


def follow_partitions(book: Book, site: Site, now: int) -> Change:
    """Give each PART_NODES reservation its partition's present nodes, except those that another already holds."""
    followers = [reservation.name for reservation in listed(book) if "PART_NODES" in reservation.flags]
    return _for_each((advance, _follow_partition), book, site, followers, now)


def _failed_nodes(site: Site, reservation: Reservation, now: int) -> tuple[str, ...]:
    """The nodes to swap. During maintenance nodes are meant to go down, so those stay unless the flag says so."""
    flags, schedule = reservation.flags, reservation.schedule
    in_maintenance = "MAINT" in flags and "REPLACE_DOWN" not in flags and is_active(schedule, now)
    if "SPEC_NODES" in flags or "STATIC" in flags or in_maintenance or has_ended(schedule, now):
        return ()
    return tuple(node for node in reservation.nodes if node not in site.available)


def _replace_failed(book: Book, site: Site, reservation: Reservation, now: int) -> Change:
    failed = _failed_nodes(site, reservation, now)
    if not failed:
        return Change(book)
    remaining = replace(reservation, nodes=tuple(node for node in reservation.nodes if node in site.available))
    among = site.available.difference(site.running_on) if "REPLACE_DOWN" in reservation.flags else site.available
    repaired = pick(book, site, remaining, len(failed), now, among).map(lambda nodes: replace(reservation, nodes=nodes))
    return repaired.map(lambda new: accounting.modify(book, site, new, now)).value_or(Change(book))


def vanished(site: Site, reservation: Reservation) -> list[Notice]:
    """Notices of what a reservation names that the site no longer has."""
    name, partition = reservation.name, reservation.partition
    notices = (
        Notice("vanished_nodes", name, tuple(node for node in reservation.nodes if node not in site.position)),
        Notice("vanished_users", name, unknown_among(site.users, reservation.users)),
        Notice("vanished_accounts", name, unknown_among(site.accounts, reservation.accounts)),
        Notice("vanished_groups", name, unknown_among(site.groups, reservation.groups)),
        Notice("vanished_licenses", name, tuple(sorted(set(reservation.licenses).difference(site.licenses)))),
        Notice("vanished_partition", name, (partition,) if partition and partition not in site.partitions else ()),
    )
    return [notice for notice in notices if notice.names]


def _notices(site: Site, reservation: Reservation, now: int) -> Iterator[Notice]:
    name = reservation.name
    yield from vanished(site, reservation)
    if failed := _failed_nodes(site, reservation, now):
        yield Notice("unreplaced_nodes", name, failed, urgent=now >= reservation.schedule.start - URGENT_SECONDS)
    if left_out := set(_members(site, reservation, now) or ()).difference(reservation.nodes):
        yield Notice("unfollowed_nodes", name, tuple(sorted(left_out)))
    bound = site.unfinished_in.get(name, ())
    if late := tuple(job.name for job in bound if is_overrunning(site, reservation, job, now)):
        yield Notice("overrun", name, late)


def _job_count(site: Site, reservation: Reservation) -> JobCount:
    states = [job.state for job in site.unfinished_in.get(reservation.name, ())]
    return JobCount(states.count("pending"), states.count("running"))


def tick(book: Book, site: Site, now: int) -> TickResult:
    """Advance, purge, follow partitions, replace failed nodes and mark maintenance.

    Over-running jobs are named in the notices; ending or holding them is the scheduler's business.
    """
    names = [reservation.name for reservation in listed(book)]
    tasks = (advance, _purge_ended, _purge_idle, _follow_partition, _replace_failed)
    change = _for_each(tasks, book, site, names, now)
    remaining = listed(change.book)
    return TickResult(
        change=accounting.mark_maintenance(site, now, change),
        purged=tuple(name for name in names if name not in change.book.reservations),
        notices=tuple(notice for reservation in remaining for notice in _notices(site, reservation, now)),
        job_counts=tuple((reservation.name, _job_count(site, reservation)) for reservation in remaining),
    )
