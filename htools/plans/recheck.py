"""Whether the next moves of a plan still hold on the cluster as it has just been read."""

from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias

from msgspec import Struct
from returns.result import Failure, Result, Success

from htools.allocator.moves.redundancy import Exposure
from htools.allocator.moves.single import best_move, mover_for
from htools.kernel.columns import usable_nodes
from htools.kernel.state import State
from htools.model.instance import Instance
from htools.model.options import Options
from htools.model.outcomes import Stuck
from htools.model.restriction import Restriction
from htools.model.status import is_cut_off
from htools.model.values import either, replace
from htools.plans.feasible import LawfulMove, is_free_to_move, lawful_moves
from htools.plans.plan import Bounds, MovePlan, PlannedMove
from htools.plans.search import Draft, first_draft, harmless, with_move


class Leg(Struct, frozen=True):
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


class Objection(Struct, frozen=True):
    ground: Ground
    # As the plan took it, and as it is.
    instance: Instance
    found: Instance | None = None
    # The target that can take no instances, or has left the group.
    node: str = ""
    stuck: Stuck | None = None
    restrictions: tuple[Restriction, ...] = ()


def start_of(plan: MovePlan, state: State, options: Options) -> Draft:
    """A draft on `state` for the plan's moves, which checks N+1 if the plan did."""
    groups = tuple({each.move.group: None for each in plan.moves})
    return first_draft(state, replace(options, check_n1=plan.options.check_n1), Bounds(groups=groups))


def replayed(plan: MovePlan) -> Iterator[tuple[Draft, Leg]]:
    """Each move, and the draft before it."""
    draft = start_of(plan, plan.before, plan.options)
    settled = draft.exposure
    for planned in plan.moves:
        move, strict = planned.move, _lawful(draft, planned, forced=False)
        lawful = strict or _lawful(draft, planned, forced=True)
        urgent, shunned = (lawful.stranded < 0, lawful.shunned) if lawful else (False, 0)
        after = harmless(draft, replace(_after(draft, planned), urgent=True))
        assert after, "an urgent move with no budget is always harmless"
        exposure = after.exposure.get(move.group, Exposure())
        in_debt = not urgent and not exposure.is_within(settled.get(move.group, Exposure()))
        settled = settled if in_debt else settled.set(move.group, exposure)
        cut_off = is_cut_off(draft.state.cluster, move.instance)
        yield draft, Leg(planned, strict is None, urgent, shunned, cut_off, exposure, in_debt)
        draft = after


def objection_to(draft: Draft, legs: Sequence[Leg], count: int) -> Objection | None:
    """To the first `count` of the `legs` that remain. If those cost N+1, then also to the ones that win it back."""
    for at, leg in enumerate(legs, 1):
        outcome = either(retaken(draft, leg))
        if isinstance(outcome, Objection):
            return outcome
        if at >= count and not leg.in_debt:
            break
        draft = outcome
    return None


def retaken(draft: Draft, leg: Leg) -> Result[Draft, Objection]:
    """`draft` with the move made, if the search could have made it there."""
    planned, cluster = leg.planned, draft.state.cluster
    instance, group = planned.move.instance, planned.move.group
    found = cluster.instances.get(instance.name)
    if found is None:
        return Failure(Objection("gone", instance))
    if ground := _difference(draft, leg, found):
        return Failure(Objection(ground, instance, found))
    lawful = _lawful(draft, planned, leg.forced)
    if lawful is None or (lawful.shunned > max(0, leg.shunned) and not leg.urgent):
        return Failure(_why_unlawful(draft, leg, found))
    allowed = draft.exposure
    if group in allowed:
        allowed = allowed.set(group, allowed[group].or_worse(leg.exposure))
    after = harmless(replace(draft, exposure=allowed), replace(_after(draft, planned), urgent=leg.urgent))
    return Success(after) if after else Failure(Objection("n+1", instance, found))


def _after(draft: Draft, planned: PlannedMove) -> Draft:
    move = replace(planned.move, instance=draft.state.cluster.instances[planned.move.instance.name])
    return with_move(draft, move, planned.kind, planned.purpose)


def _lawful(draft: Draft, planned: PlannedMove, forced: bool) -> LawfulMove | None:
    instance, nodes = draft.state.cluster.instances[planned.move.instance.name], planned.move.nodes
    moves = lawful_moves(draft, instance, lambda move, _: move.nodes != nodes, [planned.kind], forced)
    return next((each for each in moves if each.nodes == nodes), None)


def _difference(draft: Draft, leg: Leg, found: Instance) -> Ground | None:
    cluster, move = draft.state.cluster, leg.planned.move
    if found.nodes != move.instance.nodes or cluster.nodes[found.nodes[0]].group != move.group:
        return "moved"
    if found.status != move.instance.status or is_cut_off(cluster, found) != leg.cut_off:
        return "status"
    if _build(found) != _build(move.instance):
        return "changed"
    return None if is_free_to_move(draft, found) else "fixed"


def _build(instance: Instance) -> tuple[object, ...]:
    return instance.memory_mib, instance.vcpus, instance.disks, instance.template, instance.forthcoming


def _why_unlawful(draft: Draft, leg: Leg, found: Instance) -> Objection:
    move, targets = leg.planned.move, [name for name in leg.planned.move.nodes if name not in found.nodes]
    usable = usable_nodes(draft.state.columns, move.group)
    if lost := [name for name in targets if name not in usable]:
        return Objection("target", move.instance, found, node=lost[0])
    mover = replace(mover_for(draft.state, found, draft.options), strict=not leg.forced)
    verdict = either(best_move(mover, move.group, targets, (leg.planned.kind,)))
    if isinstance(verdict, Stuck):
        return Objection("limits", move.instance, found, stuck=verdict)
    return Objection("rule", move.instance, found, restrictions=verdict.avoided)
