"""One wave of a roll: the running instances leave its nodes, and come home."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence

from returns.curry import partial

from htools.kernel.columns import usable_nodes
from htools.kernel.limits import migration_check
from htools.kernel.state import State
from htools.kernel.trial import down
from htools.model.cluster import home_group
from htools.model.instance import Instance
from htools.model.options import restrictions_on
from htools.model.outcomes import Move, Stuck
from htools.model.values import either, replace
from htools.moves.evacuate import targets_for
from htools.moves.every import kinds_for
from htools.moves.routes import MoveKind, steps_to
from htools.moves.single import best_move, mover_for
from htools.plans.emptying import (
    MOST_DEFIED,
    Preference,
    after_clearing,
    by_a_move,
    closed_off,
    evenly,
    in_turn,
    is_running,
    primaries_on,
)
from htools.plans.lawful import LawfulMove, is_free_to_move, lawful_moves, taking
from htools.plans.plan import PlannedMove, Undone
from htools.plans.repair import MIGRATIONS
from htools.plans.search import Draft, Watch, pursue, with_move
from htools.violations import exceeded_limits, fatal_failures

GOING_DOWN = "going down in this wave"


def still_running_on(draft: Draft, nodes: Sequence[str], staying: Container[str]) -> list[Instance]:
    return [each for each in primaries_on(draft.state, nodes) if is_running(each) and each.name not in staying]


def way_out(start: Draft, nodes: Sequence[str], staying: Container[str], preference: Preference, watch: Watch) -> Draft:
    """No disk is copied and no bystander moves for the sake of a larger wave, only where a node alone needs it."""

    def left() -> list[Instance]:
        return still_running_on(draft, nodes, staying)

    draft, is_alone = closed_off(start, frozenset(nodes), GOING_DOWN), len(nodes) == 1
    migrate = partial(by_a_move, MIGRATIONS, preference, _drawbacks)
    draft = in_turn(draft, migrate, left(), watch)
    # A replica may have had to wait for another to leave a rack.
    draft = in_turn(draft, migrate, [each for each in left() if each.tags], watch)
    if is_alone and fit_in_sum(draft.state, nodes[0], left()):
        draft = in_turn(draft, partial(after_clearing, "primary", MIGRATIONS, migrate), left(), watch, MOST_DEFIED)
    copying = [each for each in left() if each.template == "drbd" and (is_alone or not _can_migrate(start, each))]
    draft = in_turn(draft, partial(by_a_move, ("rf",), preference, _drawbacks), copying, watch)
    return replace(draft, options=start.options)


def fit_in_sum(state: State, node: str, instances: Sequence[Instance]) -> bool:
    """Whether the rest of the node's group has as much memory free as they take."""
    others = (name for name in usable_nodes(state.columns, state.cluster.nodes[node].group) if name != node)
    free_mib = sum(max(0, state.cluster.nodes[name].free_memory_mib) for name in others)
    return not instances or sum(each.memory_mib for each in instances) < free_mib


def _can_migrate(draft: Draft, instance: Instance) -> bool:
    return any(lawful_moves(draft, instance, evenly(draft, instance), MIGRATIONS))


def _drawbacks(lawful: LawfulMove) -> tuple[int, ...]:
    """There is no way back from a move that mends a rule, or that the migration tags allow one way only."""
    columns, home = lawful.mover.columns, lawful.mover.instance.nodes[:1]
    one_way = bool(columns.layout.scheme.migration) and bool(
        migration_check(columns, down(columns, lawful.nodes[:1]), down(columns, home)).broken.any()
    )
    return one_way or lawful.breaches < 0, max(0, lawful.shunned)


def why_staying(draft: Draft, instance: Instance) -> Undone:
    """`draft` has moved all else that can leave its node."""
    state, node = draft.state, frozenset(instance.nodes[:1])
    group = home_group(state.cluster, instance)
    if not kinds_for(instance):
        return Undone("stuck", group=group, stuck=Stuck(instance, "immovable"))
    if not is_free_to_move(draft, instance):
        return Undone("fixed", group=group, stuck=Stuck(instance, "immovable"))
    mover = mover_for(state, instance, draft.options)
    targets = [name for name in targets_for(node, state, instance) if name not in instance.nodes]
    routes: tuple[MoveKind, ...] = ("f", "rf") if instance.template == "drbd" else ("m",)
    found = (either(best_move(mover, group, targets, (kind,))) for kind in routes)
    stuck = next((each for each in found if isinstance(each, Stuck)), None)
    return Undone("stuck" if stuck else "side-effects", group=group, stuck=stuck or Stuck(instance, "nodes"))


def way_home(start: Draft, away: Draft, nodes: Container[str], watch: Watch) -> Draft:
    """The way out backwards. A new mirror is kept, which saves a second copy, unless it leaves anything worse."""
    back = partial(pursue, replace(away, moves=(), notes=len(away.moves)), watch=watch)
    home = back(partial(_retrace, away.moves, nodes, False))
    groups = {each.move.group for each in away.moves if each.kind == "rf"}
    if groups and _faults(home.state, groups) - _faults(start.state, groups):
        return back(partial(_retrace, away.moves, nodes, True))
    return home


def _faults(state: State, groups: set[str]) -> Counter[object]:
    fatal = (violation for group in groups for violation in fatal_failures(state.columns, group))
    found: Counter[object] = Counter()
    for each in (*exceeded_limits(state.columns), *fatal):
        found[each.kind, each.nodes] += int(each.size) + 1
    return found


def _retrace(moves: Sequence[PlannedMove], emptied: Container[str], mirrors_too: bool, draft: Draft) -> Iterator[Draft]:
    """The goal. Its notes say how many of `moves` have yet to be undone."""
    for turn in reversed(range(draft.notes)):
        move, kind = moves[turn].move, moves[turn].kind
        instance, old = draft.state.cluster.instances[move.instance.name], move.instance.nodes
        ways: list[tuple[MoveKind, tuple[str, ...]]] = [("fr", old)] * (kind == "rf" and mirrors_too)
        ways.append(("m", old) if kind == "m" else ("f", instance.nodes[::-1]))
        for back, nodes in ways:
            if nodes[0] == old[0]:
                yield from (replace(each, notes=turn) for each in _returns(draft, instance, back, nodes, emptied))


def _returns(
    draft: Draft, instance: Instance, kind: MoveKind, nodes: tuple[str, ...], emptied: Container[str]
) -> Iterator[Draft]:
    state, home = draft.state, draft.state.cluster.nodes[nodes[0]]
    # An emptied node has the room that it had, so most returns need no trial.
    if (
        kind in MIGRATIONS
        and home.name in emptied
        and home.usable
        and not state.columns.layout.scheme.migration
        and all(each.nodes.isdisjoint(nodes) for each in restrictions_on(draft.options, state, instance))
    ):
        yield with_move(draft, Move(instance, home.group, nodes, steps_to((kind,), instance, nodes)), kind, "return")
        return
    lawful = lawful_moves(draft, instance, lambda move, _: move.nodes != nodes, (kind,))
    if (first := next(lawful, None)) and first.nodes == nodes:
        yield taking(draft, first, "return")
