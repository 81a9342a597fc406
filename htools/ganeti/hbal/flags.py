"""The flags of Ganeti's hbal, and its exit statuses for them: 2 for an unknown flag, 1 for a wrong value."""

import argparse
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from math import isfinite
from typing import Any, get_args

from returns.result import Failure, Result, Success

from htools.backend import Priority
from htools.ganeti.flags import Reader, add_hspace_hbal_flags
from htools.model.names import listing
from htools.model.values import BadInput, unless
from htools.plans.hbal import HbalFlags
from htools.shell.command import CommandParser, command_parser, flag_type, parse
from htools.shell.flags import (
    Inputs,
    Loads,
    Verbosity,
    add_ganeti_flags,
    add_live_flag,
    add_load_flags,
    add_n1_flag,
    add_reservation_flags,
    name_list,
)

DEFAULTS = HbalFlags()
PRIORITIES = get_args(Priority)


class HbalSettings(Inputs, frozen=True):
    verbosity: Verbosity = Verbosity()
    loads: Loads = Loads()
    group: str | None = None
    offline: tuple[str, ...] = ()
    max_cpu: float | None = None
    min_disk: float = 0.0
    exclusion_tags: tuple[str, ...] = ()
    select_instances: tuple[str, ...] = ()
    exclude_instances: tuple[str, ...] = ()
    no_disk_moves: bool = False
    no_instance_moves: bool = False
    max_length: int | None = None
    min_score: float = DEFAULTS.min_score
    min_gain: float = DEFAULTS.min_gain
    min_gain_limit: float = DEFAULTS.min_gain_limit
    evac_mode: bool = False
    restricted_migration: bool = False
    print_commands: str | None = None
    print_instances: bool = False
    exec: bool = False
    first_job_group: bool = False
    reason: str | None = None
    priority: Priority | None = None
    # Words that are no flag, which hbal refuses.
    strays: tuple[str, ...] = ()

    @property
    def level(self) -> int:
        """How much to say, as Ganeti counts it."""
        return 1 + self.verbosity.level


def hbal_settings(argv: list[str]) -> Result[HbalSettings, BadInput]:
    return parse(_parser(), HbalSettings, argv, rest="strays").bind(
        lambda settings: unless(islice(_faults(settings), 1), settings)
    )


def _faults(settings: HbalSettings) -> Iterator[str]:
    if settings.strays:
        advice = "A value for -C, -L, -p or --mond is attached, as in -CFILE or --mond=yes"
        yield f"This program doesn't take any arguments, but got {settings.strays[0]!r}. {advice}"
    source = settings.source
    sources = sum(given is not None for given in (source.text_data, source.cluster, source.luxi, source.rapi))
    if sources > 1:
        yield "Only one of the rapi, luxi, and data files options should be given."
    if not sources:
        yield "say where the cluster comes from: -L, -t FILE, -I FILE or -m ADDRESS"


def _parser() -> CommandParser:
    parser = command_parser(
        "htools hbal",
        "Balance one node group as Ganeti's hbal does, but within N+1, the cluster's rules and reservations.",
        "htools hbal -t examples/datacenter.data -G main -l 3 -C",
    )
    flag = parser.add_argument
    add_live_flag(parser, parser)
    add_ganeti_flags(parser, parser, simulation=False)
    add_hspace_hbal_flags(parser, parser, _checked)
    flag("--save-cluster", dest="save", metavar="PREFIX", help="the same as --save")
    described = "print the commands, or write them as a script: -C, or -CFILE"
    flag("-C", "--print-commands", nargs="?", const="-", metavar="SCRIPT", help=described)
    flag("--print-instances", action="store_true", help="print the instances on stderr, before and after")
    _add_search_flags(parser)
    _add_load_flags(parser)
    flag("-X", "--exec", action="store_true", help="carry the moves out, without asking; needs -L")
    flag("--first-job-group", action="store_true", help="let -C and -X cover only the first set of jobs")
    flag("--reason", metavar="TEXT", help="for the reason trail of the jobs")
    flag("--priority", type=_choice("--priority", PRIORITIES), choices=PRIORITIES, help="of the jobs")
    add_reservation_flags(parser)
    parser.set_defaults(strays=[])
    return parser


def _add_search_flags(parser: CommandParser) -> None:
    flag, valued = parser.add_argument, partial(_add_valued, parser)
    flag("-G", "--group", metavar="GROUP", help="by name or UUID; needed if several have nodes")
    valued(_limit, "-l", "--max-length", metavar="N", help="make at most this many moves")
    described = "stop this near to the best possible score (default: %(default)s)"
    valued(_score, "-e", "--min-score", default=DEFAULTS.min_score, metavar="SCORE", help=described)
    described = "what a move must gain, once the score is down to --min-gain-limit (default: %(default)s)"
    valued(_score, "-g", "--min-gain", default=DEFAULTS.min_gain, metavar="SCORE", help=described)
    valued(_score, "--min-gain-limit", default=DEFAULTS.min_gain_limit, metavar="SCORE", help="default: %(default)s")
    flag("--no-disk-moves", action="store_true", help="only migrate")
    flag("--no-instance-moves", action="store_true", help="only replace secondaries")
    flag("-E", "--evac-mode", action="store_true", help="move only the instances on offline and drained nodes")
    described = "let a move that copies disks migrate only once, and only off an offline or drained node"
    flag("--restricted-migration", action="store_true", help=described)
    flag("--ignore-soft-errors", action="store_true", help="let only memory, disk, spindles and the rules stop a move")
    add_n1_flag(parser, "make Ganeti's very moves, even those that cost N+1")
    listed = partial(flag, type=name_list, action="extend", default=[])
    listed("--select-instances", metavar="INSTANCE,...", help="move only these")
    listed("--exclude-instances", metavar="INSTANCE,...", help="leave these where they are")
    described = "keep apart the instances that share a tag PREFIX:..."
    listed("--exclusion-tags", metavar="PREFIX,...", help=described)


def _add_load_flags(parser: CommandParser) -> None:
    add_load_flags(parser, files=True, type=_choice("--mond", ("yes", "no")))


def _add_valued(parser: CommandParser, read: Reader, *names: str, **settings: Any) -> None:
    parser.add_argument(*names, type=_checked(names[-1], read), **settings)


def _checked(flag: str, read: Reader) -> Reader:
    """Make a wrong value end hbal with status 1, where argparse would give 2."""

    def checked(text: str) -> Result[object, BadInput]:
        try:
            return Success(read(text))
        except argparse.ArgumentTypeError as error:
            return Failure(BadInput(f"{flag}: {error}"))
        except ValueError:
            return Failure(BadInput(f"{flag}: {text!r} is not a {'whole ' * (read is _limit)}number"))

    return flag_type(checked)


def _choice(flag: str, choices: Sequence[str]) -> Reader:
    def chosen(text: str) -> str:
        if text not in choices:
            raise argparse.ArgumentTypeError(f"the choices are {listing(choices)}, not {text!r}")
        return text

    return _checked(flag, chosen)


def _limit(text: str) -> int | None:
    return None if int(text) < 0 else int(text)


def _score(text: str) -> float:
    if not isfinite(float(text)):
        raise ValueError(text)
    return float(text)
