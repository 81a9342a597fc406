"""`htools check`: list what is wrong with a cluster now."""

import argparse
import io
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stderr
from pathlib import Path
from typing import TypeVar

from returns.curry import partial
from returns.pipeline import is_successful
from returns.result import Failure, Result, Success

from htools.allocator.answer import Allocator
from htools.allocator.hooks import NO_HOOKS
from htools.capacity.demand import Size, mix_of
from htools.capacity.fill import fill
from htools.capacity.sizes import allowed_on, mix_from, read_weighted_size, resources_known
from htools.check.findings import Inspection, findings_in
from htools.check.monitoring import Health, failure_output, health_of, metrics_text, plugin_output
from htools.check.report import check_json, check_text
from htools.ganeti.plugin.master_flags import PLACEMENT_FLAGS, master_flags, with_master_flags
from htools.model.cluster import Cluster
from htools.model.requests import Request
from htools.model.values import BadInput, NodeDown
from htools.model.violation import Violation
from htools.reservations.cluster.check import reservation_findings
from htools.reservations.cluster.hooks import reservation_hooks
from htools.reservations.loader import load_reserved
from htools.shell.command import (
    NodeDownExit,
    command_parser,
    fail,
    misused,
    or_fail,
    print_json,
    print_warning,
    settings_from,
)
from htools.shell.files import write_whole
from htools.shell.flags import Reserving, add_allocator_flags, add_cluster_arguments, whole_number
from htools.shell.legacy import allocator_from, allocator_with, cluster_for_check, ignores_reservations, named_database

Value = TypeVar("Value")

MONITORS = ("nagios", "prometheus")
# Just under the 60 s after which Nagios, Icinga and NRPE kill a plugin, and the 15 minutes of the package's timer.
DEFAULT_TIMEOUTS_S = {"nagios": 50, "prometheus": 840}
MAX_TIMEOUT_S = 86_400


def check_parser() -> argparse.ArgumentParser:
    parser = command_parser(
        "htools check",
        "List what is wrong with a cluster now. The exit status is 1 if anything is.\n"
        "For nagios it is 0 to 3, as a plugin's. For prometheus it is 1 only if the check itself failed.",
        "htools check examples/allocate.json\n  htools check -L --format prometheus --size memory=8g,vcpus=2,disk=50g",
    )
    add_cluster_arguments(parser)
    form = parser.add_mutually_exclusive_group().add_argument
    form("--json", dest="format", action="store_const", const="json", help="print the findings as JSON")
    form("--format", choices=("text", "json", *MONITORS), help="report in this form (default: text)")
    flag = parser.add_argument
    described = "for monitoring, also count the room for this instance, as `htools capacity` takes it; repeatable"
    flag("--size", action="append", default=[], metavar="KEY=VALUE,...", help=described)
    flag("--output", type=Path, metavar="FILE", help="replace this *.prom file with the metrics, in one step")
    defaults = ", ".join(f"{seconds} for {form}" for form, seconds in DEFAULT_TIMEOUTS_S.items())
    described = f"fail the check if it takes longer than this; 0 for no limit (default: {defaults}, else 0)"
    flag("-t", "--timeout", type=whole_number, metavar="SECONDS", help=described)
    add_allocator_flags(parser)
    return parser


def main(argv: list[str]) -> int:
    form, output = destination(argv)
    if form in MONITORS:
        from htools.check import cli as monitoring  # for start-up: a plain check needs neither metrics nor capacity

        def health(args: argparse.Namespace) -> Health:
            sizes, cluster = monitoring.sizes_from(args.size), cluster_for_check(args)
            allocator, inspections = inspector_from(args, cluster)
            placing = as_master_places(argv, args) if sizes else args
            room = monitoring.room_for(allocator if placing == args else allocator_from(placing, cluster), sizes)
            return health_of(allocator, findings_in(allocator, inspections), dict(room))

        def examine() -> Health:
            return in_time(health, arguments(argv))

        if form == "nagios":
            return monitoring.report_to_nagios(examine)
        return monitoring.report_to_prometheus(examine, output)
    args = arguments(argv)
    allocator, findings = in_time(inspected, args)
    if args.format == "json":
        print_json(check_json(allocator.state.cluster, findings))
    else:
        print(check_text(allocator.state.cluster, findings))
    return 0 if all(finding.is_intended for finding in findings) else 1


