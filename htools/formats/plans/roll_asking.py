"""Which nodes a roll is to cover, as a user gives them in Python or on the command line."""

from collections.abc import Iterable, Iterator, Sequence

from returns.result import Result, Success

from htools.formats.capacity.figures import Figure, names_from, optional
from htools.formats.units import read_count
from htools.model.cluster import Cluster, in_order
from htools.model.faults import collected, unless
from htools.model.names import full_name
from htools.model.values import BadInput
from htools.plans.plan import Bounds
from htools.plans.roll import Rolling


def rolling_from(
    cluster: Cluster,
    bounds: Bounds,
    nodes: Iterable[str] | None,
    tags: Iterable[str] | None,
    max_wave: Figure | None,
    stop_unmovable: bool,
) -> Result[Rolling, BadInput]:
    """The nodes that are up, in one of the groups, among `nodes`, and with one of `tags`, as far as those are given."""
    return Result.do(
        rolling
        for words in _choice("nodes", nodes)
        for named in collected(full_name("node", word, cluster.nodes) for word in words)
        for wanted in _choice("node tags", tags)
        for most in optional(read_count, "the most nodes in a wave", max_wave)
        for rolling in _checked(
            cluster, named, wanted, Rolling(_chosen(cluster, bounds, named, wanted), most, stop_unmovable)
        )
    )


def _choice(what: str, names: Iterable[str] | None) -> Result[tuple[str, ...], BadInput]:
    """A list that came out empty, as from an unset shell variable, must not have the whole cluster rebooted."""
    if names is None:
        return Success(())
    fault = f"the list of {what} is empty; leave it out to take every node"
    return names_from(names).bind(lambda words: unless([] if words else [fault], words))


def _chosen(cluster: Cluster, bounds: Bounds, named: Sequence[str], tags: Sequence[str]) -> tuple[str, ...]:
    return tuple(
        node.name
        for node in in_order(cluster.nodes)
        if not node.offline
        and (bounds.groups is None or node.group in bounds.groups)
        and (not named or node.name in named)
        and (not tags or not set(tags).isdisjoint(node.tags))
    )


def _checked(
    cluster: Cluster, named: Sequence[str], tags: Sequence[str], rolling: Rolling
) -> Result[Rolling, BadInput]:
    return unless(_faults(cluster, named, tags, rolling), rolling)


def _faults(cluster: Cluster, named: Sequence[str], tags: Sequence[str], rolling: Rolling) -> Iterator[str]:
    if rolling.most_nodes == 0:
        yield "the most nodes in a wave must be at least 1"
    in_use = {tag for node in cluster.nodes.itervalues() for tag in node.tags}
    yield from (f"no node has the tag {tag}" for tag in tags if tag not in in_use)
    for name in (name for name in named if name not in rolling.nodes):
        yield f"{name} is offline" if cluster.nodes[name].offline else f"{name} is outside the groups or tags given"
    if not rolling.nodes:
        yield "no node that is up is among those chosen"
