"""The report on each goal's plan, with a headline that answers its question."""

from collections.abc import Sequence

from toolz import unique

from htools.allocator.answer import Allocator, Answer
from htools.allocator.report.phrases import condition, counted, rounded_size
from htools.allocator.report.reasons import warnings_of, why_denied, why_refused
from htools.check.findings import Inspection
from htools.kernel.bounds.room import emptied
from htools.model.cluster import in_order
from htools.model.names import listing
from htools.model.outcomes import Batch, Denied
from htools.model.requests import Allocate
from htools.model.values import replace
from htools.plans.plan import Bounds, MovePlan
from htools.plans.report.summary import PlanReport, UndoneReport, plan_report
from htools.plans.room import asked_for_all
from htools.rules.resources import amounts_in
from htools.rules.tags import USES


def balance_report(allocator: Allocator, plan: MovePlan, bounds: Bounds, more: Sequence[Inspection] = ()) -> PlanReport:
    report = plan_report(allocator, plan, bounds, more)
    if report.moves:
        headline = (
            f"The plan lowers the score by {1 - report.after.score / report.before.score:.1%}, with {report.headline}"
        )
    else:
        hindered = {each.group for each in plan.undone}
        is_even = plan.success and None not in hindered and not hindered.issuperset(plan.groups)
        headline = "No move is worth making" if is_even else "No move is planned"
    left = len(report.after.violations)
    advice = (f"the plan leaves {counted(left, 'violation')}; `htools repair` is for those",) * bool(left)
    undone = report.undone + (() if plan.success else _left_on_down(plan))
    return replace(report, headline=headline, undone=undone, warnings=report.warnings + advice)


def repair_report(allocator: Allocator, plan: MovePlan, bounds: Bounds, more: Sequence[Inspection] = ()) -> PlanReport:
    report = plan_report(allocator, plan, bounds, more)
    if plan.success:
        headline = (
            f"The plan mends everything, with {report.headline}" if report.moves else "There is nothing to repair"
        )
    elif report.moves:
        headline = f"The plan leaves {counted(len(report.undone), 'problem')}, after {report.headline}"
    else:
        headline = f"No move is planned, which leaves {counted(len(report.undone), 'problem')}"
    return replace(report, headline=headline)


def room_report(
    allocator: Allocator, plan: MovePlan, bounds: Bounds, requests: Sequence[Allocate], more: Sequence[Inspection] = ()
) -> PlanReport:
    report = plan_report(allocator, plan, bounds, more)
    answered = asked_for_all(replace(allocator, state=plan.after), requests)
    wanted = listing(f"{each.instance.name} ({_bulk(each)})" for each in requests)
    if not plan.success:
        is_open = any(each.obstacle in ("gave-up", "budget") for each in plan.undone)
        headline = f"No way was found to make room for {wanted}" if is_open else f"No room can be made for {wanted}"
        undone = tuple(
            replace(each, why=f"{each.why}: {_why_never(allocator, requests)}")
            if each.obstacle == "too-large"
            else each
            for each in report.undone
        )
        return replace(report, headline=headline, refusal=_why_not(answered), undone=undone)
    return replace(
        report,
        headline=f"There is room for {wanted} " + (f"after {report.headline}" if report.moves else "already"),
        placements={each.instance.name: each.nodes for each in answered.allocations},
        warnings=tuple(unique((*report.warnings, *warnings_of(answered)))),
    )


def _bulk(request: Allocate) -> str:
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
    """What refuses it today need not be what always would."""
    empty = replace(allocator, state=emptied(allocator.state), options=replace(allocator.options, check_n1=False))
    reasons = ((each.instance.name, _why_not(asked_for_all(empty, [each]))) for each in requests)
    return next(f"for {name}, " * (len(requests) > 1) + why for name, why in reasons if why)


def _left_on_down(plan: MovePlan) -> tuple[UndoneReport, ...]:
    cluster, out_of_budget = plan.after.cluster, any(each.obstacle == "budget" for each in plan.undone)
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
