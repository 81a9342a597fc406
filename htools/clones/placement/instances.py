"""Sharing out a clone's instances: first those that can stay where they are, then the rest."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from toolz import dissoc

from htools.clones.causes import Cause
from htools.clones.placement.node_choice import AttemptTerms
from htools.clones.placement.primaries import interleaves
from htools.clones.placement.state import Boundless, PlacementState
from htools.clones.resources import (
    Clone,
    Instance,
    ResourceGroup,
    current_node,
    family,
    has_failed,
    is_orphan,
    primitives,
)
from htools.clones.scores import INFINITY, allows, confine, is_mandatory

Assign: TypeAlias = Callable[[PlacementState, Instance, AttemptTerms], PlacementState]
# How many more instances each node may take. A node that may take none is left out.
Vacancies: TypeAlias = Mapping[str, int]


def distribute(state: PlacementState, clone: Clone, instances: Sequence[Instance], assign: Assign) -> PlacementState:
    reachable = {node: score for node, score in state.tables[clone.name].items() if node in state.cluster.available}
    fair_share = max(1, clone.total_max // max(1, len(reachable)))
    vacancies: Vacancies = {node: clone.node_max for node, score in reachable.items() if score >= 0 and clone.node_max}
    wanted, full = clone.total_max, Cause("node-max", number=clone.node_max)

    for instance in instances:
        node = current_node(instance)
        if node is None or node not in vacancies or clone.node_max - vacancies[node] >= fair_share:
            continue
        if state.is_settled(instance) or has_failed(instance) or not allows(state.tables[instance.name], node):
            continue
        if kept := _keep_in_place(state, instance, AttemptTerms(node, full), vacancies, wanted, assign):
            state, vacancies, wanted = kept, _fill(vacancies, node, 1), wanted - 1

    for instance in instances:
        if state.is_settled(instance):
            continue
        limit = full if wanted > 0 else Cause("total-max", number=clone.total_max)
        state = _attempt(state, instance, vacancies if wanted > 0 else {}, AttemptTerms(limit=limit), assign)
        if node := state.node_of(instance):
            vacancies, wanted = _fill(vacancies, node, 1), wanted - 1
    return state


def _keep_in_place(
    state: PlacementState, instance: Instance, terms: AttemptTerms, vacancies: Vacancies, wanted: int, assign: Assign
) -> PlacementState | None:
    """The state with the instance left on its node, unless better nodes have places for all that are still wanted."""
    node = str(terms.preferred)
    if sum(vacancies.values()) - vacancies[node] < wanted and _last_trial_decides(state, instance):
        # Too few places are left elsewhere for the trials to end before this node is the only one.
        for part in family(instance):
            state = state.with_table(part, {node: state.tables[part.name].get(node, -INFINITY)})
        vacancies = {node: vacancies[node]}
    while wanted > 0:
        trial = _attempt(state, instance, vacancies, terms, assign)
        landed = trial.node_of(instance)
        if landed == terms.preferred:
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
    if not isinstance(state.room, Boundless) or cluster.scenario.placement_strategy != "default":
        return False
    if isinstance(instance, ResourceGroup) and not (instance.colocated and all(part.managed for part in parts)):
        return False
    # The score with which an instance stays is handed on to what must be with its role.
    followers = (each for each in cluster.scenario.colocations if each.primary == clone.name)
    if any(each.primary_role and each.score >= INFINITY for each in followers):
        return False
    inside = {part.name for part in parts}
    for each in (each for part in parts for each in cluster.primaries[part.name] if each.primary not in inside):
        primary = cluster.resources[each.primary]
        is_paired = isinstance(primary, Clone) and interleaves(cluster.resources[each.dependent], primary)
        if not state.is_settled(primary) or (is_mandatory(each.score) and (is_paired or each.dependent_role)):
            return False
    return True


def _attempt(
    state: PlacementState, instance: Instance, vacancies: Vacancies, terms: AttemptTerms, assign: Assign
) -> PlacementState:
    for part in family(instance):
        state = state.with_table(part, confine(state.tables[part.name], () if is_orphan(instance) else vacancies))
    return assign(state, instance, terms)


def _fill(vacancies: Vacancies, node: str, places: int) -> Vacancies:
    left = vacancies.get(node, 0) - places
    return {**vacancies, node: left} if left > 0 else dissoc(vacancies, node)
