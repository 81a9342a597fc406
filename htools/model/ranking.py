"""The order among placements, which picks the winning group and says why another lost.

Within a group `kernel.trial.ranked` sorts arrays of candidates by the same criteria, and the two must agree.
"""

from collections.abc import Iterable
from functools import cmp_to_key
from typing import Literal, TypeAlias, get_args

from htools.model.cluster import AllocPolicy
from htools.model.outcomes import Placement

# Scores this close are tied.
TIE = 1e-9
POLICIES = get_args(AllocPolicy)

Criterion: TypeAlias = Literal["policy", "avoided", "score", "tie"]


def best_first(placements: Iterable[Placement]) -> list[Placement]:
    def sign(one: Placement, other: Placement) -> int:
        return compare(one, other)[1]

    return sorted(placements, key=cmp_to_key(sign))


def compare(one: Placement, other: Placement) -> tuple[Criterion, int]:
    """What decides between two, and a negative number if `one` wins. Of two groups that tie, the later wins."""
    same_group = one.group.name == other.group.name
    for (criterion, mine), (_, theirs) in zip(_rank(one, same_group), _rank(other, same_group), strict=False):
        if abs(mine - theirs) > TIE:
            return criterion, -1 if mine < theirs else 1
    return "tie", other.group.order - one.group.order


def _rank(placement: Placement, within_group: bool) -> list[tuple[Criterion, float]]:
    avoided = [name for restriction in placement.avoided if restriction.steers for name in restriction.nodes]
    score = placement.score
    # Groups may have different numbers of ranges. As in Ganeti, the shorter list of losses sorts first.
    parts = (*score[:-1], -1, score[-1]) if isinstance(score, tuple) else (score,)
    return [
        ("policy", POLICIES.index(placement.group.alloc_policy)),
        ("avoided", len(set(avoided))),
        # Within a group, nodes that are avoided for fewer reasons come first.
        ("avoided", len(avoided) * within_group),
        *(("score", part) for part in parts),
    ]
