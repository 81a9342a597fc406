"""The goals that empty nodes, as the library and the commands call them: `drain`, `consolidate` and `vacate`."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial

from toolz import unique

from htools.allocator.report.phrases import counted, loss_clause
from htools.backend import ClearCheck
from htools.ganeti.commands import NEW_MASTER, set_drained
from htools.kernel.state import rebuilt
from htools.model.cluster import Cluster, in_order
from htools.model.names import listing
from htools.model.values import replace
from htools.plans.consolidate import Consolidation, consolidation_plan
from htools.plans.evacuation import Evacuation, evacuation_plan, instances_on, least_choice_first, losses_without
from htools.plans.plan import Obstacle, Plan, with_drained
from htools.plans.report.goals import why_not
from htools.plans.report.reasons import other_group_advice
from htools.plans.report.summary import PlanContext, PlanReport, by_cause, n1_warnings, plan_report, warnings_of_moves
from htools.plans.report.views import JSON_KEYS, MOVE_VIEWS, json_with
from htools.plans.room import asked_for_all

DRAIN_VIEWS = MOVE_VIEWS._replace(json=partial(json_with, (*JSON_KEYS, "stuck")))
CONSOLIDATE_VIEWS = MOVE_VIEWS._replace(json=partial(json_with, (*JSON_KEYS, "freed", "bound")))
SHORTFALLS: dict[Obstacle | None, str] = {
    "too-full": "the other nodes have too little room in total",
    "impossible": "no layout of the instances that may move would do",
    "gave-up": "the search gave up, though a plan may exist",
}


def evacuation_goal(evacuation: Evacuation, context: PlanContext) -> tuple[Plan, PlanReport]:
    plan = evacuation_plan(context.allocator, context.bounds, evacuation, context.watch)
    report, nodes = plan_report(context, plan), tuple(sorted(evacuation.nodes))
    present = instances_on(plan.before.cluster, evacuation.nodes, evacuation.migrate_only)
    allowed = sorted({instance.name for instance in present} - {*evacuation.leaving})
    return plan, replace(
        report,
        warnings=tuple(unique((*warnings_of_moves(plan), *_evacuation_warnings(evacuation, plan)))),
        clear=ClearCheck(nodes, evacuation.migrate_only, tuple(allowed)),
    )


def drain_goal(
    nodes: frozenset[str], migrate_only: bool, allow_downtime: bool, context: PlanContext
) -> tuple[Plan, PlanReport]:
    cluster = context.allocator.state.cluster
    leaving, hosts = least_choice_first(instances_on(cluster, nodes, migrate_only)), _in_order(cluster, nodes)
    groups = tuple(unique(cluster.nodes[name].group for name in hosts))
    bounds = replace(context.bounds, groups=groups, may_stop=frozenset(leaving if allow_downtime else ()))
    evacuation = Evacuation(nodes, leaving, migrate_only, going_down=True)
    plan, report = evacuation_goal(evacuation, replace(context, bounds=bounds))
    is_, wanted = "is" if len(hosts) == 1 else "are", "free of running instances" if migrate_only else "empty"
    if plan.success:
        headline = f"{listing(hosts)} {is_} {wanted} " + (f"after {report.headline}" if plan.moves else "already")
    else:
        extent = f"after {report.headline}" if plan.moves else "and no move is planned"
        headline = (
            f"{listing(hosts)} {is_} not {wanted}: {counted(len(plan.undone), 'instance')} cannot leave, {extent}"
        )
    report = replace(report, headline=headline, undone=by_cause(report.undone))
    return plan, _keeping_empty(cluster, hosts, report)


def consolidate_goal(asked: Consolidation, context: PlanContext) -> tuple[Plan, PlanReport]:
    plan = consolidation_plan(allocator := context.allocator, context.bounds, asked, context.watch)
    report, cluster, freed = plan_report(context, plan), plan.before.cluster, plan.freed
    extent = f", with {report.headline}" if plan.moves else ", with no moves"
    headline = f"{counted(len(freed), 'node')} can be freed{extent}: {listing(freed)}" if freed else "No node is freed"
    if len(freed) < plan.freed_bound:
        headline += f". No plan could free more than {plan.freed_bound}"
    elif plan.success:
        headline += ". No plan could free more" if freed else ", and no plan could free one"
    unnamed = "the input does not say which node is the master; check that it is not among those freed, or plan with -L"
    has_master = any(node.master for node in cluster.nodes.itervalues())
    report = replace(
        report,
        headline=headline,
        freed=freed,
        bound=plan.freed_bound,
        clear=ClearCheck(freed, migrate_only=False) if freed else None,
        warnings=report.warnings + (unnamed,) * bool(freed and not has_master),
    )
    if asked.requests:
        rest = replace(allocator, state=rebuilt(plan.after, with_drained(plan.after.cluster, freed)))
        answered = asked_for_all(rest, asked.requests)
        placements = {placed.instance.name: placed.nodes for placed in answered.allocations if answered.success}
        report = replace(report, success=plan.success and answered.success, placements=placements)
        report = replace(report, refusal=why_not(answered))
    return plan, _keeping_empty(cluster, freed, report)


def _in_order(cluster: Cluster, names: Collection[str]) -> list[str]:
    return [node.name for node in in_order(cluster.nodes) if node.name in names]


def _keeping_empty(cluster: Cluster, nodes: Sequence[str], report: PlanReport) -> PlanReport:
    """End by saying how to keep the allocator off the nodes."""
    if not (usable := [name for name in nodes if cluster.nodes[name].usable]):
        down = f"No new instance goes to {listing(nodes)} while drained or offline" if nodes else ""
        return replace(report, closing=down)
    if cluster.is_inventory:
        return report
    masters = [name for name in usable if cluster.nodes[name].master]
    first = f", first make another node than {masters[0]} the master, with `{NEW_MASTER}`; then" if masters else ""
    closing = f"To keep new instances off {listing(usable)}{first}"
    return replace(report, closing=closing, next_steps=tuple(map(set_drained, usable)))


def _evacuation_warnings(evacuation: Evacuation, plan: Plan) -> Iterator[str]:
    for move in (planned.move for planned in plan.moves):
        if not move.instance.auto_balance:
            yield f"{move.instance.name} moves although its auto_balance is off, since one of its nodes is offline"
        if evacuation.migrate_only and any(step.action == "replace-secondary" for step in move.steps):
            yield f"{move.instance.name} cannot migrate to its secondary, so its disks are copied, which takes longer"
    cluster, why = plan.after.cluster, SHORTFALLS.get(plan.shortfall)
    lacks_room = any(
        left.obstacle == "stuck" and left.stuck and left.stuck.cause in ("nodes", "limits") for left in plan.undone
    )
    if lacks_room and why:
        yield f"moving other instances first does not empty the nodes: {why}"
    if lacks_room and len(cluster.groups) > 1:
        yield "an instance leaves its node group only for one that --to-group names"
    is_judged = evacuation.going_down and plan.success and plan.options.check_n1
    losses = losses_without(evacuation.nodes, plan.after) if is_judged else []
    for loss in (loss for loss in losses if cluster.nodes[loss.node].group in plan.groups):
        yield f"the rest is not N+1 meanwhile: {loss_clause(cluster, loss.node, loss.instance)}"
        if why:
            advice = other_group_advice(plan, [cluster.nodes[loss.node].group])
            yield "; ".join(filter(None, (f"no moves were found that keep the rest N+1: {why}", advice)))
    yield from () if losses else n1_warnings(plan)
