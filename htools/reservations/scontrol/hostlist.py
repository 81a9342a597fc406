"""Host lists such as `n[01-03,07],n13`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, product
from math import prod
from typing import NamedTuple

from returns.result import Failure, Result, Success

from htools.reservations.records import MAX_NAME_LENGTH, Refusal

MAX_HOSTS = 100_000

_ITEM = re.compile(r"(?:[^\[\],\s]|\[[^\[\]]*\])++")
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")
# The last number before the domain.
_NUMBERED = re.compile(r"([^.]*[^.0-9]|)([0-9]{1,18})([^.0-9]*(?:\..*)?)")


class _Run(NamedTuple):
    numbers: range
    width: int

    def spelled(self, number: int) -> str:
        return f"{number:0{self.width}}"


def _run(text: str) -> _Run:
    """Parse one range. It is empty if the text is no range."""
    bounds = _RANGE.fullmatch(text.strip())
    return _Run(range(int(bounds[1]), int(bounds[2] or bounds[1]) + 1), len(bounds[1])) if bounds else _Run(range(0), 0)


def _names(literals: Sequence[str], brackets: Sequence[Sequence[_Run]]) -> Iterator[str]:
    choices = [[run.spelled(number) for run in runs for number in run.numbers] for runs in brackets]
    for numbers in product(*choices):
        yield "".join(literal + number for literal, number in zip(literals, (*numbers, ""), strict=True))


def expand(text: str) -> Result[tuple[str, ...], Refusal]:
    """Expand a host list: each name once, with its zero padding. The names are counted before any is made."""
    if not all(char == "," or char.isspace() for char in _ITEM.sub("", text)):
        return Failure(Refusal("invalid_node", "the brackets of this host list do not match", names=(text,)))
    patterns, total = [], 0
    for item in _ITEM.findall(text):
        parts = _BRACKETS.split(item)
        brackets = [[_run(run) for run in inside.split(",")] for inside in parts[1::2]]
        if not all(run.numbers for runs in brackets for run in runs):
            return Failure(Refusal("invalid_node", "brackets hold numbers and rising ranges", names=(item,)))
        digits = sum(max(len(run.spelled(run.numbers[-1])) for run in runs) for runs in brackets)
        if digits + sum(map(len, parts[::2])) > MAX_NAME_LENGTH:
            return Failure(Refusal("invalid_node", f"a name has at most {MAX_NAME_LENGTH} characters", names=(item,)))
        total += prod(sum(len(run.numbers) for run in runs) for runs in brackets)
        if total > MAX_HOSTS:
            return Failure(Refusal("invalid_node", f"a host list names at most {MAX_HOSTS} nodes", names=(item,)))
        patterns.append((parts[::2], brackets))
    return Success(tuple(dict.fromkeys(name for pattern in patterns for name in _names(*pattern))))


def _ranges(numbers: Iterable[str]) -> list[str]:
    runs: list[tuple[str, str]] = []
    for number in numbers:
        if runs and number == f"{int(runs[-1][1]) + 1:0{len(runs[-1][0])}}":
            runs[-1] = (runs[-1][0], number)
        else:
            runs.append((number, number))
    return [first if first == last else f"{first}-{last}" for first, last in runs]


def compress(names: Iterable[str]) -> str:
    """Make a host list that expands to the same names in the same order."""

    def split(name: str) -> tuple[str, str, str | None]:
        parts = _NUMBERED.fullmatch(name)
        return (parts[1], parts[2], parts[3]) if parts else (name, "", None)

    def item(prefix: str, numbers: Sequence[str], suffix: str) -> str:
        return prefix + (numbers[0] if len(numbers) == 1 else f"[{','.join(_ranges(numbers))}]") + suffix

    alike = groupby(map(split, dict.fromkeys(names)), key=lambda parts: (parts[0], parts[2]))
    return ",".join(item(prefix, [parts[1] for parts in run], suffix or "") for (prefix, suffix), run in alike)
