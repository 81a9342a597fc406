"""The moves that a plan may make: within the limits, and with no rule more broken after any of their steps."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, pairwise, repeat
from math import inf
from typing import NamedTuple, TypeAlias

from htools.allocator.moves.routes import (
    NEW,
    MoveKind,
    Mover,
    ScoredMove,
    actions_of,
    best_move,
    kinds_for,
    mirror_allows,
    move_along,
    mover_for,
    scored_moves,
    squeezed_by,
    stops,
    try_route,
)
from htools.kernel.columns import usable_nodes
from htools.kernel.limits import policy_checks
from htools.kernel.rows import Rows, by_shape
from htools.kernel.state import State
from htools.kernel.tags import exclusion_tags
from htools.kernel.trial import as_column
from htools.model.cluster import home_group, networks_lacking
from htools.model.instance import COPYABLE, Instance
from htools.model.outcomes import Stuck, traffic_mib
from htools.model.restriction import ROLES, Reason, Restriction, Role
from htools.model.status import has_crashed, may_replace_secondary, primary_is_down, why_primary_cannot_move
from htools.model.values import replace
from htools.plans.plan import PartialPlan, Purpose, with_move, within_budget

MIGRATIONS: tuple[MoveKind, ...] = ("FailoverToAny", "Failover")
# After these, nothing of the instance is on its old nodes.
WHOLE_MOVES: tuple[MoveKind, ...] = ("FailoverToAny", "ReplaceBoth", "Move")
# Nothing is copied from a dead primary, and an instance that had to be restarted is spared a migration on top.
OFF_A_DEAD_NODE: tuple[MoveKind, ...] = ("FailoverToAny", "Failover", "FailoverAndReplace")


# Gives a move's sort key, from the move and its traffic.
Order: TypeAlias = Callable[[ScoredMove, int], float | tuple[float, ...]]


def by_score(move: ScoredMove, _traffic_mib: int) -> float:
    return move.score


def by_traffic(move: ScoredMove, traffic_mib: int) -> tuple[int, float]:
    return traffic_mib, move.score


class FeasibleMove(NamedTuple):
    mover: Mover
    kind: MoveKind
    nodes: tuple[str, ...]
    score: float
    traffic_mib: int
    # By how much each count rises: binding restrictions broken, avoided ones met, and roles on nodes that are down.
    breaches: int
    avoided: int
    down_roles: int

    @property
    def is_rescue(self) -> bool:
        """Whether it takes a role off a node that is down."""
        return self.down_roles < 0


def is_free_to_move(partial_plan: PartialPlan, instance: Instance) -> bool:
    """Whether its state and the bounds allow any move, if only to a new secondary."""
    cluster = partial_plan.state.cluster
    in_one_group = cluster.nodes[instance.nodes[0]].group == cluster.nodes[instance.nodes[-1]].group
    is_loose = not why_primary_cannot_move(cluster, instance) or may_replace_secondary(cluster, instance)
    return is_loose and instance.name not in partial_plan.bounds.fixed and in_one_group


def kinds_open_to(partial_plan: PartialPlan, instance: Instance) -> list[MoveKind]:
    """List the kinds of move that its storage, its state, its mirror, the bounds and the remaining budget allow."""
    if not is_free_to_move(partial_plan, instance):
        return []
    kinds = [kind for kind in kinds_for(instance) if kind in partial_plan.bounds.kinds]
    if instance.name in partial_plan.bounds.may_stop and instance.template in COPYABLE:
        kinds = ["Move"]
    if primary_is_down(partial_plan.state.cluster, instance):
        kinds = [kind for kind in kinds if kind in OFF_A_DEAD_NODE]
    elif instance.name in partial_plan.restarted or why_primary_cannot_move(partial_plan.state.cluster, instance):
        kinds = [kind for kind in kinds if kind == "ReplaceSecondary"]
    elif has_crashed(instance):
        # A failover starts an instance that has crashed, and a second would reboot it.
        kinds = [kind for kind in kinds if kind != "ReplacePrimary"]
    kinds = [kind for kind in kinds if mirror_allows(instance, kind)]
    if partial_plan.bounds.max_traffic_mib is None:
        return kinds
    return [kind for kind in kinds if within_budget(partial_plan, 0, traffic_by_kind(partial_plan, instance)[kind])]


def traffic_by_kind(partial_plan: PartialPlan, instance: Instance) -> dict[MoveKind, int]:
    return _traffic_by_kind(partial_plan.state.columns.rows, instance)


@by_shape
def _traffic_by_kind(_: Rows, instance: Instance, /) -> dict[MoveKind, int]:
    return {kind: traffic_mib(instance, actions_of(kind)) for kind in (*kinds_for(instance), "ReplaceBoth", "Move")}


def feasible_moves(
    partial_plan: PartialPlan,
    instance: Instance,
    order: Order = by_score,
    kinds: Sequence[MoveKind] | None = None,
    forced: bool = False,
    targets: Sequence[str] | None = None,
    tolerated: float = inf,
) -> Iterator[FeasibleMove]:
    """Yield the instance's feasible moves, sorted by `order`, which is given each move and its traffic.

    New nodes come from `targets`, which are usable and of one group; by default, from the instance's own.
    With `forced`, soft limits and rules yield to a move off a node that is down. Off other nodes, a replica may then
    join fewer replicas than it leaves, but no more than are `tolerated`.
    """
    state, open_kinds = partial_plan.state, kinds_open_to(partial_plan, instance)
    if kinds and "ReplaceAndFailover" in open_kinds:
        open_kinds.append("ReplaceBoth")
    kinds = [kind for kind in open_kinds if kinds is None or kind in kinds]
    if not kinds:
        return
    group, traffic = home_group(state.cluster, instance), traffic_by_kind(partial_plan, instance)
    group = state.cluster.nodes[targets[0]].group if targets else group
    mover = replace(mover_for(state, instance, partial_plan.options), strict=not forced)
    if forced and not is_on_down_node(partial_plan, instance):
        mover = _allowing_fewer_replicas(mover, tolerated)
    conflicts_on = cache(lambda nodes: _conflicts(partial_plan, mover.restrictions, nodes))
    start = conflicts_on(instance.nodes)
    if kinds == ["Failover"] and not partial_plan.is_scored and not has_crashed(instance):
        scored = [ScoredMove("Failover", instance.nodes[::-1], 0)] * try_route(mover, ("Failover",), ()).passed
    else:
        scored = _scored(mover, group, kinds, usable_nodes(state.columns, group) if targets is None else targets)
    for kind, nodes, score in sorted(scored, key=lambda move: order(move, traffic[move.kind])):
        end = conflicts_on(nodes)
        may_yield = forced and end.down_roles < start.down_roles
        new = (node for node in nodes if node not in instance.nodes)
        on_the_way = map(conflicts_on, stops(kind, instance.nodes, new) if mover.restrictions else ())
        if all(_is_no_worse(before, after, may_yield) for before, after in pairwise(on_the_way)):
            breaches, avoided = end.breaches.total() - start.breaches.total(), end.avoided - start.avoided
            yield FeasibleMove(
                mover, kind, nodes, score, traffic[kind], breaches, avoided, end.down_roles - start.down_roles
            )


def move_to(
    partial_plan: PartialPlan, instance: Instance, nodes: tuple[str, ...], forced: bool = False
) -> FeasibleMove | None:
    """Find the one move that takes the instance to these nodes, if it is feasible."""
    hosts, new = partial_plan.state.cluster.nodes, [name for name in nodes if name not in instance.nodes]
    groups, home = {hosts[name].group for name in nodes if name in hosts}, hosts[instance.nodes[0]].group
    if not all(name in hosts and hosts[name].usable for name in new) or len(groups) > 1:
        return None
    if groups != {home} and groups.isdisjoint(other_groups_for(partial_plan, instance)):
        return None
    ways: tuple[MoveKind, ...] = (*kinds_for(instance), "ReplaceBoth" if instance.template == "drbd" else "Move")
    kinds = [kind for kind in ways if stops(kind, instance.nodes, chain(new, repeat(NEW)))[-1] == nodes]
    moves = feasible_moves(partial_plan, instance, kinds=kinds, forced=forced, targets=new)
    return next((move for move in moves if move.nodes == nodes), None)


def admitting_nodes(state: State, instance: Instance, group: str) -> list[str]:
    """List the usable nodes of a group on which its policy and its networks allow the instance."""
    names, target = usable_nodes(state.columns, group), state.cluster.groups[group]
    if not names or networks_lacking(target, instance.networks):
        return []
    checks = policy_checks(state.columns, target.policy, instance, as_column(state.columns, names))
    return [name for at, name in enumerate(names) if not any(check.broken[at, 0] for check in checks)]


def other_groups_for(partial_plan: PartialPlan, instance: Instance) -> dict[str, list[str]]:
    """Map each group to which the bounds let the instance change to the nodes that admit it there."""
    state = partial_plan.state
    others = (group for group in partial_plan.bounds.to_groups if group != home_group(state.cluster, instance))
    return {group: names for group in others if (names := admitting_nodes(state, instance, group))}


def changes_of_group(partial_plan: PartialPlan, instance: Instance, order: Order = by_score) -> Iterator[FeasibleMove]:
    """Yield the feasible moves into other groups, group by group. Both halves of a mirror go in the one move."""
    for names in other_groups_for(partial_plan, instance).values():
        yield from feasible_moves(partial_plan, instance, order, WHOLE_MOVES, targets=names)


def _allowing_fewer_replicas(mover: Mover, tolerated: float) -> Mover:
    """Lift the exclusion tags and replica limits where there are fewer replicas than beside the instance now."""
    columns, primary = mover.columns, mover.instance.nodes[0]
    holders = columns.holders
    for tag in exclusion_tags(columns.layout, mover.instance):
        counts = Counter(holder.position for holder in holders.get(tag, ()))
        most = min(tolerated, counts[columns.layout.position[primary]] - 1)
        holders = holders.set(tag, tuple(holder for holder in holders.get(tag, ()) if counts[holder.position] > most))
    full = {rule: rule.reason for rule in mover.restrictions if rule.quota and isinstance(rule.reason, Reason)}
    beside = {reason.tag: len(reason.names) for rule, reason in full.items() if primary in rule.nodes}
    lifted = [
        rule for rule, reason in full.items() if len(reason.names) <= min(tolerated, beside.get(reason.tag, 0) - 1)
    ]
    restrictions = tuple(rule for rule in mover.restrictions if rule not in lifted)
    return replace(mover, columns=replace(columns, holders=holders), restrictions=restrictions)


def _scored(mover: Mover, group: str, kinds: Sequence[MoveKind], targets: Sequence[str]) -> list[ScoredMove]:
    """Score the moves within the limits. A crashed instance arrives on a new primary as a running one."""
    if not has_crashed(mover.instance):
        return scored_moves(mover, group, kinds, targets)
    started = replace(mover, instance=replace(mover.instance, status="running"))
    staying = scored_moves(mover, group, [kind for kind in kinds if kind == "ReplaceSecondary"], targets)
    return staying + scored_moves(started, group, [kind for kind in kinds if kind != "ReplaceSecondary"], targets)


def taking(partial_plan: PartialPlan, feasible: FeasibleMove, purpose: Purpose) -> PartialPlan:
    """Extend the plan by this move."""
    return with_move(partial_plan, move_along(feasible.mover, (feasible.kind,), feasible.nodes), feasible.kind, purpose)


def is_on_down_node(partial_plan: PartialPlan, instance: Instance) -> bool:
    return not all(partial_plan.state.cluster.nodes[name].usable for name in instance.nodes)


def keeping_memory_of_stopped(
    partial_plan: PartialPlan,
    instance: Instance,
    moves: Iterable[FeasibleMove],
    kinds: Sequence[MoveKind] | None = None,
) -> Iterator[FeasibleMove]:
    """Drop the forced moves that take a stopped instance's memory, if another of those `kinds` would do."""

    def squeezes(move: FeasibleMove) -> bool:
        return bool(squeezed_by(move.mover, move.nodes[0]))

    @cache
    def has_other_way(down_roles: int) -> bool:
        ways = feasible_moves(partial_plan, instance, kinds=kinds, forced=True)
        return any(way.down_roles <= down_roles and not squeezes(way) for way in ways)

    return (move for move in moves if not move.is_rescue or not squeezes(move) or not has_other_way(move.down_roles))


