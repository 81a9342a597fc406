"""Allocation within one node group: take every candidate, try the limits, rank, and keep the best that is N+1."""

from returns.curry import partial
from returns.result import Failure, Result, Success

from htools.allocator.search import GroupSearch, closed_in, n1_check_for, open_candidates, ranked_candidates, try_limits
from htools.kernel.n1.redundancy import first_survivor
from htools.kernel.trial import Candidates, Trial, fail_stats_of
from htools.model.cluster import networks_lacking
from htools.model.outcomes import GroupResult, NoFit, Placement
from htools.model.restriction import ROLES, avoided_at


def try_alloc(within: GroupSearch) -> GroupResult:
    return connected(within).bind(candidates_in).map(partial(try_limits, within)).bind(partial(best_survivor, within))


def connected(within: GroupSearch) -> Result[GroupSearch, NoFit]:
    search, group = within
    if search.primary or not networks_lacking(group, search.instance.networks):
        return Success(within)
    return Failure(NoFit(group, "network"))


def candidates_in(within: GroupSearch) -> Result[Candidates, NoFit]:
    found = open_candidates(within)
    return Success(found) if found else Failure(NoFit(within.group, "nodes", closed=closed_in(within)))


def best_survivor(within: GroupSearch, trial: Trial) -> GroupResult:
    """Choose the best candidate within the limits that leaves the group N+1, and count the refusals of the others."""
    (search, group), baseline = within, within.baseline
    n1_check, ranking = n1_check_for(within, baseline), ranked_candidates(within, baseline, trial)
    best, n1_fail_stats = first_survivor(n1_check, search.instance, ranking, trial.passed)
    fail_stats = fail_stats_of(search.state.columns, search.instance, trial) + n1_fail_stats
    if best is None:
        return Failure(NoFit(group, "limits", fail_stats, closed_in(within), search.lenient))
    successes = trial.passed - sum(stats.count for stats in n1_fail_stats)
    avoided = avoided_at(search.restrictions, best.nodes, ROLES[1:] if search.primary else ROLES)
    overlooked = n1_check.stranded, n1_check.lone_node, n1_check.pinned, search.lenient
    return Success(Placement(group, best.nodes, best.score, successes, fail_stats, avoided, *overlooked))
