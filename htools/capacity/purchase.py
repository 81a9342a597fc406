"""How many nodes must be bought before a demand fits.

The allocator is greedy, so more nodes sometimes hold fewer instances, and bisecting could miss the least number.
The bound rules out the small numbers cheaply, and the others are tried.
"""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache
from itertools import islice
from math import ceil

from msgspec import Struct
from returns.result import Failure, Result

from htools.allocator.answer import Answer
from htools.capacity.bound import upper_bound
from htools.capacity.changes import NodeSpec, blank_node, with_nodes_like
from htools.capacity.demand import Mix
from htools.capacity.fill import MAX_COUNT, Progress, attempts, no_progress
from htools.capacity.scenario import MakeAllocator
from htools.model.cluster import MAX_GROUP_NODES, MAX_NODES, Cluster, Node, too_many
from htools.model.values import BadInput, replace

# A few nodes may bring nothing: DRBD needs two, N+1 a spare, and they may first have to make up for a shortfall.
MIN_NODES_TRIED = 4
# The instances that may be placed, over all tries, only to make sure that no smaller number will do.
MAX_TO_MAKE_SURE = 10_000


class Offer(Struct, frozen=True):
    """How much of the demand fits with `nodes` more like `node`. There is no `refusal` if all of it fits."""

    node: Node
    nodes: int
    cluster: Cluster
    placed: int
    refusal: Answer | None
    # Set if there were too many smaller numbers to try them all: no fewer nodes than this can do.
    at_least: int | None = None


class SearchLimits(Struct, frozen=True):
    count: int
    # From so many nodes on, twice as many that bring nothing end the search.
    min_nodes_tried: int
    max_nodes: int


def smallest_offer(
    make_allocator: MakeAllocator,
    cluster: Cluster,
    mix: Mix,
    count: int,
    model: Node,
    hardware: NodeSpec,
    progress: Progress = no_progress,
) -> Result[Offer, BadInput]:
    """Find the offer with the fewest nodes that holds `count` more instances; or one that more nodes do not help."""
    if excess := too_many("instances", count, MAX_COUNT):
        return Failure(BadInput(excess))
    node = blank_node(model, hardware)

    def grown(nodes: int) -> Cluster:
        # The hardware has passed with no nodes, and the search stays within the limits, so this cannot fail.
        return with_nodes_like(cluster, nodes, model, hardware).unwrap() if nodes else cluster

    @cache
    def bound(nodes: int) -> int:
        return upper_bound(make_allocator(grown(nodes)), mix)

    @cache
    def offer(nodes: int) -> Offer:
        placed, refusal, bought = 0, None, grown(nodes)
        for attempt in progress(islice(attempts(make_allocator(bought), mix), count), count):
            placed += attempt.answer.success
            refusal = None if attempt.answer.success else attempt.answer
        return Offer(node, nodes, bought, placed, refusal)

    members = sum(member.group == node.group for member in cluster.nodes.values())
    search = SearchLimits(
        count, MIN_NODES_TRIED + members, min(MAX_GROUP_NODES - members, MAX_NODES - len(cluster.nodes))
    )
    return Result.do(_fewest(search, bound, offer) for _ in with_nodes_like(cluster, 0, model, hardware))


def _fewest(search: SearchLimits, bound: Callable[[int], int], offer: Callable[[int], Offer]) -> Offer:
    too_few, enough = _bracket(search, bound, 0, lambda nodes: 2 * nodes)
    if bound(enough) < search.count:
        return offer(enough)
    least = bisect_left(range(enough), search.count, lo=too_few + 1, key=bound)
    a_node_more = max(1, (bound(enough) - bound(too_few)) / (enough - too_few)) if too_few >= 0 else 1

    def estimate(nodes: int) -> int:
        """Guess the next number, as if the count grew with the bound. A wrong guess at least doubles the step."""
        placed = max(1, offer(nodes).placed)
        lacking = (search.count - placed) * max(1, bound(nodes) / placed) / a_node_more
        return min(2 * nodes, nodes + max(ceil(lacking), nodes - least))

    too_few, enough = _bracket(search, lambda nodes: offer(nodes).placed, least, estimate)
    if (enough - least) * min(search.count, offer(enough).placed) <= MAX_TO_MAKE_SURE:
        return next((tried for tried in map(offer, range(least, enough)) if not tried.refusal), offer(enough))
    if offer(enough).refusal:
        return offer(enough)
    nodes = bisect_left(range(enough), True, lo=too_few + 1, key=lambda tried: not offer(tried).refusal)
    return replace(offer(nodes), at_least=least + 1 if least + 2 < nodes else None)


def _bracket(
    search: SearchLimits, holds: Callable[[int], int], nodes: int, more: Callable[[int], int]
) -> tuple[int, int]:
    """Find the last number of nodes that is too few, and the first that holds the count or ends the search."""
    too_few, gained_at, best = nodes - 1, nodes, 0
    while holds(nodes) < search.count and nodes < search.max_nodes:
        if holds(nodes) > best:
            gained_at, best = nodes, holds(nodes)
        elif nodes >= max(search.min_nodes_tried, 2 * gained_at):
            break
        too_few, nodes = nodes, min(search.max_nodes, max(nodes + 1, more(nodes)))
    return too_few, nodes
