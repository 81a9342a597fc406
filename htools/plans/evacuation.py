"""Taking instances off some nodes, and why one cannot leave. `roll` and `vacate` both do this."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import islice
from typing import TypeAlias

from msgspec import Struct
from pyrsistent import pmap
from returns.curry import partial
from returns.result import Result

from htools.allocator.moves.evacuate import move_to_best_group, targets_for
from htools.allocator.moves.every import ScoredMove, kinds_for
from htools.allocator.moves.routes import NEW, MoveKind, stops
from htools.allocator.moves.single import best_move, mover_for
from htools.kernel.columns import usable_nodes
from htools.kernel.limits import migration_check
from htools.kernel.state import State
from htools.kernel.trial import down
from htools.model.cluster import Cluster, Group, home_group
from htools.model.instance import Instance, largest_first
from htools.model.options import narrowed, restrictions_on
from htools.model.outcomes import Move, Stuck
from htools.model.restriction import Restriction, Role, open_nodes
from htools.model.status import doubt_about, may_run_on, why_pinned
from htools.model.values import replace
from htools.plans.feasible import LawfulMove, is_free_to_move, is_on_down_node, kinds_open_to, lawful_moves, taking
from htools.plans.plan import Undone
from htools.plans.preemption import Want, clearings
from htools.plans.repair import EFFORT, MIGRATIONS, MOST_CLEARED, MOST_TARGETS
from htools.plans.search import Draft, Watch, harmless, with_move

# The longer drafts in which an instance has moved, best first.
Way: TypeAlias = Callable[[Draft, Instance], Iterable[Draft]]
# Sorts the moves that are open in a draft, given the traffic of each.
Preference: TypeAlias = Callable[[Draft], Callable[[ScoredMove, int], tuple[float, ...]]]

# Making room is slow, so it is given up when it has failed for so many instances in a row.
MAX_FAILURES = 3


class Evacuation(Struct, frozen=True):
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


def is_in_the_way(cluster: Cluster, nodes: frozenset[str], migrate_only: bool, instance: Instance) -> bool:
    return not nodes.isdisjoint((*may_run_on(cluster, instance), *(() if migrate_only else instance.nodes)))


def remaining(evacuation: Evacuation, draft: Draft) -> list[Instance]:
    """The instances that have yet to leave."""
    cluster = draft.state.cluster
    instances = (cluster.instances[name] for name in evacuation.leaving)
    return list(filter(partial(is_in_the_way, cluster, evacuation.nodes, evacuation.migrate_only), instances))


def least_choice_first(instances: Iterable[Instance]) -> tuple[str, ...]:
    """Their names. A mirrored instance has a single place to go, and a large or tagged one may have few."""
    ordered = sorted(instances, key=lambda vm: (vm.template != "drbd", largest_first(vm), not vm.tags, vm.order))
    return tuple(instance.name for instance in ordered)


def fit_in_sum(state: State, evacuation: Evacuation, instances: Sequence[Instance]) -> bool:
    """Whether the other nodes of their groups have as much memory free as they take."""
    groups = {home_group(state.cluster, instance) for instance in instances}
    others = {name for group in groups for name in usable_nodes(state.columns, group)} - evacuation.nodes
    free_mib = sum(max(0, state.cluster.nodes[name].free_memory_mib) for name in others)
    return not instances or sum(instance.memory_mib for instance in instances) < free_mib


def evacuate(evacuation: Evacuation, start: Draft, watch: Watch = iter) -> Draft:
    """Move all that can leave. The load is spread, unless packing or another order moves more.

    N+1 is kept, unless that keeps an instance back. Checking it after each move is slow, so the first tries do not.
    """

    def count_left(draft: Draft) -> int:
        return len(remaining(evacuation, draft))

    def has_a_choice(instance: Instance) -> bool:
        return bool(kinds_open_to(start, instance)) and not (evacuation.temporary and instance.template == "drbd")

    checked, instances = _closed(evacuation, start), start.state.cluster.instances
    unchecked = replace(checked, exposure=pmap())
    as_listed = replace(evacuation, leaving=tuple(sorted(evacuation.leaving, key=lambda name: instances[name].order)))
    best = _attempt(evacuation, _evenly, unchecked, watch)
    for again, preference in [(evacuation, _tightly), *[(as_listed, _evenly)] * (not evacuation.optional)]:
        if any(map(has_a_choice, remaining(evacuation, best))):
            best = min(best, _attempt(again, preference, unchecked, watch), key=count_left)
    if not harmless(start, best):
        best = min(_attempt(evacuation, _evenly, checked, watch), best, key=count_left)
    return replace(best, options=start.options)


def why_left(evacuation: Evacuation, draft: Draft, instance: Instance) -> Undone:
    """Why `instance` cannot leave, once `draft` has moved all that can."""
    state, group = draft.state, home_group(draft.state.cluster, instance)
    if not kinds_for(instance) and not doubt_about(state.cluster, instance):
        return Undone("stuck", group=group, stuck=Stuck(instance, "immovable"))
    on_its_primary = instance.nodes[0] in evacuation.nodes
    if (on_its_primary and why_pinned(state.cluster, instance)) or not is_free_to_move(draft, instance):
        return Undone("fixed", group=group, stuck=Stuck(instance, "immovable"))
    closed = _closed(evacuation, draft)
    mover = mover_for(state, instance, closed.options)
    targets = [name for name in targets_for(evacuation.nodes, state, instance) if name not in instance.nodes]
    kinds: tuple[MoveKind, ...] = ("m",)
    if instance.template == "drbd":
        kinds = ("r",) if not on_its_primary else ("rf",) if instance.nodes[1] in evacuation.nodes else ("f", "rf")
    outcomes = [best_move(mover, group, targets, (kind,)) for kind in kinds]
    if _other_groups(evacuation, closed, instance):
        outcomes = [_change_of_group(evacuation, closed, instance)]
    stuck = next(filter(None, (outcome.swap().value_or(None) for outcome in outcomes)), None)
    return Undone("stuck" if stuck else "side-effects", group=group, stuck=stuck or Stuck(instance, "nodes"))


def _closed(evacuation: Evacuation, draft: Draft) -> Draft:
    reason = "going down in this wave" if evacuation.temporary else "being vacated"
    return replace(draft, options=narrowed(draft.options, Restriction(evacuation.nodes, reason, binds=False)))


def _attempt(evacuation: Evacuation, preference: Preference, start: Draft, watch: Watch) -> Draft:
    """One pass for each way to leave. Migrations take seconds and resyncs may take hours, so migrations come first."""

    def by(*kinds: MoveKind, forced: bool = False) -> Way:
        return partial(_by_a_move, evacuation, preference, kinds, forced)

    def passed(way: Way, due: Iterable[Instance], max_failures: int | None = None) -> Draft:
        return reduce(lambda _, latest: latest, watch(_in_turn(draft, way, list(due), max_failures)), draft)

    def primaries() -> list[Instance]:
        return [instance for instance in remaining(evacuation, draft) if instance.nodes[0] in evacuation.nodes]

    def mirrors() -> list[Instance]:
        left = () if evacuation.migrate_only else remaining(evacuation, draft)
        return [instance for instance in left if not evacuation.nodes.isdisjoint(instance.nodes[1:])]

    def urgent(instances: Iterable[Instance]) -> list[Instance]:
        return [] if evacuation.temporary else list(filter(partial(is_on_down_node, draft), instances))

    def movable(instances: Iterable[Instance]) -> list[Instance]:
        return [instance for instance in instances if kinds_open_to(draft, instance)]

    def is_worth_a_copy(instance: Instance) -> bool:
        migrations = lawful_moves(start, instance, _evenly(start), MIGRATIONS)
        return instance.template == "drbd" and not (evacuation.optional and any(migrations))

    draft, migrate = start, by(*MIGRATIONS)
    draft = passed(migrate, primaries())
    # A replica may have had to wait for another to leave a rack.
    draft = passed(migrate, (instance for instance in primaries() if instance.tags))
    # Half an evacuation is of no use to a reboot.
    if not evacuation.optional and (not evacuation.temporary or fit_in_sum(draft.state, evacuation, primaries())):
        draft = passed(partial(_after_making_room, "primary", MIGRATIONS, migrate), movable(primaries()), MAX_FAILURES)
    draft = passed(by(*MIGRATIONS, forced=True), urgent(primaries()))
    draft = passed(by("rf"), filter(is_worth_a_copy, primaries()))
    draft = passed(by("rf", forced=True), urgent(primaries()))
    draft = passed(by("r"), mirrors())
    copy_after_room = partial(_after_making_room, "secondary", draft.bounds.kinds, by("r"))
    draft = passed(copy_after_room, movable(mirrors()), MAX_FAILURES)
    draft = passed(by("r", forced=True), urgent(mirrors()))
    return passed(partial(_into_another_group, evacuation), remaining(evacuation, draft))


def _in_turn(draft: Draft, way: Way, instances: Iterable[Instance], max_failures: int | None = None) -> Iterator[Draft]:
    """Give each instance one turn to move, and yield the draft after each that does."""
    failures = 0
    for instance in instances:
        proposed = islice(way(draft, draft.state.cluster.instances[instance.name]), MOST_TARGETS)
        if longer := next(filter(None, map(partial(harmless, draft), proposed)), None):
            draft, failures = longer, 0
            yield draft
        elif (failures := failures + 1) == max_failures:
            return


def _evenly(_: Draft) -> Callable[[ScoredMove, int], tuple[float, ...]]:
    return lambda move, traffic_mib: (traffic_mib, move.score)


def _tightly(draft: Draft) -> Callable[[ScoredMove, int], tuple[float, ...]]:
    """The fullest node that will do, which fits more than spreading does."""
    free = draft.state.columns.free[draft.state.columns.rows.memory].tolist()
    position = draft.state.columns.layout.position
    return lambda move, traffic_mib: (traffic_mib, free[position[move.nodes[0]]], move.score)


def _by_a_move(
    evacuation: Evacuation,
    preference: Preference,
    kinds: Sequence[MoveKind],
    forced: bool,
    draft: Draft,
    instance: Instance,
) -> Iterator[Draft]:
    """A way, given its first four arguments. A move with a drawback waits for all those that have none."""

    def drawbacks(lawful: LawfulMove) -> tuple[int, int]:
        return evacuation.temporary and _is_one_way(lawful), max(0, lawful.shunned)

    flawed = []
    for lawful in lawful_moves(draft, instance, preference(draft), kinds, forced):
        if any(drawbacks(lawful)):
            flawed.append(lawful)
        else:
            yield taking(draft, lawful, "leave")
    yield from (taking(draft, lawful, "leave") for lawful in sorted(flawed, key=drawbacks))


def _is_one_way(lawful: LawfulMove) -> bool:
    """There is no way back from a move that repairs a violation, or that the migration tags allow one way only."""
    columns, home = lawful.mover.columns, lawful.mover.instance.nodes[:1]
    return lawful.breaches < 0 or (
        bool(columns.layout.scheme.migration)
        and bool(migration_check(columns, down(columns, lawful.nodes[:1]), down(columns, home)).broken.any())
    )


def _after_making_room(
    role: Role, kinds: Sequence[MoveKind], way: Way, draft: Draft, instance: Instance
) -> Iterator[Draft]:
    """`way`, once others have made moves of those `kinds` to leave room for the instance in that role."""
    state, to_its_mirror = draft.state, role == "primary" and instance.template == "drbd"
    hosts = usable_nodes(state.columns, home_group(state.cluster, instance))
    targets = [name for name in hosts if (name in instance.nodes[1:] if to_its_mirror else name not in instance.nodes)]
    wants = [
        Want(instance, name, role)
        for name in open_nodes(restrictions_on(draft.options, state, instance), role, targets)
    ]
    bounded = replace(draft, bounds=replace(draft.bounds, kinds=tuple(kinds)))
    tries = (found for count in range(MOST_CLEARED) for found in clearings(bounded, wants, count + 1, frozenset()))
    for _, cleared in filter(None, islice(tries, EFFORT)):
        yield from way(replace(cleared, bounds=draft.bounds), instance)


def _other_groups(evacuation: Evacuation, draft: Draft, instance: Instance) -> list[Group]:
    """Those that it may change to. That takes a new primary, and for DRBD disks that can be copied."""
    if not evacuation.to_groups or {"m", "rf"}.isdisjoint(kinds_open_to(draft, instance)):
        return []
    return [group for group in evacuation.to_groups if group.name != home_group(draft.state.cluster, instance)]


def _change_of_group(evacuation: Evacuation, draft: Draft, instance: Instance) -> Result[Move, Stuck]:
    return move_to_best_group(_other_groups(evacuation, draft, instance), draft.options, draft.state, instance)


def _into_another_group(evacuation: Evacuation, draft: Draft, instance: Instance) -> Iterator[Draft]:
    """A way. Its route is longer than any kind of move, so each step is a move, and the last has the warnings."""
    if not _other_groups(evacuation, draft, instance):
        return
    if not (whole := _change_of_group(evacuation, draft, instance).value_or(None)):
        return
    for number, step in enumerate(whole.steps, 1):
        now = draft.state.cluster.instances[instance.name]
        kind: MoveKind = "r" if step.action == "replace-secondary" else "m" if step.node else "f"
        move = Move(now, whole.group, stops(kind, now.nodes, iter([step.node or NEW]))[-1], (step,))
        last = replace(whole, instance=now, steps=(step,))
        draft = with_move(draft, last if number == len(whole.steps) else move, kind, "leave")
    yield draft
