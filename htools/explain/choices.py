"""One decision laid open: each group's funnel and best candidate, then the winner beside its runners-up."""

from collections.abc import Mapping
from itertools import islice

from msgspec import Struct

from htools.explain.contenders import (
    RUNNERS_UP,
    Contender,
    contender_of,
    leaders_in,
    placement_of,
    runners_up,
    terms_before,
)
from htools.explain.funnel import Funnel, funnel_of
from htools.explain.replay import Decision, Replay, trial_in
from htools.kernel.trial import Trial
from htools.model.outcomes import Placement, Scored, best_first


class GroupReport(Struct, frozen=True):
    funnel: Funnel
    best: Contender | None


class Choice(Struct, frozen=True):
    decision: Decision
    # The most promising first.
    groups: tuple[GroupReport, ...]
    # The winner first; empty if there is none.
    contenders: tuple[Contender, ...]
    terms_before: Mapping[str, float]

    @property
    def winner(self) -> Placement | None:
        return self.contenders[0].placement if self.contenders else None


def choice_in(decision: Decision) -> Choice:
    funnels, leaders = {}, {}
    for replay in decision.replays:
        trial = trial_in(replay)
        funnels[replay.group.name] = funnel_of(replay, trial)
        leaders[replay.group.name] = _leaders(replay, trial, decision.chosen)
    replays = {replay.group.name: replay for replay in decision.replays}
    placements = [placement for each in leaders.values() for placement in each]
    winner = next((each for each in placements if each.nodes == decision.chosen), None)

    def contender(placement: Placement) -> Contender:
        return contender_of(replays[placement.group.name], placement, winner)

    bests = sorted(best_first([each[0] for each in leaders.values() if each]), key=lambda each: each is not winner)
    placeless = sorted((funnel for name, funnel in funnels.items() if not leaders[name]), key=_remoteness)
    groups = (
        *(GroupReport(funnels[best.group.name], contender(best)) for best in bests),
        *(GroupReport(funnel, None) for funnel in placeless),
    )
    if winner is None:
        return Choice(decision, groups, (), {})
    home = replays[winner.group.name]
    behind = runners_up([each for each in placements if each is not winner], home.search.named_group)
    return Choice(decision, groups, tuple(map(contender, [winner, *behind])), terms_before(home))


def _remoteness(funnel: Funnel) -> tuple[bool, bool, bool, int]:
    """How far a group is from having a place: the further its nodes got, the nearer."""
    last_cuts = [side.cuts[-1] for side in funnel.sides if side.cuts and not side.left]
    met_a_limit = any(cut.refusals and cut.refusals[0].rule != "policy" for cut in last_cuts)
    return funnel.group.alloc_policy == "unallocable", not funnel.candidates, not met_a_limit, len(last_cuts)


def _leaders(replay: Replay, trial: Trial | None, chosen: tuple[str, ...]) -> list[Placement]:
    """A group's best candidate and, if that is the one chosen, the next best too."""
    result = replay.result
    if isinstance(result, Placement) and result.nodes != chosen:
        return [placement_of(replay, Scored(result.nodes, result.score))]
    if trial and chosen and (replay.route or isinstance(result, Placement)):
        return list(islice(leaders_in(replay, trial, chosen), 1 + RUNNERS_UP))
    return []
