"""Validate a scenario, and index it: each resource's parent, and its constraints, its own or inherited."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import TypeAlias, TypeVar

from msgspec import Struct
from returns.result import Result
from toolz import concat, groupby, valmap

from htools.clones.scenario import (
    Cause,
    Clone,
    Colocation,
    Group,
    Location,
    Node,
    Primitive,
    Resource,
    Role,
    Scenario,
    active_nodes,
    children,
    family,
    primitives,
    representative,
)
from htools.clones.scores import INFINITY
from htools.model.values import BadInput, replace, unless

Constraint = TypeVar("Constraint")
ToMember: TypeAlias = Callable[[Sequence[Constraint], Group, int], Sequence[Constraint]]

MAX_CLONE_MAX = 2_000
MAX_PRIMITIVES = 50_000
# Each primitive has a score on each node.
MAX_SCORES = 2_000_000
MAX_CHAIN_LENGTH = 100
# A resource takes in the scores of another once for each chain of colocations between them.
MAX_CHAINS = 200_000
MAX_PROBES = 100_000
# Each is told about all the others.
MAX_NOTIFIED = 500


class WorkingSet(Struct, frozen=True):
    """A scenario, indexed for look-up."""

    scenario: Scenario
    nodes: Mapping[str, Node]
    available: frozenset[str]
    resources: Mapping[str, Resource]
    primitives: Sequence[Primitive]
    parents: Mapping[str, Resource]
    locations: Mapping[str, Sequence[Location]]
    # The colocations in which a resource is the dependent, and those in which it is the primary and gives way.
    primaries: Mapping[str, Sequence[Colocation]]
    dependents: Mapping[str, Sequence[Colocation]]
    # For each attribute that a colocation goes by, and each node: the nodes with the same value.
    domains: Mapping[str | None, Mapping[str, Sequence[str]]]

    def is_promotable(self, resource: Resource) -> bool:
        parent = self.parents.get(resource.name)
        return self.is_promotable(parent) if parent else isinstance(resource, Clone) and resource.promotable

    def running_role(self, resource: Resource) -> Role:
        return "Unpromoted" if self.is_promotable(resource) else "Started"

    def can_act(self, name: str | None) -> bool:
        node = self.nodes.get(name or "")
        return node is not None and node.state not in ("offline", "joining") and not node.unclean

    def is_unclean(self, name: str | None) -> bool:
        return name is not None and self.nodes[name].unclean is not None

    def unavailability(self, name: str) -> Cause:
        node = self.nodes[name]
        return Cause("unavailable", "unclean" if node.unclean else node.state, node=name)

    def alike(self, node: str, colocation: Colocation) -> Sequence[str]:
        """The nodes that the colocation does not tell from this one."""
        return self.domains[colocation.node_attribute][node]


def checked_working_set(scenario: Scenario) -> Result[WorkingSet, BadInput]:
    """Index a scenario, unless it is inconsistent or too large to plan in reasonable time."""
    indexed = unless(_faults(scenario), scenario).map(working_set)
    return indexed.bind(lambda cluster: unless(_chain_faults(cluster), cluster))


def working_set(scenario: Scenario) -> WorkingSet:
    resources = {resource.name: resource for top in scenario.resources for resource in family(top)}
    parents = {child.name: parent for parent in resources.values() for child in children(parent)}
    colocations = [colocation for colocation in scenario.colocations if colocation.score]
    colocations += [
        link for resource in resources.values() if isinstance(resource, Group) for link in _member_links(resource)
    ]
    applied = [link for link in colocations if link.influence or not active_nodes(resources[link.primary])]
    own, tops = groupby(lambda colocation: colocation.dependent, colocations), scenario.resources
    primaries = _inherited(tops, own, partial(_member_primaries, own))
    dependents = _inherited(tops, groupby(lambda colocation: colocation.primary, applied), _member_dependents)
    attributes = {None, *(colocation.node_attribute for colocation in colocations)}
    ranks = valmap(_precedence, resources)
    return WorkingSet(
        scenario,
        nodes={node.name: node for node in scenario.nodes},
        available=frozenset(node.name for node in scenario.nodes if node.state == "online" and not node.unclean),
        resources=resources,
        primitives=[resource for resource in resources.values() if isinstance(resource, Primitive)],
        parents=parents,
        locations=_inherited(tops, groupby(lambda location: location.resource, scenario.locations), _member_locations),
        primaries={name: sorted(own, key=lambda link: ranks[link.primary]) for name, own in primaries.items()},
        dependents={name: sorted(own, key=lambda link: ranks[link.dependent]) for name, own in dependents.items()},
        domains={name: _domains(scenario.nodes, name) for name in attributes},
    )


def _domains(nodes: Sequence[Node], attribute: str | None) -> Mapping[str, Sequence[str]]:
    """For each node, the nodes with the same value of an attribute. Those that lack it are alike too."""
    if attribute is None:
        return {node.name: (node.name,) for node in nodes}
    values = {node.name: node.attributes[attribute].lower() for node in nodes if attribute in node.attributes}
    members = groupby(values.get, [node.name for node in nodes])
    return {node.name: members[values.get(node.name)] for node in nodes}


def _member_links(group: Group) -> Iterator[Colocation]:
    for earlier, later in pairwise(group.members if group.colocated else ()):
        yield Colocation(group.resource, later.name, earlier.name, INFINITY, influence=later.critical)


def _inherited(
    tops: Sequence[Resource], own: Mapping[str, Sequence[Constraint]], to_member: ToMember[Constraint]
) -> dict[str, Sequence[Constraint]]:
    """Each resource's own constraints, after those of its parent. A group's reach each member in their own way."""
    found = {top.name: own.get(top.name, ()) for top in tops}
    for parent in concat(map(family, tops)):
        for position, child in enumerate(children(parent)):
            inherited = found[parent.name]
            inherited = to_member(inherited, parent, position) if isinstance(parent, Group) else inherited
            found[child.name] = [*inherited, *own[child.name]] if child.name in own else inherited
    return found


def _member_locations(locations: Sequence[Location], group: Group, position: int) -> Sequence[Location]:
    """The group's locations for one member. Only the first scores, or the score would count once a member."""
    admitting = [replace(location, scores=dict.fromkeys(location.scores, 0)) for location in locations]
    return admitting if group.colocated and position else locations