def destination(argv: list[str]) -> tuple[str | None, Path | None]:
    """Read apart from the other flags, since a monitoring system must be told of a mistake in those, too."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--format", nargs="?")
    parser.add_argument("--output", nargs="?", type=Path)
    args, _ = parser.parse_known_args(argv)
    if args.format == "prometheus" and args.output is not None and args.output.suffix != ".prom":
        # This also keeps a slip from replacing the cluster's file, or the reservations.
        misused(f"node_exporter reads only files named *.prom, so it would not read {args.output}")
    return args.format, args.output


def arguments(argv: list[str]) -> argparse.Namespace:
    args = check_parser().parse_args(argv)
    if args.size and args.format not in MONITORS:
        misused("--size goes with --format nagios or prometheus; to see what fits, run `htools capacity`")
    if args.timeout and args.timeout > MAX_TIMEOUT_S:
        misused(f"--timeout is at most {MAX_TIMEOUT_S} seconds; 0 sets no limit")
    if args.output is not None and args.format != "prometheus":
        misused("--output goes with --format prometheus")
    return args


def in_time(check: Callable[[argparse.Namespace], Value], args: argparse.Namespace) -> Value:
    """Run the check, and fail if `--timeout` runs out first."""
    timeout_s = DEFAULT_TIMEOUTS_S.get(args.format, 0) if args.timeout is None else args.timeout
    if not timeout_s:
        return check(args)
    from htools.shell.timeouts import within  # for start-up: threads

    try:
        return within(timeout_s, partial(check, args))
    except TimeoutError:
        fail(f"the check timed out after {timeout_s} s; --timeout sets that limit")


def as_master_places(argv: list[str], args: argparse.Namespace) -> argparse.Namespace:
    """The flags for counting room as the master's allocator would. They never excuse a finding, or hide one."""
    flags = master_flags(args, [name for name in PLACEMENT_FLAGS if name != "static_kvm_node_memory"])
    flags.alt(lambda fault: print_warning(fault.message))
    return with_master_flags(check_parser(), argv, args, flags.value_or({}))


def inspected(args: argparse.Namespace) -> tuple[Allocator, list[Violation]]:
    allocator, inspections = inspector_from(args, cluster_for_check(args))
    return allocator, findings_in(allocator, inspections)


def inspector_from(
    args: argparse.Namespace, cluster: Cluster, request: Request | None = None
) -> tuple[Allocator, list[Inspection]]:
    """The allocator, and what `findings_in` needs to find all that this command does."""
    if ignores_reservations(args):
        return allocator_with(args, cluster, NO_HOOKS), []
    reserved = or_fail(load_reserved(settings_from(Reserving, vars(args)), named_database(args), cluster))
    allocator = allocator_with(args, cluster, reservation_hooks(reserved, request))
    return allocator, [partial(reservation_findings, reserved)]


def sizes_from(texts: Sequence[str]) -> list[Size]:
    return list(or_fail(mix_from([or_fail(read_weighted_size(text)) for text in texts]))) if texts else []


def room_for(allocator: Allocator, sizes: Sequence[Size]) -> Iterator[tuple[str, dict[str, int]]]:
    """Each size is counted on its own. One that the cluster cannot take must not hide the findings."""
    for size in sizes:
        cluster = allocator.state.cluster
        mix = resources_known(cluster, mix_of({size: 1})).bind(partial(allowed_on, cluster))
        if not is_successful(mix):
            print_warning(f"no room is counted, since {mix.failure().message}")
        placed = or_fail(fill(allocator, mix.unwrap())).by_group if is_successful(mix) else {}
        yield size.name, {group: placed.get(group, 0) for group in sorted(allocator.state.cluster.groups)}


def report_to_nagios(examine: Callable[[], Health]) -> int:
    examined = _whatever_happens(examine)
    status, line = plugin_output(examined.unwrap()) if is_successful(examined) else failure_output(examined.failure())
    print(line)
    return status


def report_to_prometheus(examine: Callable[[], Health], output: Path | None) -> int:
    """The status tells of the check, not of the cluster: a finding is no failure of the timer's unit."""
    examined = _whatever_happens(examine)
    metrics = metrics_text(examined.value_or(None), time.time())
    if output is None:
        print(metrics, end="")
    else:
        _replace(output, metrics)
    if not is_successful(examined):
        fail(examined.failure().message)
    return 0


def _whatever_happens(examine: Callable[[], Health]) -> Result[Health, BadInput]:
    said = io.StringIO()
    try:
        with redirect_stderr(said):
            health = examine()
    except SystemExit as ending:
        if not ending.code:
            raise
        cause = ending.code if isinstance(ending.code, str) else said.getvalue().strip().rpartition("\n")[2]
        fault = NodeDown if isinstance(ending, NodeDownExit) else BadInput
        return Failure(fault(cause.removeprefix("Error: ").removeprefix("htools check: error: ")))
    except Exception as error:
        # Python's own status for a crash is 1, which to Nagios is only a warning.
        traceback.print_exc()
        return Failure(BadInput(f"the check failed: {error!r}"))
    print(said.getvalue(), end="", file=sys.stderr)
    return Success(health)


def _replace(path: Path, text: str) -> None:
    """In one step. node_exporter reads only *.prom, so it never meets the unfinished file, and it is not root."""
    if os.path.lexists(path) and not path.is_file():
        fail(f"cannot replace {path}: it is not a regular file")
    try:
        write_whole(path.resolve(), text.encode(), 0o644)
    except OSError as error:
        fail(f"cannot write {path}: {error.strerror}")
