"""Old damage does not block new work: if N+1 refuses everywhere, look again without the stranded instances."""

from returns.curry import partial
from returns.pipeline import flow
from returns.result import Result

from htools.allocator.search import GroupSearch, Search
from htools.groups import Split, filter_results, results_in, select_best, sort_results, try_mg_alloc
from htools.model.outcomes import Allocation, GroupResults
from htools.model.values import either, replace


def allocate(search: Search) -> Result[Allocation, GroupResults]:
    found = try_mg_alloc(search)
    return found if search.options.equal_groups else found.lash(partial(_despite_damage, replace(search, lenient=True)))


def _despite_damage(lenient: Search, refused: GroupResults) -> Result[Allocation, GroupResults]:
    again = [GroupSearch(lenient, no_fit.group) for no_fit in refused.no_fits if no_fit.failed_n1]
    retried = {either(result).group.name: result for result in results_in(Split(lenient, again))}
    results = tuple(retried.get(either(result).group.name, result) for result in refused.results)
    return flow(replace(refused, results=results), filter_results, sort_results, select_best)
