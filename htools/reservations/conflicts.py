"""Conflicts with other reservations, running jobs and licence totals, and choosing nodes that have none.

Repeats are endless, but can be compared in finite time. Between the first start and end of one schedule and those of
the next, all that happens repeats each week, until some zone changes its clocks. So it is enough to look just after
each such boundary, and around one example of each kind of clock change.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice, pairwise

from returns.curry import partial
from returns.result import Failure, Result, Success
from toolz import unique

from htools.reservations.book import Book, near
from htools.reservations.jobs import attracts
from htools.reservations.records import DRAFT_ID, Features, Hold, Refusal, Reservation
from htools.reservations.request import Edit, Edited
from htools.reservations.schedule import (
    DAY,
    FOREVER,
    WEEK,
    Schedule,
    Window,
    clock_changes,
    first_window_in,
    utc_offset,
    windows_in,
)
from htools.reservations.site import Job, Site, full_name, in_order, indexed

_YEAR_WEEKS = 52
_CYCLE_YEARS = 29  # dates return to the same weekdays after 28 years
_REACH = 2 * WEEK + DAY  # a whole week of the pattern, once the longest occurrence has run out


@cache
def _sample_clock_changes(zones: tuple[str, ...], year: int) -> tuple[int, ...]:
    """The clock changes of a year and the next, and of the later ones the first of each kind."""

    def changes(first: int, last: int) -> list[int]:
        years = [range(number * _YEAR_WEEKS, (number + 1) * _YEAR_WEEKS) for number in range(first, last + 1)]
        return sorted(change for zone in zones for weeks in years for change in clock_changes(zone, weeks))

    def kind(change: int) -> tuple[int, ...]:
        around = (-_REACH, -WEEK - 1, -1, 0, WEEK, _REACH)
        return (change % WEEK, *(utc_offset(change + shift, zone) for zone in zones for shift in around))

    return (*changes(year, year + 1), *unique(changes(year + 2, year + _CYCLE_YEARS), key=kind))


def _samples(zones: tuple[str, ...], stretch: Window) -> Iterator[Window]:
    yield Window(stretch.start, min(stretch.start + _REACH, stretch.end))
    if zones and stretch.end - stretch.start > _REACH:
        for change in _sample_clock_changes(zones, max(1, stretch.start // (_YEAR_WEEKS * WEEK))):
            sample = Window(max(change - _REACH, stretch.start), min(change + _REACH, stretch.end))
            if sample.start < sample.end:
                yield sample


def _merged(windows: Iterable[Window]) -> list[Window]:
    joined: list[Window] = []
    for window in sorted(windows):
        if joined and window.start <= joined[-1].end:
            joined[-1] = Window(joined[-1].start, max(joined[-1].end, window.end))
        else:
            joined.append(window)
    return joined


def sample_spans(schedules: Sequence[Schedule], span: Window, boundaries: Iterable[int] = ()) -> list[Window]:
    """The parts of a span outside which the schedules do nothing together that they have not done before."""
    zones = tuple(sorted({schedule.zone for schedule in schedules if schedule.repeat not in (None, "HOURLY")}))
    edges = {*boundaries, *(edge for schedule in schedules for edge in schedule.window)}
    cuts = [span.start, *sorted(edge for edge in edges if span.start < edge < span.end), span.end]
    return _merged(sample for start, end in pairwise(cuts) for sample in _samples(zones, Window(start, end)))


def _first_overlap_in(one: Schedule, other: Schedule, span: Window) -> Window | None:
    since = span.start
    while mine := first_window_in(one, Window(since, span.end)):
        theirs = first_window_in(other, Window(max(since, mine.start), span.end))
        if theirs is None or theirs.start < mine.end:
            return theirs
        since = theirs.start
    return None


def _first_overlap(one: Schedule, other: Schedule, since: int) -> Window | None:
    """The first occurrence of `other` that overlaps one of `one`, from an instant on."""
    span = Window(max(since, one.start, other.start), min(one.end, other.end))
    if span.start >= span.end:
        return None
    if other.repeat is None:
        return other.window if one.repeat is None or first_window_in(one, span) else None
    if one.repeat is None:
        return first_window_in(other, span)
    overlaps = (_first_overlap_in(one, other, sample) for sample in sample_spans((one, other), span))
    return next(filter(None, overlaps), None)


def _overlapping_among(schedules: Sequence[Schedule], since: int) -> Iterator[int]:
    """The indexes of schedules that overlap an earlier occurrence of another, found in one sweep."""
    span = Window(since, FOREVER)
    samples = sample_spans(schedules, span) if any(schedule.repeat for schedule in schedules) else []
    occurrences = sorted(
        (window, place)
        for place, schedule in enumerate(schedules)
        for sample in (samples if schedule.repeat else [span])
        for window in windows_in(schedule, sample)
    )
    busy_until, holder = since, None
    for (start, end), place in occurrences:
        if start < busy_until and holder not in (None, place):
            yield place
        if end > busy_until:
            busy_until, holder = end, place


def _peak_demand(during: Schedule, demands: Sequence[tuple[Schedule, int]], since: int) -> int:
    """The most that the demands add up to at any instant in an occurrence of `during`."""
    span = Window(max(since, during.start), during.end)
    if span.start >= span.end:
        return 0
    samples = sample_spans([during, *(schedule for schedule, _ in demands)], span)

    def edges(schedule: Schedule, amount: int) -> Iterator[tuple[int, int]]:
        # Merged, because a day-long window runs into the next on the night that loses an hour.
        spans = samples if schedule.repeat else [span]
        for window in _merged(window for sample in spans for window in windows_in(schedule, sample)):
            yield max(window.start, span.start), amount
            yield window.end, -amount

    # `during` outweighs all the rest together, so the overall peak falls inside it.
    weight = 1 + sum(amount for _, amount in demands)
    level = peak = 0
    for _, step in sorted(edge for demand in [(during, weight), *demands] for edge in edges(*demand)):
        level += step
        peak = max(peak, level)
    return peak - weight


def _neighbours(book: Book, reservation: Reservation) -> Iterator[Reservation]:
    return (other for other in near(book, reservation.schedule.extent) if other.id != reservation.id)


def _overlapping(reservation: Reservation, others: Iterable[Reservation], now: int) -> Iterator[Hold]:
    for other in others:
        if window := _first_overlap(reservation.schedule, other.schedule, now):
            yield Hold(other, window)


def _reserved_nodes(book: Book, reservation: Reservation, now: int) -> frozenset[str]:
    """The nodes that other reservations hold during any occurrence of this one, whatever their flags."""
    holds = _overlapping(reservation, _neighbours(book, reservation), now)
    return frozenset(node for hold in holds for node in hold.reservation.nodes)


def collisions(book: Book, reservation: Reservation, now: int) -> Iterator[Hold]:
    """The others that share a node and a time with this one. A flag on either side excuses that."""
    if reservation.may_overlap:
        return iter(())
    nodes = frozenset(reservation.nodes)
    sharing = (other for other in _neighbours(book, reservation) if not nodes.isdisjoint(other.nodes))
    return _overlapping(reservation, (other for other in sharing if not other.may_overlap), now)


def double_booked(reservations: Sequence[Reservation], now: int) -> Iterator[Reservation]:
    """Some of the reservations that overlap another, if any do. Nodes with the same holders are looked at once."""
    exclusive = [(place, reservation) for place, reservation in enumerate(reservations) if not reservation.may_overlap]
    holders = indexed((node, place) for place, reservation in exclusive for node in reservation.nodes)
    for places in unique(tuple(places) for places in holders.values() if len(places) > 1):
        met = _overlapping_among([reservations[place].schedule for place in places], now)
        yield from (reservations[places[index]] for index in met)


def check_overlap(edit: Edit, reservation: Reservation) -> Edited:
    """Refuse a reservation that shares a node and a time with another."""
    hold = next(collisions(edit.book, reservation, edit.now), None)
    if hold is None:
        return Success(reservation)
    taken = frozenset(hold.reservation.nodes)
    shared = tuple(node for node in reservation.nodes if node in taken)
    return Failure(Refusal("overlap", "these nodes are already reserved", nodes=shared, hold=hold))


def _outsiders_on(site: Site, reservation: Reservation, node: str, now: int) -> Iterator[Job]:
    """The running jobs, other than the reservation's own, that will still be on a node when it is wanted."""
    wanted_at = max(now, reservation.schedule.start)
    for job in site.running_on.get(node, ()):
        attracted = reservation.id != DRAFT_ID and attracts(site, reservation, job)
        if job.runs_past(wanted_at) and job.reservation != reservation.name and not attracted:
            yield job


