"""What stands in a reservation's way: other reservations, running jobs, and a shortage of licences."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from toolz import unique

from htools.reservations.access import attracts
from htools.reservations.book import Book, near
from htools.reservations.coincidence import first_meeting, meeting_among, peak_demand
from htools.reservations.records import DRAFT_ID, Hold, Refusal, Reservation
from htools.reservations.site import Job, Site, in_order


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
    holders: defaultdict[str, list[int]] = defaultdict(list)
    for place, reservation in enumerate(reservations):
        for node in () if reservation.may_overlap else reservation.nodes:
            holders[node].append(place)
    for places in unique(tuple(places) for places in holders.values() if len(places) > 1):
        met = meeting_among([reservations[place].schedule for place in places], now)
        yield from (reservations[places[index]] for index in met)


def overlap(book: Book, reservation: Reservation, now: int) -> Refusal | None:
    hold = next(collisions(book, reservation, now), None)
    if hold is None:
        return None
    taken = frozenset(hold.reservation.nodes)
    shared = tuple(node for node in reservation.nodes if node in taken)
    return Refusal("overlap", "these nodes are already reserved", nodes=shared, hold=hold)


def outsiders_on(site: Site, reservation: Reservation, node: str, now: int) -> Iterator[Job]:
    """The running jobs, other than the reservation's own, that will still be on a node when it is wanted."""
    wanted_at = max(now, reservation.schedule.start)
    jobs = (job for job in site.running_on.get(node, ()) if job.runs_past(wanted_at))
    if reservation.id == DRAFT_ID:
        return (job for job in jobs if job.reservation != reservation.name)
    return (job for job in jobs if job.reservation != reservation.name and not attracts(site, reservation, job))


def outsiders(site: Site, reservation: Reservation, nodes: Iterable[str], now: int) -> list[Job]:
    jobs = (job for node in nodes for job in outsiders_on(site, reservation, node, now))
    return list(unique(jobs, key=lambda job: job.name))


def busy_nodes(site: Site, reservation: Reservation, now: int) -> Refusal | None:
    jobs = [] if "IGNORE_JOBS" in reservation.flags else outsiders(site, reservation, reservation.nodes, now)
    if not jobs:
        return None
    nodes = in_order(site, {node for job in jobs for node in job.nodes}.intersection(reservation.nodes))
    return Refusal("nodes_busy", "these nodes are in use", nodes=nodes, jobs=tuple(job.name for job in jobs))


def license_shortage(book: Book, site: Site, reservation: Reservation, now: int) -> Refusal | None:
    """Whether, at some instant, reservations would promise more of a licence than there is."""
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
            return Refusal("invalid_licenses", reason, names=(name,), hold=holds[0] if holds else None)
    return None
