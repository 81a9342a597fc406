"""The goal of `repair`: no violation that moves can remove, by moving the fewest instances."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple, TypeAlias

from pyrsistent import pmap
from returns.curry import partial
from toolz import concat, groupby, unique

from htools.allocator.answer import Allocator
from htools.allocator.moves.routes import MoveKind, kinds_for, mirror_allows
from htools.check.findings import (
    Inspection,
    findings_in,
    is_within,
    stranded_finding,
    unsurvivable_failures,
    violations_on_nodes,
)
from htools.kernel.bounds.capacity import could_ever_hold
from htools.kernel.columns import usable_nodes
from htools.kernel.n1.redundancy import stranded
from htools.kernel.state import State
from htools.kernel.tags import exclusion_tags
from htools.model.cluster import home_group, in_order
from htools.model.instance import Instance, largest_first
from htools.model.options import restrictions_on
from htools.model.outcomes import Stuck
from htools.model.restriction import ROLES, open_nodes
from htools.model.status import bad_mirrors, primary_is_down, should_run
from htools.model.values import replace
from htools.model.violation import Violation
from htools.plans.feasible import (
    MIGRATIONS,
    FeasibleMove,
    binding_as_closed,
    by_score,
    changes_of_group,
    feasible_moves,
    is_free_to_move,
    keeping_memory_of_stopped,
    kinds_open_to,
    taking,
    why_infeasible,
)
from htools.plans.plan import (
    Bounds,
    MakesWay,
    PartialPlan,
    Plan,
    Proposal,
    Undone,
    Watch,
    accepted_step,
    empty_plan,
    finished,
    first_accepted_step,
    instances_moved,
    last_step,
    search,
    unwatched,
    within_budget,
    without_budget,
)
from htools.plans.preemption import RoomNeed, cheapest_preemptions, failover_needs
from htools.plans.repair_search import (
    groups_to_repair,
    may_be_n1,
    offline_violation,
    on_offline_nodes,
    shortest_repair,
    spread_replicas,
    violations_in,
)

# For one violation: the instances that are tried, and the targets for each kind of move.
MAX_CANDIDATES, MAX_TARGETS = 24, 3
# The best scores of one kind of move, among which those targets are chosen.
MAX_SCANNED = 40
# Each try at an unsurvivable failure is a simulation, so a group is given up after so many have failed.
MAX_FAILURES_TRIED = 6
# Up to so many instances leave offline nodes with a check of N+1 after each move.
MAX_RESCUED_SINGLY = 60


Key: TypeAlias = tuple[object, ...]

# A group's unsurvivable failures count as one, since a move that helps with one may shift the trouble to another.
UNSURVIVABLE: Key = ("n+1",)
N1_KINDS = ("n+1", "lone-node", "stranded")


class Task(NamedTuple):
    """A violation to repair, by these `kinds` of move, or else by any."""

    violation: Violation
    kinds: tuple[MoveKind, ...] | None = None
    # It is done once the instance has a primary that is up.
    is_restart: bool = False


# The tasks that found no move at an earlier step.
Failed: TypeAlias = frozenset[Task]


def repair_plan(
    allocator: Allocator, bounds: Bounds, more: Iterable[Inspection] = (), watch: Watch = unwatched
) -> Plan:
    """Plan the repair. `more` is as for `findings_in`: no move repairs what they find, but the plan names it."""
    first = empty_plan(allocator.state, allocator.options, bounds)
    rescued = _rescued_at_once(replace(first, bounds=replace(bounds, to_groups=())), watch)
    last, failed = _repaired((rescued, frozenset()), watch)
    last, beyond_repair = shortest_repair(replace(first, bounds=last.bounds), last, watch)
    if bounds.to_groups and any(groups_to_repair(last)):
        last, failed = _repaired((replace(last, bounds=bounds), frozenset()), watch)
        last, beyond_repair = shortest_repair(first, last, watch)
    last, _ = last_step(spread_replicas, (last, None), watch)
    unbounded = without_budget(last)
    out_of_budget = unbounded.bounds != bounds and (
        _repaired((unbounded, failed), unwatched)[0].moves != last.moves
        or any(search(spread_replicas, (unbounded, None)))
    )
    after, offline = replace(allocator, state=last.state), _offline_violations(last)
    # Where an instance stays on an offline node, its bad mirror is given as the cause.
    reported = {violation.instances for violation in offline}
    others = (
        violation
        for violation in findings_in(after)
        if violation.kind != "offline" and not violation.is_intended and is_within(last.state, first.groups, violation)
        if violation.kind != "mirror" or violation.instances not in reported
    )
    undone = [_why_left(last, violation, out_of_budget, beyond_repair) for violation in (*offline, *others)]
    undone += (Undone("not-a-placement", violation) for inspect in more for violation in inspect(after))
    return finished(first, last, undone, success=not undone)


def _rescued_at_once(start: PartialPlan, watch: Watch) -> PartialPlan:
    """Take many instances off offline nodes, and judge N+1 only afterwards: each time would take quadratic time."""
    offline, plan = _offline_violations(start), replace(start, exposure=pmap())
    for task in _rescues(start, offline) if len(offline) > MAX_RESCUED_SINGLY else ():
        nodes = plan.state.cluster.instances[task.violation.instances[0]].nodes
        if not set(task.violation.nodes).isdisjoint(nodes[:1] if task.kinds or task.is_restart else nodes):
            watch(plan := first_accepted_step(plan, _repairs(plan, task)) or plan)
    return accepted_step(start, plan) or start


def _repaired(start: Proposal[Failed], watch: Watch) -> Proposal[Failed]:
    """Repair the violations; then save single instances from failures that stay unsurvivable, which may open ways."""
    kept = start
    for step in search(_repair_one, start, watch):
        purpose = step[0].moves[-1].purpose
        is_for_n1 = isinstance(purpose, MakesWay) or (isinstance(purpose, Violation) and purpose.kind == "n+1")
        # Last moves that bring a failure only nearer to being survivable repair nothing, and are left out.
        if not is_for_n1 or _failures(step[0]) < _failures(kept[0]):
            kept = step
    saved = last_step(_save_stranded, kept, watch)
    return kept if len(saved[0].moves) == len(kept[0].moves) else _repaired(saved, watch)


def _failures(partial_plan: PartialPlan) -> int:
    return sum(exposure.failures for exposure in partial_plan.exposure.values())


def _repair_one(partial_plan: PartialPlan, failed: Failed) -> Iterator[Proposal[Failed]]:
    return _proposals(partial_plan, failed, chain(_urgent_tasks(partial_plan), _n1_tasks(partial_plan)))


def _save_stranded(partial_plan: PartialPlan, failed: Failed) -> Iterator[Proposal[Failed]]:
    columns, nodes = partial_plan.state.columns, partial_plan.state.cluster.nodes
    by_group = (
        islice(
            (instance for instance in stranded(columns, group) if not nodes[instance.nodes[0]].offline),
            MAX_FAILURES_TRIED,
        )
        for group in _repairable_groups(partial_plan)
    )
    return _proposals(
        partial_plan, failed, (Task(stranded_finding(columns, instance)) for instance in concat(by_group))
    )


def _proposals(partial_plan: PartialPlan, failed: Failed, tasks: Iterable[Task]) -> Iterator[Proposal[Failed]]:
    """Propose moves task by task. A task that has failed once waits until all others have been tried."""
    if not within_budget(partial_plan, 1, 0):
        return
    waiting = []
    for task in tasks:
        if task in failed:
            waiting.append(task)
        else:
            yield from ((longer, failed) for longer in _repairs(partial_plan, task))
            failed |= {task}
    for task in waiting:
        yield from ((longer, failed) for longer in _repairs(partial_plan, task))


def _offline_violations(partial_plan: PartialPlan) -> list[Violation]:
    """List a violation for each instance on an offline node: those that should be running first, then the largest."""
    affected = on_offline_nodes(partial_plan, *partial_plan.groups)
    offline = {node.name for node in partial_plan.state.cluster.nodes.itervalues() if node.offline}
    # A mirrored instance has only one place to fail over to, so it chooses first.
    affected.sort(key=lambda instance: (not should_run(instance), instance.template != "drbd", largest_first(instance)))
    return [offline_violation(instance, offline) for instance in affected]


def _group_of(state: State, violation: Violation) -> str | None:
    return state.cluster.nodes[violation.nodes[0]].group if violation.nodes else None


def _candidates(partial_plan: PartialPlan, violation: Violation) -> list[Instance]:
    """List the instances whose move could lessen a violation."""
    instances = partial_plan.state.cluster.instances
    named = [instances[name] for name in violation.instances]
    if named and violation.kind != "n+1":
        return named
    # A failover may fail for need of room on the secondary.
    nodes = {*violation.nodes, *(node for instance in named for node in instance.nodes)}
    residents = (instance for instance in in_order(instances) if not nodes.isdisjoint(instance.nodes))
    return [*named, *sorted(residents, key=lambda instance: (instance.nodes[0] not in nodes, largest_first(instance)))]


def _rescues(partial_plan: PartialPlan, offline: Sequence[Violation]) -> Iterator[Task]:
    """Order the tasks for offline nodes: what should be running first, and failovers before resyncs of hours."""
    affected = {violation: partial_plan.state.cluster.instances[violation.instances[0]] for violation in offline}
    lost = [violation for violation in offline if affected[violation].nodes[0] in violation.nodes]
    down = [violation for violation in lost if should_run(affected[violation])]
    yield from (Task(violation, MIGRATIONS) for violation in down)
    yield from (Task(violation, is_restart=True) for violation in down)
    yield from (Task(violation, MIGRATIONS) for violation in lost if not should_run(affected[violation]))
    yield from map(Task, offline)


def _urgent_tasks(partial_plan: PartialPlan) -> Iterator[Task]:
    """List all tasks but N+1."""
    state = partial_plan.state
    yield from _rescues(partial_plan, _offline_violations(partial_plan))
    for violation in bad_mirrors(state.cluster):
        mirror = state.cluster.instances[violation.instances[0]].mirror
        # Any other bad half needs only to be reconnected, which copies far less.
        if mirror and mirror.secondary == "failed" and _group_of(state, violation) in partial_plan.groups:
            yield Task(violation, ("ReplaceSecondary",))
    yield from map(Task, violations_in(partial_plan, state, partial_plan.groups))


def _n1_tasks(partial_plan: PartialPlan) -> Iterator[Task]:
    for group in _repairable_groups(partial_plan):
        yield from map(Task, islice(unsurvivable_failures(partial_plan.state.columns, group), MAX_FAILURES_TRIED))


def _repairable_groups(partial_plan: PartialPlan) -> Iterator[str]:
    """Yield the groups that are not N+1, but could be."""
    failing = (group for group in partial_plan.groups if any(partial_plan.exposure.get(group, ())))
    return (group for group in failing if may_be_n1(partial_plan, group))


def _repairs(partial_plan: PartialPlan, task: Task) -> Iterator[PartialPlan]:
    """Yield the ways to lessen a violation: by one move; after making room; in another group; and by force."""
    violation, rows = task.violation, partial_plan.state.columns.rows
    movable = (instance for instance in _candidates(partial_plan, violation) if kinds_open_to(partial_plan, instance))
    unlike = unique(movable, key=lambda instance: (rows.shape_of(instance), instance.tags, instance.nodes))
    instances = list(islice(unlike, MAX_CANDIDATES))
    direct = _by_one_move(partial_plan, task, instances, forced=False)
    yield from direct
    is_urgent = violation.kind == "offline"
    yield from (replace(longer, may_worsen_n1=True) for longer in direct if is_urgent)
    if not task.kinds:
        yield from (
            replace(longer, may_worsen_n1=is_urgent) for longer in _after_making_room(partial_plan, task, instances)
        )
    if partial_plan.bounds.to_groups and not task.kinds:
        yield from _by_one_move(partial_plan, task, instances, forced=False, out_of_group=True)
    if is_urgent and not task.kinds:
        yield from (
            replace(longer, may_worsen_n1=True) for longer in _by_one_move(partial_plan, task, instances, forced=True)
        )


def _by_one_move(
    partial_plan: PartialPlan, task: Task, instances: Sequence[Instance], forced: bool, out_of_group: bool = False
) -> list[PartialPlan]:
    """Rank single moves: those that repair the most; then those of instances that have moved; then the cheapest."""
    violation, moved = task.violation, instances_moved(partial_plan.moves)
    gain_of, ranked = _gain_measure(partial_plan, violation, instances, forced), []
    for instance in instances:
        kinds = (kind for kind in kinds_open_to(partial_plan, instance) if not task.kinds or kind in task.kinds)
        within = (feasible_moves(partial_plan, instance, by_score, [kind], forced) for kind in kinds)
        by_kind = [changes_of_group(partial_plan, instance)] if out_of_group else within
        spared = (keeping_memory_of_stopped(partial_plan, instance, moves, task.kinds) for moves in by_kind)
        helpful = concat(islice(filter(partial(_may_help, violation), moves), MAX_SCANNED) for moves in spared)
        by_effect = groupby(lambda move: (move.kind, move.breaches, move.avoided, move.down_roles), helpful)
        for feasible in concat(alike[:MAX_TARGETS] for alike in by_effect.values()):
            after = taking(partial_plan, feasible, violation)
            if (gain := gain_of(after)) is not None:
                gain -= feasible.breaches + feasible.down_roles * (violation.kind == "offline")
                cost = instance.name not in moved, feasible.avoided > 0, feasible.traffic_mib, feasible.score
                ranked.append((-round(gain, 6), cost, after))
    return [after for *_, after in sorted(ranked, key=lambda entry: entry[:2])]


def _may_help(violation: Violation, feasible: FeasibleMove) -> bool:
    if violation.kind == "offline":
        return feasible.is_rescue
    return feasible.breaches < 0 if _is_of_a_rule(violation) else True


def _is_of_a_rule(violation: Violation) -> bool:
    return bool(violation.instances and violation.reason)


def _after_making_room(partial_plan: PartialPlan, task: Task, instances: Sequence[Instance]) -> Iterator[PartialPlan]:
    violation = task.violation
    needs = list(_room_needs(partial_plan, violation, instances))
    gain_of = _gain_measure(partial_plan, violation, (), False)
    spared = frozenset(violation.nodes if violation.kind == "n+1" else ())
    for need, cleared in islice(cheapest_preemptions(partial_plan, needs, spared), MAX_CANDIDATES):
        if not need.failover_target:
            yield from _by_one_move(cleared, task, [need.instance], forced=False)
        elif gain_of(cleared):
            yield cleared


def _room_needs(partial_plan: PartialPlan, violation: Violation, instances: Sequence[Instance]) -> Iterator[RoomNeed]:
    state = partial_plan.state
    if violation.kind in N1_KINDS:
        largest = min((state.cluster.instances[name] for name in violation.instances), key=largest_first)
        yield from failover_needs(state, largest, violation.nodes[0])
        return
    for instance in instances[:MAX_TARGETS]:
        restrictions = binding_as_closed(restrictions_on(partial_plan.options, state, instance))
        hosts = usable_nodes(state.columns, home_group(state.cluster, instance))
        for role, node in zip(ROLES, instance.nodes, strict=False):
            is_mirror_only = len(instance.nodes) > 1 and primary_is_down(state.cluster, instance)
            if node in violation.nodes and not (is_mirror_only and role == "secondary"):
                targets = [name for name in hosts if not is_mirror_only or name in instance.nodes]
                others = (
                    name for name in open_nodes(restrictions, role, targets) if name not in (node, instance.nodes[0])
                )
                yield from (RoomNeed(instance, name, role) for name in others)


def _gain_measure(
    partial_plan: PartialPlan, violation: Violation, movers: Sequence[Instance], forced: bool
) -> Callable[[PartialPlan], float | None]:
    """Measure what a longer plan repairs, in violations: None if `violation` is no better, or another is worse."""
    layout, in_hand = partial_plan.state.columns.layout, _key(violation)
    tags = {tag for instance in movers for tag in exclusion_tags(layout, instance)}

    def sizes_in(state: State) -> Counter[Key]:
        # N+1 is slow to judge, and counts only where it is the violation in hand.
        group = state.cluster.nodes[violation.nodes[0]].group
        failures = unsurvivable_failures(state.columns, group) if violation.kind in N1_KINDS else ()
        alone = stranded(state.columns, group) if violation.kind == "stranded" else ()
        sizes: Counter[Key] = Counter(("stranded", instance.name) for instance in alone)
        for found in chain(violations_on_nodes(state, tags), failures):
            # A node that has exactly its reserve is short of it.
            sizes[_key(found)] += int(found.size) + (found.kind == "reserve")
        return sizes

    def gain(later: PartialPlan) -> float | None:
        after = sizes_in(later.state)
        repaired, worse = before - after, after - before
        if (worse and not forced) or (in_hand in before and in_hand not in repaired):
            return None
        return sum(amount / before[key] for key, amount in repaired.items()) - len(worse)

    before = sizes_in(partial_plan.state)
    return gain


def _key(violation: Violation) -> Key:
    if violation.kind in ("n+1", "lone-node"):
        return UNSURVIVABLE
    if violation.kind == "stranded":
        return violation.kind, *violation.instances
    return violation.kind, violation.nodes, violation.tag, *(stats.nearest.rule for stats in violation.fail_stats)


def _why_left(
    partial_plan: PartialPlan, violation: Violation, out_of_budget: bool, beyond_repair: Container[str]
) -> Undone:
    """Say why a violation is still there when the plan ends."""
    state, group = partial_plan.state, _group_of(partial_plan.state, violation)
    if group is None or violation.kind == "tag":
        return Undone("not-a-placement", violation)
    if violation.kind == "wrong-node":
        return Undone("fixed", violation, group)
    if stuck := _held_by_its_mirror(partial_plan, violation):
        return Undone("stuck", violation, group, stuck)
    is_lone = len(usable_nodes(state.columns, group)) < 2 or violation.kind == "lone-node"
    if is_lone and violation.kind != "offline":
        return Undone("one-node", violation, group)
    if violation.kind in N1_KINDS and not could_ever_hold(state.columns, [group], (), partial_plan.options):
        return Undone("too-full", violation, group)
    if out_of_budget:
        return Undone("budget", violation, group)
    instances = _candidates(partial_plan, violation)
    free = [instance for instance in instances if is_free_to_move(partial_plan, instance)]
    if not free:
        return Undone("fixed", violation, group)
    if violation.kind in N1_KINDS:
        return Undone("impossible" if group in beyond_repair else "gave-up", violation, group)
    instance = min(free, key=lambda candidate: not kinds_for(candidate))
    kind: MoveKind = "ReplaceAndFailover" if instance.nodes[0] in violation.nodes else "ReplaceSecondary"
    kind = "Failover" if primary_is_down(state.cluster, instance) else kind
    stuck = why_infeasible(partial_plan, instance, [kind], strict=violation.kind != "offline")
    return Undone("stuck" if stuck else "side-effects", violation, group, stuck)


def _held_by_its_mirror(partial_plan: PartialPlan, violation: Violation) -> Stuck | None:
    """Find an instance that its mirror holds back, which no room or budget would help."""
    if violation.kind not in ("mirror", "resync", "offline"):
        return None
    instance = partial_plan.state.cluster.instances[violation.instances[0]]
    first_step: MoveKind = "Failover" if primary_is_down(partial_plan.state.cluster, instance) else "ReplaceSecondary"
    return None if violation.kind == "offline" and mirror_allows(instance, first_step) else Stuck(instance, "mirror")
