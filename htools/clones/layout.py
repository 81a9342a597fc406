"""A scenario indexed for look-up: who contains whom, and which constraints each resource has, its own or inherited."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from msgspec import Struct
from toolz import groupby

from htools.clones.causes import Cause
from htools.clones.resources import Clone, Group, Resource, Role, active_nodes, children, family
from htools.clones.scenario import Colocation, Location, NodeState, Scenario
from htools.clones.scores import INFINITY
from htools.model.values import replace


class Layout(Struct, frozen=True):
    scenario: Scenario
    states: Mapping[str, NodeState]
    available: frozenset[str]
    resources: Mapping[str, Resource]
    parents: Mapping[str, Group | Clone]
    locations: Mapping[str, Sequence[Location]]
    # The colocations in which a resource is the dependent, and those in which it is the primary and gives way.
    primaries: Mapping[str, Sequence[Colocation]]
    dependents: Mapping[str, Sequence[Colocation]]

    def top(self, resource: Resource) -> Resource:
        parent = self.parents.get(resource.name)
        return resource if parent is None else self.top(parent)

    def is_promotable(self, resource: Resource) -> bool:
        top = self.top(resource)
        return isinstance(top, Clone) and top.promotable

    def running_role(self, resource: Resource) -> Role:
        return "Unpromoted" if self.is_promotable(resource) else "Started"

    def can_act(self, node: str | None) -> bool:
        return node is not None and self.states[node] not in ("offline", "joining")

    def unavailability(self, node: str) -> Cause:
        return Cause("unavailable", self.states[node], node=node)


def lay_out(scenario: Scenario) -> Layout:
    resources = {each.name: each for top in scenario.resources for each in family(top)}
    parents = {
        child.name: parent
        for parent in resources.values()
        if isinstance(parent, Group | Clone)
        for child in children(parent)
    }
    colocations = [each for each in scenario.colocations if each.score]
    colocations += [link for each in resources.values() if isinstance(each, Group) for link in _member_links(each)]
    heeded = [each for each in colocations if each.influence or not active_nodes(resources[each.primary])]
    return Layout(
        scenario,
        states={node.name: node.state for node in scenario.nodes},
        available=frozenset(node.name for node in scenario.nodes if node.state == "online"),
        resources=resources,
        parents=parents,
        locations=_inherit_locations(scenario.locations, resources, parents),
        primaries=_inherit_colocations(colocations, resources, parents, as_dependent=True),
        dependents=_inherit_colocations(heeded, resources, parents, as_dependent=False),
    )


def _member_links(group: Group) -> Iterator[Colocation]:
    for earlier, later in pairwise(group.members if group.colocated else ()):
        yield Colocation(group.resource, later.name, earlier.name, INFINITY, influence=later.critical)


def _inherit_locations(
    locations: Sequence[Location], resources: Mapping[str, Resource], parents: Mapping[str, Group | Clone]
) -> dict[str, Sequence[Location]]:
    own = groupby(lambda location: location.resource, locations)
    found: dict[str, Sequence[Location]] = {}
    for name in resources:
        parent = parents.get(name)
        inherited = found[parent.name] if parent else ()
        if isinstance(parent, Group) and parent.colocated and name != parent.members[0].name:
            # The first member alone scores, or the group's score would count once for each.
            inherited = [replace(each, scores=dict.fromkeys(each.scores, 0)) for each in inherited]
        found[name] = [*inherited, *own[name]] if name in own else inherited
    return found


def _inherit_colocations(
    colocations: Sequence[Colocation],
    resources: Mapping[str, Resource],
    parents: Mapping[str, Group | Clone],
    as_dependent: bool,
) -> dict[str, Sequence[Colocation]]:
    def precedence(colocation: Colocation) -> tuple[int, int, str]:
        other = resources[colocation.primary if as_dependent else colocation.dependent]
        return -other.priority, -_kind_rank(other), other.name

    own = groupby(lambda each: each.dependent if as_dependent else each.primary, colocations)
    found: dict[str, Sequence[Colocation]] = {}
    for name in resources:
        parent = parents.get(name)
        inherited = found[parent.name] if parent else ()
        if isinstance(parent, Group):
            inherited = _for_member(inherited, parent, name, as_dependent)
            if as_dependent and parent.colocated and name == parent.members[0].name:
                inherited = sorted([*inherited, *_outward(parent, own)], key=precedence)
        found[name] = sorted([*inherited, *own[name]], key=precedence) if name in own else inherited
    return found


def _for_member(colocations: Sequence[Colocation], group: Group, name: str, as_dependent: bool) -> Sequence[Colocation]:
    """A group's primaries attach to its first member and its dependents to the last; the links carry them on."""
    position = [member.name for member in group.members].index(name)
    if not as_dependent:
        return colocations if position == len(group.members) - 1 else ()
    if position == 0 or not group.colocated:
        return colocations
    # An unmanaged member stays put, and so carries nothing on.
    is_cut_off = not all(member.managed for member in group.members[:position])
    return [each for each in colocations if is_cut_off and each.score >= INFINITY]


def _outward(group: Group, primaries: Mapping[str, Sequence[Colocation]]) -> list[Colocation]:
    """The later members' own primaries. The first member chooses for them all, so it must heed these too."""
    inside = {member.name for member in group.members}
    theirs = (each for member in group.members[1:] for each in primaries.get(member.name, ()))
    return [each for each in theirs if each.primary not in inside]


def _kind_rank(resource: Resource) -> int:
    if isinstance(resource, Clone):
        return 4 if resource.is_bundle else 2 + resource.promotable
    return int(isinstance(resource, Group))
