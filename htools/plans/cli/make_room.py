"""`htools make-room`: what to move so that new instances fit."""

import argparse
from collections.abc import Sequence
from functools import partial

from htools.allocator.admission import allocations_in
from htools.allocator.answer import Allocator
from htools.capacity.sizes import SIZE_KEYS, read_weighted_size
from htools.check.findings import Inspection
from htools.ganeti.plugin.master_flags import CLUSTER_FLAGS, master_flags, with_master_flags
from htools.model.cluster import Cluster
from htools.model.requests import Allocate, MultiAllocate
from htools.model.values import replace
from htools.plans.arguments import confined, requests_for
from htools.plans.cli.apply import add_apply_flags, plan_and_apply, sole_mover
from htools.plans.cli.flags import bounds_of, plan_parser
from htools.plans.cli.output import watching
from htools.plans.plan import Bounds, MovePlan
from htools.plans.report.goals import room_report
from htools.plans.report.summary import PlanReport
from htools.plans.room import room_plan
from htools.shell.command import check_page_path, fail, misused, or_fail, read_input
from htools.shell.flags import is_live
from htools.shell.legacy import cluster_for_moves, inspector_from, request_from, with_reservations_in_reach

GIVE_A_SIZE = "say what needs room, as in --size memory=32g,vcpus=4,disk=100g"


def main(argv: list[str]) -> int:
    parser = plan_parser(
        "htools make-room",
        "Plan the fewest moves after which hail accepts new instances: those of --size, or else the input's request.\n"
        "The exit status is 1 if no such moves are found.",
        "htools make-room examples/drifted.data --size memory=32g,vcpus=4,disk=100g,template=rbd",
    )
    described = f"an instance that needs room, by {', '.join(key for key in SIZE_KEYS if key != 'weight')}; repeatable"
    parser.add_argument("--size", action="append", default=[], metavar="KEY=VALUE,...", help=described)
    add_apply_flags(parser)
    args = parser.parse_args(argv)
    check_page_path(args)
    # The master's allocator places the new instances, not the moves, and its laxer limits must not weaken a plan.
    flags = or_fail(master_flags(args, (*CLUSTER_FLAGS, "restrict_allocation_to") if args.size else ()))
    placing = with_master_flags(parser, argv, args, flags)
    args = argparse.Namespace(**vars(placing) | {"restrict_allocation_to": args.restrict_allocation_to})
    with sole_mover(args):
        cluster, wanted = sized(args) if args.size else requested(args)
        if placing.restrict_allocation_to != args.restrict_allocation_to:
            allowed = tuple(name for name in placing.restrict_allocation_to.split(",") if name in cluster.nodes)
            wanted = tuple(replace(request, only_nodes=allowed) for request in wanted)
        bounds = bounds_of(args, cluster)
        requests = or_fail(confined(cluster, bounds, wanted))
        batch, planner = MultiAllocate(requests), partial(_planned, requests)
        return plan_and_apply(args, inspector_from(args, cluster, batch), bounds, planner, "make-room", batch)


def _planned(
    requests: Sequence[Allocate], allocator: Allocator, inspections: Sequence[Inspection], bounds: Bounds
) -> tuple[MovePlan, PlanReport]:
    with watching() as watch:
        plan = room_plan(allocator, bounds, requests, watch)
        return plan, room_report(allocator, plan, bounds, requests, inspections)


def sized(args: argparse.Namespace) -> tuple[Cluster, tuple[Allocate, ...]]:
    weighted = [or_fail(read_weighted_size(text)) for text in args.size]
    if any(weight != "1" for _, weight in weighted):
        misused("--size: make-room takes no weight; give --size once for each instance")
    cluster = cluster_for_moves(args)
    return cluster, or_fail(requests_for(cluster, [size for size, _ in weighted]))


def requested(args: argparse.Namespace) -> tuple[Cluster, tuple[Allocate, ...]]:
    if is_live(args) or args.cluster is None:
        misused(f"{GIVE_A_SIZE}, or name a file with a request")
    cluster, request = request_from(args, read_input(args.cluster), advice=f"; {GIVE_A_SIZE}")
    if not allocations_in(request):
        fail(f"the request asks for no new instance; {GIVE_A_SIZE}")
    return with_reservations_in_reach(args, cluster), allocations_in(request)
