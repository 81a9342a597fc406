"""The scheduler's result: where each instance ends up and why, and the actions that get it there."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from returns.curry import partial
from returns.result import Result

from htools.clones.actions.fencing import is_implied
from htools.clones.actions.graph import Lists, TransitionGraph, build_graph
from htools.clones.actions.transition import PHASES, ActionKey, transition_to
from htools.clones.placement.assign import assign_all
from htools.clones.placement.state import Assignment, Room, Unlimited, initial_state
from htools.clones.scenario import Cause, Clone, Primitive, Resource, Role, Scenario, primitives
from htools.clones.working_set import WorkingSet, checked_working_set
from htools.model.values import BadInput


class Place(Struct, frozen=True):
    node: str
    role: Role


class Outcome(Struct, frozen=True):
    """One primitive, now and once the plan has run. With no place it is stopped."""

    instance: str
    resource: str
    before: tuple[Place, ...]
    after: tuple[Place, ...]
    reasons: tuple[Cause, ...]


class Action(Struct, frozen=True, omit_defaults=True):
    """What an agent does on a node or, with no node, a milestone. `after` holds the ids that it waits for."""

    id: int
    task: str
    resource: str
    instance: str
    node: str | None
    after: tuple[int, ...]
    meta: Mapping[str, str] | None = None
    lists: Lists | None = None


class Blocked(Struct, frozen=True):
    """An action that is needed but cannot run."""

    task: str
    resource: str
    instance: str
    node: str
    reason: Cause


class FencedNode(Struct, frozen=True):
    """A node to fence. `action` is `reboot` or `off`, or `on` for a node that is unfenced."""

    node: str
    action: str
    reason: Cause


class Plan(Struct, frozen=True):
    """Each primitive's outcome, and the actions that lead to it."""

    outcomes: tuple[Outcome, ...]
    # In an order in which they can run.
    actions: tuple[Action, ...]
    blocked: tuple[Blocked, ...]
    # What is left of the room that the plan was given.
    room: Room
    fencing: tuple[FencedNode, ...] = ()
    # What the input held that has been passed over.
    warnings: tuple[str, ...] = ()


def make_plan(scenario: Scenario, room: Room | None = None) -> Result[Plan, BadInput]:
    """Assign nodes and roles, then work out the actions. `room` may refuse nodes and break ties between them."""
    initial = checked_working_set(scenario).map(partial(initial_state, room or Unlimited()))
    return initial.map(assign_all).map(transition_to).map(build_graph).map(_plan)


def _plan(graph: TransitionGraph) -> Plan:
    transition, cluster = graph.transition, graph.transition.cluster
    done = {act: graph.causes[act] for act in graph.acts if act in graph.causes}
    shown = (part for part in cluster.primitives if part.running_on or not part.orphan)
    outcomes = tuple(_outcome(graph, part, done) for part in shown)
    fencing = tuple(
        FencedNode(act.node, action, cause)
        for act, cause in done.items()
        if act.node and (action := _fence_action(cluster, act))
    )
    return Plan(outcomes, _actions(cluster, graph), _blocked(cluster, graph), transition.state.room, fencing)


def _outcome(graph: TransitionGraph, part: Primitive, done: Mapping[ActionKey, Cause]) -> Outcome:
    transition, blocked = graph.transition, graph.blocked
    running = transition.cluster.running_role(part)
    seen_on = () if part.recovery == "start" else part.running_on
    before: dict[str, Role] = dict.fromkeys(seen_on, "Promoted" if part.promoted else running)
    role_after: Mapping[str, Role] = {"demote": running, "stop": "Stopped", "start": running, "promote": "Promoted"}
    acts = [act for task in PHASES for act in transition.work(part, task)]
    after = before | {act.node: role_after[act.task] for act in acts if act.node and act in done}
    forced = [done[act] for act in acts if act in done]
    blocked_by = [blocked[act] for act in acts if act in blocked]
    reasons = _reasons(transition.state.assignments[part.name], after, forced, blocked_by)
    if part.name in graph.migrating:
        reasons += (Cause("migration"),)
    elif part.name in graph.restarting:
        reasons += (graph.restarting[part.name],)
    # Fencing also ends what the plan does not stop.
    for node in (node for node in before if node in transition.fenced and after[node] != "Stopped"):
        after[node] = "Stopped"
        reasons += (Cause("fenced", node=node),)
    return Outcome(part.name, part.resource, _places(before), _places(after), reasons)


