"""Questions about every occurrence of several schedules, answered in finite time.

Between the first start and end of one schedule and those of the next, all that happens repeats each week, until
some zone changes its clocks. So it is enough to look just after each such boundary, and around one example of each
kind of clock change.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import pairwise

from toolz import unique

from htools.reservations.clock import DAY, FOREVER, WEEK, clock_changes, utc_offset
from htools.reservations.schedule import Schedule, Window, first_window_in, windows_in

_YEAR_WEEKS = 52
_CYCLE_YEARS = 29  # dates return to the same weekdays after 28 years
_REACH = 2 * WEEK + DAY  # a whole week of the pattern, once the longest occurrence has run out


@cache
def _telling_changes(zones: tuple[str, ...], year: int) -> tuple[int, ...]:
    """The clock changes of a year and the next, and of the later ones the first of each kind."""

    def changes(first: int, last: int) -> list[int]:
        years = [range(each * _YEAR_WEEKS, (each + 1) * _YEAR_WEEKS) for each in range(first, last + 1)]
        return sorted(change for zone in zones for weeks in years for change in clock_changes(zone, weeks))

    def kind(change: int) -> tuple[int, ...]:
        around = (-_REACH, -WEEK - 1, -1, 0, WEEK, _REACH)
        return (change % WEEK, *(utc_offset(change + shift, zone) for zone in zones for shift in around))

    return (*changes(year, year + 1), *unique(changes(year + 2, year + _CYCLE_YEARS), key=kind))


def _samples(zones: tuple[str, ...], stretch: Window) -> Iterator[Window]:
    yield Window(stretch.start, min(stretch.start + _REACH, stretch.end))
    if zones and stretch.end - stretch.start > _REACH:
        for change in _telling_changes(zones, max(1, stretch.start // (_YEAR_WEEKS * WEEK))):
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


def telling_spans(schedules: Sequence[Schedule], span: Window, boundaries: Iterable[int] = ()) -> list[Window]:
    """The parts of a span outside which the schedules do nothing together that they have not done before."""
    zones = tuple(sorted({schedule.zone for schedule in schedules if schedule.repeat not in (None, "HOURLY")}))
    edges = {*boundaries, *(edge for schedule in schedules for edge in schedule.window)}
    cuts = [span.start, *sorted(edge for edge in edges if span.start < edge < span.end), span.end]
    return _merged(sample for start, end in pairwise(cuts) for sample in _samples(zones, Window(start, end)))


def _first_meeting_in(one: Schedule, other: Schedule, span: Window) -> Window | None:
    since = span.start
    while mine := first_window_in(one, Window(since, span.end)):
        theirs = first_window_in(other, Window(max(since, mine.start), span.end))
        if theirs is None or theirs.start < mine.end:
            return theirs
        since = theirs.start
    return None


def first_meeting(one: Schedule, other: Schedule, since: int) -> Window | None:
    """The first occurrence of `other` that meets one of `one`, from an instant on."""
    span = Window(max(since, one.start, other.start), min(one.end, other.end))
    if span.start >= span.end:
        return None
    if other.repeat is None:
        return other.window if one.repeat is None or first_window_in(one, span) else None
    if one.repeat is None:
        return first_window_in(other, span)
    meetings = (_first_meeting_in(one, other, sample) for sample in telling_spans((one, other), span))
    return next(filter(None, meetings), None)


def meeting_among(schedules: Sequence[Schedule], since: int) -> Iterator[int]:
    """The places of schedules that meet an earlier occurrence of another, by one sweep in place of every pair."""
    span = Window(since, FOREVER)
    samples = telling_spans(schedules, span) if any(schedule.repeat for schedule in schedules) else []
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


def peak_demand(during: Schedule, demands: Sequence[tuple[Schedule, int]], since: int) -> int:
    """The most that the demands add up to at any instant in an occurrence of `during`."""
    span = Window(max(since, during.start), during.end)
    if span.start >= span.end:
        return 0
    samples = telling_spans([during, *(schedule for schedule, _ in demands)], span)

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
