"""`htools balance`: even out the groups, for little traffic."""

from collections.abc import Sequence

from htools.allocator.answer import Allocator
from htools.check.findings import Inspection
from htools.plans.balance import balance_plan
from htools.plans.cli.apply import add_apply_flags, plan_and_apply, sole_mover
from htools.plans.cli.flags import bounds_of, plan_parser
from htools.plans.cli.output import watching
from htools.plans.plan import Bounds, MovePlan
from htools.plans.report.goals import balance_report
from htools.plans.report.summary import PlanReport
from htools.shell.command import check_page_path
from htools.shell.legacy import cluster_for_moves, inspector_from


def main(argv: list[str]) -> int:
    parser = plan_parser(
        "htools balance",
        "Plan the moves that lower Ganeti's score the most for their traffic, under every rule and N+1.\n"
        "The exit status is 1 if an instance is left on a node that is offline or drained.",
        "htools balance examples/datacenter.data --max-moves 5",
    )
    add_apply_flags(parser)
    args = parser.parse_args(argv)
    check_page_path(args)
    with sole_mover(args):
        cluster = cluster_for_moves(args)
        bounds = bounds_of(args, cluster)
        return plan_and_apply(args, inspector_from(args, cluster), bounds, _planned, "balance")


def _planned(allocator: Allocator, inspections: Sequence[Inspection], bounds: Bounds) -> tuple[MovePlan, PlanReport]:
    with watching() as watch:
        plan = balance_plan(allocator, bounds, watch)
        return plan, balance_report(allocator, plan, bounds, inspections)