def _reasons(
    assigned: Assignment, after: Mapping[str, Role], forced: Sequence[Cause], blocked_by: Sequence[Cause]
) -> tuple[Cause, ...]:
    # The assignment's reasons already account for what placement alone calls for.
    extra = (blocked_by or [cause for cause in forced if cause.kind != "placement"])[:1]
    if assigned.node is None or after.get(assigned.node) == assigned.role:
        return (*assigned.reasons, *extra)
    if not blocked_by:
        return (*assigned.reasons, *extra, Cause("promoted-later"))
    # Why it was given a node is of no interest if it never runs there.
    return (*(assigned.reasons if after.get(assigned.node, "Stopped") != "Stopped" else ()), *extra)


def _places(roles: Mapping[str, Role]) -> tuple[Place, ...]:
    return tuple(Place(node, role) for node, role in roles.items() if role != "Stopped")


def _actions(cluster: WorkingSet, graph: TransitionGraph) -> tuple[Action, ...]:
    ids = {act: number for number, act in enumerate(graph.acts, 1)}
    metas = {name: meta for top in cluster.scenario.resources for name, meta in _agent_metas(top)}

    def action(act: ActionKey) -> Action:
        resource = _shared_name(cluster, act)
        after = tuple(sorted(ids[earlier] for earlier in graph.waits[act]))
        meta = metas.get(act.subject, {}) if act.node else None
        if meta is not None and (notification := graph.notifications.get(act)):
            meta = {**meta, "CRM_meta_notify_type": notification.side, "CRM_meta_notify_operation": notification.task}
            return Action(ids[act], "notify", resource, act.subject, act.node, after, meta, notification.lists)
        if fence_action := _fence_action(cluster, act):
            return Action(ids[act], "fence", "", "", act.node, after, {"action": fence_action})
        if is_implied(graph.transition, act):
            return Action(ids[act], f"implied-{act.task}", resource, act.subject, act.node, after)
        if act.task == "start" and act.subject in graph.migrating:
            return Action(ids[act], "migrated", resource, act.subject, None, after)
        if meta is not None and act.task.startswith("migrate_"):
            ends = graph.transition.acts[act.subject]
            source, target = str(ends["stop"][0].node), str(ends["start"][0].node)
            meta = {**meta, "CRM_meta_migrate_source": source, "CRM_meta_migrate_target": target}
        return Action(ids[act], act.task, resource, act.subject, act.node, after, meta)

    return tuple(map(action, graph.acts))


def _blocked(cluster: WorkingSet, graph: TransitionGraph) -> tuple[Blocked, ...]:
    return tuple(
        Blocked(act.task, _shared_name(cluster, act), act.subject, act.node, cause)
        for act, cause in graph.blocked.items()
        if act.node and act not in graph.notifications
    )


def _shared_name(cluster: WorkingSet, act: ActionKey) -> str:
    """The resource of an action. What is done to a node, or marks a node's progress, has none."""
    return cluster.resources[act.subject].resource if act.subject and act.task != "load-stopped" else ""


def _fence_action(cluster: WorkingSet, act: ActionKey) -> str | None:
    fencing = cluster.scenario.fencing
    return {"fence": fencing.action, "unfence": "on"}.get(act.task) if fencing else None


def _agent_metas(top: Resource) -> Iterator[tuple[str, Mapping[str, str]]]:
    """What a clone tells the agent of each of its primitives about itself."""
    if not isinstance(top, Clone):
        return
    values = {
        "globally_unique": top.unique,
        "notify": top.notify,
        "clone_max": top.total_max,
        "clone_node_max": top.node_max,
    }
    for role in ("promoted", "master") if top.promotable else ():
        values |= {f"{role}_max": top.promoted_max, f"{role}_node_max": top.promoted_node_max}
    shared = {f"CRM_meta_{key}": str(value).lower() for key, value in values.items()}
    for number, instance in enumerate(top.instances):
        yield from ((part.name, {"CRM_meta_clone": str(number), **shared}) for part in primitives(instance))
