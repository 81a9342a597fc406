"""The winner of a choice and its runners-up, each with its score term by term and why it lost."""

from collections.abc import Iterator, Mapping
from itertools import dropwhile, islice, takewhile
from typing import Literal, TypeAlias

from msgspec import Struct

from htools.explain.replay import Replay, guard_in, ranking_in, trial_in
from htools.kernel.columns import with_instance
from htools.kernel.n1.redundancy import n1_refusal
from htools.kernel.score import score_terms, terms_over
from htools.kernel.trial import Trial
from htools.model.cluster import is_allocable
from htools.model.outcomes import Criterion, Placement, Scored, best_first, compare
from htools.model.restriction import avoided_at
from htools.model.values import replace

RUNNERS_UP = 2
# N+1 may turn most candidates away, and each try is a simulation.
MAX_TRIES = 20

Margin: TypeAlias = Literal["won", "unallocable", "n+1"] | Criterion


class Contender(Struct, frozen=True):
    """A candidate that could have been chosen. `margin` is the first thing that puts it behind the winner."""

    placement: Placement
    terms: Mapping[str, float]
    margin: Margin


def leaders_in(replay: Replay, trial: Trial, best: tuple[str, ...]) -> Iterator[Placement]:
    """The candidate `best`, and those after it that also leave the group N+1."""
    guard, instance = guard_in(replay), replay.search.instance
    from_best = dropwhile(lambda scored: scored.nodes != best, ranking_in(replay, trial))
    for scored in islice(from_best, MAX_TRIES):
        if scored.nodes == best or n1_refusal(guard, instance, scored.nodes) is None:
            yield placement_of(replay, scored)


def placement_of(replay: Replay, scored: Scored) -> Placement:
    shunned = avoided_at(replay.search.restrictions, scored.nodes, replay.targets)
    return Placement(replay.group, scored.nodes, scored.score, successes=1, fail_stats=(), avoided=shunned)


def runners_up(others: list[Placement], named_group: bool) -> list[Placement]:
    allowed = [each for each in others if is_allocable(each.group, named_group)]
    return best_first(allowed)[:RUNNERS_UP]


def contender_of(replay: Replay, placement: Placement, winner: Placement | None) -> Contender:
    return Contender(placement, _terms(replay, placement), margin_of(replay, placement, winner))


def margin_of(replay: Replay, placement: Placement, winner: Placement | None) -> Margin:
    if winner is None or not is_allocable(placement.group, replay.search.named_group):
        return "unallocable"
    if placement.nodes == winner.nodes:
        return "won"
    return "n+1" if replay.passed_over and _ranks_above(replay, placement, winner) else compare(placement, winner)[0]


def _ranks_above(replay: Replay, placement: Placement, winner: Placement) -> bool:
    trial = trial_in(replay)
    ranking = (scored.nodes for scored in ranking_in(replay, trial)) if trial else ()
    return placement.nodes in takewhile(lambda nodes: nodes != winner.nodes, ranking)


def terms_before(replay: Replay) -> Mapping[str, float]:
    """The score without the instance. A dedicated score has no such starting point."""
    search = replay.search
    return {} if search.dedicated else score_terms(search.state.columns, replay.within.baseline)


def _terms(replay: Replay, placement: Placement) -> Mapping[str, float]:
    if isinstance(placement.score, tuple):
        *lost, disk_mib = placement.score
        return {f"lost_allocations_{number}": each for number, each in enumerate(lost, 1)} | {"disk_left_mib": disk_mib}
    search = replay.search
    after = with_instance(search.state.columns, replace(search.instance, nodes=placement.nodes))
    return terms_over(after, replay.within.baseline.scope)
