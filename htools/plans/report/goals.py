"""Each goal as the library and the commands call it: its plan, and a report whose headline answers its question."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import TypeAlias

from toolz import unique

from htools.allocator.answer import Allocator, Answer
from htools.allocator.moves.n1 import n1_cost
from htools.allocator.report.phrases import condition, counted, loss_clause, refusal_clause, rounded_size
from htools.allocator.report.reasons import warnings_of, why_denied, why_refused
from htools.check.report import drain_advice
from htools.ganeti.commands import resize_lines
from htools.kernel.state import move_instance
from htools.model.cluster import home_group, in_order
from htools.model.instance import Instance
from htools.model.names import listing
from htools.model.outcomes import Batch, Denied
from htools.model.requests import Allocate
from htools.model.restriction import ROLES
from htools.model.status import may_run
from htools.model.values import replace
from htools.plans.balance import balance_plan
from htools.plans.plan import Plan
from htools.plans.preemption import RoomNeed, refusals_of
from htools.plans.regroup import regroup_plan
from htools.plans.repair import repair_plan
from htools.plans.report.summary import PlanContext, PlanReport, UndoneReport, plan_report
from htools.plans.room import as_requests, asked_for_all, growth_plan, on_empty_nodes, room_plan
from htools.rules.resources import amounts_in
from htools.rules.tags import USES

ReportedGoal: TypeAlias = Callable[[PlanContext], tuple[Plan, PlanReport]]


def balance_goal(context: PlanContext, measured: bool = False) -> tuple[Plan, PlanReport]:
    plan = (regroup_plan if context.bounds.to_groups else balance_plan)(
        context.allocator, context.bounds, context.watch, measured
    )
    report = plan_report(context, plan)
    if report.moves:
        gain = 1 - report.after.score / (report.before.score or 1)
        headline = f"The plan lowers the score by {gain:.1%}, with {report.headline}"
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
    return plan, replace(
        report, headline=headline, warnings=(*report.warnings, *drain_advice(plan.after.cluster, plan.groups))
    )


def room_goal(requests: Sequence[Allocate], context: PlanContext) -> tuple[Plan, PlanReport]:
    plan = room_plan(allocator := context.allocator, context.bounds, requests, context.watch)
    report = plan_report(context, plan)
    answered = asked_for_all(replace(allocator, state=plan.after), requests)
    wanted = listing(f"{request.instance.name} ({_size_text(request)})" for request in requests)
    if not plan.success:
        is_open = any(undone.obstacle in ("gave-up", "budget") for undone in plan.undone)
        headline = f"No way was found to make room for {wanted}" if is_open else f"No room can be made for {wanted}"
        undone = _with_never(allocator, requests, report)
        return plan, replace(report, headline=headline, refusal=why_not(answered), undone=undone)
    return plan, replace(
        report,
        headline=f"There is room for {wanted} " + (f"after {report.headline}" if report.moves else "already"),
        placements={placed.instance.name: placed.nodes for placed in answered.allocations},
        warnings=tuple(unique((*report.warnings, *warnings_of(answered)))),
    )


def growth_goal(grown: Sequence[Instance], context: PlanContext) -> tuple[Plan, PlanReport]:
    allocator, cluster = context.allocator, context.allocator.state.cluster
    # The same sizes, on the cluster as it is now.
    grown = [_as_it_will_run(cluster.instances.get(vm.name, vm), vm) for vm in grown]
    bounds = replace(context.bounds, groups=tuple(unique(home_group(cluster, instance) for instance in grown)))
    plan = growth_plan(allocator, bounds, grown, context.watch)
    report, requests = plan_report(context, plan), as_requests(cluster, grown)
    wanted = listing(f"{request.instance.name} can grow to {_size_text(request)}" for request in requests)
    refusal = _why_not_in_place(allocator, grown) if plan.moves or not plan.success else None
    if not plan.success:
        is_open = any(undone.obstacle == "gave-up" for undone in plan.undone)
        headline = f"No way was found in which {wanted}" if is_open else wanted.replace(" can grow ", " cannot grow ")
        return plan, replace(
            report, headline=headline, refusal=refusal, undone=_with_never(allocator, requests, report)
        )
    lines = (
        ()
        if cluster.is_inventory
        else tuple(line for instance in grown for line in resize_lines(cluster.instances[instance.name], instance))
    )
    return plan, replace(
        report,
        headline=f"{wanted} " + (f"after {report.headline}" if plan.moves else "with no move"),
        closing="To resize, run this yourself; new memory and vCPUs count from the next reboot" * bool(lines),
        next_steps=lines,
    )


def _as_it_will_run(old: Instance, new: Instance) -> Instance:
    """N+1 leaves out a stopped instance, but one is given more memory in order to be started."""
    will_start = new.memory_mib > old.memory_mib and not may_run(old)
    return replace(new, nodes=old.nodes, status="running" if will_start else new.status)


def _why_not_in_place(allocator: Allocator, grown: Sequence[Instance]) -> str | None:
    state, forced = allocator.state, allocator.options.ignore_soft_errors
    for instance in grown:
        for role, node in zip(ROLES, instance.nodes, strict=False):
            for refusal in refusals_of(state, RoomNeed(instance, node, role), forced):
                return f"without {instance.name}, {refusal_clause(state.cluster, instance, refusal)}"
    after = reduce(lambda now, instance: move_instance(now, instance, instance.nodes), grown, state)
    groups = list(unique(home_group(state.cluster, instance) for instance in grown))
    losses = n1_cost(state.columns, after.columns, groups).failures if allocator.options.check_n1 else ()
    return next((f"at that size, {loss_clause(state.cluster, loss.node, loss.instance)}" for loss in losses), None)


def _with_never(allocator: Allocator, requests: Sequence[Allocate], report: PlanReport) -> tuple[UndoneReport, ...]:
    return tuple(
        replace(left, why=(why := f"{left.why}: {_why_never(allocator, requests)}"), cause=why)
        if left.obstacle == "too-large"
        else left
        for left in report.undone
    )


def _size_text(request: Allocate) -> str:
    instance = request.instance
    storage = f"{rounded_size(sum(disk.size_mib for disk in instance.disks))} " * bool(instance.disks)
    others = (f"{count} {name}" for name, count in amounts_in(USES, instance.tags).items())
    sizes = rounded_size(instance.memory_mib), counted(instance.vcpus, "vCPU"), *others, storage + instance.template
    return " / ".join(sizes)


def why_not(answered: Answer) -> str | None:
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
    reasons = ((request.instance.name, why_not(asked_for_all(empty, [request]))) for request in requests)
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
            else f"`htools drain --nodes {node}` also moves others to make room, and says what stops each",
        )
        for node, names in down.items()
        if names
    )
