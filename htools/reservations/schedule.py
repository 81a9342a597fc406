"""When a reservation holds: one window, or a window that repeats for ever.

Every occurrence is derived from the first, so that errors cannot build up and no query depends on the periodic pass.
"""

from collections.abc import Iterator, Mapping
from itertools import count, takewhile
from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct

from htools.model.values import replace
from htools.reservations.clock import DAY, FOREVER, HOUR, WEEK, Moment, at_instant, to_instant, to_wall, weekday

Repeat: TypeAlias = Literal["HOURLY", "DAILY", "WEEKDAY", "WEEKEND", "WEEKLY"]

# The shortest time from one start to the next.
PERIODS: Mapping[Repeat, int] = {"HOURLY": HOUR, "DAILY": DAY, "WEEKDAY": DAY, "WEEKEND": DAY, "WEEKLY": WEEK}
_WEEKDAYS: Mapping[Repeat, range] = {"WEEKDAY": range(5), "WEEKEND": range(5, 7)}


class Window(NamedTuple):
    """Half-open: windows that touch do not meet."""

    start: int
    end: int


def second_at(instant: int) -> Window:
    """The shortest window that holds an instant."""
    return Window(instant, instant + 1)


class Schedule(Struct, frozen=True, gc=False):
    first: Moment
    zone: str
    seconds: int  # elapsed, so an occurrence keeps its length across a clock change
    repeat: Repeat | None
    start: int  # the nominal start; occurrences before it have passed or were skipped

    @property
    def window(self) -> Window:
        return Window(self.start, self.start + self.seconds)

    @property
    def end(self) -> int:
        """Of the last occurrence."""
        return FOREVER if self.repeat else self.start + self.seconds

    @property
    def extent(self) -> Window:
        return Window(self.start, self.end)


def starting(first: Moment, zone: str, seconds: int, repeat: Repeat | None = None) -> Schedule:
    return Schedule(first, zone, seconds, repeat, first.instant)


def fits_period(schedule: Schedule) -> bool:
    return schedule.repeat is None or schedule.seconds <= PERIODS[schedule.repeat]


def _repeats_after(schedule: Schedule, repeat: Repeat, after: int) -> Iterator[int]:
    """The starts later than `after`. Hours are elapsed time; days and weeks follow the wall clock."""
    first, period = schedule.first, PERIODS[repeat]
    if repeat == "HOURLY":
        return count(after + period - (after - first.instant) % period, period)
    # Elapsed time only estimates the count of periods, so begin a day early: no clock change is larger.
    passed = max(1, (after - first.instant - DAY) // period + 1)
    days = _WEEKDAYS.get(repeat, range(7))
    walls = (wall for wall in count(first.wall + passed * period, period) if weekday(wall) in days)
    return (start for wall in walls if (start := to_instant(wall, schedule.zone)) > after)


def windows_after(schedule: Schedule, instant: int) -> Iterator[Window]:
    """The occurrences that end after an instant, in order."""
    if schedule.start + schedule.seconds > instant:
        yield schedule.window
    if schedule.repeat:
        for start in _repeats_after(schedule, schedule.repeat, max(schedule.start, instant - schedule.seconds)):
            yield Window(start, start + schedule.seconds)


def windows_in(schedule: Schedule, span: Window) -> Iterator[Window]:
    return takewhile(lambda window: window.start < span.end, windows_after(schedule, span.start))


def next_window(schedule: Schedule, instant: int) -> Window | None:
    """The occurrence in progress at an instant, else the coming one."""
    if schedule.start + schedule.seconds > instant:
        return schedule.window
    return next(windows_after(schedule, instant), None)


def first_window_in(schedule: Schedule, span: Window) -> Window | None:
    window = next_window(schedule, span.start)
    return window if window and window.start < span.end else None


def is_active(schedule: Schedule, instant: int) -> bool:
    return first_window_in(schedule, second_at(instant)) is not None


def has_ended(schedule: Schedule, instant: int) -> bool:
    return schedule.end <= instant


def last_begun(schedule: Schedule, instant: int) -> Window | None:
    """The latest occurrence to start by an instant, even if the schedule has advanced past it."""
    history = replace(schedule, start=schedule.first.instant)
    since = instant - 2 * WEEK if schedule.repeat else schedule.start
    return max(windows_in(history, Window(since, instant + 1)), default=None)


def caught_up(schedule: Schedule, now: int) -> Schedule:
    """Without the occurrences that have ended. A one-off stays as it is."""
    window = next_window(schedule, now)
    return replace(schedule, start=window.start) if window else schedule


def skipped(schedule: Schedule) -> Schedule:
    return caught_up(schedule, schedule.window.end)


def repeating(schedule: Schedule, repeat: Repeat | None) -> Schedule:
    """With another kind of repeat, which counts from the current occurrence and keeps the intended time of day."""
    if repeat == schedule.repeat:
        return schedule
    start, zone = schedule.start, schedule.zone
    intended = to_wall(start, zone) // DAY * DAY + schedule.first.wall % DAY
    first = Moment(start, intended) if to_instant(intended, zone) == start else at_instant(start, zone)
    return starting(first, zone, schedule.seconds, repeat)
