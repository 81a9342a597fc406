"""When only the winner matters: try the most promising group first, and leave out those that cannot beat result."""

from collections.abc import Mapping, Sequence
from math import inf

from returns.result import Failure

from htools.allocator.search import GroupSearch, Search, n1_check_for, ranked_candidates, search_for, try_limits
from htools.cluster import candidates_in, try_alloc
from htools.kernel.bounds.score import least_changes
from htools.kernel.n1.redundancy import refusal_lasts
from htools.kernel.score import score_of
from htools.kernel.state import State
from htools.model.cluster import is_allocable
from htools.model.options import Carried, Options
from htools.model.outcomes import POLICIES, Allocation, GroupResult, GroupResults, NoFit, Placement, Score, compare
from htools.model.requests import Allocate
from htools.model.restriction import Restriction, closing
from htools.model.values import either, replace

# So few groups are tried faster than their bounds are worked out.
FEW_GROUPS = 2


def try_with_pruning(search: Search, groups: Sequence[GroupSearch]) -> tuple[GroupResult, ...]:
    """Try the groups that could win. The winner is that of trying them all; with none, every group has its refusal."""
    known = _still_known(search.state, search.options, search.restrictions)
    results: dict[str, GroupResult] = {
        name: Failure(result)
        for name, result in known.items()
        if isinstance(result, NoFit) and result.lenient >= search.lenient
    }
    best: Placement | None = None
    undecided = [within for within in groups if within.group.name not in results]
    for bound in sorted(_best_cases(search, undecided, known), key=_rank):
        criterion, sign = compare(best, bound) if best else ("tie", 0)
        if sign < 0 and criterion != "tie":
            break
        if sign < 0:
            continue
        results[bound.group.name] = tried = try_alloc(GroupSearch(search, bound.group))
        if isinstance(found := either(tried), Placement) and is_allocable(found.group):
            best = found if best is None or compare(found, best)[1] < 0 else best
    return tuple(results[within.group.name] for within in groups if within.group.name in results)


def learnt(state: State, request: Allocate, options: Options, group_results: GroupResults) -> Carried:
    """Add `group_results` to the carried results, keeping those that a placement in another group cannot change."""
    kept = dict(_still_known(state, options, group_results.restrictions))
    for result in map(either, group_results.results):
        if result is not kept.get(name := result.group.name):
            kept.pop(name, None)
            if isinstance(result, NoFit) and result.failed_n1:
                search = replace(search_for(state, request, options), restrictions=group_results.restrictions)
                if not _lasts(search, result):
                    continue
            kept[name] = result
    return Carried(state, options.check_n1, group_results.restrictions, kept)


def carried_past(carried: Carried, allocation: Allocation, after: State) -> Carried:
    """Drop the carried result of the group that `allocation` changed."""
    changed = allocation.placement.group.name
    return replace(
        carried, tag_index=after, results={name: result for name, result in carried.results.items() if name != changed}
    )


def _still_known(
    state: State, options: Options, restrictions: tuple[Restriction, ...]
) -> Mapping[str, Placement | NoFit]:
    """Take the carried results, unless this search is on other terms, as those of placement sets are."""
    known = options.carried
    if known and known.tag_index is state and known.check_n1 == options.check_n1:
        return known.results if known.restrictions == restrictions else {}
    return {}


def _best_cases(
    search: Search, groups: Sequence[GroupSearch], known: Mapping[str, Placement | NoFit]
) -> list[Placement]:
    """Give each group a placement that none of its own can beat."""
    floors = _floors(search, known) if len(groups) > FEW_GROUPS else {}
    unknown: Score = (-1,) if search.dedicated else -inf
    return [Placement(group, (), floors.get(group.name, unknown), 0, ()) for _, group in groups]


def _floors(search: Search, known: Mapping[str, Placement | NoFit]) -> Mapping[str, Score]:
    """Bound each group's best score from below, where that is cheap."""
    columns, baseline, instance = search.state.columns, search.baseline, search.instance
    if search.dedicated or baseline is None:
        # Each group has a score of its own, which stands until something is placed in result.
        return {
            name: result.score for name, result in known.items() if isinstance(result, Placement) and not search.lenient
        }
    if search.node_count != instance.node_count or search.primary:
        return {}
    before, forced = score_of(columns, baseline), search.options.ignore_soft_errors
    changes = least_changes(columns, baseline, instance, closing(search.restrictions), forced)
    return {name: before + change for name, change in changes.items()}


def _rank(bound: Placement) -> tuple[int, Score, int]:
    return POLICIES.index(bound.group.alloc_policy), bound.score, -bound.group.order


def _lasts(search: Search, no_fit: NoFit) -> bool:
    """Whether a refusal for N+1 holds whatever is placed in other groups."""
    if search.baseline is None:
        return True
    within = GroupSearch(replace(search, lenient=no_fit.lenient), no_fit.group)
    trial = try_limits(within, candidates_in(within).unwrap())
    refused = (scored.nodes for scored in ranked_candidates(within, search.baseline, trial))
    return refusal_lasts(n1_check_for(within, search.baseline), search.instance, refused)
