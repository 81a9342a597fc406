"""Ganeti's own goal: the best score at each step. Our rules and N+1 only take candidates away."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from msgspec import Struct
from returns.curry import partial

from htools.allocator.moves.routes import MoveKind
from htools.model.instance import Instance
from htools.model.values import replace
from htools.plans.feasible import LawfulMove, is_on_down_node, lawful_moves, taking
from htools.plans.gains import Rosters, after_move, best_first, instances_in, prospects, rescuing_if_need_be, rosters_of
from htools.plans.search import Draft, group_score, within_budget
from htools.plans.stopped import sparing_the_stopped

# Scores that agree to so many digits are tied, and a gain must show in them.
DIGITS = 10
# Each refusal for N+1 costs a simulation. One step tries so many moves, and so many of one size to the same nodes.
MAX_TRIES, MAX_TRIES_ALIKE = 500, 3
# So many moves may follow a rescue before N+1 must be as good as it was.
MAX_LOOKAHEAD = 3


class HbalFlags(Struct, frozen=True, kw_only=True):
    """The defaults are Ganeti's."""

    min_score: float = 1e-9
    # Once the score is down to `min_gain_limit`, a step must gain `min_gain`.
    min_gain: float = 0.01
    min_gain_limit: float = 0.1
    evac_mode: bool = False
    restricted_migration: bool = False


def as_hbal(flags: HbalFlags, draft: Draft) -> Iterator[Draft]:
    """For one group. The best rescue may cost N+1 for a while, if the best moves that follow it win that back."""
    proposals = _proposals(flags, draft)
    if (best := next(proposals, None)) is None:
        return
    drafts = rescuing_if_need_be(chain([best], proposals))
    yield next(drafts)
    if best[0].stranded < 0:
        yield from islice(_best_moves_after(flags, best[1]), MAX_LOOKAHEAD)
    yield from drafts


def _best_moves_after(flags: HbalFlags, draft: Draft) -> Iterator[Draft]:
    """Ever longer drafts, by the score alone."""
    while best := next(_proposals(flags, draft), None):
        yield (draft := best[1])


def _proposals(flags: HbalFlags, draft: Draft) -> Iterator[tuple[LawfulMove, Draft]]:
    """The moves that lower the score, best first, each with the draft that it leads to."""
    (group,) = draft.groups
    score = draft.moves[-1].score if draft.moves else group_score(draft.state, group)
    if score <= flags.min_score or not within_budget(draft, 1, 0):
        return
    least_gain = max(10**-DIGITS, 0 if score > flags.min_gain_limit else flags.min_gain)
    # Which instances are in question, and which moves they have, changes only as they leave nodes that are down.
    is_settled = draft.notes is not None and not is_on_down_node(draft, draft.moves[-1].move.instance)
    rosters = after_move(draft.notes, draft) if is_settled else _rosters(flags, draft, group)
    promising = prospects(draft, group, rosters, least_gain)
    moves = (lawful for _, lawful in best_first(promising, partial(_moves_of, flags, draft, score, least_gain)))
    worth_trying = islice(_few_alike(moves), MAX_TRIES) if draft.options.check_n1 else moves
    taken = ((lawful, replace(taking(draft, lawful, "score"), notes=rosters)) for lawful in worth_trying)
    yield from ((move, longer) for move, longer in taken if longer.moves[-1].score < score - 10**-DIGITS)


def _few_alike(moves: Iterable[LawfulMove]) -> Iterator[LawfulMove]:
    """If the room on a node is what keeps the group N+1, every instance of a size is refused there in turn."""
    tries: Counter[object] = Counter()
    for move in moves:
        instance = move.mover.instance
        tries[likeness := (instance.template, instance.memory_mib, move.nodes)] += 1
        if tries[likeness] <= MAX_TRIES_ALIKE:
            yield move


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
    allowed = _kinds(flags, draft, instance)
    moves = lawful_moves(draft, instance, lambda move, _: round(move.score, DIGITS), [kind] * (kind in allowed), True)
    for lawful in sparing_the_stopped(draft, instance, moves, allowed) if draft.options.check_n1 else moves:
        if score - lawful.score < least_gain:
            return
        if lawful.shunned <= 0 or lawful.stranded < 0:
            yield score - round(lawful.score, DIGITS), lawful


def _kinds(flags: HbalFlags, draft: Draft, instance: Instance) -> tuple[MoveKind, ...]:
    if not flags.restricted_migration:
        return draft.bounds.kinds
    return ("m", "f", "r") if draft.state.cluster.nodes[instance.nodes[0]].usable else ("m", "f", "r", "rf", "fr")
