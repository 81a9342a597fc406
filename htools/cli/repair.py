"""`htools repair`: mend what `check` reports."""

from htools.cli.check import inspector_from
from htools.cli.inputs import cluster_from
from htools.cli.plans.apply import add_apply_flags, show_and_apply, sole_mover
from htools.cli.plans.flags import bounds_of, plan_parser
from htools.cli.plans.output import watching
from htools.cli.shell import check_page_path
from htools.formats.plans.goals import repair_report
from htools.planning.moving import repair_plan


def main(argv: list[str]) -> int:
    parser = plan_parser(
        "htools repair",
        "Plan the moves that mend what `htools check` reports, and clear offline nodes, moving few instances.\n"
        "The exit status is 1 if anything is left; the plan says what, and why.",
        "htools repair examples/drifted.data",
    )
    add_apply_flags(parser)
    args = parser.parse_args(argv)
    check_page_path(args)
    with sole_mover(args):
        cluster = cluster_from(args)
        bounds, (allocator, inspections) = bounds_of(args, cluster), inspector_from(args, cluster)
        with watching() as watch:
            plan = repair_plan(allocator, bounds, inspections, watch)
            report = repair_report(allocator, plan, bounds, inspections)
        return show_and_apply(args, plan, report, "repair")
