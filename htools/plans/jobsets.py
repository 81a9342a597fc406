"""Split a plan into sets of moves that may run side by side, and recheck a set on the cluster as it is now."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Literal, TypeAlias

from msgspec import Struct
from returns.pipeline import is_successful
from returns.result import Failure, Result, Success

from htools.allocator.moves.n1 import Exposure
from htools.allocator.moves.routes import move_along, mover_for
from htools.kernel.columns import usable_nodes
from htools.kernel.state import State
from htools.model.cluster import home_group
from htools.model.instance import Instance
from htools.model.names import short_names
from htools.model.options import Options
from htools.model.outcomes import Move, Stuck
from htools.model.restriction import Restriction
from htools.model.status import primary_is_down
from htools.model.tags import WITH_HEAD, TagIndex, tags_with
from htools.model.values import replace
from htools.plans.feasible import FeasibleMove, is_free_to_move, move_to, why_infeasible
from htools.plans.plan import (
    Bounds,
    PartialPlan,
    Plan,
    PlannedMove,
    accepted_step,
    empty_plan,
    groups_touched,
    with_move,
    with_new_exposure,
)


class CheckedMove(Struct, frozen=True):
    """A move, with the exceptions that its plan made for it. It gets no others when it is rechecked."""

    planned: PlannedMove
    # Soft limits or rules yielded to it, off a node that is down.
    forced: bool
    # It takes a role off a node that is down, and so may cost N+1.
    urgent: bool
    # How many more avoided restrictions it meets.
    avoided: int
    # Its primary is dead.
    cut_off: bool
    # How far the groups are from N+1 afterwards.
    exposure: Mapping[str, Exposure]
    # It leaves N+1 worse than it was, for later moves to make good.
    worsens_n1: bool


Cause: TypeAlias = Literal["gone", "moved", "status", "changed", "fixed", "target", "limits", "rule", "n+1"]


class FailedPrecondition(Struct, frozen=True):
    cause: Cause
    # As the plan took it, and as it is.
    instance: Instance
    found: Instance | None = None
    # The target that can take no instances, or has left the group.
    node: str = ""
    stuck: Stuck | None = None
    restrictions: tuple[Restriction, ...] = ()


def start_of(plan: Plan, state: State, options: Options) -> PartialPlan:
    """Start a partial plan on `state` for the plan's moves, which checks N+1 if the plan did."""
    groups = tuple(groups_touched(plan.before, plan.moves))
    bounds = Bounds(groups=groups, to_groups=plan.bounds.to_groups, may_stop=plan.bounds.may_stop)
    return empty_plan(state, replace(options, check_n1=plan.options.check_n1), bounds)


def _replayed(plan: Plan) -> Iterator[tuple[PartialPlan, CheckedMove]]:
    """Yield each move with the partial plan before it."""
    partial_plan = start_of(plan, plan.before, plan.options)
    # N+1 as it stood after the last move that did not worsen it.
    settled = partial_plan.exposure
    for planned in plan.moves:
        move, strict = planned.move, _as_feasible(partial_plan, planned, forced=False)
        feasible = strict or _as_feasible(partial_plan, planned, forced=True)
        urgent, avoided = (feasible.is_rescue, feasible.avoided) if feasible else (False, 0)
        after = with_new_exposure(partial_plan, _after(partial_plan, planned))
        exposure = {name: after.exposure[name] for name in groups_touched(after.state, [planned]) if name in settled}
        worsens_n1 = not urgent and not all(found.is_within(settled[name]) for name, found in exposure.items())
        settled = settled if worsens_n1 else settled.update(exposure)
        cut_off = primary_is_down(partial_plan.state.cluster, move.instance)
        yield partial_plan, CheckedMove(planned, strict is None, urgent, avoided, cut_off, exposure, worsens_n1)
        partial_plan = after


def failed_precondition(
    partial_plan: PartialPlan, moves: Sequence[CheckedMove], count: int
) -> FailedPrecondition | None:
    """Recheck the first `count` of the remaining `moves`; if those cost N+1, also the ones that win it back."""
    outcome: Result[PartialPlan, FailedPrecondition] = Success(partial_plan)
    for at, checked in enumerate(moves, 1):
        outcome = outcome.bind(partial(_rechecked, checked=checked))
        if not is_successful(outcome) or (at >= count and not checked.worsens_n1):
            break
    return outcome.swap().value_or(None)


