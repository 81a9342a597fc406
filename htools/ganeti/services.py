"""A plan for replicated VMs as `gnt-instance` commands, and as a script."""

from collections.abc import Iterable, Iterator
from itertools import islice

from htools.backend import operations
from htools.clones.services.plan import ReplicaChange, ServicePlan
from htools.clones.services.room import PROMOTED_TAG
from htools.ganeti.commands import command_line, gnt_instance
from htools.ganeti.script import MOVE_FUNCTIONS, comment, goal_checks, guarded_lines, place_check, script_lines
from htools.model.cluster import Cluster


def service_commands(planned: ServicePlan) -> list[str]:
    return [line for change in planned.changes for line in _commands_for(planned.before, change)]


def service_script(planned: ServicePlan, comments: Iterable[str], undone: str) -> str:
    lines = script_lines(list(_script_body(planned)), undone) or [comment("Nothing to do.")]
    return "\n".join([*map(comment, comments), "", *lines])


def _script_body(planned: ServicePlan) -> Iterator[str]:
    """Give the commands, with a guard on each that the master would refuse a second time."""
    cluster, changes = planned.before, planned.changes
    steps = [step for change in changes for step in operations(cluster, change.replica, change.steps)]
    added = [change.replica for change in changes if change.kind == "add"]
    checks = [*(place_check(replica.name, replica.nodes) for replica in added), *goal_checks(steps)]
    guarded = iter(guarded_lines(steps))
    yield from (MOVE_FUNCTIONS, "") if checks else ()
    for change in changes:
        if change.kind == "add":
            yield f"{gnt_instance(['list'], change.replica.name)} >/dev/null 2>&1 ||"
        elif change.kind == "demote":
            yield f"! {gnt_instance(['list-tags'], change.replica.name)} | grep -qx {PROMOTED_TAG} ||"
        yield from islice(guarded, len(change.steps)) if change.kind == "move" else _commands_for(cluster, change)
    yield from ("", *checks) if checks else ()


def _commands_for(cluster: Cluster, change: ReplicaChange) -> Iterator[str]:
    replica = change.replica
    match change.kind:
        case "add":
            yield gnt_instance(["add", *_creation(cluster, change)], replica.name)
        case "startup":
            yield gnt_instance(["startup"], replica.name)
        case "shutdown":
            flags = ["--ignore-offline"] if cluster.nodes[replica.nodes[0]].offline else []
            yield gnt_instance(["shutdown", *flags], replica.name)
        case "promote":
            yield gnt_instance(["add-tags"], replica.name, PROMOTED_TAG)
        case "demote":
            yield gnt_instance(["remove-tags"], replica.name, PROMOTED_TAG)
        case "move":
            yield from map(command_line, operations(cluster, replica, change.steps))


def _creation(cluster: Cluster, change: ReplicaChange) -> Iterator[str]:
    replica = change.replica
    yield from ("-t", replica.template, "-n", ":".join(replica.nodes), "-o", change.service.os)
    yield from ("-B", f"memory={replica.memory_mib},vcpus={replica.vcpus}")
    for number, disk in enumerate(replica.disks):
        spindles = f",spindles={disk.spindles}" if disk.spindles else ""
        yield from ("--disk", f"{number}:size={disk.size_mib}{spindles}")
    # Ganeti splits the flag's value at commas.
    names = {network.uuid: network.name for network in cluster.networks or () if "," not in network.name}
    for number, uuid in enumerate(replica.networks):
        yield from ("--net", f"{number}:network={names.get(uuid, uuid)}")
    yield from ("--tags", ",".join(replica.tags))
