"""A scenario indexed for look-up: who contains whom, and which constraints each resource has, its own or inherited."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import TypeAlias, TypeVar

from msgspec import Struct
from toolz import concat, groupby, valmap

from htools.clones.causes import Cause
from htools.clones.resources import Clone, Primitive, Resource, ResourceGroup, Role, active_nodes, children, family
from htools.clones.scenario import CloneScenario, Colocation, Location, NodeState
from htools.clones.scores import INFINITY
from htools.model.values import replace

Constraint = TypeVar("Constraint")
ToMember: TypeAlias = Callable[[Sequence[Constraint], ResourceGroup, int], Sequence[Constraint]]


class WorkingSet(Struct, frozen=True):
    scenario: CloneScenario
    states: Mapping[str, NodeState]
    available: frozenset[str]
    resources: Mapping[str, Resource]
    primitives: Sequence[Primitive]
    parents: Mapping[str, Resource]
    locations: Mapping[str, Sequence[Location]]
    # The colocations in which a resource is the dependent, and those in which it is the primary and gives way.
    primaries: Mapping[str, Sequence[Colocation]]
    dependents: Mapping[str, Sequence[Colocation]]

    def is_promotable(self, resource: Resource) -> bool:
        parent = self.parents.get(resource.name)
        return self.is_promotable(parent) if parent else isinstance(resource, Clone) and resource.promotable

    def running_role(self, resource: Resource) -> Role:
        return "Unpromoted" if self.is_promotable(resource) else "Started"

    def can_act(self, node: str | None) -> bool:
        return node is not None and self.states[node] not in ("offline", "joining")

    def unavailability(self, node: str) -> Cause:
        return Cause("unavailable", self.states[node], node=node)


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
    ranks = valmap(_precedence, resources)
    return WorkingSet(
        scenario,
        states={node.name: node.state for node in scenario.nodes},
        available=frozenset(node.name for node in scenario.nodes if node.state == "online"),
        resources=resources,
        primitives=[each for each in resources.values() if isinstance(each, Primitive)],
        parents=parents,
        locations=_handed_down(tops, groupby(lambda each: each.resource, scenario.locations), _member_locations),
        primaries={name: sorted(own, key=lambda each: ranks[each.primary]) for name, own in primaries.items()},
        dependents={name: sorted(own, key=lambda each: ranks[each.dependent]) for name, own in dependents.items()},
    )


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