def _member_dependents(colocations: Sequence[Colocation], group: Group, position: int) -> Sequence[Colocation]:
    return colocations if position == len(group.members) - 1 else ()


def _member_primaries(
    own: Mapping[str, Sequence[Colocation]], colocations: Sequence[Colocation], group: Group, position: int
) -> Sequence[Colocation]:
    """The group's primaries for one member.

    The first member chooses for them all, so it takes the primaries of the group and of the later members.
    """
    if not group.colocated:
        return colocations
    if position == 0:
        inside = {member.name for member in group.members}
        theirs = concat(own.get(member.name, ()) for member in group.members[1:])
        return [*colocations, *(colocation for colocation in theirs if colocation.primary not in inside)]
    # An unmanaged member stays put, and so carries nothing on.
    is_cut_off = not all(member.managed for member in group.members[:position])
    return [colocation for colocation in colocations if is_cut_off and colocation.score >= INFINITY]


def _precedence(other: Resource) -> tuple[int, int, str]:
    """A sort key: colocations apply in the order of the resources at their other ends."""
    if isinstance(other, Clone):
        return -other.priority, -4 if other.is_bundle else -2 - other.promotable, other.name
    return -other.priority, -isinstance(other, Group), other.name


def size_faults(primitive_count: int, node_count: int) -> Iterator[str]:
    """Say which size limits are exceeded. Readers check this before they make the instances."""
    if primitive_count > MAX_PRIMITIVES:
        yield f"there are more instances than the limit of {MAX_PRIMITIVES:,}"
    if primitive_count * node_count > MAX_SCORES:
        yield f"{primitive_count:,} instances times {node_count:,} nodes is more than the limit of {MAX_SCORES:,}"


