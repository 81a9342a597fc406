"""Nodes against time, as rows of letters. Nodes whose rows are alike share one."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import cycle
from string import ascii_lowercase, ascii_uppercase
from textwrap import wrap

from toolz import groupby

from htools.model.names import printable
from htools.reservations.clock import DAY, HOUR, MINUTE, WEEK, local, utc_offset
from htools.reservations.records import Hold
from htools.reservations.schedule import Window, first_window_in, windows_in
from htools.reservations.scontrol.hostlist import compress
from htools.reservations.scontrol.times import duration_text
from htools.reservations.wording import hold_text, time_text

MAX_COLUMNS = 64
MAX_DAYS = 366

_STEPS = (MINUTE, 5 * MINUTE, 15 * MINUTE, 30 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY, 2 * DAY, WEEK)
_COLUMNS_PER_LABEL = 8
_LABEL_WIDTH = 40
_FREE, _SEVERAL = ".", "*"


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
