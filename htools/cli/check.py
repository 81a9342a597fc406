"""`htools check`: list what is wrong with a cluster now."""

import argparse
from pathlib import Path

from returns.curry import partial

from htools.cli.inputs import (
    add_allocator_flags,
    add_cluster_arguments,
    allocator_with,
    cluster_from,
    ignores_reservations,
)
from htools.cli.reserved import load_reserved
from htools.cli.shell import command_parser, misused, or_fail, print_json
from htools.formats.check_report import check_json, check_text
from htools.model.cluster import Cluster
from htools.model.requests import Request
from htools.model.violation import Violation
from htools.planning.answer import Allocator
from htools.planning.check import Inspection, findings_in
from htools.planning.health import Health, health_of
from htools.planning.hooks import NO_HOOKS
from htools.planning.reservations.check import reservation_findings
from htools.planning.reservations.hooks import reservation_hooks

MONITORS = ("nagios", "prometheus")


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
    add_allocator_flags(parser)
    return parser


def main(argv: list[str]) -> int:
    form, output = destination(argv)
    if form in MONITORS:
        from htools.cli import monitoring  # for start-up: a plain check needs neither metrics nor capacity

        def examine() -> Health:
            args = arguments(argv)
            sizes = monitoring.sizes_from(args.size)
            allocator, findings = inspected(args)
            return health_of(allocator, findings, dict(monitoring.room_for(allocator, sizes)))

        if form == "nagios":
            return monitoring.report_to_nagios(examine)
        return monitoring.report_to_prometheus(examine, output)
    args = arguments(argv)
    allocator, findings = inspected(args)
    if args.format == "json":
        print_json(check_json(allocator.state.cluster, findings))
    else:
        print(check_text(allocator.state.cluster, findings))
    return 1 if findings else 0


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
    if args.output is not None and args.format != "prometheus":
        misused("--output goes with --format prometheus")
    return args


def inspected(args: argparse.Namespace) -> tuple[Allocator, list[Violation]]:
    allocator, inspections = inspector_from(args, cluster_from(args))
    return allocator, findings_in(allocator, inspections)


def inspector_from(
    args: argparse.Namespace, cluster: Cluster, request: Request | None = None
) -> tuple[Allocator, list[Inspection]]:
    """The allocator, and what `findings_in` needs to find all that this command does."""
    if ignores_reservations(args):
        return allocator_with(args, cluster, NO_HOOKS), []
    reserved = or_fail(load_reserved(args, cluster))
    allocator = allocator_with(args, cluster, reservation_hooks(reserved, request))
    return allocator, [partial(reservation_findings, reserved)]
