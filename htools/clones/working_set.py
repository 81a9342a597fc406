"""A scenario indexed for look-up: who contains whom, and which constraints each resource has, its own or inherited."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import TypeAlias, TypeVar

from msgspec import Struct
from toolz import concat, groupby, valmap

from htools.clones.causes import Cause
from htools.clones.resources import Clone, Primitive, Resource, ResourceGroup, Role, active_nodes, children, family
from htools.clones.scenario import CloneScenario, ClusterNode, Colocation, Location
from htools.clones.scores import INFINITY
from htools.model.values import replace

Constraint = TypeVar("Constraint")
ToMember: TypeAlias = Callable[[Sequence[Constraint], ResourceGroup, int], Sequence[Constraint]]


class WorkingSet(Struct, frozen=True):
    scenario: CloneScenario
    nodes: Mapping[str, ClusterNode]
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


def working_set(scenario: CloneScenario) -> WorkingSet:
    resources = {each.name: each for top in scenario.resources for each in family(top)}
    parents = {child.name: parent for parent in resources.values() for child in children(parent)}
    colocations = [each for each in scenario.colocations if each.score]
    colocations += [
        link for each in resources.values() if isinstance(each, ResourceGroup) for link in _member_links(each)
    ]
    heeded = [each for each in colocations if each.influence or not active_nodes(resources[each.primary])]
    own, tops = groupby(lambda each: each.dependent, colocations), scenario.resources
    primaries = _handed_down(tops, own, partial(_member_primaries, own))
    dependents = _handed_down(tops, groupby(lambda each: each.primary, heeded), _member_dependents)
    attributes = {None, *(each.node_attribute for each in colocations)}
    ranks = valmap(_precedence, resources)
    return WorkingSet(
        scenario,
        nodes={node.name: node for node in scenario.nodes},
        available=frozenset(node.name for node in scenario.nodes if node.state == "online" and not node.unclean),
        resources=resources,
        primitives=[each for each in resources.values() if isinstance(each, Primitive)],
        parents=parents,
        locations=_handed_down(tops, groupby(lambda each: each.resource, scenario.locations), _member_locations),
        primaries={name: sorted(own, key=lambda each: ranks[each.primary]) for name, own in primaries.items()},
        dependents={name: sorted(own, key=lambda each: ranks[each.dependent]) for name, own in dependents.items()},
        domains={name: _domains(scenario.nodes, name) for name in attributes},
    )


def _domains(nodes: Sequence[ClusterNode], attribute: str | None) -> Mapping[str, Sequence[str]]:
    """The nodes that lack the attribute are alike too."""
    if attribute is None:
        return {node.name: (node.name,) for node in nodes}
    values = {node.name: node.attributes[attribute].lower() for node in nodes if attribute in node.attributes}
    members = groupby(values.get, [node.name for node in nodes])
    return {node.name: members[values.get(node.name)] for node in nodes}


def _member_links(group: ResourceGroup) -> Iterator[Colocation]:
    for earlier, later in pairwise(group.members if group.colocated else ()):
        yield Colocation(group.resource, later.name, earlier.name, INFINITY, influence=later.critical)


def _handed_down(
    tops: Sequence[Resource], own: Mapping[str, Sequence[Constraint]], to_member: ToMember[Constraint]
) -> dict[str, Sequence[Constraint]]:
    """Each resource's own constraints, after those of its parent. A group's reach each member in their own way."""
    found = {top.name: own.get(top.name, ()) for top in tops}
    for parent in concat(map(family, tops)):
        for position, child in enumerate(children(parent)):
            inherited = found[parent.name]
            inherited = to_member(inherited, parent, position) if isinstance(parent, ResourceGroup) else inherited
            found[child.name] = [*inherited, *own[child.name]] if child.name in own else inherited
    return found


def _member_locations(locations: Sequence[Location], group: ResourceGroup, position: int) -> Sequence[Location]:
    """The first member alone scores, or the group's score would count once for each."""
    admitting = [replace(each, scores=dict.fromkeys(each.scores, 0)) for each in locations]
    return admitting if group.colocated and position else locations


def _member_dependents(colocations: Sequence[Colocation], group: ResourceGroup, position: int) -> Sequence[Colocation]:
    return colocations if position == len(group.members) - 1 else ()


def _member_primaries(
    own: Mapping[str, Sequence[Colocation]], colocations: Sequence[Colocation], group: ResourceGroup, position: int
) -> Sequence[Colocation]:
    """The first member chooses for them all, so it heeds the primaries of the group and of the later members."""
    if not group.colocated:
        return colocations
    if position == 0:
        inside = {member.name for member in group.members}
        theirs = concat(own.get(member.name, ()) for member in group.members[1:])
        return [*colocations, *(each for each in theirs if each.primary not in inside)]
    # An unmanaged member stays put, and so carries nothing on.
    is_cut_off = not all(member.managed for member in group.members[:position])
    return [each for each in colocations if is_cut_off and each.score >= INFINITY]


def _precedence(other: Resource) -> tuple[int, int, str]:
    """Colocations apply in the order of the resources at their other ends."""
    if isinstance(other, Clone):
        return -other.priority, -4 if other.is_bundle else -2 - other.promotable, other.name
    return -other.priority, -isinstance(other, ResourceGroup), other.name
