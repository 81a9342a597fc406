"""The one evacuation: taking instances off some nodes, and saying why one cannot leave."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeAlias

from msgspec import Struct
from pyrsistent import pmap
from returns.curry import partial
from returns.result import Result

from htools.allocator.answer import Allocator
from htools.allocator.moves.evacuate import move_to_best_group
from htools.allocator.moves.n1 import unsurvivable, without_failover_to
from htools.allocator.moves.routes import NEW, MoveKind, kinds_for, stops
from htools.kernel.columns import usable_nodes
from htools.kernel.limits import migration_check
from htools.kernel.state import State
from htools.kernel.trial import down
from htools.model.cluster import Cluster, Group, home_group, instances_in
from htools.model.instance import Instance, largest_first
from htools.model.options import narrowed, restrictions_on
from htools.model.outcomes import Move, Stuck
from htools.model.refusals import Loss
from htools.model.restriction import Restriction, Role, open_nodes
from htools.model.status import may_run, may_run_on, why_location_unknown, why_pinned
from htools.model.values import replace
from htools.plans.feasible import (
    MIGRATIONS,
    FeasibleMove,
    Order,
    feasible_moves,
    is_free_to_move,
    is_on_down_node,
    kinds_open_to,
    taking,
    why_infeasible,
)
from htools.plans.plan import (
    Bounds,
    PartialPlan,
    Plan,
    Undone,
    Watch,
    empty_plan,
    finished,
    first_keeping_n1,
    keeps_n1,
    unwatched,
    with_move,
)
from htools.plans.preemption import RoomNeed, cheapest_preemptions

# Yields the longer plans in which an instance has moved, best first.
Way: TypeAlias = Callable[[PartialPlan, Instance], Iterable[PartialPlan]]
# Sorts the moves that are open to a plan.
Preference: TypeAlias = Callable[[PartialPlan], Order]

# Making room is slow, so it is given up when it has failed for so many instances in a row.
MAX_FAILURES = 3
# The moves of one instance that N+1 may refuse.
MAX_REFUSALS = 3


class Evacuation(Struct, frozen=True):
    """Which instances are to leave which nodes, and how."""

    nodes: frozenset[str]
    # The instances that are to leave, in the order in which they choose.
    leaving: tuple[str, ...]
    # Mirrors and stopped instances stay.
    migrate_only: bool = False
    # The groups that take in what cannot stay in its own.
    to_groups: tuple[Group, ...] = ()
    # The instances are to come back, so nothing is forced, and a move that cannot be undone comes last.
    temporary: bool = False
    # Not worth moving a bystander for, nor copying the disks of an instance that could migrate if it were alone.
    optional: bool = False
    # The nodes will be switched off, so the rest should be N+1 without them.
    going_down: bool = False


def evacuation_plan(allocator: Allocator, bounds: Bounds, evacuation: Evacuation, watch: Watch = unwatched) -> Plan:
    """Plan to empty the nodes. Each of the plan's `undone` is an instance that is stuck."""
    first = empty_plan(allocator.state, allocator.options, bounds)
    last = evacuate(evacuation, first, watch)
    stuck = [why_left(evacuation, last, instance) for instance in remaining(evacuation, last)]
    return finished(first, last, stuck, success=not stuck)


def losses_without(nodes: frozenset[str], state: State) -> list[Loss]:
    """List the first way in which each group is not N+1 while `nodes` are away."""
    columns = without_failover_to(state.columns, nodes)
    return [loss for group in columns.layout.members for loss in islice(unsurvivable(columns, [group]), 1)]


def _is_in_the_way(cluster: Cluster, nodes: frozenset[str], migrate_only: bool, instance: Instance) -> bool:
    return not nodes.isdisjoint((*may_run_on(cluster, instance), *(() if migrate_only else instance.nodes)))


def instances_on(cluster: Cluster, nodes: frozenset[str], migrate_only: bool) -> list[Instance]:
    """List the instances that keep `nodes` from being empty; or, with `migrate_only`, from going down."""
    return [vm for vm in instances_in(cluster) if _is_in_the_way(cluster, nodes, migrate_only, vm)]


