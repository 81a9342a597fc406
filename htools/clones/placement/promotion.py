"""Choosing which instances of a promotable clone are promoted."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce

from toolz import concat, groupby, merge_with, valmap

from htools.clones.causes import Cause
from htools.clones.placement.colocated_scores import MergeMode, add_colocated_scores
from htools.clones.placement.instance_order import precedence
from htools.clones.placement.primaries import followed, hosts
from htools.clones.placement.state import PlacementState
from htools.clones.resources import Clone, Instance, Primitive, active_nodes, primitives
from htools.clones.scenario import Colocation
from htools.clones.scores import INFINITY, Table, add, add_on, allows
from htools.model.values import replace


def promotion_scores(state: PlacementState, clone: Clone) -> dict[str, Table]:
    """Each instance's promotion score, on the nodes where it has one that counts."""
    copies = groupby(lambda part: part.resource, () if clone.unique else primitives(clone))
    # What an anonymous clone knows of a node where it does not run holds for every instance.
    idle = valmap(_known_idle, copies)

    def counted(part: Primitive) -> Table:
        table, seen = state.tables[part.name], part.known_on.union(part.running_on)
        nodes = seen.union(idle.get(part.resource, ())) if seen else table
        return {node: score for node, score in part.promotion_scores.items() if node in nodes and allows(table, node)}

    return {instance.name: merge_with(sum, map(counted, primitives(instance))) for instance in clone.instances}


def _known_idle(parts: Sequence[Primitive]) -> set[str]:
    return set(concat(part.known_on for part in parts)).difference(*(part.running_on for part in parts))


def favour_promotable(state: PlacementState, clone: Clone) -> tuple[PlacementState, Mapping[str, int]]:
    """Draw instances to the nodes where they could be promoted. Also gives their priorities, raised likewise."""
    priorities = {instance.name: instance.priority for instance in clone.instances}
    if not clone.promotable:
        return state, priorities
    scores = promotion_scores(state, clone)
    for instance in clone.instances:
        pull = {
            node: score
            for node, score in scores[instance.name].items()
            if score > 0 and node in state.cluster.available
        }
        state = state.with_table(instance, add_on(state.tables[instance.name], pull))
        priorities[instance.name] = max(instance.priority, 0, *pull.values())
    return state, priorities


def choose_roles(
    state: PlacementState, clone: Clone, instances: Sequence[Instance], priorities: Mapping[str, int]
) -> tuple[PlacementState, Sequence[Instance]]:
    """Promote the best of the placed instances. Also gives all instances in the order of their claims."""
    homes = {instance.name: node for instance in instances if (node := state.node_of(instance))}
    scores = promotion_scores(state, clone)
    claims = {
        instance.name: _claim(state, instance, homes[instance.name], scores[instance.name])
        for instance in instances
        if instance.name in homes
    }
    table = _node_ranks(state, clone, [(homes[name], claim) for name, claim in claims.items() if claim >= 0])
    state = state.with_table(clone, table)
    ranks = {name: claim if claim < 0 else table.get(homes[name], -INFINITY) for name, claim in claims.items()}
    ranks |= {instance.name: INFINITY for instance in instances if _is_fixed(instance) and _is_promoted(instance)}
    keys = precedence(state, clone, {**priorities, **claims})

    def standing(instance: Instance) -> tuple[int, bool, bool, tuple[int, ...]]:
        return -ranks.get(instance.name, 0), not _is_promoted(instance), not active_nodes(instance), keys[instance.name]

    ranked = sorted(instances, key=standing)
    promoted: Counter[str] = Counter()
    for instance in (each for each in ranked if each.name in homes):
        node, rank = homes[instance.name], ranks[instance.name]
        has_place = promoted.total() < clone.promoted_max and promoted[node] < clone.promoted_node_max
        if _is_promoted(instance) if _is_fixed(instance) else has_place and _may_promote(state, instance, rank):
            promoted[node] += 1
            state = _promote(state, instance, rank)
    return state, ranked


def _is_fixed(instance: Instance) -> bool:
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


def _claim(state: PlacementState, instance: Instance, node: str, scores: Table) -> int:
    """An instance's own case for promotion on its node. A negative one rules it out."""
    if any(part.ceiling != "Promoted" for part in primitives(instance)):
        return -INFINITY
    located = (each.scores.get(node, 0) for each in state.cluster.locations[instance.name] if each.for_promoted)
    colocated = (_pull(state, node, each) for each in state.cluster.primaries[instance.name] if each.dependent_role)
    return reduce(add, (*located, *colocated), scores.get(node, -1))


def _pull(state: PlacementState, node: str, colocation: Colocation) -> int:
    """What a colocation for one of the clone's roles adds to a claim on this node."""
    primary, role = state.cluster.resources[colocation.primary], colocation.primary_role
    if not state.is_settled(primary):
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


def _node_ranks(state: PlacementState, clone: Clone, claims: Sequence[tuple[str, int]]) -> Table:
    """The clone's table with the claims in it, swayed by the dependents of its promoted role."""
    table, path = state.tables[clone.name], frozenset({clone.name})
    for node, claim in claims:
        table = add_on(table, {node: claim})
    for each in state.cluster.dependents[clone.name]:
        if each.primary_role == "Promoted":
            table = add_colocated_scores(state, table, each.dependent, each, MergeMode(gentle=True, path=path))
    return table
