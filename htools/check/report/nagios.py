"""The one line and the exit status of a plugin, by the Monitoring Plugins Development Guidelines."""

from collections import Counter
from enum import IntEnum

from htools.check.health import Health
from htools.check.report.findings import finding_text, verdict_text
from htools.model.names import printable
from htools.model.values import BadInput, NodeDown

# NRPE 2 passes on 1,024 bytes, and the performance data come last.
MAX_TEXT = 300


class PluginStatus(IntEnum):
    OK = 0
    WARNING = 1
    CRITICAL = 2
    UNKNOWN = 3


def plugin_output(health: Health) -> tuple[PluginStatus, str]:
    totals = Counter({"critical": 0, "warning": 0})
    for (_, severity), count in health.counts.items():
        totals[severity] += count
    status = PluginStatus.CRITICAL if totals["critical"] else PluginStatus(bool(health.findings))
    worst = min(health.findings, key=lambda each: each.severity != "critical", default=None)
    text = verdict_text(health.cluster, health.findings)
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
    """A bar would start the performance data."""
    shown = printable(text).replace("|", "/")
    return f"HTOOLS {status.name} - {shown if len(shown) <= MAX_TEXT else shown[: MAX_TEXT - 3] + '...'}"


def _label(name: str) -> str:
    return "'" + printable(name).translate(str.maketrans("'=|", "___")) + "'"
