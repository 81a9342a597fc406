"""The rules between resources: order constraints, colocations, live migration, and waiting for capacity."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise, product

from htools.clones.actions.fencing import is_implied
from htools.clones.actions.transition import (
    UPWARD,
    ActionKey,
    Chain,
    Clause,
    Fact,
    Implication,
    Transition,
    blocked,
    given,
    if_all,
    if_any,
    required,
)
from htools.clones.scenario import (
    Cause,
    Clone,
    Colocation,
    Group,
    Order,
    Primitive,
    Resource,
    Role,
    Task,
    active_nodes,
    children,
    current_node,
    is_blocked,
    primitives,
)
from htools.clones.scores import INFINITY
from htools.model.values import replace

_OPPOSITE: Mapping[Task, Task] = {"start": "stop", "stop": "start", "promote": "demote", "demote": "promote"}


def order_clauses(transition: Transition, order: Order) -> Iterator[Clause]:
    """The rules for one order constraint, and for its inverse if it is symmetrical."""
    firsts = [transition.cluster.resources[name] for name in order.first]
    then = transition.cluster.resources[order.then]
    first = firsts[0]
    if len(firsts) > 1:
        yield from _threshold(transition, order, firsts, 1, then)
    elif isinstance(first, Clone) and (first.total_min or not order.require_all):
        yield from _threshold(transition, order, first.instances, first.total_min or 1, then)
    else:
        yield from _forward(transition, order, first, then)
    if order.symmetrical:
        mirrored = replace(order, first_task=_OPPOSITE[order.then_task], then_task=_OPPOSITE[order.first_task])
        for first in firsts:
            yield from _both_directions(transition, mirrored, then, first)
            if order.mandatory and order.then_task == "start":
                yield from _migration_blockers(transition, first, mirrored.then_task, then)


def _forward(transition: Transition, order: Order, first: Resource, then: Resource) -> Iterator[Clause]:
    yield from _both_directions(transition, order, first, then)
    for earlier, later in _pairs(transition, order, first, then) if order.mandatory else ():
        if earlier is None:
            if order.symmetrical and order.first_task in UPWARD:
                yield from given(blocked(*transition.work(later, "start")), Cause("no-partner", first.name))
            continue
        cause = Cause("order", order.id)
        ends, waiting = transition.ends(earlier, order.first_task), transition.openings(later, order.then_task)
        if not order.symmetrical:
            yield from _asymmetric(transition, order, earlier, later)
            continue
        triggers = required(*_triggers(transition, order, earlier, later))
        forced = required(*transition.work(later, order.then_task))
        if steps := transition.migrations.get(earlier.name):
            # What migrates live is never down, so it restarts nothing.
            yield from (rule for trigger in triggers for rule in if_all([trigger, *blocked(*steps)], forced, cause))
        else:
            yield from if_any(triggers, forced, cause)
        if order.first_task in UPWARD:
            yield from if_any(blocked(*ends), blocked(*waiting), cause)


def _both_directions(transition: Transition, order: Order, first: Resource, then: Resource) -> Iterator[Clause]:
    """The rules that an order shares with its inverse: the sequence, and blocking by what cannot be stopped."""
    yield from _sequence(transition, order, first, then)
    for earlier, later in _pairs(transition, order, first, then):
        if earlier and later is not then:
            yield from _sequence(transition, order, earlier, later)
        if earlier and order.mandatory and order.first_task == "stop" and is_blocked(earlier) and active_nodes(earlier):
            held = (act for act in transition.openings(later, order.then_task) if not is_implied(transition, act))
            yield from given(blocked(*held), Cause("blocked", earlier.name))


def _sequence(transition: Transition, order: Order, first: Resource, then: Resource) -> Iterator[Chain]:
    pairs = product(transition.ends(first, order.first_task), transition.begins(then, order.then_task))
    yield from (Chain(pair, is_advisory=not order.mandatory) for pair in pairs)
    yield from _migration_orders(transition, first, order.first_task, then, order.then_task)


def _pairs(
    transition: Transition, order: Order, first: Resource, then: Resource
) -> list[tuple[Resource | None, Resource]]:
    """The two resources; or, if they interleave, each later instance with its partner on the same node."""
    if not (isinstance(first, Clone) and isinstance(then, Clone)) or first is then:
        return [(first, then)]
    if not (then if order.then_task in UPWARD else first).interleave:
        return [(first, then)]
    node_of = transition.state.node_of if order.first_task in UPWARD else current_node
    # Read backwards, so that the first instance on each node is the one that is kept.
    partners = {
        node_of(instance): instance
        for instance in reversed(transition.state.sorted_children[first.name])
        if node_of(instance)
    }
    return [(partners.get(node_of(instance)), instance) for instance in then.instances]


def _triggers(transition: Transition, order: Order, first: Resource, then: Resource) -> Sequence[ActionKey]:
    """The actions that force the later one. Of a clone, only the instances on the later one's node count."""
    node = None
    if isinstance(then, Primitive):
        node = next((act.node for act in transition.work(then, order.then_task)), None)
    elif isinstance(then, Group) and order.then_task == "start":
        node = transition.state.node_of(then)
    if isinstance(first, Clone) and node:
        return [act for act in transition.work(first, order.first_task) if act.node == node]
    return transition.ends(first, order.first_task)


