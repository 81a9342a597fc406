"""Disks outside the default volume group, of which Ganeti's reports say nothing.

The tag `htools:vg:NAME:MIB` gives a node's size of such a group, and an instance's use of it.
"""

import re
from collections import Counter
from collections.abc import Container, Iterable
from functools import lru_cache

from htools.model.cluster import Cluster, instances_in
from htools.model.instance import LOCAL_STORAGE, Disk, Instance, disk_needed_mib
from htools.model.tags import VOLUME_GROUP_STEM, tag_values
from htools.model.values import replace

# The characters that LVM allows.
VOLUME_GROUP_NAME = r"[A-Za-z0-9+_.-]+"


def volume_tag(name: str, mib: int) -> str:
    return f"{VOLUME_GROUP_STEM}:{name}:{mib}"


@lru_cache(maxsize=4096)
def tagged_volumes(tags: tuple[str, ...], is_size: bool = False) -> dict[str, int]:
    """Read the MiB by volume group. Of two figures the safer counts, since an evacuation goes ahead despite them."""
    read = (re.fullmatch(f"{VOLUME_GROUP_STEM}:({VOLUME_GROUP_NAME}):([0-9]{{1,12}})", tag) for tag in tags)
    return dict(sorted(((match[1], int(match[2])) for match in read if match), reverse=is_size))


def groups_named_in(tags: Iterable[str]) -> set[str]:
    """Name the volume groups in these tags, even in malformed ones."""
    return {value.partition(":")[0] for value in tag_values(f"{VOLUME_GROUP_STEM}:", tags)}


def tagged_groups(cluster: Cluster) -> set[str]:
    """Name the volume groups that the nodes' tags speak of."""
    return groups_named_in(tag for node in cluster.nodes.itervalues() for tag in node.tags)


def needs_by_group(instance: Instance) -> Counter[str]:
    """Sum the disks that name their volume group, each with DRBD's metadata, as the master does."""
    needs = Counter[str]()
    for disk in instance.disks if instance.template in LOCAL_STORAGE else ():
        if disk.volume_group:
            needs[disk.volume_group] += disk_needed_mib(instance.template, (disk,))
    return needs


def group_of_disk(instance: Instance, disk: Disk, named: str) -> str | None:
    """Give a disk's volume group: the `named` one, or the only one that could hold it. The default is "".

    None means that the instance uses too little of that group to have the disk there.
    """
    homes = [name for name, mib in (("", instance.default_disk_mib), *instance.other_volumes) if mib >= disk.size_mib]
    name = named or (homes[0] if len(homes) == 1 else "")
    return name if name in homes or not homes else None


def with_volumes(instance: Instance, others: Container[object] | None = None) -> Instance:
    """Set `other_volumes` by its tags, and by its disks in the groups `others`: by default, those that it has."""
    others = dict(instance.other_volumes) if others is None else others
    by_disks = {name: mib for name, mib in needs_by_group(instance).items() if name in others}
    volumes = tagged_volumes(instance.tags) | by_disks if instance.template in LOCAL_STORAGE else {}
    found = tuple(sorted((name, mib) for name, mib in volumes.items() if mib))
    return instance if found == instance.other_volumes else replace(instance, other_volumes=found)


def as_requested(tagged: set[str], instance: Instance) -> Instance:
    """Tell a new instance's volume groups apart. A request names each disk's, but not which is the default.

    It is none of the `tagged` ones. Of several others it is taken to be the one with the least to hold, which is all
    that the default is sure to need.
    """
    needs = needs_by_group(instance)
    untagged = needs.keys() - tagged - groups_named_in(instance.tags)
    is_named = all(disk.volume_group for disk in instance.disks)
    default = min(untagged, key=lambda name: (needs[name], name), default=None) if is_named else None
    found = with_volumes(instance, needs.keys() - {default})
    # With one group there is nothing to tell apart, and the instance is like any other.
    plain = tuple(replace(disk, volume_group=None) for disk in instance.disks)
    return found if found.other_volumes else replace(found, disks=plain)


def with_tagged_volumes(cluster: Cluster) -> Cluster:
    """Read the instances' tags, if the nodes have some."""
    tagged = (instance for instance in instances_in(cluster) if instance.tags or instance.other_volumes)
    changed = {
        old.name: new for old in (tagged if tagged_groups(cluster) else ()) if (new := with_volumes(old)) is not old
    }
    return replace(cluster, instances=cluster.instances.update(changed)) if changed else cluster


def tags_with_volumes(instance: Instance) -> tuple[str, ...]:
    """Give its tags, with those that a format without volume groups needs in order to keep them."""
    missing = {name: mib for name, mib in instance.other_volumes if tagged_volumes(instance.tags).get(name) != mib}
    kept = (tag for tag in instance.tags if missing.keys().isdisjoint(groups_named_in([tag])))
    return (*kept, *(volume_tag(name, mib) for name, mib in missing.items())) if missing else instance.tags
