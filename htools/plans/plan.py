"""A plan as a value, and what a plan may do."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from typing import Any, Literal, TypeAlias, get_args

from msgspec import Struct
from pyrsistent import PMap, pmap

from htools.allocator.moves.n1 import Exposure, exposure_of, exposure_unless_worse
from htools.allocator.moves.routes import MoveKind
from htools.kernel.score import baseline_of, scope_of, score_of
from htools.kernel.state import State, move_instance
from htools.model.options import Options
from htools.model.outcomes import Move, Stuck
from htools.model.status import after_a_move, is_restarted_by_failover
from htools.model.values import replace
from htools.model.violation import Violation


class Bounds(Struct, frozen=True, kw_only=True):
    """Instances with `auto_balance` off stay, whatever this says."""

    # None is every group.
    groups: tuple[str, ...] | None = None
    fixed: frozenset[str] = frozenset()
    kinds: tuple[MoveKind, ...] = get_args(MoveKind)
    max_moves: int | None = None
    max_traffic_mib: int | None = None
    # The share of its usual effort after which the search for room gives up.
    effort: float = 1


class MakesWay(Struct, frozen=True):
    """The move clears `node` for `instance`: to hold it, or as its `failover_target` if its own node should fail."""

    node: str
    instance: str
    failover_target: bool = False


# What a move is for: to lower the score, to leave a node or return to it, to mend something, or to make way.
Purpose: TypeAlias = Literal["score", "leave", "return"] | Violation | MakesWay


class PlannedMove(Struct, frozen=True):
    move: Move
    kind: MoveKind
    purpose: Purpose
    # Its group's, after the move.
    score: float


Obstacle: TypeAlias = Literal[
    "budget",  # max_moves or max_traffic_mib is spent
    "no-instances",
    "one-node",  # the group has fewer than two usable nodes
    "fixed",  # the instances in question are excluded, have auto_balance off, or lie in two groups
    "stuck",  # no lawful move exists; `stuck` says why for one of them
    "side-effects",  # every move that would help makes something else worse
    "not-a-placement",  # no move bears on it
    "too-full",
    "too-large",  # no node could hold it even when empty
    "gave-up",  # the search ran out of effort; a plan may exist
]


class Undone(Struct, frozen=True):
    """Something that a plan leaves as it is. Without a `violation`, that is the goal itself, in `group` if given."""

    obstacle: Obstacle
    violation: Violation | None = None
    group: str | None = None
    stuck: Stuck | None = None


class MovePlan(Struct, frozen=True):
    before: State
    after: State
    options: Options
    # The groups that it covers.
    groups: tuple[str, ...]
    moves: tuple[PlannedMove, ...]
    undone: tuple[Undone, ...]
    success: bool


class PartialPlan(Struct, frozen=True):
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


Goal: TypeAlias = Callable[[PartialPlan], Iterable[PartialPlan]]
# Passes the drafts on. A shell may show progress meanwhile.
Watch: TypeAlias = Callable[[Iterator[PartialPlan]], Iterable[PartialPlan]]


def empty_plan(state: State, options: Options, bounds: Bounds) -> PartialPlan:
    groups = tuple(name for name in state.columns.layout.members if bounds.groups is None or name in bounds.groups)
    exposure = pmap({name: exposure_of(state.columns, name) for name in groups if options.check_n1})
    return PartialPlan(state, options, bounds, groups, exposure)


def search(partial_plan: PartialPlan, goal: Goal) -> Iterator[PartialPlan]:
    """Each draft on the way to the goal."""
    while longer := next(filter(None, (keeps_n1(partial_plan, each) for each in goal(partial_plan))), None):
        yield (partial_plan := longer)


def pursue(partial_plan: PartialPlan, goal: Goal, watch: Watch = iter) -> PartialPlan:
    return reduce(lambda _, latest: latest, watch(search(partial_plan, goal)), partial_plan)


def keeps_n1(before: PartialPlan, after: PartialPlan) -> PartialPlan | None:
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


def within_budget(partial_plan: PartialPlan, more_moves: int, more_traffic_mib: int) -> bool:
    spent = (
        (len(partial_plan.moves) + more_moves, partial_plan.bounds.max_moves),
        (partial_plan.traffic_mib + more_traffic_mib, partial_plan.bounds.max_traffic_mib),
    )
    return all(most is None or amount <= most for amount, most in spent)


def with_move(partial_plan: PartialPlan, move: Move, kind: MoveKind, purpose: Purpose) -> PartialPlan:
    instance, restarted = move.instance, partial_plan.restarted
    if move.nodes[0] != instance.nodes[0] and is_restarted_by_failover(partial_plan.state.cluster, instance):
        restarted |= {instance.name}
        instance = replace(instance, status="running")
    after = move_instance(partial_plan.state, after_a_move(instance), move.nodes)
    moves = (*partial_plan.moves, PlannedMove(move, kind, purpose, group_score(after, move.group)))
    return replace(
        partial_plan,
        state=after,
        moves=moves,
        traffic_mib=partial_plan.traffic_mib + move.traffic_mib,
        restarted=restarted,
    )


def group_score(state: State, group: str) -> float:
    return score_of(state.columns, baseline_of(state.columns, scope_of(state.columns, group)))


def finished(first: PartialPlan, last: PartialPlan, undone: Sequence[Undone], success: bool) -> MovePlan:
    return MovePlan(first.state, last.state, first.options, first.groups, last.moves, tuple(undone), success)
