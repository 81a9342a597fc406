"""Names in a sentence, for the features that word their own reasons and for the formats."""

from collections.abc import Iterable

MOST_NAMES = 5


def listing(names: Iterable[str], most: int = MOST_NAMES) -> str:
    *others, last = names
    if len(others) >= most:
        others, last = others[:most], f"{len(others) + 1 - most} more"
    return f"{', '.join(others)} and {last}" if others else last
