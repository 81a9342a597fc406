"""The report for people, as sentences and tables of text, which the terminal and the web page both show."""

from collections.abc import Collection, Iterator, Sequence

from msgspec import Struct

from htools.allocator.report.phrases import counted
from htools.capacity.api.results import Capacity, Purchase, Survival
from htools.capacity.report.capacity import CapacityReport, ScenarioResult, countable_in
from htools.model.names import listing
from htools.shell.tables import Row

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
    sizes = {"Memory left": "unusable_memory_mib", "(DRBD reserve)": "reserve_mib", "Disk left": "unusable_disk_mib"}
    others = {f"{name} left": f"unusable_{name}" for name in countable_in(capacity)}
    rows = [
        {"Group": row["group"], "Fit": row["count"], "Limit": row["limit"]}
        | {head: f"{row[key] / MIB_IN_GIB:,.0f} GiB" for head, key in sizes.items()}
        | {"vCPUs left": "no limit" if row["unusable_vcpus"] is None else row["unusable_vcpus"]}
        | {head: row[key] for head, key in others.items()}
        for row in capacity.rows()
    ]
    numeric = ("Fit", *sizes, "vCPUs left", *others)
    return ReportTable("Groups, and what is left unusable when they are full", rows, numeric)


def _harm_table(survival: Survival) -> ReportTable:
    harmed = sorted((row for row in survival.rows() if row["reason"]), key=lambda row: row["fate"] != "lost")
    rows = [{"Instance": row["instance"], "Fate": row["fate"], "Why": row["reason"]} for row in harmed]
    return ReportTable("Instances that come to harm", rows)
