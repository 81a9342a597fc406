"""How many nodes must be bought before a demand fits."""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache
from itertools import islice

from msgspec import Struct
from returns.result import Failure, Result

from htools.model.cluster import Cluster, Node
from htools.model.limits import MAX_GROUP_NODES, MAX_NODES, too_many
from htools.model.values import BadInput
from htools.planning.answer import Answer
from htools.planning.capacity.changes import NodeSpec, blank_node, with_nodes_like
from htools.planning.capacity.demand import Mix
from htools.planning.capacity.fill import MAX_COUNT, Watch, attempts, unwatched
from htools.planning.capacity.loss import Ready

# A few nodes may bring nothing: DRBD needs two, N+1 a spare, and they may first have to make up for a shortfall.
PATIENCE_NODES = 4


class Offer(Struct, frozen=True):
    """How the demand fares with `nodes` more like `node`. There is no `refusal` if all of it fits."""

    node: Node
    nodes: int
    cluster: Cluster
    placed: int
    refusal: Answer | None


def smallest_offer(
    ready: Ready, cluster: Cluster, mix: Mix, count: int, model: Node, hardware: NodeSpec, watch: Watch = unwatched
) -> Result[Offer, BadInput]:
    """An offer that holds `count` more instances, where one node less does not; or one that more nodes do not help."""
    if excess := too_many("instances", count, MAX_COUNT):
        return Failure(BadInput(excess))
    node = blank_node(model, hardware)

    @cache
    def offer(nodes: int) -> Offer:
        # The hardware has passed with no nodes, and `_fewest` stays within the limits, so this cannot fail.
        grown = with_nodes_like(cluster, nodes, model, hardware).unwrap() if nodes else cluster
        placed, refusal = 0, None
        for attempt in watch(islice(attempts(ready(grown), mix), count), count):
            placed += attempt.answer.success
            refusal = None if attempt.answer.success else attempt.answer
        return Offer(node, nodes, grown, placed, refusal)

    members = sum(each.group == node.group for each in cluster.nodes.values())
    patience, most = PATIENCE_NODES + members, min(MAX_GROUP_NODES - members, MAX_NODES - len(cluster.nodes))
    return Result.do(_fewest(offer, patience, most) for _ in with_nodes_like(cluster, 0, model, hardware))


def _fewest(offer: Callable[[int], Offer], patience: int, most: int) -> Offer:
    """Double the nodes until the demand fits, then bisect."""
    too_few, nodes = -1, 0
    while offer(nodes).refusal:
        if nodes == most or (nodes >= patience and offer(nodes).placed <= offer(too_few).placed):
            return offer(nodes)
        too_few, nodes = nodes, min(most, 2 * nodes or 1)
    return offer(bisect_left(range(nodes), True, lo=too_few + 1, key=lambda tried: offer(tried).refusal is None))
