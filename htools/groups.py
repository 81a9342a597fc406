"""Allocation over many node groups: split the cluster, try each group, filter, sort, select."""

from collections.abc import Sequence
from functools import cmp_to_key
from typing import get_args

from returns.curry import partial
from returns.pipeline import flow, is_successful
from returns.result import Failure, Result, Success

from htools.cluster import Search, place, try_alloc
from htools.kernel.columns import has_exclusive_storage
from htools.kernel.score import baseline_of, scope_of
from htools.kernel.state import State
from htools.kernel.trial import TIE
from htools.model.cluster import AllocPolicy, Group
from htools.model.instance import largest_first
from htools.model.options import Options, restrictions_on
from htools.model.outcomes import Allocation, Batch, GroupResult, Placement, Survey
from htools.model.requests import Allocate
from htools.model.restriction import only_on
from htools.model.values import replace


def try_mg_alloc(state: State, request: Allocate, options: Options) -> Result[Allocation, Survey]:
    """The best place for one instance, or how each group refused it."""
    groups = split_cluster(state, request.group)
    return try_groups(search_for(state, request, options, groups), groups)


def try_groups(search: Search, groups: Sequence[Group]) -> Result[Allocation, Survey]:
    """Old damage does not block new work: if N+1 refuses everywhere, look again without the stranded instances."""
    return best_group(try_each(search, groups)).lash(partial(despite_damage, search))


def best_group(survey: Survey) -> Result[Allocation, Survey]:
    return flow(survey, filter_results, sort_results, partial(select, survey))


def split_cluster(state: State, only: str | None = None) -> list[Group]:
    """The groups that have nodes, in order; or only the one named."""
    return [state.cluster.groups[name] for name in (state.columns.layout.members if only is None else [only])]


def try_each(search: Search, groups: Sequence[Group]) -> Survey:
    results = tuple(try_alloc(search, group) for group in groups)
    return Survey(
        search.instance, search.node_count, results, search.named_group, search.dedicated, search.restrictions
    )


def filter_results(survey: Survey) -> list[Placement]:
    """The groups that have a solution and may be used. Naming a group overrides its allocation policy."""
    placements = (result.unwrap() for result in survey.results if is_successful(result))
    return [each for each in placements if survey.named_group or each.group.alloc_policy != "unallocable"]


def sort_results(placements: Sequence[Placement]) -> list[Placement]:
    """By allocation policy, then avoided nodes, then score. Of two that tie, the later group comes first."""
    return sorted(placements, key=cmp_to_key(_compare))


def select(survey: Survey, ranking: Sequence[Placement]) -> Result[Allocation, Survey]:
    return Success(Allocation(ranking[0], survey)) if ranking else Failure(survey)


def despite_damage(search: Search, refused: Survey) -> Result[Allocation, Survey]:
    lenient = replace(search, lenient=True)
    results = tuple(try_alloc(lenient, each.failure().group) if _failed_n1(each) else each for each in refused.results)
    return best_group(replace(refused, results=results))


def search_for(state: State, request: Allocate, options: Options, groups: Sequence[Group]) -> Search:
    named = request.group is not None
    restrictions = restrictions_on(options, state.cluster, request.instance)
    if request.only_nodes is not None:
        reason = "not in the request's restrict-to-nodes"
        restrictions += only_on(frozenset(request.only_nodes), reason, state.cluster, request.instance)
    allocable = (group.name for group in groups if named or group.alloc_policy != "unallocable")
    return Search(
        state=state,
        instance=request.instance,
        node_count=request.node_count,
        options=options,
        restrictions=restrictions,
        baseline=None if named or options.score_per_group else baseline_of(state.columns, scope_of(state.columns)),
        named_group=named,
        dedicated=all(has_exclusive_storage(state.columns, name) for name in allocable),
    )


def try_batch(state: State, requests: Sequence[Allocate], options: Options) -> tuple[State, Batch]:
    """Each instance in turn. Order does not decide: if some are left out, largest first gets a try too."""
    as_asked = allocate_in_turn(state, requests, options)
    by_size = sorted(requests, key=lambda request: largest_first(request.instance))
    if not as_asked[1].refused or by_size == list(requests):
        return as_asked
    return max(as_asked, allocate_in_turn(state, by_size, options), key=lambda attempt: len(attempt[1].placed))


def allocate_in_turn(state: State, requests: Sequence[Allocate], options: Options) -> tuple[State, Batch]:
    placed, refused = [], []
    for request in requests:
        outcome = try_mg_alloc(state, request, options)
        if is_successful(outcome):
            placed.append(outcome.unwrap())
            state = place(state, outcome.unwrap())
        else:
            refused.append(outcome.failure())
    return state, Batch(tuple(placed), tuple(refused), tuple(request.instance.name for request in requests))


def _failed_n1(result: GroupResult) -> bool:
    return not is_successful(result) and any(miss.nearest.rule == "n+1" for miss in result.failure().misses)


def _compare(one: Placement, other: Placement) -> int:
    for mine, theirs in zip(_rank(one), _rank(other), strict=False):
        if abs(mine - theirs) > TIE:
            return -1 if mine < theirs else 1
    return other.group.order - one.group.order


def _rank(placement: Placement) -> tuple[float, ...]:
    avoided_nodes = {name for restriction in placement.avoided if restriction.steers for name in restriction.nodes}
    score = placement.score
    # Groups may have different numbers of ranges. As in Ganeti, the shorter list of losses sorts first.
    parts = (*score[:-1], -1, score[-1]) if isinstance(score, tuple) else (score,)
    return get_args(AllocPolicy).index(placement.group.alloc_policy), len(avoided_nodes), *parts
