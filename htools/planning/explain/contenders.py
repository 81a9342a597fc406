"""The winner of a choice and its runners-up, each with its score term by term and why it lost."""

from collections.abc import Iterator, Mapping
from itertools import dropwhile, islice
from typing import Literal, TypeAlias

from msgspec import Struct

from htools.cluster import baseline_for
from htools.groups import sort_results
from htools.kernel.columns import with_instance
from htools.kernel.guard import n1_refusal
from htools.kernel.score import baseline_of, score_terms
from htools.kernel.trial import TIE, Trial
from htools.model.outcomes import Placement, Score, Scored
from htools.model.restriction import ROLES, bearing_on
from htools.model.values import replace
from htools.planning.explain.contests import Contest, guard_in, ranking_in

RUNNERS_UP = 2
# N+1 may turn most candidates away, and each try is a simulation.
MOST_TRIES = 20

Margin: TypeAlias = Literal["won", "unallocable", "policy", "avoided", "score", "tie"]


class Contender(Struct, frozen=True):
    """A candidate that could have been chosen. `margin` is the first thing that puts it behind the winner."""

    placement: Placement
    terms: Mapping[str, float]
    margin: Margin


def leaders_in(contest: Contest, trial: Trial, best: tuple[str, ...]) -> Iterator[Placement]:
    """The candidate `best`, and those after it that also leave the group N+1."""
    guard, instance = guard_in(contest), contest.search.instance
    from_best = dropwhile(lambda scored: scored.nodes != best, ranking_in(contest, trial))
    for scored in islice(from_best, MOST_TRIES):
        if scored.nodes == best or n1_refusal(guard, instance, scored.nodes) is None:
            yield placement_of(contest, scored)


def placement_of(contest: Contest, scored: Scored) -> Placement:
    arrivals: dict[str, list[str]] = {
        role: [name] for role, name in zip(ROLES, scored.nodes, strict=False) if role in contest.targets
    }
    avoided = bearing_on((each for each in contest.search.restrictions if not each.closed), **arrivals)
    return Placement(contest.group, scored.nodes, scored.score, successes=1, misses=(), avoided=avoided)


def runners_up(others: list[Placement], named_group: bool) -> list[Placement]:
    allowed = [each for each in others if named_group or each.group.alloc_policy != "unallocable"]
    return sort_results(allowed)[:RUNNERS_UP]


def contender_of(contest: Contest, placement: Placement, winner: Placement | None) -> Contender:
    return Contender(placement, _terms(contest, placement), margin_of(contest, placement, winner))


def margin_of(contest: Contest, placement: Placement, winner: Placement | None) -> Margin:
    if winner is None or (placement.group.alloc_policy == "unallocable" and not contest.search.named_group):
        return "unallocable"
    if placement.nodes == winner.nodes:
        return "won"
    if placement.group.alloc_policy != winner.group.alloc_policy:
        return "policy"
    if _is_more_avoided(placement, winner):
        return "avoided"
    return "tie" if _is_tied(placement.score, winner.score) else "score"


def terms_before(contest: Contest) -> Mapping[str, float]:
    """The score without the instance. A dedicated score has no such starting point."""
    search = contest.search
    return {} if search.dedicated else score_terms(search.state.columns, baseline_for(search, contest.group))


def _terms(contest: Contest, placement: Placement) -> Mapping[str, float]:
    if isinstance(placement.score, tuple):
        *lost, disk_mib = placement.score
        return {f"lost_allocations_{number}": each for number, each in enumerate(lost, 1)} | {"disk_left_mib": disk_mib}
    search = contest.search
    after = with_instance(search.state.columns, replace(search.instance, nodes=placement.nodes))
    return score_terms(after, baseline_of(after, baseline_for(search, contest.group).scope))


def _is_more_avoided(placement: Placement, winner: Placement) -> bool:
    """By the number of avoided nodes; and, within a group, by the number of reasons."""
    mine, theirs = _avoidances(placement), _avoidances(winner)
    if len(set(mine)) != len(set(theirs)):
        return len(set(mine)) > len(set(theirs))
    return placement.group.name == winner.group.name and len(mine) > len(theirs)


def _avoidances(placement: Placement) -> list[str]:
    return [name for restriction in placement.avoided if restriction.steers for name in restriction.nodes]


def _is_tied(one: Score, other: Score) -> bool:
    return one == other if isinstance(one, tuple) or isinstance(other, tuple) else abs(one - other) <= TIE
