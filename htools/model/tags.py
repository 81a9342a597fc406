"""The `htools:` tags, the prefixes that they give a meaning to, and an index of a cluster's tags."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cached_property, lru_cache, wraps
from math import floor
from operator import attrgetter
from typing import Any, TypeAlias, TypeVar, cast

from msgspec import Struct
from pyrsistent import PMap, pmap
from returns.result import Failure, Result, Success
from toolz import groupby, valmap

from htools.model.cluster import Cluster, Group, Node, by_name
from htools.model.instance import Instance
from htools.model.names import offer
from htools.model.policy import Policy
from htools.model.values import BadInput, replace

# The tags that call for reservations even where there is no database.
RESERVATIONS_IN_USE_TAG = "htools:reservations"
RESERVATION_TAG = "htools:reservation:"
LICENSE_TAG = "htools:license:"
USER_TAG = "htools:user:"
ACCOUNT_TAG = "htools:account:"
USER_GROUP_TAG = "htools:usergroup:"
UNTIL_TAG = "htools:until:"
DEFAULT_GROUP_TAG = "htools:defaultgroup:"
# How the tags of placement rules and placement sets begin. One that goes on in no known way is malformed.
HOST_MEMORY_STEM = "htools:hostmem"
HAS_STEM, USES_STEM = "htools:has", "htools:uses"
VOLUME_GROUP_STEM, MEMORY_RATIO_STEM = "htools:vg", "htools:memory-ratio"
# From 0.001 to 999.
RATIO = r"(?=[0-9.]*[1-9])[0-9]{1,3}(?:\.[0-9]{1,3})?"
NODE_RULE_STEMS = (HOST_MEMORY_STEM, HAS_STEM)
REQUIRE_STEM = "htools:require"
TOLERATE_STEM = "htools:tolerate"
RULE_STEMS = (
    REQUIRE_STEM,
    "htools:clone",
    USES_STEM,
    TOLERATE_STEM,
    VOLUME_GROUP_STEM,
    MEMORY_RATIO_STEM,
    *NODE_RULE_STEMS,
)
SET_STEMS = ("htools:pset",)
WITH_HEAD = "htools:pset-with"


def tag_values(prefix: str, tags: Iterable[str]) -> tuple[str, ...]:
    """What follows `prefix` in each tag that has it, sorted, since Ganeti sends tags in no fixed order."""
    return tuple(sorted({tag.removeprefix(prefix) for tag in tags if tag.startswith(prefix)}))


@lru_cache(maxsize=4096)
def required_tags(instance_tags: tuple[str, ...]) -> tuple[str, ...]:
    """The node tags that `htools:require:TAG` asks for. An empty one, or one with a blank in it, is malformed."""
    return tuple(tag for tag in tag_values(f"{REQUIRE_STEM}:", instance_tags) if tag.split() == [tag])


def node_values(key: str, node_tags: Iterable[str]) -> tuple[str, ...]:
    """The VALUE of each tag KEY:VALUE. An empty one is none."""
    return tuple(filter(None, tag_values(f"{key}:", node_tags)))


def tolerated_key(cluster: Cluster, group: Group) -> str | None:
    """The KEY of the group's tag htools:tolerate:KEY, or else of the cluster's."""
    keys = node_values(TOLERATE_STEM, group.tags) or node_values(TOLERATE_STEM, cluster.tags)
    return keys[0] if keys else None


def policy_in(cluster: Cluster, group: Group) -> Policy:
    """The group's policy, with the memory ratio of its own tag, or else of the cluster's. Of two, the lower counts."""
    for tags in (group.tags, cluster.tags):
        if ratios := [float(text) for text in node_values(MEMORY_RATIO_STEM, tags) if re.fullmatch(RATIO, text)]:
            return replace(group.policy, memory_ratio=min(ratios))
    return group.policy


def with_memory_ratio_tag(group: Group, ratio: float) -> Group:
    others = (tag for tag in group.tags if not tag.startswith(MEMORY_RATIO_STEM))
    return replace(group, tags=(*others, f"{MEMORY_RATIO_STEM}:{floor(round(ratio * 1000, 6)) / 1000:g}"))


def domain_tag(key: str | None, node: Node) -> str | None:
    """The tag that a node shares with those of its group that fail with it. Without one it fails alone."""
    return next((f"{key}:{value}" for value in node_values(key, node.tags)), None) if key else None


def failure_domain(cluster: Cluster, node: Node) -> str | None:
    return domain_tag(tolerated_key(cluster, cluster.groups[node.group]), node)


def tolerating(cluster: Cluster, key: object) -> Result[Cluster, BadInput]:
    """Make KEY the unit of failure in every group, in place of what the tags say. None changes nothing."""
    if key is None:
        return Success(cluster)
    keys = {tag.partition(":")[0] for node in cluster.nodes.itervalues() for tag in node.tags if tag.partition(":")[2]}
    if not isinstance(key, str) or key not in keys:
        known = f"; {offer('keys', str(key), keys)}" if keys else ""
        return Failure(BadInput(f"cannot tolerate {key!r}: no node has a tag {key}:VALUE{known}"))

    def others(tags: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(tag for tag in tags if not tag.startswith(TOLERATE_STEM))

    groups = by_name(replace(group, tags=others(group.tags)) for group in cluster.groups.itervalues())
    return Success(replace(cluster, tags=(*others(cluster.tags), f"{TOLERATE_STEM}:{key}"), groups=groups))


def tags_with(prefixes: tuple[str, ...], tags: Iterable[str]) -> frozenset[str]:
    return frozenset(tag for tag in tags if tag.startswith(prefixes))


class TagScheme(Struct, frozen=True):
    """The prefixes of each kind of tag."""

    exclusion: tuple[str, ...]
    desired_location: tuple[str, ...]
    location: tuple[str, ...]
    migration: tuple[str, ...]
    # (a, b): a node tagged b may receive instances from a node tagged a.
    allowed_migrations: tuple[tuple[str, str], ...]


def tag_scheme(cluster_tags: tuple[str, ...]) -> TagScheme:
    # Ganeti matches instance tags by the bare prefix, and node tags by the prefix and a colon.
    allowed = (value.partition("::") for value in tag_values("htools:allowmigration:", cluster_tags))
    return TagScheme(
        exclusion=tag_values("htools:iextags:", cluster_tags),
        desired_location=tag_values("htools:desiredlocation:", cluster_tags),
        location=tuple(f"{prefix}:" for prefix in tag_values("htools:nlocation:", cluster_tags)),
        migration=tuple(f"{prefix}:" for prefix in tag_values("htools:migration:", cluster_tags)),
        allowed_migrations=tuple((source, target) for source, separator, target in allowed if separator),
    )


def received_migration_tags(scheme: TagScheme, node_tags: tuple[str, ...]) -> frozenset[str]:
    """A node can receive from another whose migration tags are all among these."""
    allowed = {source for source, target in scheme.allowed_migrations if target in node_tags}
    return tags_with(scheme.migration, node_tags) | allowed


# For each `htools:` tag, the names of the instances that have it.
TaggedInstances: TypeAlias = PMap[str, frozenset[str]]
IndexQuery = TypeVar("IndexQuery", bound=Callable[..., object])


def cached_per_index(function: IndexQuery) -> IndexQuery:
    """Cache a function whose first argument is a tag index, so that a rule need not repeat it for each instance."""

    @wraps(function)
    def cached(tag_index: "TagIndex", *others: Hashable) -> object:
        if (key := (function, others)) not in tag_index.known:
            tag_index.known[key] = function(tag_index, *others)
        return tag_index.known[key]

    return cast(IndexQuery, cached)


class TagIndex(Struct, frozen=True, dict=True):
    """A cluster with its tags looked up once, so that no rule has to go through it for each placement."""

    cluster: Cluster
    node_names: frozenset[str]
    # By group, and by tag.
    nodes_in: Mapping[str, frozenset[str]]
    nodes_tagged: Mapping[str, frozenset[str]]
    tagged_instances: TaggedInstances

    @cached_property
    def known(self) -> dict[Hashable, Any]:
        """The cache of `cached_per_index`. A changed index starts without one."""
        return {}

    def tagged(self, tag: str) -> list[Instance]:
        return [self.cluster.instances[name] for name in sorted(self.tagged_instances.get(tag, ()))]

    @cached_per_index
    def nodes_without(self, key: str) -> frozenset[str]:
        """Those that have no tag KEY:VALUE."""
        values = node_values(key, self.nodes_tagged)
        return self.node_names.difference(*(self.nodes_tagged[f"{key}:{value}"] for value in values))


def tag_index_of(cluster: Cluster, instances: Iterable[Instance]) -> TagIndex:
    """Index a cluster, given its `instances` in any order: its map is slow to go through."""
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
    return _names_by_tag(
        (tag, instance.name) for instance in instances for tag in instance.tags if tag.startswith("htools:")
    )


def _names_by_tag(pairs: Iterable[tuple[str, str]]) -> dict[str, frozenset[str]]:
    return valmap(lambda alike: frozenset(name for _, name in alike), groupby(lambda pair: pair[0], pairs))
