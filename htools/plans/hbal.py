"""Ganeti's own goal: the best score at each step. Our rules only take candidates away."""

from collections.abc import Iterator

from msgspec import Struct
from returns.curry import partial

from htools.model.instance import Instance
from htools.model.values import replace
from htools.moves.routes import MoveKind
from htools.plans.gains import Rosters, after_move, best_first, instances_in, prospects, rosters_of
from htools.plans.lawful import LawfulMove, is_on_down_node, lawful_moves, taking
from htools.plans.search import Draft, group_score, within_budget

# Scores that agree to so many digits are tied, and a gain must show in them.
DIGITS = 10


class HbalFlags(Struct, frozen=True, kw_only=True):
    """The defaults are Ganeti's."""

    min_score: float = 1e-9
    # Once the score is down to `min_gain_limit`, a step must gain `min_gain`.
    min_gain: float = 0.01
    min_gain_limit: float = 0.1
    evac_mode: bool = False
    restricted_migration: bool = False


def as_hbal(flags: HbalFlags, draft: Draft) -> Iterator[Draft]:
    """For one group, and with no N+1 check in the draft's options."""
    (group,) = draft.groups
    score = draft.moves[-1].score if draft.moves else group_score(draft.state, group)
    if score <= flags.min_score or not within_budget(draft, 1, 0):
        return
    least_gain = max(10**-DIGITS, 0 if score > flags.min_gain_limit else flags.min_gain)
    # Which instances are in question, and which moves they have, changes only as they leave nodes that are down.
    is_settled = draft.notes is not None and not is_on_down_node(draft, draft.moves[-1].move.instance)
    rosters = after_move(draft.notes, draft) if is_settled else _rosters(flags, draft, group)
    promising = prospects(draft, group, rosters, least_gain)
    for _, lawful in best_first(promising, partial(_moves_of, flags, draft, score, least_gain)):
        after = taking(draft, lawful, "score")
        if after.moves[-1].score < score - 10**-DIGITS:
            yield replace(after, notes=rosters)


def _rosters(flags: HbalFlags, draft: Draft, group: str) -> Rosters:
    instances = [each for each in instances_in(draft, group) if _is_in_question(flags, draft, each)]
    kinds = {kind for each in instances for kind in _kinds(flags, draft, each)}
    return rosters_of(draft, instances, lambda _: 1, kinds)


def _is_in_question(flags: HbalFlags, draft: Draft, instance: Instance) -> bool:
    """Ganeti's hbal never moves a diskless instance, though its evacuation does."""
    return instance.template != "diskless" and (not flags.evac_mode or is_on_down_node(draft, instance))


def _moves_of(
    flags: HbalFlags, draft: Draft, score: float, least_gain: float, instance: Instance, kind: MoveKind
) -> Iterator[tuple[float, LawfulMove]]:
    kinds = [kind] if kind in _kinds(flags, draft, instance) else []
    for lawful in lawful_moves(draft, instance, lambda move, _: round(move.score, DIGITS), kinds, forced=True):
        if score - lawful.score < least_gain:
            return
        if lawful.shunned <= 0 or lawful.stranded < 0:
            yield score - round(lawful.score, DIGITS), lawful


def _kinds(flags: HbalFlags, draft: Draft, instance: Instance) -> tuple[MoveKind, ...]:
    if not flags.restricted_migration:
        return draft.bounds.kinds
    return ("m", "f", "r") if draft.state.cluster.nodes[instance.nodes[0]].usable else ("m", "f", "r", "rf", "fr")
