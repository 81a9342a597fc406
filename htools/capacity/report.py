"""What `htools capacity` found, and its forms for programs: JSON and CSV."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import date

from msgspec import Struct
from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from htools.allocator.report.phrases import counted, size
from htools.capacity.changes import NodeSpec
from htools.capacity.fill import Reading
from htools.capacity.results import Capacity, Purchase, Survival
from htools.capacity.scenario import WhatIf
from htools.kernel.figures import BUILT_IN_COLUMNS
from htools.model.names import listing, printable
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
    return [name for name in capacity.unusable if name not in BUILT_IN_COLUMNS]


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


MIB_IN_GIB = 1024


class ReportTable(Struct, frozen=True):
    title: str
    rows: Sequence[Row]
    numeric: Collection[str] = ()


def headline(finding: ScenarioResult) -> str:
    count, sizes = finding.capacity.count, list(finding.capacity.by_size)
    what = sizes[0] if len(sizes) == 1 else "the mix"
    fit = ("fits" if count == 1 else "fit") + " if packed" * (finding.capacity.one_by_one is not None)
    return f"{counted(count, 'more instance')} of {what} {fit} ({finding.name})."


def sentences(finding: ScenarioResult) -> Iterator[str]:
    capacity = finding.capacity
    if len(capacity.by_size) > 1:
        yield f"That is {listing((f'{count} of {name}' for name, count in capacity.by_size.items()), most=20)}."
    if capacity.one_by_one is not None:
        yield f"Placing them one by one as they come, hail would reach {capacity.one_by_one}."
    yield f"The limit is {capacity.limit}: {capacity.reason}."
    yield f"No placement could hold more than {capacity.bound}."
    if finding.survival:
        yield _loss_sentence(finding.survival)
    if finding.purchase:
        yield _purchase_sentence(finding.purchase, " one by one" * (capacity.one_by_one is not None))
    if finding.full_on:
        yield f"At that growth it is full on {finding.full_on}."


def tables(report: CapacityReport) -> Iterator[ReportTable]:
    main = report.main
    if len(report.scenarios) > 1:
        yield _scenario_table(report.scenarios)
    if main.capacity.by_group:
        yield _group_table(main.capacity)
    if main.survival and (main.survival.lost or main.survival.unmirrored):
        yield _harm_table(main.survival)


def _loss_sentence(survival: Survival) -> str:
    lost = f"{counted(len(survival.lost), 'instance')} would be lost" if survival.lost else "every instance survives"
    rescued = f"{len(survival.restarted)} restarted elsewhere, {len(survival.unmirrored)} left with no mirror"
    return f"Without {listing(survival.nodes)}, {lost} ({rescued})."


def _purchase_sentence(purchase: Purchase, manner: str) -> str:
    demand = f"For {counted(purchase.count, 'more instance')}{manner}"
    if purchase.nodes is None:
        return f"{demand}, more such nodes ({purchase.hardware}) do not help; {purchase.reason}."
    if purchase.nodes == 0:
        return f"{demand}, buy nothing."
    sentence = f"{demand}, buy {counted(purchase.nodes, 'node')} ({purchase.hardware})."
    doubt = f" One less will not do, nor fewer than {purchase.at_least}; not every number between was tried."
    return sentence + doubt * bool(purchase.at_least)


def _scenario_table(findings: Sequence[ScenarioResult]) -> ReportTable:
    def row(finding: ScenarioResult) -> Row:
        capacity, purchase = finding.capacity, finding.purchase
        packed = {"One by one": capacity.one_by_one, "Packed": capacity.count}
        counts = {"Fit": capacity.count} if capacity.one_by_one is None else packed
        cells = {"Scenario": finding.name, **counts, "Bound": capacity.bound, "Limit": capacity.limit}
        if any(each.survival for each in findings):
            cells["Lost"] = len(finding.survival.lost) if finding.survival else 0
        if purchase:
            cells["Buy"] = "no help" if purchase.nodes is None else purchase.nodes
        return cells | ({"Full on": finding.full_on} if finding.full_on else {})

    return ReportTable(
        "Scenarios", list(map(row, findings)), numeric=("Fit", "One by one", "Packed", "Bound", "Lost", "Buy")
    )


def _group_table(capacity: Capacity) -> ReportTable:
    def cell(row: Row, key: str) -> object:
        return f"{row[key] / MIB_IN_GIB:,.0f} GiB" if key.endswith("_mib") else row[key]

    sizes = {"Memory left": "unusable_memory_mib", "(DRBD reserve)": "reserve_mib", "Disk left": "unusable_disk_mib"}
    others = {f"{name.removesuffix('_mib')} left": f"unusable_{name}" for name in countable_in(capacity)}
    rows = [
        {"Group": row["group"], "Fit": row["count"], "Limit": row["limit"]}
        | {head: cell(row, key) for head, key in sizes.items()}
        | {"vCPUs left": "no limit" if row["unusable_vcpus"] is None else row["unusable_vcpus"]}
        | {head: cell(row, key) for head, key in others.items()}
        for row in capacity.rows()
    ]
    numeric = ("Fit", *sizes, "vCPUs left", *others)
    return ReportTable("Groups, and what is left unusable when they are full", rows, numeric)


def _harm_table(survival: Survival) -> ReportTable:
    harmed = sorted((row for row in survival.rows() if row["reason"]), key=lambda row: row["fate"] != "lost")
    rows = [{"Instance": row["instance"], "Fate": row["fate"], "Why": row["reason"]} for row in harmed]
    return ReportTable("Instances that come to harm", rows)


def renderables(report: CapacityReport) -> Iterator[RenderableType]:
    yield _text(headline(report.main), "bold")
    yield from map(_text, sentences(report.main))
    yield from (_text(f"Warning: {warning}.", "yellow") for warning in warnings_in(report.main))
    for table in tables(report):
        yield Text()
        yield _text(table.title, "bold")
        yield _drawn(table)


def _text(line: str, style: str = "") -> Text:
    return Text(printable(line), style)


def _drawn(table: ReportTable) -> Table:
    drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for head in table.rows[0]:
        drawn.add_column(head, justify="right" if head in table.numeric else "left", overflow="fold")
    for row in table.rows:
        drawn.add_row(*(_text(str(cell)) for cell in row.values()))
    return drawn
