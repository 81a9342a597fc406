"""Which limit ends a count: the thing to buy, or to change."""

from collections import Counter
from collections.abc import Callable
from typing import Literal, TypeAlias

from returns.pipeline import is_successful

from htools.kernel.state import state_of
from htools.model.cluster import Node, by_name
from htools.model.limits import MAX_FIGURE
from htools.model.outcomes import GroupResult, NoFit, Survey
from htools.model.refusals import Rule
from htools.model.requests import Allocate
from htools.model.values import replace
from htools.planning.answer import Allocator, answer

Limit: TypeAlias = Literal[
    "memory", "disk", "vcpus", "spindles", "exclusion", "n+1", "rules", "nodes", "policy", "network", "unallocable"
]

LIMIT_OF_RULE: dict[Rule, Limit] = {
    "memory": "memory",
    "reserve": "memory",
    "disk": "disk",
    "vcpus": "vcpus",
    "spindles": "spindles",
    "spindle-use": "spindles",
    "exclusion": "exclusion",
    "policy": "policy",
}
# A group with such a limit was never in the running.
SHUT_OUT: frozenset[Limit] = frozenset({"policy", "network", "unallocable"})


def limits_by_group(allocator: Allocator, request: Allocate, refusal: Survey) -> dict[str, Limit]:
    return dict(_limit_in(allocator, request, result) for result in refusal.results)


def _limit_in(allocator: Allocator, request: Allocate, result: GroupResult) -> tuple[str, Limit]:
    group = result.unwrap().group if is_successful(result) else result.failure().group
    if is_successful(result) or (request.group is None and group.alloc_policy == "unallocable"):
        return group.name, "unallocable"
    return group.name, _main_cause(allocator, request, result.failure())


def _main_cause(allocator: Allocator, request: Allocate, no_fit: NoFit) -> Limit:
    """What turned most candidates away."""
    if no_fit.cause == "network":
        return "network"
    if no_fit.cause == "nodes":
        return "rules" if no_fit.closed else "nodes"
    tally: Counter[Limit] = Counter()
    for miss in no_fit.misses:
        limit = LIMIT_OF_RULE.get(miss.nearest.rule)
        tally[limit or _short_in_an_outage(allocator, replace(request, group=no_fit.group.name))] += miss.count
    return tally.most_common(1)[0][0]


def _short_in_an_outage(allocator: Allocator, request: Allocate) -> Limit:
    """The N+1 check says only no, so ask again with plenty of one resource."""
    if _fits_with(_ample_memory, allocator, request):
        return "memory"
    return "disk" if _fits_with(_ample_disk, allocator, request) else "n+1"


def _fits_with(upgrade: Callable[[Node], Node], allocator: Allocator, request: Allocate) -> bool:
    cluster = allocator.state.cluster
    nodes = by_name(upgrade(node) if node.total_memory_mib else node for node in cluster.nodes.values())
    return answer(replace(allocator, state=state_of(replace(cluster, nodes=nodes))), request).success


def _ample_memory(node: Node) -> Node:
    return replace(node, total_memory_mib=MAX_FIGURE, free_memory_mib=MAX_FIGURE // 2)


def _ample_disk(node: Node) -> Node:
    return replace(node, total_disk_mib=MAX_FIGURE, free_disk_mib=MAX_FIGURE // 2)
