"""One decision in full: the nodes that each rule removed, the leading candidates, and why not a given node."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import dropwhile, islice, takewhile
from typing import Literal, TypeAlias

from msgspec import Struct
from toolz import groupby

from htools.explain.replay import Decision, Replay, members_of, n1_check_in, ranking_in, trial_in, with_role_on
from htools.kernel.columns import with_instance
from htools.kernel.n1.redundancy import first_survivor, losses, n1_refusal
from htools.kernel.score import score_terms, terms_over
from htools.kernel.sides import refusals_by_node
from htools.kernel.trial import Trial
from htools.model.cluster import Group, Node, is_allocable
from htools.model.outcomes import Criterion, NoFit, Placement, Scored, best_first, compare
from htools.model.refusals import FailStats, NodeRefusal
from htools.model.restriction import Reason, Restriction, Role, avoided, avoided_at, bearing_on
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


def placement_of(replay: Replay, scored: Scored) -> Placement:
    avoiding = avoided_at(replay.search.restrictions, scored.nodes, replay.targets)
    return Placement(replay.group, scored.nodes, scored.score, successes=1, fail_stats=(), avoided=avoiding)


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
        return {f"lost_allocations_{number}": count for number, count in enumerate(lost, 1)} | {
            "disk_left_mib": disk_mib
        }
    search = replay.search
    after = with_instance(search.state.columns, replace(search.instance, nodes=placement.nodes))
    return terms_over(after, replay.within.baseline.scope)


Cause: TypeAlias = Literal[
    "network",  # the group lacks one of the instance's networks
    "failover",  # only the secondary can take over
    "unusable",  # offline, drained or not vm_capable
    "current",  # the instance is there already
    "emptied",  # the same request is emptying it
    "closed",
    "limit",
]


class Cut(Struct, frozen=True):
    """The nodes that one rule removed. For a limit, each has its refusal, and the nearest miss comes first."""

    cause: Cause
    nodes: tuple[str, ...]
    reason: Reason | str = ""
    refusals: tuple[NodeRefusal, ...] = ()


class Side(Struct, frozen=True):
    """The funnel for one role. Each node of the group is in one of `cuts`, or else in `left`."""

    role: Role
    cuts: tuple[Cut, ...]
    left: tuple[str, ...]
    avoided: tuple[Restriction, ...]


class Funnel(Struct, frozen=True):
    group: Group
    node_count: int
    sides: tuple[Side, ...]
    # The nodes, or pairs, that are within every limit.
    candidates: int
    # Those that N+1 then turned away. It tries the best first, and stops at the first that it lets through.
    n1_miss: FailStats | None
    n1_broken_already: bool
    # For a move, N+1 judged the request's moves together.
    is_move: bool


def funnel_of(replay: Replay, trial: Trial | None) -> Funnel:
    fail_stats = replay.result.fail_stats if replay.result else ()
    n1_miss = next((stats for stats in fail_stats if stats.nearest.rule == "n+1"), None)
    return Funnel(
        group=replay.group,
        node_count=len(members_of(replay)),
        sides=tuple(side_of(replay, trial, role) for role in replay.targets),
        candidates=trial.passed if trial and not _lacks_network(replay) else 0,
        n1_miss=n1_miss or replay.passed_over,
        n1_broken_already=n1_miss is not None and _is_broken_already(replay, n1_miss.nearest),
        is_move=bool(replay.route),
    )


def side_of(replay: Replay, trial: Trial | None, role: Role) -> Side:
    cuts, left = [], members_of(replay)
    for cut in cuts_in(replay, trial, role):
        if removed := _among(frozenset(left), cut):
            cuts.append(removed)
            gone = frozenset(removed.nodes)
            left = [name for name in left if name not in gone]
    # Those that neither steer nor warn are there only for `check` and for plans.
    avoiding = (
        restriction
        for restriction in avoided(replay.search.restrictions)
        if restriction.steers or not restriction.quiet
    )
    return Side(role, tuple(cuts), tuple(left), bearing_on(avoiding, **{role: left}))


def cuts_in(replay: Replay, trial: Trial | None, role: Role) -> Iterator[Cut]:
    """Each rule with all the nodes that break it, so a node may come more than once."""
    search, members = replay.search, members_of(replay)
    if _lacks_network(replay):
        yield Cut("network", tuple(members))
    targets = frozenset(replay.targets[role])
    outsiders = groupby(lambda name: _why_no_target(replay, name), (name for name in members if name not in targets))
    yield from (Cut(cause, tuple(names)) for cause, names in outsiders.items())
    for restriction in search.restrictions:
        if restriction.closed and role in restriction.roles:
            yield Cut("closed", tuple(name for name in members if name in restriction.nodes), restriction.reason)
    if trial:
        partner_fixed = len(replay.targets) < search.node_count
        for refusals in refusals_by_node(search.state.columns, search.instance, trial, role, partner_fixed):
            yield from _limit_cuts(replay, refusals)


def _limit_cuts(replay: Replay, refusals: dict[str, NodeRefusal]) -> Iterator[Cut]:
    nodes = replay.search.state.cluster.nodes
    # A refusal may be about the node in the other role.
    refusals = {name: _true_cause(nodes[refusal.node], refusal) for name, refusal in refusals.items()}
    down = [name for name, refusal in refusals.items() if refusal.rule == "unusable" and not nodes[name].usable]
    yield Cut("unusable", tuple(down))
    nearest_first = sorted(refusals.keys() - down, key=lambda name: (-refusals[name].room, nodes[name].order))
    yield Cut("limit", tuple(nearest_first), refusals=tuple(refusals[name] for name in nearest_first))


def _true_cause(node: Node, refusal: NodeRefusal) -> NodeRefusal:
    """Blame a node's state, if it is off. It then reports nothing free, but that is not why it refuses."""
    return replace(refusal, rule="unusable", unit=None) if node.offline or not node.vm_capable else refusal


