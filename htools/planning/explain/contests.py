"""The choices behind one instance's fate, set up again so that they can be looked into.

An allocation and a move differ in their candidates and their limits. From a `Contest` on, they are alike.
"""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct
from returns.curry import partial
from returns.pipeline import is_successful

from htools.cluster import Search, baseline_for, best_first, candidates_in, guard_for, try_limits
from htools.groups import search_for
from htools.kernel.columns import usable_nodes, without_instance
from htools.kernel.guard import Guard
from htools.kernel.state import State
from htools.kernel.trial import Trial, trial_of
from htools.model.cluster import Group
from htools.model.instance import Instance
from htools.model.options import Options, restrictions_on
from htools.model.outcomes import Allocation, GroupResult, Move, NoFit, Placement, Scored, Stuck, Survey
from htools.model.requests import Allocate, AllocateSecondary, ChangeGroup, EvacMode, Evacuate, Relocate, Request
from htools.model.restriction import ROLES, Restriction, Role, open_nodes
from htools.model.values import replace
from htools.moves.evacuate import choose_group, emptied_by, target_groups, targets_for, within_group
from htools.moves.routes import Mover, Route
from htools.moves.secondary import search_for_secondary
from htools.moves.single import Way, way_for
from htools.planning.admission import as_evacuation
from htools.planning.answer import Allocator
from htools.planning.explain.turns import Turn, is_pinned_by_storage


class Contest(Struct, frozen=True):
    """One instance and the nodes of one group."""

    search: Search
    group: Group
    # For each role that is to be filled, the nodes in question before any restriction.
    targets: dict[Role, Sequence[str]]
    # What the allocator found here. A move has no such record, but a `way`.
    result: Placement | NoFit | None = None
    way: Way | None = None


class Stage(Struct, frozen=True):
    """A choice among the candidates of some groups. A change of group takes two: the group, and then the nodes."""

    purpose: Literal["allocate", "choose-group", "move"]
    contests: tuple[Contest, ...]
    # Empty if nothing was found.
    chosen: tuple[str, ...]


def stages_of(allocator: Allocator, request: Request, state: State, turn: Turn) -> list[Stage]:
    """`state` is the cluster as the instance met it, after the turns before its own."""
    fate, options = turn.fate, allocator.options
    if isinstance(fate, Allocation | Survey):
        return [_allocation_stage(state, options, fate, isinstance(request, AllocateSecondary))]
    if not isinstance(fate, Move | Stuck) or is_pinned_by_storage(fate):
        return []
    if isinstance(request, Relocate):
        request = as_evacuation(state.cluster, request)
    if isinstance(request, Evacuate):
        targets = targets_for(emptied_by(allocator.state, request), state, turn.instance)
        return [_evacuation_stage(state, options, request.mode, targets, turn)]
    groups = target_groups(allocator.state, request) if isinstance(request, ChangeGroup) else []
    return _group_change_stages(state, options, groups, turn)


def trial_in(contest: Contest) -> Trial | None:
    """None if there is no candidate at all."""
    search, group = contest.search, contest.group
    if contest.way:
        route = _route(search, contest.way, next(iter(contest.targets.values())))
        return trial_of(route.candidates, route.checks) if all(route.candidates.shape) else None
    return candidates_in(search, group).map(partial(try_limits, search, group)).value_or(None)


def ranking_in(contest: Contest, trial: Trial) -> Iterator[Scored]:
    return best_first(contest.search, contest.group, baseline_for(contest.search, contest.group), trial)


def guard_in(contest: Contest) -> Guard:
    return guard_for(contest.search, contest.group, baseline_for(contest.search, contest.group))


def members_of(contest: Contest) -> list[str]:
    layout = contest.search.state.columns.layout
    return [layout.names[at] for at in layout.members.get(contest.group.name, ())]


def pinned(contest: Contest, role: Role, node: str) -> Contest:
    """The same contest, with `role` given to `node`."""
    others = Restriction(frozenset(members_of(contest)) - {node}, f"not {node}", roles=(role,))
    return replace(contest, search=replace(contest.search, restrictions=(*contest.search.restrictions, others)))


def _allocation_stage(state: State, options: Options, fate: Allocation | Survey, secondary_only: bool = False) -> Stage:
    survey, winner = (fate.survey, fate.placement) if isinstance(fate, Allocation) else (fate, None)
    results = [_either(result) for result in survey.results]
    groups = [result.group for result in results]
    if secondary_only:
        search = search_for_secondary(state, survey.instance.name, options)
    else:
        named = groups[0].name if survey.named_group else None
        search = search_for(state, Allocate(survey.instance, survey.node_count, named), options, groups)
    # A feature may have narrowed the search, and a second pass may have overlooked old damage.
    lenient = winner is None or winner.lone_node or bool(winner.stranded)
    search = replace(search, restrictions=survey.restrictions, dedicated=survey.dedicated, lenient=lenient)
    contests = tuple(_allocation_contest(search, result) for result in results)
    return Stage("allocate", contests, winner.nodes if winner else ())


def _either(result: GroupResult) -> Placement | NoFit:
    return result.unwrap() if is_successful(result) else result.failure()


def _allocation_contest(search: Search, result: Placement | NoFit) -> Contest:
    contest = Contest(search, result.group, {}, result)
    if search.primary:
        return replace(contest, targets={"secondary": [name for name in members_of(contest) if name != search.primary]})
    usable = usable_nodes(search.state.columns, result.group.name)
    return replace(contest, targets=dict.fromkeys(ROLES[: search.node_count], usable))


def _evacuation_stage(state: State, options: Options, mode: EvacMode, targets: Sequence[str], turn: Turn) -> Stage:
    cluster, instance = state.cluster, turn.instance
    group = cluster.groups[cluster.nodes[instance.nodes[0]].group]
    contest = _move_contest(state, options, instance, group, targets, way_for(instance, mode).unwrap())
    return Stage("move", (contest,), turn.nodes)


def _group_change_stages(state: State, options: Options, groups: Sequence[Group], turn: Turn) -> list[Stage]:
    instance = turn.instance
    choice = choose_group(groups, options, state, instance)
    if not is_successful(choice):
        survey = choice.failure().survey
        return [replace(_allocation_stage(state, options, survey), purpose="choose-group")] if survey else []
    group, way = choice.unwrap().placement.group, way_for(instance, "all").unwrap()
    contest = _move_contest(state, within_group(options), instance, group, usable_nodes(state.columns, group.name), way)
    choosing = replace(_allocation_stage(state, options, choice.unwrap()), purpose="choose-group")
    return [choosing, Stage("move", (contest,), turn.nodes)]


def _move_contest(
    state: State, options: Options, instance: Instance, group: Group, targets: Sequence[str], way: Way
) -> Contest:
    """A move is scored over its group, without the instance on its old nodes, and is not held to N+1."""
    search = Search(
        state=replace(state, columns=without_instance(state.columns, instance)),
        instance=instance,
        node_count=instance.node_count,
        options=replace(options, check_n1=False),
        restrictions=restrictions_on(options, state.cluster, instance),
        baseline=None,
        named_group=True,
    )
    in_question = _route(search, way, targets).targets
    return Contest(search, group, {role: in_question[role] for role in ROLES if role in in_question}, way=way)


def _route(search: Search, way: Way, targets: Sequence[str]) -> Route:
    open_to = partial(open_nodes, search.restrictions)
    return way(Mover(search.state.columns, search.instance, search.options.ignore_soft_errors, open_to), targets)
