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
TaggedInstances: TypeAlias = PMap[str, frozenset[str]]
IndexQuery = TypeVar("IndexQuery", bound=Callable[..., object])


def cached_per_index(function: IndexQuery) -> IndexQuery:
    """For what a rule would otherwise work out again for each instance. The census is the first argument."""

    @wraps(function)
    def cached(tag_index: "TagIndex", *others: Hashable) -> object:
        if (key := (function, others)) not in tag_index.known:
            tag_index.known[key] = function(tag_index, *others)
        return tag_index.known[key]

    return cast(IndexQuery, cached)


class TagIndex(Struct, frozen=True, dict=True):
    cluster: Cluster
    node_names: frozenset[str]
    # By group, and by tag.
    nodes_in: Mapping[str, frozenset[str]]
    nodes_tagged: Mapping[str, frozenset[str]]
    tagged_instances: TaggedInstances

    @cached_property
    def known(self) -> dict[Hashable, Any]:
        """The cache of `cached_per_index`. A changed census starts without one."""
        return {}

    def tagged(self, tag: str) -> list[Instance]:
        return [self.cluster.instances[name] for name in sorted(self.tagged_instances.get(tag, ()))]

    @cached_per_index
    def nodes_without(self, key: str) -> frozenset[str]:
        """Those that have no tag KEY:VALUE."""
        values = node_values(key, self.nodes_tagged)
        return self.node_names.difference(*(self.nodes_tagged[f"{key}:{value}"] for value in values))


def tag_index_of(cluster: Cluster, instances: Iterable[Instance]) -> TagIndex:
    """`instances` are the cluster's, in any order: its map is slow to go through."""
    nodes = list(cluster.nodes.itervalues())
    return TagIndex(
        cluster=cluster,
        node_names=frozenset(node.name for node in nodes),
        nodes_in=_names_by_tag((node.group, node.name) for node in nodes),
        nodes_tagged=_names_by_tag((tag, node.name) for node in nodes for tag in node.tags),
        tagged_instances=pmap(_tagged_among(filter(attrgetter("tags"), instances))),
    )


def with_tagged_instances(
    tagged_instances: TaggedInstances, instances: Iterable[Instance], present: bool
) -> TaggedInstances:
    for tag, names in _tagged_among(instances).items():
        left = tagged_instances.get(tag, frozenset()) | names if present else tagged_instances[tag] - names
        tagged_instances = tagged_instances.set(tag, left) if left else tagged_instances.remove(tag)
    return tagged_instances


def _tagged_among(instances: Iterable[Instance]) -> dict[str, frozenset[str]]:
    return _names_by_tag((tag, each.name) for each in instances for tag in each.tags if tag.startswith("htools:"))


def _names_by_tag(pairs: Iterable[tuple[str, str]]) -> dict[str, frozenset[str]]:
    return valmap(lambda alike: frozenset(name for _, name in alike), groupby(lambda pair: pair[0], pairs))
