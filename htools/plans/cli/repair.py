"""`htools repair`: mend what `check` reports."""

from collections.abc import Sequence

from htools.allocator.answer import Allocator
from htools.check.findings import Inspection
from htools.plans.cli.apply import add_apply_flags, plan_and_apply, sole_mover
from htools.plans.cli.flags import bounds_of, plan_parser
from htools.plans.cli.output import watching
from htools.plans.plan import Bounds, MovePlan
from htools.plans.repair import repair_plan
from htools.plans.report.goals import repair_report
from htools.plans.report.summary import PlanReport
from htools.shell.command import check_page_path
from htools.shell.legacy import cluster_for_moves, inspector_from


def main(argv: list[str]) -> int:
    parser = plan_parser(
        "htools repair",
        "Plan the moves that mend what `htools check` reports, and clear offline nodes, moving few instances.\n"
        "The exit status is 1 if anything is left; the plan says what, and why.",
        "htools repair examples/drifted.data",
    )
    described = "fail these over from a dead primary even to a copy that may be stale, which loses any later writes"
    parser.add_argument("--accept-stale", action="append", default=[], metavar="NAME,...", help=described)
    add_apply_flags(parser)
    args = parser.parse_args(argv)
    check_page_path(args)
    with sole_mover(args):
        cluster = cluster_for_moves(args)
        bounds = bounds_of(args, cluster)
        return plan_and_apply(args, inspector_from(args, cluster), bounds, _planned, "repair", keep_going=True)


def _planned(allocator: Allocator, inspections: Sequence[Inspection], bounds: Bounds) -> tuple[MovePlan, PlanReport]:
    with watching() as watch:
        plan = repair_plan(allocator, bounds, inspections, watch)
        return plan, repair_report(allocator, plan, bounds, inspections)
