"""A plan as a value, and the one search that makes it.

A goal proposes longer partial plans, best first. The search takes the first that keeps the budget and N+1, and
asks again.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Literal, TypeAlias, TypeVar

from msgspec import Struct
from pyrsistent import PMap, pmap

from htools.allocator.moves.n1 import Exposure, exposure_of, exposure_unless_worse
from htools.allocator.moves.routes import DRBD_KINDS, MoveKind
from htools.kernel.score import baseline_of, scope_of, score_of
from htools.kernel.state import State, move_instance
from htools.model.cluster import Cluster, home_group
from htools.model.instance import Instance
from htools.model.options import Options
from htools.model.outcomes import Move, Stuck
from htools.model.status import after_a_move, is_restarted_by_failover
from htools.model.values import replace
from htools.model.violation import Violation


class Bounds(Struct, frozen=True, kw_only=True):
    """What a plan may move, and how much. Instances with `auto_balance` off stay, whatever this says."""

    # None is every group.
    groups: tuple[str, ...] | None = None
    fixed: frozenset[str] = frozenset()
    kinds: tuple[MoveKind, ...] = ("FailoverToAny", *DRBD_KINDS)
    # The groups that may take in instances of other groups.
    to_groups: tuple[str, ...] = ()
    # The instances that may be stopped while their local disks are copied.
    may_stop: frozenset[str] = frozenset()
    max_moves: int | None = None
    max_traffic_mib: int | None = None
    # The share of its usual effort after which the search for room gives up.
    effort: float = 1


class MakesWay(Struct, frozen=True):
    """The move makes room on `node` for `instance`: to hold it, or as its `failover_target` should its node fail."""

    node: str
    instance: str
    failover_target: bool = False


# What a move is for: to lower the score, to even out groups, to leave a node or return to it, to keep N+1, to have
# room to grow, to repair, or to make way.
Purpose: TypeAlias = Literal["score", "regroup", "leave", "return", "n+1", "grow"] | Violation | MakesWay


class PlannedMove(Struct, frozen=True):
    move: Move
    kind: MoveKind
    purpose: Purpose
    # Its group's, after the move.
    score: float


Obstacle: TypeAlias = Literal[
    "budget",  # max_moves or max_traffic_mib is spent
    "one-node",  # the group has fewer than two usable nodes
    "fixed",  # the instances in question are excluded, have auto_balance off, or lie in two groups
    "stuck",  # no feasible move exists; `stuck` says why for one of them
    "side-effects",  # every move that would help makes something else worse
    "not-a-placement",  # no move bears on it
    "not-n+1",  # the group is not N+1 to begin with
    "too-full",
    "too-large",  # no node could hold it even when empty
    "impossible",  # every layout of the instances that may move was ruled out
    "gave-up",  # the search ran out of effort; a plan may exist
]


class Undone(Struct, frozen=True):
    """What a plan leaves as it is: a `violation`; else the instance that is `stuck`; else the goal, in `group`."""

    obstacle: Obstacle
    violation: Violation | None = None
    group: str | None = None
    stuck: Stuck | None = None


class PlannedWave(Struct, frozen=True):
    """Nodes that go down together, with the moves off them and back."""

    nodes: tuple[str, ...]
    out: tuple[PlannedMove, ...]
    stopped: tuple[Instance, ...]
    back: tuple[PlannedMove, ...]
    # For each instance whose disks are copied, what kept it from its secondary.
    copied: tuple[Undone, ...]
    # The cluster while the nodes are down.
    during: State


class Plan(Struct, frozen=True):
    """Ordered moves, the cluster that they lead to, and what is left undone."""

    before: State
    after: State
    options: Options
    bounds: Bounds
    # The groups that it covers.
    groups: tuple[str, ...]
    moves: tuple[PlannedMove, ...]
    undone: tuple[Undone, ...]
    success: bool
    # For a roll: the same moves by wave, and each node that is in no wave, with the instances that keep it up.
    waves: tuple[PlannedWave, ...] = ()
    left_out: Mapping[str, Sequence[Instance]] = {}
    # For an evacuation: why the search has no better answer, if instances stay or the rest is not N+1.
    shortfall: Obstacle | None = None
    # For a consolidation: the nodes that end up empty, and how many at most any plan could free.
    freed: tuple[str, ...] = ()
    freed_bound: int = 0

    @property
    def traffic_mib(self) -> int:
        return sum(planned.move.traffic_mib for planned in self.moves)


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
    # Its latest moves take instances off nodes that are down, which comes before N+1.
    may_worsen_n1: bool = False
    # If not, a move's score is 0 wherever it decides nothing.
    is_scored: bool = True


# What a goal remembers from one step to the next.
Memo = TypeVar("Memo")
Proposal: TypeAlias = tuple[PartialPlan, Memo]
Goal: TypeAlias = Callable[[PartialPlan, Memo], Iterable[Proposal[Memo]]]
# Is told of each step of a search, so that a shell can show progress.
Watch: TypeAlias = Callable[[PartialPlan], None]


def unwatched(_: PartialPlan) -> None:
    pass


def empty_plan(state: State, options: Options, bounds: Bounds) -> PartialPlan:
    groups = tuple(name for name in state.columns.layout.members if bounds.groups is None or name in bounds.groups)
    guarded = {*groups, *bounds.to_groups}.intersection(state.columns.layout.members) if options.check_n1 else ()
    exposure = pmap({name: exposure_of(state.columns, name) for name in guarded})
    return PartialPlan(state, options, bounds, groups, exposure)


def search(goal: Goal[Memo], start: Proposal[Memo], watch: Watch = unwatched) -> Iterator[Proposal[Memo]]:
    """Yield each step towards the goal, until none of its proposals is accepted."""
    while step := _first_accepted(start[0], goal(*start)):
        watch(step[0])
        yield (start := step)


def _first_accepted(before: PartialPlan, proposals: Iterable[Proposal[Memo]]) -> Proposal[Memo] | None:
    return next(((after, memo) for proposed, memo in proposals if (after := accepted_step(before, proposed))), None)


def last_step(goal: Goal[Memo], start: Proposal[Memo], watch: Watch) -> Proposal[Memo]:
    """Run the search to its end."""
    return reduce(lambda _, step: step, search(goal, start, watch), start)


def first_accepted_step(before: PartialPlan, proposals: Iterable[PartialPlan]) -> PartialPlan | None:
    return next(filter(None, (accepted_step(before, proposed) for proposed in proposals)), None)


def accepted_step(before: PartialPlan, after: PartialPlan) -> PartialPlan | None:
    """Give `after` with its `exposure` brought up to date; or None if it is over the budget, or makes N+1 worse."""
    if not within_budget(after, 0, 0):
        return None
    touched = groups_touched(after.state, after.moves[len(before.moves) :]).intersection(before.exposure)
    columns, exposure = after.state.columns, before.exposure
    for group in touched:
        found = (
            exposure_of(columns, group)
            if after.may_worsen_n1
            else exposure_unless_worse(columns, group, exposure[group])
        )
        if found is None:
            return None
        exposure = exposure.set(group, found)
    return replace(after, exposure=exposure, may_worsen_n1=False)


def with_new_exposure(before: PartialPlan, after: PartialPlan) -> PartialPlan:
    """Give `after` with its `exposure` brought up to date, however that has changed; `before` if it is over budget."""
    return accepted_step(before, replace(after, may_worsen_n1=True)) or before


def groups_touched(state: State, moves: Iterable[PlannedMove]) -> set[str]:
    """Name the groups that instances leave or enter."""
    return {name for step in moves for name in (home_group(state.cluster, step.move.instance), step.move.group)}


def instances_moved(moves: Iterable[PlannedMove]) -> set[str]:
    return {planned.move.instance.name for planned in moves}


def within_budget(partial_plan: PartialPlan, more_moves: int, more_traffic_mib: int) -> bool:
    spent = (
        (len(partial_plan.moves) + more_moves, partial_plan.bounds.max_moves),
        (partial_plan.traffic_mib + more_traffic_mib, partial_plan.bounds.max_traffic_mib),
    )
    return all(limit is None or amount <= limit for amount, limit in spent)


def without_budget(partial_plan: PartialPlan) -> PartialPlan:
    return replace(partial_plan, bounds=replace(partial_plan.bounds, max_moves=None, max_traffic_mib=None))


def with_fixed(partial_plan: PartialPlan, names: Iterable[str]) -> PartialPlan:
    """Keep these instances where they are from now on."""
    return replace(partial_plan, bounds=replace(partial_plan.bounds, fixed=partial_plan.bounds.fixed.union(names)))


def with_move(partial_plan: PartialPlan, move: Move, kind: MoveKind, purpose: Purpose) -> PartialPlan:
    instance, restarted = move.instance, partial_plan.restarted
    if move.nodes[0] != instance.nodes[0] and is_restarted_by_failover(partial_plan.state.cluster, instance):
        restarted |= {instance.name}
        instance = replace(instance, status="running")
    after = move_instance(partial_plan.state, after_a_move(instance), move.nodes)
    score = group_score(after, move.group) if partial_plan.is_scored else 0
    moves = (*partial_plan.moves, PlannedMove(move, kind, purpose, score))
    return replace(
        partial_plan,
        state=after,
        moves=moves,
        traffic_mib=partial_plan.traffic_mib + move.traffic_mib,
        restarted=restarted,
    )


def with_moves(partial_plan: PartialPlan, moves: Iterable[PlannedMove]) -> PartialPlan:
    """Make moves that were planned on another state of the same instances."""
    return reduce(lambda plan, step: with_move(plan, step.move, step.kind, step.purpose), moves, partial_plan)


def with_drained(cluster: Cluster, names: Iterable[str]) -> Cluster:
    """Mark these nodes as drained, unless they are down already."""
    nodes = (cluster.nodes[name] for name in names)
    drained = {node.name: replace(node, drained=True) for node in nodes if node.usable}
    return replace(cluster, nodes=cluster.nodes.update(drained))


def group_score(state: State, group: str) -> float:
    return score_of(state.columns, baseline_of(state.columns, scope_of(state.columns, group)))


def finished(first: PartialPlan, last: PartialPlan, undone: Sequence[Undone], success: bool) -> Plan:
    """Make the plan that leads from `first`, which has no moves, to `last`."""
    return Plan(first.state, last.state, first.options, first.bounds, first.groups, last.moves, tuple(undone), success)
