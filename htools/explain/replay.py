"""The decisions behind one instance's outcome, set up again so that they can be looked into.

An allocation and a move differ in their candidates and their limits. From a `Replay` on, they are alike.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, TypeAlias

from msgspec import Struct

from htools.allocator.admission import allocations_in, as_evacuation, instances_in, instances_moved_by
from htools.allocator.answer import Allocator, Answer
from htools.allocator.moves.evacuate import choose_group, emptied_by, target_groups, targets_for, within_group
from htools.allocator.moves.routes import Mover, Route, in_question, route_for, try_route
from htools.allocator.search import (
    GroupSearch,
    Search,
    n1_check_for,
    open_candidates,
    ranked_candidates,
    search_for,
    search_for_secondary,
    try_limits,
)
from htools.kernel.columns import usable_nodes, without_instance
from htools.kernel.n1.redundancy import N1Check
from htools.kernel.state import State, add_instance
from htools.kernel.trial import Trial
from htools.model.cluster import Group, home_group
from htools.model.instance import Instance
from htools.model.options import Options
from htools.model.outcomes import Allocation, Batch, Denied, GroupResults, Move, Moves, NoFit, Placement, Scored, Stuck
from htools.model.refusals import FailStats
from htools.model.requests import Allocate, AllocateSecondary, ChangeGroup, EvacMode, Evacuate, Relocate, Request
from htools.model.restriction import ROLES, Restriction, Role
from htools.model.values import either, replace

InstanceOutcome: TypeAlias = Allocation | GroupResults | Move | Stuck | Denied


class InstanceResult(Struct, frozen=True):
    """`nodes` is empty if the instance was left out."""

    instance: Instance
    outcome: InstanceOutcome
    nodes: tuple[str, ...] = ()


def names_in(request: Request) -> tuple[str, ...]:
    return tuple(allocation.instance.name for allocation in allocations_in(request)) + instances_moved_by(request)


def results_of(answered: Answer) -> list[InstanceResult]:
    """List each instance's result, in the order in which the allocator took them."""
    match outcome := answered.outcome:
        case Denied():
            return [
                InstanceResult(instance, outcome) for instance in instances_in(answered.after.cluster, answered.request)
            ]
        case Batch():
            return _in_order(outcome.order, [*outcome.placed, *outcome.refused])
        case Moves():
            return _in_order(outcome.order, [*outcome.moved, *outcome.stuck])
    return [_result_of(outcome)]


def left_out(results: Iterable[InstanceResult]) -> tuple[str, ...]:
    return tuple(result.instance.name for result in results if not result.nodes)


def is_immovable(outcome: InstanceOutcome) -> bool:
    """Whether it is the disk template that rules the move out, so that no node was ever in question."""
    return isinstance(outcome, Stuck) and outcome.cause in ("immovable", "no-secondary")


def state_after(state: State, results: Iterable[InstanceResult]) -> State:
    for result in results:
        if result.nodes:
            state = add_instance(state, result.instance, result.nodes)
    return state


def _in_order(
    names: tuple[str, ...], outcomes: Iterable[Allocation | GroupResults | Move | Stuck]
) -> list[InstanceResult]:
    place = {name: number for number, name in enumerate(names)}
    return sorted(map(_result_of, outcomes), key=lambda result: place.get(result.instance.name, len(place)))


def _result_of(outcome: Allocation | GroupResults | Move | Stuck) -> InstanceResult:
    return InstanceResult(outcome.instance, outcome, outcome.nodes if isinstance(outcome, Allocation | Move) else ())


class Replay(Struct, frozen=True):
    """One instance and the nodes of one group."""

    search: Search
    group: Group
    # For each role that is to be filled, the nodes in question before any restriction.
    targets: dict[Role, Sequence[str]]
    # What the allocator found here. A move has no such record, but a `route`.
    result: Placement | NoFit | None = None
    route: Route = ()
    # The candidates of a move that were passed over for N+1.
    passed_over: FailStats | None = None

    @property
    def within(self) -> GroupSearch:
        return GroupSearch(self.search, self.group)


class Decision(Struct, frozen=True):
    """A choice among the candidates of some groups. A change of group takes two: the group, and then the nodes."""

    purpose: Literal["allocate", "choose-group", "move"]
    replays: tuple[Replay, ...]
    # Empty if nothing was found.
    chosen: tuple[str, ...]