def why_infeasible(
    partial_plan: PartialPlan,
    instance: Instance,
    mirror_kinds: Sequence[MoveKind],
    excluded: Container[str] = (),
    strict: bool = False,
    group: str | None = None,
) -> Stuck | None:
    """Say why an instance cannot move to its `group`'s nodes, but for the `excluded`. None if the limits would let it.

    For DRBD, this is the reason of the first of `mirror_kinds` that fails. With `strict`, no binding rule yields.
    """
    own_kinds = kinds_for(instance) or kinds_open_to(partial_plan, instance)
    if not own_kinds:
        return Stuck(instance, "immovable")
    state, group = partial_plan.state, group or home_group(partial_plan.state.cluster, instance)
    mover = mover_for(state, instance, partial_plan.options)
    if strict:
        mover = replace(mover, restrictions=binding_as_closed(mover.restrictions), strict=True)
    targets = [
        name for name in usable_nodes(state.columns, group) if name not in excluded and name not in instance.nodes
    ]
    kinds = mirror_kinds if instance.template == "drbd" else own_kinds
    failures = (best_move(mover, group, targets, (kind,)).swap().value_or(None) for kind in kinds)
    return next(filter(None, failures), None)


def binding_as_closed(restrictions: Iterable[Restriction]) -> tuple[Restriction, ...]:
    """Close the nodes of each binding restriction, even of one that would yield to a forced move."""
    return tuple(replace(rule, closed=rule.closed or rule.is_binding) for rule in restrictions)


