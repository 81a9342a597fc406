"""The goal of `balance`: even use for each node's size, wherever that is worth its traffic.

A descent chooses the final layout, and then the instances go there directly. Single moves, scored exactly and held to
every rule, come before it for what must leave a node, and after it until none is worth making. Only a group that has
such a move is given a layout, so a second run plans nothing.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce
from itertools import chain, islice, takewhile
from typing import NamedTuple, TypeAlias

from toolz import groupby

from htools.allocator.answer import Allocator
from htools.allocator.moves.routes import STEPS, MoveKind, kinds_for
from htools.kernel.columns import Columns, columns_by_group, usable_nodes
from htools.kernel.descent import Terms, best_layout
from htools.kernel.score import scored_by_size
from htools.model.cluster import home_group
from htools.model.instance import Instance, largest_first
from htools.model.options import restrictions_on
from htools.model.outcomes import traffic_mib
from htools.model.status import primary_is_down
from htools.model.values import replace
from htools.plans.feasible import (
    FeasibleMove,
    by_score,
    feasible_moves,
    is_free_to_move,
    is_on_down_node,
    keeping_memory_of_stopped,
    kinds_open_to,
    move_to,
    taking,
    traffic_by_kind,
)
from htools.plans.gains import (
    GainBound,
    InstanceBatches,
    after_move,
    best_first,
    gain_bounds,
    instance_batches_of,
    instances_in,
    rescues_may_cost_n1,
)
from htools.plans.plan import (
    Bounds,
    Obstacle,
    PartialPlan,
    Plan,
    Proposal,
    Undone,
    Watch,
    accepted_step,
    empty_plan,
    finished,
    group_score,
    last_step,
    search,
    unwatched,
    within_budget,
    without_budget,
)

# What it would have to gain to move all that a full group could hold.
PRICE_OF_A_GROUP = 0.7
# A layout is chosen at this share of the price, so that a small change in the cluster does not call for another.
LAYOUT_DISCOUNT = 0.65
# The descent is restarted this often, divided by the instances that the plan balances; at most once for each.
RESTART_BUDGET = 2500
# What any command costs in time and risk, as if it were traffic.
OVERHEAD_MIB = 512
# Where N+1 refuses move after move, the search ends after so many of an instance's kind, and of a group's.
MAX_OF_A_KIND, MAX_OF_A_GROUP = 3, 120
# So many instances on nodes that are down compete for the next move.
RESCUES_AT_ONCE = 32
# A move that must wait for room is tried so many times.
MAX_PASSES = 5

# Each instance's nodes, in the order in which to move there.
Layout: TypeAlias = Mapping[str, tuple[str, ...]]


class Balancing(NamedTuple):
    # By group, what a MiB of traffic must gain. No move changes it.
    prices: Mapping[str, float]
    measured: bool
    watch: Watch


def balance_plan(allocator: Allocator, bounds: Bounds, watch: Watch = unwatched, measured: bool = False) -> Plan:
    """Plan by the score without its loads, unless the instances' loads are `measured`."""
    state = replace(allocator.state, columns=scored_by_size(allocator.state.columns, measured))
    first = empty_plan(state, allocator.options, bounds)
    balancing = Balancing({group: _price_per_mib(first, group) for group in first.groups}, measured, watch)
    last = reduce(partial(_rescue, balancing), first.groups, first)
    uneven = [group for group in first.groups if _has_move(balancing, last, group)]
    last = _settle(balancing, _reach(balancing, last, _layout(balancing, first, last, uneven)), uneven)
    last = _without_detours(balancing, first, last)

    undone = [Undone(obstacle, group=group) for group in first.groups if (obstacle := _obstacle(last, group))]
    if _has_budget(first) and any(_has_move(balancing, without_budget(last), group) for group in first.groups):
        undone.append(Undone("budget"))
    # The caller chose the budget, so spending it is no failure. Leaving an instance on a node that is down is one.
    return finished(first, last, undone, success=not any(_stranded(last, group) for group in first.groups))


def _price_per_mib(partial_plan: PartialPlan, group: str) -> float:
    """Spread the group's price over the traffic of moving what it holds, scaled up until its memory is full."""
    instances, nodes = instances_in(partial_plan, group), partial_plan.state.cluster.nodes
    memory_mib = sum(nodes[name].total_memory_mib for name in usable_nodes(partial_plan.state.columns, group))
    used_mib = sum(instance.memory_mib for instance in instances)
    mirrored_mib = sum(instance.disk_mib for instance in instances if instance.template == "drbd")
    return PRICE_OF_A_GROUP / max(1, memory_mib) / (1 + mirrored_mib / max(1, used_mib))


