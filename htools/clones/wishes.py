"""How the preferences of one resource sway another that it is colocated with."""

from msgspec import Struct

from htools.clones.board import Board
from htools.clones.layout import Layout
from htools.clones.resources import Group, Resource
from htools.clones.scenario import Colocation
from htools.clones.scores import INFINITY, Table, add, has_usable, weaken, weigh
from htools.model.values import replace

# Marks a node that a gentle merge would have forbidden. It counts as forbidden until the merge ends, and then as 1.
_SPARED = -100 * INFINITY


class Manner(Struct, frozen=True):
    # A gentle merge forbids no node that was allowed.
    gentle: bool = False
    # A binding merge stands even if it leaves no usable node.
    binding: bool = False
    # The resources that it has come through, and will not enter again.
    path: frozenset[str] = frozenset()
    factor: float = 1.0


def merge_wishes(
    layout: Layout, board: Board, table: Table, source_name: str, colocation: Colocation, manner: Manner
) -> Table:
    """Add the scores of one end of a colocation to the table, and then, ever more weakly, those of its dependents."""
    source = speaker(layout.resources[source_name])
    if source.name in manner.path:
        return table
    factor = weaken(manner.factor, colocation.score)
    merged = _add_weighed(layout, board, table, source, colocation, factor, manner.gentle)
    if has_usable(merged, layout.available):
        onward = replace(manner, binding=False, path=manner.path | {source.name}, factor=factor)
        for further in layout.dependents[source.name]:
            merged = merge_wishes(layout, board, merged, further.dependent, further, onward)
    elif not manner.binding:
        return table
    return {node: 1 if score == _SPARED else score for node, score in merged.items()} if manner.gentle else merged


def speaker(resource: Resource) -> Resource:
    """A group speaks through its first member, on which the others depend."""
    return resource.members[0] if isinstance(resource, Group) else resource


def _add_weighed(
    layout: Layout, board: Board, table: Table, source: Resource, colocation: Colocation, factor: float, gentle: bool
) -> Table:
    theirs = board.tables[source.name]
    wishes = {node: theirs.get(node, -INFINITY) if node in layout.available else -INFINITY for node in table}
    deltas = weigh(factor, set(wishes.values()))
    if factor < 0:
        # Being shunned by one that it shuns attracts the primary only if that frees the dependent's one node.
        is_cornered = sum(score >= 0 for score in board.tables[colocation.dependent].values()) == 1
        stickiness = layout.resources[colocation.primary].stickiness
        deltas = {
            wish: delta if wish >= 0 or (is_cornered and stickiness < -wish) else 0 for wish, delta in deltas.items()
        }
    combine = _add_gently if gentle else add
    return {node: combine(score, delta) if (delta := deltas[wishes[node]]) else score for node, score in table.items()}


def _add_gently(score: int, delta: int) -> int:
    if score == _SPARED:
        return score
    total = add(score, delta)
    if total >= 0 or score < 0:
        return total
    return _SPARED if score else 0
