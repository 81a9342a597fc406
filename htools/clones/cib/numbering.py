"""Deciding which instance each history in the status section belongs to."""

import re
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from itertools import count
from typing import TypeAlias

from msgspec import Struct

from htools.clones.cib.history import ResourceState
from htools.clones.resources import Clone


class NodeHistory(Struct, frozen=True):
    """One history. `name` is as the node has it, perhaps with an instance number, and `resource` is without."""

    node: str
    name: str
    resource: str
    record: ResourceState


# The histories of each instance, by its number.
Numbered: TypeAlias = Mapping[int, Sequence[NodeHistory]]


def split_number(name: str, configured: Container[str] = ()) -> tuple[str, int | None]:
    parts = re.fullmatch(r"(.+):([0-9]{1,9})", name)
    return (parts[1], int(parts[2])) if parts and name not in configured else (name, None)


def number_histories(clone: Clone, histories: Sequence[NodeHistory], written_off: Container[NodeHistory]) -> Numbered:
    """Numbers from `clone-max` on are those of orphans."""
    return _by_own_numbers(clone, histories) if clone.unique else _afresh(clone, histories, written_off)


def _by_own_numbers(clone: Clone, histories: Sequence[NodeHistory]) -> Numbered:
    numbered: defaultdict[int, list[NodeHistory]] = defaultdict(list)
    numbers = [split_number(history.name)[1] for history in histories]
    # A history with no number dates from when the clone was anonymous.
    spare = count(max([clone.total_max, *(number + 1 for number in numbers if number is not None)]))
    for history, number in zip(histories, numbers, strict=True):
        numbered[next(spare) if number is None else number].append(history)
    return numbered


def _afresh(clone: Clone, histories: Sequence[NodeHistory], written_off: Container[NodeHistory]) -> Numbered:
    """A node's histories go to the instance already active there, or else to the lowest that is not yet active."""
    numbered: defaultdict[int, list[NodeHistory]] = defaultdict(list)
    residents: dict[str, int] = {}
    running: set[tuple[str, str]] = set()
    spare = count(clone.total_max)
    for history in histories:
        node, is_active = history.node, history.record.is_active
        if history in written_off:
            numbered[next(spare)].append(history)
            continue
        is_second_copy = (history.resource, node) in running
        if not is_active and is_second_copy:
            continue
        if is_second_copy:
            number = next(spare)
        elif node in residents:
            number = residents[node]
        elif len(residents) < clone.total_max:
            number = len(residents)
        else:
            number = next(spare)
        if is_active:
            residents.setdefault(node, number)
            running.add((history.resource, node))
        numbered[number].append(history)
    return numbered
