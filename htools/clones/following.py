"""How a dependent follows a primary that already has its nodes."""

from collections.abc import Sequence

from htools.clones.board import Board
from htools.clones.layout import Layout
from htools.clones.resources import Clone, Group, Instance, Primitive, Resource, Role, is_blocked
from htools.clones.scenario import Colocation
from htools.clones.scores import INFINITY, Table, add, add_on, confine, has_usable, is_mandatory


def follow(layout: Layout, board: Board, dependent: Primitive, table: Table, colocation: Colocation) -> Table:
    """The dependent's table once the colocation is applied."""
    primary = layout.resources[colocation.primary]
    if not board.is_settled(primary):
        return table
    if isinstance(primary, Clone):
        followed = _follow_clone(layout, board, dependent, table, primary, colocation)
    else:
        followed = _follow_instance(layout, board, dependent, table, primary, colocation)
    may_yield = colocation.dependent_role == "Promoted" or -INFINITY < colocation.score < 0
    return table if may_yield and not has_usable(followed, layout.available) else followed


def leaders(primary: Instance, score: int) -> Sequence[Primitive]:
    """The parts that a dependent follows. A mandatory one needs the whole of a group, and so its last member."""
    if not isinstance(primary, Group):
        return (primary,)
    if not primary.colocated:
        return primary.members if score < INFINITY else ()
    return (primary.members[-1 if score >= INFINITY else 0],)


def hosts(board: Board, clone: Clone, role: Role | None = None) -> dict[str, Instance]:
    """For each node, the first instance that will run there, in this role if one is given."""
    seats = ((instance, board.seat_of(instance)) for instance in reversed(board.lineups[clone.name]))
    return {
        seat.node: instance
        for instance, seat in seats
        if seat and seat.node and role in (None, seat.role) and not is_blocked(instance)
    }


def _follow_instance(
    layout: Layout, board: Board, dependent: Primitive, table: Table, primary: Instance, colocation: Colocation
) -> Table:
    if colocation.dependent_role not in (None, dependent.ceiling) or colocation.dependent_role == "Promoted":
        return table
    for leader in leaders(primary, colocation.score):
        seat = board.seats[leader.name]
        if colocation.primary_role in (None, seat.role):
            followed = _follow_node(table, seat.node, colocation.score)
            if is_mandatory(colocation.score) or has_usable(followed, layout.available):
                table = followed
    return table


def _follow_node(table: Table, node: str | None, score: int) -> Table:
    if node is None:
        return table if score < 0 else {name: add(own, -score) for name, own in table.items()}
    return confine(table, (node,)) if score >= INFINITY else add_on(table, {node: score})


def _follow_clone(
    layout: Layout, board: Board, dependent: Primitive, table: Table, primary: Clone, colocation: Colocation
) -> Table:
    if primary.promotable and colocation.primary_role:
        return _follow_role(board, table, primary, colocation)
    if _interleaves(layout.resources[colocation.dependent], primary):
        partner = _partner(layout, board, table, primary)
        if partner is None:
            return confine(table, ()) if colocation.score >= INFINITY else table
        return _follow_instance(layout, board, dependent, table, partner, colocation)
    if colocation.score >= INFINITY:
        return confine(table, hosts(board, primary))
    for instance in board.lineups[primary.name]:
        table = _follow_instance(layout, board, dependent, table, instance, colocation)
    return table


def _follow_role(board: Board, table: Table, primary: Clone, colocation: Colocation) -> Table:
    seats = (board.seat_of(instance) for instance in board.lineups[primary.name])
    in_role = [(seat.node, seat.score) for seat in seats if seat and seat.node and seat.role == colocation.primary_role]
    if colocation.score < INFINITY:
        for node, _ in in_role:
            table = add_on(table, {node: colocation.score})
        return table
    if colocation.dependent_role == colocation.primary_role == "Promoted":
        return table
    scores = dict(in_role)
    return add_on(confine(table, scores), scores)


def _interleaves(dependent: Resource, primary: Clone) -> bool:
    return isinstance(dependent, Clone) and dependent.interleave and dependent.node_max == primary.node_max


def _partner(layout: Layout, board: Board, table: Table, primary: Clone) -> Instance | None:
    """The primary's instance on the best of the dependent's nodes that has one."""
    partners = hosts(board, primary)

    def rank(node: str) -> tuple[int, int, str]:
        return -table[node] if node in layout.available else INFINITY, board.load[node], node

    best = min((node for node in table if node in partners), key=rank, default=None)
    return None if best is None else partners[best]
