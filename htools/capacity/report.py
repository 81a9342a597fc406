"""A capacity as text, a web page, JSON and CSV.

`main` is the scenario that was asked about. It is among the `scenarios`, which start with the cluster as it is.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from operator import itemgetter

from msgspec import Struct
from msgspec.structs import astuple

from htools.allocator.report.phrases import counted
from htools.capacity.results import Capacity, Cheapest, Purchase, Survival, listed_models, money
from htools.kernel.figures import BUILT_IN_COLUMNS
from htools.model.names import listing, printable
from htools.shell.charts import AMBER, DARK, GREY, LIGHT, Bars, Line, bar_chart, line_chart
from htools.shell.page import paragraphs, titled_table, web_page
from htools.shell.tables import Row, csv_table, text_table, with_same_columns

MIB_IN_GIB = 1024
CHART_TITLES = {"memory_mib": "Memory", "disk_mib": "Disk", "vcpus": "vCPUs"}
# Each is one more panel across.
MAX_CHARTED_COUNTABLE = 3


class ReportTable(Struct, frozen=True):
    title: str
    rows: Sequence[Row]
    numeric: Collection[str] = ()


def report_text(main: Capacity, scenarios: Sequence[Capacity]) -> str:
    lines = [headline(main), *sentences(main), *(f"Warning: {warning}." for warning in warnings_in(main))]
    for table in tables(main, scenarios):
        lines += ["", table.title, *text_table(table.rows, table.numeric)]
    return "\n".join(map(printable, lines))


def report_page(main: Capacity, scenarios: Sequence[Capacity]) -> str:
    parts = [
        *paragraphs(sentences(main), warnings_in(main)),
        *(titled_table(table.title, table.rows, table.numeric) for table in tables(main, scenarios)),
    ]
    shown = len(parts)
    resources = CHART_TITLES | {name: name.removesuffix("_mib") for name in countable_in(main)[:MAX_CHARTED_COUNTABLE]}
    if not any(row["disk_mib"] for row in main.node_rows()):
        del resources["disk_mib"]
    if len(scenarios) > 1:
        parts.append(_scenario_chart(scenarios))
    if nodes := [row for row in main.node_rows() if row["state"] == "online"]:
        parts += [_headroom_chart(main, resources), _node_chart(sorted(nodes, key=itemgetter("group")), resources)]
    return web_page("Capacity", headline(main), [*parts[:shown], *_assumed(main.assumptions), *parts[shown:]])


def purchase_page(bought: Cheapest) -> str:
    demand = counted(bought.count, "more instance")
    verdict = (
        "the models do not help" if bought.price is None else f"buy {listed_models(bought)} for {money(bought.price)}"
    )
    parts = [
        *paragraphs([_proof(bought) or f"The allocator says: {bought.reason}."]),
        titled_table(*astuple(_purchase_table(bought))),
    ]
    return web_page("Purchase", f"For {demand}, {verdict}.", [*parts, *_assumed(bought.assumptions)])


def _assumed(assumptions: Sequence[str]) -> list[str]:
    return ["<h2>What was asked and assumed</h2>", *paragraphs(assumptions)] if assumptions else []


def report_json(main: Capacity, scenarios: Sequence[Capacity]) -> Mapping[str, object]:
    details: Row = {
        "groups": main.rows(),
        "nodes": main.node_rows(),
        "instances": main.survival.rows() if main.survival else [],
    }
    details |= {"assumptions": main.assumptions}
    details |= {} if main.one_by_one is None else {"placement": main.placement()}
    return _summary(main) | details | {"scenarios": list(map(_summary, scenarios))}


def report_csv(scenarios: Sequence[Capacity]) -> str:
    """Give a row for each group in each scenario. The columns after the group's own are the whole scenario's."""
    rows = [
        {"scenario": capacity.scenario} | row | _scenario_columns(capacity)
        for capacity in scenarios
        for row in capacity.rows()
    ]
    return csv_table(with_same_columns(rows))


def countable_in(capacity: Capacity) -> list[str]:
    return [name for name in capacity.unusable if name not in BUILT_IN_COLUMNS]


def warnings_in(capacity: Capacity) -> tuple[str, ...]:
    return (capacity.survival.warnings if capacity.survival else ()) + capacity.warnings


def _one_by_one(capacity: Capacity) -> Row:
    return {} if capacity.one_by_one is None else {"one_by_one": capacity.one_by_one}


def _summary(capacity: Capacity) -> Row:
    survival = capacity.survival
    return {
        "scenario": capacity.scenario,
        "count": capacity.count,
        **_one_by_one(capacity),
        "bound": capacity.bound,
        "limit": capacity.limit,
        "reason": capacity.reason,
        "by_size": capacity.by_size,
        "unusable": capacity.unusable,
        "lost": survival.lost if survival else [],
        "restarted": survival.restarted if survival else [],
        "unmirrored": survival.unmirrored if survival else [],
        "drain": capacity.drain,
        "buy": _bought(capacity.purchase) if capacity.purchase else None,
        "full_on": capacity.full_date,
        "warnings": warnings_in(capacity),
    }


def _bought(purchase: Purchase) -> Row:
    if not isinstance(purchase, Cheapest):
        return purchase.rows()[0]
    keys = ("count", "nodes", "hardware", "reason", "price", "proved", "least_price", "by_model", "by_group")
    return {key: getattr(purchase, key) for key in keys} | {"rows": purchase.rows()}


def _scenario_columns(capacity: Capacity) -> Row:
    return {
        "total_count": capacity.count,
        **_one_by_one(capacity),
        "bound": capacity.bound,
        "lost": len(capacity.survival.lost) if capacity.survival else 0,
        "nodes_to_buy": capacity.purchase.nodes if capacity.purchase else None,
        **({"price": capacity.purchase.price} if isinstance(capacity.purchase, Cheapest) else {}),
        "full_on": capacity.full_date,
    }


def headline(capacity: Capacity) -> str:
    count, sizes = capacity.count, list(capacity.by_size)
    what = sizes[0] if len(sizes) == 1 else "the mix"
    fit = ("fits" if count == 1 else "fit") + " if packed" * (capacity.one_by_one is not None)
    return f"{counted(count, 'more instance')} of {what} {fit} ({capacity.scenario})."


def sentences(capacity: Capacity) -> Iterator[str]:
    if len(capacity.by_size) > 1:
        yield f"That is {listing((f'{count} of {name}' for name, count in capacity.by_size.items()), most=20)}."
    if capacity.one_by_one is not None:
        yield f"Placing them one by one as they come, hail would reach {capacity.one_by_one}."
    yield f"The limit is {capacity.limit}: {capacity.reason}."
    yield f"No placement could hold more than {capacity.bound}."
    if capacity.drain:
        yield f"{capacity.drain}."
    if capacity.survival:
        yield _loss_sentence(capacity.survival)
    if capacity.purchase:
        yield _purchase_sentence(capacity.purchase, " one by one" * (capacity.one_by_one is not None))
    if capacity.full_date:
        yield f"At that growth it is full on {capacity.full_date}."


def tables(main: Capacity, scenarios: Sequence[Capacity]) -> Iterator[ReportTable]:
    if len(scenarios) > 1:
        yield _scenario_table(scenarios)
    if isinstance(main.purchase, Cheapest) and main.purchase.nodes:
        yield _purchase_table(main.purchase)
    if main.by_group:
        yield _group_table(main)
    if main.survival and (main.survival.lost or main.survival.unmirrored):
        yield _loss_table(main.survival)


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
    if isinstance(purchase, Cheapest):
        return f"{demand}, buy {listed_models(purchase)} for {money(purchase.price or 0)}. {_proof(purchase)}"
    sentence = f"{demand}, buy {counted(purchase.nodes, 'node')} ({purchase.hardware})."
    doubt = f" One less will not do, nor fewer than {purchase.at_least}; not every number between was tried."
    return sentence + doubt * bool(purchase.at_least)


def _proof(bought: Cheapest) -> str:
    if bought.least_price is None:
        return ""
    doubt = f"That is not proved least, but nothing under {money(bought.least_price)} will do."
    return "That is proved least." if bought.proved else doubt


def _purchase_table(bought: Cheapest) -> ReportTable:
    rows = [
        {"Model": row["model"], "Nodes": row["nodes"], "Group": row["group"]}
        | ({"Domain": row["domain"] or "-"} if any(other["domain"] for other in bought.rows()) else {})
        | {"Each": money(row["price"]), "Cost": money(row["cost"]), "Hardware": row["hardware"]}
        for row in bought.rows()
    ]
    return ReportTable("What to buy", rows, ("Nodes", "Each", "Cost"))


def _scenario_table(scenarios: Sequence[Capacity]) -> ReportTable:
    def row(capacity: Capacity) -> Row:
        purchase = capacity.purchase
        packed = {"One by one": capacity.one_by_one, "Packed": capacity.count}
        counts = {"Fit": capacity.count} if capacity.one_by_one is None else packed
        cells = {"Scenario": capacity.scenario, **counts, "Bound": capacity.bound, "Limit": capacity.limit}
        if any(other.survival for other in scenarios):
            cells["Lost"] = len(capacity.survival.lost) if capacity.survival else 0
        if purchase:
            cells["Buy"] = "no help" if purchase.nodes is None else purchase.nodes
        if isinstance(purchase, Cheapest):
            cells["Price"] = "-" if purchase.price is None else money(purchase.price)
        return cells | ({"Full on": capacity.full_date} if capacity.full_date else {})

    return ReportTable(
        "Scenarios", list(map(row, scenarios)), numeric=("Fit", "One by one", "Packed", "Bound", "Lost", "Buy", "Price")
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


def _loss_table(survival: Survival) -> ReportTable:
    failed = sorted((row for row in survival.rows() if row["reason"]), key=lambda row: row["fate"] != "lost")
    rows = [{"Instance": row["instance"], "Outcome": row["fate"], "Why": row["reason"]} for row in failed]
    return ReportTable("Instances that are lost, or left with no mirror", rows)


def _scenario_chart(scenarios: Sequence[Capacity]) -> str:
    bars = [
        Bars("upper bound", GREY, [capacity.bound for capacity in scenarios]),
        Bars("instances that fit", LIGHT, [capacity.count for capacity in scenarios]),
    ]
    if unpacked := [capacity.one_by_one for capacity in scenarios if capacity.one_by_one is not None]:
        bars.append(Bars("of those, without packing", DARK, unpacked))
    notes = [f"{capacity.count} of {capacity.bound}, limit: {capacity.limit}" for capacity in scenarios]
    return bar_chart("Scenarios side by side", [capacity.scenario for capacity in scenarios], {"": bars}, notes)


def _headroom_chart(capacity: Capacity, resources: Mapping[str, str]) -> str:
    panels = {
        title: [Line(group, points, {-1: group}) for group, points in capacity.headroom[resource].items()]
        for resource, title in resources.items()
    }
    title = "Headroom of each group as it fills" + " one by one" * (capacity.one_by_one is not None)
    return line_chart(title, panels, "instances added", "free, beyond the DRBD reserve", shares=True)


def _node_chart(nodes: Sequence[Row], resources: Mapping[str, str]) -> str:
    def bars(resource: str) -> Iterator[Bars]:
        def taken(free: Callable[[Row], float]) -> list[float]:
            return [1 - free(node) / node[resource] if node[resource] else 0.0 for node in nodes]

        yield Bars("left unusable", GREY, taken(lambda _: 0))
        if resource == "memory_mib":
            yield Bars("DRBD reserve", AMBER, taken(lambda node: node["unusable_memory_mib"] - node["reserve_mib"]))
        yield Bars("new instances", LIGHT, taken(itemgetter(f"unusable_{resource}")))
        yield Bars("in use now", DARK, taken(itemgetter(f"free_{resource}")))

    labels = [f"{node['node']} ({node['group']})" for node in nodes]
    panels = {title: list(bars(resource)) for resource, title in resources.items()}
    return bar_chart("Use of each online node, by group", labels, panels, shares=True)
