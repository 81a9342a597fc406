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

from htools.allocator.batch import by_size, commit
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


class Problem(NamedTuple):
    choices: Choices
    groups: Sequence[str]
    # No choice is worse than the greedy one in these.
    max_stuck: int
    max_concessions: int
    # The instances that the N+1 check leaves out until their turn.
    undecided: frozenset[str]


class Branch(NamedTuple):
    """The first few instances, decided."""

    state: State
    # What the N+1 check sees, and how many failures that does not survive.
    checked: Columns
    failures: int
    moved: tuple[Move, ...] = ()
    stuck: tuple[Stuck, ...] = ()
    # For each of `moved`, how many candidates rank above it.
    ranks: tuple[int, ...] = ()
    concessions: int = 0


def keeping_n1(
    state: State, choices: Choices, emptied: frozenset[str], greedy: tuple[State, Moves]
) -> tuple[State, Moves]:
    """Keep `greedy`, unless as many moves leave more failures survivable. `emptied` nodes are no failover target."""
    after, moves = greedy
    groups = sorted({move.group for move in moves.moved})
    undecided = (move.instance for move in moves.moved)
    without_movers = reduce(without_instance, undecided, without_failover_to(state.columns, emptied))
    checked = reduce(_with_move, moves.moved, without_movers)
    exposed = tuple(unsurvivable(checked, groups))
    if not exposed:
        return greedy
    names = frozenset(move.instance.name for move in moves.moved)
    problem = Problem(choices, groups, len(moves.stuck), sum(map(_concessions, moves.moved)), names)
    has_choice = any(step.node for move in moves.moved for step in move.steps)
    if has_choice and (safer := _safest(problem, state, without_movers, moves.order, len(exposed))):
        order, found = safer
        prevented = n1_cost(found.checked, checked, groups).failures[0]
        moved = tuple(_passing_over(move, rank, prevented) for move, rank in zip(found.moved, found.ranks, strict=True))
        after, moves, checked = found.state, Moves(moved, found.stuck, order, for_n1=True), found.checked
    cost = n1_cost(state.columns, checked, groups)
    return after, replace(moves, n1_cost=cost.failures + cost.stranded, emptied=tuple(sorted(emptied)))


def _safest(
    problem: Problem, state: State, without_movers: Columns, order: Sequence[str], to_beat: int
) -> tuple[tuple[str, ...], Branch] | None:
    """Search largest first, since small instances break up the room that large ones need; then in the greedy order."""
    start = Branch(state, without_movers, unsurvivable_count(without_movers, problem.groups))
    node_count = sum(len(without_movers.layout.members[group]) for group in problem.groups)
    effort, best = EFFORT // node_count + CHECKS_PER_INSTANCE * len(order), None
    as_tried = [state.cluster.instances[name] for name in order]
    for instances in unique([by_size(state, as_tried), as_tried], key=_names):
        for found in filter(None, islice(_ever_safer(problem, start, instances, to_beat), effort)):
            best, to_beat = (_names(instances), found), found.failures
    return best


def _names(instances: Iterable[Instance]) -> tuple[str, ...]:
    return tuple(instance.name for instance in instances)


def _ever_safer(
    problem: Problem, start: Branch, instances: Sequence[Instance], to_beat: int
) -> Iterator[Branch | None]:
    """Yield complete choices, each with fewer failures than the last, and None for every other step of the search."""
    stack = [_branches(problem, start, instances[0], to_beat)]
    while stack and start.failures < to_beat:
        current = next(stack[-1], start)
        if current is start:
            stack.pop()
        elif current is None or current.failures >= to_beat:
            yield None
        elif len(stack) < len(instances):
            stack.append(_branches(problem, current, instances[len(stack)], to_beat))
            yield None
        else:
            to_beat = current.failures
            yield current


def _branches(problem: Problem, current: Branch, instance: Instance, to_beat: int) -> Iterator[Branch | None]:
    """Yield the branches that add no failure, by score, then the others. None stands for a check that gave none."""
    others = current.checked if instance.name in problem.undecided else without_instance(current.checked, instance)
    costly = []
    for branch in _decided(problem, current._replace(checked=others), instance):
        failures = count_unless_worse(branch.checked, problem.groups, to_beat - 1)
        if failures is not None and failures <= current.failures:
            yield branch._replace(failures=failures)
            continue
        if failures is not None:
            costly.append(branch._replace(failures=failures))
        yield None
    yield from sorted(costly, key=lambda branch: branch.failures)


def _decided(problem: Problem, current: Branch, instance: Instance) -> Iterator[Branch]:
    """Yield each way to decide one more instance that is no worse than the greedy choice, N+1 apart."""
    moves = either(problem.choices(current.state, instance))
    if isinstance(moves, Stuck):
        if len(current.stuck) < problem.max_stuck:
            checked = with_instance_in_order(current.checked, instance)
            yield current._replace(checked=checked, stuck=(*current.stuck, moves))
        return
    for rank, move in _varied(moves):
        concessions = current.concessions + _concessions(move)
        if move.group in problem.groups and concessions <= problem.max_concessions:
            yield current._replace(
                state=commit(current.state, move),
                checked=_with_move(current.checked, move),
                moved=(*current.moved, move),
                ranks=(*current.ranks, rank),
                concessions=concessions,
            )


def _varied(moves: Iterable[Move]) -> Iterator[tuple[int, Move]]:
    """Thin out the moves, keeping their ranks. A large group has too many pairs, and the best share a few nodes."""
    seen: set[tuple[int, str]] = set()
    for rank, move in enumerate(islice(moves, MAX_CANDIDATES)):
        if rank < BEST_CANDIDATES or not seen.issuperset(enumerate(move.nodes)):
            seen.update(enumerate(move.nodes))
            yield rank, move


def _concessions(move: Move) -> int:
    """Count the rules, exclusion tags and stopped instances that yield to a move. None yields for N+1's sake."""
    clashes = sum(refusal.rule == "exclusion" for refusal in move.overrode)
    return sum(restriction.steers for restriction in move.avoided) + clashes + bool(move.squeezed)


def _with_move(columns: Columns, move: Move) -> Columns:
    return with_instance_in_order(columns, replace(move.instance, nodes=move.nodes))


def _passing_over(move: Move, rank: int, prevented: Loss) -> Move:
    refusal = NodeRefusal("n+1", move.nodes[0], source=prevented.node, instance=prevented.instance)
    return replace(move, passed_over=FailStats(rank, refusal)) if rank else move
