"""When only the winner matters: try the most promising group first, and leave out those that cannot beat it."""

from collections.abc import Mapping, Sequence
from math import inf

from returns.result import Failure

from htools.allocator.search import GroupSearch, Search, guard_for, ranked_candidates, search_for, try_limits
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

# So few groups are sooner tried than weighed up.
FEW_GROUPS = 2


def try_with_pruning(search: Search, groups: Sequence[GroupSearch]) -> tuple[GroupResult, ...]:
    """The winner is that of trying them all. If there is none, every group has its refusal."""
    known = _still_known(search.state, search.options, search.restrictions)
    results: dict[str, GroupResult] = {
        name: Failure(each)
        for name, each in known.items()
        if isinstance(each, NoFit) and each.lenient >= search.lenient
    }
    best: Placement | None = None
    undecided = [each for each in groups if each.group.name not in results]
    for hope in sorted(_hopes(search, undecided, known), key=_promise):
        criterion, sign = compare(best, hope) if best else ("tie", 0)
        if sign < 0 and criterion != "tie":
            break
        if sign < 0:
            continue
        results[hope.group.name] = tried = try_alloc(GroupSearch(search, hope.group))
        if isinstance(found := either(tried), Placement) and is_allocable(found.group):
            best = found if best is None or compare(found, best)[1] < 0 else best
    return tuple(results[each.group.name] for each in groups if each.group.name in results)


def _still_known(
    state: State, options: Options, restrictions: tuple[Restriction, ...]
) -> Mapping[str, Placement | NoFit]:
    """Placement sets also search under other restrictions, in an emptied cluster, and without N+1."""
    known = options.carried
    if known and known.tag_index is state and known.check_n1 == options.check_n1:
        return known.results if known.restrictions == restrictions else {}
    return {}


def _hopes(search: Search, groups: Sequence[GroupSearch], known: Mapping[str, Placement | NoFit]) -> list[Placement]:
    """For each group, a placement that none of its own can beat."""
    floors = _floors(search, known) if len(groups) > FEW_GROUPS else {}
    unknown: Score = (-1,) if search.dedicated else -inf
    return [Placement(group, (), floors.get(group.name, unknown), 0, ()) for _, group in groups]


def _floors(search: Search, known: Mapping[str, Placement | NoFit]) -> Mapping[str, Score]:
    columns, baseline, instance = search.state.columns, search.baseline, search.instance
    if search.dedicated or baseline is None:
        # Each group has a score of its own, which stands until something is placed in it.
        return {name: each.score for name, each in known.items() if isinstance(each, Placement) and not search.lenient}
    if search.node_count != instance.node_count or search.primary:
        return {}
    before, forced = score_of(columns, baseline), search.options.ignore_soft_errors
    changes = least_changes(columns, baseline, instance, closing(search.restrictions), forced)
    return {name: before + change for name, change in changes.items()}


def _promise(hope: Placement) -> tuple[int, Score, int]:
    return POLICIES.index(hope.group.alloc_policy), hope.score, -hope.group.order


def learnt(state: State, request: Allocate, options: Options, group_results: GroupResults) -> Carried:
    """What `group_results` adds to what was carried into it, as far as it outlasts a placement in another group."""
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


def _lasts(search: Search, no_fit: NoFit) -> bool:
    if search.baseline is None:
        return True
    within = GroupSearch(replace(search, lenient=no_fit.lenient), no_fit.group)
    trial = try_limits(within, candidates_in(within).unwrap())
    refused = (each.nodes for each in ranked_candidates(within, search.baseline, trial))
    return refusal_lasts(guard_for(within, search.baseline), search.instance, refused)


def carried_past(carried: Carried, allocation: Allocation, after: State) -> Carried:
    changed = allocation.placement.group.name
    return replace(
        carried, tag_index=after, results={name: it for name, it in carried.results.items() if name != changed}
    )