def _price_of(per_mib: float, traffic: int, kind: MoveKind) -> float:
    return per_mib * (traffic + OVERHEAD_MIB * len(STEPS[kind]))


def _has_budget(partial_plan: PartialPlan) -> bool:
    return (partial_plan.bounds.max_moves, partial_plan.bounds.max_traffic_mib) != (None, None)


def _stranded(partial_plan: PartialPlan, group: str) -> list[Instance]:
    return [instance for instance in instances_in(partial_plan, group) if is_on_down_node(partial_plan, instance)]


def _rescue(balancing: Balancing, partial_plan: PartialPlan, group: str) -> PartialPlan:
    """Move instances off the nodes that are down: primaries first, and the largest while there is most room."""
    nodes = partial_plan.state.cluster.nodes
    stranded = sorted(_stranded(partial_plan, group), key=lambda it: (nodes[it.nodes[0]].usable, largest_first(it)))
    for at in range(0, len(stranded), RESCUES_AT_ONCE):
        start = partial_plan, _batches(balancing, partial_plan, group, stranded[at : at + RESCUES_AT_ONCE])
        partial_plan, _ = last_step(partial(_best_move, balancing, group, True), start, balancing.watch)
    return partial_plan


def _settle(balancing: Balancing, partial_plan: PartialPlan, groups: Sequence[str]) -> PartialPlan:
    """Make single moves until none is worth its traffic. Rules link groups, so a move in one may free another's."""
    before = partial_plan
    for group in groups:
        start = partial_plan, _batches(balancing, partial_plan, group, instances_in(partial_plan, group))
        partial_plan, _ = last_step(partial(_best_move, balancing, group, False), start, balancing.watch)
    is_settled = len(partial_plan.groups) < 2 or (partial_plan is before and len(groups) == len(partial_plan.groups))
    return partial_plan if is_settled else _settle(balancing, partial_plan, partial_plan.groups)


def _has_move(balancing: Balancing, partial_plan: PartialPlan, group: str) -> bool:
    start = partial_plan, _batches(balancing, partial_plan, group, instances_in(partial_plan, group))
    return any(search(partial(_best_move, balancing, group, False), start))


def _batches(
    balancing: Balancing, partial_plan: PartialPlan, group: str, instances: Iterable[Instance]
) -> InstanceBatches:
    return instance_batches_of(partial_plan, instances, partial(_price_of, balancing.prices[group]))


def _best_move(
    balancing: Balancing, group: str, only_rescues: bool, partial_plan: PartialPlan, batches: InstanceBatches
) -> Iterator[Proposal[InstanceBatches]]:
    """Propose the moves that gain more than their price, by how much more."""

    def is_in_question(bound: GainBound) -> bool:
        return not only_rescues or is_on_down_node(partial_plan, bound.instance)

    def proposal(move: FeasibleMove) -> Proposal[InstanceBatches]:
        after = taking(partial_plan, move, "score")
        return after, after_move(batches, after)

    if within_budget(partial_plan, 1, 0):
        bounds = filter(is_in_question, gain_bounds(partial_plan, group, batches, 0))
        moves_of = partial(_moves_of, partial_plan, balancing.prices[group], group_score(partial_plan.state, group))
        moves = (move for _, move in best_first(bounds, moves_of) if move.is_rescue or not only_rescues)
        yield from rescues_may_cost_n1((move, proposal(move)) for move in islice(moves, MAX_OF_A_GROUP))


def _moves_of(
    partial_plan: PartialPlan, price: float, score: float, instance: Instance, kind: MoveKind
) -> Iterator[tuple[float, FeasibleMove]]:
    forced = _must_force(partial_plan, instance)
    to_beat = score - _price_of(price, traffic_by_kind(partial_plan, instance)[kind], kind)
    moves = feasible_moves(partial_plan, instance, by_score, [kind], forced)
    gaining = takewhile(lambda move: move.score < to_beat, keeping_memory_of_stopped(partial_plan, instance, moves))
    allowed = (move for move in gaining if move.is_rescue or (move.avoided <= 0 and not forced))
    return ((to_beat - move.score, move) for move in islice(allowed, MAX_OF_A_KIND))


def _must_force(partial_plan: PartialPlan, instance: Instance) -> bool:
    """Nothing yields while there is another way off a node that is down."""
    return is_on_down_node(partial_plan, instance) and not any(
        move.is_rescue for move in feasible_moves(partial_plan, instance)
    )


