"""`htools sets`: the placement sets for a request, in order, and the verdict on each."""

from htools.rules.report import report_text, set_report
from htools.rules.sets.review import review_sets
from htools.shell.command import command_parser, or_fail, print_json
from htools.shell.loader import add_request_arguments, allocator_from, load_request


def main(argv: list[str]) -> int:
    description = "Show the placement sets for a request, in the order in which hail tries them."
    parser = command_parser("htools sets", description, "htools sets examples/one-switch.json")
    add_request_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    args = parser.parse_args(argv)
    cluster, request = load_request(args)
    report = set_report(or_fail(review_sets(allocator_from(args, cluster, request), request)))
    if args.json:
        print_json(report)
    else:
        print(report_text(report))
    return 0
