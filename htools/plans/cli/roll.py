"""`htools roll`: plan a rolling reboot."""

import argparse
import sys

from htools.model.status import once_synced
from htools.plans.arguments import bounds_from, rolling_from
from htools.plans.cli.flags import add_output_flags, listed
from htools.plans.cli.output import watching
from htools.plans.report.roll import roll_page, roll_text, roll_views
from htools.plans.report.roll_script import roll_script
from htools.plans.roll import plan_roll
from htools.shell.command import check_page_path, command_parser, or_fail, print_json, print_warning, write_output
from htools.shell.flags import add_allocator_flags, add_cluster_arguments
from htools.shell.legacy import cluster_for_moves, inspector_from


def _parser() -> argparse.ArgumentParser:
    parser = command_parser(
        "htools roll",
        "Plan a rolling reboot: waves of nodes that can be down together, with the migrations before and after each.\n"
        "It only prints. The exit status is 1 if a node is left out, since an instance on it cannot move.",
        "htools roll examples/drifted.data --max-wave 2",
    )
    add_cluster_arguments(parser)
    flag = parser.add_argument_group("which nodes (default: all that are up)").add_argument
    flag("--group", action="append", default=[], metavar="NAME", help="only this node group; repeatable")
    flag("--node-tags", action="append", default=[], metavar="TAG,...", help="only nodes with one of these tags")
    flag("--nodes", action="append", default=[], metavar="NAME,...", help="only these nodes")
    flag("--max-wave", metavar="N", help="at most N nodes in a wave (default: under half of the cluster)")
    flag = parser.add_argument_group("what may move").add_argument
    flag("--exclude-instances", action="append", default=[], metavar="NAME,...", help="leave these where they are")
    flag("--stop-unmovable", action="store_true", help="shut down what cannot move, and do not leave its node out")
    add_output_flags(parser)
    add_allocator_flags(parser)
    return parser


def main(argv: list[str]) -> int:
    args = _parser().parse_args(argv)
    check_page_path(args)
    cluster = once_synced(cluster_for_moves(args))
    bounds = or_fail(bounds_from(cluster, args.group, listed(args.exclude_instances), None, None))
    nodes, tags = (listed(given) if given else None for given in (args.nodes, args.node_tags))
    rolling = or_fail(rolling_from(cluster, bounds, nodes, tags, args.max_wave, args.stop_unmovable))
    allocator, inspections = inspector_from(args, cluster)
    with watching() as watch:
        plan = plan_roll(allocator.state, allocator.options, bounds, rolling, watch)
        views = roll_views(allocator, plan, bounds, inspections)
    report = views.report
    if args.html:
        write_output(args.html, roll_page(views))
    if args.json:
        print_json(report)
    else:
        print(roll_script(report) if args.script else roll_text(views))
    if args.script and not sys.stdout.isatty():
        # Whoever sends the script to a file does not see its comments.
        for line in (*(f"{name} cannot move: {why}" for name, why in report.stuck.items()), *report.warnings):
            print_warning(line)
    return 0 if report.success else 1
