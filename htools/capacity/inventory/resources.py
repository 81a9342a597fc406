"""The columns that no form knows: which are countable resources, which are ignored, and which must not be."""

import re
from collections.abc import Collection, Iterator

from htools.allocator.report.phrases import size
from htools.capacity.inventory.forms import INSTANCES, NODES
from htools.capacity.inventory.sheet import (
    UNIT_IN_HEAD,
    Sheet,
    SheetRow,
    count_in,
    is_bare,
    is_numeric,
    is_remark,
    size_in,
)
from htools.model.names import listing
from htools.rules.tags import TAKEN
from htools.shell.text import SUSPECT_MIB, UnreadableError, readable

MAX_RESOURCES = 16
RESOURCE_NAME = r"[a-z][a-z0-9_]{0,63}"
# Numbers that no instance takes of a node. pandas calls a saved index `Unnamed: 0`, which is no resource's name anyway.
LABELS = "id index no nr number price cost interfaces serial serial_number asset_tag"
DISK_WORDS = r"disk(?!s$)|storage|provision|volume|hdd|ssd|nvme|datastore"
SIZE_WORDS = r"size|space|capacity"
# With one of these, a head gives something other than a disk's size.
OTHER_WORDS = r"mem|(?<![a-z])v?ram|swap|cache|count|iops|free|read|write|%|#_|(?<![a-z])(id|no|nr|num)(?![a-z])"
USE_WORDS = r"use|usage"
SIZE_CELL = r"(?i)[0-9][0-9.,'\u2019\s]*+([kmgt](?:i?b)?)?"


def countable_columns(nodes: Sheet) -> list[str]:
    """List the columns of the nodes that could be resources."""
    spelt = " ".join((*nodes.form.spellings, *NODES.spellings.values(), *INSTANCES.spellings.values(), LABELS))
    reserved = {*spelt.split(), *TAKEN}
    named = (column for column in nodes.heads if column not in reserved and re.fullmatch(RESOURCE_NAME, column))
    return [column for column in named if is_numeric(nodes, column)]


def shared_columns(nodes: Sheet, instances: Sheet) -> list[str]:
    """List the resources of both sheets. `Notes` is none, though if empty for the nodes it passes for numeric."""

    def is_resource(column: str) -> bool:
        if nodes.export:
            # Its tabs have many columns in common, of which most are empty or are no counts.
            return is_numeric(instances, column) and any(count_or_zero(nodes, row, column) for row in nodes.rows)
        return not is_remark(instances, column) or any(count_in(nodes, row, column) for row in nodes.rows)

    return [column for column in countable_columns(nodes) if column in instances.heads and is_resource(column)]


def count_or_zero(sheet: Sheet, row: SheetRow, column: str) -> int:
    return readable(lambda: count_in(sheet, row, column)).value_or(0)


def refuse_unread_disks(sheet: Sheet, resources: Collection[str]) -> None:
    """Refuse a column that looks like the size of a disk and is not read, since the answer may depend on it."""
    has_disk = "disk" in sheet.heads
    for column, head in sheet.own_heads.items():
        if column in resources or re.search(OTHER_WORDS, column):
            continue
        filled = [(row, cell) for row in sheet.rows if (cell := sheet.text(row, column))]
        sizes = [(row, parts[1]) for row, cell in filled if (parts := re.fullmatch(SIZE_CELL, cell))]
        has_unit = re.fullmatch(UNIT_IN_HEAD, head.written[:100]) or any(unit for _, unit in sizes)
        if has_disk:
            # `disk` beside `provisioned` has lost to it, and is the use.
            is_suspect = re.search(DISK_WORDS, column) and not re.search(f"{USE_WORDS}|^#|^storage", column)
        else:
            is_suspect = bool(has_unit or re.search(f"{DISK_WORDS}|{SIZE_WORDS}", column))
        if is_suspect and 2 * len(sizes) > len(filled):
            advice = "add it to the column of the disk" if has_disk else "if so, call it disk"
            fault = f"this looks like the size of a disk; {advice}, or else remove it"
            raise UnreadableError(f"{sheet.place(sizes[0][0], column)}: {fault}")


def sheet_warnings(sheet: Sheet, resources: Collection[str]) -> Iterator[str]:
    """Name what is ignored, but for an export's own columns, and what was most likely meant otherwise."""
    yield from sheet.warnings
    for column, head in sheet.own_heads.items():
        if column not in resources and any(sheet.cell(row, column) for row in sheet.rows):
            yield f"{sheet.source}: column {head.written} is ignored"
    for column, least in SUSPECT_MIB.items():
        bare = (row for row in sheet.rows if is_bare(sheet, row, column))
        if tiny := [sheet.cell(row, "name") for row in bare if 0 < size_in(sheet, row, column) < least]:
            yield f"{sheet.source}: a bare number is MiB, which gives {listing(tiny)} under {size(least)} of {column}"
