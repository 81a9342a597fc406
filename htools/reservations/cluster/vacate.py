"""Clearing outsiders off a reservation's nodes: which moves, in which order, and what has to stay."""

from collections.abc import Container

from msgspec import Struct

from htools.allocator.answer import Allocator
from htools.allocator.moves.n1 import n1_cost, unsurvivable, without_failover_to
from htools.allocator.search import groups_with_nodes
from htools.kernel.state import State
from htools.model.cluster import in_order
from htools.model.refusals import Loss
from htools.plans.evacuation import Evacuation, evacuate, is_in_the_way, least_choice_first, remaining, why_left
from htools.plans.plan import Bounds, MovePlan, PartialPlan, Watch, empty_plan, finished
from htools.reservations.cluster.hooks import Reserved
from htools.reservations.jobs import is_member
from htools.reservations.records import Hold


class Clearance(Struct, frozen=True):
    hold: Hold
    migrate_only: bool
    # Each of its `undone` is an instance that is stuck.
    plan: MovePlan
    # The reservation's own instances on its nodes, which are left where they are.
    members: tuple[str, ...]
    # Those, and the instances that are to end before the nodes are wanted.
    allowed: tuple[str, ...]
    # For maintenance: the first way in which each group is not N+1 while the nodes are away.
    losses: tuple[Loss, ...]
    # The failures that only the moves make fatal.
    newly_fatal: tuple[Loss, ...]


def vacate(
    allocator: Allocator,
    reserved: Reserved,
    hold: Hold,
    migrate_only: bool = False,
    to_groups: Container[str] = (),
    watch: Watch = iter,
) -> Clearance:
    held, state = frozenset(hold.reservation.nodes).intersection(allocator.state.cluster.nodes), allocator.state
    cluster, wanted_at = state.cluster, max(reserved.now, hold.window.start)
    present = [vm for vm in in_order(cluster.instances) if is_in_the_way(cluster, held, migrate_only, vm)]
    occupants = [instance for instance in present if reserved.job(instance).runs_past(wanted_at)]
    members = {vm.name for vm in occupants if is_member(reserved.site, hold.reservation, reserved.job(vm))}
    leaving = least_choice_first(instance for instance in occupants if instance.name not in members)
    allowed = tuple(sorted({instance.name for instance in present}.difference(leaving)))
    elsewhere = tuple(group for group in groups_with_nodes(state) if group.name in to_groups)
    evacuation = Evacuation(held, leaving, migrate_only, elsewhere)
    first = empty_plan(state, allocator.options, Bounds())
    last = evacuate(evacuation, first, watch)
    stuck = [why_left(evacuation, last, instance) for instance in remaining(evacuation, last)]
    plan = finished(first, last, stuck, success=not stuck)
    goes_down = allocator.options.check_n1 and "MAINT" in hold.reservation.flags and not stuck
    at_risk = _losses_without(held, last.state) if goes_down else ()
    return Clearance(hold, migrate_only, plan, tuple(sorted(members)), allowed, at_risk, _newly_fatal(first, last))


def _newly_fatal(first: PartialPlan, last: PartialPlan) -> tuple[Loss, ...]:
    touched = sorted({planned.move.group for planned in last.moves}.intersection(first.exposure))
    return n1_cost(first.state.columns, last.state.columns, touched).failures


def _losses_without(held: frozenset[str], state: State) -> tuple[Loss, ...]:
    columns = without_failover_to(state.columns, held)
    firsts = (next(unsurvivable(columns, [group]), None) for group in columns.layout.members)
    return tuple(loss for loss in firsts if loss)
