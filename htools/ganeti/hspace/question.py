"""What hspace is asked, and the cluster as those flags change it."""

from msgspec import Struct
from returns.result import Result

from htools.ganeti.hspace.sizes import AllocSize
from htools.ganeti.overrides import with_overrides
from htools.model.cluster import Cluster, by_name
from htools.model.instance import Instance, Template
from htools.model.values import BadInput, replace


class Question(Struct, frozen=True, kw_only=True):
    """What is None comes from the cluster's policy."""

    template: Template | None = None
    spindle_use: int | None = None
    standard: AllocSize | None = None
    tiered: AllocSize | None = None
    vcpu_ratio: float | None = None
    # The most instances that each of the two passes may place.
    most: int | None = None
    offline: tuple[str, ...] = ()
    kept_disk_share: float = 0.0
    check_n1: bool = True
    independent_groups: bool = False
    accept_existing_errors: bool = False


def as_asked(cluster: Cluster, question: Question) -> Result[Cluster, BadInput]:
    changed = with_overrides(cluster, question.offline, question.vcpu_ratio, question.kept_disk_share)
    return changed.map(_with_excuses) if question.accept_existing_errors else changed


def _with_excuses(cluster: Cluster) -> Cluster:
    return replace(cluster, instances=by_name(_excused(cluster, each) for each in cluster.instances.values()))


def _excused(cluster: Cluster, instance: Instance) -> Instance:
    """An instance with a node that is down already need not survive a failure."""
    return replace(instance, anchored=not all(cluster.nodes[name].usable for name in instance.nodes))
