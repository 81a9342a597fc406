"""Which instances have to leave a reservation's nodes."""

from collections.abc import Container

from htools.allocator.search import groups_with_nodes
from htools.kernel.state import State
from htools.plans.evacuation import Evacuation, instances_on, least_choice_first
from htools.reservations.cluster.hooks import Reserved
from htools.reservations.jobs import is_member
from htools.reservations.records import Hold


def evacuation_for(
    state: State, reserved: Reserved, hold: Hold, migrate_only: bool, to_groups: Container[str]
) -> tuple[Evacuation, list[str]]:
    """Give the evacuation of the outsiders that outlast the hold's start, and the members that stay."""
    held, wanted_at = (
        frozenset(hold.reservation.nodes).intersection(state.cluster.nodes),
        max(reserved.now, hold.window.start),
    )
    present = instances_on(state.cluster, held, migrate_only)
    occupants = [instance for instance in present if reserved.job(instance).runs_past(wanted_at)]
    members = {vm.name for vm in occupants if is_member(reserved.site, hold.reservation, reserved.job(vm))}
    leaving = least_choice_first(instance for instance in occupants if instance.name not in members)
    elsewhere = tuple(group for group in groups_with_nodes(state) if group.name in to_groups)
    going_down = "MAINT" in hold.reservation.flags
    return Evacuation(held, leaving, migrate_only, elsewhere, going_down=going_down), sorted(members)
