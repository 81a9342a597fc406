"""The README's chart: the time of one allocation against the size of the cluster."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter
from toolz import groupby

STYLES = {"drbd": ("DRBD", "-"), "mixed": ("mixed storage", "--")}


class Point(NamedTuple):
    storage: str
    nodes: int
    ours_s: float
    peer_s: float | None


def draw(points: Sequence[Point], path: Path) -> None:
    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    for storage, series in groupby(lambda point: point.storage, points).items():
        label, line = STYLES[storage]
        ours = [(point.nodes, point.ours_s) for point in series]
        peer = [(point.nodes, point.peer_s) for point in series if point.peer_s]
        for name, colour, times in (("htools", "#1f6fb2", ours), ("Ganeti", "#c8552b", peer)):
            if times:
                axes.loglog(*zip(*times, strict=True), line, marker="o", ms=4, color=colour, label=f"{name}, {label}")
    axes.set(title="One allocation, whole process", xlabel="nodes, in groups of up to 100", ylabel="seconds")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.grid(alpha=0.3)
    axes.legend(frameon=False, loc="lower right")
    # Text stays text, and the same figures give the same file.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "htools"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
