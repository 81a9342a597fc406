"""Ganeti's own `htools:` tags: the cluster's tags name prefixes, which give other tags their meaning."""

from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct

# The tags that call for reservations even where there is no database.
RESERVATIONS_IN_USE_TAG = "htools:reservations"
RESERVATION_TAG = "htools:reservation:"
LICENSE_TAG = "htools:license:"
# How the tags of placement rules and placement sets begin. One that goes on in no known way is malformed.
HOST_MEMORY_STEM = "htools:hostmem"
HAS_STEM, USES_STEM = "htools:has", "htools:uses"
NODE_RULE_STEMS = (HOST_MEMORY_STEM, HAS_STEM)
REQUIRE_STEM = "htools:require"
RULE_STEMS = (REQUIRE_STEM, "htools:clone", USES_STEM, *NODE_RULE_STEMS)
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
