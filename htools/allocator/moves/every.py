"""Every move of one instance that is within the limits, scored in one broadcast."""

from collections.abc import Sequence
from typing import NamedTuple

from htools.allocator.moves.routes import MoveKind, Mover, try_route
from htools.kernel.score import baseline_of, scope_of, score_changes, score_of
from htools.kernel.trial import passing
from htools.model.instance import MOVABLE, Instance

# In the order in which Ganeti tries them.
DRBD_KINDS: tuple[MoveKind, ...] = ("f", "r", "rf", "frf", "fr")


class ScoredMove(NamedTuple):
    kind: MoveKind
    nodes: tuple[str, ...]
    # Of the group, after the move.
    score: float


def kinds_for(instance: Instance) -> tuple[MoveKind, ...]:
    if instance.template == "drbd":
        return DRBD_KINDS
    return ("m",) if instance.template in MOVABLE else ()


def scored_moves(mover: Mover, group: str, kinds: Sequence[MoveKind], targets: Sequence[str]) -> list[ScoredMove]:
    columns, instance = mover.columns, mover.instance
    elsewhere = [name for name in targets if name not in instance.nodes]
    trials = [try_route(mover, (kind,), elsewhere) for kind in kinds]
    if not any(trial.passed for trial in trials):
        return []
    candidates, baseline = passing(trials), baseline_of(columns, scope_of(columns, group))
    changes = score_changes(columns, baseline, instance, candidates.primaries, candidates.secondaries)
    names = columns.layout.names
    hosts = zip(*([names[at] for at in nodes.ravel().tolist()] for _, nodes in candidates.roles), strict=True)
    kind_of_each = (kind for kind, trial in zip(kinds, trials, strict=True) for _ in range(trial.passed))
    return list(map(ScoredMove, kind_of_each, hosts, (changes + score_of(columns, baseline)).ravel().tolist()))
