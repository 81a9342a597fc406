"""The flags that commands share, each defined once, and the settings that they are parsed into."""

import argparse
import re
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Protocol

from htools.ganeti.iallocator.message import STATIC_KVM_MEMORY_MIB
from htools.model.cluster import MAX_FIGURE
from htools.model.tags import RATIO
from htools.shell.command import CommandParser, FlagError, Help, Settings
from htools.shell.files import as_path
from htools.version import __version__

if TYPE_CHECKING:
    from pathlib import Path

DEFAULT_SOCKET = "/var/run/ganeti/socket/ganeti-query"
DEFAULT_RESERVATIONS = "/var/lib/ganeti/htools-reservations.db"
CLUSTER_HELP = "an iallocator message, a Ganeti text dump, or an inventory such as NODES.csv; - for stdin"
FORMS = {
    "script": "print a shell script in place of the table",
    "json": "print JSON in place of the text",
    "csv": "print CSV in place of the text",
}


class Source(Settings, frozen=True):
    """Where the cluster comes from."""

    cluster: str | None = None
    # An inventory's second file.
    instance_list: str | None = None
    text_data: str | None = None
    simulate: tuple[str, ...] = ()
    luxi: str | None = None
    rapi: str | None = None
    rapi_ca: "Path | None" = None
    static_kvm_node_memory: int | None = None

    @property
    def is_live(self) -> bool:
        return self.luxi is not None or self.rapi is not None

    @property
    def socket(self) -> str:
        return DEFAULT_SOCKET if self.luxi is None else self.luxi

    @property
    def saved_replies(self) -> str | None:
        """The folder of `--rapi file://DIR`."""
        return self.rapi.removeprefix("file://") if self.rapi and self.rapi.startswith("file://") else None

    @property
    def files(self) -> tuple[str | None, ...]:
        return self.cluster, self.instance_list

    @property
    def is_given(self) -> bool:
        return self.is_live or self.cluster is not None or self.text_data is not None or bool(self.simulate)

    @property
    def host_memory_mib(self) -> int:
        return STATIC_KVM_MEMORY_MIB if self.static_kvm_node_memory is None else self.static_kvm_node_memory


class Placing(Settings, frozen=True):
    """The allocator's options."""

    no_capacity_checks: bool = False
    ignore_soft_errors: bool = False
    restrict_allocation_to: str | None = None
    partial: bool = False
    tolerate: str | None = None
    memory_ratio: str | None = None


class Reserving(Settings, frozen=True):
    """Which reservations count, and at what time."""

    reservations: "Path | None" = None
    no_reservations: bool = False
    now: str | None = None


class Loads(Settings, frozen=True):
    """Which measured load counts."""

    mond: str | None = None
    mond_xen: bool = False
    ignore_dynu: bool = False
    dynu_file: str | None = None
    mond_data: str | None = None
    exit_on_missing_mond_data: bool = False

    @property
    def from_mond(self) -> bool:
        return self.mond == "yes" and not self.ignore_dynu


class Inputs(Settings, frozen=True):
    """What the loader needs for a cluster and its allocator. A command's own settings extend it."""

    source: Source = Source()
    placing: Placing = Placing()
    reserving: Reserving = Reserving()


class Output(Settings, frozen=True):
    script: bool = False
    json: bool = False
    csv: bool = False
    html: "Path | None" = None


class Verbosity(Settings, frozen=True):
    """What Ganeti's -v, -q, -p and -S ask for beside the report."""

    verbose: int = 0
    quiet: int = 0
    print_nodes: str | None = None
    save: str | None = None

    @property
    def level(self) -> int:
        return self.verbose - self.quiet


class Flags(Protocol):
    """A parser, or a group of its flags."""

    def add_argument(self, *names: str, **settings: Any) -> argparse.Action: ...


def whole_number(text: str) -> int:
    if not (text.strip().removeprefix("+").isdecimal() and int(text) <= MAX_FIGURE):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to {MAX_FIGURE}")
    return int(text)