def outsiders(site: Site, reservation: Reservation, nodes: Iterable[str], now: int) -> list[Job]:
    """The running jobs of others that are in the way on any of the nodes."""
    jobs = (job for node in nodes for job in _outsiders_on(site, reservation, node, now))
    return list(unique(jobs, key=lambda job: job.name))


def check_jobs(edit: Edit, reservation: Reservation) -> Edited:
    """Refuse a reservation whose nodes are in use, unless it has IGNORE_JOBS."""
    jobs = [] if "IGNORE_JOBS" in reservation.flags else outsiders(edit.site, reservation, reservation.nodes, edit.now)
    if not jobs:
        return Success(reservation)
    nodes = in_order(edit.site, {node for job in jobs for node in job.nodes}.intersection(reservation.nodes))
    return Failure(Refusal("nodes_busy", "these nodes are in use", nodes=nodes, jobs=tuple(job.name for job in jobs)))


def check_license_peak(edit: Edit, reservation: Reservation) -> Edited:
    """Refuse a reservation if, at any instant, more of a licence would be reserved than there is."""
    book, site, now = edit.book, edit.site, edit.now
    for name, wanted in sorted(reservation.licenses.items()):
        total = site.licenses.get(name, 0)
        holders = (other for other in _neighbours(book, reservation) if name in other.licenses)
        holds = list(_overlapping(reservation, holders, now))
        demands = [(hold.reservation.schedule, hold.reservation.licenses[name]) for hold in holds]
        if wanted + sum(amount for _, amount in demands) <= total:
            continue
        promised = _peak_demand(reservation.schedule, demands, now)
        if wanted + promised > total:
            reason = f"{wanted} wanted, but {promised} of {total} are already reserved"
            return Failure(Refusal("invalid_licenses", reason, names=(name,), hold=holds[0] if holds else None))
    return Success(reservation)


