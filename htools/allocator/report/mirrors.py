"""Warnings about a move, and a bad or unseen DRBD mirror in words, with the step that puts it right."""

from collections.abc import Iterable, Iterator
from typing import Literal

from htools.allocator.report.reasons import move_warnings
from htools.backend import operations
from htools.ganeti.commands import SHOW_MIRRORS, activate_disks, rebuild_half
from htools.model.cluster import Cluster
from htools.model.instance import DiskFault, Instance
from htools.model.outcomes import Move, Step
from htools.model.status import STALE, bad_half, is_cut_off, is_unseen, may_run
from htools.model.values import replace

FAULTS: dict[DiskFault, str] = {
    "failed": "has failed",
    "inconsistent": "is inconsistent or outdated",
    "unassembled": "is not assembled, and may be stale",
    "disconnected": "is disconnected, and may be stale",
    "syncing": "is not in sync yet",
}
_EFFECTS = {"failover": "reboots", "shutdown": "stops"}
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
    if is_cut_off(cluster, instance):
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
        if is_live and is_cut_off(cluster, instance):
            yield f"{instance.name} fails over to its copy on {instance.nodes[1]}, which was not seen to be in sync"
        else:
            yield f"{UNSEEN}; " + (f"`{SHOW_MIRRORS}` shows it" if is_live else "a file does not tell it, but -L does")


def move_outages(cluster: Cluster, instance: Instance, steps: Iterable[Step]) -> list[str]:
    """Warn if the move reboots the instance, which is as it was before the move."""
    fails_over = any(step.verb == "failover" for step in operations(cluster, instance, steps))
    return outages(cluster, instance, "failover") if fails_over else []


def warnings_about(cluster: Cluster, move: Move) -> Iterator[str]:
    yield from move_outages(cluster, move.instance, move.steps)
    yield from mirror_warnings(cluster, move.instance)
    # What will hold every node would be repeated for every move, and says nothing about this plan.
    steering = tuple(restriction for restriction in move.avoided if restriction.steers)
    yield from move_warnings(cluster, replace(move, avoided=steering))


def outages(cluster: Cluster, instance: Instance, verb: Literal["failover", "shutdown"]) -> list[str]:
    """Warn of the outage that such a command causes, unless the instance is known to be stopped."""
    if not may_run(instance):
        return []
    node = cluster.nodes[instance.nodes[0]]
    warning = f"{verb} {_EFFECTS[verb]} {instance.name}, which may still be running on {node.name}"
    doubt = ": that node counts as offline, but so does a drained one in a text dump; make sure that it is down"
    return [warning + doubt if node.offline else warning]
