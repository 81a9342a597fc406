"""The figures in a sheet, as spreadsheets write them. What could mean two amounts is an error."""

import re
from collections.abc import Callable

from returns.result import Result

from htools.formats.inventory.sheet import Sheet, SheetRow
from htools.formats.text import UnreadableError, or_unreadable
from htools.formats.units import read_count, read_size
from htools.model.values import BadInput

NUMBER = r"[-+]?[0-9.,][0-9.,'\u2019\s]*+(?:[eE][-+]?[0-9]+)?"
# Both 1024 and a little over 1, depending on the country.
TWO_FACED = r"[1-9][0-9]{0,2}[.,][0-9]{3}"
GROUPED = r"([1-9][0-9]{0,2}([.,'\u2019\s])[0-9]{3}(?:\2[0-9]{3})*)(?:(?!\2)[.,]([0-9]+))?"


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
    filled = [cell for row in sheet.rows if (cell := sheet.cell(row, column))]
    return 2 * sum(re.fullmatch(NUMBER, cell) is not None for cell in filled) >= len(filled)


def _figure(read: Callable[[str, str], Result[int, BadInput]], sheet: Sheet, row: SheetRow, column: str) -> int:
    text, place = sheet.cell(row, column), sheet.place(row, column)
    if scientific := re.fullmatch(r"([0-9])[.,]?([0-9]{0,30})[eE]\+?([0-9]{1,2})", text):
        first, decimals, places = scientific[1], scientific[2], int(scientific[3])
        if places > len(decimals):
            raise UnreadableError(f"{place}: {text!r} may have been rounded; save it with all its digits")
        text = f"{first}{decimals[:places]}.{decimals[places:]}0000"
    parts = re.fullmatch(r"([0-9.,'\u2019\s]++)([A-Za-z]*)", text)
    if parts is None:
        return or_unreadable(read(place, text[:100])) if text else 0
    number, unit = parts[1].strip(), parts[2] or sheet.heads[column].unit
    if re.fullmatch(TWO_FACED, number) and number[-4] not in sheet.thousands:
        whole, rest = number[:-4], number[-3:]
        meanings = f"{whole}{rest} or {float(f'{whole}.{rest}'):g}"
        raise UnreadableError(f"{place}: {text!r} could be {meanings}; write it with no mark between the thousands")
    if grouped := re.fullmatch(GROUPED, number):
        number = f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}"
    return or_unreadable(read(place, (number.replace(",", ".") + unit)[:100]))
