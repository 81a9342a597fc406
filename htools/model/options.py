"""How the allocator is to decide."""

from msgspec import Struct

from htools.model.cluster import Cluster
from htools.model.instance import Instance
from htools.model.restriction import Restrict, Restriction


class Options(Struct, frozen=True, kw_only=True):
    check_n1: bool = True
    # Only running out of memory, disk or spindles stops a placement.
    ignore_soft_errors: bool = False
    # Score each group on its own, as Ganeti did in 2010, and not the whole cluster.
    score_per_group: bool = False
    # A batch may succeed with some of its instances left out.
    partial: bool = False
    restrict: tuple[Restrict, ...] = ()


def restrictions_on(options: Options, cluster: Cluster, instance: Instance) -> tuple[Restriction, ...]:
    return tuple(restriction for restrict in options.restrict for restriction in restrict(cluster, instance))
