"""Why one node was not chosen: all that counts against it, or else how its best candidate compares with the winner."""

from collections.abc import Sequence

from msgspec import Struct

from htools.explain.choices import Choice
from htools.explain.contenders import Contender, contender_of, placement_of
from htools.explain.funnel import Cut, cuts_in, only
from htools.explain.replay import Replay, guard_in, pinned, ranking_in, trial_in
from htools.kernel.n1.redundancy import first_survivor
from htools.model.cluster import Node
from htools.model.outcomes import Placement
from htools.model.refusals import NodeRefusal
from htools.model.restriction import Role


class Standing(Struct, frozen=True):
    """A node in one role. With no cut, no N+1 refusal and no candidate, it lacks only a partner."""

    role: Role
    cuts: tuple[Cut, ...] = ()
    n1_refusal: NodeRefusal | None = None
    best: Contender | None = None


class NodeReport(Struct, frozen=True):
    """`choice` is the last one in which the node's group took part; None if the group was never in question."""

    node: Node
    choice: Choice | None = None
    standings: tuple[Standing, ...] = ()


def report_on(node: Node, choices: Sequence[Choice]) -> NodeReport:
    for choice in reversed(choices):
        for replay in choice.decision.replays:
            if replay.group.name == node.group:
                standings = (_standing(replay, role, node.name, choice.winner) for role in replay.targets)
                return NodeReport(node, choice, tuple(standings))
    return NodeReport(node)


def _standing(replay: Replay, role: Role, node: str, winner: Placement | None) -> Standing:
    against_any = cuts_in(replay, trial_in(replay), role)
    cuts = tuple(filter(None, (only(frozenset({node}), cut) for cut in against_any)))
    narrowed = pinned(replay, role, node)
    trial = trial_in(narrowed)
    if cuts or trial is None:
        return Standing(role, cuts)
    best, fail_stats = first_survivor(
        guard_in(replay), replay.search.instance, ranking_in(narrowed, trial), trial.passed
    )
    if best is None:
        return Standing(role, n1_refusal=fail_stats[0].nearest if fail_stats else None)
    return Standing(role, best=contender_of(replay, placement_of(replay, best), winner))
