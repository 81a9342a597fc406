"""The tags that ask for placement sets, and which level's keys count."""

from collections.abc import Iterator, Sequence

from htools.model.cluster import Cluster, Group
from htools.model.instance import Instance
from htools.model.names import short_names
from htools.model.tag_forms import WORD, TagFault, TagForm, Tagged, malformed_tags, read_tags
from htools.model.tags import SET_STEMS, WITH_HEAD

KEY = TagForm("htools:pset", (WORD,), "htools:pset:KEY, with no colon in KEY")
WITH = TagForm(WITH_HEAD, (WORD,), "htools:pset-with:INSTANCE")
EXPLICIT = TagForm("htools:pset-explicit", (), "htools:pset-explicit, with nothing after it")
NO_SPAN = TagForm("htools:pset-nospan", (), "htools:pset-nospan, with nothing after it")
FORMS = (KEY, WITH, EXPLICIT, NO_SPAN)


def keys_on(holder: Tagged) -> tuple[str, ...]:
    return tuple(key for (key,) in read_tags(KEY, holder.tags))


def keys_in(cluster: Cluster, group: Group, own: tuple[str, ...]) -> tuple[str, ...]:
    """The first level that has any. Levels are never merged."""
    return own or keys_on(group) or keys_on(cluster)


def anchor_names(instance: Instance) -> list[str]:
    """The instances that it is to stay with. A family's first may name itself, so that all carry one tag."""
    return [name for (name,) in read_tags(WITH, instance.tags) if name not in short_names(instance.name)]


def tag_for(anchor: Instance, followers: Sequence[Instance]) -> str:
    """The tag by which `followers` name it, as they wrote it."""
    written = {name for follower in followers for name in anchor_names(follower)}
    return with_tag(next((name for name in short_names(anchor.name) if name in written), anchor.name))


def with_tag(anchor: str) -> str:
    return f"{WITH.head}:{anchor}"


def faults_on(holder: Tagged) -> Iterator[TagFault]:
    return malformed_tags(SET_STEMS, FORMS, holder)


def faults_bearing_on(cluster: Cluster, instances: Sequence[Instance], groups: Sequence[Group]) -> Iterator[TagFault]:
    """The faults that could change where `instances` go, if `groups` are those that they may go to."""
    for instance in instances:
        yield from faults_on(instance)
    has_own_keys = any(map(keys_on, instances))
    has_sets = has_own_keys or any(keys_in(cluster, group, ()) for group in groups)
    inherits = not all(map(keys_on, groups))
    holders: list[Tagged] = [*groups, cluster]
    for holder in holders:
        # A bad key does no harm where a nearer level's keys take its place, nor a bad setting where there are no sets.
        keys_count = not has_own_keys and (inherits or holder is not cluster)
        yield from (fault for fault in faults_on(holder) if (has_sets if _is_setting(fault.tag) else keys_count))


def _is_setting(tag: str) -> bool:
    return tag.startswith(f"{KEY.head}-")
