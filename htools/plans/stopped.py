"""Leaving stopped instances the memory that they need to start, which a forced move would take."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from htools.allocator.moves.routes import MoveKind, squeezed_by
from htools.model.instance import Instance
from htools.plans.feasible import FeasibleMove, feasible_moves
from htools.plans.search import PartialPlan


def sparing_the_stopped(
    partial_plan: PartialPlan,
    instance: Instance,
    moves: Iterable[FeasibleMove],
    kinds: Sequence[MoveKind] | None = None,
) -> Iterator[FeasibleMove]:
    """`moves`, less those that take such memory while the instance has another way of those `kinds` off a down node."""

    def squeezes(move: FeasibleMove) -> bool:
        return bool(squeezed_by(move.mover, move.nodes[0]))

    @cache
    def has_other_way(stranded: int) -> bool:
        ways = feasible_moves(partial_plan, instance, lambda move, _: move.score, kinds, forced=True)
        return any(way.stranded <= stranded and not squeezes(way) for way in ways)

    return (move for move in moves if move.stranded >= 0 or not squeezes(move) or not has_other_way(move.stranded))
