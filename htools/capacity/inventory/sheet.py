"""CSV, a tab's cells or any records, as rows under known column names, with figures as spreadsheets write them.

A figure that could mean two amounts is an error. Any fault raises `UnreadableError`.
"""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, groupby, islice
from typing import Any, NamedTuple, TypeVar
from unicodedata import normalize

from msgspec import Struct
from returns.result import Result
from toolz import concat, unique

from htools.capacity.inventory.forms import PLACES, YES_OR_NO, Export, SheetForm
from htools.model.cluster import too_many
from htools.model.names import listing
from htools.model.values import BadInput, replace
from htools.shell.text import UnreadableError, as_text, or_unreadable, read_count, read_size, read_vcpus

Value = TypeVar("Value")
Number = TypeVar("Number", int, float)
MAX_SHEET_MIB = 32
MAX_COLUMNS = 200
# A spreadsheet may save all its 1,048,576 rows and 16,384 columns, though they are empty.
MAX_LINES, MAX_LINE_LENGTH = 1_100_000, 100_000
# The header is among so many lines.
MAX_TITLE_LINES = 100
SEPARATORS = ",;\t|:"
SIZED = ("memory", "disk", "host_memory")
# No machine has more. A figure above it is most likely in bytes or KiB.
MAX_MIB = {"memory": 64 << 20, "disk": 2 << 30, "host_memory": 64 << 20}
UNIT_IN_HEAD = r"(?i)(.*?)[\s_(\[-]++(?:in )?([kmgt](?:i[ _-]?)?b|bytes)[)\]]?"
IN_THOUSANDS = r"[1-9][0-9]{0,2}([.,])(?!000(?![.,]))[0-9]{3}(?:\1[0-9]{3})*\s*([a-zA-Z]*)"
SUMS = frozenset({"total", "totals", "sum", "grand total"})
NUMBER = r"[-+]?[0-9.,][0-9.,'\u2019\s]*+(?:[eE][-+]?[0-9]+)?"
# Both 1024 and a little over 1, depending on the country.
AMBIGUOUS = r"[1-9][0-9]{0,2}[.,][0-9]{3}"
GROUPED = r"([1-9][0-9]{0,2}([.,'\u2019\s])[0-9]{3}(?:\2[0-9]{3})*)(?:(?!\2)[.,]([0-9]+))?"
# How an accounting format shows a zero.
DASHES = frozenset({"-", "\u2013", "\u2014"})
# None, or not known? They are errors in a resource, but no sign that the column is a remark.
NOT_THERE = frozenset({"n/a", "#n/a", "na", "none", "no", "null", "?"})


class Head(NamedTuple):
    at: int
    written: str
    # As in `Memory (GiB)`.
    unit: str


class SheetRow(NamedTuple):
    # Such as "nodes.csv, row 7".
    place: str
    cells: Sequence[str]


class Sheet(Struct, frozen=True):
    """`heads` is by a known column's own name, and otherwise by its head in lower case."""

    source: str
    # With the spellings of its `export`, if it is one.
    form: SheetForm
    export: Export | None
    heads: Mapping[str, Head]
    rows: Sequence[SheetRow]
    warnings: tuple[str, ...] = ()
    # The marks that the sheet is seen to put between thousands.
    thousands: frozenset[str] = frozenset()

    @property
    def own_heads(self) -> dict[str, Head]:
        """The columns that its user has added, which no form knows."""
        is_open = self.export is None or self.export.is_extensible
        return {column: head for column, head in self.heads.items() if is_open and column not in self.form.spellings}

    def cell(self, row: SheetRow, column: str) -> str:
        head = self.heads.get(column)
        return row.cells[head.at] if head and head.at < len(row.cells) else ""

    def text(self, row: SheetRow, column: str) -> str:
        """Give a cell, of which a dash is as good as empty. An accent in a rack or a group has one form."""
        cell = self.cell(row, column)
        return "" if cell in DASHES else normalize("NFC", cell) if column == "group" or column in PLACES else cell

    def place(self, row: SheetRow, column: str) -> str:
        return f"{row.place}, column {self.heads[column].written if column in self.heads else column}"