def _rechecked(partial_plan: PartialPlan, checked: CheckedMove) -> Result[PartialPlan, FailedPrecondition]:
    """Add the move to `partial_plan`, if the search could have made it there."""
    planned, cluster = checked.planned, partial_plan.state.cluster
    instance = planned.move.instance
    found = cluster.instances.get(instance.name)
    if found is None:
        return Failure(FailedPrecondition("gone", instance))
    if cause := _difference(partial_plan, checked, found):
        return Failure(FailedPrecondition(cause, instance, found))
    feasible = _as_feasible(partial_plan, planned, checked.forced)
    if feasible is None or (feasible.avoided > max(0, checked.avoided) and not checked.urgent):
        return Failure(_obstacle(partial_plan, checked, found))
    allowed = partial_plan.exposure.update_with(Exposure.worst_of, checked.exposure)
    after = accepted_step(
        replace(partial_plan, exposure=allowed), replace(_after(partial_plan, planned), may_worsen_n1=checked.urgent)
    )
    return Success(after) if after else Failure(FailedPrecondition("n+1", instance, found))


def _after(partial_plan: PartialPlan, planned: PlannedMove) -> PartialPlan:
    move = replace(planned.move, instance=partial_plan.state.cluster.instances[planned.move.instance.name])
    return with_move(partial_plan, move, planned.kind, planned.purpose)


def _as_feasible(partial_plan: PartialPlan, planned: PlannedMove, forced: bool) -> FeasibleMove | None:
    """Find the planned move among those that are feasible now."""
    instance = partial_plan.state.cluster.instances[planned.move.instance.name]
    return move_to(partial_plan, instance, planned.move.nodes, forced)


def _difference(partial_plan: PartialPlan, checked: CheckedMove, found: Instance) -> Cause | None:
    """Say how the instance has changed since it was planned for, if it has."""
    cluster, move = partial_plan.state.cluster, checked.planned.move
    left_its_group = home_group(cluster, found) != move.group and move.group not in partial_plan.bounds.to_groups
    if found.nodes != move.instance.nodes or left_its_group:
        return "moved"
    if found.status != move.instance.status or primary_is_down(cluster, found) != checked.cut_off:
        return "status"
    if _size(found) != _size(move.instance):
        return "changed"
    return None if is_free_to_move(partial_plan, found) else "fixed"


def _size(instance: Instance) -> tuple[object, ...]:
    return instance.memory_mib, instance.vcpus, instance.disks, instance.template, instance.forthcoming


def _obstacle(partial_plan: PartialPlan, checked: CheckedMove, found: Instance) -> FailedPrecondition:
    """Say what keeps an unchanged instance from its planned nodes: their state, a limit, or else a rule."""
    state, move, kind = partial_plan.state, checked.planned.move, checked.planned.kind
    usable = set(usable_nodes(state.columns, move.group))
    if lost := [name for name in move.nodes if name not in usable and name not in found.nodes]:
        return FailedPrecondition("target", move.instance, found, node=lost[0])
    if stuck := why_infeasible(
        partial_plan, found, [kind], usable.difference(move.nodes), not checked.forced, move.group
    ):
        return FailedPrecondition("limits", move.instance, found, stuck=stuck)
    avoided = move_along(mover_for(state, found, partial_plan.options), (kind,), move.nodes).avoided
    return FailedPrecondition("rule", move.instance, found, restrictions=avoided)


# Where an instance with such a tag may go hangs on where the others with that tag are.
BINDING_HEADS = ("htools:clone:", f"{WITH_HEAD}:")


def job_sets(plan: Plan) -> list[tuple[PlannedMove, ...]]:
    """Group the moves in the plan's order. Where no rule applies and N+1 is not checked, these are Ganeti's jobsets."""
    return [tuple(checked.planned for checked in moves) for moves in checked_sets(plan)]


def checked_sets(plan: Plan) -> list[list[CheckedMove]]:
    """Make the job sets. Any job may fail or finish first, so a move joins a set only if it holds without the rest."""
    sets: list[list[CheckedMove]] = []
    start, new_set_at = None, _set_starts(plan)
    for at, (partial_plan, checked) in enumerate(_replayed(plan)):
        if start is None or at in new_set_at or not is_successful(_rechecked(start, checked)):
            start = partial_plan
            sets.append([])
        sets[-1].append(checked)
    return sets


def _set_starts(plan: Plan) -> set[int]:
    """Find where a set must begin, so that no two of its moves claim the same thing. Like Ganeti, from the end."""
    starts, taken = set(), frozenset[str]()
    for at in reversed(range(len(plan.moves))):
        claims = _claims(plan.before, plan.moves[at].move)
        if claims & taken:
            starts.add(at + 1)
            taken = frozenset()
        taken |= claims
    return starts


def _claims(tag_index: TagIndex, move: Move) -> frozenset[str]:
    """Give the move's nodes, and the tags that tie it to other instances, as one of them or as their anchor."""
    instance = move.instance
    as_anchor = (tag for name in short_names(instance.name) if tag_index.tagged(tag := f"{WITH_HEAD}:{name}"))
    return tags_with(BINDING_HEADS, instance.tags).union(as_anchor, instance.nodes, move.nodes)
