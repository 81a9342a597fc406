"""The file of `hbal -U`: a line for each instance, with its name and its CPU, memory, disk and network load."""

from returns.result import Failure, Result, Success

from htools.model.cluster import MAX_FIGURE
from htools.model.instance import Load
from htools.model.values import BadInput, collected
from htools.shell.text import as_text

FORM = f"give a name, then the CPU, memory, disk and network load, each from 0 to {MAX_FIGURE}"


def read_utilisation(data: bytes) -> Result[dict[str, Load], BadInput]:
    return as_text(data).bind(_entries).map(dict)


def _entries(text: str) -> Result[tuple[tuple[str, Load], ...], BadInput]:
    return collected(_entry(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip())


def _entry(number: int, line: str) -> Result[tuple[str, Load], BadInput]:
    name, *words = line.split()
    try:
        figures = [float(word) for word in words]
    except ValueError:
        figures = []
    if len(figures) != len(Load.__struct_fields__) or not all(0 <= figure <= MAX_FIGURE for figure in figures):
        return Failure(BadInput(f"Cannot parse line {number}, {line!r:.80}: {FORM}"))
    return Success((name, Load(*figures)))