class Conflicts(NamedTuple):
    """What is wrong with having an instance on some nodes. The counters go by rule."""

    breaches: Counter[object]
    closed: Counter[object]
    avoided: int
    down_roles: int


def _conflicts(partial_plan: PartialPlan, restrictions: Sequence[Restriction], nodes: tuple[str, ...]) -> Conflicts:
    roles: list[tuple[Role, str]] = list(zip(ROLES, nodes, strict=False))
    met = [rule for role, node in roles for rule in restrictions if node in rule.nodes and role in rule.roles]
    as_column = [not partial_plan.state.cluster.nodes[node].usable for node in nodes]
    return Conflicts(
        breaches=Counter(_rule_of(rule) for rule in met if rule.is_binding),
        closed=Counter(_rule_of(rule) for rule in met if rule.closed),
        avoided=sum(rule.steers and not rule.closed for rule in met),
        # The primary counts twice.
        down_roles=sum(as_column) + as_column[0],
    )


def _rule_of(restriction: Restriction) -> object:
    reason = restriction.reason
    return (reason.key, reason.tag) if isinstance(reason, Reason) else reason


def _is_no_worse(start: Conflicts, stop: Conflicts, may_yield: bool) -> bool:
    """Whether no rule is more broken. A role may trade places with another that breaks the same rule."""
    newly_closed = stop.closed - start.closed
    if newly_closed.keys() - stop.breaches.keys():
        return False
    worse = stop.breaches - start.breaches
    return not worse or (may_yield and worse.keys().isdisjoint(newly_closed))
