"""Why a violation is still there when a plan ends."""

from htools.allocator.moves.routes import MoveKind, Route, best_move, kinds_for, mirror_allows, mover_for
from htools.kernel.bounds.capacity import could_ever_hold
from htools.kernel.columns import usable_nodes
from htools.model.cluster import home_group
from htools.model.instance import Instance
from htools.model.outcomes import Stuck
from htools.model.status import is_cut_off
from htools.model.values import either, replace
from htools.model.violation import Violation
from htools.plans.damage import OF_REDUNDANCY
from htools.plans.feasible import is_free_to_move
from htools.plans.plan import Undone
from htools.plans.repair import group_of, suspects
from htools.plans.search import PartialPlan


def why_left(partial_plan: PartialPlan, violation: Violation, out_of_budget: bool) -> Undone:
    state, group = partial_plan.state, group_of(partial_plan.state, violation)
    if group is None or violation.kind == "tag":
        return Undone("not-a-placement", violation)
    if violation.kind == "wrong-node":
        return Undone("fixed", violation, group)
    if stuck := _held_by_its_mirror(partial_plan, violation):
        return Undone("stuck", violation, group, stuck)
    if len(usable_nodes(state.columns, group)) < 2 and violation.kind != "offline":
        return Undone("one-node", violation, group)
    if violation.kind in OF_REDUNDANCY and not could_ever_hold(state.columns, [group], (), partial_plan.options):
        return Undone("too-full", violation, group)
    if out_of_budget:
        return Undone("budget", violation, group)
    instances = suspects(partial_plan, violation)
    free = [each for each in instances if is_free_to_move(partial_plan, each)]
    if not free:
        return Undone("fixed", violation, group)
    if violation.kind in OF_REDUNDANCY:
        return Undone("gave-up", violation, group)
    stuck = _stuck(partial_plan, violation, min(free, key=lambda each: not kinds_for(each)))
    return Undone("stuck" if stuck else "side-effects", violation, group, stuck)


def _held_by_its_mirror(partial_plan: PartialPlan, violation: Violation) -> Stuck | None:
    """No room or budget would help with these."""
    if violation.kind not in ("mirror", "resync", "offline"):
        return None
    instance = partial_plan.state.cluster.instances[violation.instances[0]]
    first_step: MoveKind = "Failover" if is_cut_off(partial_plan.state.cluster, instance) else "ReplaceSecondary"
    return None if violation.kind == "offline" and mirror_allows(instance, first_step) else Stuck(instance, "mirror")


def _stuck(partial_plan: PartialPlan, violation: Violation, instance: Instance) -> Stuck | None:
    """Why the plainest move off the violation's nodes fails, if it does."""
    if not kinds_for(instance):
        return Stuck(instance, "immovable")
    state, group = partial_plan.state, home_group(partial_plan.state.cluster, instance)
    mover = mover_for(state, instance, partial_plan.options)
    if violation.kind != "offline":
        binding = tuple(replace(each, closed=each.closed or each.is_binding) for each in mover.restrictions)
        mover = replace(mover, restrictions=binding, strict=True)
    route: Route = ("FailoverToAny",)
    if instance.template == "drbd":
        primary_leaves = instance.nodes[0] in violation.nodes
        route = (
            ("Failover",)
            if is_cut_off(state.cluster, instance)
            else ("ReplaceAndFailover",)
            if primary_leaves
            else ("ReplaceSecondary",)
        )
    targets = [name for name in usable_nodes(state.columns, group) if name not in instance.nodes]
    found = either(best_move(mover, group, targets, route))
    return found if isinstance(found, Stuck) else None
