"""The one evacuation: taking instances off some nodes, and saying why one cannot leave."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeAlias

from msgspec import Struct
from pyrsistent import pmap
from returns.curry import partial
from toolz import groupby, interleave

from htools.allocator.answer import Allocator
from htools.allocator.moves.evacuate import move_to_best_group
from htools.allocator.moves.n1 import Exposure, exposure_of, exposure_unless_worse, unsurvivable, without_failover_to
from htools.allocator.moves.routes import MoveKind, kinds_for
from htools.kernel.bounds.capacity import could_ever_hold
from htools.kernel.columns import usable_nodes
from htools.kernel.limits import migration_check
from htools.kernel.state import State, without_placed
from htools.kernel.trial import as_column
from htools.model.cluster import Cluster, Group, home_group, instances_in
from htools.model.instance import Instance, largest_first
from htools.model.options import narrowed
from htools.model.outcomes import Stuck
from htools.model.refusals import Loss
from htools.model.restriction import Restriction
from htools.model.status import may_run, may_run_on, why_location_unknown, why_primary_cannot_move
from htools.model.values import replace
from htools.plans.feasible import (
    MIGRATIONS,
    FeasibleMove,
    Order,
    by_traffic,
    changes_of_group,
    feasible_moves,
    is_free_to_move,
    is_on_down_node,
    kinds_open_to,
    taking,
    why_infeasible,
)
from htools.plans.layouts import Wanted, has_places, is_impossible, movable_in, rearranged
from htools.plans.plan import (
    Bounds,
    Obstacle,
    PartialPlan,
    Plan,
    Undone,
    Watch,
    accepted_step,
    empty_plan,
    finished,
    first_accepted_step,
    unwatched,
    with_moves,
    with_new_exposure,
    without_budget,
)

# Yields the longer plans in which an instance has moved, best first.
Way: TypeAlias = Callable[[PartialPlan, Instance], Iterable[PartialPlan]]
# Sorts the moves that are open to a plan.
Preference: TypeAlias = Callable[[PartialPlan], Order]

# The moves of one instance that N+1 may refuse.
MAX_REFUSALS = 3
# A roll may search for room for every node, several times, and so with this share of the usual effort.
BRIEF_EFFORT = 0.06


class Evacuation(Struct, frozen=True):
    """Which instances are to leave which nodes, and how."""

    nodes: frozenset[str]
    # The instances that are to leave, in the order in which they choose.
    leaving: tuple[str, ...]
    # Mirrors and stopped instances stay.
    migrate_only: bool = False
    # The instances are to come back, so nothing is forced, and a move that cannot be undone comes last.
    temporary: bool = False
    # Not worth moving a bystander for, nor copying the disks of an instance that could migrate if it were alone.
    optional: bool = False
    # The nodes will be switched off, so the rest should be N+1 without them.
    going_down: bool = False


def evacuation_plan(allocator: Allocator, bounds: Bounds, evacuation: Evacuation, watch: Watch = unwatched) -> Plan:
    """Plan to empty the nodes. Each of the plan's `undone` is an instance that is stuck."""
    first = empty_plan(allocator.state, allocator.options, bounds)
    last, shortfall = first, None
    hosts = allocator.state.cluster.nodes
    for group in sorted({hosts[name].group for name in evacuation.nodes}):
        leaving = (vm for vm in remaining(evacuation, last) if home_group(last.state.cluster, vm) == group)
        part = replace(evacuation, leaving=tuple(instance.name for instance in leaving))
        last, cause = _evacuated_group(part, group, last, watch)
        shortfall = shortfall or cause
    stuck = [why_left(evacuation, last, instance) for instance in remaining(evacuation, last)]
    return replace(finished(first, last, stuck, success=not stuck), shortfall=shortfall)