def _asymmetric(transition: Transition, order: Order, first: Resource, then: Resource) -> Iterator[Implication]:
    """The rules of an asymmetric order. It blocks only what was about to happen, so what runs goes on running."""
    if order.first_task not in UPWARD and not transition.work(first, order.first_task):
        return
    for end, act in product(transition.ends(first, order.first_task), transition.work(then, order.then_task)):
        yield from if_all([*blocked(end), *required(act)], blocked(act), Cause("order", order.id))


def _threshold(
    transition: Transition, order: Order, firsts: Sequence[Resource], least: int, then: Resource
) -> Iterator[Clause]:
    """Make `then` wait for all of `firsts` that act, and block it unless `least` of them can."""
    for first in firsts:
        yield from _sequence(transition, order, first, then)
    ends = blocked(*(act for first in firsts for act in transition.ends(first, order.first_task)))
    # A fact of its own, so that the many instances on either side need not each watch all the others.
    short: Fact = ("blocked", ActionKey(f"enough for {order.id}", firsts[0].name if firsts else then.name))
    yield Implication(short, ends, len(ends) - least + 1, Cause("too-few", order.id, least))
    yield from if_any([short], blocked(*transition.openings(then, order.then_task)))


def colocation_clauses(transition: Transition, colocation: Colocation) -> Iterator[Clause]:
    """The rules that a mandatory colocation or anti-colocation puts on actions."""
    dependent, primary = (transition.cluster.resources[name] for name in (colocation.dependent, colocation.primary))
    if colocation.score <= -INFINITY:
        one, other = (dependent, colocation.dependent_role), (primary, colocation.primary_role)
        yield from _anti_colocation_order(transition, *one, *other)
        yield from _anti_colocation_order(transition, *other, *one)
    elif colocation.score >= INFINITY and primary.name not in transition.cluster.parents:
        # What must be with a resource cannot come up while no part of that resource can.
        goal: Task = "promote" if colocation.dependent_role == "Promoted" else "start"
        cause = Cause("colocation", colocation.id, colocation.score)
        stuck: Fact = ("blocked", ActionKey(f"company for {colocation.id}", primary.name))
        needs_promotion = colocation.primary_role == "Promoted" and transition.cluster.is_promotable(primary)
        for task in UPWARD if needs_promotion else UPWARD[:1]:
            acts = [act for part in children(primary) or primitives(primary) for act in transition.begins(part, task)]
            yield from if_all(blocked(*acts), [stuck], cause)
        managed = (part for part in primitives(dependent) if part.managed)
        yield from if_any([stuck], blocked(*(act for part in managed for act in transition.work(part, goal))))


def _anti_colocation_order(
    transition: Transition, leaving: Resource, old_role: Role | None, arriving: Resource, new_role: Role | None
) -> Iterator[Chain]:
    """Order an anti-colocation: one gives up its role on a node before the other takes up its own there.

    The milestones of a group or clone are on no node, so they are ordered wherever the other one is.
    """
    ways_out: Mapping[Role | None, Sequence[Task]] = {"Promoted": ["demote"], "Unpromoted": ["stop", "promote"]}
    ways_in: Mapping[Role | None, Sequence[Task]] = {"Promoted": ["promote"], "Unpromoted": ["start", "demote"]}
    departures = [act for task in ways_out.get(old_role, ["stop"]) for act in transition.ends(leaving, task)]
    arrivals = [act for task in ways_in.get(new_role, ["start"]) for act in transition.begins(arriving, task)]
    for departure, arrival in product(departures, arrivals):
        if departure.node == arrival.node or None in (departure.node, arrival.node):
            yield Chain([departure, arrival])


