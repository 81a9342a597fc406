"""Clearing outsiders off a reservation's nodes: which moves, in which order, and what has to stay."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import islice
from typing import TypeAlias

from msgspec import Struct
from pyrsistent import pmap
from returns.curry import partial
from returns.result import Failure, Result

from htools.kernel.n1.redundancy import losses
from htools.kernel.score import scope_of
from htools.kernel.state import State, rebuilt
from htools.model.cluster import Cluster, in_order
from htools.model.instance import Instance
from htools.model.options import Options
from htools.model.outcomes import Move, Stuck
from htools.model.refusals import Loss
from htools.model.values import either, replace
from htools.moves.evacuate import LEFT_ROLES, move_off, move_to_best_group
from htools.moves.every import kinds_for
from htools.moves.routes import MoveKind
from htools.planning.answer import Allocator
from htools.planning.reservations.hooks import Reserved
from htools.plans.emptying import (
    MOST_DEFIED,
    Preference,
    Way,
    after_clearing,
    by_a_move,
    closed_off,
    evenly,
    in_turn,
    is_running,
    least_choice_first,
    step_by_step,
    tightly,
)
from htools.plans.plan import Bounds, MovePlan, Undone
from htools.plans.repair import MIGRATIONS, MOST_TARGETS
from htools.plans.search import Draft, Watch, finished, first_draft
from htools.reservations.access import is_member
from htools.reservations.records import Hold
from htools.search import groups_with_nodes
from htools.violations import fatal_failures

Moved: TypeAlias = Result[Move, Stuck]

# The N+1 check after each move is slow, so it is made only up to so many moves times nodes.
MOST_CHECKED = 4000


class Clearance(Struct, frozen=True):
    hold: Hold
    migrate_only: bool
    # Each of its `undone` is an instance that is stuck.
    plan: MovePlan
    # The reservation's own instances on its nodes, which are left where they are.
    members: tuple[str, ...]
    # For maintenance: the first way in which each group is not N+1 while the nodes are away.
    losses: tuple[Loss, ...]
    # The failures that only the moves make fatal.
    newly_fatal: tuple[Loss, ...]


class Vacating(Struct, frozen=True):
    held: frozenset[str]
    # In the order in which they choose.
    leaving: tuple[str, ...]
    migrate_only: bool


def vacate(
    allocator: Allocator, reserved: Reserved, hold: Hold, migrate_only: bool = False, watch: Watch = iter
) -> Clearance:
    held, state = frozenset(hold.reservation.nodes).intersection(allocator.state.cluster.nodes), allocator.state
    occupants = _occupants(reserved, state.cluster, hold, migrate_only)
    members = {each.name for each in occupants if is_member(reserved.site, hold.reservation, reserved.job(each))}
    leaving = tuple(each.name for each in sorted(occupants, key=least_choice_first) if each.name not in members)
    vacating = Vacating(held, leaving, migrate_only)
    first = closed_off(first_draft(state, allocator.options, Bounds()), held, "being vacated")
    last = _best_draft(vacating, first, watch)
    found = (either(_move_out(held, last.options, last.state, each)) for each in _left(vacating, last))
    # One that has a way by now had none when its turn came.
    stuck = [each if isinstance(each, Stuck) else Stuck(each.instance, "nodes") for each in found]
    plan = finished(first, last, [Undone("stuck", stuck=each) for each in stuck], success=not stuck)
    goes_down = allocator.options.check_n1 and "MAINT" in hold.reservation.flags and not stuck
    at_risk = _losses_without(held, last.state) if goes_down else ()
    return Clearance(hold, migrate_only, plan, tuple(sorted(members)), at_risk, _newly_fatal(first, last))


def _occupants(reserved: Reserved, cluster: Cluster, hold: Hold, migrate_only: bool) -> Sequence[Instance]:
    """The instances that will still be in the way when the nodes are wanted."""
    held, wanted_at = frozenset(hold.reservation.nodes), max(reserved.now, hold.window.start)
    on_them = (each for each in in_order(cluster.instances) if _is_in_the_way(held, migrate_only, each))
    return [instance for instance in on_them if reserved.job(instance).runs_past(wanted_at)]


def _is_in_the_way(held: frozenset[str], migrate_only: bool, instance: Instance) -> bool:
    return instance.nodes[0] in held and is_running(instance) if migrate_only else not held.isdisjoint(instance.nodes)


def _left(vacating: Vacating, draft: Draft) -> list[Instance]:
    instances = (draft.state.cluster.instances[name] for name in vacating.leaving)
    return [each for each in instances if _is_in_the_way(vacating.held, vacating.migrate_only, each)]


def _best_draft(vacating: Vacating, first: Draft, watch: Watch) -> Draft:
    """The load is spread, unless packing or another order moves more. N+1 is kept, unless it keeps one back."""

    def count_left(draft: Draft) -> int:
        return len(_left(vacating, draft))

    unchecked, instances = replace(first, fatal=pmap()), first.state.cluster.instances
    best = _emptied(vacating, evenly, unchecked, watch)
    as_listed = replace(vacating, leaving=tuple(sorted(vacating.leaving, key=lambda name: instances[name].order)))
    for again, preference in ((vacating, tightly), (as_listed, evenly)):
        if any(kinds_for(each) for each in _left(vacating, best)):
            best = min(best, _emptied(again, preference, unchecked, watch), key=count_left)
    if len(best.moves) * len(first.state.cluster.nodes) <= MOST_CHECKED and _newly_fatal(first, best):
        return min(_emptied(vacating, evenly, first, watch), best, key=count_left)
    return best


def _emptied(vacating: Vacating, preference: Preference, draft: Draft, watch: Watch) -> Draft:
    """Migrations take seconds and resyncs may take hours, so all that can migrate do so first."""

    def by(*kinds: MoveKind) -> Way:
        return partial(by_a_move, kinds, preference, lambda lawful: (max(0, lawful.shunned),))

    def as_evacuated(move: Callable[[frozenset[str], Options, State, Instance], Moved]) -> Way:
        return partial(step_by_step, partial(move, vacating.held))

    def turns(way: Way, roles: slice, patience: int | None = None) -> Draft:
        due = [each for each in _left(vacating, draft) if kinds_for(each) and vacating.held & set(each.nodes[roles])]
        return in_turn(draft, lambda *both: islice(way(*both), MOST_TARGETS), due, watch, patience)

    every_kind, primary, mirror = draft.bounds.kinds, LEFT_ROLES["primary-only"], LEFT_ROLES["secondary-only"]
    draft = turns(by(*MIGRATIONS), primary)
    draft = turns(partial(after_clearing, "primary", MIGRATIONS, by(*MIGRATIONS)), primary, MOST_DEFIED)
    draft = turns(as_evacuated(_migrate), primary)
    draft = turns(by("rf"), primary)
    if not vacating.migrate_only:
        draft = turns(by("r"), mirror)
        draft = turns(partial(after_clearing, "secondary", every_kind, by("r")), mirror, MOST_DEFIED)
    return turns(as_evacuated(_move_out), LEFT_ROLES["all"])


def _attempts(
    held: frozenset[str], options: Options, state: State, instance: Instance
) -> Iterator[Callable[[], Moved]]:
    """An evacuation's ways off the held nodes, cheapest first."""
    primary = instance.nodes[0]
    if primary not in held:
        yield partial(move_off, held, "secondary-only", options, state, instance)
    yield partial(move_off, held, "all", options, state, instance)
    elsewhere = [group for group in groups_with_nodes(state) if group.name != state.cluster.nodes[primary].group]
    if elsewhere:
        yield partial(move_to_best_group, elsewhere, options, state, instance)


