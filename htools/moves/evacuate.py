"""Moving many instances: off their nodes, or into another group."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from returns.curry import partial
from returns.result import Result

from htools.batch import in_best_order
from htools.kernel.columns import usable_nodes
from htools.kernel.state import State
from htools.model.cluster import Group, home_group
from htools.model.instance import Instance
from htools.model.options import Options
from htools.model.outcomes import Allocation, Move, Moves, Stuck, Survey
from htools.model.requests import Allocate, ChangeGroup, EvacMode, Evacuate, groups_wanted
from htools.model.values import replace
from htools.moves.routes import Route
from htools.moves.single import best_move, mover_for, route_for
from htools.search import groups_with_nodes, search_for
from htools.second_try import allocate

MoveOne: TypeAlias = Callable[[State, Instance], Result[Move, Stuck]]

LEFT_ROLES: dict[EvacMode, slice] = {"primary-only": slice(1), "secondary-only": slice(1, 2), "all": slice(2)}


def evacuate(state: State, request: Evacuate, options: Options) -> tuple[State, Moves]:
    instances = [state.cluster.instances[name] for name in request.instances]
    return move_all(state, instances, partial(move_off, emptied_by(state, request), request.mode, options))


def emptied_by(state: State, request: Evacuate) -> frozenset[str]:
    left = LEFT_ROLES[request.mode]
    return frozenset(node for name in request.instances for node in state.cluster.instances[name].nodes[left])


def change_group(state: State, request: ChangeGroup, options: Options) -> tuple[State, Moves]:
    instances = [state.cluster.instances[name] for name in request.instances]
    return move_all(state, instances, partial(move_to_best_group, target_groups(state, request), options))


def target_groups(state: State, request: ChangeGroup) -> list[Group]:
    wanted = groups_wanted(state.cluster, request)
    return [group for group in groups_with_nodes(state) if group.name in wanted]


def move_all(state: State, instances: Sequence[Instance], move_one: MoveOne) -> tuple[State, Moves]:
    after, moved, stuck, turns = in_best_order(state, instances, move_one, whole=False)
    return after, Moves(moved, stuck, turns)


def move_off(
    emptied: frozenset[str], mode: EvacMode, options: Options, state: State, instance: Instance
) -> Result[Move, Stuck]:
    group, targets = home_group(state.cluster, instance), targets_for(emptied, state, instance)
    mover = mover_for(state, instance, options)
    return route_for(state, instance, mode).bind(partial(best_move, mover, group, targets))


def targets_for(emptied: frozenset[str], state: State, instance: Instance) -> list[str]:
    """Within its group, the nodes that are not themselves being emptied."""
    group = home_group(state.cluster, instance)
    return [name for name in usable_nodes(state.columns, group) if name not in emptied and name != instance.nodes[0]]


def move_to_best_group(
    groups: Sequence[Group], options: Options, state: State, instance: Instance
) -> Result[Move, Stuck]:
    return Result.do(
        replace(move, choice=choice)
        for route in route_for(state, instance, "all")
        for choice in choose_group(groups, options, state, instance)
        for move in _move_into(choice.placement.group, options, state, instance, route)
    )


def choose_group(
    groups: Sequence[Group], options: Options, state: State, instance: Instance
) -> Result[Allocation, Stuck]:
    """The group that a new instance of that size would go to, by the ordinary score."""

    def no_group(survey: Survey) -> Stuck:
        return Stuck(instance, "group", survey=survey)

    search = search_for(state, Allocate(instance, instance.node_count), options, groups)
    return allocate(replace(search, dedicated=False)).alt(no_group)


def _move_into(group: Group, options: Options, state: State, instance: Instance, route: Route) -> Result[Move, Stuck]:
    mover = mover_for(state, instance, within_group(options))
    return best_move(mover, group.name, usable_nodes(state.columns, group.name), route)


def within_group(options: Options) -> Options:
    """As in Ganeti, `--ignore-soft-errors` bears on the choice of the group alone."""
    return replace(options, ignore_soft_errors=False)
