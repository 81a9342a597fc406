"""Assign every resource a node and a role, primaries before their dependents."""

from collections.abc import Sequence
from functools import reduce

from htools.clones.placement.colocation import MergeMode, add_colocated_scores, follow, followed
from htools.clones.placement.instances import choose_roles, distribute, favour_promotable, precedence
from htools.clones.placement.node_choice import NO_OPTIONS, AssignOptions, choose_node, ranked_nodes, within_capacity
from htools.clones.placement.state import PlacementState
from htools.clones.scenario import Cause, Clone, Group, Primitive, Resource, active_nodes, is_blocked
from htools.clones.scores import INFINITY, NodeScores, confine, has_usable, is_mandatory
from htools.model.values import replace


def _resource_order(state: PlacementState) -> Sequence[Resource]:
    """Sort the resources by priority.

    Where capacity can run out, ties go to the higher score on the current node, then on any.
    """
    cluster = state.cluster
    if cluster.scenario.placement_strategy == "default":
        return sorted(cluster.scenario.resources, key=lambda top: -top.priority)
    nodes = sorted(ranked_nodes(state, cluster.nodes, None), key=lambda node: node not in cluster.available)

    def sort_key(resource: Resource) -> list[int]:
        table, current = _with_primaries(state, resource), next(iter(active_nodes(resource)), "")
        return [-resource.priority, *(-table.get(node, -INFINITY) for node in (current, *nodes))]

    return sorted(cluster.scenario.resources, key=sort_key)


def _with_primaries(state: PlacementState, resource: Resource) -> NodeScores:
    """A resource's scores merged with its primaries'. A group's last member gathers those of all the others."""
    last = resource.members[-1] if isinstance(resource, Group) else resource
    table, mode = state.tables[last.name], MergeMode(towards_primaries=True, path=frozenset({last.name}))
    for colocation in state.cluster.primaries[last.name] if has_usable(table, state.cluster.available) else ():
        table = add_colocated_scores(state, table, colocation.primary, colocation, mode)
    return table


def assign_all(state: PlacementState) -> PlacementState:
    """Assign each top-level resource, in order of priority."""
    assign_order = _resource_order(state)
    return reduce(_assign, assign_order, replace(state, assign_order=assign_order))


def _assign(state: PlacementState, resource: Resource, options: AssignOptions = NO_OPTIONS) -> PlacementState:
    if resource.name in state.assigning or state.is_assigned(resource):
        return state
    parent = state.cluster.parents.get(resource.name)
    if parent and parent.name not in state.assigning:
        return _assign(state, parent, options)
    entered = replace(state, assigning=state.assigning | {resource.name})
    if isinstance(resource, Primitive):
        assigned = _assign_primitive(entered, resource, options)
    elif isinstance(resource, Group):
        assigned = _assign_group(entered, resource, options)
    else:
        assigned = _assign_clone(entered, resource)
    return replace(assigned, assigning=state.assigning)


def _assign_primitive(state: PlacementState, primitive: Primitive, options: AssignOptions) -> PlacementState:
    table = state.tables[primitive.name]
    trail = [(options.limit, table)]
    for mandatory in (True, False):
        for colocation in state.cluster.primaries[primitive.name]:
            if is_mandatory(colocation.score) == mandatory:
                # The primary, if its turn has not come yet, sees this one's scores as they now stand.
                state = _assign(state.with_table(primitive, table), state.cluster.resources[colocation.primary])
                table = follow(state, primitive, table, colocation)
                trail.append((Cause("colocation", colocation.id, colocation.score), table))
        for colocation in state.cluster.dependents[primitive.name]:
            if is_mandatory(colocation.score) == mandatory:
                table = add_colocated_scores(state, table, colocation.dependent, colocation, MergeMode())
                trail.append((Cause("dependent", colocation.dependent), table))
    if primitive.max_role == "Stopped" or primitive.orphan:
        trail.append((Cause("target-role"), confine(table, ())))
    roomiest = None
    if state.cluster.scenario.placement_strategy != "default":
        cause, table, roomiest = within_capacity(state, primitive, trail[-1][1])
        trail.append((cause, table))
    return choose_node(state, primitive, trail, options.preferred or roomiest)


def _assign_group(state: PlacementState, group: Group, options: AssignOptions) -> PlacementState:
    for member in group.members:
        state = _assign(state, member, options)
    return replace(state, sorted_children=state.sorted_children.set(group.name, group.members))


def _assign_clone(state: PlacementState, clone: Clone) -> PlacementState:
    state, priorities = favour_promotable(state, clone)
    for colocation in state.cluster.primaries[clone.name]:
        state = _assign(state, state.cluster.resources[colocation.primary])
    for colocation in state.cluster.dependents[clone.name]:
        merged = add_colocated_scores(
            state, state.tables[clone.name], colocation.dependent, colocation, MergeMode(nonnegative=True)
        )
        state = state.with_table(clone, merged)

    keys = precedence(state, clone, priorities)
    instances = sorted(clone.instances, key=lambda instance: keys[instance.name])
    state = distribute(state, clone, instances, _assign)
    state, ranked = choose_roles(state, clone, instances, priorities) if clone.promotable else (state, instances)
    followable = [(instance, state.assignment_of(instance)) for instance in ranked if not is_blocked(instance)]
    return replace(
        state,
        sorted_children=state.sorted_children.set(clone.name, ranked),
        followable=state.followable.set(clone.name, followable),
        followed=state.followed.set(clone.name, [assigned for one in ranked for assigned in followed(state, one, 0)]),
    )
