"""The machine's time zone, by name."""

import os
import time
from typing import TypeVar

from returns.result import Result

from htools.reservations.records import Refusal
from htools.reservations.schedule import is_zone
from htools.reservations.scontrol.times import parse_time
from htools.reservations.wording import refusal_text
from htools.shell.command import fail, print_warning


def zone_setting() -> str:
    return os.environ.get("TZ", "/etc/localtime").removeprefix(":")


def named_zone() -> str | None:
    setting = zone_setting()
    name = (os.path.realpath(setting) if setting.startswith("/") else setting).rpartition("zoneinfo/")[2]
    if is_zone(name):
        return name
    return "UTC" if time.tzname == ("UTC", "UTC") else None


Value = TypeVar("Value")

_WAYS_PAST_INSTANCES = {
    "nodes_busy": "; Flags=IGNORE_JOBS takes them all the same, and `htools reservation vacate` plans the moves",
    "reservation_busy": "; remove their htools:reservation: tags first",
}


def local_zone() -> str:
    """By name, since a repeat must follow the zone's rules in later years and on other machines."""
    return named_zone() or fail(f"{zone_setting()} names no time zone; set TZ to one such as Europe/Berlin")


def reading_zone() -> str:
    """A reservation carries its own zone, so the lack of a local one need not stop an allocation."""
    zone = named_zone()
    if zone is None:
        print_warning(f"{zone_setting()!a} names no time zone, so times are read as UTC")
    return zone or "UTC"


def with_way_out(refusal: Refusal, zone: str) -> str:
    return refusal_text(refusal, zone) + (_WAYS_PAST_INSTANCES.get(refusal.kind, "") if refusal.jobs else "")


def or_refuse(outcome: Result[Value, Refusal], zone: str) -> Value:
    return outcome.alt(lambda refusal: fail(with_way_out(refusal, zone))).unwrap()


def read_time(text: str | None, zone: str, now: int | None = None) -> int:
    """The instant that a flag gives, else `now`, which is by default the clock's."""
    present = int(time.time()) if now is None else now
    return present if text is None else or_refuse(parse_time(text, zone, present), zone).instant
