"""The order in which a clone's instances get to choose."""

from collections.abc import Mapping

from htools.clones.board import Board
from htools.clones.layout import Layout
from htools.clones.resources import Clone, Instance, active_nodes, has_failed
from htools.clones.scores import Table, allows
from htools.clones.wishes import Manner, merge_wishes


def precedence(layout: Layout, board: Board, clone: Clone, priorities: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
    """A sort key for each instance. Those with the best claim to where they are come first."""

    def key(number: int, instance: Instance) -> tuple[int, ...]:
        nodes = active_nodes(instance)
        is_banned = bool(nodes) and not allows(board.tables[instance.name], nodes[0])
        standing = (max(len(nodes), 1), is_banned, -priorities[instance.name])
        if is_banned or not nodes:
            return (*standing, True)
        node = nodes[0]
        standing_here = (*standing, False, node not in layout.available)
        if node not in board.tables[clone.name]:
            return (*standing_here, True)
        return (*standing_here, False, has_failed(instance), -_company(layout, board, instance, node), number)

    return {instance.name: key(number, instance) for number, instance in enumerate(clone.instances)}


def _company(layout: Layout, board: Board, instance: Instance, node: str) -> int:
    """How much the resources that the instance is colocated with like its node."""
    table: Table = {node: 0}
    for colocation in layout.primaries[instance.name]:
        table = merge_wishes(layout, board, table, colocation.primary, colocation, Manner(binding=True))
    for colocation in layout.dependents[instance.name]:
        table = merge_wishes(layout, board, table, colocation.dependent, colocation, Manner(gentle=True, binding=True))
    return table[node]
