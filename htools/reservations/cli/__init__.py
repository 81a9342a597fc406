"""`htools reservation`: scontrol's verbs and words, and a few verbs more."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from htools.ganeti.plugin.master_flags import PLACEMENT_FLAGS, master_flags, with_master_flags
from htools.reservations.cli import changes, plans, views
from htools.reservations.cli import changes as copies
from htools.reservations.cli.invocation import Invocation
from htools.shell.command import command_parser, or_fail
from htools.shell.flags import DEFAULT_RESERVATIONS, add_live_flag, add_now_flag, add_placement_flags


class Verb(NamedTuple):
    run: Callable[[Invocation], None]
    summary: str
    example: str


VERBS = {
    "create": Verb(
        changes.create,
        "reserve named nodes, a count of nodes, or licences",
        "ReservationName=ml StartTime=tomorrow Duration=2-0 Accounts=ml NodeCnt=4",
    ),
    "update": Verb(changes.update, "change a reservation, all or nothing", "ReservationName=ml Users+=ann NodeCnt=6"),
    "delete": Verb(changes.delete, "remove a reservation that no instance names", "ReservationName=ml"),
    "show": Verb(views.show, "list the reservations, or one", "ml"),
    "calendar": Verb(views.calendar, "draw nodes against time", "StartTime=monday Duration=14-0"),
    "when": Verb(plans.when, "find the earliest window for nodes or for an instance", "NodeCnt=4 Duration=2:00:00"),
    "vacate": Verb(
        plans.vacate,
        "print the commands that clear outsiders off a reservation, or off given nodes",
        "Features=rack:a StartTime=tuesday Duration=1-0",
    ),
    "tick": Verb(changes.tick, "advance repeats, purge what has ended and replace failed nodes", ""),
    "events": Verb(views.events, "list the accounting events", "ml"),
    "export": Verb(views.export, "write the reservations as JSON", "> reservations.json"),
    "import": Verb(changes.import_, "replace the reservations with an export", "reservations.json"),
    "restore": Verb(changes.restore_, "undo the last change, or go back to a copy of the database", ""),
    "copy": Verb(copies.copy, "bring the database up to date on every master candidate", ""),
    "peer": Verb(copies.peer, "answer the master's `copy`, on another master candidate", "revision"),
}


def _example(name: str) -> str:
    source = {"restore": "-L", "copy": "-L", "peer": f"--state {DEFAULT_RESERVATIONS}"}.get(
        name, "--cluster cluster.json"
    )
    return f"htools reservation {name} {source} {VERBS[name].example}".rstrip()


def _usage() -> str:
    listing = "\n".join(f"  {name:10}{verb.summary}" for name, verb in VERBS.items())
    return f"usage: htools reservation VERB [FLAGS] [Key=Value ...]\n\n{listing}\n\nexample:\n  {_example('create')}"


def verb_parser(name: str) -> argparse.ArgumentParser:
    parser = command_parser(f"htools reservation {name}", f"{VERBS[name].summary.capitalize()}.", _example(name))
    parser.set_defaults(verb=name)
    flag = parser.add_argument
    flag("words", nargs="*", metavar="WORD", help="scontrol's Key=Value words, a name, or a file to import or restore")
    flag("--state", metavar="DB", help=f"the database (default: with -L the allocator's, or {DEFAULT_RESERVATIONS})")
    flag("--cluster", metavar="CLUSTER", help="an iallocator message or a text dump; - for stdin")
    add_live_flag(parser, reservations_optional=False)
    flag("--json", action="store_true", help="report as JSON")
    add_now_flag(parser)
    if name in ("show", "calendar"):
        flag("--as", dest="viewer", metavar="USER", help="only the reservations that this user may use")
    if name in ("create", "update", "delete", "tick", "import", "restore"):
        flag("--no-copy", action="store_true", help="with -L, leave the other master candidates alone")
    if name in ("copy", "peer"):
        flag("--force", action="store_true", help="replace copies that are damaged, or have changes of their own")
    if name == "when":
        flag("--size", metavar="KEY=VALUE,...", help="an instance to place, as `htools capacity` takes it")
    if name == "vacate":
        flag(
            "--migrate-only", action="store_true", help="move only what runs there; mirrors and stopped instances stay"
        )
        flag("--to-group", action="append", default=[], metavar="NAME", help="a group for what cannot stay in its own")
        flag("--script", action="store_true", help="print a shell script (the default)")
        flag("--table", action="store_true", help="print a table in place of the script")
        flag("--html", type=Path, metavar="FILE", help="also write one self-contained page")
    if name in ("when", "vacate"):
        add_placement_flags(parser)
    return parser


def _arguments(parser: argparse.ArgumentParser, argv: list[str]) -> argparse.Namespace:
    """Words and flags may be mixed."""
    args, later_words = parser.parse_known_args(argv)
    if unknown := [word for word in later_words if word.startswith("-") and word != "-"]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    args.words = [*args.words, *later_words]
    return args


def main(argv: list[str]) -> int:
    name, *rest = argv or [""]
    if name in ("-h", "--help"):
        print(_usage())
        return 0
    if name not in VERBS:
        print(f"htools reservation: unknown verb {name!r}\n{_usage()}" if name else _usage(), file=sys.stderr)
        return 2
    parser = verb_parser(name)
    args = _arguments(parser, rest)
    if name == "when" and args.size is not None:
        args = with_master_flags(parser, rest, args, or_fail(master_flags(args, PLACEMENT_FLAGS)))
    VERBS[name].run(Invocation(args))
    return 0
