"""The machine's time zone, and the time that reservations are judged at."""

import os
import time
from pathlib import Path
from typing import TypeVar

from returns.pipeline import is_successful
from returns.result import Result

from htools.cli.shell import fail
from htools.reservations.clock import is_zone, read_timestamp
from htools.reservations.records import Refusal
from htools.reservations.wording import refusal_text

Value = TypeVar("Value")


def local_zone() -> str:
    """By name, since a repeat must follow the zone's rules in later years and on other machines."""
    setting = os.environ.get("TZ", "/etc/localtime").removeprefix(":")
    name = (os.path.realpath(setting) if setting.startswith("/") else setting).rpartition("zoneinfo/")[2]
    if is_zone(name):
        return name
    if time.tzname == ("UTC", "UTC") and setting in ("", "UTC0", "/etc/localtime"):
        return "UTC"
    fail(f"{setting} names no time zone; set TZ to one such as Europe/Berlin")


def or_refuse(outcome: Result[Value, Refusal], zone: str) -> Value:
    if not is_successful(outcome):
        fail(refusal_text(outcome.failure(), zone))
    return outcome.unwrap()


def read_time(text: str | None, zone: str, now: int | None = None) -> int:
    """The instant that a flag gives, else `now`, which is by default the clock's."""
    present = int(time.time()) if now is None else now
    if text is None:
        return present
    if moment := read_timestamp(text, zone):
        return moment.instant
    from htools.formats.scontrol.times import parse_time  # spared in the usual call of `hail`

    return or_refuse(parse_time(text, zone, present), zone).instant