def running_on(state: State, nodes: Iterable[str], staying: Container[str] = ()) -> list[Instance]:
    hosted = (instance for node in nodes for instance in state.columns.primaries[state.columns.layout.position[node]])
    return [instance for instance in hosted if may_run(instance) and instance.name not in staying]


def remaining(evacuation: Evacuation, partial_plan: PartialPlan) -> list[Instance]:
    """List the instances that have yet to leave."""
    cluster = partial_plan.state.cluster
    instances = (cluster.instances[name] for name in evacuation.leaving)
    return list(filter(partial(_is_in_the_way, cluster, evacuation.nodes, evacuation.migrate_only), instances))


def least_choice_first(instances: Iterable[Instance]) -> tuple[str, ...]:
    """Order the names. A mirrored instance has a single place to go, and a large or tagged one may have few."""
    ordered = sorted(instances, key=lambda vm: (vm.template != "drbd", largest_first(vm), not vm.tags, vm.order))
    return tuple(instance.name for instance in ordered)


def fit_in_sum(state: State, evacuation: Evacuation, instances: Sequence[Instance]) -> bool:
    """Whether the other nodes of their groups have as much memory free as they take."""
    groups = {home_group(state.cluster, instance) for instance in instances}
    others = {name for group in groups for name in usable_nodes(state.columns, group)} - evacuation.nodes
    free_mib = sum(max(0, state.cluster.nodes[name].free_memory_mib) for name in others)
    return not instances or sum(instance.memory_mib for instance in instances) < free_mib


def evacuate(evacuation: Evacuation, start: PartialPlan, watch: Watch) -> PartialPlan:
    """Move all that can leave. The load is spread, unless packing or another order moves more.

    N+1 is kept, unless that keeps an instance back. Checking it after each move is slow, so the first tries do not.
    """

    def count_left(partial_plan: PartialPlan) -> int:
        return len(remaining(evacuation, partial_plan))

    def has_a_choice(instance: Instance) -> bool:
        return bool(kinds_open_to(start, instance)) and not (evacuation.temporary and instance.template == "drbd")

    checked, instances = _closed(evacuation, start), start.state.cluster.instances
    unchecked = replace(checked, exposure=pmap())
    as_listed = replace(evacuation, leaving=tuple(sorted(evacuation.leaving, key=lambda name: instances[name].order)))
    best = _attempt(evacuation, _evenly, unchecked, watch)
    for again, preference in [(evacuation, _tightly), *[(as_listed, _evenly)] * (not evacuation.optional)]:
        if any(map(has_a_choice, remaining(evacuation, best))):
            best = min(best, _attempt(again, preference, unchecked, watch), key=count_left)
    if not keeps_n1(start, best):
        best = min(_attempt(evacuation, _evenly, checked, watch), best, key=count_left)
    return replace(best, options=start.options)


def why_left(evacuation: Evacuation, partial_plan: PartialPlan, instance: Instance) -> Undone:
    """Say why `instance` cannot leave, once `partial_plan` has moved all that can."""
    state, group = partial_plan.state, home_group(partial_plan.state.cluster, instance)
    if not kinds_for(instance) and not why_location_unknown(state.cluster, instance):
        return Undone("stuck", group=group, stuck=Stuck(instance, "immovable"))
    on_its_primary = instance.nodes[0] in evacuation.nodes
    if (on_its_primary and why_pinned(state.cluster, instance)) or not is_free_to_move(partial_plan, instance):
        return Undone("fixed", group=group, stuck=Stuck(instance, "immovable"))
    closed = _closed(evacuation, partial_plan)
    kinds: list[MoveKind] = ["ReplaceAndFailover" if on_its_primary else "ReplaceSecondary"]
    if evacuation.nodes.isdisjoint(instance.nodes[1:]) and on_its_primary:
        kinds.insert(0, "Failover")
    if _other_groups(evacuation, closed, instance):
        stuck = _change_of_group(evacuation, closed, instance).swap().value_or(None)
    else:
        stuck = why_infeasible(closed, instance, kinds, evacuation.nodes)
    return Undone("stuck" if stuck else "side-effects", group=group, stuck=stuck or Stuck(instance, "nodes"))


