"""The engine's answer: where each instance ends up and why, and the actions that get it there."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from returns.result import Result

from htools.clones.assign import assign_all
from htools.clones.board import Boundless, Room, Seat
from htools.clones.causes import Cause
from htools.clones.graph import Graph, build_graph
from htools.clones.layout import Layout
from htools.clones.logic import Act
from htools.clones.notices import Lists
from htools.clones.resources import Clone, Primitive, Resource, Role, primitives
from htools.clones.scenario import Scenario
from htools.clones.stage import PHASES, Stage, set_stage
from htools.clones.validation import checked_layout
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


class Plan(Struct, frozen=True):
    outcomes: tuple[Outcome, ...]
    # In an order in which they can run.
    actions: tuple[Action, ...]
    blocked: tuple[Blocked, ...]
    # What is left of the room that the plan was given.
    room: Room


def make_plan(scenario: Scenario, room: Room | None = None) -> Result[Plan, BadInput]:
    """Assign nodes and roles, then work out the actions. `room` may refuse nodes and break ties between them."""

    def plan(layout: Layout) -> Plan:
        stage = set_stage(layout, assign_all(layout, room or Boundless()))
        graph = build_graph(stage)
        return Plan(_outcomes(stage, graph), _actions(layout, graph), _blocked(layout, graph), stage.board.room)

    return checked_layout(scenario).map(plan)


def _outcomes(stage: Stage, graph: Graph) -> tuple[Outcome, ...]:
    done = {act: graph.causes[act] for act in graph.acts if act in graph.causes}
    parts = (each for each in stage.layout.resources.values() if isinstance(each, Primitive))
    return tuple(_outcome(stage, part, done, graph.blocked) for part in parts if part.running_on or not part.orphan)


def _outcome(stage: Stage, part: Primitive, done: Mapping[Act, Cause], blocked: Mapping[Act, Cause]) -> Outcome:
    running = stage.layout.running_role(part)
    before: dict[str, Role] = dict.fromkeys(part.running_on, "Promoted" if part.promoted else running)
    role_after: Mapping[str, Role] = {"demote": running, "stop": "Stopped", "start": running, "promote": "Promoted"}
    acts = [act for task in PHASES for act in stage.work(part, task)]
    after = before | {act.node: role_after[act.task] for act in acts if act.node and act in done}
    forced = [done[act] for act in acts if act in done]
    hindered = [blocked[act] for act in acts if act in blocked]
    reasons = _reasons(stage.board.seats[part.name], after, forced, hindered)
    return Outcome(part.name, part.resource, _places(before), _places(after), reasons)


def _reasons(
    seat: Seat, after: Mapping[str, Role], forced: Sequence[Cause], hindered: Sequence[Cause]
) -> tuple[Cause, ...]:
    # The seat's reasons already account for what placement alone calls for.
    extra = (hindered or [cause for cause in forced if cause.kind != "placement"])[:1]
    if seat.node is None or after.get(seat.node) == seat.role:
        return (*seat.reasons, *extra)
    if not hindered:
        return (*seat.reasons, *extra, Cause("promoted-later"))
    # Why it was given a node is of no interest if it never runs there.
    return (*(seat.reasons if after.get(seat.node, "Stopped") != "Stopped" else ()), *extra)


def _places(roles: Mapping[str, Role]) -> tuple[Place, ...]:
    return tuple(Place(node, role) for node, role in roles.items() if role != "Stopped")


def _actions(layout: Layout, graph: Graph) -> tuple[Action, ...]:
    ids = {act: number for number, act in enumerate(graph.acts, 1)}
    metas = {name: meta for top in layout.scenario.resources for name, meta in _agent_metas(top)}

    def action(act: Act) -> Action:
        subject = layout.resources[act.subject]
        after = tuple(sorted(ids[earlier] for earlier in graph.waits[act]))
        meta = metas.get(act.subject, {}) if act.node else None
        if meta is not None and (notice := graph.notices.get(act)):
            meta = {**meta, "CRM_meta_notify_type": notice.side, "CRM_meta_notify_operation": notice.task}
            return Action(ids[act], "notify", _shared_name(subject), act.subject, act.node, after, meta, notice.lists)
        return Action(ids[act], act.task, _shared_name(subject), act.subject, act.node, after, meta)

    return tuple(map(action, graph.acts))


def _blocked(layout: Layout, graph: Graph) -> tuple[Blocked, ...]:
    return tuple(
        Blocked(act.task, _shared_name(layout.resources[act.subject]), act.subject, act.node, cause)
        for act, cause in graph.blocked.items()
        if act.node and act not in graph.notices
    )


def _shared_name(resource: Resource) -> str:
    return resource.name if isinstance(resource, Clone) else resource.resource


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