def sheet_of_csv(form: SheetForm, source: str, data: bytes) -> Sheet:
    """Read CSV. The header is the first row that has the required columns, and its separator is the file's."""
    decoded = as_text(data)
    text = decoded.value_or(None)
    if text is None:
        raise UnreadableError(f"{source}: {decoded.failure().message}, which spreadsheets call CSV UTF-8")
    if excess := too_many("lines", max(text.count("\n"), text.count("\r")), MAX_LINES):
        raise UnreadableError(f"{source}: {excess}")
    lines = io.StringIO(text, newline="").readlines()
    if excess := too_many("characters in one line", max(map(len, lines), default=0), MAX_LINE_LENGTH):
        raise UnreadableError(f"{source}: {excess}")
    tries = [(_cells(line, mark), at, mark) for at, line in enumerate(lines[:MAX_TITLE_LINES]) for mark in SEPARATORS]
    if not any(cell for cells, _, _ in tries for cell in cells):
        raise UnreadableError(f"{source} is empty, or its first {MAX_TITLE_LINES} lines are")
    # Ganeti's lists line their columns up with spaces.
    spaced = ((line.split(), at, " ") for at, line in enumerate(lines[:MAX_TITLE_LINES]))
    tries += [tried for tried in spaced if (export := _export_of(form, tried[0])) and export.is_ganeti]
    header, titles, separator = min(tries, key=lambda tried: _unlikeness(form, tried[0]))
    if separator == " ":
        return sheet_of_cells(form, source, chain([()] * titles, _aligned(source, lines[titles:])))
    return _sheet(form, source, header, _rows(source, lines[titles + 1 :], titles + 1, separator))


def sheet_of_cells(form: SheetForm, source: str, lines: Iterable[Sequence[object]]) -> Sheet:
    """Read rows of values. The header is the first that has the required columns."""

    def filled() -> Iterator[SheetRow]:
        for number, cells in enumerate(lines, 1):
            if number > MAX_LINES:
                raise UnreadableError(f"{source}: there are more rows than the limit of {MAX_LINES}")
            if cells.count(None) < len(cells):
                width = next(at for at in range(len(cells), 0, -1) if cells[at - 1] is not None)
                yield SheetRow(f"{source}, row {number}", list(map(_text, cells[:width])))

    rows = filled()
    if not (top := list(islice(rows, MAX_TITLE_LINES))):
        raise UnreadableError(f"{source} is empty")
    header = min(top, key=lambda row: _unlikeness(form, row.cells))
    return _sheet(form, source, header.cells, chain(top[top.index(header) + 1 :], rows))


def sheet_of_records(form: SheetForm, records: Any, source: str = "") -> Sheet:
    """Read any iterable of mappings, or a DataFrame of pandas or polars."""
    source, columns = source or f"the {form.what}", list(getattr(records, "columns", ()))
    if hasattr(records, "iter_rows"):
        records = records.iter_rows(named=True)
    elif hasattr(records, "itertuples"):
        frame = records.reset_index(drop=records.index.name in (None, *columns))
        return _sheet(form, source, list(map(_text, frame.columns)), _numbered(source, frame.itertuples(index=False)))
    # A list has an end, and some of its records may be of another `type`.
    most = None if isinstance(records, list) else form.max_rows + 1
    listed = list(islice(records, most)) if isinstance(records, Iterable) else [records]
    if not all(isinstance(record, Mapping) for record in listed):
        raise UnreadableError(f"give {source} as mappings such as dicts, as a DataFrame, or as a CSV file's path")
    keys = list(unique(concat(listed))) or columns or list(form.required)
    _refuse_width(source, keys)
    return _sheet(form, source, list(map(_text, keys)), _numbered(source, (map(record.get, keys) for record in listed)))


