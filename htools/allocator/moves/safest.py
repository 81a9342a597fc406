"""Choosing other nodes for a request's moves where the best scores would cost N+1.

The search is depth first, by branch and bound. Instances whose turn has not come are left out of the N+1 check, so the
failures that a partial choice cannot survive are a lower bound for every way to complete it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import islice
from typing import NamedTuple, TypeAlias

from returns.result import Result
from toolz import unique

from htools.allocator.batch import carry_out, hardest_first
from htools.allocator.moves.n1 import count_unless_worse, n1_cost, unsurvivable, unsurvivable_count, without_failover_to
from htools.kernel.columns import Columns, without_instance
from htools.kernel.state import State, with_instance_in_order
from htools.model.instance import Instance
from htools.model.outcomes import Move, Moves, Stuck
from htools.model.refusals import FailStats, Loss, NodeRefusal
from htools.model.values import either, replace

# An instance's moves that are within the limits, best first. There is at least one.
Choices: TypeAlias = Callable[[State, Instance], Result[Iterator[Move], Stuck]]

# The N+1 checks for one order of the instances: so many divided by the nodes, and a few more for each instance.
EFFORT, CHECKS_PER_INSTANCE = 4000, 4
# Of one instance's candidates the best are all tried; the others only if they give a node a role for the first time.
BEST_CANDIDATES, MAX_CANDIDATES = 30, 600


class Goal(NamedTuple):
    choices: Choices
    groups: Sequence[str]
    # No choice is worse than the greedy one in these.
    max_stuck: int
    max_concessions: int
    # The instances that the N+1 check leaves out until their turn.
    lifted: frozenset[str]


class Partial(NamedTuple):
    """The first few instances, decided."""

    state: State
    # What the N+1 check sees, and how many failures that does not survive.
    judged: Columns
    failures: int
    moved: tuple[Move, ...] = ()
    stuck: tuple[Stuck, ...] = ()
    # For each of `moved`, how many candidates rank above it.
    ranks: tuple[int, ...] = ()
    concessions: int = 0


def keeping_n1(
    state: State, choices: Choices, emptied: frozenset[str], greedy: tuple[State, Moves]
) -> tuple[State, Moves]:
    """`greedy`, unless as many moves leave more failures survivable. The `emptied` nodes are no failover target."""
    after, moves = greedy
    groups = sorted({move.group for move in moves.moved})
    lifted = (move.instance for move in moves.moved)
    bare = reduce(without_instance, lifted, without_failover_to(state.columns, emptied))
    judged = reduce(_with_move, moves.moved, bare)
    exposed = tuple(unsurvivable(judged, groups))
    if not exposed:
        return greedy
    names = frozenset(move.instance.name for move in moves.moved)
    goal = Goal(choices, groups, len(moves.stuck), sum(map(_concessions, moves.moved)), names)
    has_choice = any(step.node for move in moves.moved for step in move.steps)
    if has_choice and (safer := _safest(goal, state, bare, moves.order, len(exposed))):
        turns, found = safer
        spared = n1_cost(found.judged, judged, groups).failures[0]
        moved = tuple(_passing_over(move, rank, spared) for move, rank in zip(found.moved, found.ranks, strict=True))
        after, moves, judged = found.state, Moves(moved, found.stuck, turns, for_n1=True), found.judged
    cost = n1_cost(state.columns, judged, groups)
    return after, replace(moves, n1_cost=cost.failures + cost.stranded, emptied=tuple(sorted(emptied)))


def _safest(
    goal: Goal, state: State, bare: Columns, turns: Sequence[str], to_beat: int
) -> tuple[tuple[str, ...], Partial] | None:
    """Largest first, since small instances would break up the room that large ones need; then in the greedy order."""
    start = Partial(state, bare, unsurvivable_count(bare, goal.groups))
    node_count = sum(len(bare.layout.members[group]) for group in goal.groups)
    effort, best = EFFORT // node_count + CHECKS_PER_INSTANCE * len(turns), None
    by_size = sorted(turns, key=lambda name: hardest_first(state, state.cluster.instances[name]))
    for order in unique([tuple(by_size), tuple(turns)]):
        instances = [state.cluster.instances[name] for name in order]
        for found in filter(None, islice(_ever_safer(goal, start, instances, to_beat), effort)):
            best, to_beat = (order, found), found.failures
    return best


def _ever_safer(goal: Goal, start: Partial, instances: Sequence[Instance], to_beat: int) -> Iterator[Partial | None]:
    """Complete choices, each with fewer failures than the last, and None for every other step of the search."""
    stack = [_branches(goal, start, instances[0], to_beat)]
    while stack and start.failures < to_beat:
        partial = next(stack[-1], start)
        if partial is start:
            stack.pop()
        elif partial is None or partial.failures >= to_beat:
            yield None
        elif len(stack) < len(instances):
            stack.append(_branches(goal, partial, instances[len(stack)], to_beat))
            yield None
        else:
            to_beat = partial.failures
            yield partial


def _branches(goal: Goal, partial: Partial, instance: Instance, to_beat: int) -> Iterator[Partial | None]:
    """Those that add no failure, by score, and then the others. None stands for a check that gave no branch yet."""
    others = partial.judged if instance.name in goal.lifted else without_instance(partial.judged, instance)
    costly = []
    for branch in _decided(goal, partial._replace(judged=others), instance):
        failures = count_unless_worse(branch.judged, goal.groups, to_beat - 1)
        if failures is not None and failures <= partial.failures:
            yield branch._replace(failures=failures)
            continue
        if failures is not None:
            costly.append(branch._replace(failures=failures))
        yield None
    yield from sorted(costly, key=lambda branch: branch.failures)


def _decided(goal: Goal, partial: Partial, instance: Instance) -> Iterator[Partial]:
    """Each way to decide one more instance that is no worse than the greedy choice, N+1 apart."""
    moves = either(goal.choices(partial.state, instance))
    if isinstance(moves, Stuck):
        if len(partial.stuck) < goal.max_stuck:
            judged = with_instance_in_order(partial.judged, instance)
            yield partial._replace(judged=judged, stuck=(*partial.stuck, moves))
        return
    for rank, move in _varied(moves):
        concessions = partial.concessions + _concessions(move)
        if move.group in goal.groups and concessions <= goal.max_concessions:
            yield partial._replace(
                state=carry_out(partial.state, move),
                judged=_with_move(partial.judged, move),
                moved=(*partial.moved, move),
                ranks=(*partial.ranks, rank),
                concessions=concessions,
            )


def _varied(moves: Iterable[Move]) -> Iterator[tuple[int, Move]]:
    """With their ranks. A large group has too many pairs to try, and the best of them share a few nodes."""
    seen: set[tuple[int, str]] = set()
    for rank, move in enumerate(islice(moves, MAX_CANDIDATES)):
        if rank < BEST_CANDIDATES or not seen.issuperset(enumerate(move.nodes)):
            seen.update(enumerate(move.nodes))
            yield rank, move


def _concessions(move: Move) -> int:
    """The rules, exclusion tags and stopped instances that yield to a move. None of them yields for N+1's sake."""
    clashes = sum(refusal.rule == "exclusion" for refusal in move.overrode)
    return sum(restriction.steers for restriction in move.avoided) + clashes + bool(move.squeezed)


def _with_move(columns: Columns, move: Move) -> Columns:
    return with_instance_in_order(columns, replace(move.instance, nodes=move.nodes))


def _passing_over(move: Move, rank: int, spared: Loss) -> Move:
    refusal = NodeRefusal("n+1", move.nodes[0], source=spared.node, instance=spared.instance)
    return replace(move, passed_over=FailStats(rank, refusal)) if rank else move
