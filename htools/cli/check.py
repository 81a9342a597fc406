"""`htools check`: list what is wrong with a cluster now."""

import argparse

from htools.cli.inputs import add_allocator_flags, add_cluster_arguments, allocator_from, cluster_from
from htools.cli.shell import command_parser, print_json
from htools.formats.check_report import check_json, check_text
from htools.planning.check import findings_in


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
    allocator = allocator_from(args, cluster_from(args))
    cluster, findings = allocator.state.cluster, findings_in(allocator)
    if args.json:
        print_json(check_json(cluster, findings))
    else:
        print(check_text(cluster, findings))
    return 1 if findings else 0
