"""From a layout to the moves that reach it, in an order in which each is feasible."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice, permutations
from typing import TypeAlias

from htools.model.instance import Instance, largest_first
from htools.plans.feasible import by_traffic, feasible_moves, move_to, taking
from htools.plans.plan import PartialPlan, Purpose, Watch

# The nodes of some instances, by name.
Layout: TypeAlias = Mapping[str, tuple[str, ...]]

# Up to so many moves, every order is tried.
MAX_PERMUTED = 3
# The instances that may step aside in one plan.
MAX_DETOURS = 20
# The moves that are tried for one detour.
MAX_TRIED = 40


def moving_in(start: PartialPlan, layout: Layout) -> list[Instance]:
    """List the existing instances to which the layout gives other nodes."""
    instances = start.state.cluster.instances
    return [instances[name] for name, nodes in layout.items() if name in instances and instances[name].nodes != nodes]


def moves_to(
    start: PartialPlan, layout: Layout, purpose_of: Callable[[Instance], Purpose], watch: Watch
) -> PartialPlan | None:
    """Take each instance to its nodes. Where they wait for each other, one steps aside first, and so moves twice."""
    moving = moving_in(start, layout)
    # Migrations take seconds, and copies may take hours.
    moving.sort(key=lambda vm: (len(vm.nodes) > 1 and set(vm.nodes) != set(layout[vm.name]), largest_first(vm)))
    purposes, found = {instance.name: purpose_of(instance) for instance in moving}, []
    for order in permutations(purposes) if len(moving) <= MAX_PERMUTED else [tuple(purposes)]:
        if plan := _in_order(start, layout, purposes, order, watch):
            found.append(plan)
            if len(plan.moves) == len(start.moves) + len(moving):
                break
    return min(found, key=lambda plan: len(plan.moves), default=None)


def _in_order(
    plan: PartialPlan, layout: Layout, purposes: Mapping[str, Purpose], pending: Sequence[str], watch: Watch
) -> PartialPlan | None:
    """Make the `pending` moves as each becomes feasible, with a detour whenever none is."""
    stepped_aside: set[str] = set()
    while pending:
        waiting = []
        for name in pending:
            if move := move_to(plan, plan.state.cluster.instances[name], layout[name]):
                watch(plan := taking(plan, move, purposes[name]))
            else:
                waiting.append(name)
        if len(waiting) == len(pending):
            may_detour = {name: purposes[name] for name in waiting if name not in stepped_aside}
            if len(stepped_aside) == MAX_DETOURS or not (aside := _best_detour(plan, layout, waiting, may_detour)):
                return None
            plan = aside
            stepped_aside.add(plan.moves[-1].move.instance.name)
        pending = waiting
    return plan


def _best_detour(
    plan: PartialPlan, layout: Layout, waiting: Sequence[str], may_detour: Mapping[str, Purpose]
) -> PartialPlan | None:
    """Find a move after which one of those `waiting` can go on; or else any, as two may have to step aside."""
    instances = plan.state.cluster.instances

    def unblocks(aside: PartialPlan) -> bool:
        moved = aside.moves[-1].move.instance
        near = (name for name in waiting if len(waiting) <= MAX_PERMUTED or {*layout[name]} & {*moved.nodes})
        return any(move_to(aside, aside.state.cluster.instances[name], layout[name]) for name in near)

    def detours() -> Iterator[PartialPlan]:
        for name, purpose in may_detour.items():
            moves = feasible_moves(plan, instances[name], by_traffic)
            yield from (taking(plan, move, purpose) for move in islice(moves, 1 + MAX_TRIED // len(may_detour)))

    tried = list(islice(detours(), MAX_TRIED))
    return next(filter(unblocks, tried), tried[0] if tried and len(waiting) > 2 else None)
