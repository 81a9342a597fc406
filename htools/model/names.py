"""Names in sentences and in errors, names as people type them, and names for what a what-if makes up."""

from bisect import bisect
from collections.abc import Collection, Container, Iterable, Iterator
from itertools import accumulate, count

from returns.result import Failure, Result, Success

from htools.model.values import BadInput

MAX_NAMES = 5
# An error lists all the known names up to this many, and otherwise the nearest few.
MAX_OFFERED, NEAREST = 16, 3
# Comparing two names is slow, so only so many on each side in the alphabet are compared, by so many letters.
MAX_COMPARED, LONGEST_COMPARED = 1000, 100


def printable(line: str) -> str:
    """Names and tags come from the input, and must not steer the terminal."""
    return line if line.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)


def listing(names: Iterable[str], most: int = MAX_NAMES) -> str:
    *others, last = names
    if len(others) >= most:
        others, last = others[:most], f"{len(others) + 1 - most} more"
    return f"{', '.join(others)} and {last}" if others else last


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """As in: unknown node 'n9'; the nodes are n1 and n2."""
    return f"unknown {kind} {name!r}; {offer(f'{kind}s', name, known)}"


def offer(kinds: str, name: str, known: Iterable[str]) -> str:
    """The clause that ends an error about `name`: all the known `kinds`, or the nearest if there are many."""
    names = sorted(set(known))
    if len(names) > MAX_OFFERED:
        return f"the nearest of the {len(names)} {kinds} are {listing(map(printable, _nearest(name, names)))}"
    if len(names) == 1:
        return f"there is only {printable(names[0])}"
    return f"the {kinds} are {listing(map(printable, names), MAX_OFFERED)}" if names else f"there are no {kinds}"


def _nearest(name: str, in_order: list[str]) -> list[str]:
    from difflib import SequenceMatcher  # for start-up: only an error needs it

    def likeness(other: str) -> float:
        return SequenceMatcher(None, name[:LONGEST_COMPARED].lower(), other[:LONGEST_COMPARED].lower()).ratio()

    at = bisect(in_order, name)
    return sorted(in_order[max(0, at - MAX_COMPARED) : at + MAX_COMPARED], key=likeness, reverse=True)[:NEAREST]


def full_names(name: str, known: Collection[str]) -> list[str]:
    """Those of `known` that `name` may mean. As in Ganeti, a host name will do without its domain."""
    return [name] if name in known else sorted(full for full in known if full.startswith(f"{name}."))


def short_names(name: str) -> list[str]:
    """Everything that `name` may be called, from its first label to the whole of it."""
    return list(accumulate(name.split("."), "{}.{}".format))


def full_name(kind: str, name: str, known: Collection[str], owner: str = "the cluster") -> Result[str, BadInput]:
    """The one that `name` means, or an error that offers those that it could have."""
    matches = full_names(name, known)
    if len(matches) > 1:
        ambiguity = f"{owner} has {len(matches)} {kind}s called {name!r}"
        return Failure(BadInput(f"{ambiguity}; give the full name: {listing(matches)}"))
    if not matches:
        return Failure(BadInput(f"{owner} has no {kind} {name!r}; {offer(f'{kind}s', name, known)}"))
    return Success(matches[0])


def unused_names(taken: Container[str], stem: str, first: int = 1) -> Iterator[str]:
    return (name for number in count(first) if (name := f"{stem}{number}") not in taken)
