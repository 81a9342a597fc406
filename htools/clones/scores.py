"""Scores with infinity, and tables of them."""

from array import array
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import TypeAlias

INFINITY = 1_000_000

# A resource's score on each node. An absent or negative entry forbids the node.
NodeScores: TypeAlias = Mapping[str, int]


def clamp(score: int) -> int:
    return max(-INFINITY, min(INFINITY, score))


def add(left: int, right: int) -> int:
    """Add two scores. Minus infinity beats everything, and infinity everything else."""
    if left <= -INFINITY or right <= -INFINITY:
        return -INFINITY
    if left >= INFINITY or right >= INFINITY:
        return INFINITY
    return clamp(left + right)


def is_mandatory(score: int) -> bool:
    return abs(score) >= INFINITY


def allows(table: NodeScores, node: str) -> bool:
    return table.get(node, -1) >= 0


def has_usable(table: NodeScores, available: Collection[str]) -> bool:
    """Whether any available node has a score that allows it."""
    return any(score >= 0 and node in available for node, score in table.items())


def add_on(table: NodeScores, scores: NodeScores) -> NodeScores:
    """Add to the entries that the table has. It gains none."""
    return {**table, **{node: add(table[node], score) for node, score in scores.items() if node in table}}


def confine(table: NodeScores, nodes: Collection[str]) -> NodeScores:
    """Forbid all but `nodes`."""
    return {node: score if node in nodes else -INFINITY for node, score in table.items()}


def _single(values: Iterable[float]) -> "array[float]":
    # Pacemaker weighs in 32-bit floats, and their rounding decides some ties.
    return array("f", values)


@lru_cache(maxsize=1024)
def weaken(factor: float, score: int) -> float:
    """The weight that is left of `factor` on the far side of a colocation with this score."""
    return _single([_single([factor * score])[0] / INFINITY])[0]


def weigh(factor: float, scores: Collection[int]) -> dict[int, int]:
    """Each score times the factor, rounded half away from zero. No preference is rounded away altogether."""
    least = (factor > 0) - (factor < 0)
    products = _single(factor * score for score in scores)
    return {
        score: int(product + (0.5 if product >= 0 else -0.5)) or (least if score else 0)
        for score, product in zip(scores, products, strict=True)
    }