def size_in(sheet: Sheet, row: SheetRow, column: str) -> int:
    """Read a size in MiB. An empty cell is 0."""
    if (mib := _figure(read_size, sheet, row, column)) > MAX_MIB[column]:
        fault = f"no machine has {mib >> 20} TiB; if the figure is in bytes or KiB, say so in the head, as in (bytes)"
        raise UnreadableError(f"{sheet.place(row, column)}: {fault}")
    return mib


def vcpus_in(sheet: Sheet, row: SheetRow) -> float:
    return _figure(read_vcpus, sheet, row, "vcpus")


def word_in(sheet: Sheet, row: SheetRow, column: str, meanings: Mapping[str, Value]) -> Value | None:
    """Look a cell up among words. An empty one is None."""
    word = key_of(sheet.text(row, column))
    if word and word not in meanings:
        known = listing(unique(meanings, key=meanings.__getitem__))
        fault = f"{sheet.cell(row, column)!r:.40} is none of the known words, such as {known}"
        raise UnreadableError(f"{sheet.place(row, column)}: {fault}; change it, or rename the column")
    return meanings.get(word)


def count_in(sheet: Sheet, row: SheetRow, column: str) -> int:
    """Read a count. An empty cell is 0."""
    return _figure(read_count, sheet, row, column)


def tags_in(sheet: Sheet, row: SheetRow) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\s,;|]+", sheet.cell(row, "tags")))


def is_numeric(sheet: Sheet, column: str) -> bool:
    """Tell whether half of the cells are numbers. One slip is then an error, and does not make the column a remark."""
    filled = _filled(sheet, column)
    stated = [cell for cell in filled if cell.casefold() not in NOT_THERE] or filled
    return 2 * sum(re.fullmatch(NUMBER, cell) is not None for cell in stated) >= len(stated)


def is_remark(sheet: Sheet, column: str) -> bool:
    """Tell whether a column has words, and not one number."""
    filled = _filled(sheet, column)
    return bool(filled) and not any(re.fullmatch(NUMBER, cell) for cell in filled)


def is_blank(figure: str) -> bool:
    return not figure or figure in DASHES


def is_bare(sheet: Sheet, row: SheetRow, column: str) -> bool:
    """Tell whether neither the cell nor its head gives a unit."""
    return re.fullmatch(NUMBER, sheet.cell(row, column)) is not None and not sheet.heads[column].unit


def _aligned(source: str, lines: Sequence[str]) -> Iterator[list[str]]:
    """Split lines where all have a space, so that an empty cell keeps its place. Only a head opens a column."""
    filled = {at for line in lines for at, character in enumerate(line) if not character.isspace()}
    runs = (list(run) for is_filled, run in groupby(range(max(filled) + 1), filled.__contains__) if is_filled)
    starts = [run[0] for run in runs if lines[0][run[0] : run[-1] + 1].strip()]
    if len(starts) != len(lines[0].split()):
        raise UnreadableError(f"{source}: its columns do not line up; list them again with --separator=';'")
    return ([line[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)] for line in lines)


def _numbered(source: str, records: Iterable[Iterable[object]]) -> Iterator[SheetRow]:
    return (SheetRow(f"{source}, record {at}", list(map(_text, values))) for at, values in enumerate(records, 1))


def _text(value: object) -> str:
    if value is None or (not isinstance(value, str) and str(value) in ("nan", "<NA>")):
        return ""
    if isinstance(value, float):
        # Three decimals could be taken for thousands.
        return f"{value:.0f}" if value.is_integer() else f"{value:.9f}"
    if isinstance(value, Iterable) and not isinstance(value, str):
        return " ".join(map(str, value))
    # `csv.DictReader` leaves a byte-order mark on the first key.
    return str(value).removeprefix("\ufeff").strip()


def _cells(line: str, separator: str) -> list[str]:
    with suppress(csv.Error):
        return [cell.strip() for row in csv.reader([line], delimiter=separator, skipinitialspace=True) for cell in row]
    return []


