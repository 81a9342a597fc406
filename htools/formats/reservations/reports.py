"""Reservations and events as entries for JSON, and as scontrol's lines."""

import re
import shlex
from collections.abc import Mapping
from typing import Literal

from msgspec.structs import asdict

from htools.formats.reservations.hostlist import compress
from htools.formats.reservations.lists import features_text, flag_texts, licenses_text
from htools.formats.reservations.times import duration_text
from htools.reservations.accounting import Event
from htools.reservations.records import Reservation
from htools.reservations.schedule import has_ended, is_active, next_window
from htools.reservations.wording import time_text

_EVENT_TIMES = ("time", "start", "end", "previous_start")


def _state(reservation: Reservation, now: int) -> Literal["ACTIVE", "INACTIVE", "ENDED"]:
    if is_active(reservation.schedule, now):
        return "ACTIVE"
    return "ENDED" if has_ended(reservation.schedule, now) else "INACTIVE"


def reservation_entry(reservation: Reservation, zone: str, now: int) -> dict[str, object]:
    """`start` and `end` are as the periodic pass left them; `next_start` is that of the current or coming window."""
    schedule = reservation.schedule
    coming = next_window(schedule, now)
    return {
        "id": reservation.id,
        "start": time_text(schedule.window.start, zone),
        "end": time_text(schedule.window.end, zone),
        "next_start": time_text(coming.start, zone) if coming else None,
        "zone": schedule.zone,
        "state": _state(reservation, now),
        "nodes": reservation.nodes,
        "cpus": reservation.cpus,
        "users": reservation.users,
        "accounts": reservation.accounts,
        "groups": reservation.groups,
        "flags": flag_texts(reservation),
        "licenses": dict(sorted(reservation.licenses.items())),
        "partition": reservation.partition,
        "features": features_text(reservation.features) or None,
        "comment": reservation.comment or None,
    }


def _words(fields: Mapping[str, object]) -> str:
    return " ".join(f"{key}={'(null)' if value in ('', None) else value}" for key, value in fields.items())


def _quoted(fields: Mapping[str, object]) -> dict[str, object]:
    """So that each value is still one word when it is pasted back."""
    return {
        key: shlex.quote(str(each)) if re.search(r"""[\s'"\\]""", str(each)) else each for key, each in fields.items()
    }


def reservation_text(reservation: Reservation, zone: str, now: int) -> str:
    schedule = reservation.schedule
    coming = next_window(schedule, now)
    start, end = (time_text(instant, zone) for instant in schedule.window)
    repeat = {"NextStartTime": time_text(coming.start, zone), "Zone": schedule.zone} if coming else {}
    lines: list[Mapping[str, object]] = [
        {"ReservationName": reservation.name, "StartTime": start, "EndTime": end},
        {"Duration": duration_text(schedule.seconds), "State": _state(reservation, now)}
        | (repeat if schedule.repeat else {}),
        {"Nodes": compress(reservation.nodes), "NodeCnt": len(reservation.nodes), "CoreCnt": reservation.cpus},
        {
            "Features": features_text(reservation.features),
            "PartitionName": reservation.partition,
            "Flags": ",".join(flag_texts(reservation)),
        },
        {
            "Users": ",".join(reservation.users),
            "Accounts": ",".join(reservation.accounts),
            "Licenses": licenses_text(reservation.licenses),
        }
        | ({"Groups": ",".join(reservation.groups)} if reservation.groups else {}),
    ]
    comment = [f"Comment={shlex.quote(reservation.comment)}"] if reservation.comment else []
    return "\n   ".join((*(_words(_quoted(line)) for line in lines), *comment))


def event_entry(event: Event, zone: str) -> dict[str, object]:
    fields = {key: value for key, value in asdict(event).items() if value not in (None, "")}
    return fields | {key: time_text(fields[key], zone) for key in _EVENT_TIMES if key in fields}


def event_text(event: Event, zone: str) -> str:
    def shown(key: str, value: object) -> object:
        if not isinstance(value, tuple):
            return value
        return compress(value) if key == "nodes" else ",".join(map(str, value))

    entry = event_entry(event, zone)
    details = {key: shown(key, value) for key, value in entry.items() if key not in ("time", "kind")}
    return f"{entry['time']} {event.kind} {_words(details)}"
