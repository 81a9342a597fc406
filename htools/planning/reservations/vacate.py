"""Clearing outsiders off a reservation's nodes: which moves, in which order, and what has to stay."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce

from msgspec import Struct
from returns.curry import partial
from returns.result import Failure, Result

from htools.kernel.n1.redundancy import losses
from htools.kernel.score import scope_of
from htools.kernel.state import State, rebuilt
from htools.model.cluster import Cluster, in_order
from htools.model.instance import Instance
from htools.model.options import Options, narrowed
from htools.model.outcomes import Move, Moves, Stuck
from htools.model.refusals import Loss
from htools.model.restriction import Restriction
from htools.model.values import replace
from htools.moves.evacuate import move_all, move_off, move_to_best_group
from htools.planning.answer import Allocator
from htools.planning.reservations.hooks import Reserved
from htools.reservations.access import is_member
from htools.reservations.records import Hold
from htools.search import groups_with_nodes

Moved = Result[Move, Stuck]


class Clearance(Struct, frozen=True):
    hold: Hold
    moves: Moves
    after: Cluster
    # The reservation's own instances on its nodes, which are left where they are.
    members: tuple[str, ...]
    # For maintenance: the first way in which each group is not N+1 while the nodes are away.
    losses: tuple[Loss, ...]


def _attempts(
    held: frozenset[str], options: Options, state: State, instance: Instance
) -> Iterator[Callable[[], Moved]]:
    """The ways off the held nodes, cheapest first."""
    primary = instance.nodes[0]
    if primary not in held:
        yield partial(move_off, held, "secondary-only", options, state, instance)
    yield partial(move_off, held, "all", options, state, instance)
    elsewhere = [group for group in groups_with_nodes(state) if group.name != state.cluster.nodes[primary].group]
    if elsewhere:
        yield partial(move_to_best_group, elsewhere, options, state, instance)


def _move_out(held: frozenset[str], options: Options, state: State, instance: Instance) -> Moved:
    """If no way works, the reason is that of the cheapest."""

    def or_else(outcome: Moved, attempt: Callable[[], Moved]) -> Moved:
        return outcome.lash(lambda stuck: attempt().lash(lambda _: Failure(stuck)))

    cheapest, *others = _attempts(held, options, state, instance)
    return reduce(or_else, others, cheapest())


def _migrate(held: frozenset[str], options: Options, state: State, instance: Instance) -> Moved:
    """Without copying a disk. A mirrored instance goes to its secondary, and its old primary is replaced later."""
    if instance.template == "drbd":
        return move_off(held, "primary-only", options, state, instance)
    return _move_out(held, options, state, instance)


def _clear(held: frozenset[str], options: Options, state: State, instances: Sequence[Instance]) -> tuple[State, Moves]:
    """Migrations take seconds and resyncs may take hours, so all that can migrate do so first."""
    running_there = [instance for instance in instances if instance.nodes[0] in held]
    migrated, migrations = move_all(state, running_there, partial(_migrate, held, options))
    now_on = (migrated.cluster.instances[instance.name] for instance in instances)
    left = [instance for instance in now_on if not held.isdisjoint(instance.nodes)]
    after, resyncs = move_all(migrated, left, partial(_move_out, held, options))
    return after, replace(resyncs, moved=migrations.moved + resyncs.moved)


def _losses_without(held: frozenset[str], state: State) -> tuple[Loss, ...]:
    cluster = state.cluster
    away = [cluster.nodes[name] for name in held if name in cluster.nodes]
    nodes = cluster.nodes.update({node.name: replace(node, refuge=False) for node in away})
    columns = rebuilt(state, replace(cluster, nodes=nodes)).columns
    firsts = (next(losses(columns, scope_of(columns), group), None) for group in columns.layout.members)
    return tuple(loss for loss in firsts if loss)


def _occupants(reserved: Reserved, cluster: Cluster, hold: Hold) -> Sequence[Instance]:
    """The instances that will still be on the nodes when they are wanted."""
    held, wanted_at = frozenset(hold.reservation.nodes), max(reserved.now, hold.window.start)
    on_them = (instance for instance in in_order(cluster.instances) if not held.isdisjoint(instance.nodes))
    return [instance for instance in on_them if reserved.job(instance).runs_past(wanted_at)]


def vacate(allocator: Allocator, reserved: Reserved, hold: Hold) -> Clearance:
    """Each move is checked against the cluster as the moves before it leave it."""
    held, state = frozenset(hold.reservation.nodes), allocator.state
    occupants = _occupants(reserved, state.cluster, hold)
    members = {each.name for each in occupants if is_member(reserved.site, hold.reservation, reserved.job(each))}
    options = narrowed(allocator.options, Restriction(held, "being vacated"))
    outsiders = [instance for instance in occupants if instance.name not in members]
    after, moves = _clear(held, options, state, outsiders)
    goes_down = options.check_n1 and "MAINT" in hold.reservation.flags and not moves.stuck
    at_risk = _losses_without(held, after) if goes_down else ()
    return Clearance(hold, moves, after.cluster, tuple(sorted(members)), at_risk)
