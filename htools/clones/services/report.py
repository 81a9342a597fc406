"""A plan for replicated VMs as a script or as JSON, with the reasons in Ganeti's terms."""

from collections.abc import Iterable, Iterator, Mapping

from returns.curry import partial
from toolz import unique

from htools.allocator.report.mirrors import mirror_warnings
from htools.allocator.report.outages import move_outages, outages
from htools.allocator.report.phrases import counted
from htools.allocator.report.reasons import warnings_of, why_refused, why_stuck
from htools.backend import Operation, operations
from htools.clones.report import CauseText, Changes, cause_text, outcome_table, plan_json
from htools.clones.scenario import Cause, Kind
from htools.clones.services.plan import ReplicaChange, ServicePlan
from htools.clones.services.room import LimitReached, StoppedElsewhere, Waiting
from htools.ganeti.services import service_commands, service_script
from htools.model.cluster import Cluster
from htools.model.names import listing, printable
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
_CHANGES = {
    "add": "create",
    "startup": "start",
    "shutdown": "stop",
    "migrate": "live-migrate",
    "failover": "fail over",
    "replace-disks": "move the mirror of",
}


def services_text(planned: ServicePlan) -> str:
    """The table is in comments, so that the whole can be saved, read and then run as a script."""
    table = outcome_table(planned.plan.outcomes, services_cause_text(planned))
    notes = [*table, *(f"Warning: {warning}" for warning in services_warnings(planned))]
    if planned.before.is_inventory:
        return "\n".join(map(printable, (*notes, "", *(list(_in_words(planned)) or ["Nothing to do."]))))
    return service_script(planned, notes, "; ".join(_undone(planned)))


def services_json(planned: ServicePlan) -> dict[str, object]:
    report = plan_json(planned.plan, services_cause_text(planned))
    commands = [] if planned.before.is_inventory else service_commands(planned)
    return {**report, "commands": commands, "warnings": services_warnings(planned)}


def changes_of(planned: ServicePlan) -> Changes:
    """Say what the script does, a line for each command. The scheduler knows a move only as a stop and a start."""
    steps = (step for change in planned.changes for step in _moves_of(planned, change))
    return Changes(list(_in_words(planned)), {step.instance for step in steps if step.verb == "migrate"})


def _moves_of(planned: ServicePlan, change: ReplicaChange) -> Iterable[Operation]:
    # A replica that is to be created has no nodes yet.
    return operations(planned.before, change.replica, change.steps) if change.steps else ()


def _in_words(planned: ServicePlan) -> Iterator[str]:
    for change in planned.changes:
        replica = change.replica
        if change.kind != "move":
            where = f" on {listing(replica.nodes)}" if change.kind == "add" else ""
            yield f"{_CHANGES.get(change.kind, change.kind)} {replica.name}{where}"
        for step in _moves_of(planned, change):
            source = step.old_nodes[-1 if step.verb == "replace-disks" else 0]
            yield f"{_CHANGES[step.verb]} {replica.name} from {source} to {step.target}"


def services_cause_text(planned: ServicePlan) -> CauseText:
    return partial(_reason, planned.before)


def services_warnings(planned: ServicePlan) -> list[str]:
    of_changes = [warning for change in planned.changes for warning in _outages(planned.before, change)]
    of_answers = [warning for answered in planned.answers for warning in warnings_of(answered)]
    return list(unique([*of_changes, *of_answers, *_undone(planned)]))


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
