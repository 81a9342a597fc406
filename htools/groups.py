"""Allocation over many node groups: split the cluster, try each group, filter, sort, select."""

from typing import NamedTuple

from returns.curry import partial
from returns.pipeline import flow
from returns.result import Failure, Result, Success

from htools.allocator.search import GroupSearch, Search
from htools.cluster import try_alloc
from htools.model.cluster import is_allocable
from htools.model.outcomes import Allocation, GroupResult, GroupResults, Placement, best_first
from htools.model.values import either, replace


class Split(NamedTuple):
    search: Search
    groups: list[GroupSearch]


class Shortlist(NamedTuple):
    group_results: GroupResults
    placements: list[Placement]


def try_mg_alloc(search: Search) -> Result[Allocation, GroupResults]:
    """The best place for one instance, or how each group refused it."""
    return flow(search, split_cluster, try_each_group, filter_results, sort_results, select_best)


def split_cluster(search: Search) -> Split:
    return Split(search, [GroupSearch(search, group) for group in search.groups])


def try_each_group(split: Split) -> GroupResults:
    search, results = split.search, results_in(split)
    return GroupResults(
        search.instance, search.node_count, results, search.named_group, search.dedicated, search.restrictions
    )


def results_in(split: Split) -> tuple[GroupResult, ...]:
    if not split.search.options.winner_only:
        return tuple(map(try_alloc, split.groups))
    # For start-up time: `hail` reports on every group.
    from htools.allocator.pruning import try_with_pruning

    return try_with_pruning(*split)


def filter_results(group_results: GroupResults) -> Shortlist:
    """The groups that have a solution and may be used."""
    usable = [each for each in group_results.placements if is_allocable(each.group, group_results.named_group)]
    return Shortlist(group_results, usable)


def sort_results(shortlist: Shortlist) -> Shortlist:
    """By allocation policy, then avoided nodes, then score."""
    return Shortlist(shortlist.group_results, best_first(shortlist.placements))


def select_best(shortlist: Shortlist) -> Result[Allocation, GroupResults]:
    group_results, placements = shortlist
    return Success(Allocation(placements[0], group_results)) if placements else Failure(group_results)


def allocate(search: Search) -> Result[Allocation, GroupResults]:
    found = try_mg_alloc(search)
    return found if search.options.equal_groups else found.lash(partial(_despite_damage, replace(search, lenient=True)))


def _despite_damage(lenient: Search, refused: GroupResults) -> Result[Allocation, GroupResults]:
    again = [GroupSearch(lenient, no_fit.group) for no_fit in refused.no_fits if no_fit.failed_n1]
    retried = {either(result).group.name: result for result in results_in(Split(lenient, again))}
    results = tuple(retried.get(either(result).group.name, result) for result in refused.results)
    return flow(replace(refused, results=results), filter_results, sort_results, select_best)
