"""No violation that moves can mend, by moving the fewest instances."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from returns.curry import partial
from toolz import concat, groupby, unique

from htools.allocator.moves.routes import MoveKind
from htools.check.violations import fatal_failures, stranded_finding
from htools.kernel.columns import usable_nodes
from htools.kernel.n1.redundancy import stranded
from htools.kernel.state import State
from htools.kernel.totals import could_ever_hold
from htools.model.cluster import home_group, in_order
from htools.model.instance import Instance, largest_first
from htools.model.mirror import bad_mirrors
from htools.model.options import restrictions_on
from htools.model.restriction import ROLES, open_nodes
from htools.model.rule import violations_of
from htools.model.status import should_run
from htools.model.values import replace
from htools.model.violation import Violation
from htools.plans.damage import OF_REDUNDANCY, Inspect, on_nodes, relief_from
from htools.plans.feasible import LawfulMove, kinds_open_to, lawful_moves, taking
from htools.plans.plan import MakesWay
from htools.plans.preemption import Want, clearings, refuges_for
from htools.plans.search import Draft, Watch, pursue, search, within_budget
from htools.plans.stopped import sparing_the_stopped

MIGRATIONS: tuple[MoveKind, ...] = ("m", "f")
# For one violation: the instances that are tried, the targets for each kind of move, and the moves to clear a node.
MOST_SUSPECTS, MOST_TARGETS, MOST_CLEARED = 24, 3, 3
# The residents that may be tried to clear a node for one violation.
EFFORT = 300
# Each try at a fatal failure is a simulation, so a group is given up after so many of them have defied it.
MOST_FATAL_TRIED = 6


class Task(NamedTuple):
    violation: Violation
    kinds: tuple[MoveKind, ...] | None = None


def repaired(inspect: Inspect, first: Draft, watch: Watch) -> Draft:
    """Where a failure stays fatal, single instances may yet be saved from it; and that may open other ways."""
    kept = _mended(inspect, first, watch)
    saved = pursue(kept, partial(_save_stranded, inspect), watch)
    return kept if len(saved.moves) == len(kept.moves) else repaired(inspect, saved, watch)


def _mended(inspect: Inspect, first: Draft, watch: Watch) -> Draft:
    """Moves that only made a fatal failure less so are left out at the end: they would mend nothing."""
    kept = first
    for draft in watch(search(first, partial(mend, inspect))):
        purpose = draft.moves[-1].purpose
        is_for_n1 = isinstance(purpose, MakesWay) or (isinstance(purpose, Violation) and purpose.kind == "n+1")
        if not is_for_n1 or _failures(draft) < _failures(kept):
            kept = draft
    return kept


def _failures(draft: Draft) -> int:
    return sum(exposure.failures for exposure in draft.exposure.values())


def mend(inspect: Inspect, draft: Draft) -> Iterator[Draft]:
    """The goal."""
    return _in_turn(inspect, draft, chain(_urgent_tasks(inspect, draft), _fatal_tasks(draft)))


def _save_stranded(inspect: Inspect, draft: Draft) -> Iterator[Draft]:
    columns, nodes = draft.state.columns, draft.state.cluster.nodes
    each_group = (
        islice((each for each in stranded(columns, group) if not nodes[each.nodes[0]].offline), MOST_FATAL_TRIED)
        for group in _could_be_n1(draft)
    )
    return _in_turn(inspect, draft, (Task(stranded_finding(columns, each)) for each in concat(each_group)))


def _in_turn(inspect: Inspect, draft: Draft, tasks: Iterable[Task]) -> Iterator[Draft]:
    """A task that has failed once waits until all others have had their turn."""
    if not within_budget(draft, 1, 0):
        return
    failed: frozenset[Task] = draft.notes or frozenset()
    waiting = []

    def ways(task: Task) -> Iterator[Draft]:
        return (replace(longer, notes=failed) for longer in mendings(inspect, draft, task))

    for task in tasks:
        if task in failed:
            waiting.append(task)
        else:
            yield from ways(task)
            failed |= {task}
    for task in waiting:
        yield from ways(task)


def on_offline_nodes(draft: Draft) -> list[Violation]:
    """One for each instance that has a copy there: those that should be running first, and then the largest."""
    cluster = draft.state.cluster
    offline = {node.name for node in cluster.nodes.itervalues() if node.offline and node.group in draft.groups}
    hit = [each for each in in_order(cluster.instances) if not offline.isdisjoint(each.nodes)] if offline else []
    # A mirrored instance has only one place to fail over to, so it chooses first.
    hit.sort(key=lambda each: (not should_run(each), each.template != "drbd", largest_first(each)))
    return [
        Violation(kind="offline", nodes=tuple(name for name in each.nodes if name in offline), instances=(each.name,))
        for each in hit
    ]


def group_of(state: State, violation: Violation) -> str | None:
    return state.cluster.nodes[violation.nodes[0]].group if violation.nodes else None


def suspects(draft: Draft, violation: Violation) -> list[Instance]:
    """The instances whose move could lessen it."""
    instances = draft.state.cluster.instances
    named = [instances[name] for name in violation.instances]
    if named and violation.kind != "n+1":
        return named
    # A failover may fail for want of room on the secondary.
    nodes = {*violation.nodes, *(node for each in named for node in each.nodes)}
    residents = (each for each in in_order(instances) if not nodes.isdisjoint(each.nodes))
    return [*named, *sorted(residents, key=lambda each: (each.nodes[0] not in nodes, largest_first(each)))]


def _urgent_tasks(inspect: Inspect, draft: Draft) -> Iterator[Task]:
    """What should be running gets the room first. Failovers take seconds, so they precede resyncs of hours."""
    state, offline = draft.state, on_offline_nodes(draft)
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
        if mirror and mirror.secondary == "failed" and group_of(state, violation) in draft.groups:
            yield Task(violation, ("r",))
    broken = (violation for rule in draft.options.rules for violation in violations_of(rule, state))
    for violation in chain(broken, on_nodes(inspect, state)):
        if any(state.cluster.nodes[node].group in draft.groups for node in violation.nodes):
            yield Task(violation)


def _fatal_tasks(draft: Draft) -> Iterator[Task]:
    for group in _could_be_n1(draft):
        yield from map(Task, islice(fatal_failures(draft.state.columns, group), MOST_FATAL_TRIED))


def _could_be_n1(draft: Draft) -> Iterator[str]:
    """The groups that are not, and have the room in total."""
    failing = (group for group in draft.groups if any(draft.exposure.get(group, ())))
    return (group for group in failing if could_ever_hold(draft.state.columns, [group], (), draft.options))


def mendings(inspect: Inspect, draft: Draft, task: Task) -> Iterator[Draft]:
    """The ways to lessen one violation: by one move; after clearing a node; and, off an offline node, by force."""
    violation, rows = task.violation, draft.state.columns.rows
    movable = (each for each in suspects(draft, violation) if kinds_open_to(draft, each))
    unlike = unique(movable, key=lambda each: (rows.shape_of(each), each.tags, each.nodes))
    instances = list(islice(unlike, MOST_SUSPECTS))
    direct = _by_one_move(inspect, draft, task, instances, forced=False)
    yield from direct
    is_urgent = violation.kind == "offline"
    yield from (replace(each, urgent=True) for each in direct if is_urgent)
    if not task.kinds:
        yield from (replace(each, urgent=is_urgent) for each in _after_clearing(inspect, draft, task, instances))
    if is_urgent and not task.kinds:
        yield from (replace(each, urgent=True) for each in _by_one_move(inspect, draft, task, instances, forced=True))


def _by_one_move(
    inspect: Inspect, draft: Draft, task: Task, instances: Sequence[Instance], forced: bool
) -> list[Draft]:
    """Those that mend the most first; then those of instances that have moved already; then the cheapest."""
    violation, moved = task.violation, {each.move.instance.name for each in draft.moves}
    relief_in, ranked = relief_from(inspect, draft, violation, instances, forced), []
    for instance in instances:
        moves = lawful_moves(draft, instance, lambda move, _: move.score, task.kinds, forced)
        helpful = filter(partial(_may_help, violation), sparing_the_stopped(draft, instance, moves, task.kinds))
        by_effect = groupby(lambda each: (each.kind, each.breaches, each.shunned, each.stranded), helpful)
        for lawful in concat(alike[:MOST_TARGETS] for alike in by_effect.values()):
            after = taking(draft, lawful, violation)
            if (relief := relief_in(after)) is not None:
                relief -= lawful.breaches + lawful.stranded * (violation.kind == "offline")
                cost = instance.name not in moved, lawful.shunned > 0, lawful.traffic_mib, lawful.score
                ranked.append((-round(relief, 6), cost, after))
    return [after for *_, after in sorted(ranked, key=lambda each: each[:2])]


def _may_help(violation: Violation, lawful: LawfulMove) -> bool:
    if violation.kind == "offline":
        return lawful.stranded < 0
    return lawful.breaches < 0 if _is_of_a_rule(violation) else True


def _is_of_a_rule(violation: Violation) -> bool:
    return bool(violation.instances and violation.reason)


def _after_clearing(inspect: Inspect, draft: Draft, task: Task, instances: Sequence[Instance]) -> Iterator[Draft]:
    violation = task.violation
    wants, relief_in = list(_wants(draft, violation, instances)), relief_from(inspect, draft, violation, (), False)
    spared = frozenset(violation.nodes if violation.kind == "n+1" else ())
    every = (found for count in range(1, MOST_CLEARED + 1) for found in clearings(draft, wants, count, spared))
    for want, cleared in islice(filter(None, islice(every, EFFORT)), MOST_SUSPECTS):
        if not want.refuge:
            yield from _by_one_move(inspect, cleared, task, [want.instance], forced=False)
        elif relief_in(cleared):
            yield cleared


def _wants(draft: Draft, violation: Violation, instances: Sequence[Instance]) -> Iterator[Want]:
    state = draft.state
    if violation.kind in OF_REDUNDANCY:
        largest = min((state.cluster.instances[name] for name in violation.instances), key=largest_first)
        yield from refuges_for(state, largest, violation.nodes[0])
        return
    for instance in instances[:MOST_TARGETS]:
        restrictions = [
            replace(each, closed=each.closed or each.is_binding)
            for each in restrictions_on(draft.options, state, instance)
        ]
        hosts = usable_nodes(state.columns, home_group(state.cluster, instance))
        for role, node in zip(ROLES, instance.nodes, strict=False):
            if node in violation.nodes:
                others = (
                    name for name in open_nodes(restrictions, role, hosts) if name not in (node, instance.nodes[0])
                )
                yield from (Want(instance, name, role) for name in others)
