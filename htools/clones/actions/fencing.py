"""Fencing unclean nodes and unfencing others: what that implies, and what waits for it."""

from collections.abc import Iterator, Sequence

from htools.clones.actions.transition import (
    UPWARD,
    ActionKey,
    Chain,
    Clause,
    Transition,
    blocked,
    given,
    if_any,
    required,
    why_not_fenced,
)
from htools.clones.scenario import Cause, Clone, Primitive, primitives


def fence(node: str) -> ActionKey:
    return ActionKey("fence", "", node)


def unfence(node: str) -> ActionKey:
    return ActionKey("unfence", "", node)


def is_implied(transition: Transition, act: ActionKey) -> bool:
    """Whether fencing the action's node has the same effect, so that no agent runs it."""
    return act.node in transition.fenced and act.task in ("stop", "demote")


def fencing_clauses(transition: Transition) -> Iterator[Clause]:
    """Require the fencing of unclean nodes, and order recovery after it."""
    cluster = transition.cluster
    for node in cluster.nodes.values():
        if node.unclean:
            yield from given(required(fence(node.name)), node.unclean)
            if obstacle := why_not_fenced(cluster, node):
                yield from given(blocked(fence(node.name)), obstacle)
    if not transition.fenced:
        return
    # The controller that runs the plan must outlive the rest of it.
    nodes = sorted(transition.fenced, key=lambda name: (cluster.nodes[name].is_dc, name))
    if cluster.scenario.fencing and not cluster.scenario.fencing.concurrent:
        yield Chain([fence(node) for node in nodes])
    elif cluster.nodes[nodes[-1]].is_dc:
        yield from (Chain([fence(node), fence(nodes[-1])]) for node in nodes[:-1])
    for top in cluster.scenario.resources:
        parts = primitives(top)
        is_anonymous = isinstance(top, Clone) and not top.unique
        known = {(part.resource if is_anonymous else part.name, node) for part in parts for node in part.known_on}
        for part in parts:
            unknown = [node for node in nodes if (part.resource if is_anonymous else part.name, node) not in known]
            yield from _after_fencing(transition, part, nodes, unknown)
            lost = (node for node in part.running_on if node in transition.fenced and part.needs_fencing)
            yield from (Chain([fence(node), ActionKey("stop", top.name)]) for node in lost)


def _after_fencing(
    transition: Transition, part: Primitive, nodes: Sequence[str], unknown: Sequence[str]
) -> Iterator[Chain]:
    """Order a primitive's actions after fencing.

    One that needs only quorum still waits for the nodes on which it has not been probed.
    """
    if part.needs_fencing:
        rising = [act for task in UPWARD for act in transition.work(part, task)]
        rising += transition.migrations.get(part.name, ())[:1]
        yield from (Chain([fence(node), act]) for node in nodes for act in rising)
        falling = (*transition.work(part, "demote"), *transition.work(part, "stop"))
        yield from (Chain([fence(act.node), act]) for act in falling if act.node and is_implied(transition, act))
    elif part.needs_quorum:
        allowed = (node for node in unknown if node in transition.state.tables[part.name])
        yield from (Chain([fence(node), *transition.work(part, "start")]) for node in allowed)


def unfencing_clauses(transition: Transition, probes: Sequence[ActionKey]) -> Iterator[Clause]:
    """Unfence a node before whatever needs that is probed or started on it. What runs there restarts."""
    cluster = transition.cluster
    due = {
        node.name: node.unfence
        for node in cluster.nodes.values()
        if node.unfence and not node.unclean and node.state not in ("offline", "shutting down")
    }
    if not (due and cluster.scenario.fencing and cluster.scenario.fencing.has_device):
        return
    users = {part.name: part for part in cluster.primitives if part.needs_unfencing or part.is_fence_device}
    # Pacemaker compares a node's devices if a resource that needs unfencing runs there, or has any score there.
    dependents = [part for part in users.values() if part.needs_unfencing and part.managed]
    for node, cause in due.items():
        is_compared = any(node in transition.state.tables[part.name] or node in part.running_on for part in dependents)
        if cluster.nodes[node].unfence_anyway or (cause.kind == "device-changed" and is_compared):
            yield from given(required(unfence(node)), cause)
    starts = [act for part in users.values() for act in transition.work(part, "start")]
    for act in (*starts, *(probe for probe in probes if probe.subject in users)):
        if act.node in due:
            yield from given(required(unfence(act.node)), due[act.node])
            yield Chain([unfence(act.node), act])
            if users[act.subject].managed:
                yield from if_any(required(unfence(act.node)), required(act), Cause("unfenced", node=act.node))
    for stop in (act for part in users.values() if part.needs_unfencing for act in transition.work(part, "stop")):
        if stop.node in due:
            yield Chain([stop, unfence(stop.node)])
