"""Allocation over many node groups: split the cluster, try each group, filter, sort, select."""

from typing import NamedTuple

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
    """Every group's result, and the placements that may still be selected."""

    group_results: GroupResults
    placements: list[Placement]


def try_mg_alloc(search: Search) -> Result[Allocation, GroupResults]:
    """Find the best place for one instance, or say how each group refused it."""
    return flow(search, split_cluster, try_each_group, filter_results, sort_results, select_best)


def split_cluster(search: Search) -> Split:
    return Split(search, [GroupSearch(search, group) for group in search.groups])


def try_each_group(split: Split) -> Shortlist:
    """Find each group's best place. If none that may be used has one, those that failed N+1 get a second try."""
    search = split.search
    first = GroupResults(
        search.instance, search.node_count, _results(split), search.named_group, search.dedicated, search.restrictions
    )
    found = Shortlist(first, first.placements)
    return found if search.options.equal_groups or filter_results(found).placements else _second_try(search, first)


def filter_results(shortlist: Shortlist) -> Shortlist:
    """Drop the placements in groups that are unallocable."""
    group_results, placements = shortlist
    usable = [placement for placement in placements if is_allocable(placement.group, group_results.named_group)]
    return Shortlist(group_results, usable)


def sort_results(shortlist: Shortlist) -> Shortlist:
    """Sort by allocation policy, then avoided nodes, then score."""
    return Shortlist(shortlist.group_results, best_first(shortlist.placements))


def select_best(shortlist: Shortlist) -> Result[Allocation, GroupResults]:
    group_results, placements = shortlist
    return Success(Allocation(placements[0], group_results)) if placements else Failure(group_results)


def _results(split: Split) -> tuple[GroupResult, ...]:
    if not split.search.options.winner_only:
        return tuple(map(try_alloc, split.groups))
    # For start-up time: `hail` reports on every group.
    from htools.allocator.pruning import try_with_pruning

    return try_with_pruning(*split)


def _second_try(search: Search, first: GroupResults) -> Shortlist:
    """Check N+1 again, in any order of failovers, and without the instances that were stranded already."""
    lenient = replace(search, lenient=True)
    again = [GroupSearch(lenient, no_fit.group) for no_fit in first.no_fits if no_fit.failed_n1]
    retried = {either(result).group.name: result for result in _results(Split(lenient, again))}
    second = replace(first, results=tuple(retried.get(either(result).group.name, result) for result in first.results))
    return Shortlist(second, second.placements)