def named_nodes(site: Site, given: Sequence[str]) -> Result[tuple[str, ...], Refusal]:
    """Resolve node names, into configuration order."""
    names = [full_name(site, node) for node in given]
    if unknown := tuple(node for node, name in zip(given, names, strict=True) if name is None):
        return Failure(Refusal("invalid_node", "no such node", nodes=unknown, known=tuple(site.position)))
    return Success(in_order(site, filter(None, names)))


def partition_nodes(site: Site, partition: str | None) -> Result[tuple[str, ...], Refusal]:
    """The nodes of a partition, or of the default one."""
    name, known = partition or site.default_partition, tuple(site.partitions)
    if name is None:
        return Failure(
            Refusal("no_default_partition", "there is no default partition, so one must be named", known=known)
        )
    if name not in site.partitions:
        return Failure(Refusal("invalid_partition", "no such partition", names=(name,), known=known))
    return Success(site.partitions[name].nodes)


def with_features(site: Site, features: Features, nodes: Sequence[str]) -> Result[Sequence[str], Refusal]:
    """Keep the nodes that satisfy a feature expression."""
    if not features:
        return Success(nodes)
    if unknown := tuple(name for _, name in features if name not in site.by_feature):
        return Failure(
            Refusal("invalid_feature", "no node has this feature", names=unknown, known=tuple(site.by_feature))
        )
    matching = frozenset(nodes)
    for operator, name in features:
        matching = matching & site.by_feature[name] if operator == "&" else matching | site.by_feature[name]
    return Success([node for node in nodes if node in matching])


