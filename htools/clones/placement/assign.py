"""Assign every resource a node and a role, primaries before their dependents."""

from collections.abc import Sequence
from functools import reduce

from htools.clones.placement.colocation import MergeMode, add_colocated_scores, follow, followed
from htools.clones.placement.instances import choose_roles, distribute, favour_promotable, precedence
from htools.clones.placement.node_choice import NO_TERMS, AttemptTerms, choose_node, ranked_nodes, within_capacity
from htools.clones.placement.state import PlacementState
from htools.clones.scenario import Cause, Clone, Group, Primitive, Resource, active_nodes, is_blocked
from htools.clones.scores import INFINITY, Table, confine, has_usable, is_mandatory
from htools.model.values import replace


def resource_order(state: PlacementState) -> Sequence[Resource]:
    """By priority. Where capacity can run out, ties go to the higher score on the current node, then on any."""
    cluster = state.cluster
    if cluster.scenario.placement_strategy == "default":
        return sorted(cluster.scenario.resources, key=lambda each: -each.priority)
    nodes = sorted(ranked_nodes(state, cluster.nodes, None), key=lambda node: node not in cluster.available)

    def claim(resource: Resource) -> list[int]:
        table, current = _with_primaries(state, resource), next(iter(active_nodes(resource)), "")
        return [-resource.priority, *(-table.get(node, -INFINITY) for node in (current, *nodes))]

    return sorted(cluster.scenario.resources, key=claim)


def _with_primaries(state: PlacementState, resource: Resource) -> Table:
    """A group's last member depends on all the others, and so gathers their scores."""
    last = resource.members[-1] if isinstance(resource, Group) else resource
    table, mode = state.tables[last.name], MergeMode(towards_primaries=True, path=frozenset({last.name}))
    for each in state.cluster.primaries[last.name] if has_usable(table, state.cluster.available) else ():
        table = add_colocated_scores(state, table, each.primary, each, mode)
    return table


def assign_all(state: PlacementState) -> PlacementState:
    turns = resource_order(state)
    return reduce(_assign, turns, replace(state, turns=turns))


def _assign(state: PlacementState, resource: Resource, terms: AttemptTerms = NO_TERMS) -> PlacementState:
    if resource.name in state.busy or state.is_settled(resource):
        return state
    parent = state.cluster.parents.get(resource.name)
    if parent and parent.name not in state.busy:
        return _assign(state, parent, terms)
    entered = replace(state, busy=state.busy | {resource.name})
    if isinstance(resource, Primitive):
        assigned = _assign_primitive(entered, resource, terms)
    elif isinstance(resource, Group):
        assigned = _assign_group(entered, resource, terms)
    else:
        assigned = _assign_clone(entered, resource)
    return replace(assigned, busy=state.busy)


def _assign_primitive(state: PlacementState, primitive: Primitive, terms: AttemptTerms) -> PlacementState:
    table = state.tables[primitive.name]
    trail = [(terms.limit, table)]
    for mandatory in (True, False):
        for each in state.cluster.primaries[primitive.name]:
            if is_mandatory(each.score) == mandatory:
                # The primary, if its turn has not come yet, sees this one's scores as they now stand.
                state = _assign(state.with_table(primitive, table), state.cluster.resources[each.primary])
                table = follow(state, primitive, table, each)
                trail.append((Cause("colocation", each.id, each.score), table))
        for each in state.cluster.dependents[primitive.name]:
            if is_mandatory(each.score) == mandatory:
                table = add_colocated_scores(state, table, each.dependent, each, MergeMode())
                trail.append((Cause("dependent", each.dependent), table))
    if primitive.ceiling == "Stopped" or primitive.orphan:
        trail.append((Cause("target-role"), confine(table, ())))
    roomiest = None
    if state.cluster.scenario.placement_strategy != "default":
        cause, table, roomiest = within_capacity(state, primitive, trail[-1][1])
        trail.append((cause, table))
    return choose_node(state, primitive, trail, terms.preferred or roomiest)


def _assign_group(state: PlacementState, group: Group, terms: AttemptTerms) -> PlacementState:
    for member in group.members:
        state = _assign(state, member, terms)
    return replace(state, sorted_children=state.sorted_children.set(group.name, group.members))


def _assign_clone(state: PlacementState, clone: Clone) -> PlacementState:
    state, priorities = favour_promotable(state, clone)
    for each in state.cluster.primaries[clone.name]:
        state = _assign(state, state.cluster.resources[each.primary])
    for each in state.cluster.dependents[clone.name]:
        swayed = add_colocated_scores(state, state.tables[clone.name], each.dependent, each, MergeMode(gentle=True))
        state = state.with_table(clone, swayed)

    keys = precedence(state, clone, priorities)
    instances = sorted(clone.instances, key=lambda instance: keys[instance.name])
    state = distribute(state, clone, instances, _assign)
    state, ranked = choose_roles(state, clone, instances, priorities) if clone.promotable else (state, instances)
    followable = [(instance, state.assignment_of(instance)) for instance in ranked if not is_blocked(instance)]
    return replace(
        state,
        sorted_children=state.sorted_children.set(clone.name, ranked),
        followable=state.followable.set(clone.name, followable),
        followed=state.followed.set(clone.name, [each for one in ranked for each in followed(state, one, 0)]),
    )
