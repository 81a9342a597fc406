"""Which limit ends a count: the thing to buy, or to change."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, TypeAlias

from htools.allocator.answer import Allocator, Outcome, answer
from htools.allocator.search import groups_with_nodes
from htools.kernel.figures import equipped_for
from htools.kernel.state import State, rebuilt, state_of
from htools.model.cluster import MAX_FIGURE, by_name
from htools.model.options import narrowed
from htools.model.outcomes import GroupResults, NoFit
from htools.model.requests import Allocate, groups_open_to
from htools.model.resources import Supply
from htools.model.restriction import Restriction
from htools.model.values import replace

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
    if not isinstance(refusal, GroupResults):
        return dict.fromkeys(groups, "rules")
    no_fits = {each.group.name: each for each in (*refusal.no_fits, *_on_equipped_nodes(allocator, request))}
    tried = no_fits.keys() & {group.name for group in groups_open_to(allocator.state.cluster, request.group)}
    return {name: _main_cause(allocator, request, no_fits[name]) if name in tried else "unallocable" for name in groups}


def _on_equipped_nodes(allocator: Allocator, request: Allocate) -> list[NoFit]:
    """That most nodes have no GPU is not the limit, if those that have one are out of memory."""
    others = allocator.state.node_names - equipped_for(allocator.state.columns, request.instance)
    options = narrowed(allocator.options, Restriction(others, "not equipped"))
    refusal = answer(replace(allocator, options=options), request).outcome if others else None
    return [each for each in refusal.no_fits if each.cause == "limits"] if isinstance(refusal, GroupResults) else []


def _main_cause(allocator: Allocator, request: Allocate, no_fit: NoFit) -> Limit:
    """What turned most candidates away."""
    if no_fit.cause == "network":
        return "network"
    if no_fit.cause == "nodes":
        return "rules" if no_fit.closed else "nodes"
    tally, in_group = Counter[Limit](), replace(request, group=no_fit.group.name)
    for stats in no_fit.fail_stats:
        limit = COUNTED_AS.get(stats.nearest.rule, stats.nearest.rule)
        tally[_short_in_an_outage(allocator, in_group) if limit == "n+1" else limit] += stats.count
    return tally.most_common(1)[0][0]


def _short_in_an_outage(allocator: Allocator, request: Allocate) -> Limit:
    """The N+1 check says only no, so ask again with plenty of one resource."""
    for limit, state in _with_plenty(allocator.state):
        if answer(replace(allocator, state=state), request).success:
            return limit
    return "n+1"


def _with_plenty(state: State) -> Iterator[tuple[Limit, State]]:
    cluster, extras = state.cluster, state.columns.rows.extras
    for scarce in extras:
        table = tuple(replace(each, supply=lambda *_: Supply()) if each is scarce else each for each in extras)
        yield scarce.name, state_of(cluster, table)
    for limit, plenty in PLENTY.items():
        nodes = by_name(replace(node, **plenty) if node.total_memory_mib else node for node in cluster.nodes.values())
        yield limit, rebuilt(state, replace(cluster, nodes=nodes))