def _rows(source: str, lines: Iterable[str], number: int, separator: str) -> Iterator[SheetRow]:
    """Split lines into rows. `number` is that of the row before them."""
    try:
        for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True):
            number += 1
            yield SheetRow(f"{source}, row {number}", [cell.strip() for cell in cells])
    except csv.Error as error:
        raise UnreadableError(f"{source}, row {number + 1}: {error}; is a quote left open?") from None


def key_of(written: str) -> str:
    return re.sub(r"[\s_-]+", "_", written.casefold())


def _export_of(form: SheetForm, header: Sequence[str]) -> Export | None:
    units = (re.fullmatch(UNIT_IN_HEAD, written[:100]) or ("", written) for written in header[:MAX_COLUMNS])
    keys = {key_of(parts[1]) for parts in units}
    return next(
        (export for export in form.exports if any(keys.issuperset(mark.split()) for mark in export.marks)), None
    )


def _as_exported(form: SheetForm, header: Sequence[str]) -> SheetForm:
    if (export := _export_of(form, header)) is None:
        return form
    return form._replace(spellings={**form.spellings, **export.spellings}, required=(*form.required, *export.required))


def _named(form: SheetForm, header: Sequence[str]) -> list[tuple[str, Head]]:
    sized = {spelling for column in SIZED for spelling in form.spellings.get(column, "").split()}
    found = []
    for at, written in enumerate(header[:MAX_COLUMNS]):
        # NetBox puts `cf_` before a custom field.
        name = written.removeprefix("cf_")
        parts = re.fullmatch(UNIT_IN_HEAD, name[:100])
        stem, unit = parts.groups() if parts and key_of(parts[1]) in sized else (name, "")
        found.append((key_of(stem) or f"#{at + 1}", Head(at, written or f"#{at + 1}", re.sub("[ _-]", "", unit))))
    keys = {key for key, _ in found}
    known = {
        next((spelling for spelling in spelt.split() if spelling in keys), None): column
        for column, spelt in form.spellings.items()
    }
    # A head that has lost to a better one, as `disk` to `maxdisk`, must not pass for the column of its name.
    return [(known.get(key, f"#{key}" if key in form.spellings else key), head) for key, head in found]


def _missing(form: SheetForm, header: Sequence[str]) -> list[str]:
    present = dict(_named(form, header))
    return [column for column in form.required if column not in present]


def _unlikeness(form: SheetForm, header: Sequence[str]) -> tuple[bool, int, bool]:
    """Rank the rows that could be the header."""
    missing = _missing(_as_exported(form, header), header)
    return bool(missing) and _export_of(form, header) is None, len(missing), not any(header)


def _refuse_width(source: str, header: Sequence[object]) -> None:
    if any(header[MAX_COLUMNS:]):
        raise UnreadableError(f"{source}: there are more columns than the limit of {MAX_COLUMNS}")


def _sheet(form: SheetForm, source: str, header: Sequence[str], lines: Iterable[SheetRow]) -> Sheet:
    _refuse_width(source, header)
    export, form = _export_of(form, header), _as_exported(form, header)
    if missing := _missing(form, header):
        found = listing([f"{head!r:.40}" for head in header if head] or ["nothing"], 10)
        wanted = f"a list of {form.what} needs the columns {listing(form.required)}"
        advice = f"; {export.advice}" if export and export.advice else ""
        raise UnreadableError(f"{source}: {wanted}, but has no {listing(missing)}; its header has {found}{advice}")
    heads: dict[str, Head] = {}
    for key, head in _named(form, header):
        if heads.setdefault(key, head) != head and (key in form.spellings or not export):
            raise UnreadableError(f"{source}: columns {heads[key].at + 1} and {head.at + 1} both give {key}")
    sheet = Sheet(source, form, export, heads, ())
    if export and export.types and "type" in heads:
        lines = (row for row in lines if sheet.cell(row, "type") in export.types)
    # A long export may repeat its header on each page.
    rows = list(islice((row for row in lines if any(row.cells) and row.cells != header), form.max_rows + 1))
    if len(rows) > form.max_rows:
        raise UnreadableError(f"{source}: there are more {form.what} than the limit of {form.max_rows}")
    if long := next((row for row in rows if any(row.cells[len(header) :])), None):
        raise UnreadableError(f"{long.place}: it has more cells than the header; put a cell with a comma in quotes")
    sheet = replace(sheet, rows=rows)
    if rows and sheet.cell(rows[-1], "name").casefold().rstrip(":") in SUMS and not sheet.cell(rows[-1], "details"):
        sheet = replace(
            sheet, rows=rows[:-1], warnings=(f"{rows[-1].place} is taken for a row of totals, and ignored",)
        )
    sheet = replace(sheet, heads=dict(_by_their_cells(sheet)))
    return replace(sheet, thousands=frozenset(_thousands_marks(sheet)))


