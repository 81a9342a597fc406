"""Times, and when a reservation is in force: one window, or a window that repeats for ever.

An instant is a Unix time in seconds. A wall time is what a zone's clocks read, counted as if that zone were UTC, so
that adding `DAY` to it gives the same reading on the next calendar day.

Every occurrence is derived from the first, so that errors cannot build up and no query depends on the periodic pass.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from functools import cache
from itertools import count, takewhile
from typing import Literal, NamedTuple, TypeAlias
from zoneinfo import ZoneInfo

from msgspec import Struct

from htools.model.values import replace

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY

UNLIMITED_MINUTES = 365 * DAY // MINUTE
LAST_INSTANT = 32_503_680_000  # the year 3000, which leaves `datetime` room to look ahead
FOREVER = 2 * LAST_INSTANT

_EPOCH = datetime(1970, 1, 1)
_SECOND = timedelta(seconds=1)
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d(T\d\d:\d\d(:\d\d)?(Z|[+-]\d\d:\d\d)?)?", re.ASCII)

Repeat: TypeAlias = Literal["HOURLY", "DAILY", "WEEKDAY", "WEEKEND", "WEEKLY"]

# The shortest time from one start to the next.
PERIODS: Mapping[Repeat, int] = {"HOURLY": HOUR, "DAILY": DAY, "WEEKDAY": DAY, "WEEKEND": DAY, "WEEKLY": WEEK}
_WEEKDAYS: Mapping[Repeat, range] = {"WEEKDAY": range(5), "WEEKEND": range(5, 7)}


class Moment(Struct, frozen=True):
    """An instant, with the wall time that was asked for. They disagree only if daylight saving skips that time."""

    instant: int
    wall: int


def is_zone(name: str) -> bool:
    """Whether the name is a known time zone."""
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError, ImportError, TypeError, RecursionError):
        return False
    return True


def local(instant: int, zone: str) -> datetime:
    """Return the instant as a date and time in the zone."""
    return datetime.fromtimestamp(instant, ZoneInfo(zone))


def wall_of(reading: datetime) -> int:
    """Return the wall time that a `datetime` shows, ignoring its zone."""
    return (reading.replace(tzinfo=None) - _EPOCH) // _SECOND


def to_wall(instant: int, zone: str) -> int:
    return wall_of(local(instant, zone))


def to_instant(wall: int, zone: str) -> int:
    """Convert a wall time to an instant.

    A skipped time moves forward by the gap, and a repeated one means the first.
    """
    offset = ZoneInfo(zone).utcoffset(_EPOCH + timedelta(seconds=wall))
    return wall - (offset or timedelta()) // _SECOND


def at_instant(instant: int, zone: str) -> Moment:
    return Moment(instant, to_wall(instant, zone))


def at_wall(wall: int, zone: str) -> Moment:
    return Moment(to_instant(wall, zone), wall)


def weekday(wall: int) -> int:
    """Return the day of the week. Monday is 0."""
    return (wall // DAY + _EPOCH.weekday()) % 7


def utc_offset(instant: int, zone: str) -> int:
    return to_wall(instant, zone) - instant


def in_range(instant: int) -> bool:
    return 0 <= instant < LAST_INSTANT


def read_timestamp(text: str, zone: str) -> Moment | None:
    """Parse `YYYY-MM-DD[THH:MM[:SS]]`, with or without an offset from UTC, or `uts` and a Unix time."""
    if unix := re.fullmatch(r"uts([0-9]{1,12})", text):
        return at_instant(int(unix[1]), zone) if in_range(int(unix[1])) else None
    if not _TIMESTAMP.fullmatch(text):
        return None
    try:
        reading = datetime.fromisoformat(text)
    except ValueError:
        return None
    if not in_range(wall_of(reading)):
        return None
    moment = at_instant(int(reading.timestamp()), zone) if reading.tzinfo else at_wall(wall_of(reading), zone)
    return moment if in_range(moment.instant) else None


@cache
def clock_changes(zone: str, weeks: range) -> tuple[int, ...]:
    """The instants at which a zone's offset changes, in the given weeks since 1970."""

    def change_in(week: int) -> int:
        seconds = range(week * WEEK, (week + 1) * WEEK + 1)
        before = utc_offset(seconds[0], zone)
        return seconds[bisect_left(seconds, True, key=lambda instant: utc_offset(instant, zone) != before)]

    offsets = [utc_offset(week * WEEK, zone) for week in range(weeks.start, weeks.stop + 1)]
    return tuple(change_in(week) for index, week in enumerate(weeks) if offsets[index] != offsets[index + 1])


class Window(NamedTuple):
    """A span of time. It is half-open, so windows that touch do not overlap."""

    start: int
    end: int


def second_at(instant: int) -> Window:
    """The shortest window that holds an instant."""
    return Window(instant, instant + 1)


class Schedule(Struct, frozen=True, gc=False):
    """A first window, and how it repeats."""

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
        """The end of the last occurrence."""
        return FOREVER if self.repeat else self.start + self.seconds

    @property
    def extent(self) -> Window:
        return Window(self.start, self.end)


def starting(first: Moment, zone: str, seconds: int, repeat: Repeat | None = None) -> Schedule:
    """Make a schedule whose current occurrence is its first."""
    return Schedule(first, zone, seconds, repeat, first.instant)


def fits_period(schedule: Schedule) -> bool:
    """Whether each occurrence ends before the next begins."""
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
    """The occurrences that overlap a span, in order."""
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
    """Drop the occurrences that have ended. A one-off stays as it is."""
    window = next_window(schedule, now)
    return replace(schedule, start=window.start) if window else schedule


def skipped(schedule: Schedule) -> Schedule:
    """Drop the current occurrence."""
    return caught_up(schedule, schedule.window.end)


def repeating(schedule: Schedule, repeat: Repeat | None) -> Schedule:
    """Change the kind of repeat. It counts from the current occurrence, and keeps the intended time of day."""
    if repeat == schedule.repeat:
        return schedule
    start, zone = schedule.start, schedule.zone
    intended = to_wall(start, zone) // DAY * DAY + schedule.first.wall % DAY
    first = Moment(start, intended) if to_instant(intended, zone) == start else at_instant(start, zone)
    return starting(first, zone, schedule.seconds, repeat)
