"""`htools clones`: place, promote and order replicated services."""

import argparse
import gc
import sys
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

from htools.clones.cib.reader import MAX_CIB_MIB, plan_cib
from htools.clones.cib.rules import parse_date
from htools.clones.plan import Plan
from htools.clones.report.page import plan_page
from htools.clones.report.plan import CauseText, cause_text, plan_dot, plan_json, plan_text
from htools.model.values import replace
from htools.shell.command import (
    command_parser,
    fail,
    misused,
    or_fail,
    print_json,
    print_warning,
    read_input,
    write_output,
)
from htools.shell.flags import add_live_flag, is_live


def clones_parser(for_cib: bool = True) -> argparse.ArgumentParser:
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
    parser.add_argument("--html", metavar="FILE", help="also write one self-contained page; - prints that alone")
    if for_cib:
        # For services it comes with the allocator's flags.
        parser.add_argument("--now", metavar="TIME", help="judge rules and failures at this time, not the clock's")
    return parser


def main(argv: list[str]) -> int:
    # The process makes one plan and ends, and plans have no cycles, so looking for garbage only costs time.
    gc.disable()
    parser = clones_parser()
    args, others = parser.parse_known_args(argv)
    _check_page(parser, args)
    if args.cluster is not None or is_live(args):
        print_services(clones_parser(for_cib=False), argv)
    elif others:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    else:
        print_cib(args)
    return 0


def print_cib(args: argparse.Namespace) -> None:
    if args.file.lower().endswith(".toml"):
        fail(f"{args.file} lists services, so name their cluster with --cluster or -L")
    now = datetime.now() if args.now is None else parse_date(args.now, None)
    if now is None or not 1 < now.year < 9999:
        misused(f"--now needs a time such as 2030-01-31T12:00:00, not {args.now!r}")
    data = read_input(args.file, MAX_CIB_MIB)
    plan = or_fail(plan_cib(data, now if now.tzinfo else now.astimezone(), is_exact=args.now is not None))
    _write_page(args, plan, cause_text)
    if args.json:
        print_json(plan_json(plan))
    elif args.html != "-":
        print(plan_dot(plan) if args.dot else plan_text(plan))
    _warn(plan.warnings)


def _check_page(parser: argparse.ArgumentParser, args: argparse.Namespace) -> None:
    if args.html == "-" and (args.json or args.dot):
        parser.error("--html - cannot share stdout with --json or --dot")
    if args.html not in (None, "-") and Path(args.html).exists():
        for source in filter(None, (args.file, args.cluster)):
            if Path(source).exists() and Path(source).samefile(args.html):
                fail(f"--html would overwrite the input, {source}")


def _write_page(args: argparse.Namespace, plan: Plan, describe: CauseText) -> None:
    if args.html == "-":
        sys.stdout.buffer.write(plan_page(plan, describe).encode())
    elif args.html is not None:
        write_output(args.html, plan_page(plan, describe))


def _warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print_warning(warning)


def print_services(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    # For start-up time: these bring in numpy, which a CIB does not need.
    from htools.clones.report.services import services_cause_text, services_json, services_text, services_warnings
    from htools.clones.services.plan import plan_services
    from htools.clones.services.reader import MAX_SPEC_MIB, read_services
    from htools.ganeti.plugin.master_flags import CLUSTER_FLAGS, master_flags, with_master_flags
    from htools.shell.flags import add_allocator_flags
    from htools.shell.legacy import allocator_from, cluster_for_moves

    add_allocator_flags(parser)
    args = parser.parse_args(argv)
    if args.file == args.cluster == "-":
        parser.error("only one of FILE and CLUSTER can be stdin")
    services = or_fail(read_services(read_input(args.file, MAX_SPEC_MIB)))
    # The allocator's laxer limits must not weaken a plan, but the nodes that it is kept off stay closed.
    args = with_master_flags(
        parser, argv, args, or_fail(master_flags(args, (*CLUSTER_FLAGS, "restrict_allocation_to")))
    )
    allocator = allocator_from(args, cluster_for_moves(args))
    planned = or_fail(plan_services(allocator, services))
    warnings = tuple(services_warnings(planned))
    _write_page(args, replace(planned.plan, warnings=warnings), services_cause_text(planned))
    if args.json:
        print_json(services_json(planned))
    elif args.html != "-":
        print(plan_dot(planned.plan) if args.dot else services_text(planned))
        # Nobody reads the comments of a script that goes down a pipe.
        if args.dot or not sys.stdout.isatty():
            _warn(warnings)