def _among(names: frozenset[str], cut: Cut) -> Cut | None:
    """Narrow a cut to the nodes in `names`, if it has any of them."""
    kept = [at for at, name in enumerate(cut.nodes) if name in names]
    refusals = tuple(cut.refusals[at] for at in kept) if cut.refusals else ()
    return Cut(cut.cause, tuple(cut.nodes[at] for at in kept), cut.reason, refusals) if kept else None


def _lacks_network(replay: Replay) -> bool:
    return isinstance(replay.result, NoFit) and replay.result.cause == "network"


def _why_no_target(replay: Replay, name: str) -> Cause:
    search = replay.search
    if name == search.primary or (replay.route and name in search.instance.nodes):
        return "current"
    if replay.route == ("Failover",):
        return "failover"
    return "emptied" if search.state.cluster.nodes[name].usable else "unusable"


def _is_broken_already(replay: Replay, refusal: NodeRefusal) -> bool:
    n1_check = n1_check_in(replay)
    return any(losses(n1_check.columns, n1_check.scope, n1_check.group, refusal.source, n1_check.exact))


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
    placements = [placement for leading in leaders.values() for placement in leading]
    winner = next((placement for placement in placements if placement.nodes == decision.chosen), None)

    def contender(placement: Placement) -> Contender:
        return contender_of(replays[placement.group.name], placement, winner)

    bests = sorted(
        best_first([leading[0] for leading in leaders.values() if leading]), key=lambda best: best is not winner
    )
    placeless = sorted((funnel for name, funnel in funnels.items() if not leaders[name]), key=_distance_from_fit)
    groups = (
        *(GroupReport(funnels[best.group.name], contender(best)) for best in bests),
        *(GroupReport(funnel, None) for funnel in placeless),
    )
    if winner is None:
        return Choice(decision, groups, (), {})
    home = replays[winner.group.name]
    allowed = (placement for placement in placements if is_allocable(placement.group, home.search.named_group))
    behind = best_first([placement for placement in allowed if placement is not winner])[:RUNNERS_UP]
    return Choice(decision, groups, tuple(map(contender, [winner, *behind])), terms_before(home))


def _distance_from_fit(funnel: Funnel) -> tuple[bool, bool, bool, int]:
    """How far a group is from having a place: the further its nodes got, the nearer."""
    last_cuts = [side.cuts[-1] for side in funnel.sides if side.cuts and not side.left]
    met_a_limit = any(cut.refusals and cut.refusals[0].rule != "policy" for cut in last_cuts)
    return funnel.group.alloc_policy == "unallocable", not funnel.candidates, not met_a_limit, len(last_cuts)


def _leaders(replay: Replay, trial: Trial | None, chosen: tuple[str, ...]) -> list[Placement]:
    """Find a group's best candidate and, if that is the one chosen, the next best that also leave the group N+1."""
    result = replay.result
    if isinstance(result, Placement) and result.nodes != chosen:
        return [placement_of(replay, Scored(result.nodes, result.score))]
    if not (trial and chosen and (replay.route or isinstance(result, Placement))):
        return []
    n1_check, instance = n1_check_in(replay), replay.search.instance
    tried = islice(dropwhile(lambda scored: scored.nodes != chosen, ranking_in(replay, trial)), MAX_TRIES)
    kept = (
        scored for scored in tried if scored.nodes == chosen or n1_refusal(n1_check, instance, scored.nodes) is None
    )
    return [placement_of(replay, scored) for scored in islice(kept, 1 + RUNNERS_UP)]


class RoleReport(Struct, frozen=True):
    """A node in one role. With no cut, no N+1 refusal and no candidate, it lacks only a partner."""

    role: Role
    cuts: tuple[Cut, ...] = ()
    n1_refusal: NodeRefusal | None = None
    best: Contender | None = None


class NodeReport(Struct, frozen=True):
    """`choice` is the last one in which the node's group took part; None if the group was never in question."""

    node: Node
    choice: Choice | None = None
    roles: tuple[RoleReport, ...] = ()


def report_on(node: Node, choices: Sequence[Choice]) -> NodeReport:
    for choice in reversed(choices):
        for replay in choice.decision.replays:
            if replay.group.name == node.group:
                roles = (_role_report(replay, role, node.name, choice.winner) for role in replay.targets)
                return NodeReport(node, choice, tuple(roles))
    return NodeReport(node)


def _role_report(replay: Replay, role: Role, node: str, winner: Placement | None) -> RoleReport:
    against_any = cuts_in(replay, trial_in(replay), role)
    cuts = tuple(filter(None, (_among(frozenset({node}), cut) for cut in against_any)))
    narrowed = with_role_on(replay, role, node)
    trial = trial_in(narrowed)
    if cuts or trial is None:
        return RoleReport(role, cuts)
    best, fail_stats = first_survivor(
        n1_check_in(replay), replay.search.instance, ranking_in(narrowed, trial), trial.passed
    )
    if best is None:
        return RoleReport(role, n1_refusal=fail_stats[0].nearest if fail_stats else None)
    return RoleReport(role, best=contender_of(replay, placement_of(replay, best), winner))
