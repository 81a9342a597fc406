"""Names as people type them, and names for what a what-if makes up."""

from collections.abc import Collection, Container, Iterator
from itertools import count


def full_names(name: str, known: Collection[str]) -> list[str]:
    """Those of `known` that `name` may mean. As in Ganeti, a host name will do without its domain."""
    return [name] if name in known else sorted(each for each in known if each.startswith(f"{name}."))


def unused_names(taken: Container[str], stem: str) -> Iterator[str]:
    return (name for number in count(1) if (name := f"{stem}{number}") not in taken)
