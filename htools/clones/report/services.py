"""A plan for replicated VMs as `gnt-instance` commands, with the reasons in Ganeti's terms."""

from collections.abc import Iterator, Mapping
from itertools import islice

from returns.curry import partial
from toolz import unique

from htools.allocator.report.mirrors import mirror_warnings
from htools.allocator.report.phrases import counted
from htools.allocator.report.reasons import warnings_of, why_refused, why_stuck
from htools.backend import operations
from htools.clones.report.plan import CauseText, cause_text, outcome_table, plan_json
from htools.clones.scenario import Cause, Kind
from htools.clones.services.plan import ReplicaChange, ServicePlan
from htools.clones.services.room import PROMOTED_TAG, LimitReached, StoppedElsewhere, Waiting
from htools.ganeti.commands import gnt_instance
from htools.ganeti.script import (
    MOVE_FUNCTIONS,
    comment,
    goal_checks,
    guarded_lines,
    move_commands,
    move_outages,
    outages,
    place_check,
    script_lines,
)
from htools.model.cluster import Cluster
from htools.model.outcomes import Denied, GroupResults, Stuck
from htools.model.status import MEANINGS

# The scheduler's scores mean nothing to a Ganeti operator: here they only tell usable nodes from drained ones.
_SENTENCES: Mapping[Kind, str] = {
    "tie": "the allocator's choice",
    "best-score": "the allocator's choice",
    "outscored": "{node} is drained",
    "unavailable": "{node} is offline",
    "rank": "promoted",
    "total-max": "the service has the {number} that it asks for",
}


def services_text(planned: ServicePlan) -> str:
    """The table is in comments, so that the whole can be saved, read and then run as a script."""
    table = outcome_table(planned.plan.outcomes, services_cause_text(planned))
    notes = [*table, *(f"Warning: {warning}" for warning in services_warnings(planned))]
    script = script_lines(list(_script_body(planned)), "; ".join(_undone(planned))) or [comment("Nothing to do.")]
    return "\n".join([*map(comment, notes), "", *script])


def services_json(planned: ServicePlan) -> dict[str, object]:
    report = plan_json(planned.plan, services_cause_text(planned))
    return {**report, "commands": commands(planned), "warnings": services_warnings(planned)}


def services_cause_text(planned: ServicePlan) -> CauseText:
    return partial(_reason, planned.before)


def commands(planned: ServicePlan) -> list[str]:
    return [line for change in planned.changes for line in _commands_for(planned.before, change)]


def services_warnings(planned: ServicePlan) -> list[str]:
    of_changes = [warning for change in planned.changes for warning in _outages(planned.before, change)]
    of_answers = [warning for answered in planned.answers for warning in warnings_of(answered)]
    return list(unique([*of_changes, *of_answers, *_undone(planned)]))


def _script_body(planned: ServicePlan) -> Iterator[str]:
    """The commands, with a guard on each that the master would refuse a second time."""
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


def _outages(cluster: Cluster, change: ReplicaChange) -> Iterator[str]:
    replica = change.replica
    if change.kind == "move":
        yield from move_outages(cluster, replica, change.steps)
        yield from mirror_warnings(cluster, replica)
    if change.kind == "shutdown":
        yield from outages(cluster, replica, "shutdown")
        if MEANINGS[replica.status].runs == "lost":
            yield f"a text dump will not show that {replica.name} is shut down, so plans from one repeat that; use -L"


def _undone(planned: ServicePlan) -> Iterator[str]:
    yield from (f"{name} is left short of {counted(count, 'replica')}" for name, count in planned.lacking.items())
    yield from (f"{replica.name} stays on {replica.nodes[0]}, which is drained" for replica in planned.on_drained)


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
            yield from move_commands(cluster, replica, change.steps)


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


def _reason(cluster: Cluster, cause: Cause) -> str:
    match cause.detail:
        case LimitReached(domain, limit):
            return f"the limit of {limit} is reached on {domain}"
        case Waiting(service):
            return f"no replica of {service} can run, and it must be up first"
        case StoppedElsewhere(node):
            return f"it is stopped, and {node} cannot take it back"
        case GroupResults() as group_results:
            return why_refused(cluster, group_results)
        case Stuck() as stuck:
            return f"it cannot move: {why_stuck(cluster, stuck)}"
        case Denied(reason):
            return reason
    sentence = _SENTENCES.get(cause.kind)
    return sentence.format(node=cause.node, number=cause.number) if sentence else cause_text(cause)