def _evacuated_group(
    evacuation: Evacuation, group: str, start: PartialPlan, watch: Watch
) -> tuple[PartialPlan, Obstacle | None]:
    """Keep the greedy plan if it moves all that could leave and the rest is N+1. If not, search, or say why not."""

    def after(moved: PartialPlan) -> PartialPlan:
        return with_new_exposure(start, evacuate(evacuation, with_moves(start, moved.moves[len(start.moves) :]), watch))

    def changing_group(names: Iterable[str]) -> PartialPlan:
        instances, way = (start.state.cluster.instances[name] for name in names), partial(_into_another_group, _evenly)
        return after(_one_pass(_unchecked(evacuation, start), way, instances, watch))

    greedy, strict = after(start), _aiming_at_n1(evacuation, group, start)
    # An instance that has to change group need not move within its own first.
    if away := [step.move.instance.name for step in greedy.moves[len(start.moves) :] if step.kind == "ReplaceBoth"]:
        greedy = min(
            changing_group(away), greedy, key=lambda plan: (len(remaining(evacuation, plan)), plan.traffic_mib)
        )
    lacks_room = _leaves_some(evacuation, greedy)
    is_forced = any(planned.move.overrode for planned in greedy.moves[len(start.moves) :])
    if not lacks_room and not is_forced and _is_within(strict, greedy, group):
        return greedy, None
    cause: Obstacle | None = None
    for aim in [strict, *[_unchecked(evacuation, start)] * lacks_room]:
        wanted = wanted_for(evacuation, aim, group)
        if not _may_fit(evacuation, aim, wanted):
            cause = "too-full"
        elif is_impossible(aim, wanted):
            cause = "impossible"
        elif found := rearranged(aim, wanted, watch=watch):
            return after(found), cause
        else:
            cause = "gave-up"
            whole = changing_group(evacuation.leaving) if start.bounds.to_groups else greedy
            if not _leaves_some(evacuation, whole) and _is_within(strict, whole, group):
                return whole, None
    return greedy, cause if lacks_room or not remaining(evacuation, greedy) else None


def _may_fit(evacuation: Evacuation, aim: PartialPlan, wanted: Wanted) -> bool:
    """Whether the room that is open to the instances would do in total."""
    (group,), columns = wanted.groups, without_placed(aim.state, wanted.placing).columns
    groups = [name for name in dict.fromkeys((group, *aim.bounds.to_groups)) if name in columns.layout.members]
    primaries = [instance for instance in wanted.placing if instance.nodes[0] in evacuation.nodes]
    options = replace(aim.options, check_n1=aim.exposure.get(group) == Exposure())
    has_memory = len(groups) > 1 or fit_in_sum(aim.state, evacuation, primaries)
    return has_memory and could_ever_hold(columns, groups, wanted.placing, options)


def _aiming_at_n1(evacuation: Evacuation, group: str, start: PartialPlan) -> PartialPlan:
    """Close the nodes. If they go down, ask for N+1 without them, unless a mirror stays there."""
    closed, cluster = closed_for(evacuation, start), start.state.cluster
    own = frozenset(name for name in evacuation.nodes if cluster.nodes[name].group == group)
    present = instances_on(cluster, own, migrate_only=False)
    mirrors_stay = evacuation.migrate_only and any(instance.template == "drbd" for instance in present)
    if not evacuation.going_down or mirrors_stay or group not in start.exposure:
        return closed
    # The groups have their turns in order, and a later one still needs its nodes.
    emptied = (name for name in evacuation.nodes if cluster.nodes[name].group < group)
    closed = without_nodes(
        closed, own.union(name for name in emptied if cluster.nodes[name].group in start.bounds.to_groups)
    )
    if not any(allowed := start.exposure[group]):
        return closed
    others = exposure_of(without_placed(closed.state, present).columns, group)
    staying = len(present) > len(wanted_for(evacuation, closed, group).placing)
    return (
        closed if staying else replace(closed, exposure=start.exposure.set(group, Exposure(*map(min, allowed, others))))
    )


def _unchecked(evacuation: Evacuation, start: PartialPlan) -> PartialPlan:
    """Close the nodes, and keep N+1 only in the groups that take instances in from theirs."""
    own = {start.state.cluster.nodes[name].group for name in evacuation.nodes}
    others = {name: start.exposure[name] for name in {*start.bounds.to_groups} - own if name in start.exposure}
    return replace(closed_for(evacuation, start), exposure=pmap(others))


def _leaves_some(evacuation: Evacuation, partial_plan: PartialPlan) -> bool:
    """Whether an instance is left that could leave if there were room."""
    closed = closed_for(evacuation, partial_plan)
    return any(has_places(closed, instance) for instance in remaining(evacuation, partial_plan))


def _is_within(aim: PartialPlan, partial_plan: PartialPlan, group: str) -> bool:
    """Whether the group, and those that may take its instances, are as near N+1 as the `aim` asks."""
    columns = replace(partial_plan.state.columns, hardware=aim.state.columns.hardware)
    groups = {group, *aim.bounds.to_groups}.intersection(aim.exposure)
    return all(exposure_unless_worse(columns, name, aim.exposure[name]) is not None for name in groups)


def without_nodes(partial_plan: PartialPlan, nodes: frozenset[str]) -> PartialPlan:
    """Count on none of these nodes in a failure."""
    state = partial_plan.state
    return replace(partial_plan, state=replace(state, columns=without_failover_to(state.columns, nodes)))


