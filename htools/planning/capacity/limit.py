"""Which limit ends a count: the thing to buy, or to change."""

from collections import Counter
from typing import Any, TypeAlias

from htools.kernel.state import rebuilt
from htools.model.cluster import by_name
from htools.model.limits import MAX_FIGURE
from htools.model.outcomes import NoFit, Survey
from htools.model.requests import Allocate, groups_open_to
from htools.model.values import replace
from htools.planning.answer import Allocator, Outcome, answer
from htools.search import groups_with_nodes

# A resource's name, or: exclusion, n+1, rules, nodes, policy, network, unallocable.
Limit: TypeAlias = str

# The limits on a resource that another stands for.
COUNTED_AS = {"reserve": "memory", "spindle-use": "spindles"}
PLENTY: dict[Limit, dict[str, Any]] = {
    "memory": {"total_memory_mib": MAX_FIGURE, "free_memory_mib": MAX_FIGURE // 2},
    "disk": {"total_disk_mib": MAX_FIGURE, "free_disk_mib": MAX_FIGURE // 2},
}
# A group with such a limit was never in the running.
SHUT_OUT: frozenset[Limit] = frozenset({"policy", "network", "unallocable"})


def limits_by_group(allocator: Allocator, request: Allocate, refusal: Outcome) -> dict[str, Limit]:
    groups = [group.name for group in groups_with_nodes(allocator.state)]
    if not isinstance(refusal, Survey):
        return dict.fromkeys(groups, "rules")
    no_fits = {no_fit.group.name: no_fit for no_fit in refusal.no_fits}
    tried = no_fits.keys() & {group.name for group in groups_open_to(allocator.state.cluster, request.group)}
    return {name: _main_cause(allocator, request, no_fits[name]) if name in tried else "unallocable" for name in groups}


def _main_cause(allocator: Allocator, request: Allocate, no_fit: NoFit) -> Limit:
    """What turned most candidates away."""
    if no_fit.cause == "network":
        return "network"
    if no_fit.cause == "nodes":
        return "rules" if no_fit.closed else "nodes"
    tally, in_group = Counter[Limit](), replace(request, group=no_fit.group.name)
    for miss in no_fit.misses:
        limit = COUNTED_AS.get(miss.nearest.rule, miss.nearest.rule)
        tally[_short_in_an_outage(allocator, in_group) if limit == "n+1" else limit] += miss.count
    return tally.most_common(1)[0][0]


def _short_in_an_outage(allocator: Allocator, request: Allocate) -> Limit:
    """The N+1 check says only no, so ask again with plenty of one resource."""
    cluster = allocator.state.cluster
    for limit, plenty in PLENTY.items():
        nodes = by_name(replace(node, **plenty) if node.total_memory_mib else node for node in cluster.nodes.values())
        if answer(replace(allocator, state=rebuilt(allocator.state, replace(cluster, nodes=nodes))), request).success:
            return limit
    return "n+1"
