"""Instants and wall clocks.

An instant is a Unix time in seconds. A wall time is what a zone's clocks read, counted as if that zone were UTC,
so that adding `DAY` to it gives the same reading on the next calendar day.
"""

import re
from bisect import bisect_left
from datetime import datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo

from msgspec import Struct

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


class Moment(Struct, frozen=True):
    """An instant, with the wall time that was asked for. They disagree only if daylight saving skips that time."""

    instant: int
    wall: int


def is_zone(name: str) -> bool:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError, ImportError, TypeError, RecursionError):
        return False
    return True


def local(instant: int, zone: str) -> datetime:
    return datetime.fromtimestamp(instant, ZoneInfo(zone))


def wall_of(reading: datetime) -> int:
    return (reading.replace(tzinfo=None) - _EPOCH) // _SECOND


def to_wall(instant: int, zone: str) -> int:
    return wall_of(local(instant, zone))


def to_instant(wall: int, zone: str) -> int:
    """A skipped time moves forward by the gap, and a repeated one means the first."""
    offset = ZoneInfo(zone).utcoffset(_EPOCH + timedelta(seconds=wall))
    return wall - (offset or timedelta()) // _SECOND


def at_instant(instant: int, zone: str) -> Moment:
    return Moment(instant, to_wall(instant, zone))


def at_wall(wall: int, zone: str) -> Moment:
    return Moment(to_instant(wall, zone), wall)


def weekday(wall: int) -> int:
    """Monday is 0."""
    return (wall // DAY + _EPOCH.weekday()) % 7


def utc_offset(instant: int, zone: str) -> int:
    return to_wall(instant, zone) - instant


def in_range(instant: int) -> bool:
    return 0 <= instant < LAST_INSTANT


def read_timestamp(text: str, zone: str) -> Moment | None:
    """`YYYY-MM-DD[THH:MM[:SS]]`, with or without an offset from UTC, or `uts` and a Unix time."""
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
