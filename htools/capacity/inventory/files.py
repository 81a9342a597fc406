"""An inventory's files as sheets: CSV, the tabs of a workbook, or a JSON list. Any fault raises `UnreadableError`."""

import io
import re
import warnings
from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec

from htools.capacity.inventory.forms import INSTANCES, NODES, SheetForm
from htools.capacity.inventory.sheet import (
    MAX_COLUMNS,
    MAX_LINES,
    MAX_SHEET_MIB,
    Sheet,
    sheet_of_cells,
    sheet_of_csv,
    sheet_of_records,
)
from htools.model.names import listing
from htools.shell.text import UnreadableError, as_text, or_unreadable

# Of all the parts of a workbook together. Each is held to `MAX_SHEET_MIB`.
MAX_UNPACKED_MIB = 256
WORKBOOK_OPENING, JSON_OPENING = b"PK\x03\x04", rb'(?:\xef\xbb\xbf)?\s*(?:\[\s*[{\]]|\{\s*")'


def sheet_in(form: SheetForm, source: str, data: bytes) -> Sheet:
    """Read one list. Of a workbook, it is the tab with one of the form's names, or else the first."""
    if len(data) > MAX_SHEET_MIB << 20:
        raise UnreadableError(f"{source} is larger than the limit of {MAX_SHEET_MIB} MiB")
    if data.startswith(WORKBOOK_OPENING):
        return _tabs(source, data, form)[0]
    if re.match(JSON_OPENING, data):
        return sheet_of_records(form, _records(source, data), source)
    return sheet_of_csv(form, source, data)


def sheets_in(source: str, data: bytes) -> tuple[Sheet, Sheet | None]:
    """Read the nodes from a file, and the instances if it has them too."""
    if data.startswith(WORKBOOK_OPENING) and len(data) <= MAX_SHEET_MIB << 20:
        nodes, *instances = _tabs(source, data, NODES, INSTANCES)
        return nodes, next(iter(instances), None)
    nodes = sheet_in(NODES, source, data)
    is_mixed = nodes.export and nodes.export.types and "type" in nodes.heads
    return nodes, sheet_in(INSTANCES, source, data) if is_mixed else None


def _records(source: str, data: bytes) -> list[dict[str, Any]]:
    """Read a list of objects. Proxmox's web API wraps it in `data`."""
    try:
        value = msgspec.json.decode(or_unreadable(as_text(data)))
        return msgspec.convert(value.get("data") if isinstance(value, dict) else value, list[dict[str, Any]])
    except (msgspec.DecodeError, RecursionError) as error:
        raise UnreadableError(f"{source} is no JSON list of records: {error}") from None


def _tabs(source: str, data: bytes, *forms: SheetForm) -> list[Sheet]:
    # For start-up: only a workbook needs them.
    from zipfile import ZipFile

    from openpyxl import load_workbook

    try:
        # No part is unpacked beyond the size that it states.
        parts = ZipFile(io.BytesIO(data)).infolist()
        if max(part.file_size for part in parts) > MAX_SHEET_MIB << 20:
            fault = f"a tab unpacks to more than the limit of {MAX_SHEET_MIB} MiB; save the two lists as CSV"
            raise UnreadableError(f"{source}: {fault}")
        if sum(part.file_size for part in parts) > MAX_UNPACKED_MIB << 20:
            raise UnreadableError(f"{source} unpacks to more than the limit of {MAX_UNPACKED_MIB} MiB")
        # It warns of styles and extensions, which bear on no cell's value.
        with warnings.catch_warnings(action="ignore"):
            book = load_workbook(io.BytesIO(data), read_only=True, data_only=True, keep_links=False)
            return list(_sheets(source, {tab.title: tab for tab in book.worksheets}, forms))
    except (UnreadableError, MemoryError):
        raise
    except Exception as error:  # The library has no error of its own for a damaged file.
        raise UnreadableError(f"{source} cannot be read as an .xlsx workbook: {error!s:.200}") from None


def _sheets(source: str, tabs: dict[str, Any], forms: tuple[SheetForm, ...]) -> Iterator[Sheet]:
    for form in forms if len(tabs) > 1 else forms[:1]:
        titles = [title for title in tabs if title.strip().casefold() in form.tabs]
        if not titles and len(forms) > 1 and len(tabs) > 1:
            wanted = " or ".join(name for name in form.tabs if not name.startswith("tab"))
            raise UnreadableError(f"{source}: no tab of {form.what} is called {wanted}; it has {listing(tabs, 10)}")
        title = (titles or list(tabs))[0]
        # The extent that a tab states may be wrong.
        tabs[title].reset_dimensions()
        rows = tabs[title].iter_rows(max_col=MAX_COLUMNS + 1, values_only=True)
        yield sheet_of_cells(form, f"{source}, tab {title}", islice(rows, MAX_LINES + 1))