def wanted_for(evacuation: Evacuation, closed: PartialPlan, group: str) -> Wanted:
    """Describe the evacuation to the search. It leaves out the instances that no room would help."""
    nodes, roles = evacuation.nodes, 1 if evacuation.migrate_only else 2
    placing = [instance for instance in remaining(evacuation, closed) if has_places(closed, instance)]
    movable = (vm for vm in movable_in(closed, [group], placing) if nodes.isdisjoint(vm.nodes[:roles]))
    peers = {instance.nodes[-1] for instance in placing} - nodes
    return Wanted(
        groups=[group],
        placing=placing,
        sure_to_move=len(placing),
        bystanders=sorted(movable, key=lambda instance: instance.nodes[0] not in peers),
        purposes={instance.name: "leave" for instance in placing},
    )


def may_leave(partial_plan: PartialPlan, instance: Instance, node: str) -> bool:
    """Whether its storage, its state and the bounds let an instance leave that node of its own."""
    kinds = kinds_open_to(partial_plan, instance)
    return (
        any(kind != "ReplaceSecondary" for kind in kinds) if node == instance.nodes[0] else "ReplaceSecondary" in kinds
    )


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
    """Move all that can leave. The load is spread, unless packing moves more.

    N+1 is kept, unless that keeps an instance back. Checking it after each move is slow, so the first tries do not.
    """

    def count_left(partial_plan: PartialPlan) -> int:
        return len(remaining(evacuation, partial_plan))

    def has_a_choice(instance: Instance) -> bool:
        return bool(kinds_open_to(start, instance)) and not (evacuation.temporary and instance.template == "drbd")

    checked, unchecked = closed_for(evacuation, start), _unchecked(evacuation, start)
    best = _attempt(evacuation, _evenly, unchecked, watch)
    if any(map(has_a_choice, remaining(evacuation, best))):
        best = min(best, _attempt(evacuation, _tightly, unchecked, watch), key=count_left)
    if not accepted_step(start, best):
        best = min(_attempt(evacuation, _evenly, checked, watch), best, key=count_left)
    return replace(best, options=start.options)


def why_left(evacuation: Evacuation, partial_plan: PartialPlan, instance: Instance) -> Undone:
    """Say why `instance` cannot leave, once `partial_plan` has moved all that can."""
    state, group = partial_plan.state, home_group(partial_plan.state.cluster, instance)
    is_local = not kinds_for(instance) and "Move" not in kinds_open_to(without_budget(partial_plan), instance)
    if (
        is_local
        and not why_location_unknown(state.cluster, instance)
        and instance.name not in partial_plan.bounds.may_stop
    ):
        return Undone("stuck", group=group, stuck=Stuck(instance, "immovable"))
    on_its_primary = instance.nodes[0] in evacuation.nodes
    if (on_its_primary and why_primary_cannot_move(state.cluster, instance)) or not is_free_to_move(
        partial_plan, instance
    ):
        return Undone("fixed", group=group, stuck=Stuck(instance, "immovable"))
    closed = closed_for(evacuation, partial_plan)
    kinds: list[MoveKind] = ["ReplaceAndFailover" if on_its_primary else "ReplaceSecondary"]
    if evacuation.nodes.isdisjoint(instance.nodes[1:]) and on_its_primary:
        kinds.insert(0, "Failover")
    unbounded = without_budget(closed)
    if unbounded.bounds != closed.bounds and not remaining(
        alone := replace(evacuation, leaving=(instance.name,)), evacuate(alone, without_budget(partial_plan), unwatched)
    ):
        return Undone("budget", group=group, stuck=Stuck(instance, "nodes"))
    if others := _other_groups(unbounded, instance):
        stuck = move_to_best_group(others, closed.options, state, instance).swap().value_or(None)
    else:
        stuck = why_infeasible(unbounded, instance, kinds, evacuation.nodes)
    return Undone("stuck" if stuck else "side-effects", group=group, stuck=stuck or Stuck(instance, "nodes"))


def closed_for(evacuation: Evacuation, partial_plan: PartialPlan) -> PartialPlan:
    reason = "going down in this wave" if evacuation.temporary else "being vacated"
    return replace(
        partial_plan, options=narrowed(partial_plan.options, Restriction(evacuation.nodes, reason, binds=False))
    )


