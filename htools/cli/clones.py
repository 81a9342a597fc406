"""`htools clones`: place, promote and order replicated services."""

import time

from htools.cli.shell import command_parser, or_fail, print_json, read_input
from htools.formats.cib.reader import MAX_CIB_MIB, plan_cib
from htools.formats.clone_report import plan_dot, plan_json, plan_text


def main(argv: list[str]) -> int:
    parser = command_parser(
        "htools clones",
        "Plan where replicated services run, which copies are promoted, and in what order. Nothing is carried out.",
        "cibadmin -Q | htools clones -",
    )
    parser.add_argument("file", metavar="FILE", help="a Pacemaker CIB; - for stdin")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="print the plan as JSON")
    output.add_argument("--dot", action="store_true", help="print the graph of actions for Graphviz")
    args = parser.parse_args(argv)
    plan = or_fail(plan_cib(read_input(args.file, MAX_CIB_MIB), time.time()))
    if args.json:
        print_json(plan_json(plan))
    else:
        print(plan_dot(plan) if args.dot else plan_text(plan))
    return 0
