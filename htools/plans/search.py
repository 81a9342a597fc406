"""The one search: a goal proposes longer drafts, best first, and the first that does no harm is taken."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from typing import Any, TypeAlias

from msgspec import Struct
from pyrsistent import PMap, pmap

from htools.allocator.moves.redundancy import Exposure, exposure_of, exposure_unless_worse
from htools.allocator.moves.routes import MoveKind
from htools.kernel.score import baseline_of, scope_of, score_of
from htools.kernel.state import State, move_instance
from htools.model.mirror import after_a_move
from htools.model.options import Options
from htools.model.outcomes import Move
from htools.model.status import is_restarted_by_failover
from htools.model.values import replace
from htools.plans.plan import Bounds, MovePlan, PlannedMove, Purpose, Undone


class Draft(Struct, frozen=True):
    """A plan in the making."""

    state: State
    options: Options
    bounds: Bounds
    groups: tuple[str, ...]
    # How far each group is from N+1. Empty if that is not checked.
    exposure: PMap[str, Exposure]
    moves: tuple[PlannedMove, ...] = ()
    traffic_mib: int = 0
    # The instances that a failover in the plan starts: off a dead node, or after a crash.
    restarted: frozenset[str] = frozenset()
    # Its latest moves are so urgent that they may cost N+1.
    urgent: bool = False
    # Whatever its goal wants to remember from one step to the next.
    notes: Any = None


Goal: TypeAlias = Callable[[Draft], Iterable[Draft]]
# Passes the drafts on. A shell may show progress meanwhile.
Watch: TypeAlias = Callable[[Iterator[Draft]], Iterable[Draft]]


def first_draft(state: State, options: Options, bounds: Bounds) -> Draft:
    groups = tuple(name for name in state.columns.layout.members if bounds.groups is None or name in bounds.groups)
    exposure = pmap({name: exposure_of(state.columns, name) for name in groups if options.check_n1})
    return Draft(state, options, bounds, groups, exposure)


def search(draft: Draft, goal: Goal) -> Iterator[Draft]:
    """Each draft on the way to the goal."""
    while longer := next(filter(None, (harmless(draft, each) for each in goal(draft))), None):
        yield (draft := longer)


def pursue(draft: Draft, goal: Goal, watch: Watch = iter) -> Draft:
    return reduce(lambda _, latest: latest, watch(search(draft, goal)), draft)


def harmless(before: Draft, after: Draft) -> Draft | None:
    """`after`, unless it is over the budget, or makes N+1 worse."""
    if not within_budget(after, 0, 0):
        return None
    touched = {planned.move.group for planned in after.moves[len(before.moves) :]}.intersection(before.exposure)
    columns, exposure = after.state.columns, before.exposure
    for group in touched:
        found = exposure_of(columns, group) if after.urgent else exposure_unless_worse(columns, group, exposure[group])
        if found is None:
            return None
        exposure = exposure.set(group, found)
    return replace(after, exposure=exposure, urgent=False)


def within_budget(draft: Draft, more_moves: int, more_traffic_mib: int) -> bool:
    spent = (
        (len(draft.moves) + more_moves, draft.bounds.max_moves),
        (draft.traffic_mib + more_traffic_mib, draft.bounds.max_traffic_mib),
    )
    return all(most is None or amount <= most for amount, most in spent)


def with_move(draft: Draft, move: Move, kind: MoveKind, purpose: Purpose) -> Draft:
    instance, restarted = move.instance, draft.restarted
    if move.nodes[0] != instance.nodes[0] and is_restarted_by_failover(draft.state.cluster, instance):
        restarted |= {instance.name}
        instance = replace(instance, status="running")
    after = move_instance(draft.state, after_a_move(instance), move.nodes)
    moves = (*draft.moves, PlannedMove(move, kind, purpose, group_score(after, move.group)))
    return replace(
        draft, state=after, moves=moves, traffic_mib=draft.traffic_mib + move.traffic_mib, restarted=restarted
    )


def group_score(state: State, group: str) -> float:
    return score_of(state.columns, baseline_of(state.columns, scope_of(state.columns, group)))


def finished(first: Draft, last: Draft, undone: Sequence[Undone], success: bool) -> MovePlan:
    return MovePlan(first.state, last.state, first.options, first.groups, last.moves, tuple(undone), success)
