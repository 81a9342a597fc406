"""Allocation over many node groups: split the cluster, try each group, filter, sort, select."""

from typing import NamedTuple

from returns.pipeline import flow
from returns.result import Failure, Result, Success

from htools.allocator.search import GroupSearch, Search
from htools.cluster import try_alloc
from htools.model.cluster import is_allocable
from htools.model.outcomes import Allocation, GroupResult, Placement, Survey
from htools.model.ranking import best_first


class Split(NamedTuple):
    search: Search
    groups: list[GroupSearch]


class Shortlist(NamedTuple):
    survey: Survey
    placements: list[Placement]


def try_mg_alloc(search: Search) -> Result[Allocation, Survey]:
    """The best place for one instance, or how each group refused it."""
    return flow(search, split_cluster, try_each_group, filter_results, sort_results, select_best)


def split_cluster(search: Search) -> Split:
    return Split(search, [GroupSearch(search, group) for group in search.groups])


def try_each_group(split: Split) -> Survey:
    search, results = split.search, results_in(split)
    return Survey(
        search.instance, search.node_count, results, search.named_group, search.dedicated, search.restrictions
    )


def results_in(split: Split) -> tuple[GroupResult, ...]:
    if not split.search.options.winner_only:
        return tuple(map(try_alloc, split.groups))
    # For start-up time: `hail` reports on every group.
    from htools.allocator.pruning import try_promising

    return try_promising(*split)


def filter_results(survey: Survey) -> Shortlist:
    """The groups that have a solution and may be used."""
    usable = [each for each in survey.placements if is_allocable(each.group, survey.named_group)]
    return Shortlist(survey, usable)


def sort_results(shortlist: Shortlist) -> Shortlist:
    """By allocation policy, then avoided nodes, then score."""
    return Shortlist(shortlist.survey, best_first(shortlist.placements))


def select_best(shortlist: Shortlist) -> Result[Allocation, Survey]:
    survey, placements = shortlist
    return Success(Allocation(placements[0], survey)) if placements else Failure(survey)
