"""`htools check`: list what is wrong with a cluster now."""

import argparse

from returns.curry import partial

from htools.cli.inputs import add_allocator_flags, add_cluster_arguments, allocator_with, cluster_from
from htools.cli.reserved import load_reserved
from htools.cli.shell import command_parser, or_fail, print_json
from htools.formats.check_report import check_json, check_text
from htools.planning.check import findings_in
from htools.planning.reservations.check import reservation_findings
from htools.planning.reservations.hooks import reservation_hooks


def check_parser() -> argparse.ArgumentParser:
    parser = command_parser(
        "htools check",
        "List what is wrong with a cluster now. The exit status is 1 if anything is.",
        "htools check examples/allocate.json",
    )
    add_cluster_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    add_allocator_flags(parser)
    return parser


def main(argv: list[str]) -> int:
    args = check_parser().parse_args(argv)
    loaded = cluster_from(args)
    reserved = or_fail(load_reserved(args, loaded))
    allocator = allocator_with(args, loaded, reservation_hooks(reserved))
    cluster, findings = allocator.state.cluster, findings_in(allocator, [partial(reservation_findings, reserved)])
    if args.json:
        print_json(check_json(cluster, findings))
    else:
        print(check_text(cluster, findings))
    return 1 if findings else 0
