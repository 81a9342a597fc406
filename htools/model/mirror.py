"""What the state of a DRBD mirror allows: nothing fails over to a bad half, or is copied from one."""

from collections.abc import Iterator, Mapping

from htools.model.cluster import Cluster, residents_of
from htools.model.instance import DiskFault, Instance, Mirror
from htools.model.values import replace
from htools.model.violation import Violation

# A half that is whole but may be old. DRBD starts on no other bad half, so consent could not help there.
STALE: tuple[DiskFault, ...] = ("unassembled", "disconnected")


def mirror_allows(instance: Instance, steps: str) -> bool:
    """Whether it may take these steps, spelt as in a kind of move. A new secondary is in sync when its step ends."""
    mirror = instance.mirror
    if mirror is None:
        return True
    return not mirror.primary and not (steps.startswith("f") and mirror.secondary and not mirror.accepted)


def is_unseen(instance: Instance) -> bool:
    """Whether it has a mirror of whose state nothing is known."""
    return instance.template == "drbd" and not instance.forthcoming and not (instance.mirror and instance.mirror.seen)


def after_a_move(instance: Instance) -> Instance:
    """A move that was allowed leaves no bad half, but does not activate the disks of a stopped instance."""
    mirror = instance.mirror
    if mirror is None or mirror.secondary in (None, "inactive"):
        return instance
    return replace(instance, mirror=Mirror())


def with_mirrors(cluster: Cluster, mirrors: Mapping[str, Mirror]) -> Cluster:
    changed = {name: replace(cluster.instances[name], mirror=mirror) for name, mirror in mirrors.items()}
    return replace(cluster, instances=cluster.instances.update(changed)) if changed else cluster


def once_synced(cluster: Cluster) -> Cluster:
    """The cluster when every resync has ended, for a plan whose script waits for that."""

    def left(fault: DiskFault | None) -> DiskFault | None:
        return None if fault == "syncing" else fault

    synced = {
        instance.name: replace(mirror, primary=left(mirror.primary), secondary=left(mirror.secondary))
        for instance in residents_of(cluster)
        if (mirror := instance.mirror) and "syncing" in (mirror.primary, mirror.secondary)
    }
    return with_mirrors(cluster, synced)


def bad_half(instance: Instance) -> tuple[str, DiskFault] | None:
    """The node and the fault of a half that is known to be bad, the primary's first."""
    mirror = instance.mirror or Mirror()
    halves = zip(instance.nodes, (mirror.primary, mirror.secondary), strict=False)
    return next(((node, fault) for node, fault in halves if fault and fault != "inactive"), None)


def bad_mirrors(cluster: Cluster) -> Iterator[Violation]:
    for instance in residents_of(cluster):
        if instance.mirror and (half := bad_half(instance)):
            kind = "resync" if half[1] == "syncing" else "mirror"
            yield Violation(kind=kind, nodes=half[:1], instances=(instance.name,))
