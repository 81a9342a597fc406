"""Searching forward in time: for a job's earliest start, and for the earliest window that could be reserved."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import TypeVar

from msgspec import Struct
from returns.curry import partial
from returns.result import Failure, Result, Success

from htools.model.values import replace
from htools.reservations.book import Book, holds_in, listed
from htools.reservations.changes import CLAIM_STEPS, WINDOW_STEPS, draft
from htools.reservations.conflicts import sample_spans
from htools.reservations.jobs import licenses_fit, run_from, usable_nodes
from htools.reservations.records import Refusal, Reservation
from htools.reservations.request import Edited, Request
from htools.reservations.schedule import FOREVER, LAST_INSTANT, PERIODS, Window, at_instant, first_window_in
from htools.reservations.site import Job, Site

Found = TypeVar("Found")


class Opening(Struct, frozen=True):
    start: int
    nodes: tuple[str, ...]  # all that the job may use then


def _releases(book: Book, run: Window, has_other_effect: Callable[[Reservation, Window], bool]) -> Iterator[int]:
    """The ends that can make a difference to a run. A node stays closed until the last occurrence on it has ended."""
    closed_until: dict[tuple[str, bool], int] = {}
    for hold in holds_in(book, run):
        reservation, schedule = hold.reservation, hold.reservation.schedule
        if has_other_effect(reservation, run):
            yield hold.window.end
            continue
        last_period = Window(max(run.start, run.end - PERIODS[schedule.repeat]), run.end) if schedule.repeat else run
        end = (first_window_in(schedule, last_period) or hold.window).end
        for key in ((node, reservation.may_overlap) for node in reservation.nodes):
            closed_until[key] = max(end, closed_until.get(key, end))
    yield from closed_until.values()


def search_forward(
    book: Book,
    site: Site,
    attempt: Callable[[int], Result[Found, Refusal]],
    run: Callable[[int], Window],
    since: int,
    has_other_effect: Callable[[Reservation, Window], bool],
) -> Result[Found, Refusal]:
    """Return the first attempt to succeed or, if none ever can, the last refusal.

    Waiting helps only when a node is released, when a job ends, or when the refusal says so; only those times are
    tried. `has_other_effect` picks the reservations that do more to a run than close their nodes.
    """
    job_ends = sorted({job.end for job in site.jobs if job.end is not None and job.runs_past(since)} | {FOREVER})
    schedules = [reservation.schedule for reservation in listed(book)]

    def next_try(start: int, refusal: Refusal) -> int:
        begins = [refusal.retry_at] if refusal.kind == "invalid_time" and refusal.retry_at else []
        job_end = job_ends[bisect_right(job_ends, start)]
        return min(job_end, *begins, *_releases(book, run(start), has_other_effect), LAST_INSTANT)

    def tried(start: int) -> tuple[Result[Found, Refusal], int]:
        outcome = attempt(start)
        return outcome, outcome.swap().map(partial(next_try, start)).value_or(LAST_INSTANT)

    outcome, following = tried(since)
    for span in sample_spans(schedules, Window(since, LAST_INSTANT), job_ends):
        while following < span.end:
            outcome, following = tried(max(following, span.start))
    return outcome


def earliest_start(book: Book, site: Site, job: Job, since: int) -> Result[Opening, Refusal]:
    """When reservations first leave a job its required nodes, enough nodes of its partition, and its licences."""
    partition = site.partitions.get(job.partition or "")
    members = frozenset(partition.nodes if partition else site.position)

    def attempt(start: int) -> Result[Opening, Refusal]:
        def enough(usable: tuple[str, ...]) -> Result[Opening, Refusal]:
            nodes = tuple(node for node in usable if node in members)
            if len(nodes) < job.node_count:
                return Failure(Refusal("nodes_busy", f"{job.node_count} nodes wanted, but {len(nodes)} are left"))
            return licenses_fit(book, site, job, start).map(lambda _: Opening(start, nodes))

        return usable_nodes(book, site, job, start).bind(enough)

    def has_other_effect(other: Reservation, _: Window) -> bool:
        return other.name == job.reservation or bool(job.licenses and other.licenses)

    return search_forward(book, site, attempt, partial(run_from, site, job), since, has_other_effect)


def earliest_window(book: Book, site: Site, request: Request, now: int) -> Edited:
    """The first reservation that `create` would grant, at or after the request's start. Owners are not needed."""
    seconds, since = request.seconds, max(now, request.start_or(now))
    if seconds is None or request.end is not None:
        return Failure(Refusal("invalid_time", "a duration is needed, since the end depends on the start"))

    def attempt_in(book: Book, site: Site, start: int) -> Edited:
        moved = replace(request, start=at_instant(start, site.zone))
        return draft((*WINDOW_STEPS, *CLAIM_STEPS), book, site, moved, now)

    def one_off(reservation: Reservation) -> Edited:
        if reservation.schedule.repeat:
            return Failure(Refusal("not_supported", "the search is for a single window, not a repeating one"))
        return Success(reservation)

    def run(start: int) -> Window:
        return Window(start, start + seconds)

    def competes_for_licenses(other: Reservation, _: Window) -> bool:
        return bool(request.licenses and other.licenses)

    def search(_: Reservation) -> Edited:
        return search_forward(book, site, partial(attempt_in, book, site), run, since, competes_for_licenses)

    # What an empty cluster would refuse, no amount of waiting will get.
    return attempt_in(Book(), replace(site, jobs=()), since).bind(one_off).bind(search)