def _least_to_move(site: Site, reservation: Reservation, nodes: Sequence[str], count: int, now: int) -> list[str]:
    def load_to_move(node: str) -> tuple[int, int]:
        sizes = [job.size for job in _outsiders_on(site, reservation, node, now)]
        return sum(sizes), len(sizes)

    return sorted(nodes, key=load_to_move)[:count]


def _avoiding_jobs(site: Site, reservation: Reservation, nodes: Sequence[str], count: int, now: int) -> list[str]:
    """Job by job, leave its nodes out unless too few would remain."""
    in_the_way = {job.name for job in outsiders(site, reservation, nodes, now)}
    left = frozenset(nodes)
    for job in site.jobs:
        if job.name in in_the_way and len(rest := left.difference(job.nodes)) >= count:
            left = rest
    return [node for node in nodes if node in left][:count]


def _best(site: Site, reservation: Reservation, nodes: Sequence[str], count: int, now: int) -> list[str]:
    """Up to `count` of the nodes: idle ones if there are enough, else those that will be free in time."""
    idle = list(islice((node for node in nodes if node not in site.running_on), count))
    if len(idle) == count:
        return idle
    if "IGNORE_JOBS" in reservation.flags:
        choose = _least_to_move if site.jobs_can_move else _avoiding_jobs
        return choose(site, reservation, nodes, count, now)
    return list(islice((node for node in nodes if not any(_outsiders_on(site, reservation, node, now))), count))


def pick(
    book: Book, site: Site, reservation: Reservation, count: int, now: int, among: frozenset[str] | None = None
) -> Result[tuple[str, ...], Refusal]:
    """Choose `count` more nodes, all or none, and return them with those it has. `among` narrows the choice."""

    def choose(matching: Sequence[str]) -> Result[tuple[str, ...], Refusal]:
        allowed = frozenset(matching) if "MAINT" in reservation.flags else site.available
        allowed = (allowed if among is None else allowed & among).difference(reservation.nodes)
        reserved = _reserved_nodes(book, reservation, now)
        usable = [node for node in matching if node in allowed]
        unreserved = [node for node in usable if node not in reserved]
        shared = [node for node in usable if node in reserved and reservation.may_overlap]
        chosen = _best(site, reservation, unreserved, count, now)
        chosen += _best(site, reservation, shared, count - len(chosen), now)
        if len(chosen) == count:
            return Success(in_order(site, (*reservation.nodes, *chosen)))
        offered = len(unreserved) + len(shared)
        counts = {
            "unavailable or already its own": len(matching) - len(usable),
            "reserved": len(usable) - offered,
            "in use": offered - len(chosen),
        }
        causes = "".join(f", {number} {cause}" for cause, number in counts.items() if number)
        reason = f"{count} wanted, but {len(chosen)} of the {len(matching)} matching nodes are free{causes}"
        jobs = outsiders(site, reservation, unreserved + shared, now) if counts["in use"] else []
        return Failure(Refusal("nodes_busy", reason, jobs=tuple(job.name for job in jobs)))

    matching = partition_nodes(site, reservation.partition).bind(partial(with_features, site, reservation.features))
    return matching.bind(choose)


def shrunk(site: Site, nodes: tuple[str, ...], count: int) -> tuple[str, ...]:
    """Reduce the nodes to `count`: drop vanished ones, then idle ones from the front, then the last ones."""
    idle = sorted((node for node in nodes if node not in site.running_on), key=lambda node: node in site.position)
    dropped = frozenset(idle[: len(nodes) - count])
    return tuple(node for node in nodes if node not in dropped)[:count]
