"""A cluster's health for monitoring: a Nagios plugin's line, and Prometheus's metrics."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import IntEnum
from typing import Any

from msgspec import Struct

from htools.allocator.answer import Allocator
from htools.check.findings import NOT_REDUNDANT, SIMULATED
from htools.check.report import finding_text, verdict_text
from htools.kernel.score import scope_of, terms_over
from htools.model.cluster import Cluster, in_order
from htools.model.names import printable
from htools.model.values import BadInput, NodeDown
from htools.model.violation import SEVERITY, Severity, Violation

# NRPE 2 passes on 1,024 bytes, and the performance data come last.
MAX_TEXT = 300
# A gauge's name, its help, the names of its labels, and its value for each set of labels.
Series = tuple[str, str, Sequence[str], Mapping[Any, float]]


class Health(Struct, frozen=True):
    """A cluster's findings and figures. What was not looked at is absent, so that it cannot pass for healthy."""

    cluster: Cluster
    findings: Sequence[Violation]
    # By kind and severity, with the zeros.
    counts: Mapping[tuple[str, Severity], int]
    scores: Mapping[str, float]
    redundant: Mapping[str, bool]
    # By the name of a size, then by group.
    room: Mapping[str, Mapping[str, int]]


class PluginStatus(IntEnum):
    OK = 0
    WARNING = 1
    CRITICAL = 2
    UNKNOWN = 3


def health_of(
    allocator: Allocator,
    findings: Sequence[Violation],
    room: Mapping[str, Mapping[str, int]],
    only: Collection[str] = (),
) -> Health:
    """Count the findings and figures of the groups in `only`, or else of all."""
    cluster, columns, simulated = allocator.state.cluster, allocator.state.columns, allocator.options.check_n1
    groups = [group.name for group in in_order(cluster.groups) if not only or group.name in only]
    zeros = {(kind, severity): 0 for kind, severity in SEVERITY.items() if simulated or kind not in SIMULATED}
    exposed = {cluster.nodes[finding.nodes[0]].group for finding in findings if finding.kind in NOT_REDUNDANT}
    return Health(
        cluster=cluster,
        findings=findings,
        counts=zeros | Counter((finding.kind, finding.severity) for finding in findings),
        scores={name: sum(terms_over(columns, scope_of(columns, name)).values()) for name in groups},
        redundant={name: name not in exposed for name in groups if simulated},
        room={size: {name: counts.get(name, 0) for name in sorted(groups)} for size, counts in room.items()},
    )


def plugin_output(health: Health) -> tuple[PluginStatus, str]:
    """Give a plugin's exit status and one line, by the Monitoring Plugins Development Guidelines."""
    totals = Counter({"critical": 0, "warning": 0})
    for (_, severity), count in health.counts.items():
        totals[severity] += count
    status = PluginStatus.CRITICAL if totals["critical"] else PluginStatus(bool(health.findings))
    worst = min(health.findings, key=lambda finding: finding.severity != "critical", default=None)
    text = verdict_text(health.cluster, health.findings, health.scores)
    if worst is not None:
        text += f" {'The worst: ' * (len(health.findings) > 1)}{finding_text(health.cluster, worst)}"
    figures = [
        f"critical={totals['critical']};;0;0",
        f"warning={totals['warning']};0;;0",
        *(f"{_label(f'score {group}')}={score:.4f};;;0" for group, score in health.scores.items()),
        *(f"{_label(f'room {size}')}={sum(groups.values())};;;0" for size, groups in health.room.items()),
    ]
    return status, f"{_headline(status, text)} | {' '.join(figures)}"


def failure_output(fault: BadInput) -> tuple[PluginStatus, str]:
    status = PluginStatus.CRITICAL if isinstance(fault, NodeDown) else PluginStatus.UNKNOWN
    return status, _headline(status, fault.message)


def _headline(status: PluginStatus, text: str) -> str:
    """Shorten the text, and replace any bar, which would start the performance data."""
    shown = printable(text).replace("|", "/")
    return f"HTOOLS {status.name} - {shown if len(shown) <= MAX_TEXT else shown[: MAX_TEXT - 3] + '...'}"


def _label(name: str) -> str:
    return "'" + printable(name).translate(str.maketrans("'=|", "___")) + "'"


def metrics_text(health: Health | None, now: float) -> str:
    """Write Prometheus's text format. With no `health` the check failed, and nothing is said of the cluster."""
    from prometheus_client import CollectorRegistry, Gauge, generate_latest  # for start-up: Nagios does not need it

    run: list[Series] = [
        ("check_success", "1 if the cluster could be read and checked, else 0.", (), {(): health is not None}),
        ("check_timestamp_seconds", "When the check ended.", (), {(): now}),
    ]
    registry = CollectorRegistry()
    for name, described, labels, values in (*run, *(_series(health) if health else ())):
        gauge = Gauge(f"htools_{name}", described, labels, registry=registry)
        for labelled, value in values.items():
            (gauge.labels(*labelled) if labels else gauge).set(value)
    return generate_latest(registry).decode()


def _series(health: Health) -> Iterator[Series]:
    yield "findings", "Problems that `htools check` lists.", ("kind", "severity"), health.counts
    scores = {(group,): score for group, score in health.scores.items()}
    yield "group_score", "The allocator's score of a node group. Lower is better balanced.", ("group",), scores
    redundant = {(group,): holds for group, holds in health.redundant.items()}
    yield "group_redundant", "1 if a node group is N+1: it survives any one node's failure.", ("group",), redundant
    room = {(size, group): count for size, groups in health.room.items() for group, count in groups.items()}
    yield "room_instances", "How many more instances of a size the allocator would place.", ("size", "group"), room
