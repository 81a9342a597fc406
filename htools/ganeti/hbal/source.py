"""The cluster that hbal balances: read from its source, with its loads, and as the flags change it."""

import re

from returns.result import Result

from htools.allocator.answer import Allocator
from htools.backend import Snapshot
from htools.ganeti.hbal.flags import HbalSettings
from htools.ganeti.overrides import with_overrides
from htools.ganeti.utilisation import with_loads
from htools.model.cluster import Cluster, by_name
from htools.model.instance import Instance
from htools.model.values import BadInput, replace
from htools.shell.loader import allocator_from, cluster_in, read_source


def loaded_cluster(settings: HbalSettings) -> Result[Cluster, BadInput]:
    """Read the cluster, with its loads."""
    return Result.do(
        loaded
        for snapshot in read_source(settings.source, "plan")
        for cluster in cluster_as_listed(settings, snapshot)
        for loaded in with_loads(settings.loads, cluster)
    )


def cluster_as_listed(settings: HbalSettings, snapshot: Snapshot) -> Result[Cluster, BadInput]:
    is_from_master = settings.source.is_live and settings.source.saved_replies is None
    cluster = cluster_in(settings, snapshot)
    return cluster.map(_in_order_of_names) if is_from_master else cluster


def allocator_as_asked(settings: HbalSettings, cluster: Cluster) -> Result[Allocator, BadInput]:
    """Set up the allocator, with the changes that the flags make to the cluster."""
    # Unlike the cluster's tag, Ganeti's flag wants a colon after the prefix.
    tags = (*cluster.tags, *(f"htools:iextags:{prefix}:" for prefix in settings.exclusion_tags))
    changed = with_overrides(replace(cluster, tags=tags), settings.offline, settings.max_cpu, settings.min_disk)
    return changed.bind(lambda flagged: allocator_from(settings, flagged, only_moves=True))


def _in_order_of_names(cluster: Cluster) -> Cluster:
    """Order the instances as the master does for Ganeti's hbal, inst2 before inst10. The order settles ties."""

    def by_number(instance: Instance) -> list[str | int]:
        return [int(part) if at % 2 else part for at, part in enumerate(re.split("([0-9]+)", instance.name))]

    listed = sorted(cluster.instances.values(), key=by_number)
    return replace(cluster, instances=by_name(replace(instance, order=at) for at, instance in enumerate(listed)))
