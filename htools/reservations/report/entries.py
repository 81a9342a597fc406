"""Reservations and events as entries for JSON, and as scontrol's lines."""

import re
import shlex
from collections.abc import Mapping
from typing import Literal

from msgspec.structs import asdict

from htools.model.names import printable
from htools.reservations.accounting import Event
from htools.reservations.records import Reservation
from htools.reservations.schedule import has_ended, is_active, next_window
from htools.reservations.scontrol.hostlist import compress
from htools.reservations.scontrol.lists import features_text, flag_texts, licenses_text
from htools.reservations.scontrol.times import duration_text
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


def _text(value: object) -> str:
    text = ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
    return "(null)" if value is None or not text else text


def _quoted(value: object) -> str:
    """So that it is still one word when it is pasted back."""
    return shlex.quote(_text(value)) if re.search(r"""[\s'"\\]""", _text(value)) else _text(value)


def reservation_text(reservation: Reservation, zone: str, now: int) -> str:
    entry = reservation_entry(reservation, zone, now)
    repeat = {"NextStartTime": entry["next_start"], "Zone": entry["zone"]} if reservation.schedule.repeat else {}
    people = {"Users": reservation.users, "Accounts": reservation.accounts}
    groups = {"Groups": reservation.groups} if reservation.groups else {}
    lines: list[Mapping[str, object]] = [
        {"ReservationName": reservation.name, "StartTime": entry["start"], "EndTime": entry["end"]},
        {"Duration": duration_text(reservation.schedule.seconds), "State": entry["state"], **repeat},
        {"Nodes": compress(reservation.nodes), "NodeCnt": len(reservation.nodes), "CoreCnt": reservation.cpus},
        {"Features": entry["features"], "PartitionName": reservation.partition, "Flags": entry["flags"]},
        {**people, "Licenses": licenses_text(reservation.licenses), **groups},
    ]
    comment = [f"Comment={shlex.quote(reservation.comment)}"] if reservation.comment else []
    texts = [" ".join(f"{key}={_quoted(value)}" for key, value in line.items()) for line in lines]
    return "\n   ".join(map(printable, texts + comment))


def event_entry(event: Event, zone: str) -> dict[str, object]:
    fields = {key: value for key, value in asdict(event).items() if value not in (None, "")}
    return fields | {key: time_text(fields[key], zone) for key in _EVENT_TIMES if key in fields}


def event_text(event: Event, zone: str) -> str:
    entry = event_entry(event, zone) | ({"nodes": compress(event.nodes)} if event.nodes else {})
    details = (f"{key}={_text(value)}" for key, value in entry.items() if key not in ("time", "kind"))
    return printable(" ".join((str(entry["time"]), event.kind, *details)))
