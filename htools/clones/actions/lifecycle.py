"""The rules within one resource: probes, a primitive's stop and start, and the milestones of groups and clones."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from htools.clones.actions.fencing import is_implied
from htools.clones.actions.transition import (
    PHASES,
    UPWARD,
    ActionKey,
    Chain,
    Clause,
    Transition,
    blocked,
    given,
    if_all,
    if_any,
    required,
)
from htools.clones.placement.state import exclusive_nodes
from htools.clones.scenario import (
    Cause,
    Clone,
    Group,
    Instance,
    Primitive,
    Resource,
    Task,
    active_nodes,
    children,
    primitives,
)


def lifecycle(transition: Transition, resource: Resource) -> Iterator[Clause]:
    """The rules for one resource's own actions."""
    if isinstance(resource, Primitive):
        yield from _needs(transition, resource)
        yield from _obstacles(transition, resource)
        yield from _restart(transition, resource)
        return
    tasks = [task for task in PHASES if task in ("stop", "start") or transition.cluster.is_promotable(resource)]
    yield Chain([ActionKey(name, resource.name) for task in tasks for name in (task, PHASES[task])])
    for task in PHASES:
        yield from _milestones(transition, resource, task)
        if isinstance(resource, Clone):
            yield from _clone_phase(transition, resource, task)
        else:
            yield from _group_phase(transition, resource, task)


def _needs(transition: Transition, part: Primitive) -> Iterator[Clause]:
    """Require the actions that a primitive itself needs.

    As in Pacemaker, a restart that others force leaves it unpromoted.
    """
    if not part.managed:
        return
    assigned = transition.state.assignments[part.name]
    demotes, stops, starts, promotes = (transition.work(part, task) for task in PHASES)
    if part.recovery in ("restart", "demote"):
        recovery = stops if part.recovery == "restart" else demotes
        yield from given(required(*recovery, *promotes), Cause("failure" if part.failed else "parameters"))
    if part.recovery == "start":
        yield from given(required(*starts), Cause("failure"))
    if part.recovery == "reload" and part.running_on == (assigned.node,):
        yield from given(required(ActionKey("reload", part.name, assigned.node)), Cause("parameters"))
    for node in part.dangling_on:
        yield from given(required(ActionKey("stop", part.name, node)), Cause("dangling", node=node))
    # A resource that does not wait for fencing is taken to have stopped on an unclean node.
    counted = [node for node in part.running_on if part.needs_fencing or not transition.cluster.is_unclean(node)]
    if part.name in transition.migrations:
        yield from given(required(*stops, *starts, *promotes), Cause("placement"))
    elif part.migrating_to:
        yield from given(required(*stops, *promotes), Cause("aborted-migration", node=part.migrating_to))
    elif len(counted) > 1:
        yield from given(required(*stops, *promotes), Cause("multiple-active"))
    elif assigned.node not in part.running_on:
        yield from given(required(*stops, *starts, *promotes), Cause("placement"))
    if part.promoted != (assigned.role == "Promoted"):
        yield from given(required(*demotes, *promotes), Cause("placement"))


def _obstacles(transition: Transition, part: Primitive) -> Iterator[Clause]:
    """Block the actions that have no node, or no management, or no quorum."""
    acts = transition.acts[part.name]
    obstacle = Cause("blocked" if part.recovery == "block" else "nowhere", part.name)
    for act in (act for task in PHASES for act in acts[task]):
        if act.node is None:
            yield from given(blocked(act), obstacle)
        elif not transition.cluster.can_act(act.node) and not is_implied(transition, act):
            yield from given(blocked(act), transition.cluster.unavailability(act.node))
    if not part.managed:
        yield from given(
            blocked(*acts["stop"]), obstacle if part.recovery == "block" else Cause("unmanaged", part.name)
        )
    policy = transition.cluster.scenario.without_quorum
    may_stay = policy == "freeze" or (policy == "demote" and transition.cluster.is_promotable(part))
    if policy and part.needs_quorum and not (may_stay and part.running_on):
        yield from given(blocked(*acts["start"]), Cause("no-quorum"))


def _restart(transition: Transition, part: Primitive) -> Iterator[Clause]:
    """Order demote, stop, start and promote, and make a stop and a start imply each other."""
    demotes, stops, starts, promotes = (transition.work(part, task) for task in PHASES)
    for stop in stops:
        yield Chain([*demotes, stop, *starts, *promotes])
        yield from if_all([*required(stop), *blocked(stop)], blocked(*starts))
    if part.running_on:
        ending = [stop for stop in stops if stop.node in part.running_on]
        yield from if_any(required(*ending), required(*demotes, *starts))
        # What may not start may not go on running either.
        yield from if_any(required(*starts) + blocked(*starts if part.managed else ()), required(*stops))
    if promotes:
        yield Chain([*starts, *promotes])
        yield from if_any(blocked(*starts), blocked(*promotes))


