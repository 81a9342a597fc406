"""Flags whose value is optional. As in Ganeti it counts only when attached, so `-p FILE` leaves FILE alone."""

import argparse
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

DEFAULT_SOCKET = "/var/run/ganeti/socket/ganeti-query"


class CommandParser(argparse.ArgumentParser):
    """argparse would give such a flag the next word, so a bare one is handed its default first."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        return super().parse_known_args(list(self._with_defaults(sys.argv[1:] if args is None else args)), namespace)

    def _with_defaults(self, words: Sequence[str]) -> Iterator[str]:
        optional = [action for action in self._actions if action.option_strings and action.nargs == "?"]
        for at, word in enumerate(words):
            if word == "--":
                yield from words[at:]
                return
            yield word
            yield from (action.const for action in optional if _is_bare(word, action.option_strings))


def _is_bare(word: str, spellings: Sequence[str]) -> bool:
    """Long flags may be abbreviated, and a short one may end a run such as `-vvp`."""
    if word.startswith("--"):
        return any(spelling.startswith(word) for spelling in spellings)
    return re.sub("^-[vq]+", "-", word) in spellings


def add_live_flag(parser: argparse.ArgumentParser) -> None:
    described = f"read the cluster from the master's LUXI socket: -L, or -LSOCKET in place of {DEFAULT_SOCKET}"
    parser.add_argument("-L", "--luxi", nargs="?", const=DEFAULT_SOCKET, metavar="SOCKET", help=described)
