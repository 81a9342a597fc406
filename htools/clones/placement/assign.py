"""Assign every resource a node and a role: primaries before their dependents, and a clone's instances in turn."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import TypeAlias

from toolz import concat, dissoc, groupby, merge_with, valmap

from htools.clones.placement.colocation import MergeMode, add_colocated_scores, follow, followed, hosts, interleaves
from htools.clones.placement.node_choice import NO_OPTIONS, AssignOptions, choose_node, ranked_nodes, within_capacity
from htools.clones.placement.state import PlacementState, Unlimited
from htools.clones.scenario import (
    Cause,
    Clone,
    Colocation,
    Group,
    Instance,
    Primitive,
    Resource,
    active_nodes,
    current_node,
    family,
    has_failed,
    is_blocked,
    is_orphan,
    primitives,
)
from htools.clones.scores import INFINITY, NodeScores, add, add_on, allows, confine, has_usable, is_mandatory
from htools.model.values import replace

# How many more instances each node may take. A node that may take none is left out.
Vacancies: TypeAlias = Mapping[str, int]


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
    state = distribute(state, clone, instances)
    state, ranked = choose_roles(state, clone, instances, priorities) if clone.promotable else (state, instances)
    followable = [(instance, state.assignment_of(instance)) for instance in ranked if not is_blocked(instance)]
    return replace(
        state,
        sorted_children=state.sorted_children.set(clone.name, ranked),
        followable=state.followable.set(clone.name, followable),
        followed=state.followed.set(clone.name, [assigned for one in ranked for assigned in followed(state, one, 0)]),
    )


def distribute(state: PlacementState, clone: Clone, instances: Sequence[Instance]) -> PlacementState:
    """Assign a clone's instances: first those that can stay where they are, then the rest."""
    reachable = {node: score for node, score in state.tables[clone.name].items() if node in state.cluster.available}
    fair_share = max(1, clone.total_max // max(1, len(reachable)))
    vacancies: Vacancies = {node: clone.node_max for node, score in reachable.items() if score >= 0 and clone.node_max}
    wanted, full = clone.total_max, Cause("node-max", number=clone.node_max)

    for instance in instances:
        node = current_node(instance)
        if node is None or node not in vacancies or clone.node_max - vacancies[node] >= fair_share:
            continue
        if state.is_assigned(instance) or has_failed(instance) or not allows(state.tables[instance.name], node):
            continue
        if kept := _keep_in_place(state, instance, AssignOptions(node, full), vacancies, wanted):
            state, vacancies, wanted = kept, _fill(vacancies, node, 1), wanted - 1

    for instance in instances:
        if state.is_assigned(instance):
            continue
        limit = full if wanted > 0 else Cause("total-max", number=clone.total_max)
        state = _attempt(state, instance, vacancies if wanted > 0 else {}, AssignOptions(limit=limit))
        if node := state.node_of(instance):
            vacancies, wanted = _fill(vacancies, node, 1), wanted - 1
    return state


def _keep_in_place(
    state: PlacementState, instance: Instance, options: AssignOptions, vacancies: Vacancies, wanted: int
) -> PlacementState | None:
    """Leave an instance on its node, unless better nodes have places for all that are still wanted."""
    node = str(options.preferred)
    if sum(vacancies.values()) - vacancies[node] < wanted and _last_trial_decides(state, instance):
        # Too few places are left elsewhere for the trials to end before this node is the only one.
        for part in family(instance):
            state = state.with_table(part, {node: state.tables[part.name].get(node, -INFINITY)})
        vacancies = {node: vacancies[node]}
    while wanted > 0:
        trial = _attempt(state, instance, vacancies, options)
        landed = trial.node_of(instance)
        if landed == options.preferred:
            return trial
        if landed is None or landed not in vacancies:
            return None
        # The trial is dropped. The better node would win until it is full, so all its places are reserved for others.
        vacancies, wanted = _fill(vacancies, landed, vacancies[landed]), wanted - vacancies[landed]
    return None


def _last_trial_decides(state: PlacementState, instance: Instance) -> bool:
    """Whether the trials before the one with a single node can neither fail where it succeeds, nor leave a trace."""
    cluster, parts = state.cluster, primitives(instance)
    clone = cluster.parents[instance.name]
    if not isinstance(state.room, Unlimited) or cluster.scenario.placement_strategy != "default":
        return False
    if isinstance(instance, Group) and not (instance.colocated and all(part.managed for part in parts)):
        return False
    # The score with which an instance stays is handed on to what must be with its role.
    followers = (colocation for colocation in cluster.scenario.colocations if colocation.primary == clone.name)
    if any(colocation.primary_role and colocation.score >= INFINITY for colocation in followers):
        return False
    inside = {part.name for part in parts}
    for colocation in concat(cluster.primaries[part.name] for part in parts):
        if colocation.primary in inside:
            continue
        primary = cluster.resources[colocation.primary]
        is_paired = isinstance(primary, Clone) and interleaves(cluster.resources[colocation.dependent], primary)
        if not state.is_assigned(primary) or (
            is_mandatory(colocation.score) and (is_paired or colocation.dependent_role)
        ):
            return False
    return True


def _attempt(state: PlacementState, instance: Instance, vacancies: Vacancies, options: AssignOptions) -> PlacementState:
    for part in family(instance):
        state = state.with_table(part, confine(state.tables[part.name], () if is_orphan(instance) else vacancies))
    return _assign(state, instance, options)


def _fill(vacancies: Vacancies, node: str, places: int) -> Vacancies:
    left = vacancies.get(node, 0) - places
    return {**vacancies, node: left} if left > 0 else dissoc(vacancies, node)


def precedence(state: PlacementState, clone: Clone, priorities: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
    """A sort key for each instance. Those with the best reason to stay where they are come first."""

    def key(number: int, instance: Instance) -> tuple[int, ...]:
        nodes = active_nodes(instance)
        is_banned = bool(nodes) and not allows(state.tables[instance.name], nodes[0])
        sort_key = (max(len(nodes), 1), is_banned, -priorities[instance.name])
        if is_banned or not nodes:
            return (*sort_key, True)
        node = nodes[0]
        key_on_node = (*sort_key, False, node not in state.cluster.available)
        if node not in state.tables[clone.name]:
            return (*key_on_node, True)
        return (*key_on_node, False, has_failed(instance), -_colocation_score(state, instance, node), number)

    return {instance.name: key(number, instance) for number, instance in enumerate(clone.instances)}


def _colocation_score(state: PlacementState, instance: Instance, node: str) -> int:
    """The score that the instance's colocated resources give its node."""
    table: NodeScores = {node: 0}
    for colocation in state.cluster.primaries[instance.name]:
        table = add_colocated_scores(state, table, colocation.primary, colocation, MergeMode(binding=True))
    for colocation in state.cluster.dependents[instance.name]:
        table = add_colocated_scores(
            state, table, colocation.dependent, colocation, MergeMode(nonnegative=True, binding=True)
        )
    return table[node]


def promotion_scores(state: PlacementState, clone: Clone) -> dict[str, NodeScores]:
    """Each instance's promotion score, on the nodes where it has one that counts."""
    copies = groupby(lambda part: part.resource, () if clone.unique else primitives(clone))
    # What an anonymous clone knows of a node where it does not run holds for every instance.
    idle = valmap(_known_idle, copies)

    def counted(part: Primitive) -> NodeScores:
        table, seen = state.tables[part.name], part.known_on.union(part.running_on)
        nodes = seen.union(idle.get(part.resource, ())) if seen else table
        return {node: score for node, score in part.promotion_scores.items() if node in nodes and allows(table, node)}

    return {instance.name: merge_with(sum, map(counted, primitives(instance))) for instance in clone.instances}


def _known_idle(parts: Sequence[Primitive]) -> set[str]:
    return set(concat(part.known_on for part in parts)).difference(*(part.running_on for part in parts))


def favour_promotable(state: PlacementState, clone: Clone) -> tuple[PlacementState, Mapping[str, int]]:
    """Raise the scores of nodes where instances could be promoted. Also return their priorities, raised likewise."""
    priorities = {instance.name: instance.priority for instance in clone.instances}
    if not clone.promotable:
        return state, priorities
    scores = promotion_scores(state, clone)
    for instance in clone.instances:
        bonus = {
            node: score
            for node, score in scores[instance.name].items()
            if score > 0 and node in state.cluster.available
        }
        state = state.with_table(instance, add_on(state.tables[instance.name], bonus))
        priorities[instance.name] = max(instance.priority, 0, *bonus.values())
    return state, priorities


def choose_roles(
    state: PlacementState, clone: Clone, instances: Sequence[Instance], priorities: Mapping[str, int]
) -> tuple[PlacementState, Sequence[Instance]]:
    """Promote the best of the placed instances. Also return all instances, by promotion priority."""
    homes = {instance.name: node for instance in instances if (node := state.node_of(instance))}
    scores = promotion_scores(state, clone)
    promotion_priorities = {
        instance.name: _promotion_priority(state, instance, homes[instance.name], scores[instance.name])
        for instance in instances
        if instance.name in homes
    }
    table = _node_ranks(
        state, clone, [(homes[name], priority) for name, priority in promotion_priorities.items() if priority >= 0]
    )
    state = state.with_table(clone, table)
    ranks = {
        name: priority if priority < 0 else table.get(homes[name], -INFINITY)
        for name, priority in promotion_priorities.items()
    }
    ranks |= {instance.name: INFINITY for instance in instances if _is_unmanaged(instance) and _is_promoted(instance)}
    keys = precedence(state, clone, {**priorities, **promotion_priorities})

    def sort_key(instance: Instance) -> tuple[int, bool, bool, tuple[int, ...]]:
        return -ranks.get(instance.name, 0), not _is_promoted(instance), not active_nodes(instance), keys[instance.name]

    ranked = sorted(instances, key=sort_key)
    promoted: Counter[str] = Counter()
    for instance in (instance for instance in ranked if instance.name in homes):
        node, rank = homes[instance.name], ranks[instance.name]
        has_place = promoted.total() < clone.promoted_max and promoted[node] < clone.promoted_node_max
        if _is_promoted(instance) if _is_unmanaged(instance) else has_place and _may_promote(state, instance, rank):
            promoted[node] += 1
            state = _promote(state, instance, rank)
    return state, ranked


def _is_unmanaged(instance: Instance) -> bool:
    return not all(part.managed for part in primitives(instance))


def _is_promoted(instance: Instance) -> bool:
    return any(part.promoted for part in primitives(instance))


def _may_promote(state: PlacementState, instance: Instance, rank: int) -> bool:
    policy = state.cluster.scenario.without_quorum
    is_frozen = policy == "demote" or (policy == "freeze" and not _is_promoted(instance))
    is_whole = all(state.assignments[part.name].node in state.cluster.available for part in primitives(instance))
    return rank >= 0 and is_whole and not is_frozen


def _promote(state: PlacementState, instance: Instance, rank: int) -> PlacementState:
    assignments = state.assignments
    for part in primitives(instance):
        assigned = assignments[part.name]
        if part.managed:
            reasons = (*assigned.reasons, Cause("rank", number=rank))
            assignments = assignments.set(part.name, replace(assigned, role="Promoted", reasons=reasons))
    return replace(state, assignments=assignments)


def _promotion_priority(state: PlacementState, instance: Instance, node: str, scores: NodeScores) -> int:
    """An instance's promotion priority on its node. A negative one rules it out."""
    if any(part.max_role != "Promoted" for part in primitives(instance)):
        return -INFINITY
    located = (
        location.scores.get(node, 0) for location in state.cluster.locations[instance.name] if location.for_promoted
    )
    colocated = (
        _role_colocation_score(state, node, colocation)
        for colocation in state.cluster.primaries[instance.name]
        if colocation.dependent_role
    )
    return reduce(add, (*located, *colocated), scores.get(node, -1))


def _role_colocation_score(state: PlacementState, node: str, colocation: Colocation) -> int:
    """What a colocation for one of the clone's roles adds to the promotion priority on this node."""
    primary, role = state.cluster.resources[colocation.primary], colocation.primary_role
    if not state.is_assigned(primary):
        return 0
    alike = state.cluster.alike(node, colocation)
    if isinstance(primary, Clone):
        is_met = not hosts(state, primary, role).keys().isdisjoint(alike)
    else:
        assignments = followed(state, primary, colocation.score)
        is_met = any(assigned.node in alike and role in (None, assigned.role) for assigned in assignments)
    if colocation.dependent_role != "Promoted":
        return -colocation.score if is_met else 0
    return colocation.score if is_met else -INFINITY if colocation.score >= INFINITY else 0


def _node_ranks(state: PlacementState, clone: Clone, promotion_priorities: Sequence[tuple[str, int]]) -> NodeScores:
    """The clone's scores, plus the promotion priorities and the scores of its promoted role's dependents."""
    table, path = state.tables[clone.name], frozenset({clone.name})
    for node, priority in promotion_priorities:
        table = add_on(table, {node: priority})
    for colocation in state.cluster.dependents[clone.name]:
        if colocation.primary_role == "Promoted":
            table = add_colocated_scores(
                state, table, colocation.dependent, colocation, MergeMode(nonnegative=True, path=path)
            )
    return table
