"""An answer, instance by instance: what became of each, and the cluster that it met."""

from collections.abc import Iterable
from typing import TypeAlias

from msgspec import Struct

from htools.allocator.admission import allocations_in, instances_in, instances_moved_by
from htools.allocator.answer import Answer
from htools.kernel.state import State, add_instance
from htools.model.instance import Instance
from htools.model.outcomes import Allocation, Batch, Denied, GroupResults, Move, Moves, Stuck
from htools.model.requests import Request

Fate: TypeAlias = Allocation | GroupResults | Move | Stuck | Denied


class Turn(Struct, frozen=True):
    """`nodes` is empty if the instance was left out."""

    instance: Instance
    fate: Fate
    nodes: tuple[str, ...] = ()


def names_in(request: Request) -> tuple[str, ...]:
    return tuple(each.instance.name for each in allocations_in(request)) + instances_moved_by(request)


def turns_of(answered: Answer) -> list[Turn]:
    """In the order in which the allocator took them."""
    match outcome := answered.outcome:
        case Denied():
            return [Turn(instance, outcome) for instance in instances_in(answered.after.cluster, answered.request)]
        case Batch():
            return _in_order(outcome.turns, [*outcome.placed, *outcome.refused])
        case Moves():
            return _in_order(outcome.turns, [*outcome.moved, *outcome.stuck])
    return [_turn(outcome)]


def left_out(turns: Iterable[Turn]) -> tuple[str, ...]:
    return tuple(turn.instance.name for turn in turns if not turn.nodes)


def is_pinned_by_storage(fate: Fate) -> bool:
    """Whether it is the disk template that rules the move out, so that no node was ever in question."""
    return isinstance(fate, Stuck) and fate.cause in ("immovable", "no-secondary")


def state_after(state: State, turns: Iterable[Turn]) -> State:
    for turn in turns:
        if turn.nodes:
            state = add_instance(state, turn.instance, turn.nodes)
    return state


def _in_order(names: tuple[str, ...], fates: Iterable[Allocation | GroupResults | Move | Stuck]) -> list[Turn]:
    place = {name: number for number, name in enumerate(names)}
    return sorted(map(_turn, fates), key=lambda turn: place.get(turn.instance.name, len(place)))


def _turn(fate: Allocation | GroupResults | Move | Stuck) -> Turn:
    return Turn(fate.instance, fate, fate.nodes if isinstance(fate, Allocation | Move) else ())
