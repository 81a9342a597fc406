"""The order in which the top-level resources get to choose."""

from collections.abc import Sequence

from htools.clones.placement.colocated_scores import MergeMode, add_colocated_scores
from htools.clones.placement.node_choice import ranked_nodes
from htools.clones.placement.state import PlacementState
from htools.clones.resources import Resource, ResourceGroup, active_nodes
from htools.clones.scores import INFINITY, Table, has_usable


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
    last = resource.members[-1] if isinstance(resource, ResourceGroup) else resource
    table, mode = state.tables[last.name], MergeMode(towards_primaries=True, path=frozenset({last.name}))
    for each in state.cluster.primaries[last.name] if has_usable(table, state.cluster.available) else ():
        table = add_colocated_scores(state, table, each.primary, each, mode)
    return table