def decisions_of(allocator: Allocator, request: Request, state: State, result: InstanceResult) -> list[Decision]:
    """Set up the decisions behind a result. `state` is the cluster after the instances that came before it."""
    outcome, options = result.outcome, allocator.options
    if isinstance(outcome, Allocation | GroupResults):
        return [_allocation(state, options, outcome, isinstance(request, AllocateSecondary))]
    if not isinstance(outcome, Move | Stuck) or is_immovable(outcome):
        return []
    if isinstance(request, Relocate):
        request = as_evacuation(state.cluster, request)
    if isinstance(request, Evacuate):
        targets = targets_for(emptied_by(allocator.state, request), state, result.instance)
        return [_move(state, options, result, home_group(state.cluster, result.instance), targets, request.mode)]
    groups = target_groups(allocator.state, request) if isinstance(request, ChangeGroup) else []
    return _change_of_group(state, options, groups, result)


def trial_in(replay: Replay) -> Trial | None:
    """Try every candidate against the limits. None if there is no candidate at all."""
    search = replay.search
    if replay.route:
        mover = Mover(search.state.columns, search.instance, search.restrictions, search.options.ignore_soft_errors)
        trial = try_route(mover, replay.route, next(iter(replay.targets.values())))
        return trial if all(trial.candidates.shape) else None
    candidates = open_candidates(replay.within)
    return try_limits(replay.within, candidates) if candidates else None


def ranking_in(replay: Replay, trial: Trial) -> Iterator[Scored]:
    return ranked_candidates(replay.within, replay.within.baseline, trial)


def n1_check_in(replay: Replay) -> N1Check:
    return n1_check_for(replay.within, replay.within.baseline)


def members_of(replay: Replay) -> list[str]:
    layout = replay.search.state.columns.layout
    return [layout.names[at] for at in layout.members.get(replay.group.name, ())]


def with_role_on(replay: Replay, role: Role, node: str) -> Replay:
    """Close `role` to every node but `node`."""
    others = Restriction(frozenset(members_of(replay)) - {node}, f"not {node}", roles=(role,))
    return replace(replay, search=replace(replay.search, restrictions=(*replay.search.restrictions, others)))


def _allocation(
    state: State, options: Options, outcome: Allocation | GroupResults, secondary_only: bool = False
) -> Decision:
    group_results, winner = (
        (outcome.group_results, outcome.placement) if isinstance(outcome, Allocation) else (outcome, None)
    )
    results: list[Placement | NoFit] = [either(result) for result in group_results.results]
    groups = [result.group for result in results]
    if secondary_only:
        search = search_for_secondary(state, group_results.instance.name, options)
    else:
        named = groups[0].name if group_results.named_group else None
        search = search_for(state, Allocate(group_results.instance, group_results.node_count, named), options, groups)
    # A feature may have narrowed the search, and a second pass may have ignored stranded instances.
    lenient = winner is None or winner.lenient
    search = replace(
        search, restrictions=group_results.restrictions, dedicated=group_results.dedicated, lenient=lenient
    )
    return Decision("allocate", tuple(_in_group(search, result) for result in results), winner.nodes if winner else ())


def _in_group(search: Search, result: Placement | NoFit) -> Replay:
    replay = Replay(search, result.group, {}, result)
    if search.primary:
        return replace(replay, targets={"secondary": [name for name in members_of(replay) if name != search.primary]})
    usable = usable_nodes(search.state.columns, result.group.name)
    return replace(replay, targets=dict.fromkeys(ROLES[: search.node_count], usable))


def _change_of_group(state: State, options: Options, groups: Sequence[Group], result: InstanceResult) -> list[Decision]:
    def group_choice(outcome: Allocation | GroupResults) -> Decision:
        return replace(_allocation(state, options, outcome), purpose="choose-group")

    def with_move(choice: Allocation) -> list[Decision]:
        group = choice.placement.group.name
        targets = usable_nodes(state.columns, group)
        return [group_choice(choice), _move(state, within_group(options), result, group, targets, "all")]

    def without_move(stuck: Stuck) -> list[Decision]:
        return [group_choice(stuck.group_results)] if stuck.group_results else []

    return either(choose_group(groups, options, state, result.instance).map(with_move).alt(without_move))


def _move(
    state: State, options: Options, result: InstanceResult, group: str, targets: Sequence[str], mode: EvacMode
) -> Decision:
    """A move is scored over its group, without the instance on its old nodes, and N+1 judges all moves together."""
    instance, route = result.instance, route_for(state, result.instance, mode).unwrap()
    lifted = replace(state, columns=without_instance(state.columns, instance))
    search = search_for(lifted, Allocate(instance, instance.node_count, group), replace(options, check_n1=False))
    gaining = in_question(route, instance, targets)
    replay = Replay(replace(search, dedicated=False), search.groups[0], gaining, route=route)
    passed_over = result.outcome.passed_over if isinstance(result.outcome, Move) else None
    return Decision("move", (replace(replay, passed_over=passed_over),), result.nodes)
