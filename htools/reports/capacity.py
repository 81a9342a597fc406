"""What `htools capacity` found, and its forms for programs: JSON and CSV."""

import csv
import io
from collections.abc import Mapping
from datetime import date

from msgspec import Struct

from htools.api.results import Capacity, Purchase, Row, Survival
from htools.formats.phrases import counted, printable, size
from htools.planning.capacity.changes import Hardware
from htools.planning.capacity.fill import Reading
from htools.planning.capacity.scenario import WhatIf

# A spreadsheet would run a cell that starts with one of these.
FORMULA_STARTS = ("=", "+", "-", "@")


class Finding(Struct, frozen=True):
    """One scenario's answers. What was not asked is None."""

    name: str
    capacity: Capacity
    readings: tuple[Reading, ...]
    survival: Survival | None
    purchase: Purchase | None
    full_on: date | None


class Report(Struct, frozen=True):
    """`main` is what the flags asked about. It is among the `scenarios`, which start with the cluster as it is."""

    main: Finding
    scenarios: tuple[Finding, ...]


def name_of(what_if: WhatIf) -> str:
    changes = [f"add {counted(what_if.new_nodes, 'node')}{_described(what_if.hardware)}"] * bool(what_if.new_nodes)
    changes += [f"vCPU ratio {what_if.vcpu_ratio:.12g}"] if what_if.vcpu_ratio else []
    changes += [f"spindle ratio {what_if.spindle_ratio:.12g}"] if what_if.spindle_ratio else []
    changes += [f"lose {target}" for target in what_if.lose]
    return ", ".join(changes) or "as it is"


def report_json(report: Report) -> Mapping[str, object]:
    main = report.main
    details = {
        "groups": main.capacity.rows(),
        "nodes": main.capacity.node_rows(),
        "instances": main.survival.rows() if main.survival else [],
    }
    return _summary(main) | details | {"scenarios": [_summary(each) for each in report.scenarios]}


def report_csv(report: Report) -> str:
    """A row for each group in each scenario. The columns after the group's own are those of the whole scenario."""
    rows = [
        {"scenario": finding.name} | row | _scenario_columns(finding)
        for finding in report.scenarios
        for row in finding.capacity.rows()
    ]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows(rows[:1])
    writer.writerows([_as_text(cell) for cell in row.values()] for row in rows)
    return text.getvalue()


def warnings_in(finding: Finding) -> tuple[str, ...]:
    return (finding.survival.warnings if finding.survival else ()) + finding.capacity.warnings


def _described(hardware: Hardware) -> str:
    parts = [f"like {hardware.like}"] if hardware.like else []
    parts += [f"{size(hardware.memory_mib)} memory"] if hardware.memory_mib is not None else []
    parts += [f"{size(hardware.disk_mib)} disk"] if hardware.disk_mib is not None else []
    parts += [counted(hardware.cpus, "CPU")] if hardware.cpus is not None else []
    parts += [f"in {hardware.group}"] if hardware.group else []
    parts += hardware.tags or ()
    return f" ({', '.join(parts)})" if parts else ""


def _summary(finding: Finding) -> Row:
    capacity, survival = finding.capacity, finding.survival
    return {
        "scenario": finding.name,
        "count": capacity.count,
        "bound": capacity.bound,
        "limit": capacity.limit,
        "reason": capacity.reason,
        "by_size": capacity.by_size,
        "unusable": capacity.unusable,
        "lost": survival.lost if survival else [],
        "restarted": survival.restarted if survival else [],
        "unmirrored": survival.unmirrored if survival else [],
        "buy": finding.purchase.rows()[0] if finding.purchase else None,
        "full_on": finding.full_on,
        "warnings": warnings_in(finding),
    }


def _scenario_columns(finding: Finding) -> Row:
    return {
        "total_count": finding.capacity.count,
        "bound": finding.capacity.bound,
        "lost": len(finding.survival.lost) if finding.survival else 0,
        "nodes_to_buy": finding.purchase.nodes if finding.purchase else None,
        "full_on": finding.full_on,
    }


def _as_text(cell: object) -> object:
    return printable("'" * cell.startswith(FORMULA_STARTS) + cell) if isinstance(cell, str) else cell
