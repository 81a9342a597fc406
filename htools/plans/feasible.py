"""The moves that a plan may make: within the limits, and with no rule more broken after any of their steps."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

from htools.allocator.moves.routes import (
    MoveKind,
    Mover,
    ScoredMove,
    actions_of,
    kinds_for,
    mirror_allows,
    move_along,
    mover_for,
    scored_moves,
    squeezed_by,
    stops,
)
from htools.kernel.columns import usable_nodes
from htools.kernel.rows import Rows, by_shape
from htools.model.cluster import home_group
from htools.model.instance import Instance
from htools.model.outcomes import traffic_mib
from htools.model.restriction import ROLES, Reason, Restriction, Role
from htools.model.status import has_crashed, is_cut_off, may_replace_secondary, why_pinned
from htools.model.values import replace
from htools.plans.plan import PartialPlan, Purpose, with_move, within_budget

# Nothing is copied from a dead primary, and an instance that had to be restarted is spared a migration on top.
OFF_A_DEAD_NODE: tuple[MoveKind, ...] = ("FailoverToAny", "Failover", "FailoverAndReplace")


class FeasibleMove(NamedTuple):
    mover: Mover
    kind: MoveKind
    nodes: tuple[str, ...]
    score: float
    traffic_mib: int
    # By how much each count rises: binding restrictions broken, avoided ones met, and roles on nodes that are down.
    breaches: int
    shunned: int
    stranded: int


def is_free_to_move(partial_plan: PartialPlan, instance: Instance) -> bool:
    """Whether its state and the bounds allow any move, if only to a new secondary."""
    cluster = partial_plan.state.cluster
    in_one_group = cluster.nodes[instance.nodes[0]].group == cluster.nodes[instance.nodes[-1]].group
    is_loose = not why_pinned(cluster, instance) or may_replace_secondary(cluster, instance)
    return is_loose and instance.name not in partial_plan.bounds.fixed and in_one_group


def kinds_open_to(partial_plan: PartialPlan, instance: Instance) -> list[MoveKind]:
    """Those that its storage, its state, its mirror, the bounds and what is left of the budget allow."""
    kinds = (
        [kind for kind in kinds_for(instance) if kind in partial_plan.bounds.kinds]
        if is_free_to_move(partial_plan, instance)
        else []
    )
    if is_cut_off(partial_plan.state.cluster, instance):
        kinds = [kind for kind in kinds if kind in OFF_A_DEAD_NODE]
    elif instance.name in partial_plan.restarted or why_pinned(partial_plan.state.cluster, instance):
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
    return {kind: traffic_mib(instance, actions_of(kind)) for kind in kinds_for(instance)}


def feasible_moves(
    partial_plan: PartialPlan,
    instance: Instance,
    order: Callable[[ScoredMove, int], Any],
    kinds: Sequence[MoveKind] | None = None,
    forced: bool = False,
) -> Iterator[FeasibleMove]:
    """Lazily, by `order` of each move and its traffic. Only if `forced` does anything yield off a down node."""
    state, kinds = (
        partial_plan.state,
        [kind for kind in kinds_open_to(partial_plan, instance) if kinds is None or kind in kinds],
    )
    if not kinds:
        return
    group, traffic = home_group(state.cluster, instance), traffic_by_kind(partial_plan, instance)
    mover = replace(mover_for(state, instance, partial_plan.options), strict=not forced)
    footing_on = cache(lambda nodes: _footing(partial_plan, mover.restrictions, nodes))
    start = footing_on(instance.nodes)
    scored = _scored(mover, group, kinds, usable_nodes(state.columns, group))
    for kind, nodes, score in sorted(scored, key=lambda each: order(each, traffic[each.kind])):
        end = footing_on(nodes)
        may_yield = forced and end.stranded < start.stranded
        new = (node for node in nodes if node not in instance.nodes)
        footings = map(footing_on, stops(kind, instance.nodes, new) if mover.restrictions else ())
        if all(_is_no_worse(before, after, may_yield) for before, after in pairwise(footings)):
            breaches, shunned = end.breaches.total() - start.breaches.total(), end.shunned - start.shunned
            yield FeasibleMove(
                mover, kind, nodes, score, traffic[kind], breaches, shunned, end.stranded - start.stranded
            )


def _scored(mover: Mover, group: str, kinds: Sequence[MoveKind], targets: Sequence[str]) -> list[ScoredMove]:
    """Score the moves within the limits. A crashed instance arrives on a new primary as a running one."""
    if not has_crashed(mover.instance):
        return scored_moves(mover, group, kinds, targets)
    started = replace(mover, instance=replace(mover.instance, status="running"))
    staying = scored_moves(mover, group, [kind for kind in kinds if kind == "ReplaceSecondary"], targets)
    return staying + scored_moves(started, group, [kind for kind in kinds if kind != "ReplaceSecondary"], targets)


def taking(partial_plan: PartialPlan, feasible: FeasibleMove, purpose: Purpose) -> PartialPlan:
    return with_move(partial_plan, move_along(feasible.mover, (feasible.kind,), feasible.nodes), feasible.kind, purpose)


def is_on_down_node(partial_plan: PartialPlan, instance: Instance) -> bool:
    return not all(partial_plan.state.cluster.nodes[name].usable for name in instance.nodes)


class Footing(NamedTuple):
    """How an instance stands on some nodes. The counters go by rule."""

    breaches: Counter[object]
    closed: Counter[object]
    shunned: int
    stranded: int


def _footing(partial_plan: PartialPlan, restrictions: Sequence[Restriction], nodes: tuple[str, ...]) -> Footing:
    roles: list[tuple[Role, str]] = list(zip(ROLES, nodes, strict=False))
    met = [each for role, node in roles for each in restrictions if node in each.nodes and role in each.roles]
    down = [not partial_plan.state.cluster.nodes[node].usable for node in nodes]
    return Footing(
        breaches=Counter(_rule_of(each) for each in met if each.is_binding),
        closed=Counter(_rule_of(each) for each in met if each.closed),
        shunned=sum(each.steers and not each.closed for each in met),
        # The primary counts twice.
        stranded=sum(down) + down[0],
    )


def _rule_of(restriction: Restriction) -> object:
    reason = restriction.reason
    return (reason.key, reason.tag) if isinstance(reason, Reason) else reason


def _is_no_worse(start: Footing, stop: Footing, may_yield: bool) -> bool:
    """A role may trade places with another that breaks the same rule. What yields is what is not closed."""
    newly_closed = stop.closed - start.closed
    if newly_closed.keys() - stop.breaches.keys():
        return False
    worse = stop.breaches - start.breaches
    return not worse or (may_yield and worse.keys().isdisjoint(newly_closed))


MIGRATIONS: tuple[MoveKind, ...] = ("FailoverToAny", "Failover")


def sparing_the_stopped(
    partial_plan: PartialPlan,
    instance: Instance,
    moves: Iterable[FeasibleMove],
    kinds: Sequence[MoveKind] | None = None,
) -> Iterator[FeasibleMove]:
    """`moves`, less those that take such memory while the instance has another way of those `kinds` off a down node."""

    def squeezes(move: FeasibleMove) -> bool:
        return bool(squeezed_by(move.mover, move.nodes[0]))

    @cache
    def has_other_way(stranded: int) -> bool:
        ways = feasible_moves(partial_plan, instance, lambda move, _: move.score, kinds, forced=True)
        return any(way.stranded <= stranded and not squeezes(way) for way in ways)

    return (move for move in moves if move.stranded >= 0 or not squeezes(move) or not has_other_way(move.stranded))