def _milestones(transition: Transition, parent: Group | Clone, task: Task) -> Iterator[Clause]:
    """Put the parts' actions between a phase's two milestones, which are required if any of those is."""
    begin, end = ActionKey(task, parent.name), ActionKey(PHASES[task], parent.name)
    parts: Sequence[Instance] = children(parent) if task in UPWARD else children(parent)[::-1]
    spans = [[*dict.fromkeys([*transition.begins(part, task), *transition.ends(part, task)])] for part in parts]
    acts = [act for span in spans for act in span]
    yield from if_any(required(*acts), required(begin, end))
    if parent.ordered:
        yield Chain([begin, *acts, end])
    else:
        yield from (Chain([begin, *span, end]) for span in spans if span)


def _clone_phase(transition: Transition, clone: Clone, task: Task) -> Iterator[Clause]:
    """Block a clone's milestones only if every instance is blocked."""
    begin, end = ActionKey(task, clone.name), ActionKey(PHASES[task], clone.name)
    begins = [act for instance in clone.instances for act in transition.begins(instance, task)]
    ends = [act for instance in clone.instances for act in transition.ends(instance, task)]
    yield from if_all(blocked(*begins), blocked(begin))
    yield from if_all(blocked(*ends), blocked(end))
    yield from if_any(blocked(begin), blocked(end))


def _group_phase(transition: Transition, group: Group, task: Task) -> Iterator[Clause]:
    """Block a group's milestones if any member is blocked, and tie each member to the one before."""
    acts = [act for member in group.members for act in transition.begins(member, task)]
    yield from if_any(blocked(ActionKey(task, group.name), *acts), blocked(ActionKey(PHASES[task], group.name)))
    for earlier, later in pairwise(group.members if group.ordered else ()):
        cause = Cause("group", earlier.name)
        if task in UPWARD:
            yield from if_any(required(*transition.work(earlier, task)), required(*transition.work(later, task)), cause)
            yield from if_any(blocked(*transition.begins(earlier, task)), blocked(*transition.work(later, task)), cause)
        elif task == "stop":
            stops = transition.work(later, task)
            yield from if_any(required(*transition.work(earlier, task)), required(*stops), cause)
            waiting = transition.work(earlier, "stop" if earlier.running_on else "start")
            for stop in stops:
                yield from if_all([*required(stop), *blocked(stop)], blocked(*waiting), Cause("group", later.name))


def due_probes(transition: Transition, top: Resource) -> list[ActionKey]:
    """The probes of a resource, on the nodes where its state is unknown."""
    nodes = [name for name, node in transition.cluster.nodes.items() if node.state != "offline" and not node.unclean]
    unknown = _unknown(transition, top, nodes) if transition.cluster.scenario.probes else ()
    wanted = ((part, node) for part, node in unknown if not part.orphan and _is_probed_on(transition, part, node))
    return [ActionKey("probe", part.name, node) for part, node in wanted]


def probe_clauses(transition: Transition, top: Resource, probes: Sequence[ActionKey]) -> Iterator[Clause]:
    """Order probes before their resource's other actions. One that cannot run blocks a first start."""
    followers = [act for task in PHASES for act in transition.begins(top, task)]
    unreachable: dict[str, Cause] = {}
    for probe in probes:
        yield from given(required(probe), Cause("unknown-state"))
        departure = transition.migrations.get(probe.subject, ())[:1]
        yield from (Chain([probe, follower]) for follower in (*followers, *departure))
        if probe.node and not transition.cluster.can_act(probe.node):
            yield from given(blocked(probe), transition.cluster.unavailability(probe.node))
            unreachable[top.name if isinstance(top, Clone) else probe.subject] = Cause("unprobed", node=probe.node)
    for name, cause in unreachable.items():
        held = transition.cluster.resources[name]
        for part in (part for part in (held, *children(held)) if not active_nodes(part)):
            yield from given(blocked(*transition.openings(part, "start")), cause)


def _unknown(transition: Transition, top: Resource, nodes: Sequence[str]) -> Iterator[tuple[Primitive, str]]:
    if not isinstance(top, Clone) or top.unique:
        return ((part, node) for part in primitives(top) for node in nodes if node not in part.known_on)
    if not top.instances:
        return iter(())
    # Anonymous instances are all alike, so one of them speaks for each node.
    probed: dict[str | None, Instance] = {
        transition.state.node_of(instance): instance for instance in reversed(top.instances)
    }
    probed |= {
        node: instance
        for instance in reversed(top.instances)
        for part in primitives(instance)
        for node in part.known_on
    }
    known = {(part.resource, node) for part in primitives(top) for node in part.known_on}
    asked = ((part, node) for node in nodes for part in primitives(probed.get(node, top.instances[0])))
    return ((part, node) for part, node in asked if (part.resource, node) not in known)


def _is_probed_on(transition: Transition, part: Primitive, node: str) -> bool:
    locations = transition.cluster.locations[part.name]
    if (only := exclusive_nodes(locations)) is not None:
        return node in only
    return not any(location.discovery == "never" and node in location.scores for location in locations)
