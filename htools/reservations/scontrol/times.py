"""scontrol's times and durations."""

import re
from datetime import datetime
from itertools import count

from returns.result import Failure, Result, Success

from htools.reservations.records import Refusal
from htools.reservations.schedule import (
    DAY,
    HOUR,
    MINUTE,
    UNLIMITED_MINUTES,
    WEEK,
    Moment,
    at_instant,
    at_wall,
    in_range,
    read_timestamp,
    to_wall,
    wall_of,
    weekday,
)

_UNITS = {"second": 1, "minute": MINUTE, "hour": HOUR, "day": DAY, "week": WEEK}
_NAMED_HOURS = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
_NEAR_DAYS = ("today", "tomorrow")
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")

# Left to `re` to compile on first use: `hail --now` mostly needs none of them.
_RELATIVE = rf"now(?:([+-][0-9]{{1,12}}) ?(?:({'|'.join(_UNITS)})s?)?)?"
_CLOCK = r"([0-9]{1,2}):([0-5][0-9])(?::([0-5][0-9]))? ?([ap]m)?"
_DATE = (
    r"(?:(?P<year>[0-9]{4})-(?P<month>[0-9]{2})-(?P<day>[0-9]{2})"
    r"|(?P<mm>[0-9]{2})(?P<mark>[/.]?)(?P<dd>[0-9]{2})(?P=mark)(?P<yy>[0-9]{2})"
    rf"|(?P<word>{'|'.join(_NEAR_DAYS + _WEEKDAYS)}))"
    r"(?:[-t ](?P<time>.+))?"
)
_DURATION = r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})"
_LETTERED = r"(?:([0-9]{1,9})d)?(?:([0-9]{1,9})h)?(?:([0-9]{1,9})m)?"


def _seconds_into_day(text: str) -> int | None:
    if text in _NAMED_HOURS:
        return _NAMED_HOURS[text] * HOUR
    clock = re.fullmatch(_CLOCK, text)
    if clock is None or int(clock[1]) not in (range(1, 13) if clock[4] else range(24)):
        return None
    hour = int(clock[1]) % 12 + 12 * (clock[4] == "pm") if clock[4] else int(clock[1])
    return hour * HOUR + int(clock[2]) * MINUTE + int(clock[3] or 0)


def _next_such(wall: int, step: int, zone: str, now: int) -> Moment:
    return next(moment for candidate in count(wall, step) if (moment := at_wall(candidate, zone)).instant >= now)


def _on_date(date: re.Match[str], today: int, zone: str, now: int) -> Moment | None:
    seconds = _seconds_into_day(date["time"]) if date["time"] else 0
    if seconds is None:
        return None
    if date["word"] in _NEAR_DAYS:
        return at_wall(today + _NEAR_DAYS.index(date["word"]) * DAY + seconds, zone)
    if date["word"]:
        ahead = (_WEEKDAYS.index(date["word"]) - weekday(today)) % 7
        return _next_such(today + ahead * DAY + seconds, WEEK, zone, now)
    year = int(date["year"] or f"20{date['yy']}")
    try:
        midnight = wall_of(datetime(year, int(date["month"] or date["mm"]), int(date["day"] or date["dd"])))
    except ValueError:
        return None
    return at_wall(midnight + seconds, zone) if in_range(midnight) else None


def _parse_named_time(text: str, zone: str, now: int) -> Moment | None:
    today = to_wall(now, zone) // DAY * DAY
    if relative := re.fullmatch(_RELATIVE, text):
        instant = now + int(relative[1] or 0) * _UNITS[relative[2] or "second"]
        return at_instant(instant, zone) if in_range(instant) else None
    if date := re.fullmatch(_DATE, text):
        return _on_date(date, today, zone, now)
    seconds = _seconds_into_day(text)
    return None if seconds is None else _next_such(today + seconds, DAY, zone, now)


def parse_time(text: str, zone: str, now: int) -> Result[Moment, Refusal]:
    """Parse one of scontrol's times. A time of day or a weekday, given alone, means the next such time."""
    moment = read_timestamp(text, zone) or _parse_named_time(text.lower(), zone, now)
    if moment is None or not in_range(moment.instant):
        reason = "not a time of the years 1970 to 2999, such as 2031-03-03T10:00, tuesday-noon or now+2hours"
        return Failure(Refusal("invalid_time", reason, names=(text,)))
    return Success(moment)


def parse_duration(text: str) -> Result[int, Refusal]:
    """Parse one of scontrol's durations into minutes, rounded up."""
    if text.upper() in ("UNLIMITED", "INFINITE", "-1"):
        return Success(UNLIMITED_MINUTES)
    if text and (lettered := re.fullmatch(_LETTERED, text.lower())):
        days, hours, minutes = map(int, lettered.groups("0"))
        return Success((days * DAY + hours * HOUR) // MINUTE + minutes)
    duration = re.fullmatch(_DURATION, text)
    if duration is None:
        return Failure(Refusal("invalid_time", "not a duration, such as 90, 4:00:00, 2-12 or 1d4h30m", names=(text,)))
    numbers = [int(number) for number in duration[2].split(":")]
    units = (HOUR, MINUTE, 1) if duration[1] or len(numbers) == 3 else (MINUTE, 1)
    seconds = int(duration[1] or 0) * DAY + sum(number * unit for number, unit in zip(numbers, units, strict=False))
    return Success(-(-seconds // MINUTE))


def duration_text(seconds: int) -> str:
    """Format a duration as `[days-]HH:MM:SS`."""
    days = f"{seconds // DAY}-" if seconds >= DAY else ""
    return f"{days}{seconds % DAY // HOUR:02}:{seconds % HOUR // MINUTE:02}:{seconds % MINUTE:02}"
