"""A bad or unseen DRBD mirror in words, with the step that puts it right."""

from collections.abc import Iterator

from htools.ganeti.commands import SHOW_MIRRORS, activate_disks, rebuild_half
from htools.model.cluster import Cluster
from htools.model.instance import DiskFault, Instance
from htools.model.status import STALE, bad_half, is_unseen, primary_is_down

FAULTS: dict[DiskFault, str] = {
    "failed": "has failed",
    "inconsistent": "is inconsistent or outdated",
    "unassembled": "is not assembled, and may be stale",
    "disconnected": "is disconnected, and may be stale",
    "syncing": "is not in sync yet",
}
UNSEEN = "the state of some DRBD mirrors was not seen, and the plan takes them to be in sync"


def mirror_obstacle(cluster: Cluster, instance: Instance) -> tuple[str, str] | None:
    """What about its mirror rules out some moves, if anything, and the next step."""
    name, primary = instance.name, instance.nodes[0]
    activate = f"`{activate_disks(name)}`"
    if (half := bad_half(instance)) is None:
        if not (instance.mirror and instance.mirror.secondary):
            return None
        return (
            f"the disks of {name} are not active, so its copy on {instance.nodes[1]} cannot be seen",
            f"run {activate}",
        )
    node, fault = half
    why = f"the copy of {name} on its {'primary' if node == primary else 'secondary'} {node} {FAULTS[fault]}"
    if primary_is_down(cluster, instance):
        consent = f"`htools repair --accept-stale {name}` starts it on that copy, and loses any later writes"
        otherwise = consent if fault in STALE else f"restore {name} from a backup"
        return why, f"bring back {primary}, which has the latest data; failing that, {otherwise}"
    if cluster.nodes[instance.nodes[1]].dead:
        otherwise = f"; failing that, {activate} takes this one as it is" * (fault in STALE)
        return why, f"bring back {instance.nodes[1]}, whose copy may be the latest{otherwise}"
    if fault == "syncing":
        return why, "wait for the resync to end"
    if fault in STALE:
        return why, f"{activate} reconnects it"
    return why, f"`{rebuild_half(name, node == primary)}` rebuilds it"


def mirror_warnings(cluster: Cluster, instance: Instance) -> Iterator[str]:
    """What goes with any move of `instance`, which is as it was before the move."""
    if instance.mirror and instance.mirror.accepted and (half := bad_half(instance)):
        yield f"{instance.name} starts on its copy on {half[0]}, which may be stale; any later writes are lost"
    elif is_unseen(instance):
        is_live = cluster.networks is not None
        if is_live and primary_is_down(cluster, instance):
            yield f"{instance.name} fails over to its copy on {instance.nodes[1]}, which was not seen to be in sync"
        else:
            yield f"{UNSEEN}; " + (f"`{SHOW_MIRRORS}` shows it" if is_live else "a file does not tell it, but -L does")
