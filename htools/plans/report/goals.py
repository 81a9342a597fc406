"""Each goal as the library and the commands call it: its plan, and a report whose headline answers its question."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from toolz import unique

from htools.allocator.answer import Allocator, Answer
from htools.allocator.report.outages import warnings_about
from htools.allocator.report.phrases import condition, counted, rounded_size
from htools.allocator.report.reasons import warnings_of, why_denied, why_refused
from htools.backend import ClearCheck
from htools.model.cluster import Cluster, home_group, in_order
from htools.model.names import listing
from htools.model.outcomes import Batch, Denied, Move
from htools.model.requests import Allocate
from htools.model.values import replace
from htools.plans.balance import balance_plan
from htools.plans.evacuation import Evacuation, evacuation_plan, instances_on, losses_without
from htools.plans.plan import Plan
from htools.plans.repair import repair_plan
from htools.plans.report.summary import PlanContext, PlanReport, UndoneReport, n1_warnings, plan_report
from htools.plans.room import asked_for_all, on_empty_nodes, room_plan
from htools.rules.resources import amounts_in
from htools.rules.tags import USES

ReportedGoal: TypeAlias = Callable[[PlanContext], tuple[Plan, PlanReport]]


def balance_goal(context: PlanContext) -> tuple[Plan, PlanReport]:
    plan = balance_plan(context.allocator, context.bounds, context.watch)
    report = plan_report(context, plan)
    if report.moves:
        headline = (
            f"The plan lowers the score by {1 - report.after.score / report.before.score:.1%}, with {report.headline}"
        )
    else:
        hindered = {undone.group for undone in plan.undone}
        is_even = plan.success and None not in hindered and not hindered.issuperset(plan.groups)
        headline = "No move is worth making" if is_even else "No move is planned"
    left = len(report.after.violations)
    advice = (f"the plan leaves {counted(left, 'violation')}; `htools repair` is for those",) * bool(left)
    undone = report.undone + (() if plan.success else _left_on_down(plan))
    return plan, replace(report, headline=headline, undone=undone, warnings=report.warnings + advice)


def repair_goal(context: PlanContext) -> tuple[Plan, PlanReport]:
    plan = repair_plan(context.allocator, context.bounds, context.inspections, context.watch)
    report = plan_report(context, plan)
    if plan.success:
        headline = (
            f"The plan repairs everything, with {report.headline}" if report.moves else "There is nothing to repair"
        )
    elif report.moves:
        headline = f"The plan leaves {counted(len(report.undone), 'problem')}, after {report.headline}"
    else:
        headline = f"No move is planned, which leaves {counted(len(report.undone), 'problem')}"
    return plan, replace(report, headline=headline)


def room_goal(requests: Sequence[Allocate], context: PlanContext) -> tuple[Plan, PlanReport]:
    plan = room_plan(allocator := context.allocator, context.bounds, requests, context.watch)
    report = plan_report(context, plan)
    answered = asked_for_all(replace(allocator, state=plan.after), requests)
    wanted = listing(f"{request.instance.name} ({_size_text(request)})" for request in requests)
    if not plan.success:
        is_open = any(undone.obstacle in ("gave-up", "budget") for undone in plan.undone)
        headline = f"No way was found to make room for {wanted}" if is_open else f"No room can be made for {wanted}"
        undone = tuple(
            replace(undone, why=f"{undone.why}: {_why_never(allocator, requests)}")
            if undone.obstacle == "too-large"
            else undone
            for undone in report.undone
        )
        return plan, replace(report, headline=headline, refusal=_why_not(answered), undone=undone)
    return plan, replace(
        report,
        headline=f"There is room for {wanted} " + (f"after {report.headline}" if report.moves else "already"),
        placements={placed.instance.name: placed.nodes for placed in answered.allocations},
        warnings=tuple(unique((*report.warnings, *warnings_of(answered)))),
    )


def evacuation_goal(evacuation: Evacuation, context: PlanContext) -> tuple[Plan, PlanReport]:
    plan = evacuation_plan(context.allocator, context.bounds, evacuation, context.watch)
    report, nodes = plan_report(context, plan), tuple(sorted(evacuation.nodes))
    present = instances_on(plan.before.cluster, evacuation.nodes, evacuation.migrate_only)
    allowed = sorted({instance.name for instance in present} - {*evacuation.leaving})
    return plan, replace(
        report,
        warnings=tuple(unique(_evacuation_warnings(evacuation, plan))),
        clear=ClearCheck(nodes, evacuation.migrate_only, tuple(allowed)),
    )


def _size_text(request: Allocate) -> str:
    instance = request.instance
    storage = f"{rounded_size(sum(disk.size_mib for disk in instance.disks))} " * bool(instance.disks)
    others = (f"{count} {name}" for name, count in amounts_in(USES, instance.tags).items())
    sizes = rounded_size(instance.memory_mib), counted(instance.vcpus, "vCPU"), *others, storage + instance.template
    return " / ".join(sizes)


def _why_not(answered: Answer) -> str | None:
    cluster, outcome = answered.after.cluster, answered.outcome
    if isinstance(outcome, Denied):
        return why_denied(cluster, outcome)
    if not (isinstance(outcome, Batch) and outcome.refused):
        return None
    group_results, is_alone = outcome.refused[0], len(outcome.refused) + len(outcome.placed) == 1
    return f"for {group_results.instance.name}, " * (not is_alone) + why_refused(cluster, group_results)


def _why_never(allocator: Allocator, requests: Sequence[Allocate]) -> str:
    """Say what refuses a request on empty nodes, which need not be what refuses it today."""
    empty = on_empty_nodes(allocator)
    reasons = ((request.instance.name, _why_not(asked_for_all(empty, [request]))) for request in requests)
    return next(f"for {name}, " * (len(requests) > 1) + why for name, why in reasons if why)


def _left_on_down(plan: Plan) -> tuple[UndoneReport, ...]:
    cluster, out_of_budget = plan.after.cluster, any(undone.obstacle == "budget" for undone in plan.undone)
    down = {node.name: list[str]() for node in in_order(cluster.nodes) if node.group in plan.groups and not node.usable}
    for instance in in_order(cluster.instances):
        for node in down.keys() & set(instance.nodes):
            down[node].append(instance.name)
    return tuple(
        UndoneReport(
            "budget" if out_of_budget else "stuck",
            f"{node} is {condition(cluster.nodes[node])}, and still holds {listing(names)}",
            "the budget is spent" if out_of_budget else "no single move that is allowed takes them off it",
            "`htools repair` also clears other nodes for them, and says what stops each"
            if cluster.nodes[node].offline
            else f"`htools reservation vacate` with Nodes={node} says what stops each",
        )
        for node, names in down.items()
        if names
    )


def _evacuation_warnings(evacuation: Evacuation, plan: Plan) -> Iterator[str]:
    cluster = plan.after.cluster
    for move in (planned.move for planned in plan.moves):
        yield from warnings_about(cluster, move)
        yield from _network_warnings(cluster, move)
        if not move.instance.auto_balance:
            yield f"{move.instance.name} moves although its auto_balance is off, since one of its nodes is offline"
        if evacuation.migrate_only and any(step.action == "replace-secondary" for step in move.steps):
            yield f"{move.instance.name} cannot migrate to its secondary, so its disks are copied, which takes longer"
    lacks_room = any(undone.stuck and undone.stuck.cause in ("nodes", "limits") for undone in plan.undone)
    if lacks_room and len(cluster.groups) > 1:
        yield "an instance leaves its node group only for one that --to-group names"
    is_judged = evacuation.going_down and plan.success and plan.options.check_n1
    losses = losses_without(evacuation.nodes, plan.after) if is_judged else []
    for loss in losses:
        yield f"the rest is not N+1 meanwhile: if {loss.node} failed, {loss.instance} would have nowhere to go"
    yield from () if losses else n1_warnings(plan)


def _network_warnings(cluster: Cluster, move: Move) -> Iterator[str]:
    """Warn of a change of group. Only a live cluster says which networks an existing instance uses."""
    source, target = cluster.groups[home_group(cluster, move.instance)], cluster.groups[move.group]
    if source != target and cluster.networks is None:
        lacking = [network for network in source.networks if network not in target.networks]
        lacks = f", which lacks network {listing(lacking)} of group {source.name}" if lacking else ""
        yield (
            f"{move.instance.name} changes to group {target.name}{lacks}; a file need not name an instance's networks, "
            "so check its NICs, or plan with -L"
        )
