"""Reservations, events and the calendar, as text and as JSON."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from string import ascii_lowercase, ascii_uppercase
from textwrap import wrap
from typing import Literal

from msgspec.structs import asdict
from toolz import groupby

from htools.model.names import printable
from htools.reservations.accounting import Event
from htools.reservations.records import Hold, Reservation
from htools.reservations.schedule import (
    DAY,
    HOUR,
    MINUTE,
    WEEK,
    Window,
    first_window_in,
    has_ended,
    is_active,
    local,
    next_window,
    utc_offset,
    windows_in,
)
from htools.reservations.scontrol.hostlist import compress
from htools.reservations.scontrol.parser import features_text, flag_texts, licenses_text
from htools.reservations.scontrol.times import duration_text
from htools.reservations.wording import hold_text, time_text

_EVENT_TIMES = ("time", "start", "end", "previous_start")

MAX_COLUMNS = 64
MAX_DAYS = 366

_STEPS = (MINUTE, 5 * MINUTE, 15 * MINUTE, 30 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY, 2 * DAY, WEEK)
_COLUMNS_PER_LABEL = 8
_LABEL_WIDTH = 40
_FREE, _SEVERAL = ".", "*"


def _state(reservation: Reservation, now: int) -> Literal["ACTIVE", "INACTIVE", "ENDED"]:
    if is_active(reservation.schedule, now):
        return "ACTIVE"
    return "ENDED" if has_ended(reservation.schedule, now) else "INACTIVE"


def reservation_entry(reservation: Reservation, zone: str, now: int) -> dict[str, object]:
    """A reservation as JSON.

    `start` and `end` are as the periodic pass left them; `next_start` is that of the current or coming window.
    """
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
    """Quote a value, so that it is still one argument when it is pasted back."""
    return shlex.quote(_text(value)) if re.search(r"""[\s'"\\]""", _text(value)) else _text(value)


def reservation_text(reservation: Reservation, zone: str, now: int) -> str:
    """Format a reservation as `scontrol show` does."""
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


def _columns(span: Window, zone: str) -> list[Window]:
    """Steps of a round length, the first of which begins at a round local time."""

    def starts(step: int) -> range:
        return range(span.start - (span.start + utc_offset(span.start, zone)) % min(step, DAY), span.end, step)

    step = next(step for step in _STEPS if len(starts(step)) <= MAX_COLUMNS)
    return [Window(start, start + step) for start in starts(step)]


def _axis(columns: Sequence[Window], zone: str) -> list[str]:
    marks = [local(column.start, zone) for column in columns[::_COLUMNS_PER_LABEL]]
    return ["".join(f"{mark:{form}}".ljust(_COLUMNS_PER_LABEL) for mark in marks) for form in ("|%b %d", "|%H:%M")]


def _rows(letters: Sequence[tuple[str, Hold]], nodes: Iterable[str], cells: Sequence[Window]) -> dict[str, str]:
    marks: defaultdict[tuple[str, int], str] = defaultdict(str)
    for letter, hold in letters:
        held = [index for index, cell in enumerate(cells) if first_window_in(hold.reservation.schedule, cell)]
        for place in ((node, index) for node in hold.reservation.nodes for index in held):
            marks[place] = _SEVERAL if place in marks else letter
    return {node: "".join(marks.get((node, index), _FREE) for index in range(len(cells))) for node in nodes}


def _legend(letter: str, hold: Hold, zone: str) -> str:
    repeat = hold.reservation.schedule.repeat
    return f"{letter}  {hold_text(hold, zone)}{f', then {repeat}' if repeat else ''}"


def calendar_text(holds: Sequence[Hold], nodes: Sequence[str], span: Window, zone: str) -> str:
    """Draw nodes against time, as rows of letters. Nodes whose rows are alike share one."""
    columns = _columns(span, zone)
    cells = [Window(max(column.start, span.start), min(column.end, span.end)) for column in columns]
    letters = list(zip(cycle(ascii_uppercase + ascii_lowercase), holds))
    rows = _rows(letters, nodes, cells)
    table = [("", line) for line in _axis(columns, zone)]
    for row, alike in groupby(rows.__getitem__, nodes).items():
        first, *rest = wrap(printable(compress(alike)).replace(",", ", "), _LABEL_WIDTH, break_long_words=False) or [""]
        table += [(first, row), *((label, "") for label in rest)]
    width = max(len(label) for label, _ in table)
    step = duration_text(columns[0].end - columns[0].start)
    key = f"A column is {step} long; {_FREE} is unreserved, and {_SEVERAL} is more than one reservation."
    lines = (f"{label:{width}}  {row}".rstrip() for label, row in table)
    return "\n".join((*lines, "", key, *(_legend(letter, hold, zone) for letter, hold in letters)))


def calendar_entries(holds: Sequence[Hold], span: Window, zone: str) -> dict[str, object]:
    def entry(hold: Hold) -> dict[str, object]:
        windows = windows_in(hold.reservation.schedule, span)
        times = [{"start": time_text(start, zone), "end": time_text(end, zone)} for start, end in windows]
        return {"nodes": hold.reservation.nodes, "windows": times}

    reservations = {hold.reservation.name: entry(hold) for hold in holds}
    return {"start": time_text(span.start, zone), "end": time_text(span.end, zone), "reservations": reservations}
