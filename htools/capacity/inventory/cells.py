"""The figures in a sheet, as spreadsheets write them. What could mean two amounts is an error."""

import re
from collections.abc import Callable

from returns.result import Result

from htools.capacity.inventory.sheet import Sheet, SheetRow
from htools.model.values import BadInput
from htools.shell.text import UnreadableError, or_unreadable
from htools.shell.units import read_count, read_size

NUMBER = r"[-+]?[0-9.,][0-9.,'\u2019\s]*+(?:[eE][-+]?[0-9]+)?"
# Both 1024 and a little over 1, depending on the country.
TWO_FACED = r"[1-9][0-9]{0,2}[.,][0-9]{3}"
GROUPED = r"([1-9][0-9]{0,2}([.,'\u2019\s])[0-9]{3}(?:\2[0-9]{3})*)(?:(?!\2)[.,]([0-9]+))?"

# How an accounting format shows a zero.
DASHES = frozenset({"-", "\u2013", "\u2014"})
# None, or not known? They are errors in a resource, but no sign that the column is a remark.
NOT_THERE = frozenset({"n/a", "#n/a", "na", "none", "no", "null", "?"})


def size_in(sheet: Sheet, row: SheetRow, column: str) -> int:
    """In MiB. An empty cell is 0."""
    return _figure(read_size, sheet, row, column)


def count_in(sheet: Sheet, row: SheetRow, column: str) -> int:
    """An empty cell is 0."""
    return _figure(read_count, sheet, row, column)


def tags_in(sheet: Sheet, row: SheetRow) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\s,;|]+", sheet.cell(row, "tags")))


def is_numeric(sheet: Sheet, column: str) -> bool:
    """Half of its cells will do, so that one slip is an error and does not turn a resource into a remark."""
    filled = _filled(sheet, column)
    telling = [cell for cell in filled if cell.casefold() not in NOT_THERE] or filled
    return 2 * sum(re.fullmatch(NUMBER, cell) is not None for cell in telling) >= len(telling)


def is_remark(sheet: Sheet, column: str) -> bool:
    """It has words, and not one number."""
    filled = _filled(sheet, column)
    return bool(filled) and not any(re.fullmatch(NUMBER, cell) for cell in filled)


def _filled(sheet: Sheet, column: str) -> list[str]:
    return [cell for row in sheet.rows if not is_blank(cell := sheet.cell(row, column))]


def is_blank(figure: str) -> bool:
    return not figure or figure in DASHES


def is_bare(sheet: Sheet, row: SheetRow, column: str) -> bool:
    """Whether neither the cell nor its head gives a unit."""
    return re.fullmatch(NUMBER, sheet.cell(row, column)) is not None and not sheet.heads[column].unit


def _figure(read: Callable[[str, str], Result[int, BadInput]], sheet: Sheet, row: SheetRow, column: str) -> int:
    text, place = sheet.cell(row, column), sheet.place(row, column)
    if scientific := re.fullmatch(r"([0-9])[.,]?([0-9]{0,30})[eE]\+?([0-9]{1,2})", text):
        first, decimals, places = scientific[1], scientific[2], int(scientific[3])
        if places > len(decimals):
            raise UnreadableError(f"{place}: {text!r} may have been rounded; save it with all its digits")
        text = f"{first}{decimals[:places]}.{decimals[places:]}0000"
    parts = re.fullmatch(r"([0-9.,'\u2019\s]++)([A-Za-z]*)", text)
    if parts is None:
        return 0 if is_blank(text) else or_unreadable(read(place, text[:100]))
    number, unit = parts[1].strip(), parts[2] or sheet.heads[column].unit
    if re.fullmatch(TWO_FACED, number) and number[-4] not in sheet.thousands:
        whole, rest = number[:-4], number[-3:]
        meanings = f"{whole}{rest} or {float(f'{whole}.{rest}'):g}"
        raise UnreadableError(f"{place}: {text!r} could be {meanings}; write it with no mark between the thousands")
    if grouped := re.fullmatch(GROUPED, number):
        number = f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}"
    return or_unreadable(read(place, (number.replace(",", ".") + unit)[:100]))
