"""The machine's time zone, by name."""

import os
import time

from htools.reservations.clock import is_zone


def zone_setting() -> str:
    return os.environ.get("TZ", "/etc/localtime").removeprefix(":")


def named_zone() -> str | None:
    setting = zone_setting()
    name = (os.path.realpath(setting) if setting.startswith("/") else setting).rpartition("zoneinfo/")[2]
    if is_zone(name):
        return name
    return "UTC" if time.tzname == ("UTC", "UTC") else None
