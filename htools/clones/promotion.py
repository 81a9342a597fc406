"""Choosing which instances of a promotable clone are promoted."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce

from htools.clones.board import Board
from htools.clones.causes import Cause
from htools.clones.following import hosts, leaders
from htools.clones.layout import Layout
from htools.clones.lineup import precedence
from htools.clones.resources import Clone, Instance, Primitive, active_nodes, primitives
from htools.clones.scenario import Colocation
from htools.clones.scores import INFINITY, Table, add, add_on, allows
from htools.clones.wishes import Manner, merge_wishes
from htools.model.values import replace


def promotion_scores(board: Board, clone: Clone) -> dict[str, Table]:
    """Each instance's promotion score, on the nodes where it has one that counts."""
    known: dict[str, set[str]] = {}
    for part in () if clone.unique else primitives(clone):
        known.setdefault(part.resource, set()).update(part.known_on)
    # What an anonymous clone knows of a node where it does not run holds for every instance.
    idle = {resource: nodes - _running(clone, resource) for resource, nodes in known.items()}

    def counted(part: Primitive) -> Table:
        table, seen = board.tables[part.name], part.known_on.union(part.running_on)
        nodes = seen.union(idle.get(part.resource, ())) if seen else table
        return {node: score for node, score in part.promotion_scores.items() if node in nodes and allows(table, node)}

    return {instance.name: reduce(_sum, map(counted, primitives(instance))) for instance in clone.instances}


def _running(clone: Clone, resource: str) -> set[str]:
    return {node for part in primitives(clone) if part.resource == resource for node in part.running_on}


def _sum(left: Table, right: Table) -> Table:
    return {**left, **{node: left.get(node, 0) + score for node, score in right.items()}}


def favour_promotable(layout: Layout, board: Board, clone: Clone) -> tuple[Board, Mapping[str, int]]:
    """Draw instances to the nodes where they could be promoted. Also gives their priorities, raised likewise."""
    priorities = {}
    scores = promotion_scores(board, clone)
    for instance in clone.instances:
        pull = {node: score for node, score in scores[instance.name].items() if score > 0 and node in layout.available}
        board = board.with_table(instance, add_on(board.tables[instance.name], pull))
        priorities[instance.name] = max(instance.priority, 0, *pull.values())
    return board, priorities


def choose_roles(
    layout: Layout, board: Board, clone: Clone, lineup: Sequence[Instance], priorities: Mapping[str, int]
) -> tuple[Board, Sequence[Instance]]:
    """Promote the best of the placed instances. Also gives all instances in the order of their claims."""
    homes = {instance.name: node for instance in lineup if (node := board.node_of(instance))}
    scores = promotion_scores(board, clone)
    claims = {
        instance.name: _claim(layout, board, instance, homes[instance.name], scores[instance.name])
        for instance in lineup
        if instance.name in homes
    }
    table = _node_ranks(layout, board, clone, [(homes[name], claim) for name, claim in claims.items() if claim >= 0])
    board = board.with_table(clone, table)
    ranks = {name: claim if claim < 0 else table.get(homes[name], -INFINITY) for name, claim in claims.items()}
    ranks |= {instance.name: INFINITY for instance in lineup if _is_fixed(instance) and _is_promoted(instance)}
    keys = precedence(layout, board, clone, {**priorities, **claims})

    def standing(instance: Instance) -> tuple[int, bool, bool, tuple[int, ...]]:
        return -ranks.get(instance.name, 0), not _is_promoted(instance), not active_nodes(instance), keys[instance.name]

    ranked = sorted(lineup, key=standing)
    promoted: Counter[str] = Counter()
    for instance in (each for each in ranked if each.name in homes):
        node, rank = homes[instance.name], ranks[instance.name]
        has_place = promoted.total() < clone.promoted_max and promoted[node] < clone.promoted_node_max
        if _is_promoted(instance) if _is_fixed(instance) else has_place and _may_lead(layout, board, instance, rank):
            promoted[node] += 1
            board = _promote(board, instance, rank)
    return board, ranked


def _is_fixed(instance: Instance) -> bool:
    return not all(part.managed for part in primitives(instance))


def _is_promoted(instance: Instance) -> bool:
    return any(part.promoted for part in primitives(instance))


def _may_lead(layout: Layout, board: Board, instance: Instance, rank: int) -> bool:
    is_frozen = layout.scenario.without_quorum == "freeze" and not _is_promoted(instance)
    is_whole = all(board.seats[part.name].node in layout.available for part in primitives(instance))
    return rank >= 0 and is_whole and not is_frozen


def _promote(board: Board, instance: Instance, rank: int) -> Board:
    seats = board.seats
    for part in primitives(instance):
        seat = seats[part.name]
        if part.managed:
            reasons = (*seat.reasons, Cause("rank", number=rank))
            seats = seats.set(part.name, replace(seat, role="Promoted", reasons=reasons))
    return replace(board, seats=seats)


def _claim(layout: Layout, board: Board, instance: Instance, node: str, scores: Table) -> int:
    """An instance's own case for promotion on its node. A negative one rules it out."""
    if any(part.ceiling != "Promoted" for part in primitives(instance)):
        return -INFINITY
    located = (each.scores.get(node, 0) for each in layout.locations[instance.name] if each.for_promoted)
    colocated = (_pull(layout, board, node, each) for each in layout.primaries[instance.name] if each.dependent_role)
    return reduce(add, (*located, *colocated), scores.get(node, -1))


def _pull(layout: Layout, board: Board, node: str, colocation: Colocation) -> int:
    """What a colocation for one of the clone's roles adds to a claim on this node."""
    primary, role = layout.resources[colocation.primary], colocation.primary_role
    if not board.is_settled(primary):
        return 0
    if isinstance(primary, Clone):
        is_met = node in hosts(board, primary, role)
    else:
        seats = (board.seats[leader.name] for leader in leaders(primary, colocation.score))
        is_met = any(seat.node == node and role in (None, seat.role) for seat in seats)
    if colocation.dependent_role != "Promoted":
        return -colocation.score if is_met else 0
    return colocation.score if is_met else -INFINITY if colocation.score >= INFINITY else 0


def _node_ranks(layout: Layout, board: Board, clone: Clone, claims: Sequence[tuple[str, int]]) -> Table:
    """The clone's table with the claims in it, swayed by what is colocated with its promoted role."""
    table, path = board.tables[clone.name], frozenset({clone.name})
    for node, claim in claims:
        table = add_on(table, {node: claim})
    for each in layout.primaries[clone.name]:
        if each.dependent_role == "Promoted":
            manner = Manner(binding=each.score >= INFINITY, path=path)
            table = merge_wishes(layout, board, table, each.primary, each, manner)
    for each in layout.dependents[clone.name]:
        if each.primary_role == "Promoted":
            table = merge_wishes(layout, board, table, each.dependent, each, Manner(gentle=True, path=path))
    return table