def _closed(evacuation: Evacuation, partial_plan: PartialPlan) -> PartialPlan:
    reason = "going down in this wave" if evacuation.temporary else "being vacated"
    return replace(
        partial_plan, options=narrowed(partial_plan.options, Restriction(evacuation.nodes, reason, binds=False))
    )


def _attempt(evacuation: Evacuation, preference: Preference, start: PartialPlan, watch: Watch) -> PartialPlan:
    """Make one pass for each way to leave. Migrations come first: they take seconds, and resyncs may take hours."""

    def by(*kinds: MoveKind, forced: bool = False) -> Way:
        return partial(_by_a_move, evacuation, preference, kinds, forced)

    def passed(way: Way, due: Iterable[Instance], max_failures: int | None = None) -> PartialPlan:
        return _one_pass(partial_plan, way, list(due), max_failures, watch)

    def primaries() -> list[Instance]:
        return [instance for instance in remaining(evacuation, partial_plan) if instance.nodes[0] in evacuation.nodes]

    def mirrors() -> list[Instance]:
        left = () if evacuation.migrate_only else remaining(evacuation, partial_plan)
        return [instance for instance in left if not evacuation.nodes.isdisjoint(instance.nodes[1:])]

    def urgent(instances: Iterable[Instance]) -> list[Instance]:
        return [] if evacuation.temporary else list(filter(partial(is_on_down_node, partial_plan), instances))

    def movable(instances: Iterable[Instance]) -> list[Instance]:
        return [instance for instance in instances if kinds_open_to(partial_plan, instance)]

    def is_worth_a_copy(instance: Instance) -> bool:
        migrations = feasible_moves(start, instance, _evenly(start), MIGRATIONS)
        return instance.template == "drbd" and not (evacuation.optional and any(migrations))

    partial_plan, migrate = start, by(*MIGRATIONS)
    partial_plan = passed(migrate, primaries())
    # A replica may have had to wait for another to leave a rack.
    partial_plan = passed(migrate, (instance for instance in primaries() if instance.tags))
    # Half an evacuation is of no use to a reboot.
    if not evacuation.optional and (
        not evacuation.temporary or fit_in_sum(partial_plan.state, evacuation, primaries())
    ):
        partial_plan = passed(
            partial(_after_making_room, "primary", MIGRATIONS, migrate), movable(primaries()), MAX_FAILURES
        )
    partial_plan = passed(by(*MIGRATIONS, forced=True), urgent(primaries()))
    partial_plan = passed(by("ReplaceAndFailover"), filter(is_worth_a_copy, primaries()))
    partial_plan = passed(by("ReplaceAndFailover", forced=True), urgent(primaries()))
    partial_plan = passed(by("ReplaceSecondary"), mirrors())
    copy_after_room = partial(_after_making_room, "secondary", partial_plan.bounds.kinds, by("ReplaceSecondary"))
    partial_plan = passed(copy_after_room, movable(mirrors()), MAX_FAILURES)
    partial_plan = passed(by("ReplaceSecondary", forced=True), urgent(mirrors()))
    return passed(partial(_into_another_group, evacuation), remaining(evacuation, partial_plan))


def _one_pass(
    partial_plan: PartialPlan, way: Way, instances: Iterable[Instance], max_failures: int | None, watch: Watch
) -> PartialPlan:
    """Try to move each instance once, until `max_failures` in a row have not."""
    failures = 0
    for instance in instances:
        proposed = islice(way(partial_plan, partial_plan.state.cluster.instances[instance.name]), MAX_REFUSALS)
        if longer := first_keeping_n1(partial_plan, proposed):
            partial_plan, failures = longer, 0
            watch(partial_plan)
        elif (failures := failures + 1) == max_failures:
            break
    return partial_plan


def _evenly(_: PartialPlan) -> Order:
    return lambda move, traffic_mib: (traffic_mib, move.score)


def _tightly(partial_plan: PartialPlan) -> Order:
    """The fullest node that will do, which fits more than spreading does."""
    free = partial_plan.state.columns.free[partial_plan.state.columns.rows.memory].tolist()
    position = partial_plan.state.columns.layout.position
    return lambda move, traffic_mib: (traffic_mib, free[position[move.nodes[0]]], move.score)


