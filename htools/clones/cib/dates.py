"""Dates as Pacemaker writes them, and the conditions that rules put on them."""

import calendar
import re
from collections.abc import Mapping
from datetime import date, datetime, timedelta, tzinfo
from xml.etree.ElementTree import Element

from htools.clones.cib.document import CibError, describe, integer, one_of, required, unsupported

_OPERATIONS = {name: name for name in ("in_range", "gt", "lt", "date_spec")}


def parse_date(text: str, zone: tzinfo | None) -> datetime | None:
    """ISO 8601, with a calendar, week or ordinal date. A time that names no offset is in `zone`."""
    written = re.sub(r"\s+(?=[-+Z])", "", text.strip())
    written, midnights = re.subn(r"(?<=[T ])24(?=:00:00)", "00", written)
    try:
        if ordinal := re.match(r"([0-9]{4})-([0-9]{3})(?![0-9])", written):
            day = date(int(ordinal[1]), 1, 1) + timedelta(days=int(ordinal[2]) - 1)
            written = day.isoformat() + written[ordinal.end() :] if day.year == int(ordinal[1]) else ""
        moment = datetime.fromisoformat(written) + timedelta(days=midnights)
    except (ValueError, OverflowError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=zone)


def date_holds(expression: Element, now: datetime) -> bool:
    operation = one_of(expression, "operation", _OPERATIONS, "in_range")
    if operation == "date_spec":
        if (spec := expression.find("date_spec")) is None:
            raise CibError(f"{describe(expression)} has no date_spec")
        return _fits(spec, now)
    if operation != "in_range":
        return now > _date(expression, "start", now) if operation == "gt" else now < _date(expression, "end", now)
    if "start" not in expression.attrib:
        return now <= _date(expression, "end", now)
    start, duration = _date(expression, "start", now), expression.find("duration")
    if "end" in expression.attrib:
        return start <= now <= _date(expression, "end", now)
    return start <= now and (duration is None or now <= _after(start, duration))


def _date(expression: Element, attribute: str, now: datetime) -> datetime:
    text = required(expression, attribute)
    if (moment := parse_date(text, now.tzinfo)) is None:
        raise CibError(f"the {attribute} of {describe(expression)} is not an ISO 8601 date: {text!r}")
    return moment


def _after(start: datetime, duration: Element) -> datetime:
    spans = {unit: integer(duration.get(unit)) for unit in ("weeks", "days", "hours", "minutes", "seconds")}
    months = start.month - 1 + integer(duration.get("months")) + 12 * integer(duration.get("years"))
    year, month = start.year + months // 12, months % 12 + 1
    try:
        return start.replace(year, month, min(start.day, calendar.monthrange(year, month)[1])) + timedelta(**spans)
    except (ValueError, OverflowError):
        raise CibError(f"{describe(duration)} ends outside the years 1 to 9999") from None


def _fits(spec: Element, now: datetime) -> bool:
    if "moon" in spec.attrib:
        raise unsupported("the phase of the moon", describe(spec))
    week_year, week, weekday = now.isocalendar()
    fields: Mapping[str, int] = {
        "years": now.year,
        "months": now.month,
        "monthdays": now.day,
        "yeardays": now.timetuple().tm_yday,
        "weekyears": week_year,
        "weeks": week,
        "weekdays": weekday,
        "hours": now.hour,
        "minutes": now.minute,
        "seconds": now.second,
    }
    verdicts = [_is_within(spec, field, value) for field, value in fields.items() if field in spec.attrib]
    return all(verdicts)


def _is_within(spec: Element, field: str, value: int) -> bool:
    """A range is `9-16`, `9-`, `-16` or `9`."""
    ends = re.fullmatch(r"(?=.*[0-9])([0-9]*)(-?)([0-9]*)", spec.attrib[field].strip())
    if not ends:
        raise CibError(f"the {field} of {describe(spec)} is not a number or a range: {spec.attrib[field]!r}")
    return integer(ends[1], value) <= value <= integer(ends[3] if ends[2] else ends[1], value)
