"""Looking for resources on the nodes where their state is unknown."""

from collections.abc import Iterator, Sequence

from htools.clones.actions.logic import Act, Chain, Clause, blocked, given, required
from htools.clones.actions.transition import PHASES, Transition
from htools.clones.causes import Cause
from htools.clones.placement.state import exclusive_nodes
from htools.clones.resources import Clone, Instance, Primitive, Resource, active_nodes, children, primitives


def due_probes(transition: Transition, top: Resource) -> list[Act]:
    nodes = [name for name, node in transition.cluster.nodes.items() if node.state != "offline" and not node.unclean]
    unknown = _unknown(transition, top, nodes) if transition.cluster.scenario.probes else ()
    sought = ((part, node) for part, node in unknown if not part.orphan and _is_sought(transition, part, node))
    return [Act("probe", part.name, node) for part, node in sought]


def probe_clauses(transition: Transition, top: Resource, probes: Sequence[Act]) -> Iterator[Clause]:
    """A probe comes before anything else that its resource does, and one that cannot run holds back a first start."""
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
        for each in (each for each in (held, *children(held)) if not active_nodes(each)):
            yield from given(blocked(*transition.openings(each, "start")), cause)


def _unknown(transition: Transition, top: Resource, nodes: Sequence[str]) -> Iterator[tuple[Primitive, str]]:
    if not isinstance(top, Clone) or top.unique:
        return ((part, node) for part in primitives(top) for node in nodes if node not in part.known_on)
    if not top.instances:
        return iter(())
    # Anonymous instances are all alike, so one of them speaks for each node.
    probed: dict[str | None, Instance] = {transition.state.node_of(each): each for each in reversed(top.instances)}
    probed |= {node: each for each in reversed(top.instances) for part in primitives(each) for node in part.known_on}
    known = {(part.resource, node) for part in primitives(top) for node in part.known_on}
    asked = ((part, node) for node in nodes for part in primitives(probed.get(node, top.instances[0])))
    return ((part, node) for part, node in asked if (part.resource, node) not in known)


def _is_sought(transition: Transition, part: Primitive, node: str) -> bool:
    locations = transition.cluster.locations[part.name]
    if (only := exclusive_nodes(locations)) is not None:
        return node in only
    return not any(location.discovery == "never" and node in location.scores for location in locations)