def migration_clauses(transition: Transition) -> Iterator[Clause]:
    """Order each live migration's two steps before the stop and the start that it stands for."""
    for name, steps in transition.migrations.items():
        stops, starts = (transition.acts[name][task] for task in ("stop", "start"))
        yield Chain([*steps, *stops, *starts])
        yield from if_any(blocked(*stops, *starts), blocked(*steps))
    for group in transition.cluster.resources.values() if transition.migrations else ():
        for earlier, later in pairwise(group.members if isinstance(group, Group) and group.ordered else ()):
            yield from _migration_blockers(transition, earlier, "stop", later)
            yield from _migration_orders(transition, earlier, "start", later, "start")
            yield from _migration_orders(transition, later, "stop", earlier, "stop")


def _migration_blockers(transition: Transition, support: Resource, task: Task, dependent: Resource) -> Iterator[Clause]:
    """Block the dependent's migration if `support` goes down, unless that migrates too or is a clone that stays up."""
    if not (steps := transition.migrations.get(dependent.name)):
        return
    if isinstance(support, Clone) and not (task == "stop" and _restarts_instance(transition, support)):
        return
    its_own: list[Fact] = blocked(*transition.migrations.get(support.name, ()))
    for act in transition.begins(support, task):
        yield from if_all([*its_own, *required(act)], blocked(*steps), Cause("no-migration", support.name))


def _restarts_instance(transition: Transition, clone: Clone) -> bool:
    def restarts(part: Primitive) -> bool:
        home = transition.state.assignments[part.name].node
        return bool(part.running_on and home) and (part.running_on != (home,) or part.recovery == "restart")

    return any(restarts(part) for part in primitives(clone) if part.managed)


def _migration_orders(
    transition: Transition, first: Resource, first_task: Task, then: Resource, then_task: Task
) -> Iterator[Chain]:
    """Make a migration's first step wait for whatever the resource's start or stop waits for."""
    steps, rises = transition.migrations.get(then.name), then_task == "start"
    if not steps or then_task not in ("start", "stop") or rises != (first_task in UPWARD):
        return
    # A migration that is half done has no need to wait for a start any more.
    if steps[0].task == "migrate_to" or not rises:
        yield from (Chain([end, steps[0]]) for end in transition.ends(first, first_task))


def unblocked_migrations(
    transition: Transition, happening: Collection[ActionKey], facts: Collection[Fact]
) -> dict[str, Sequence[ActionKey]]:
    """The migrations that are not blocked."""
    return {
        name: steps
        for name, steps in transition.migrations.items()
        if transition.acts[name]["start"][0] in happening and ("blocked", steps[0]) not in facts
    }


def awaited(
    migrating: Mapping[str, Sequence[ActionKey]], earlier: ActionKey, later: ActionKey, is_advisory: bool
) -> ActionKey | None:
    """What `later` really waits for: a migration waits for another to arrive, and not for the stop after that."""
    if earlier.subject not in migrating:
        return earlier
    is_step = later.task in ("migrate_to", "migrate_from")
    if earlier.task == "stop" and (is_step or is_advisory):
        return None
    return migrating[earlier.subject][-1] if earlier.task == "start" and is_step else earlier


def _load_stopped(node: str | None) -> ActionKey:
    return ActionKey("load-stopped", node or "")


def load_clauses(transition: Transition) -> Iterator[Clause]:
    """Where utilization counts, order what leaves a node before anything that arrives there."""
    if transition.cluster.scenario.placement_strategy == "default":
        return
    for part in (part for part in transition.cluster.primitives if part.utilization and part.managed):
        for stop in transition.work(part, "stop"):
            yield from if_any(required(stop), required(_load_stopped(stop.node)))
            yield Chain([stop, _load_stopped(stop.node)])
        for start in transition.work(part, "start"):
            departure = [step for step in transition.migrations.get(part.name, ()) if step.task == "migrate_to"]
            yield from (Chain([_load_stopped(start.node), act]) for act in (start, *departure))


def without_swap_loops(
    waits: Mapping[ActionKey, Collection[ActionKey]], migrating: Mapping[str, Sequence[ActionKey]]
) -> Mapping[ActionKey, Collection[ActionKey]]:
    """Break the deadlock of resources that migrate into each other's places: the last does not wait for room."""
    result = dict(waits)
    for departure, *_, arrival in (steps for steps in reversed([*migrating.values()]) if len(steps) > 1):
        room = _load_stopped(arrival.node)
        if room in result[departure] and _waits_for(result, room, departure):
            result[departure] = [act for act in result[departure] if act != room]
    return result


def _waits_for(waits: Mapping[ActionKey, Collection[ActionKey]], later: ActionKey, earlier: ActionKey) -> bool:
    seen, pending = {later}, [later]
    while pending and earlier not in seen:
        found = set(waits[pending.pop()]) - seen
        seen |= found
        pending += found
    return earlier in seen
