"""`htools clones`: place, promote and order replicated services."""

import argparse
import gc
import sys
import time

from htools.cli.attached import add_live_flag, is_live
from htools.cli.shell import command_parser, fail, or_fail, print_json, print_warning, read_input
from htools.formats.cib.reader import MAX_CIB_MIB, plan_cib
from htools.formats.clones.report import plan_dot, plan_json, plan_text


def clones_parser() -> argparse.ArgumentParser:
    parser = command_parser(
        "htools clones",
        "Plan where replicated services run, which copies are promoted, and in what order. Nothing is carried out.\n"
        "With --cluster or -L, the flags that shape hail's answers apply too, such as --reservations.",
        "cibadmin -Q | htools clones -\n  htools clones examples/services.toml --cluster examples/racks.json",
    )
    parser.add_argument("file", metavar="FILE", help="a Pacemaker CIB or, with --cluster, TOML services; - for stdin")
    parser.add_argument("--cluster", metavar="CLUSTER", help="the Ganeti cluster on which the services run")
    add_live_flag(parser)
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="print the plan as JSON")
    output.add_argument("--dot", action="store_true", help="print the graph of actions for Graphviz")
    return parser


def main(argv: list[str]) -> int:
    # The process makes one plan and ends, and plans have no cycles, so looking for garbage only costs time.
    gc.disable()
    parser = clones_parser()
    args, others = parser.parse_known_args(argv)
    if args.cluster is not None or is_live(args):
        print_services(parser, argv)
    elif others:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    else:
        print_cib(args)
    return 0


def print_cib(args: argparse.Namespace) -> None:
    if args.file.lower().endswith(".toml"):
        fail(f"{args.file} lists services, so name their cluster with --cluster or -L")
    plan = or_fail(plan_cib(read_input(args.file, MAX_CIB_MIB), time.time()))
    if args.json:
        print_json(plan_json(plan))
    else:
        print(plan_dot(plan) if args.dot else plan_text(plan))


def print_services(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    # These bring in numpy, which a CIB does not need.
    from htools.cli.inputs import add_allocator_flags, allocator_from, cluster_from
    from htools.formats.services.reader import MAX_SPEC_MIB, read_services
    from htools.formats.services.report import services_json, services_text, services_warnings
    from htools.planning.services.plan import plan_services

    add_allocator_flags(parser)
    args = parser.parse_args(argv)
    if args.file == args.cluster == "-":
        parser.error("only one of FILE and CLUSTER can be stdin")
    services = or_fail(read_services(read_input(args.file, MAX_SPEC_MIB)))
    allocator = allocator_from(args, cluster_from(args))
    planned = or_fail(plan_services(allocator, services))
    if args.json:
        print_json(services_json(planned))
    else:
        print(plan_dot(planned.plan) if args.dot else services_text(planned))
        # Nobody reads the comments of a script that goes down a pipe.
        if args.dot or not sys.stdout.isatty():
            for warning in services_warnings(planned):
                print_warning(warning)
