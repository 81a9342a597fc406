"""What `htools capacity` found, and its forms for programs: JSON and CSV."""

from collections.abc import Mapping
from datetime import date

from msgspec import Struct

from htools.allocator.report.phrases import counted, size
from htools.capacity.api.results import Capacity, Purchase, Survival
from htools.capacity.changes import NodeSpec
from htools.capacity.fill import Reading
from htools.capacity.scenario import WhatIf
from htools.shell.tables import Row, aligned, csv_table


class ScenarioResult(Struct, frozen=True):
    """One scenario's answers. What was not asked is None."""

    name: str
    capacity: Capacity
    readings: tuple[Reading, ...]
    survival: Survival | None
    purchase: Purchase | None
    full_on: date | None


class CapacityReport(Struct, frozen=True):
    """`main` is what the flags asked about. It is among the `scenarios`, which start with the cluster as it is."""

    main: ScenarioResult
    scenarios: tuple[ScenarioResult, ...]


def name_of(what_if: WhatIf) -> str:
    changes = [f"add {counted(what_if.new_nodes, 'node')}{_described(what_if.hardware)}"] * bool(what_if.new_nodes)
    changes += [f"vCPU ratio {what_if.vcpu_ratio:.12g}"] if what_if.vcpu_ratio else []
    changes += [f"spindle ratio {what_if.spindle_ratio:.12g}"] if what_if.spindle_ratio else []
    changes += [f"lose {target}" for target in what_if.lose]
    return ", ".join(changes) or "as it is"


def report_json(report: CapacityReport) -> Mapping[str, object]:
    main = report.main
    details = {
        "groups": main.capacity.rows(),
        "nodes": main.capacity.node_rows(),
        "instances": main.survival.rows() if main.survival else [],
    }
    details |= {} if main.capacity.one_by_one is None else {"placement": main.capacity.placement()}
    return _summary(main) | details | {"scenarios": [_summary(each) for each in report.scenarios]}


def report_csv(report: CapacityReport) -> str:
    """A row for each group in each scenario. The columns after the group's own are those of the whole scenario."""
    rows = [(finding, row) for finding in report.scenarios for row in finding.capacity.rows()]
    return csv_table(aligned([{"scenario": each.name} | row | _scenario_columns(each) for each, row in rows]))


def countable_in(capacity: Capacity) -> list[str]:
    return [name for name in capacity.unusable if name not in ("memory_mib", "disk_mib", "vcpus")]


def warnings_in(finding: ScenarioResult) -> tuple[str, ...]:
    return (finding.survival.warnings if finding.survival else ()) + finding.capacity.warnings


def _described(hardware: NodeSpec) -> str:
    parts = [f"like {hardware.like}"] if hardware.like else []
    parts += [f"{size(hardware.memory_mib)} memory"] if hardware.memory_mib is not None else []
    parts += [f"{size(hardware.disk_mib)} disk"] if hardware.disk_mib is not None else []
    parts += [counted(hardware.cpus, "CPU")] if hardware.cpus is not None else []
    parts += [f"{amount} {name}" for name, amount in hardware.resources]
    parts += [f"in {hardware.group}"] if hardware.group else []
    parts += hardware.tags or ()
    return f" ({', '.join(parts)})" if parts else ""


def _beside_packed(capacity: Capacity) -> Row:
    return {} if capacity.one_by_one is None else {"one_by_one": capacity.one_by_one}


def _summary(finding: ScenarioResult) -> Row:
    capacity, survival = finding.capacity, finding.survival
    return {
        "scenario": finding.name,
        "count": capacity.count,
        **_beside_packed(capacity),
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


def _scenario_columns(finding: ScenarioResult) -> Row:
    return {
        "total_count": finding.capacity.count,
        **_beside_packed(finding.capacity),
        "bound": finding.capacity.bound,
        "lost": len(finding.survival.lost) if finding.survival else 0,
        "nodes_to_buy": finding.purchase.nodes if finding.purchase else None,
        "full_on": finding.full_on,
    }
