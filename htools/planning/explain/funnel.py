"""A group's funnel: which nodes each rule removed, in the order in which the allocator applies the rules."""

from collections.abc import Iterator
from typing import Literal, TypeAlias

from msgspec import Struct
from toolz import groupby

from htools.kernel.redundancy import losses
from htools.kernel.sides import refusals_by_node
from htools.kernel.trial import Trial
from htools.model.cluster import Group, Node
from htools.model.outcomes import NoFit
from htools.model.refusals import Miss, Refusal
from htools.model.restriction import Restriction, Role, bearing_on
from htools.model.values import replace
from htools.moves.routes import fail_over
from htools.planning.explain.contests import Contest, guard_in, members_of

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
    reason: str = ""
    refusals: tuple[Refusal, ...] = ()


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
    n1_miss: Miss | None
    n1_broken_already: bool


def funnel_of(contest: Contest, trial: Trial | None) -> Funnel:
    misses = contest.result.misses if contest.result else ()
    n1_miss = next((miss for miss in misses if miss.nearest.rule == "n+1"), None)
    return Funnel(
        group=contest.group,
        node_count=len(members_of(contest)),
        sides=tuple(side_of(contest, trial, role) for role in contest.targets),
        candidates=trial.passed if trial and not _lacks_network(contest) else 0,
        n1_miss=n1_miss,
        n1_broken_already=n1_miss is not None and _is_broken_already(contest, n1_miss.nearest),
    )


def side_of(contest: Contest, trial: Trial | None, role: Role) -> Side:
    cuts, left = [], members_of(contest)
    for cut in cuts_in(contest, trial, role):
        if removed := only(frozenset(left), cut):
            cuts.append(removed)
            gone = frozenset(removed.nodes)
            left = [name for name in left if name not in gone]
    avoided = (each for each in contest.search.restrictions if not each.closed)
    return Side(role, tuple(cuts), tuple(left), bearing_on(avoided, **{role: left}))


def cuts_in(contest: Contest, trial: Trial | None, role: Role) -> Iterator[Cut]:
    """Each rule with all the nodes that break it, so a node may come more than once."""
    search, members = contest.search, members_of(contest)
    if _lacks_network(contest):
        yield Cut("network", tuple(members))
    targets = frozenset(contest.targets[role])
    outsiders = groupby(lambda name: _why_no_target(contest, name), (name for name in members if name not in targets))
    yield from (Cut(cause, tuple(names)) for cause, names in outsiders.items())
    for restriction in search.restrictions:
        if restriction.closed and role in restriction.roles:
            yield Cut("closed", tuple(name for name in members if name in restriction.nodes), restriction.reason)
    if trial:
        partner_fixed = len(contest.targets) < search.node_count
        for refusals in refusals_by_node(search.state.columns, search.instance, trial, role, partner_fixed):
            yield from _limit_cuts(contest, refusals)


def _limit_cuts(contest: Contest, refusals: dict[str, Refusal]) -> Iterator[Cut]:
    nodes = contest.search.state.cluster.nodes
    # A refusal may be about the node in the other role.
    refusals = {name: _true_cause(nodes[each.node], each) for name, each in refusals.items()}
    down = [name for name, each in refusals.items() if each.rule == "unusable" and not nodes[name].usable]
    yield Cut("unusable", tuple(down))
    nearest_first = sorted(refusals.keys() - down, key=lambda name: (-refusals[name].room, nodes[name].order))
    yield Cut("limit", tuple(nearest_first), refusals=tuple(refusals[name] for name in nearest_first))


def _true_cause(node: Node, refusal: Refusal) -> Refusal:
    """A node that is off reports nothing free, but that is not why it refuses."""
    return replace(refusal, rule="unusable") if node.offline or not node.vm_capable else refusal


def only(names: frozenset[str], cut: Cut) -> Cut | None:
    kept = [at for at, name in enumerate(cut.nodes) if name in names]
    refusals = tuple(cut.refusals[at] for at in kept) if cut.refusals else ()
    return Cut(cut.cause, tuple(cut.nodes[at] for at in kept), cut.reason, refusals) if kept else None


def _lacks_network(contest: Contest) -> bool:
    return isinstance(contest.result, NoFit) and contest.result.cause == "network"


def _why_no_target(contest: Contest, name: str) -> Cause:
    search = contest.search
    if name == search.primary or (contest.way and name in search.instance.nodes):
        return "current"
    if contest.way is fail_over:
        return "failover"
    return "emptied" if search.state.cluster.nodes[name].usable else "unusable"


def _is_broken_already(contest: Contest, refusal: Refusal) -> bool:
    guard = guard_in(contest)
    return any(losses(guard.columns, guard.scope, guard.group, refusal.source))