def _move_out(held: frozenset[str], options: Options, state: State, instance: Instance) -> Moved:
    """The last resort: forced off a node that is down, or into another group. The reason is the cheapest way's."""

    def or_else(outcome: Moved, attempt: Callable[[], Moved]) -> Moved:
        return outcome.lash(lambda stuck: attempt().lash(lambda _: Failure(stuck)))

    cheapest, *others = _attempts(held, options, state, instance)
    return reduce(or_else, others, cheapest())


def _migrate(held: frozenset[str], options: Options, state: State, instance: Instance) -> Moved:
    """The last resort, as far as it copies no disk."""
    if instance.template == "drbd":
        return move_off(held, "primary-only", options, state, instance)
    return _move_out(held, options, state, instance)


def _newly_fatal(first: Draft, last: Draft) -> tuple[Loss, ...]:
    def fatal(draft: Draft, group: str) -> dict[str, str]:
        return {each.nodes[0]: each.instances[0] for each in fatal_failures(draft.state.columns, group)}

    touched = sorted({each.move.group for each in last.moves}.intersection(first.fatal))
    worse = ((group, after) for group in touched if len(after := fatal(last, group)) > first.fatal[group])
    return tuple(
        Loss(node, after[node]) for group, after in worse for node in sorted(after.keys() - fatal(first, group))
    )


def _losses_without(held: frozenset[str], state: State) -> tuple[Loss, ...]:
    cluster = state.cluster
    nodes = cluster.nodes.update({name: replace(cluster.nodes[name], refuge=False) for name in held})
    columns = rebuilt(state, replace(cluster, nodes=nodes)).columns
    firsts = (next(losses(columns, scope_of(columns), group), None) for group in columns.layout.members)
    return tuple(loss for loss in firsts if loss)
