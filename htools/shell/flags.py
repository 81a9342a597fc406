"""Flags whose value is optional. As in Ganeti it counts only when attached, so `-p FILE` leaves FILE alone."""

import argparse
import re
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from htools.version import __version__

if TYPE_CHECKING:
    from pathlib import Path

DEFAULT_SOCKET = "/var/run/ganeti/socket/ganeti-query"
DEFAULT_RESERVATIONS = "/var/lib/ganeti/htools-reservations.db"


def as_path(text: str) -> "Path":
    # For start-up time: a plain request needs no pathlib, which takes as long to import as twenty of our modules.
    from pathlib import Path

    return Path(text)


class Flags(Protocol):
    """A parser, or a group of its flags."""

    def add_argument(self, *names: str, **settings: Any) -> argparse.Action: ...


class CommandParser(argparse.ArgumentParser):
    """It lists its `arguments`, those of its groups too, which argparse keeps to itself."""

    def __init__(self, **settings: Any) -> None:
        self.arguments: list[argparse.Action] = []
        self._listing(self)
        super().__init__(**settings)

    def add_argument_group(self, *args: Any, **settings: Any) -> Any:
        return self._listing(super().add_argument_group(*args, **settings))

    def add_mutually_exclusive_group(self, **settings: Any) -> Any:
        return self._listing(super().add_mutually_exclusive_group(**settings))

    def _listing(self, flags: Any) -> Any:
        add = flags.add_argument

        def add_and_list(*names: str, **settings: Any) -> argparse.Action:
            self.arguments.append(add(*names, **settings))
            return self.arguments[-1]

        flags.add_argument = add_and_list
        return flags

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        return super().parse_known_args(list(self._with_defaults(sys.argv[1:] if args is None else args)), namespace)

    def _with_defaults(self, words: Sequence[str]) -> Iterator[str]:
        """argparse would give such a flag the next word, so a bare one is handed its default first."""
        optional = [action for action in self.arguments if action.option_strings and action.nargs == "?"]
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


def add_live_flag(
    parser: argparse.ArgumentParser,
    sources: Flags | None = None,
    *,
    reservations_optional: bool = True,
) -> None:
    """`sources` holds the command's other ways to a cluster. Only -L can send jobs: RAPI is for reading."""
    source = (sources or parser.add_mutually_exclusive_group()).add_argument
    described = f"read the cluster from the master's LUXI socket: -L, or -LSOCKET in place of {DEFAULT_SOCKET}"
    source("-L", "--luxi", nargs="?", const=DEFAULT_SOCKET, metavar="SOCKET", help=described)
    described = "read the cluster from the master's remote API, as HTOOLS_RAPI_USER with HTOOLS_RAPI_PASSWORD"
    source("--rapi", metavar="URL", help=described)
    described = "trust this certificate for --rapi: the master's own, or its authority's"
    parser.add_argument("--rapi-ca", type=as_path, metavar="FILE", help=described)
    if reservations_optional:
        parser.add_argument("--no-reservations", action="store_true", help="go on without the reservation database")


def is_live(args: argparse.Namespace) -> bool:
    return args.luxi is not None or args.rapi is not None


def add_ganeti_flags(parser: argparse.ArgumentParser, sources: Flags, simulation: bool = True) -> None:
    """The flags that `hail`, `hspace` and `hbal` share. `sources` holds those that say where the cluster comes from."""
    sources.add_argument("-t", "--text-data", metavar="FILE", help="take the cluster from this text dump")
    if simulation:
        described = "take an empty group, POLICY,NODES,DISK,MEMORY,CPUS[,SPINDLES]; once for each group"
        sources.add_argument("--simulate", action="append", metavar="SPEC", help=described)
    flag = parser.add_argument
    described = "print the nodes on stderr, before and after: -p, -pname,fmem or -p+ptags"
    flag("-p", "--print-nodes", nargs="?", const="", metavar="FIELDS", help=described)
    flag("-S", "--save", metavar="PREFIX", help="write text dumps of the cluster, with names that start so")
    flag("-v", "--verbose", action="count", default=0, help="say more; may be repeated")
    flag("-V", "--version", action="version", version=f"{parser.prog.split()[-1]} (htools) version {__version__}")
    flag("--help-completion", action="store_true", help="list the flags for Ganeti's shell completion")
