"""Moving many instances: off their nodes, or into another group."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

from returns.curry import partial
from returns.result import Result
from toolz import groupby

from htools.allocator.batch import BatchRun, in_best_order, in_turn
from htools.allocator.moves.routes import Route, best_of, mover_for, ranked_moves, route_for
from htools.allocator.moves.safest import Choices, keeping_n1
from htools.allocator.search import groups_with_nodes, search_for
from htools.groups import try_mg_alloc
from htools.kernel.columns import usable_nodes
from htools.kernel.layout import positions
from htools.kernel.n1.restarts import find_hosts, lots_of, restarts_of
from htools.kernel.n1.shortcut import room_on
from htools.kernel.rows import INSTANCES
from htools.kernel.state import State
from htools.model.cluster import Group, home_group
from htools.model.instance import MOVABLE, Instance
from htools.model.options import Options
from htools.model.outcomes import Allocation, GroupResults, Move, Moves, Stuck
from htools.model.requests import Allocate, ChangeGroup, EvacMode, Evacuate, groups_wanted
from htools.model.values import replace

LEFT_ROLES: dict[EvacMode, slice] = {"primary-only": slice(1), "secondary-only": slice(1, 2), "all": slice(2)}


def evacuate(state: State, request: Evacuate, options: Options, for_good: bool = True) -> tuple[State, Moves]:
    """Move instances off their nodes. With `for_good`, a node that is left empty is no failover target."""
    left = emptied_by(state, request)
    choices = partial(moves_off, left, request.mode, options)
    emptied = left_empty(state, request) if for_good else frozenset()
    sources = frozenset() if request.mode == "secondary-only" else left
    return move_all(state, request.instances, options, choices, emptied, sources)


def left_empty(state: State, request: Evacuate) -> frozenset[str]:
    """Name the usable nodes that are to lose their last instance. A primary that fails over stays as the secondary."""
    columns, instances = state.columns, (state.cluster.instances[name] for name in request.instances)
    leaving = (instance for instance in instances if request.mode != "primary-only" or instance.node_count == 1)
    counts = Counter(node for instance in leaving for node in instance.nodes[LEFT_ROLES[request.mode]])
    hosted = columns.used[INSTANCES]
    empty = (node for node, count in counts.items() if count >= hosted[columns.layout.position[node]])
    return frozenset(node for node in empty if state.cluster.nodes[node].usable)


def emptied_by(state: State, request: Evacuate) -> frozenset[str]:
    left = LEFT_ROLES[request.mode]
    return frozenset(node for name in request.instances for node in state.cluster.instances[name].nodes[left])


def change_group(state: State, request: ChangeGroup, options: Options) -> tuple[State, Moves]:
    choices = partial(moves_to_best_group, target_groups(state, request), options)
    return move_all(state, request.instances, options, choices, frozenset(), frozenset())


def target_groups(state: State, request: ChangeGroup) -> list[Group]:
    wanted = groups_wanted(state.cluster, request)
    return [group for group in groups_with_nodes(state) if group.name in wanted]


def move_all(
    state: State,
    names: Sequence[str],
    options: Options,
    choices: Choices,
    emptied: frozenset[str],
    sources: frozenset[str],
) -> tuple[State, Moves]:
    """Move each instance to its best nodes, as Ganeti does. Search for others if that costs N+1.

    If the moves are primaries off some `sources`, search too where Ganeti's choices leave instances behind.
    """

    def best(before: State, instance: Instance) -> Result[Move, Stuck]:
        return choices(before, instance).map(best_of)

    instances = [state.cluster.instances[name] for name in names]
    run = in_best_order(state, instances, best, stop_at_refusal=False)
    if sources and any(stuck.cause == "limits" for stuck in run.failed):
        run = max(run, _as_n1_would(state, instances, choices, sources), key=lambda tried: len(tried.done))
    after, moved, stuck, order = run
    greedy = after, Moves(moved, stuck, order)
    return keeping_n1(state, choices, emptied, greedy) if options.check_n1 and moved else greedy


def _as_n1_would(
    state: State, instances: Sequence[Instance], choices: Choices, sources: frozenset[str]
) -> BatchRun[Move, Stuck]:
    """Move the DRBD instances first, and then the others to where the N+1 check finds room for them all."""
    hosts: dict[str, int] = {}

    def planned(before: State, instance: Instance) -> Result[Move, Stuck]:
        def on_its_host(moves: Iterator[Move]) -> Move:
            best, position = next(moves), before.columns.layout.position
            there = (move for move in chain([best], moves) if position[move.nodes[0]] == hosts[instance.name])
            return next(there, best) if instance.name in hosts else best

        return choices(before, instance).map(on_its_host)

    run = in_turn(
        state, [instance for instance in instances if instance.template == "drbd"], planned, stop_at_refusal=False
    )
    others = sorted((instance for instance in instances if instance.template != "drbd"), key=lambda vm: -vm.order)
    for group, hosted in groupby(partial(home_group, state.cluster), others).items():
        columns = run.after.columns
        targets = positions(columns.layout, (name for name in usable_nodes(columns, group) if name not in sources))
        targets = targets[columns.hardware.failover_target[targets]]
        lots = lots_of(columns, (instance for instance in hosted if instance.template in MOVABLE))
        hosts |= find_hosts(restarts_of(columns, lots, targets, room_on(columns, targets))).hosts or {}
        # One that has no node of its own must not take the room of one that has.
        more = in_turn(run.after, sorted(hosted, key=lambda vm: vm.name not in hosts), planned, stop_at_refusal=False)
        run = BatchRun(more.after, run.done + more.done, run.failed + more.failed, run.order + more.order)
    return run


def move_off(
    emptied: frozenset[str], mode: EvacMode, options: Options, state: State, instance: Instance
) -> Result[Move, Stuck]:
    return moves_off(emptied, mode, options, state, instance).map(best_of)


def moves_off(
    emptied: frozenset[str], mode: EvacMode, options: Options, state: State, instance: Instance
) -> Result[Iterator[Move], Stuck]:
    group, targets = home_group(state.cluster, instance), targets_for(emptied, state, instance)
    mover = mover_for(state, instance, options)
    return route_for(state, instance, mode).bind(partial(ranked_moves, mover, group, targets))


def targets_for(emptied: frozenset[str], state: State, instance: Instance) -> list[str]:
    """List the nodes of the instance's group that are not themselves being emptied."""
    group = home_group(state.cluster, instance)
    return [name for name in usable_nodes(state.columns, group) if name not in emptied and name != instance.nodes[0]]


