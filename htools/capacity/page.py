"""The report's charts, as SVG."""

import io
import warnings
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from math import isinf
from textwrap import fill
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from msgspec import Struct

from htools.capacity.fill import Reading
from htools.capacity.report import (
    CapacityReport,
    ScenarioResult,
    countable_in,
    headline,
    sentences,
    tables,
    warnings_in,
)
from htools.kernel.figures import Gauge
from htools.model.names import printable
from htools.shell.page import paragraphs, titled_table, web_page
from htools.shell.tables import Row

RESOURCES = {"memory_mib": "Memory", "disk_mib": "Disk", "vcpus": "vCPUs"}
IN_USE, ADDED, RESERVED, LEFT = "#35597f", "#7fb2dd", "#f0cf9a", "#e3e6ea"
WIDTH_INCHES = 10
# Each is one more panel across.
MAX_COUNTABLE = 3
# With more, the nodes are drawn as one unlabelled band, and the groups have no legend.
MAX_NAMED_NODES, MAX_NAMED_GROUPS = 60, 10
STYLE: dict[Any, object] = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "figure.constrained_layout.wspace": 0.05,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    # Text stays text, even with a `$` in it, and the same report gives the same bytes.
    "svg.fonttype": "none",
    "text.parse_math": False,
    "svg.hashsalt": "htools",
}


class Chart(Struct, frozen=True):
    title: str
    svg: bytes


def charts_of(report: CapacityReport) -> Iterator[Chart]:
    main = report.main
    resources = RESOURCES | {name: _label(name, 20) for name in countable_in(main.capacity)[:MAX_COUNTABLE]}
    if len(report.scenarios) > 1:
        yield _chart("Scenarios side by side", lambda: _scenarios(report.scenarios))
    if nodes := [row for row in main.capacity.node_rows() if row["state"] == "online"]:
        manner = "" if main.capacity.one_by_one is None else " one by one"
        yield _chart(f"Headroom of each group as it fills{manner}", lambda: _headroom(main.readings, resources))
        yield _chart("Use of each online node", lambda: _node_use(nodes, resources))


def _chart(title: str, draw: Callable[[], Figure]) -> Chart:
    svg = io.BytesIO()
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        # The browser draws the text, with fonts of its own.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        draw().savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return Chart(title, svg.getvalue())


def _label(name: str, most: int = 40) -> str:
    shown = printable(name)
    return shown if len(shown) <= most else f"{shown[: most - 1]}…"


def _scenarios(findings: Sequence[ScenarioResult]) -> Figure:
    figure = Figure(figsize=(WIDTH_INCHES, 1 + 0.42 * len(findings)))
    axes, rows, capacities = figure.subplots(), range(len(findings)), [each.capacity for each in findings]
    bounds = axes.barh(rows, [each.bound for each in capacities], 0.7, color=LEFT, label="upper bound")
    axes.barh(rows, [each.count for each in capacities], 0.7, color=ADDED, label="instances that fit")
    if packed := [each.one_by_one for each in capacities if each.one_by_one is not None]:
        axes.barh(rows, packed, 0.3, color=IN_USE, label="of those, without packing")
    axes.bar_label(bounds, [f"{each.count} of {each.bound}, limit: {each.limit}" for each in capacities], padding=5)
    axes.set_yticks(rows, [fill(_label(each.name, 80), 42) for each in findings])
    axes.set_xlim(0, 1.3 * max(1, *(each.bound for each in capacities)))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.invert_yaxis()
    figure.legend(loc="outside upper right", ncols=2, reverse=True)
    return figure


def _headroom(readings: Sequence[Reading], resources: Mapping[str, str]) -> Figure:
    figure = Figure(figsize=(WIDTH_INCHES, 3))
    panels = figure.subplots(1, len(resources), sharey=True)
    groups, counts = list(readings[0].groups), [reading.count for reading in readings]
    for axes, (resource, title) in zip(panels, resources.items(), strict=True):
        for group in groups:
            shares = [_headroom_share(reading.groups[group], resource) for reading in readings]
            axes.plot(counts, shares, marker="o", markersize=4, markevery=[-1], clip_on=False)
        axes.set(
            title=f"{title} free" + ",\nbeyond the DRBD reserve" * (resource == "memory_mib"),
            xlabel="instances added",
            ylim=(0, 1),
            xlim=(0, max(1, counts[-1])),
        )
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(axis="y", color=LEFT)
    if len(groups) <= MAX_NAMED_GROUPS:
        figure.legend(panels[0].lines, [_label(group, 20) for group in groups], loc="outside upper right", ncols=5)
    return figure


def _node_use(nodes: Sequence[Row], resources: Mapping[str, str]) -> Figure:
    nodes = sorted(nodes, key=lambda node: node["group"])
    figure = Figure(figsize=(WIDTH_INCHES, 1.1 + 0.2 * min(len(nodes), MAX_NAMED_NODES)))
    panels = figure.subplots(1, len(resources), sharey=True)
    for axes, (resource, title) in zip(panels, resources.items(), strict=True):
        _bars(axes, [1.0 if node[resource] else 0.0 for node in nodes], LEFT, "left unusable")
        if resource == "memory_mib":
            _bars(axes, [_taken_or_reserved(node) for node in nodes], RESERVED, "DRBD reserve")
        _bars(axes, [_taken(node, resource, "unusable") for node in nodes], ADDED, "new instances")
        _bars(axes, [_taken(node, resource, "free") for node in nodes], IN_USE, "in use now")
        axes.set(title=title, xlim=(0, 1), ylim=(len(nodes) - 0.5, -0.5))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    if len(nodes) <= MAX_NAMED_NODES:
        panels[0].set_yticks(range(len(nodes)), [f"{_label(n['node'])} ({_label(n['group'], 20)})" for n in nodes])
    else:
        panels[0].set_ylabel(f"{len(nodes)} nodes, by group")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=4, reverse=True)
    return figure


def _bars(axes: Axes, shares: Sequence[float], color: str, label: str) -> None:
    if len(shares) <= MAX_NAMED_NODES:
        axes.barh(range(len(shares)), shares, color=color, label=label)
    else:
        edges = [at - 0.5 for at in range(len(shares) + 1)]
        axes.stairs(shares, edges, orientation="horizontal", fill=True, color=color, label=label)


def _taken(node: Row, resource: str, when: str) -> float:
    return 1 - node[f"{when}_{resource}"] / node[resource] if node[resource] else 0.0


def _taken_or_reserved(node: Row) -> float:
    return _taken(node, "memory_mib", "unusable") + float(node["reserve_mib"]) / max(1, int(node["memory_mib"]))


def _headroom_share(gauge: Gauge, resource: str) -> float:
    whole, free = gauge.capacity[resource], gauge.free[resource]
    free -= gauge.reserve_mib if resource == "memory_mib" else 0
    return 1.0 if isinf(whole) else free / max(1, whole)


def page_of(report: CapacityReport) -> str:
    parts = [
        *paragraphs(sentences(report.main), warnings_in(report.main)),
        *(titled_table(table.title, table.rows, table.numeric) for table in tables(report)),
        *map(_figure, charts_of(report)),
    ]
    return web_page("Capacity", headline(report.main), parts)


def _figure(chart: Chart) -> str:
    source = f"data:image/svg+xml;base64,{b64encode(chart.svg).decode()}"
    return f'<h2>{chart.title}</h2><img alt="{chart.title}" src="{source}">'
