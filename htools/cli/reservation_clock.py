"""The machine's time zone and clock, and refusals worded in that zone."""

import os
import time
from typing import TypeVar

from returns.pipeline import is_successful
from returns.result import Result

from htools.cli.shell import fail
from htools.reservations.clock import is_zone, read_timestamp
from htools.reservations.records import Refusal
from htools.reservations.wording import refusal_text

Value = TypeVar("Value")

_WAY_OUT = "; Flags=IGNORE_JOBS reserves them all the same, and `htools reservation vacate` then plans the moves"


def local_zone() -> str:
    """By name, since a repeat must follow the zone's rules in later years and on other machines."""
    setting = os.environ.get("TZ", "/etc/localtime").removeprefix(":")
    name = (os.path.realpath(setting) if setting.startswith("/") else setting).rpartition("zoneinfo/")[2]
    if is_zone(name):
        return name
    if time.tzname != ("UTC", "UTC"):
        fail(f"{setting} names no time zone; set TZ to one such as Europe/Berlin")
    return "UTC"


def with_way_out(refusal: Refusal, zone: str) -> str:
    return refusal_text(refusal, zone) + (_WAY_OUT if refusal.kind == "nodes_busy" and refusal.jobs else "")


def or_refuse(outcome: Result[Value, Refusal], zone: str) -> Value:
    if not is_successful(outcome):
        fail(with_way_out(outcome.failure(), zone))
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