def move_to_best_group(
    groups: Sequence[Group], options: Options, state: State, instance: Instance
) -> Result[Move, Stuck]:
    return moves_to_best_group(groups, options, state, instance).map(best_of)


def moves_to_best_group(
    groups: Sequence[Group], options: Options, state: State, instance: Instance
) -> Result[Iterator[Move], Stuck]:
    return Result.do(
        (replace(move, choice=choice) for move in moves)
        for route in route_for(state, instance, "all")
        for choice in choose_group(groups, options, state, instance)
        for moves in _moves_into(choice.placement.group, options, state, instance, route)
    )


def choose_group(
    groups: Sequence[Group], options: Options, state: State, instance: Instance
) -> Result[Allocation, Stuck]:
    """Choose the group that a new instance of that size would go to, by the ordinary score."""

    def no_group(group_results: GroupResults) -> Stuck:
        return Stuck(instance, "group", group_results=group_results)

    search = search_for(state, Allocate(instance, instance.node_count), options, groups)
    return try_mg_alloc(replace(search, dedicated=False)).alt(no_group)


def _moves_into(
    group: Group, options: Options, state: State, instance: Instance, route: Route
) -> Result[Iterator[Move], Stuck]:
    mover = mover_for(state, instance, within_group(options))
    return ranked_moves(mover, group.name, usable_nodes(state.columns, group.name), route)


def within_group(options: Options) -> Options:
    """Drop `--ignore-soft-errors`, which as in Ganeti bears on the choice of the group alone."""
    return replace(options, ignore_soft_errors=False)