def _attempt(evacuation: Evacuation, preference: Preference, start: PartialPlan, watch: Watch) -> PartialPlan:
    """Make one pass for each way to leave. Migrations come first: they take seconds, and resyncs may take hours."""

    def by(*kinds: MoveKind, forced: bool = False) -> Way:
        return partial(_by_a_move, evacuation, preference, kinds, forced)

    def passed(way: Way, due: Iterable[Instance]) -> PartialPlan:
        return _one_pass(partial_plan, way, list(due), watch)

    def primaries() -> list[Instance]:
        return [instance for instance in remaining(evacuation, partial_plan) if instance.nodes[0] in evacuation.nodes]

    def mirrors() -> list[Instance]:
        left = () if evacuation.migrate_only else remaining(evacuation, partial_plan)
        return [instance for instance in left if not evacuation.nodes.isdisjoint(instance.nodes[1:])]

    def urgent(instances: Iterable[Instance]) -> list[Instance]:
        return [] if evacuation.temporary else list(filter(partial(is_on_down_node, partial_plan), instances))

    def is_worth_a_copy(instance: Instance) -> bool:
        migrations = feasible_moves(start, instance, _evenly(start), MIGRATIONS)
        return instance.template == "drbd" and not (evacuation.optional and any(migrations))

    partial_plan, migrate = start, by(*MIGRATIONS)
    partial_plan = passed(migrate, primaries())
    # A replica may have had to wait for another to leave a rack.
    partial_plan = passed(migrate, (instance for instance in primaries() if instance.tags))
    # Bystanders migrate before a disk is copied for so short a time. Half an evacuation is of no use to a reboot.
    if evacuation.migrate_only and not evacuation.optional and fit_in_sum(partial_plan.state, evacuation, primaries()):
        partial_plan = _after_making_room(evacuation, partial_plan, watch)
    partial_plan = passed(by(*MIGRATIONS, forced=True), urgent(primaries()))
    partial_plan = passed(by("ReplaceAndFailover"), filter(is_worth_a_copy, primaries()))
    partial_plan = passed(by("ReplaceAndFailover", forced=True), urgent(primaries()))
    partial_plan = passed(by("ReplaceSecondary"), mirrors())
    partial_plan = passed(by("ReplaceSecondary", forced=True), urgent(mirrors()))
    partial_plan = passed(by("Move"), primaries())
    return passed(partial(_into_another_group, preference), remaining(evacuation, partial_plan))


def _one_pass(partial_plan: PartialPlan, way: Way, instances: Iterable[Instance], watch: Watch) -> PartialPlan:
    """Try to move each instance once."""
    for instance in instances:
        proposed = islice(way(partial_plan, partial_plan.state.cluster.instances[instance.name]), MAX_REFUSALS)
        if longer := first_accepted_step(partial_plan, proposed):
            watch(partial_plan := longer)
    return partial_plan


def _evenly(_: PartialPlan) -> Order:
    return by_traffic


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
        and bool(
            migration_check(columns, as_column(columns, feasible.nodes[:1]), as_column(columns, home)).broken.any()
        )
    )


def _after_making_room(evacuation: Evacuation, start: PartialPlan, watch: Watch) -> PartialPlan:
    """Search briefly for migrations alone that take the remaining primaries off the nodes."""
    migrating = replace(start, bounds=replace(start.bounds, kinds=MIGRATIONS, effort=BRIEF_EFFORT))
    if not (left := [vm for vm in remaining(evacuation, start) if has_places(migrating, vm)]):
        return start
    found = rearranged(
        migrating, wanted_for(evacuation, migrating, home_group(start.state.cluster, left[0])), watch=watch
    )
    return replace(found, bounds=start.bounds) if found else start


def _other_groups(partial_plan: PartialPlan, instance: Instance) -> list[Group]:
    """List the groups that it may change to. That takes a new primary, and for DRBD disks that can be copied."""
    cluster, kinds = partial_plan.state.cluster, kinds_open_to(partial_plan, instance)
    names = () if {"FailoverToAny", "ReplaceAndFailover"}.isdisjoint(kinds) else partial_plan.bounds.to_groups
    home = home_group(cluster, instance)
    return [
        cluster.groups[name] for name in names if name != home and name in partial_plan.state.columns.layout.members
    ]


def _into_another_group(preference: Preference, partial_plan: PartialPlan, instance: Instance) -> Iterator[PartialPlan]:
    moves = changes_of_group(partial_plan, instance, preference(partial_plan))
    firsts = groupby(lambda move: partial_plan.state.cluster.nodes[move.nodes[0]].group, moves).values()
    return (taking(partial_plan, move, "leave") for move in interleave(firsts))
