"""The machine's clock and time zone, and the times that flags give."""

import os
import time

from returns.result import Failure, Result, Success

from htools.model.values import BadInput
from htools.reservations.schedule import is_zone
from htools.reservations.scontrol.times import parse_time
from htools.reservations.wording import refusal_text
from htools.shell.command import print_warning


def _zone_setting() -> str:
    return os.environ.get("TZ", "/etc/localtime").removeprefix(":")


def local_zone() -> Result[str, BadInput]:
    """Find the time zone's name, since a repeat must follow the zone's rules in later years and on other machines."""
    setting = _zone_setting()
    name = (os.path.realpath(setting) if setting.startswith("/") else setting).rpartition("zoneinfo/")[2]
    if is_zone(name):
        return Success(name)
    if time.tzname == ("UTC", "UTC"):
        return Success("UTC")
    return Failure(BadInput(f"{setting} names no time zone; set TZ to one such as Europe/Berlin"))


def reading_zone() -> str:
    """Return the local zone, or UTC with a warning. A reservation carries its own, so an allocation can go on."""
    zone = local_zone().value_or(None)
    if zone is None:
        print_warning(f"{_zone_setting()!a} names no time zone, so times are read as UTC")
    return zone or "UTC"


def time_from(text: str | None, zone: str) -> Result[int, BadInput]:
    """Read the instant that a flag gives, or else the clock."""
    now = int(time.time())
    if text is None:
        return Success(now)
    parsed = parse_time(text, zone, now).alt(lambda refusal: BadInput(refusal_text(refusal, zone)))
    return parsed.map(lambda moment: moment.instant)