def _layout(balancing: Balancing, first: PartialPlan, now: PartialPlan, groups: Sequence[str]) -> Layout:
    """Choose each group's layout. Their moves come in one order, so that a budget is spent where it gains most."""

    def terms(instance: Instance, price: float) -> Terms:
        restrictions = restrictions_on(now.options, now.state, instance)
        return Terms(
            first.state.cluster.instances[instance.name].nodes,
            _price_of(price, traffic_mib(instance, ["migrate"]), "Failover"),
            _price_of(price, traffic_mib(instance, ["replace-secondary"]), "ReplaceSecondary"),
            [rule for rule in restrictions if rule.closed or rule.is_binding or rule.steers],
        )

    def destinations(group: str, columns: Columns) -> Iterator[tuple[float, float, str, tuple[str, ...]]]:
        # With the group's own columns, a step costs no more in a large cluster than in a small one.
        alone = replace(without_budget(now), state=replace(now.state, columns=columns))
        safe = (instance for instance in instances_in(alone, group) if not is_on_down_node(now, instance))
        batches = [
            batch
            for kinds, alike in groupby(lambda instance: _repeatable(kinds_open_to(alone, instance)), safe).items()
            for batch in instance_batches_of(alone, alike, among=kinds).values()
        ]
        price = LAYOUT_DISCOUNT * balancing.prices[group]
        each = [[terms(instance, price) for instance in batch.instances] for batch in batches]
        found = best_layout(columns, group, batches, each, restarts) if batches else {}
        return ((-to.markup, at / len(found), name, to.nodes) for at, (name, to) in enumerate(found.items()))

    count = sum(len(instances_in(now, group)) for group in groups)
    restarts = min(count, RESTART_BUDGET // max(1, count))
    own = columns_by_group(now.state.cluster, now.state.columns.rows.extras, groups)
    chosen = (destinations(group, scored_by_size(own[group], balancing.measured)) for group in groups)
    return {name: nodes for *_, name, nodes in sorted(chain.from_iterable(chosen))}


def _repeatable(kinds: Sequence[MoveKind]) -> tuple[MoveKind, ...]:
    """Keep kinds of which any sequence has a direct way that is open too: all of DRBD's, or a single one."""
    return tuple(kinds if len(kinds) == 1 or "ReplacePrimary" in kinds else set(kinds) & {"ReplaceSecondary"})


def _reach(balancing: Balancing, partial_plan: PartialPlan, layout: Layout) -> PartialPlan:
    """Move each instance straight to its place, as far as the limits, the rules, N+1 and the budget allow."""
    for _ in range(MAX_PASSES):
        before = partial_plan
        for name, nodes in layout.items():
            if arrived := _arrival(partial_plan, partial_plan.state.cluster.instances[name], nodes):
                balancing.watch(partial_plan := arrived)
        if partial_plan is before:
            break
    return partial_plan


def _arrival(before: PartialPlan, instance: Instance, nodes: tuple[str, ...]) -> PartialPlan | None:
    if nodes == instance.nodes or not within_budget(before, 1, 0):
        return None
    move = move_to(before, instance, nodes)
    if move is None or (move.avoided > 0 and not move.is_rescue):
        return None
    # A move may raise the score to make way for another, but a budget could end the plan between the two.
    if _has_budget(before) and move.score >= group_score(before.state, home_group(before.state.cluster, instance)):
        return None
    return accepted_step(before, taking(before, move, "score"))


def _without_detours(balancing: Balancing, first: PartialPlan, last: PartialPlan) -> PartialPlan:
    """If an instance moves twice, plan again from the start, for the layout that came of it."""
    layout = {planned.move.instance.name: planned.move.nodes for planned in last.moves}
    if len(layout) == len(last.moves):
        return last
    # Off a dead primary there may be no direct way, and that failover must not wait for any copy.
    urgent = (planned for planned in last.moves if primary_is_down(first.state.cluster, planned.move.instance))
    failovers = {planned.move.instance.name: planned.move.nodes for planned in urgent}
    direct = _settle(balancing, _reach(balancing, _reach(balancing, first, failovers), layout), first.groups)
    return min(last, direct, key=partial(_total_cost, balancing))


def _total_cost(balancing: Balancing, partial_plan: PartialPlan) -> float:
    return sum(group_score(partial_plan.state, group) for group in partial_plan.groups) + sum(
        _price_of(LAYOUT_DISCOUNT * balancing.prices[planned.move.group], planned.move.traffic_mib, planned.kind)
        for planned in partial_plan.moves
    )


def _obstacle(partial_plan: PartialPlan, group: str) -> Obstacle | None:
    instances = instances_in(partial_plan, group)
    if not instances:
        return None
    if len(usable_nodes(partial_plan.state.columns, group)) < 2:
        return "one-node"
    return (
        None
        if any(kinds_for(instance) and is_free_to_move(partial_plan, instance) for instance in instances)
        else "fixed"
    )
