"""What stands in a reservation's way: other reservations, running jobs, and a shortage of licences."""

from collections.abc import Iterable, Iterator, Sequence

from returns.result import Failure, Success
from toolz import unique

from htools.reservations.access import attracts
from htools.reservations.book import Book, near
from htools.reservations.coincidence import first_meeting, meeting_among, peak_demand
from htools.reservations.records import DRAFT_ID, Hold, Refusal, Reservation
from htools.reservations.request import Edit, Edited
from htools.reservations.site import Job, Site, in_order, indexed


def _neighbours(book: Book, reservation: Reservation) -> Iterator[Reservation]:
    return (other for other in near(book, reservation.schedule.extent) if other.id != reservation.id)


def _meeting(reservation: Reservation, others: Iterable[Reservation], now: int) -> Iterator[Hold]:
    for other in others:
        if window := first_meeting(reservation.schedule, other.schedule, now):
            yield Hold(other, window)


def reserved_nodes(book: Book, reservation: Reservation, now: int) -> frozenset[str]:
    """The nodes that others hold during any occurrence of this one, whatever their flags."""
    holds = _meeting(reservation, _neighbours(book, reservation), now)
    return frozenset(node for hold in holds for node in hold.reservation.nodes)


def collisions(book: Book, reservation: Reservation, now: int) -> Iterator[Hold]:
    """The others that share a node and a time with this one. A flag on either side excuses that."""
    if reservation.may_overlap:
        return iter(())
    nodes = frozenset(reservation.nodes)
    sharing = (other for other in _neighbours(book, reservation) if not nodes.isdisjoint(other.nodes))
    return _meeting(reservation, (other for other in sharing if not other.may_overlap), now)


def double_booked(reservations: Sequence[Reservation], now: int) -> Iterator[Reservation]:
    """Some that collide with another, if any do. Nodes with the same holders are looked at once."""
    exclusive = [(place, each) for place, each in enumerate(reservations) if not each.may_overlap]
    holders = indexed((node, place) for place, each in exclusive for node in each.nodes)
    for places in unique(tuple(places) for places in holders.values() if len(places) > 1):
        met = meeting_among([reservations[place].schedule for place in places], now)
        yield from (reservations[places[index]] for index in met)


def check_overlap(edit: Edit, reservation: Reservation) -> Edited:
    hold = next(collisions(edit.book, reservation, edit.now), None)
    if hold is None:
        return Success(reservation)
    taken = frozenset(hold.reservation.nodes)
    shared = tuple(node for node in reservation.nodes if node in taken)
    return Failure(Refusal("overlap", "these nodes are already reserved", nodes=shared, hold=hold))


def outsiders_on(site: Site, reservation: Reservation, node: str, now: int) -> Iterator[Job]:
    """The running jobs, other than the reservation's own, that will still be on a node when it is wanted."""
    wanted_at = max(now, reservation.schedule.start)
    for job in site.running_on.get(node, ()):
        attracted = reservation.id != DRAFT_ID and attracts(site, reservation, job)
        if job.runs_past(wanted_at) and job.reservation != reservation.name and not attracted:
            yield job


def outsiders(site: Site, reservation: Reservation, nodes: Iterable[str], now: int) -> list[Job]:
    jobs = (job for node in nodes for job in outsiders_on(site, reservation, node, now))
    return list(unique(jobs, key=lambda job: job.name))


def check_jobs(edit: Edit, reservation: Reservation) -> Edited:
    jobs = [] if "IGNORE_JOBS" in reservation.flags else outsiders(edit.site, reservation, reservation.nodes, edit.now)
    if not jobs:
        return Success(reservation)
    nodes = in_order(edit.site, {node for job in jobs for node in job.nodes}.intersection(reservation.nodes))
    return Failure(Refusal("nodes_busy", "these nodes are in use", nodes=nodes, jobs=tuple(job.name for job in jobs)))


def check_license_peak(edit: Edit, reservation: Reservation) -> Edited:
    """At no instant may reservations promise more of a licence than there is."""
    book, site, now = edit.book, edit.site, edit.now
    for name, wanted in sorted(reservation.licenses.items()):
        total = site.licenses.get(name, 0)
        holders = (other for other in _neighbours(book, reservation) if name in other.licenses)
        holds = list(_meeting(reservation, holders, now))
        demands = [(hold.reservation.schedule, hold.reservation.licenses[name]) for hold in holds]
        if wanted + sum(amount for _, amount in demands) <= total:
            continue
        promised = peak_demand(reservation.schedule, demands, now)
        if wanted + promised > total:
            reason = f"{wanted} wanted, but {promised} of {total} are already reserved"
            return Failure(Refusal("invalid_licenses", reason, names=(name,), hold=holds[0] if holds else None))
    return Success(reservation)
