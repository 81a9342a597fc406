"""One stage of a decision laid open: each group's funnel and best candidate, then the winner beside its runners-up."""

from collections.abc import Mapping
from itertools import islice

from msgspec import Struct

from htools.groups import sort_results
from htools.kernel.trial import Trial
from htools.model.outcomes import Placement, Scored
from htools.planning.explain.contenders import (
    RUNNERS_UP,
    Contender,
    contender_of,
    leaders_in,
    placement_of,
    runners_up,
    terms_before,
)
from htools.planning.explain.contests import Contest, Stage, trial_in
from htools.planning.explain.funnel import Funnel, funnel_of


class GroupReport(Struct, frozen=True):
    funnel: Funnel
    best: Contender | None


class Choice(Struct, frozen=True):
    stage: Stage
    # The most promising first.
    groups: tuple[GroupReport, ...]
    # The winner first; empty if there is none.
    contenders: tuple[Contender, ...]
    terms_before: Mapping[str, float]

    @property
    def winner(self) -> Placement | None:
        return self.contenders[0].placement if self.contenders else None


def choice_in(stage: Stage) -> Choice:
    funnels, leaders = {}, {}
    for contest in stage.contests:
        trial = trial_in(contest)
        funnels[contest.group.name] = funnel_of(contest, trial)
        leaders[contest.group.name] = _leaders(contest, trial, stage.chosen)
    contests = {contest.group.name: contest for contest in stage.contests}
    placements = [placement for each in leaders.values() for placement in each]
    winner = next((each for each in placements if each.nodes == stage.chosen), None)

    def contender(placement: Placement) -> Contender:
        return contender_of(contests[placement.group.name], placement, winner)

    bests = sorted(sort_results([each[0] for each in leaders.values() if each]), key=lambda each: each is not winner)
    placeless = sorted((funnel for name, funnel in funnels.items() if not leaders[name]), key=_remoteness)
    groups = (
        *(GroupReport(funnels[best.group.name], contender(best)) for best in bests),
        *(GroupReport(funnel, None) for funnel in placeless),
    )
    if winner is None:
        return Choice(stage, groups, (), {})
    home = contests[winner.group.name]
    behind = runners_up([each for each in placements if each is not winner], home.search.named_group)
    return Choice(stage, groups, tuple(map(contender, [winner, *behind])), terms_before(home))


def _remoteness(funnel: Funnel) -> tuple[bool, bool, bool, int]:
    """How far a group is from having a place: the further its nodes got, the nearer."""
    last_cuts = [side.cuts[-1] for side in funnel.sides if side.cuts and not side.left]
    met_a_limit = any(cut.refusals and cut.refusals[0].rule != "policy" for cut in last_cuts)
    return funnel.group.alloc_policy == "unallocable", not funnel.candidates, not met_a_limit, len(last_cuts)


def _leaders(contest: Contest, trial: Trial | None, chosen: tuple[str, ...]) -> list[Placement]:
    """A group's best candidate and, if that is the one chosen, the next best too."""
    result = contest.result
    if isinstance(result, Placement) and result.nodes != chosen:
        return [placement_of(contest, Scored(result.nodes, result.score))]
    if trial and chosen and (contest.way or isinstance(result, Placement)):
        return list(islice(leaders_in(contest, trial, chosen), 1 + RUNNERS_UP))
    return []
