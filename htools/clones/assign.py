"""Giving every resource a node and a role, primaries before their dependents."""

from functools import partial

from htools.clones.board import Board, Room, opening_board
from htools.clones.causes import Cause
from htools.clones.distribution import distribute
from htools.clones.following import follow
from htools.clones.layout import Layout
from htools.clones.lineup import precedence
from htools.clones.promotion import choose_roles, favour_promotable
from htools.clones.resources import Clone, Group, Primitive, Resource, is_blocked
from htools.clones.scores import confine, is_mandatory
from htools.clones.seating import Terms, seat
from htools.clones.wishes import Manner, merge_wishes
from htools.model.values import replace


def assign_all(layout: Layout, room: Room) -> Board:
    board = opening_board(layout, room)
    for resource in sorted(layout.scenario.resources, key=lambda each: -each.priority):
        board = _assign(layout, board, resource, Terms())
    return board


def _assign(layout: Layout, board: Board, resource: Resource, terms: Terms) -> Board:
    if resource.name in board.busy or board.is_settled(resource):
        return board
    parent = layout.parents.get(resource.name)
    if parent and parent.name not in board.busy:
        return _assign(layout, board, parent, terms)
    entered = replace(board, busy=board.busy | {resource.name})
    if isinstance(resource, Primitive):
        assigned = _assign_primitive(layout, entered, resource, terms)
    elif isinstance(resource, Group):
        assigned = _assign_group(layout, entered, resource, terms)
    else:
        assigned = _assign_clone(layout, entered, resource)
    return replace(assigned, busy=board.busy)


def _assign_primitive(layout: Layout, board: Board, primitive: Primitive, terms: Terms) -> Board:
    table = board.tables[primitive.name]
    trail = [(terms.limit, table)]
    for mandatory in (True, False):
        for each in layout.primaries[primitive.name]:
            if is_mandatory(each.score) == mandatory:
                # The primary, if its turn has not come yet, hears this one's wishes as they now stand.
                board = _assign(layout, board.with_table(primitive, table), layout.resources[each.primary], Terms())
                table = follow(layout, board, primitive, table, each)
                trail.append((Cause("colocation", each.id, each.score), table))
        for each in layout.dependents[primitive.name]:
            if is_mandatory(each.score) == mandatory:
                table = merge_wishes(layout, board, table, each.dependent, each, Manner())
                trail.append((Cause("dependent", each.dependent), table))
    if primitive.ceiling == "Stopped" or primitive.orphan:
        trail.append((Cause("target-role"), confine(table, ())))
    return seat(layout, board, primitive, trail, terms.preferred)


def _assign_group(layout: Layout, board: Board, group: Group, terms: Terms) -> Board:
    for member in group.members:
        board = _assign(layout, board, member, terms)
    return replace(board, lineups=board.lineups.set(group.name, group.members))


def _assign_clone(layout: Layout, board: Board, clone: Clone) -> Board:
    if clone.promotable:
        board, priorities = favour_promotable(layout, board, clone)
    else:
        priorities = {instance.name: instance.priority for instance in clone.instances}
    for each in layout.primaries[clone.name]:
        board = _assign(layout, board, layout.resources[each.primary], Terms())
    for each in layout.dependents[clone.name]:
        swayed = merge_wishes(layout, board, board.tables[clone.name], each.dependent, each, Manner(gentle=True))
        board = board.with_table(clone, swayed)

    keys = precedence(layout, board, clone, priorities)
    lineup = sorted(clone.instances, key=lambda instance: keys[instance.name])
    board = distribute(layout, board, clone, lineup, partial(_assign, layout))
    board, ranked = choose_roles(layout, board, clone, lineup, priorities) if clone.promotable else (board, lineup)
    roster = [(instance, board.seat_of(instance)) for instance in ranked if not is_blocked(instance)]
    return replace(board, lineups=board.lineups.set(clone.name, ranked), rosters=board.rosters.set(clone.name, roster))
