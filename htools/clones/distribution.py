"""Sharing out a clone's instances: first those that can stay where they are, then the rest."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from htools.clones.board import Board
from htools.clones.causes import Cause
from htools.clones.layout import Layout
from htools.clones.resources import Clone, Instance, current_node, family, has_failed, is_orphan
from htools.clones.scores import allows, confine
from htools.clones.seating import Terms

Assign: TypeAlias = Callable[[Board, Instance, Terms], Board]
# How many more instances each node may take. A node that may take none is left out.
Vacancies: TypeAlias = Mapping[str, int]


def distribute(layout: Layout, board: Board, clone: Clone, lineup: Sequence[Instance], assign: Assign) -> Board:
    reachable = {node: score for node, score in board.tables[clone.name].items() if node in layout.available}
    fair_share = max(1, clone.total_max // max(1, len(reachable)))
    vacancies: Vacancies = {node: clone.node_max for node, score in reachable.items() if score >= 0 and clone.node_max}
    wanted = clone.total_max

    for instance in lineup:
        node = current_node(instance)
        if node is None or node not in vacancies or clone.node_max - vacancies[node] >= fair_share:
            continue
        if kept := _keep_in_place(board, clone, instance, node, vacancies, wanted, assign):
            board, vacancies, wanted = kept, _fill(vacancies, node, 1), wanted - 1

    for instance in lineup:
        if board.is_settled(instance):
            continue
        limit = _node_limit(clone) if wanted > 0 else Cause("total-max", number=clone.total_max)
        board = _attempt(board, instance, vacancies if wanted > 0 else {}, Terms(limit=limit), assign)
        if node := board.node_of(instance):
            vacancies, wanted = _fill(vacancies, node, 1), wanted - 1
    return board


def _keep_in_place(
    board: Board, clone: Clone, instance: Instance, node: str, vacancies: Vacancies, wanted: int, assign: Assign
) -> Board | None:
    """The board with the instance left on its node, unless better nodes have places for all that are still wanted."""
    if board.is_settled(instance) or has_failed(instance) or not allows(board.tables[instance.name], node):
        return None
    while wanted > 0:
        trial = _attempt(board, instance, vacancies, Terms(node, _node_limit(clone)), assign)
        landed = trial.node_of(instance)
        if landed == node:
            return trial
        if landed is None or landed not in vacancies:
            return None
        # The trial is dropped. The better node would win until it is full, so all its places are reserved for others.
        vacancies, wanted = _fill(vacancies, landed, vacancies[landed]), wanted - vacancies[landed]
    return None


def _attempt(board: Board, instance: Instance, vacancies: Vacancies, terms: Terms, assign: Assign) -> Board:
    for part in family(instance):
        board = board.with_table(part, confine(board.tables[part.name], () if is_orphan(instance) else vacancies))
    return assign(board, instance, terms)


def _fill(vacancies: Vacancies, node: str, places: int) -> Vacancies:
    left = dict(vacancies)
    if (remaining := left.pop(node, 0) - places) > 0:
        left[node] = remaining
    return left


def _node_limit(clone: Clone) -> Cause:
    return Cause("node-max", number=clone.node_max)
