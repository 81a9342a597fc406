"""`htools reservation`: scontrol's verbs and words, and a few verbs more."""

from collections.abc import Callable
from typing import NamedTuple

from returns.result import Failure, Result

from htools.ganeti.plugin.master_flags import PLACEMENT_FLAGS, as_master
from htools.model.values import BadInput
from htools.plans.cli.command import add_apply_flags, add_evacuation_flags, add_min_disk_flag
from htools.reservations.cli import changes, plans, views
from htools.reservations.cli.invocation import Invocation, ReservationSettings, invocation
from htools.shell.command import CommandParser, Help, Misuse, Outcome, command_parser, parse, unless_misused
from htools.shell.flags import (
    DEFAULT_RESERVATIONS,
    add_cluster_flag,
    add_now_flag,
    add_output_flags,
    add_placement_flags,
    add_size_flag,
)


class Verb(NamedTuple):
    run: Callable[[Invocation], Outcome]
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
    "copy": Verb(changes.copy, "bring the database up to date on every master candidate", ""),
    "peer": Verb(changes.peer, "answer the master's `copy`, on another master candidate", "revision"),
}


def _example(name: str) -> str:
    source = {"restore": "-L", "copy": "-L", "peer": f"--state {DEFAULT_RESERVATIONS}"}.get(
        name, "--cluster cluster.json"
    )
    return f"htools reservation {name} {source} {VERBS[name].example}".rstrip()


def _usage() -> str:
    listing = "\n".join(f"  {name:10}{verb.summary}" for name, verb in VERBS.items())
    return f"usage: htools reservation VERB [FLAGS] [Key=Value ...]\n\n{listing}\n\nexample:\n  {_example('create')}"


def verb_parser(name: str) -> CommandParser:
    parser = command_parser(f"htools reservation {name}", f"{VERBS[name].summary.capitalize()}.", _example(name))
    parser.set_defaults(verb=name)
    flag = parser.add_argument
    flag("words", nargs="*", metavar="WORD", help="scontrol's Key=Value words, a name, or a file to import or restore")
    flag("--state", metavar="DB", help=f"the database (default: with -L the allocator's, or {DEFAULT_RESERVATIONS})")
    add_cluster_flag(parser, reservations_optional=False)
    if name == "vacate":
        add_output_flags(parser, "script", "json", page=True)
    else:
        add_output_flags(parser, "json")
    add_now_flag(parser)
    if name in ("show", "calendar"):
        flag("--as", dest="viewer", metavar="USER", help="only the reservations that this user may use")
    if name in ("create", "update", "delete", "tick", "import", "restore"):
        flag("--no-copy", action="store_true", help="with -L, leave the other master candidates alone")
    if name in ("copy", "peer"):
        flag("--force", action="store_true", help="replace copies that are damaged, or have changes of their own")
    if name == "when":
        add_size_flag(parser, "an instance to place, as `htools capacity` takes it")
    if name == "vacate":
        add_evacuation_flags(parser)
        add_min_disk_flag(parser)
        add_apply_flags(parser)
        flag("--to-group", action="append", default=[], metavar="NAME", help="a group for what cannot stay in its own")
        flag("--table", action="store_true", help="print a table in place of the script, which is the default")
    if name in ("when", "vacate"):
        add_placement_flags(parser)
    return parser


def _with_master_flags(settings: ReservationSettings) -> Result[ReservationSettings, BadInput]:
    """`when --size` predicts the master's allocator, so it takes that one's flags."""
    once = unless_misused(settings, (len(settings.size) > 1, "--size asks about one instance, so give it once"))
    return once.bind(lambda _: as_master(settings, PLACEMENT_FLAGS)) if settings.size else once


def main(argv: list[str]) -> Outcome:
    name, *rest = argv or [""]
    if name in ("-h", "--help"):
        return Failure(Help(_usage()))
    if name not in VERBS:
        return Failure(Misuse("", f"htools reservation: unknown verb {name!r}\n{_usage()}" if name else _usage()))
    settings = parse(verb_parser(name), ReservationSettings, rest, rest="words").bind(_with_master_flags)
    return settings.bind(invocation).bind(VERBS[name].run)
