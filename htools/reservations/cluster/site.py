"""A Ganeti cluster as reservations see it: a group is a partition, a node tag a feature, an instance a job."""

import re
from collections.abc import Iterable, Sequence

from pyrsistent import pmap
from toolz import frequencies, groupby

from htools.model.cluster import Cluster, in_order
from htools.model.instance import LOCAL_STORAGE, Instance
from htools.model.names import offer
from htools.model.tags import (
    ACCOUNT_TAG,
    DEFAULT_GROUP_TAG,
    LICENSE_TAG,
    RESERVATION_TAG,
    UNTIL_TAG,
    USER_GROUP_TAG,
    USER_TAG,
    tag_values,
)
from htools.reservations.records import Licenses, Reservation
from htools.reservations.schedule import read_timestamp
from htools.reservations.site import Host, Job, Partition, Site

_SINGLE_TAGS = (RESERVATION_TAG, USER_TAG, ACCOUNT_TAG, UNTIL_TAG)
_JOB_TAGS = (*_SINGLE_TAGS, USER_GROUP_TAG, LICENSE_TAG)
_LICENSE = r"([^:]+)(?::([0-9]{1,9}))?"
# What Ganeti takes as a tag.
_TAG = r"[\w.+*/:@-]{1,128}"


def _only(prefix: str, tags: Iterable[str]) -> str | None:
    values = tag_values(prefix, tags)
    return values[0] or None if len(values) == 1 else None


def _licenses(tags: Iterable[str]) -> Licenses:
    matches = (re.fullmatch(_LICENSE, value) for value in tag_values(LICENSE_TAG, tags))
    return pmap({match[1]: int(match[2] or 1) for match in matches if match})


def license_tag_faults(tags: Iterable[str]) -> list[str]:
    values = tag_values(LICENSE_TAG, tags)
    names = frequencies(value.partition(":")[0] for value in values)
    malformed = [value for value in values if not re.fullmatch(_LICENSE, value)]
    faults = [f"tag {LICENSE_TAG}{value} is not {LICENSE_TAG}NAME:COUNT" for value in malformed]
    return faults + [f"more than one tag begins {LICENSE_TAG}{name}" for name, count in names.items() if count > 1]


def instance_tag_faults(instance: Instance, zone: str) -> list[str]:
    """What is wrong with the tags that `job_of` reads. It takes such a tag for absent."""
    repeated = [prefix for prefix in _SINGLE_TAGS if len(tag_values(prefix, instance.tags)) > 1]
    untimely = [value for value in tag_values(UNTIL_TAG, instance.tags) if read_timestamp(value, zone) is None]
    return [
        *(f"more than one tag begins {prefix}" for prefix in repeated),
        *(f"tag {UNTIL_TAG}{value} has no time such as 2031-03-03T10:00" for value in untimely),
        *license_tag_faults(instance.tags),
    ]


def cluster_tag_faults(cluster: Cluster) -> list[str]:
    defaults = tag_values(DEFAULT_GROUP_TAG, cluster.tags)
    repeated = [f"more than one tag begins {DEFAULT_GROUP_TAG}"] if len(defaults) > 1 else []
    unknown = [
        f"tag {DEFAULT_GROUP_TAG}{name} names no node group; {offer('groups', name, cluster.groups)}"
        for name in defaults
        if name not in cluster.groups
    ]
    return [*repeated, *unknown, *license_tag_faults(cluster.tags)]


def impossible_tags(reservation: Reservation) -> list[str]:
    """The tags that an instance would need to join a reservation, and that Ganeti would refuse."""
    lists = {
        RESERVATION_TAG: (reservation.name,),
        USER_TAG: reservation.users,
        ACCOUNT_TAG: reservation.accounts,
        USER_GROUP_TAG: reservation.groups,
    }
    needed = (prefix + name for prefix, names in lists.items() for name in names)
    return [tag for tag in needed if not re.fullmatch(_TAG, tag)]


def job_of(instance: Instance, zone: str, now: int) -> Job:
    """Read an instance as a job.

    A stopped instance keeps its place, so it counts as running. One that is past its `until` has no end.
    """
    size_mib = instance.memory_mib + (instance.disk_mib if instance.template in LOCAL_STORAGE else 0)
    tags = [tag for tag in instance.tags if tag.startswith(_JOB_TAGS)]
    if not tags:
        return Job(instance.name, "running", nodes=instance.nodes, size=size_mib)
    until = read_timestamp(_only(UNTIL_TAG, tags) or "", zone)
    return Job(
        instance.name,
        "running",
        user=_only(USER_TAG, tags),
        account=_only(ACCOUNT_TAG, tags),
        reservation=_only(RESERVATION_TAG, tags),
        nodes=instance.nodes,
        licenses=_licenses(tags),
        end=until.instant if until and until.instant > now else None,
        size=size_mib,
        groups=tag_values(USER_GROUP_TAG, tags),
    )


def licensed_jobs(cluster: Cluster, zone: str, now: int) -> tuple[Job, ...]:
    licensed = (
        instance
        for instance in cluster.instances.itervalues()
        if any(tag.startswith(LICENSE_TAG) for tag in instance.tags)
    )
    return tuple(job_of(instance, zone, now) for instance in licensed)


def _default_group(cluster: Cluster) -> str | None:
    return next(iter(cluster.groups)) if len(cluster.groups) == 1 else _only(DEFAULT_GROUP_TAG, cluster.tags)


def site_with(jobs: Sequence[Job], cluster: Cluster, zone: str) -> Site:
    """Read a cluster as a site that has the given jobs."""
    nodes = in_order(cluster.nodes)
    members = groupby(lambda node: node.group, nodes)
    parents = dict(value.partition(":")[::2] for value in tag_values(ACCOUNT_TAG, cluster.tags))
    return Site(
        hosts=tuple(Host(node.name, node.total_cpus, frozenset(node.tags), node.usable) for node in nodes),
        zone=zone,
        partitions=pmap({name: Partition(tuple(n.name for n in members.get(name, ()))) for name in cluster.groups}),
        default_partition=_default_group(cluster),
        users=frozenset(tag_values(USER_TAG, cluster.tags)),
        accounts=frozenset(filter(None, (*parents, *parents.values()))),
        account_parents=pmap({account: parent for account, parent in parents.items() if parent}),
        licenses=_licenses(cluster.tags),
        jobs=tuple(jobs),
        jobs_can_move=True,
        groups=frozenset(tag_values(USER_GROUP_TAG, cluster.tags)),
    )


def site_of(cluster: Cluster, zone: str, now: int) -> Site:
    """Read a cluster as a site, with every instance as a job."""
    return site_with([job_of(instance, zone, now) for instance in in_order(cluster.instances)], cluster, zone)
