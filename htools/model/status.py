"""What an instance's status and the state of its DRBD mirror mean: where it may run, and which moves are allowed."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple, TypeAlias

from htools.model.cluster import Cluster, in_order, instances_in
from htools.model.instance import DiskFault, Instance, Mirror, Status
from htools.model.values import replace
from htools.model.violation import Violation

# Why an instance must stay on its primary.
Pin: TypeAlias = Literal["wrong-node", "unknown-state", "auto-balance", "always-failover"]


class Meaning(NamedTuple):
    # `unknown`: its primary gave no answer. `lost`: its primary is marked offline.
    runs: Literal["primary", "nowhere", "elsewhere", "unknown", "lost"]
    # Whether a failover starts it, so that it needs its memory on the target.
    wanted_up: bool
    uses_vcpus: bool = True


MEANINGS: dict[Status, Meaning] = {
    "running": Meaning("primary", wanted_up=True),
    "ERROR_up": Meaning("primary", wanted_up=False),
    "ADMIN_down": Meaning("nowhere", wanted_up=False),
    "ADMIN_offline": Meaning("nowhere", wanted_up=False, uses_vcpus=False),
    "USER_down": Meaning("nowhere", wanted_up=False),
    "ERROR_down": Meaning("nowhere", wanted_up=True),
    "ERROR_wrongnode": Meaning("elsewhere", wanted_up=True),
    "ERROR_nodedown": Meaning("unknown", wanted_up=True),
    "ERROR_nodeoffline": Meaning("lost", wanted_up=True),
}


def may_run(instance: Instance) -> bool:
    """Whether it holds memory, or may: it is not known to be stopped."""
    return not instance.forthcoming and MEANINGS[instance.status].runs != "nowhere"


def runs_on_primary(instance: Instance) -> bool:
    """Whether its primary has reported it as running."""
    return MEANINGS[instance.status].runs == "primary"


def should_run(instance: Instance) -> bool:
    """Whether the master would start it after a failover."""
    return not instance.forthcoming and MEANINGS[instance.status].wanted_up


def has_crashed(instance: Instance) -> bool:
    """Whether it holds no memory now, but needs it wherever it is failed over to."""
    return should_run(instance) and not may_run(instance)


def is_admin_offline(instance: Instance) -> bool:
    """Whether the operator has taken it offline, so that nothing is kept ready for it."""
    return not MEANINGS[instance.status].uses_vcpus


def needs_reserve(instance: Instance) -> bool:
    """Whether its secondary keeps room to take it over."""
    return instance.auto_balance and not is_admin_offline(instance)


def primary_is_down(cluster: Cluster, instance: Instance) -> bool:
    """Whether its primary is down, so that nothing can be migrated or copied from there."""
    return cluster.nodes[instance.nodes[0]].dead or MEANINGS[instance.status].runs == "lost"


def is_restarted_by_failover(cluster: Cluster, instance: Instance) -> bool:
    """Whether it is down against its owner's will, so that it runs again once it has a new primary."""
    return has_crashed(instance) or (may_run(instance) and primary_is_down(cluster, instance))


def may_run_on(cluster: Cluster, instance: Instance) -> tuple[str, ...]:
    """The nodes on which it may be running. Ganeti does not say which node is the wrong one."""
    if not may_run(instance):
        return ()
    if MEANINGS[instance.status].runs != "elsewhere":
        return instance.nodes[:1]
    if instance.template == "drbd":
        return instance.nodes
    return tuple(node.name for node in in_order(cluster.nodes) if node.vm_capable and not node.dead)


def why_location_unknown(cluster: Cluster, instance: Instance) -> Pin | None:
    """Why nobody can say where it runs, if so. Any move could then start it twice, or take its disks from under it."""
    runs = MEANINGS[instance.status].runs
    if instance.forthcoming or runs not in ("elsewhere", "unknown"):
        return None
    return "wrong-node" if runs == "elsewhere" else None if primary_is_down(cluster, instance) else "unknown-state"


def why_primary_cannot_move(cluster: Cluster, instance: Instance) -> Pin | None:
    """Why no plan may give it another primary. No setting keeps an instance on a dead node."""
    if doubt := why_location_unknown(cluster, instance):
        return doubt
    if primary_is_down(cluster, instance):
        return None
    if not instance.auto_balance:
        return "auto-balance"
    return "always-failover" if instance.always_failover and may_run(instance) else None


def may_replace_secondary(cluster: Cluster, instance: Instance) -> bool:
    """Whether a plan may copy its disks to a new secondary, which even some pinned instances allow."""
    if instance.template != "drbd" or primary_is_down(cluster, instance) or why_location_unknown(cluster, instance):
        return False
    return instance.auto_balance or cluster.nodes[instance.nodes[-1]].dead


def on_wrong_nodes(cluster: Cluster) -> Iterator[Violation]:
    for instance in instances_in(cluster):
        if why_location_unknown(cluster, instance) == "wrong-node":
            yield Violation(kind="wrong-node", nodes=instance.nodes[:1], instances=(instance.name,))


# A half that is whole but may be old. DRBD starts on no other bad half, so consent could not help there.
STALE: tuple[DiskFault, ...] = ("unassembled", "disconnected")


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
        for instance in instances_in(cluster)
        if (mirror := instance.mirror) and "syncing" in (mirror.primary, mirror.secondary)
    }
    return with_mirrors(cluster, synced)


def bad_half(instance: Instance) -> tuple[str, DiskFault] | None:
    """The node and the fault of a half that is known to be bad, the primary's first."""
    mirror = instance.mirror or Mirror()
    halves = zip(instance.nodes, (mirror.primary, mirror.secondary), strict=False)
    return next(((node, fault) for node, fault in halves if fault and fault != "inactive"), None)


def bad_mirrors(cluster: Cluster) -> Iterator[Violation]:
    for instance in instances_in(cluster):
        if instance.mirror and (half := bad_half(instance)):
            kind = "resync" if half[1] == "syncing" else "mirror"
            yield Violation(kind=kind, nodes=half[:1], instances=(instance.name,))
