"""The order in which a clone's instances get to choose."""

from collections.abc import Mapping

from htools.clones.placement.colocated_scores import MergeMode, add_colocated_scores
from htools.clones.placement.state import PlacementState
from htools.clones.resources import Clone, Instance, active_nodes, has_failed
from htools.clones.scores import Table, allows


def precedence(state: PlacementState, clone: Clone, priorities: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
    """A sort key for each instance. Those with the best claim to where they are come first."""

    def key(number: int, instance: Instance) -> tuple[int, ...]:
        nodes = active_nodes(instance)
        is_banned = bool(nodes) and not allows(state.tables[instance.name], nodes[0])
        standing = (max(len(nodes), 1), is_banned, -priorities[instance.name])
        if is_banned or not nodes:
            return (*standing, True)
        node = nodes[0]
        standing_here = (*standing, False, node not in state.cluster.available)
        if node not in state.tables[clone.name]:
            return (*standing_here, True)
        return (*standing_here, False, has_failed(instance), -_colocation_score(state, instance, node), number)

    return {instance.name: key(number, instance) for number, instance in enumerate(clone.instances)}


def _colocation_score(state: PlacementState, instance: Instance, node: str) -> int:
    """How much the resources that the instance is colocated with like its node."""
    table: Table = {node: 0}
    for colocation in state.cluster.primaries[instance.name]:
        table = add_colocated_scores(state, table, colocation.primary, colocation, MergeMode(binding=True))
    for colocation in state.cluster.dependents[instance.name]:
        table = add_colocated_scores(
            state, table, colocation.dependent, colocation, MergeMode(gentle=True, binding=True)
        )
    return table[node]