def _faults(scenario: Scenario) -> Iterator[str]:
    resources = [resource for top in scenario.resources for resource in family(top)]
    parts = [resource for resource in resources if isinstance(resource, Primitive)]
    yield from size_faults(len(parts), len(scenario.nodes))
    yield from _excesses(scenario, resources)
    yield from (f"two nodes are named {name}" for name in _repeated(node.name for node in scenario.nodes))
    yield from (f"two resources are named {name}" for name in _repeated(resource.name for resource in resources))
    yield from (
        f"group {resource.name} is empty"
        for resource in resources
        if isinstance(resource, Group) and not resource.members
    )
    nodes, names = {node.name for node in scenario.nodes}, {resource.name for resource in resources}
    for part in parts:
        seen_on = (*part.running_on, *part.dangling_on)
        yield from (f"{part.name} runs on the unknown node {node}" for node in seen_on if node not in nodes)
        if part.migrating_to and part.running_on[1:] != (part.migrating_to,):
            yield f"{part.name} is migrating, so it must run on its source and then on {part.migrating_to}"
    for location in scenario.locations:
        yield from (f"{location.id} names the unknown node {node}" for node in location.scores if node not in nodes)
    for constraint, named in _references(scenario):
        yield from (f"{constraint} names the unknown resource {name}" for name in named if name not in names)
    yield from (f"{order.id} has no first resource" for order in scenario.orders if not order.first)


def _excesses(scenario: Scenario, resources: Sequence[Resource]) -> Iterator[str]:
    for resource in resources:
        if isinstance(resource, Group) and len(resource.members) > MAX_CHAIN_LENGTH:
            yield f"group {resource.name} has more members than the limit of {MAX_CHAIN_LENGTH}"
        if isinstance(resource, Clone) and resource.notify and len(primitives(resource)) > MAX_NOTIFIED:
            yield f"{resource.name} notifies more instances than the limit of {MAX_NOTIFIED}"
    # An anonymous clone is probed only once a node.
    distinct = (resource for resource in scenario.resources if not isinstance(resource, Clone) or resource.unique)
    probes = sum(len(scenario.nodes) - len(part.known_on) for resource in distinct for part in primitives(resource))
    if scenario.probes and probes > MAX_PROBES:
        yield f"{probes:,} probes are due, which is more than the limit of {MAX_PROBES:,}"


def _references(scenario: Scenario) -> Iterator[tuple[str, Iterable[str]]]:
    yield from ((location.id, [location.resource]) for location in scenario.locations)
    yield from ((link.id, [link.dependent, link.primary]) for link in scenario.colocations)
    yield from ((constraint.id, [*constraint.first, constraint.then]) for constraint in scenario.orders)


def _repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def _chain_faults(cluster: WorkingSet) -> Iterator[str]:
    """Walk the chains of colocations as placement will. There may be very many, so ask only for the first fault."""
    walked = 0
    for top in cluster.scenario.resources:
        pending: list[tuple[str, ...]] = [(part.name,) for part in primitives(top)] or [(top.name,)]
        while pending:
            chain = pending.pop()
            walked += 1
            if len(chain) > MAX_CHAIN_LENGTH:
                yield f"the chain of colocations with {top.name} is longer than the limit of {MAX_CHAIN_LENGTH}"
            if walked > MAX_CHAINS:
                yield f"the colocations form more chains than the limit of {MAX_CHAINS:,}, at {top.name}"
            dependents = (cluster.resources[colocation.dependent] for colocation in cluster.dependents[chain[-1]])
            pending += [(*chain, other.name) for other in map(representative, dependents) if other.name not in chain]
