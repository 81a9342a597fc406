"""A bar on a terminal, for work that takes long."""

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from htools.model.names import printable
from htools.shell.visible import unguarded

Item = TypeVar("Item")


def with_progress(name: str, items: Iterator[Item], most: int) -> Iterable[Item]:
    if not sys.stderr.isatty():
        return items
    # For start-up: only a terminal needs rich.
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track

    terminal = Console(file=unguarded(sys.stderr))
    return track(items, escape(printable(name)), total=most, console=terminal, transient=True)
