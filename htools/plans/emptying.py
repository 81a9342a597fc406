"""Taking instances off some nodes: the goal that `roll` and `reservation vacate` share, and its ways to move one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeAlias

from returns.result import Result

from htools.kernel.columns import usable_nodes
from htools.kernel.state import State
from htools.model.cluster import home_group
from htools.model.instance import Instance, largest_first
from htools.model.options import Options, narrowed, restrictions_on
from htools.model.outcomes import Move, Stuck
from htools.model.restriction import Restriction, Role, open_nodes
from htools.model.status import may_run
from htools.model.values import either, replace
from htools.moves.every import ScoredMove
from htools.moves.routes import NEW, MoveKind, stops
from htools.plans.clearing import Want, clearings
from htools.plans.lawful import LawfulMove, lawful_moves, taking
from htools.plans.repair import EFFORT, MOST_CLEARED
from htools.plans.search import Draft, Watch, pursue, with_move

# The longer drafts in which an instance has moved, best first.
Way: TypeAlias = Callable[[Draft, Instance], Iterable[Draft]]
# Sorts an instance's moves, given the traffic of each.
Preference: TypeAlias = Callable[[Draft, Instance], Callable[[ScoredMove, int], Any]]

# Clearing is slow, so it is given up when it has failed for so many instances in a row.
MOST_DEFIED = 3


def in_turn(draft: Draft, way: Way, instances: Sequence[Instance], watch: Watch, patience: int | None = None) -> Draft:
    """The search, with the goal that each of `instances` has one turn to move."""

    def goal(latest: Draft) -> Iterator[Draft]:
        for turn in range(latest.notes, len(instances))[:patience]:
            instance = latest.state.cluster.instances[instances[turn].name]
            yield from (replace(each, notes=turn + 1) for each in way(latest, instance))

    return pursue(replace(draft, notes=0), goal, watch)


def closed_off(draft: Draft, nodes: frozenset[str], reason: str) -> Draft:
    return replace(draft, options=narrowed(draft.options, Restriction(nodes, reason, binds=False)))


def is_running(instance: Instance) -> bool:
    return may_run(instance)


def least_choice_first(instance: Instance) -> tuple[bool, tuple[int, int], bool, int]:
    """A mirrored instance has a single place to go, and a large or tagged one may have few."""
    return instance.template != "drbd", largest_first(instance), not instance.tags, instance.order


def primaries_on(state: State, nodes: Iterable[str]) -> list[Instance]:
    hosted = (each for node in nodes for each in state.columns.primaries[state.columns.layout.position[node]])
    return sorted(hosted, key=least_choice_first)


def evenly(draft: Draft, instance: Instance) -> Callable[[ScoredMove, int], Any]:
    return lambda move, traffic_mib: (traffic_mib, move.score)


def tightly(draft: Draft, instance: Instance) -> Callable[[ScoredMove, int], Any]:
    """The fullest node that will do, which fits more than spreading does."""
    free = draft.state.columns.free[draft.state.columns.rows.memory].tolist()
    position = draft.state.columns.layout.position
    return lambda move, traffic_mib: (traffic_mib, free[position[move.nodes[0]]], move.score)


def by_a_move(
    kinds: Sequence[MoveKind],
    preference: Preference,
    drawbacks: Callable[[LawfulMove], tuple[int, ...]],
    draft: Draft,
    instance: Instance,
) -> Iterator[Draft]:
    """A way, given its first three arguments. A move with `drawbacks` waits for all those that have none."""
    flawed = []
    for lawful in lawful_moves(draft, instance, preference(draft, instance), kinds):
        if any(drawbacks(lawful)):
            flawed.append(lawful)
        else:
            yield taking(draft, lawful, "leave")
    yield from (taking(draft, lawful, "leave") for lawful in sorted(flawed, key=drawbacks))


def after_clearing(
    role: Role, kinds: Sequence[MoveKind], way: Way, draft: Draft, instance: Instance
) -> Iterator[Draft]:
    """`way`, once others have made moves of those `kinds` to leave room for the instance in that role."""
    state, to_its_mirror = draft.state, role == "primary" and instance.template == "drbd"
    hosts = usable_nodes(state.columns, home_group(state.cluster, instance))
    targets = [name for name in hosts if (name in instance.nodes[1:] if to_its_mirror else name not in instance.nodes)]
    wants = [
        Want(instance, name, role)
        for name in open_nodes(restrictions_on(draft.options, state, instance), role, targets)
    ]
    bounded = replace(draft, bounds=replace(draft.bounds, kinds=tuple(kinds)))
    tries = (found for count in range(MOST_CLEARED) for found in clearings(bounded, wants, count + 1, frozenset()))
    for _, cleared in filter(None, islice(tries, EFFORT)):
        yield from way(replace(cleared, bounds=draft.bounds), instance)


def step_by_step(
    decide: Callable[[Options, State, Instance], Result[Move, Stuck]], draft: Draft, instance: Instance
) -> Iterator[Draft]:
    """A way, given `decide`, whose route may be longer than any one kind of move. Its warnings go with its end."""
    if not isinstance(whole := either(decide(draft.options, draft.state, instance)), Move):
        return
    for number, step in enumerate(whole.steps, 1):
        now = draft.state.cluster.instances[instance.name]
        kind: MoveKind = "r" if step.action == "replace-secondary" else "m" if step.node else "f"
        move = Move(now, whole.group, stops(kind, now.nodes, iter([step.node or NEW]))[-1], (step,))
        last = replace(whole, instance=now, steps=(step,))
        draft = with_move(draft, last if number == len(whole.steps) else move, kind, "leave")
    yield draft
