"""A plan for replicated VMs as `gnt-instance` commands, with the reasons in Ganeti's terms."""

import shlex
from collections.abc import Iterator, Mapping

from returns.curry import partial
from toolz import unique

from htools.clones.causes import Cause, Kind
from htools.formats.clone_report import outcome_table, plan_json
from htools.formats.clone_words import in_words
from htools.formats.reasons import warnings_of, why_refused, why_stuck
from htools.model.cluster import Cluster
from htools.model.outcomes import Denied, Stuck, Survey
from htools.planning.services import Change, ServicePlan
from htools.planning.services_room import Crowded, Parked, Waiting
from htools.planning.services_spec import PROMOTED_TAG

# The engine's scores mean nothing to a Ganeti operator: here they only tell usable nodes from drained ones.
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
    table = outcome_table(planned.plan.outcomes, partial(_reason, planned.before))
    notes = [*table, *(f"Warning: {warning}" for warning in _warnings(planned))]
    script = commands(planned)
    return "\n".join([*map(_comment, notes), "", *(["set -e", *script] if script else ["# Nothing to do."])])


def services_json(planned: ServicePlan) -> dict[str, object]:
    report = plan_json(planned.plan, partial(_reason, planned.before))
    return {**report, "commands": commands(planned), "warnings": _warnings(planned)}


def commands(planned: ServicePlan) -> list[str]:
    lines = (words for change in planned.changes for words in _arguments(planned.before, change))
    return [shlex.join(["gnt-instance", *words]) for words in lines]


def _comment(line: str) -> str:
    """A line break in a name from the cluster must not end the comment."""
    return "# " + "".join(character if character.isprintable() else repr(character)[1:-1] for character in line)


def _warnings(planned: ServicePlan) -> list[str]:
    return list(unique(warning for answered in planned.answers for warning in warnings_of(answered)))


def _arguments(cluster: Cluster, change: Change) -> Iterator[list[str]]:
    replica = change.replica
    name = ["--", replica.name] if replica.name.startswith("-") else [replica.name]
    match change.kind:
        case "add":
            yield ["add", *_creation(change), *name]
        case "startup":
            yield ["startup", *name]
        case "shutdown":
            yield ["shutdown", *(["--ignore-offline"] if cluster.nodes[replica.nodes[0]].offline else []), *name]
        case "promote" | "demote":
            yield ["add-tags" if change.kind == "promote" else "remove-tags", *name, PROMOTED_TAG]
        case "move":
            yield from ([*words, *name] for words in _move(cluster, change))


def _creation(change: Change) -> Iterator[str]:
    replica = change.replica
    yield from ("-t", replica.template, "-n", ":".join(replica.nodes), "-o", change.service.os)
    yield from ("-B", f"memory={replica.memory_mib},vcpus={replica.vcpus}")
    for number, disk in enumerate(replica.disks):
        yield from (
            "--disk",
            f"{number}:size={disk.size_mib}" + (f",spindles={disk.spindles}" if disk.spindles else ""),
        )
    yield from ("--tags", ",".join(replica.tags))


def _move(cluster: Cluster, change: Change) -> Iterator[list[str]]:
    is_down = cluster.nodes[change.replica.nodes[0]].offline
    for step in change.steps:
        target = ["-n", step.node] if step.node else []
        if step.action == "replace-secondary":
            yield ["replace-disks", *target]
        else:
            yield ["failover" if is_down else "migrate", "-f", *target]
            is_down = False


def _reason(cluster: Cluster, cause: Cause) -> str:
    match cause.detail:
        case Crowded(domain, limit):
            return f"the limit of {limit} is reached on {domain}"
        case Waiting(service):
            return f"no replica of {service} can run, and it must be up first"
        case Parked(node):
            return f"it is stopped, and {node} cannot take it back"
        case Survey() as survey:
            return why_refused(cluster, survey)
        case Stuck() as stuck:
            return f"it cannot move: {why_stuck(cluster, stuck)}"
        case Denied(reason):
            return reason
    sentence = _SENTENCES.get(cause.kind)
    return sentence.format(node=cause.node, number=cause.number) if sentence else in_words(cause)
