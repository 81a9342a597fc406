"""A group's funnel: which nodes each rule removed, in the order in which the allocator applies the rules."""

from collections.abc import Iterator
from typing import Literal, TypeAlias

from msgspec import Struct
from toolz import groupby

from htools.explain.replay import Replay, guard_in, members_of
from htools.kernel.n1.redundancy import losses
from htools.kernel.sides import refusals_by_node
from htools.kernel.trial import Trial
from htools.model.cluster import Group, Node
from htools.model.outcomes import NoFit
from htools.model.refusals import FailStats, NodeRefusal
from htools.model.restriction import Reason, Restriction, Role, avoided, bearing_on
from htools.model.values import replace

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
        if removed := only(frozenset(left), cut):
            cuts.append(removed)
            gone = frozenset(removed.nodes)
            left = [name for name in left if name not in gone]
    # Those that neither steer nor warn are there only for `check` and for plans.
    shunned = (each for each in avoided(replay.search.restrictions) if each.steers or not each.quiet)
    return Side(role, tuple(cuts), tuple(left), bearing_on(shunned, **{role: left}))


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
    refusals = {name: _true_cause(nodes[each.node], each) for name, each in refusals.items()}
    down = [name for name, each in refusals.items() if each.rule == "unusable" and not nodes[name].usable]
    yield Cut("unusable", tuple(down))
    nearest_first = sorted(refusals.keys() - down, key=lambda name: (-refusals[name].room, nodes[name].order))
    yield Cut("limit", tuple(nearest_first), refusals=tuple(refusals[name] for name in nearest_first))


def _true_cause(node: Node, refusal: NodeRefusal) -> NodeRefusal:
    """A node that is off reports nothing free, but that is not why it refuses."""
    return replace(refusal, rule="unusable", unit=None) if node.offline or not node.vm_capable else refusal


def only(names: frozenset[str], cut: Cut) -> Cut | None:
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
    guard = guard_in(replay)
    return any(losses(guard.columns, guard.scope, guard.group, refusal.source))
