"""No violation that moves can mend, by moving the fewest instances."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple, TypeAlias

from returns.curry import partial
from toolz import concat, groupby, unique

from htools.allocator.answer import Allocator
from htools.allocator.moves.routes import MoveKind, Route, best_move, kinds_for, mirror_allows, mover_for
from htools.check.findings import (
    Inspection,
    exceeded_limits,
    findings_in,
    is_within,
    shared_exclusion_tags,
    stranded_finding,
    unsurvivable_failures,
)
from htools.kernel.bounds.capacity import could_ever_hold
from htools.kernel.columns import usable_nodes
from htools.kernel.n1.redundancy import stranded
from htools.kernel.state import State
from htools.kernel.tags import exclusion_tags
from htools.model.cluster import Cluster, home_group, in_order
from htools.model.instance import Instance, largest_first
from htools.model.options import restrictions_on
from htools.model.outcomes import Stuck
from htools.model.restriction import ROLES, open_nodes
from htools.model.rule import violations_of
from htools.model.status import bad_mirrors, is_cut_off, should_run
from htools.model.values import either, replace
from htools.model.violation import Violation
from htools.plans.feasible import (
    MIGRATIONS,
    FeasibleMove,
    feasible_moves,
    is_free_to_move,
    kinds_open_to,
    sparing_the_stopped,
    taking,
)
from htools.plans.plan import (
    Bounds,
    MakesWay,
    MovePlan,
    PartialPlan,
    Undone,
    Watch,
    empty_plan,
    finished,
    pursue,
    search,
    within_budget,
)
from htools.plans.preemption import Want, clearings, targets_for_eviction
from htools.rules.resources import squeezed_hosts

# What a feature finds wrong with nodes, beyond its rules.
Inspect: TypeAlias = Callable[[Cluster], Iterable[Violation]]
Key: TypeAlias = tuple[object, ...]

# A group's fatal failures count as one, since a move that helps with one may shift the trouble to another.
UNSURVIVABLE: Key = ("n+1",)
OF_REDUNDANCY = ("n+1", "stranded")


def on_nodes(inspect: Inspect, state: State, tags: Iterable[str] | None = None) -> Iterator[Violation]:
    return chain(shared_exclusion_tags(state.columns, tags), exceeded_limits(state.columns), inspect(state.cluster))


def relief_from(
    inspect: Inspect, partial_plan: PartialPlan, violation: Violation, movers: Sequence[Instance], forced: bool
) -> Callable[[PartialPlan], float | None]:
    """What a later draft has mended, in whole violations. None if `violation` is no better, or another is worse."""
    layout, in_hand = partial_plan.state.columns.layout, _key(violation)
    tags = {tag for each in movers for tag in exclusion_tags(layout, each)}

    def damage(state: State) -> Counter[Key]:
        # N+1 is slow to judge, and counts only where it is the violation in hand.
        group = state.cluster.nodes[violation.nodes[0]].group
        fatal = unsurvivable_failures(state.columns, group) if violation.kind in OF_REDUNDANCY else ()
        alone = stranded(state.columns, group) if violation.kind == "stranded" else ()
        sizes: Counter[Key] = Counter(("stranded", each.name) for each in alone)
        for each in chain(on_nodes(inspect, state, tags), fatal):
            # A node that has exactly its reserve is short of it.
            sizes[_key(each)] += int(each.size) + (each.kind == "reserve")
        return sizes

    def relief(later: PartialPlan) -> float | None:
        after = damage(later.state)
        mended, worse = before - after, after - before
        if (worse and not forced) or (in_hand in before and in_hand not in mended):
            return None
        return sum(amount / before[key] for key, amount in mended.items()) - len(worse)

    before = damage(partial_plan.state)
    return relief


def _key(violation: Violation) -> Key:
    if violation.kind in ("n+1", "lone-node"):
        return UNSURVIVABLE
    if violation.kind == "stranded":
        return violation.kind, *violation.instances
    return violation.kind, violation.nodes, violation.tag, *(stats.nearest.rule for stats in violation.fail_stats)


# For one violation: the instances that are tried, the targets for each kind of move, and the moves to clear a node.
MAX_SUSPECTS, MAX_TARGETS, MAX_CLEARED = 24, 3, 3
# The residents that may be tried to clear a node for one violation.
EFFORT = 300
# Each try at a fatal failure is a simulation, so a group is given up after so many of them have defied it.
MAX_FATAL_TRIED = 6


class Task(NamedTuple):
    violation: Violation
    kinds: tuple[MoveKind, ...] | None = None


def repaired(inspect: Inspect, first: PartialPlan, watch: Watch) -> PartialPlan:
    """Where a failure stays fatal, single instances may yet be saved from it; and that may open other ways."""
    kept = _mended(inspect, first, watch)
    saved = pursue(kept, partial(_save_stranded, inspect), watch)
    return kept if len(saved.moves) == len(kept.moves) else repaired(inspect, saved, watch)


def _mended(inspect: Inspect, first: PartialPlan, watch: Watch) -> PartialPlan:
    """Moves that only made a fatal failure less so are left out at the end: they would mend nothing."""
    kept = first
    for partial_plan in watch(search(first, partial(mend, inspect))):
        purpose = partial_plan.moves[-1].purpose
        is_for_n1 = isinstance(purpose, MakesWay) or (isinstance(purpose, Violation) and purpose.kind == "n+1")
        if not is_for_n1 or _failures(partial_plan) < _failures(kept):
            kept = partial_plan
    return kept


def _failures(partial_plan: PartialPlan) -> int:
    return sum(exposure.failures for exposure in partial_plan.exposure.values())


def mend(inspect: Inspect, partial_plan: PartialPlan) -> Iterator[PartialPlan]:
    """The goal."""
    return _in_turn(inspect, partial_plan, chain(_urgent_tasks(inspect, partial_plan), _fatal_tasks(partial_plan)))


def _save_stranded(inspect: Inspect, partial_plan: PartialPlan) -> Iterator[PartialPlan]:
    columns, nodes = partial_plan.state.columns, partial_plan.state.cluster.nodes
    each_group = (
        islice((each for each in stranded(columns, group) if not nodes[each.nodes[0]].offline), MAX_FATAL_TRIED)
        for group in _could_be_n1(partial_plan)
    )
    return _in_turn(inspect, partial_plan, (Task(stranded_finding(columns, each)) for each in concat(each_group)))


def _in_turn(inspect: Inspect, partial_plan: PartialPlan, tasks: Iterable[Task]) -> Iterator[PartialPlan]:
    """A task that has failed once waits until all others have had their turn."""
    if not within_budget(partial_plan, 1, 0):
        return
    failed: frozenset[Task] = partial_plan.notes or frozenset()
    waiting = []

    def ways(task: Task) -> Iterator[PartialPlan]:
        return (replace(longer, notes=failed) for longer in mendings(inspect, partial_plan, task))

    for task in tasks:
        if task in failed:
            waiting.append(task)
        else:
            yield from ways(task)
            failed |= {task}
    for task in waiting:
        yield from ways(task)


def on_offline_nodes(partial_plan: PartialPlan) -> list[Violation]:
    """One for each instance that has a copy there: those that should be running first, and then the largest."""
    cluster = partial_plan.state.cluster
    offline = {node.name for node in cluster.nodes.itervalues() if node.offline and node.group in partial_plan.groups}
    hit = [each for each in in_order(cluster.instances) if not offline.isdisjoint(each.nodes)] if offline else []
    # A mirrored instance has only one place to fail over to, so it chooses first.
    hit.sort(key=lambda each: (not should_run(each), each.template != "drbd", largest_first(each)))
    return [
        Violation(kind="offline", nodes=tuple(name for name in each.nodes if name in offline), instances=(each.name,))
        for each in hit
    ]


def group_of(state: State, violation: Violation) -> str | None:
    return state.cluster.nodes[violation.nodes[0]].group if violation.nodes else None


def suspects(partial_plan: PartialPlan, violation: Violation) -> list[Instance]:
    """The instances whose move could lessen it."""
    instances = partial_plan.state.cluster.instances
    named = [instances[name] for name in violation.instances]
    if named and violation.kind != "n+1":
        return named
    # A failover may fail for want of room on the secondary.
    nodes = {*violation.nodes, *(node for each in named for node in each.nodes)}
    residents = (each for each in in_order(instances) if not nodes.isdisjoint(each.nodes))
    return [*named, *sorted(residents, key=lambda each: (each.nodes[0] not in nodes, largest_first(each)))]


def _urgent_tasks(inspect: Inspect, partial_plan: PartialPlan) -> Iterator[Task]:
    """What should be running gets the room first. Failovers take seconds, so they precede resyncs of hours."""
    state, offline = partial_plan.state, on_offline_nodes(partial_plan)
    hit = {violation: state.cluster.instances[violation.instances[0]] for violation in offline}
    lost = [violation for violation in offline if hit[violation].nodes[0] in violation.nodes]
    down = [violation for violation in lost if should_run(hit[violation])]
    yield from (Task(violation, MIGRATIONS) for violation in down)
    yield from map(Task, down)
    yield from (Task(violation, MIGRATIONS) for violation in lost if not should_run(hit[violation]))
    yield from (Task(violation) for violation in offline if violation not in down)
    for violation in bad_mirrors(state.cluster):
        mirror = state.cluster.instances[violation.instances[0]].mirror
        # Any other bad half needs only to be reconnected, which copies far less.
        if mirror and mirror.secondary == "failed" and group_of(state, violation) in partial_plan.groups:
            yield Task(violation, ("ReplaceSecondary",))
    broken = (violation for rule in partial_plan.options.rules for violation in violations_of(rule, state))
    for violation in chain(broken, on_nodes(inspect, state)):
        if any(state.cluster.nodes[node].group in partial_plan.groups for node in violation.nodes):
            yield Task(violation)


def _fatal_tasks(partial_plan: PartialPlan) -> Iterator[Task]:
    for group in _could_be_n1(partial_plan):
        yield from map(Task, islice(unsurvivable_failures(partial_plan.state.columns, group), MAX_FATAL_TRIED))


def _could_be_n1(partial_plan: PartialPlan) -> Iterator[str]:
    """The groups that are not, and have the room in total."""
    failing = (group for group in partial_plan.groups if any(partial_plan.exposure.get(group, ())))
    return (
        group for group in failing if could_ever_hold(partial_plan.state.columns, [group], (), partial_plan.options)
    )


def mendings(inspect: Inspect, partial_plan: PartialPlan, task: Task) -> Iterator[PartialPlan]:
    """The ways to lessen one violation: by one move; after clearing a node; and, off an offline node, by force."""
    violation, rows = task.violation, partial_plan.state.columns.rows
    movable = (each for each in suspects(partial_plan, violation) if kinds_open_to(partial_plan, each))
    unlike = unique(movable, key=lambda each: (rows.shape_of(each), each.tags, each.nodes))
    instances = list(islice(unlike, MAX_SUSPECTS))
    direct = _by_one_move(inspect, partial_plan, task, instances, forced=False)
    yield from direct
    is_urgent = violation.kind == "offline"
    yield from (replace(each, urgent=True) for each in direct if is_urgent)
    if not task.kinds:
        yield from (replace(each, urgent=is_urgent) for each in _after_clearing(inspect, partial_plan, task, instances))
    if is_urgent and not task.kinds:
        yield from (
            replace(each, urgent=True) for each in _by_one_move(inspect, partial_plan, task, instances, forced=True)
        )


def _by_one_move(
    inspect: Inspect, partial_plan: PartialPlan, task: Task, instances: Sequence[Instance], forced: bool
) -> list[PartialPlan]:
    """Those that mend the most first; then those of instances that have moved already; then the cheapest."""
    violation, moved = task.violation, {each.move.instance.name for each in partial_plan.moves}
    relief_in, ranked = relief_from(inspect, partial_plan, violation, instances, forced), []
    for instance in instances:
        moves = feasible_moves(partial_plan, instance, lambda move, _: move.score, task.kinds, forced)
        helpful = filter(partial(_may_help, violation), sparing_the_stopped(partial_plan, instance, moves, task.kinds))
        by_effect = groupby(lambda each: (each.kind, each.breaches, each.shunned, each.stranded), helpful)
        for feasible in concat(alike[:MAX_TARGETS] for alike in by_effect.values()):
            after = taking(partial_plan, feasible, violation)
            if (relief := relief_in(after)) is not None:
                relief -= feasible.breaches + feasible.stranded * (violation.kind == "offline")
                cost = instance.name not in moved, feasible.shunned > 0, feasible.traffic_mib, feasible.score
                ranked.append((-round(relief, 6), cost, after))
    return [after for *_, after in sorted(ranked, key=lambda each: each[:2])]


def _may_help(violation: Violation, feasible: FeasibleMove) -> bool:
    if violation.kind == "offline":
        return feasible.stranded < 0
    return feasible.breaches < 0 if _is_of_a_rule(violation) else True


def _is_of_a_rule(violation: Violation) -> bool:
    return bool(violation.instances and violation.reason)


def _after_clearing(
    inspect: Inspect, partial_plan: PartialPlan, task: Task, instances: Sequence[Instance]
) -> Iterator[PartialPlan]:
    violation = task.violation
    wants, relief_in = (
        list(_wants(partial_plan, violation, instances)),
        relief_from(inspect, partial_plan, violation, (), False),
    )
    spared = frozenset(violation.nodes if violation.kind == "n+1" else ())
    every = (found for count in range(1, MAX_CLEARED + 1) for found in clearings(partial_plan, wants, count, spared))
    for want, cleared in islice(filter(None, islice(every, EFFORT)), MAX_SUSPECTS):
        if not want.failover_target:
            yield from _by_one_move(inspect, cleared, task, [want.instance], forced=False)
        elif relief_in(cleared):
            yield cleared


def _wants(partial_plan: PartialPlan, violation: Violation, instances: Sequence[Instance]) -> Iterator[Want]:
    state = partial_plan.state
    if violation.kind in OF_REDUNDANCY:
        largest = min((state.cluster.instances[name] for name in violation.instances), key=largest_first)
        yield from targets_for_eviction(state, largest, violation.nodes[0])
        return
    for instance in instances[:MAX_TARGETS]:
        restrictions = [
            replace(each, closed=each.closed or each.is_binding)
            for each in restrictions_on(partial_plan.options, state, instance)
        ]
        hosts = usable_nodes(state.columns, home_group(state.cluster, instance))
        for role, node in zip(ROLES, instance.nodes, strict=False):
            if node in violation.nodes:
                others = (
                    name for name in open_nodes(restrictions, role, hosts) if name not in (node, instance.nodes[0])
                )
                yield from (Want(instance, name, role) for name in others)


def why_left(partial_plan: PartialPlan, violation: Violation, out_of_budget: bool) -> Undone:
    state, group = partial_plan.state, group_of(partial_plan.state, violation)
    if group is None or violation.kind == "tag":
        return Undone("not-a-placement", violation)
    if violation.kind == "wrong-node":
        return Undone("fixed", violation, group)
    if stuck := _held_by_its_mirror(partial_plan, violation):
        return Undone("stuck", violation, group, stuck)
    if len(usable_nodes(state.columns, group)) < 2 and violation.kind != "offline":
        return Undone("one-node", violation, group)
    if violation.kind in OF_REDUNDANCY and not could_ever_hold(state.columns, [group], (), partial_plan.options):
        return Undone("too-full", violation, group)
    if out_of_budget:
        return Undone("budget", violation, group)
    instances = suspects(partial_plan, violation)
    free = [each for each in instances if is_free_to_move(partial_plan, each)]
    if not free:
        return Undone("fixed", violation, group)
    if violation.kind in OF_REDUNDANCY:
        return Undone("gave-up", violation, group)
    stuck = _plainest_move_fails(partial_plan, violation, min(free, key=lambda each: not kinds_for(each)))
    return Undone("stuck" if stuck else "side-effects", violation, group, stuck)


def _held_by_its_mirror(partial_plan: PartialPlan, violation: Violation) -> Stuck | None:
    """No room or budget would help with these."""
    if violation.kind not in ("mirror", "resync", "offline"):
        return None
    instance = partial_plan.state.cluster.instances[violation.instances[0]]
    first_step: MoveKind = "Failover" if is_cut_off(partial_plan.state.cluster, instance) else "ReplaceSecondary"
    return None if violation.kind == "offline" and mirror_allows(instance, first_step) else Stuck(instance, "mirror")


def _plainest_move_fails(partial_plan: PartialPlan, violation: Violation, instance: Instance) -> Stuck | None:
    """Why the plainest move off the violation's nodes fails, if it does."""
    if not kinds_for(instance):
        return Stuck(instance, "immovable")
    state, group = partial_plan.state, home_group(partial_plan.state.cluster, instance)
    mover = mover_for(state, instance, partial_plan.options)
    if violation.kind != "offline":
        binding = tuple(replace(each, closed=each.closed or each.is_binding) for each in mover.restrictions)
        mover = replace(mover, restrictions=binding, strict=True)
    route: Route = ("FailoverToAny",)
    if instance.template == "drbd":
        primary_leaves = instance.nodes[0] in violation.nodes
        route = (
            ("Failover",)
            if is_cut_off(state.cluster, instance)
            else ("ReplaceAndFailover",)
            if primary_leaves
            else ("ReplaceSecondary",)
        )
    targets = [name for name in usable_nodes(state.columns, group) if name not in instance.nodes]
    found = either(best_move(mover, group, targets, route))
    return found if isinstance(found, Stuck) else None


def repair_plan(allocator: Allocator, bounds: Bounds, more: Iterable[Inspection] = (), watch: Watch = iter) -> MovePlan:
    """`more` is as for `findings_in`. No move mends what they find, but the plan names it."""
    first = empty_plan(allocator.state, allocator.options, bounds)
    last = repaired(squeezed_hosts, first, watch)
    unbounded = replace(last, bounds=replace(bounds, max_moves=None, max_traffic_mib=None))
    out_of_budget = unbounded.bounds != bounds and repaired(squeezed_hosts, unbounded, iter).moves != last.moves
    after = replace(allocator, state=last.state)
    placements = [
        each for each in findings_in(after) if each.kind != "offline" and is_within(last.state, first.groups, each)
    ]
    placements = [violation for violation in placements if not violation.is_intended]
    offline = on_offline_nodes(last)
    # Where an instance stays on an offline node, its bad mirror is given as the cause.
    told = {violation.instances for violation in offline}
    placements = [each for each in placements if each.kind != "mirror" or each.instances not in told]
    undone = [why_left(last, each, out_of_budget) for each in (*offline, *placements)]
    undone += (Undone("not-a-placement", each) for inspect in more for each in inspect(after))
    return finished(first, last, undone, success=not undone)
