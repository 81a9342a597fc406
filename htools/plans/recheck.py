"""Whether the next moves of a plan still hold on the cluster as it has just been read."""

from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias

from msgspec import Struct
from returns.result import Failure, Result, Success

from htools.allocator.moves.n1 import Exposure
from htools.allocator.moves.routes import best_move, mover_for
from htools.kernel.columns import usable_nodes
from htools.kernel.state import State
from htools.model.instance import Instance
from htools.model.options import Options
from htools.model.outcomes import Stuck
from htools.model.restriction import Restriction
from htools.model.status import is_cut_off
from htools.model.values import either, replace
from htools.plans.feasible import FeasibleMove, feasible_moves, is_free_to_move
from htools.plans.plan import Bounds, MovePlan, PartialPlan, PlannedMove, empty_plan, keeps_n1, with_move


class PlanStep(Struct, frozen=True):
    """A move, with the liberties that its plan took. It gets no others when its turn comes."""

    planned: PlannedMove
    # Soft limits or rules yielded to it, off a node that is down.
    forced: bool
    # It takes a role off a node that is down, and so may cost N+1.
    urgent: bool
    # How many more avoided restrictions it meets.
    shunned: int
    cut_off: bool
    # Of its group, afterwards.
    exposure: Exposure
    # It leaves N+1 worse than it was, for later moves to make good.
    in_debt: bool


Ground: TypeAlias = Literal["gone", "moved", "status", "changed", "fixed", "target", "limits", "rule", "n+1"]


class FailedPrecondition(Struct, frozen=True):
    ground: Ground
    # As the plan took it, and as it is.
    instance: Instance
    found: Instance | None = None
    # The target that can take no instances, or has left the group.
    node: str = ""
    stuck: Stuck | None = None
    restrictions: tuple[Restriction, ...] = ()


def start_of(plan: MovePlan, state: State, options: Options) -> PartialPlan:
    """A draft on `state` for the plan's moves, which checks N+1 if the plan did."""
    groups = tuple({each.move.group: None for each in plan.moves})
    return empty_plan(state, replace(options, check_n1=plan.options.check_n1), Bounds(groups=groups))


def replayed(plan: MovePlan) -> Iterator[tuple[PartialPlan, PlanStep]]:
    """Each move, and the draft before it."""
    partial_plan = start_of(plan, plan.before, plan.options)
    settled = partial_plan.exposure
    for planned in plan.moves:
        move, strict = planned.move, _lawful(partial_plan, planned, forced=False)
        feasible = strict or _lawful(partial_plan, planned, forced=True)
        urgent, shunned = (feasible.stranded < 0, feasible.shunned) if feasible else (False, 0)
        after = keeps_n1(partial_plan, replace(_after(partial_plan, planned), urgent=True))
        assert after, "an urgent move with no budget is always harmless"
        exposure = after.exposure.get(move.group, Exposure())
        in_debt = not urgent and not exposure.is_within(settled.get(move.group, Exposure()))
        settled = settled if in_debt else settled.set(move.group, exposure)
        cut_off = is_cut_off(partial_plan.state.cluster, move.instance)
        yield partial_plan, PlanStep(planned, strict is None, urgent, shunned, cut_off, exposure, in_debt)
        partial_plan = after


def failed_precondition(partial_plan: PartialPlan, legs: Sequence[PlanStep], count: int) -> FailedPrecondition | None:
    """To the first `count` of the `legs` that remain. If those cost N+1, then also to the ones that win it back."""
    for at, leg in enumerate(legs, 1):
        outcome = either(retaken(partial_plan, leg))
        if isinstance(outcome, FailedPrecondition):
            return outcome
        if at >= count and not leg.in_debt:
            break
        partial_plan = outcome
    return None


def retaken(partial_plan: PartialPlan, leg: PlanStep) -> Result[PartialPlan, FailedPrecondition]:
    """`partial_plan` with the move made, if the search could have made it there."""
    planned, cluster = leg.planned, partial_plan.state.cluster
    instance, group = planned.move.instance, planned.move.group
    found = cluster.instances.get(instance.name)
    if found is None:
        return Failure(FailedPrecondition("gone", instance))
    if ground := _difference(partial_plan, leg, found):
        return Failure(FailedPrecondition(ground, instance, found))
    feasible = _lawful(partial_plan, planned, leg.forced)
    if feasible is None or (feasible.shunned > max(0, leg.shunned) and not leg.urgent):
        return Failure(_why_unlawful(partial_plan, leg, found))
    allowed = partial_plan.exposure
    if group in allowed:
        allowed = allowed.set(group, allowed[group].or_worse(leg.exposure))
    after = keeps_n1(replace(partial_plan, exposure=allowed), replace(_after(partial_plan, planned), urgent=leg.urgent))
    return Success(after) if after else Failure(FailedPrecondition("n+1", instance, found))


def _after(partial_plan: PartialPlan, planned: PlannedMove) -> PartialPlan:
    move = replace(planned.move, instance=partial_plan.state.cluster.instances[planned.move.instance.name])
    return with_move(partial_plan, move, planned.kind, planned.purpose)


def _lawful(partial_plan: PartialPlan, planned: PlannedMove, forced: bool) -> FeasibleMove | None:
    instance, nodes = partial_plan.state.cluster.instances[planned.move.instance.name], planned.move.nodes
    moves = feasible_moves(partial_plan, instance, lambda move, _: move.nodes != nodes, [planned.kind], forced)
    return next((each for each in moves if each.nodes == nodes), None)


def _difference(partial_plan: PartialPlan, leg: PlanStep, found: Instance) -> Ground | None:
    cluster, move = partial_plan.state.cluster, leg.planned.move
    if found.nodes != move.instance.nodes or cluster.nodes[found.nodes[0]].group != move.group:
        return "moved"
    if found.status != move.instance.status or is_cut_off(cluster, found) != leg.cut_off:
        return "status"
    if _build(found) != _build(move.instance):
        return "changed"
    return None if is_free_to_move(partial_plan, found) else "fixed"


def _build(instance: Instance) -> tuple[object, ...]:
    return instance.memory_mib, instance.vcpus, instance.disks, instance.template, instance.forthcoming


def _why_unlawful(partial_plan: PartialPlan, leg: PlanStep, found: Instance) -> FailedPrecondition:
    move, targets = leg.planned.move, [name for name in leg.planned.move.nodes if name not in found.nodes]
    usable = usable_nodes(partial_plan.state.columns, move.group)
    if lost := [name for name in targets if name not in usable]:
        return FailedPrecondition("target", move.instance, found, node=lost[0])
    mover = replace(mover_for(partial_plan.state, found, partial_plan.options), strict=not leg.forced)
    verdict = either(best_move(mover, move.group, targets, (leg.planned.kind,)))
    if isinstance(verdict, Stuck):
        return FailedPrecondition("limits", move.instance, found, stuck=verdict)
    return FailedPrecondition("rule", move.instance, found, restrictions=verdict.avoided)