def _memory_ratio(text: str) -> str:
    if not re.fullmatch(RATIO, text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0.001 to 999, such as 1.5")
    return text


def name_list(text: str) -> list[str]:
    """Split NAME,... for a flag with `action="extend"`."""
    return [name for name in map(str.strip, text.split(",")) if name]


def add_cluster_arguments(parser: argparse.ArgumentParser) -> None:
    """Add a cluster's file and the live sources, for `Source`."""
    parser.add_argument("cluster", nargs="?", metavar="CLUSTER", help=CLUSTER_HELP)
    parser.add_argument(
        "instance_list", nargs="?", metavar="INSTANCES", help="after a list of nodes, that of the instances"
    )
    add_live_flag(parser)


def add_live_flag(
    parser: argparse.ArgumentParser, sources: Flags | None = None, *, reservations_optional: bool = True
) -> None:
    """Add -L and --rapi. `sources` holds the command's other ways to a cluster."""
    source = (sources or parser.add_mutually_exclusive_group()).add_argument
    described = f"read the cluster from the master's LUXI socket: -L, or -LSOCKET in place of {DEFAULT_SOCKET}"
    source("-L", "--luxi", nargs="?", const=DEFAULT_SOCKET, metavar="SOCKET", help=described)
    described = "read the cluster from the master's remote API, as HTOOLS_RAPI_USER with HTOOLS_RAPI_PASSWORD"
    source("--rapi", metavar="URL", help=described)
    described = "trust this certificate for --rapi: the master's own, or its authority's"
    parser.add_argument("--rapi-ca", type=as_path, metavar="FILE", help=described)
    if reservations_optional:
        parser.add_argument("--no-reservations", action="store_true", help="go on without the reservation database")


def add_cluster_flag(parser: argparse.ArgumentParser, *, reservations_optional: bool = True) -> None:
    """Add --cluster and the live sources, for a command whose positional arguments are something else."""
    parser.add_argument("--cluster", metavar="CLUSTER", help=CLUSTER_HELP)
    described = "an inventory's instances; a .csv needs no flag, as in --cluster NODES.csv INSTANCES.csv"
    parser.add_argument("--instance-list", metavar="FILE", help=described)
    add_live_flag(parser, reservations_optional=reservations_optional)


def add_request_arguments(parser: argparse.ArgumentParser) -> None:
    """Add a request's `file`, and the flags that decide its answer."""
    parser.add_argument("file", nargs="?", metavar="FILE", help="an iallocator request; - or a pipe for stdin")
    parser.add_argument("--partial", action="store_true", help="let a batch succeed with some instances left out")
    add_allocator_flags(parser)


def add_allocator_flags(parser: argparse.ArgumentParser, *, memory_ratio: bool = True) -> None:
    """Add the flags of every command that places instances, or judges where they are."""
    add_placement_flags(parser, memory_ratio=memory_ratio)
    add_reservation_flags(parser)


def add_placement_flags(parser: argparse.ArgumentParser, *, memory_ratio: bool = True) -> None:
    flag = parser.add_argument
    add_n1_flag(parser)
    add_tolerate_flag(parser)
    if memory_ratio:
        described = "let each node give out this many times its memory, as the tag htools:memory-ratio:RATIO does"
        flag("--memory-ratio", type=_memory_ratio, metavar="RATIO", help=described)
    flag("--ignore-soft-errors", action="store_true", help="let only memory, disk and spindles stop a placement")
    flag("--restrict-allocation-to", metavar="NODE,...", help="use only these nodes")
    add_host_memory_flag(parser)


def add_n1_flag(flags: Flags, described: str = "skip the N+1 simulation") -> None:
    flags.add_argument("--no-capacity-checks", action="store_true", help=described)


def add_tolerate_flag(flags: Flags) -> None:
    described = "let the nodes that share a tag KEY:VALUE fail together, as the tag htools:tolerate:KEY does"
    flags.add_argument("--tolerate", metavar="KEY", help=described)


def add_size_flag(flags: Flags, described: str, required: bool = False) -> None:
    """Add --size, for a tuple of texts that `capacity.sizes` reads."""
    flags.add_argument("--size", action="append", required=required, metavar="KEY=VALUE,...", help=described)


def add_host_memory_flag(parser: argparse.ArgumentParser) -> None:
    described = "memory that a KVM host keeps for itself; 0 takes the reported figure"
    described += f" (default: {STATIC_KVM_MEMORY_MIB})"
    parser.add_argument("--static-kvm-node-memory", type=whole_number, metavar="MIB", help=described)


def add_reservation_flags(parser: argparse.ArgumentParser) -> None:
    described = f"the reservation database (default: with -L the allocator's, or {DEFAULT_RESERVATIONS} if present)"
    parser.add_argument("--reservations", type=as_path, metavar="DB", help=described)
    add_now_flag(parser)


def add_now_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--now", metavar="TIME", help="judge reservations at this time, in place of the clock's")


def add_group_flag(flags: Flags) -> None:
    """Add --group, for a field `groups`. `model.cluster.groups_meant` checks the names."""
    described = "only this node group, by name or UUID; repeatable (default: all)"
    flags.add_argument("--group", dest="groups", action="append", default=[], metavar="NAME", help=described)


def add_output_flags(
    parser: argparse.ArgumentParser, *forms: Literal["script", "json", "csv"], page: bool = False
) -> None:
    """Add a flag for each of `forms`, which exclude each other, and --html for a `page`."""
    output = parser.add_argument_group("output")
    choice = output.add_mutually_exclusive_group()
    for form in forms:
        choice.add_argument(f"--{form}", action="store_true", help=FORMS[form])
    if page:
        output.add_argument("--html", type=as_path, metavar="FILE", help="also write one self-contained page")


def add_load_flags(parser: argparse.ArgumentParser, files: bool = False, **mond: Any) -> None:
    """Add the flags of `Loads`, with those for `files` if wanted. `mond` holds further settings for --mond."""
    flag = parser.add_argument
    described = "weigh the CPU load that the nodes' monitoring daemons report: --mond, or --mond=no"
    flag("--mond", nargs="?", const="yes", choices=("yes", "no"), help=described, **mond)
    flag("--mond-xen", action="store_true", help="with --mond, take each instance's load from Xen")
    flag("--ignore-dynu", action="store_true", help="ignore measured load; with -t or in hbal, instances are idle")
    if files:
        flag("-U", "--dynu-file", metavar="FILE", help="the instances' loads, in lines of NAME CPU MEMORY DISK NETWORK")
        flag("--mond-data", metavar="FILE", help="with --mond, read the daemons' reports from this file")
        flag("--exit-on-missing-mond-data", action="store_true", help="with --mond, fail if a report is missing")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> NoReturn:
        raise FlagError(Help(f"{parser.prog.split()[-1]} (htools) version {__version__}"))


class _Completions(argparse.Action):
    def __call__(self, parser: CommandParser, *_: object) -> NoReturn:  # type: ignore[override]
        from htools.ganeti.flags import completions  # for start-up: it brings the dump's writer

        raise FlagError(Help(completions(parser)))


def add_ganeti_flags(parser: argparse.ArgumentParser, sources: Flags, simulation: bool = True) -> None:
    """Add the flags that `hail`, `hspace` and `hbal` share. `sources` holds those that name the cluster's source."""
    sources.add_argument("-t", "--text-data", metavar="FILE", help="take the cluster from this text dump")
    if simulation:
        described = "take an empty group, POLICY,NODES,DISK,MEMORY,CPUS[,SPINDLES]; once for each group"
        sources.add_argument("--simulate", action="append", metavar="SPEC", help=described)
    flag = parser.add_argument
    described = "print the nodes on stderr, before and after: -p, -pname,fmem or -p+ptags"
    flag("-p", "--print-nodes", nargs="?", const="", metavar="FIELDS", help=described)
    flag("-S", "--save", metavar="PREFIX", help="write text dumps of the cluster, with names that start so")
    flag("-v", "--verbose", action="count", default=0, help="say more; may be repeated")
    flag("-V", "--version", action=_Version, nargs=0, help="show program's version number and exit")
    flag("--help-completion", action=_Completions, nargs=0, help="list the flags for Ganeti's shell completion")
