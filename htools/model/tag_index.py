"""A cluster with its tags looked up once, so that no rule has to go through it again for each placement."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cached_property, wraps
from operator import attrgetter
from typing import Any, TypeAlias, TypeVar, cast

from msgspec import Struct
from pyrsistent import PMap, pmap
from toolz import groupby, valmap

from htools.model.cluster import Cluster
from htools.model.instance import Instance
from htools.model.tags import node_values

# For each `htools:` tag, the names of the instances that have it.
Bearers: TypeAlias = PMap[str, frozenset[str]]
OfCensus = TypeVar("OfCensus", bound=Callable[..., object])


def once_a_census(function: OfCensus) -> OfCensus:
    """For what a rule would otherwise work out again for each instance. The census is the first argument."""

    @wraps(function)
    def cached(census: "Census", *others: Hashable) -> object:
        if (key := (function, others)) not in census.known:
            census.known[key] = function(census, *others)
        return census.known[key]

    return cast(OfCensus, cached)


class Census(Struct, frozen=True, dict=True):
    cluster: Cluster
    node_names: frozenset[str]
    # By group, and by tag.
    nodes_in: Mapping[str, frozenset[str]]
    nodes_tagged: Mapping[str, frozenset[str]]
    bearers: Bearers

    @cached_property
    def known(self) -> dict[Hashable, Any]:
        """The cache of `once_a_census`. A changed census starts without one."""
        return {}

    def tagged(self, tag: str) -> list[Instance]:
        return [self.cluster.instances[name] for name in sorted(self.bearers.get(tag, ()))]

    @once_a_census
    def nodes_without(self, key: str) -> frozenset[str]:
        """Those that have no tag KEY:VALUE."""
        values = node_values(key, self.nodes_tagged)
        return self.node_names.difference(*(self.nodes_tagged[f"{key}:{value}"] for value in values))


def census_of(cluster: Cluster, instances: Iterable[Instance]) -> Census:
    """`instances` are the cluster's, in any order: its map is slow to go through."""
    nodes = list(cluster.nodes.itervalues())
    return Census(
        cluster=cluster,
        node_names=frozenset(node.name for node in nodes),
        nodes_in=_names_by_tag((node.group, node.name) for node in nodes),
        nodes_tagged=_names_by_tag((tag, node.name) for node in nodes for tag in node.tags),
        bearers=pmap(_bearers_among(filter(attrgetter("tags"), instances))),
    )


def with_bearers(bearers: Bearers, instances: Iterable[Instance], present: bool) -> Bearers:
    for tag, names in _bearers_among(instances).items():
        left = bearers.get(tag, frozenset()) | names if present else bearers[tag] - names
        bearers = bearers.set(tag, left) if left else bearers.remove(tag)
    return bearers


def _bearers_among(instances: Iterable[Instance]) -> dict[str, frozenset[str]]:
    return _names_by_tag((tag, each.name) for each in instances for tag in each.tags if tag.startswith("htools:"))


def _names_by_tag(pairs: Iterable[tuple[str, str]]) -> dict[str, frozenset[str]]:
    return valmap(lambda alike: frozenset(name for _, name in alike), groupby(lambda pair: pair[0], pairs))
