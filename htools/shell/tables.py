"""Rows, each a dict from column to cell, as text, HTML and CSV. In each, a name stays text."""

import csv
import html
import io
from collections.abc import Container, Sequence
from typing import Any, TypeAlias

from htools.model.names import printable

Row: TypeAlias = dict[str, Any]
# A spreadsheet would run a cell that starts with one of these.
FORMULA_STARTS = ("=", "+", "-", "@")


def escape(text: object) -> str:
    return "" if text is None else html.escape(printable(str(text)))


def with_same_columns(rows: Sequence[Row]) -> list[Row]:
    """Give all rows the same columns in the same order, and None in those that a row lacks."""
    blank = {head: None for row in rows for head in row}
    return [blank | row for row in rows]


def html_table(rows: Sequence[Row], numeric: Container[str] = ()) -> str:
    def line(tag: str, row: Row) -> str:
        opening = {True: f'<{tag} class="number">', False: f"<{tag}>"}
        return f"<tr>{''.join(f'{opening[head in numeric]}{escape(cell)}</{tag}>' for head, cell in row.items())}</tr>"

    lines = [line("th", {head: head for head in row}) for row in rows[:1]] + [line("td", row) for row in rows]
    return "<table>" + "\n".join(lines) + "</table>" if rows else ""


def align(rows: Sequence[Sequence[str]], right: Container[int] = (), gap: str = "  ", trim: bool = True) -> list[str]:
    """Join each row's cells into a line, in columns. Those whose numbers are in `right` are aligned to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{'>' if at in right else '<'}{width}" for at, width in enumerate(widths)]
    lines = [gap.join(map(format, row, formats)) for row in rows]
    return [line.rstrip() for line in lines] if trim else lines


def text_table(rows: Sequence[Row], numeric: Container[str] = ()) -> list[str]:
    """Return the lines of a table with headings."""
    lines = [[printable(str(cell)) for cell in line] for line in (*rows[:1], *(row.values() for row in rows))]
    return align(lines, [at for row in rows[:1] for at, head in enumerate(row) if head in numeric])


def csv_table(rows: Sequence[Row]) -> str:
    text = io.StringIO()
    lines = [*rows[:1], *(row.values() for row in rows)]
    csv.writer(text, lineterminator="\n").writerows(map(_as_text, line) for line in lines)
    return text.getvalue()


def _as_text(cell: object) -> object:
    return printable("'" * cell.startswith(FORMULA_STARTS) + cell) if isinstance(cell, str) else cell