def _by_their_cells(sheet: Sheet) -> Iterator[tuple[str, Head]]:
    """Settle what a head leaves open. A `Template` of yes and no is no disk template."""
    in_bytes = (
        sheet.export and sheet.export.in_bytes and any(map(re.compile("[0-9]{9}").match, _filled(sheet, "memory")))
    )
    for column, head in sheet.heads.items():
        if column in ("template", "#template") and all(key_of(cell) in YES_OR_NO for cell in _filled(sheet, column)):
            yield "is_template" if "is_template" not in sheet.heads and _filled(sheet, column) else column, head
        else:
            yield column, head._replace(unit=head.unit or "b") if in_bytes and column in SIZED else head


def _thousands_marks(sheet: Sheet) -> Iterator[str]:
    """Find the marks between thousands.

    Nobody gives thousandths of a MiB, so `8,192` tells. `8,000` does not: a column may show three decimals.
    """
    for column in sheet.heads.keys() & SIZED:
        for row in sheet.rows:
            parts = re.fullmatch(IN_THOUSANDS, sheet.cell(row, column))
            if parts and (parts[2] or sheet.heads[column].unit).lower() in ("", "m", "mb", "mib"):
                yield parts[1]


def _filled(sheet: Sheet, column: str) -> list[str]:
    return [cell for row in sheet.rows if not is_blank(cell := sheet.cell(row, column))]


def _figure(read: Callable[[str, str], Result[Number, BadInput]], sheet: Sheet, row: SheetRow, column: str) -> Number:
    text, place = sheet.cell(row, column), sheet.place(row, column)
    if scientific := re.fullmatch(r"([0-9])[.,]?([0-9]{0,30})[eE]\+?([0-9]{1,2})", text):
        first, decimals, places = scientific[1], scientific[2], int(scientific[3])
        if places > len(decimals):
            raise UnreadableError(f"{place}: {text!r} may have been rounded; save it with all its digits")
        text = f"{first}{decimals[:places]}.{decimals[places:]}0000"
    parts = re.fullmatch(r"([0-9.,'\u2019\s]++)([A-Za-z]*)", text)
    if parts is None:
        return or_unreadable(read(place, "0" if is_blank(text) else text[:100]))
    number, unit = parts[1].strip(), parts[2] or sheet.heads[column].unit
    if column == "vcpus" and re.fullmatch(r"[0-9]+\.[0-9]{3}", number) and "." not in sheet.thousands:
        # Measured use has three decimals far more often than an instance has a thousand vCPUs.
        return or_unreadable(read(place, number + unit))
    if re.fullmatch(AMBIGUOUS, number) and number[-4] not in sheet.thousands:
        whole, rest = number[:-4], number[-3:]
        meanings = f"{whole}{rest} or {float(f'{whole}.{rest}'):g}"
        raise UnreadableError(f"{place}: {text!r} could be {meanings}; write it with no mark between the thousands")
    if grouped := re.fullmatch(GROUPED, number):
        number = f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}"
    return or_unreadable(read(place, (number.replace(",", ".") + unit)[:100]))
