"""The report for people, as sentences and tables of text, which the terminal and the web page both show."""

from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from htools.api.results import Capacity, Purchase, Survival
from htools.formats.phrases import counted, listing
from htools.reports.capacity import Finding, Report

MIB_IN_GIB = 1024


class Column(Struct, frozen=True):
    head: str
    cells: Sequence[str]
    numeric: bool = False


class Table(Struct, frozen=True):
    title: str
    columns: Sequence[Column]

    def lines(self) -> Iterator[tuple[str, ...]]:
        return zip(*(column.cells for column in self.columns), strict=True)


def headline(finding: Finding) -> str:
    count, sizes = finding.capacity.count, list(finding.capacity.by_size)
    what = sizes[0] if len(sizes) == 1 else "the mix"
    return f"{counted(count, 'more instance')} of {what} {'fits' if count == 1 else 'fit'} ({finding.name})."


def sentences(finding: Finding) -> Iterator[str]:
    capacity = finding.capacity
    if len(capacity.by_size) > 1:
        yield f"That is {listing((f'{count} of {name}' for name, count in capacity.by_size.items()), most=20)}."
    yield f"The limit is {capacity.limit}: {capacity.reason}."
    yield f"No placement could hold more than {capacity.bound}."
    if finding.survival:
        yield _loss_sentence(finding.survival)
    if finding.purchase:
        yield _purchase_sentence(finding.purchase)
    if finding.full_on:
        yield f"At that growth it is full on {finding.full_on}."


def tables(report: Report) -> Iterator[Table]:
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


def _purchase_sentence(purchase: Purchase) -> str:
    demand = f"For {counted(purchase.count, 'more instance')}"
    if purchase.nodes is None:
        return f"{demand}, more such nodes ({purchase.hardware}) do not help; {purchase.reason}."
    if purchase.nodes == 0:
        return f"{demand}, buy nothing."
    return f"{demand}, buy {counted(purchase.nodes, 'node')} ({purchase.hardware})."


def _scenario_table(findings: Sequence[Finding]) -> Table:
    def column(head: str, cell: Callable[[Finding], object], numeric: bool = True) -> Column:
        return Column(head, [str(cell(finding)) for finding in findings], numeric)

    columns = [
        column("Scenario", lambda each: each.name, numeric=False),
        column("Fit", lambda each: each.capacity.count),
        column("Bound", lambda each: each.capacity.bound),
        column("Limit", lambda each: each.capacity.limit, numeric=False),
    ]
    if any(each.survival for each in findings):
        columns.append(column("Lost", lambda each: len(each.survival.lost) if each.survival else 0))
    if findings[0].purchase:
        columns.append(column("Buy", _nodes_to_buy))
    if findings[0].full_on:
        columns.append(column("Full on", lambda each: each.full_on, numeric=False))
    return Table("Scenarios", columns)


def _nodes_to_buy(finding: Finding) -> object:
    return "no help" if finding.purchase is None or finding.purchase.nodes is None else finding.purchase.nodes


def _group_table(capacity: Capacity) -> Table:
    rows = capacity.rows()

    def in_gib(head: str, key: str) -> Column:
        return Column(head, [f"{row[key] / MIB_IN_GIB:,.0f} GiB" for row in rows], numeric=True)

    vcpus = [row["unusable_vcpus"] for row in rows]
    columns = [
        Column("Group", [row["group"] for row in rows]),
        Column("Fit", [str(row["count"]) for row in rows], numeric=True),
        Column("Limit", [row["limit"] for row in rows]),
        in_gib("Memory left", "unusable_memory_mib"),
        in_gib("(DRBD reserve)", "reserve_mib"),
        in_gib("Disk left", "unusable_disk_mib"),
        Column("vCPUs left", ["no limit" if left is None else str(left) for left in vcpus], numeric=True),
    ]
    return Table("Groups, and what is left unusable when they are full", columns)


def _harm_table(survival: Survival) -> Table:
    rows = sorted((row for row in survival.rows() if row["reason"]), key=lambda row: row["fate"] != "lost")
    heads = {"instance": "Instance", "fate": "Fate", "reason": "Why"}
    return Table(
        "Instances that come to harm", [Column(head, [row[key] for row in rows]) for key, head in heads.items()]
    )
