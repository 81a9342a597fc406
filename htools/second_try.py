"""Old damage does not block new work: if N+1 refuses everywhere, look again without the stranded instances."""

from returns.curry import partial
from returns.pipeline import flow
from returns.result import Failure, Result

from htools.cluster import try_alloc
from htools.groups import filter_results, select_best, sort_results, try_mg_alloc
from htools.model.outcomes import Allocation, GroupResult, NoFit, Survey
from htools.model.values import replace
from htools.search import GroupSearch, Search


def allocate(search: Search) -> Result[Allocation, Survey]:
    found = try_mg_alloc(search)
    return found if search.options.equal_groups else found.lash(partial(_despite_damage, replace(search, lenient=True)))


def _despite_damage(lenient: Search, refused: Survey) -> Result[Allocation, Survey]:
    def again(no_fit: NoFit) -> GroupResult:
        failed_n1 = any(miss.nearest.rule == "n+1" for miss in no_fit.misses)
        return try_alloc(GroupSearch(lenient, no_fit.group)) if failed_n1 else Failure(no_fit)

    survey = replace(refused, results=tuple(result.lash(again) for result in refused.results))
    return flow(survey, filter_results, sort_results, select_best)
