"""Finding a dump's five sections.

Ganeti counts blank lines, so one too many makes it misread the rest. Here a block is known by its first line.
"""

from enum import IntEnum
from itertools import groupby
from typing import NamedTuple, get_args

from htools.model.cluster import AllocPolicy


class Section(IntEnum):
    GROUPS = 0
    NODES = 1
    INSTANCES = 2
    TAGS = 3
    POLICIES = 4


class Line(NamedTuple):
    number: int
    text: str


def numbered_lines(text: str) -> list[Line]:
    return [Line(number, line.strip()) for number, line in enumerate(text.splitlines(), 1)]


def columns_of(line: Line) -> list[str]:
    return [column.strip() for column in line.text.split("|")]


def is_cut_short(lines: list[Line]) -> bool:
    """The policies are optional, but a blank line ends each section before the tags."""
    return sum(not line.text for line in lines) < Section.TAGS


def sections_of(lines: list[Line]) -> dict[Section, list[Line]]:
    sections: dict[Section, list[Line]] = {section: [] for section in Section}
    current = Section.GROUPS
    for filled, run in groupby(lines, lambda line: bool(line.text)):
        if filled:
            block = list(run)
            current = max(current, _section_opened_by(columns_of(block[0])))
            sections[current] += block
    return sections


def _section_opened_by(columns: list[str]) -> Section:
    if len(columns) == 1:
        return Section.TAGS
    if columns[1].count(",") > 1:
        return Section.POLICIES
    if len(columns) <= 5 or columns[2] in get_args(AllocPolicy):
        return Section.GROUPS
    # Where a node has its disk, an instance has its status.
    return Section.INSTANCES if columns[4][:1].isalpha() else Section.NODES