def _by_a_move(
    evacuation: Evacuation,
    preference: Preference,
    kinds: Sequence[MoveKind],
    forced: bool,
    partial_plan: PartialPlan,
    instance: Instance,
) -> Iterator[PartialPlan]:
    """Propose single moves of those `kinds`. A move with a drawback comes after all those that have none."""

    def drawbacks(feasible: FeasibleMove) -> tuple[int, int]:
        return evacuation.temporary and _is_one_way(feasible), max(0, feasible.avoided)

    deferred = []
    for feasible in feasible_moves(partial_plan, instance, preference(partial_plan), kinds, forced):
        if any(drawbacks(feasible)):
            deferred.append(feasible)
        else:
            yield taking(partial_plan, feasible, "leave")
    yield from (taking(partial_plan, feasible, "leave") for feasible in sorted(deferred, key=drawbacks))


def _is_one_way(feasible: FeasibleMove) -> bool:
    """Whether a move cannot be undone: it repairs a violation, or the migration tags allow it one way only."""
    columns, home = feasible.mover.columns, feasible.mover.instance.nodes[:1]
    return feasible.breaches < 0 or (
        bool(columns.layout.scheme.migration)
        and bool(migration_check(columns, down(columns, feasible.nodes[:1]), down(columns, home)).broken.any())
    )


def _after_making_room(
    role: Role, kinds: Sequence[MoveKind], way: Way, partial_plan: PartialPlan, instance: Instance
) -> Iterator[PartialPlan]:
    """Try `way` once others have made moves of those `kinds` to leave room for the instance in that role."""
    state, to_its_mirror = partial_plan.state, role == "primary" and instance.template == "drbd"
    hosts = usable_nodes(state.columns, home_group(state.cluster, instance))
    targets = [name for name in hosts if (name in instance.nodes[1:] if to_its_mirror else name not in instance.nodes)]
    needs = [
        RoomNeed(instance, name, role)
        for name in open_nodes(restrictions_on(partial_plan.options, state, instance), role, targets)
    ]
    bounded = replace(partial_plan, bounds=replace(partial_plan.bounds, kinds=tuple(kinds)))
    for _, cleared in cheapest_preemptions(bounded, needs):
        yield from way(replace(cleared, bounds=partial_plan.bounds), instance)


def _other_groups(evacuation: Evacuation, partial_plan: PartialPlan, instance: Instance) -> list[Group]:
    """List the groups that it may change to. That takes a new primary, and for DRBD disks that can be copied."""
    if not evacuation.to_groups or {"FailoverToAny", "ReplaceAndFailover"}.isdisjoint(
        kinds_open_to(partial_plan, instance)
    ):
        return []
    return [group for group in evacuation.to_groups if group.name != home_group(partial_plan.state.cluster, instance)]


def _change_of_group(evacuation: Evacuation, partial_plan: PartialPlan, instance: Instance) -> Result[Move, Stuck]:
    return move_to_best_group(
        _other_groups(evacuation, partial_plan, instance), partial_plan.options, partial_plan.state, instance
    )


def _into_another_group(evacuation: Evacuation, partial_plan: PartialPlan, instance: Instance) -> Iterator[PartialPlan]:
    """Propose a change of group. No kind of move is that long, so each step is a move, the last with the warnings."""
    if not _other_groups(evacuation, partial_plan, instance):
        return
    if not (whole := _change_of_group(evacuation, partial_plan, instance).value_or(None)):
        return
    for number, step in enumerate(whole.steps, 1):
        now = partial_plan.state.cluster.instances[instance.name]
        kind: MoveKind = (
            "ReplaceSecondary" if step.action == "replace-secondary" else "FailoverToAny" if step.node else "Failover"
        )
        move = Move(now, whole.group, stops(kind, now.nodes, iter([step.node or NEW]))[-1], (step,))
        last = replace(whole, instance=now, steps=(step,))
        partial_plan = with_move(partial_plan, last if number == len(whole.steps) else move, kind, "leave")
    yield partial_plan
