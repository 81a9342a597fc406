"""Line and bar charts as SVG within a web page. They need no script and no style sheet, and every label stays text."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import cycle
from math import ceil, floor, log10
from typing import NamedTuple

from htools.shell.tables import escape

DARK, LIGHT, AMBER, GREY = "#35597f", "#7fb2dd", "#f0cf9a", "#e3e6ea"
LINE_COLOURS = (DARK, "#d98e04", "#3c8d5a", "#c0453a", "#8460b0", LIGHT, "#8c564b", "#d670b4", "#7a7f87", "#a3a52a")
WIDTH, TOP, ROW_HEIGHT, LINE_PLOT_HEIGHT, PANEL_GAP, LETTER_WIDTH = 960, 26, 20, 210, 44, 7
# With more bars than this, they are drawn as one band with no labels.
MAX_LABELS, MAX_LABEL_LENGTH = 60, 44


class Line(NamedTuple):
    name: str
    points: Sequence[tuple[float, float]]
    # The points to mark with a dot, by index, each with its tooltip.
    notes: Mapping[int, str]


class Bars(NamedTuple):
    """One value a row. Later bars are drawn over earlier ones, so the longest come first."""

    name: str
    colour: str
    values: Sequence[float]


class _Axis(NamedTuple):
    """Maps the range of `ticks` to the pixels from `start` to `end`."""

    ticks: Sequence[float]
    start: float
    end: float

    def at(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + (self.end - self.start) * min(1, max(0, share)), 1)


def line_chart(
    title: str, panels: Mapping[str, Sequence[Line]], x_label: str, y_label: str, *, shares: bool = False
) -> str:
    """Draw titled panels side by side, each with the same lines in the same order.

    With `shares`, y runs from 0 to 100%, and x counts whole things.
    """
    xs, ys = zip(*(point for lines in panels.values() for line in lines for point in line.points), strict=True)
    bottom, left, steps = TOP + LINE_PLOT_HEIGHT, 70, 6 if len(panels) < 3 else 3
    y_axis = _Axis((0, 0.25, 0.5, 0.75, 1) if shares else _ticks(min(ys), max(ys), 6), bottom, TOP)
    x_ticks = _ticks(0, max(*xs, steps * shares), steps)

    def marks() -> Iterator[str]:
        yield f'<g transform="translate(14 {(TOP + bottom) / 2}) rotate(-90)">{_text(0, 0, y_label)}</g>'
        yield _text((left + WIDTH) / 2, bottom + 38, x_label)
        yield from (_text(left - 8, y_axis.at(y) + 4, _number(y, shares), "end") for y in y_axis.ticks)
        for (name, lines), x_axis in zip(panels.items(), _side_by_side(len(panels), x_ticks, left), strict=True):
            yield from _panel_labels(name, x_axis, bottom, shares=False)
            for y in y_axis.ticks:
                yield f'<path d="M{x_axis.start} {y_axis.at(y)}H{x_axis.end}" stroke="{GREY}"/>'
            for line, colour in zip(lines, cycle(LINE_COLOURS)):
                yield from _line(line, colour, x_axis, y_axis)

    names = [line.name for line in next(iter(panels.values())) if line.name]
    legend = zip(names, LINE_COLOURS, strict=False) if len(names) <= len(LINE_COLOURS) else ()
    return _figure(title, legend, bottom + 46, marks())


def bar_chart(
    title: str,
    labels: Sequence[str],
    panels: Mapping[str, Sequence[Bars]],
    notes: Sequence[str] = (),
    *,
    shares: bool = False,
) -> str:
    """Draw a row of bars for each label, across titled panels, with its note on the right.

    The values are whole numbers, or with `shares` from 0 to 1.
    """
    pitch, gap = (ROW_HEIGHT, 4) if len(labels) <= MAX_LABELS else (ROW_HEIGHT * MAX_LABELS / len(labels), 0)
    shown = labels if gap else ()
    every = [bars for panel in panels.values() for bars in panel]
    ticks = (0, 0.5, 1) if shares else _ticks(0, max(5, *(max(bars.values) for bars in every)), 5)
    left, right, bottom = 20 + _width(shown), WIDTH - _width(notes), round(TOP + pitch * len(labels))

    def marks() -> Iterator[str]:
        for x, texts, anchor in ((left - 8, shown, "end"), (right - 10, notes if gap else (), "start")):
            yield from (_text(x, TOP + pitch * row + 12, text, anchor) for row, text in enumerate(texts))
        for (name, panel), axis in zip(panels.items(), _side_by_side(len(panels), ticks, left, right), strict=True):
            yield from _panel_labels(name, axis, bottom, shares)
            for bars in panel:
                between = f"H{axis.start}v{gap}" if gap else ""
                outline = "".join(f"H{axis.at(value)}v{pitch - gap:.4g}{between}" for value in bars.values)
                yield f'<path d="M{axis.start} {TOP}{outline}H{axis.start}z" fill="{bars.colour}"/>'

    legend = {bars.name: bars.colour for bars in every}
    return _figure(title, reversed(legend.items()), bottom + 26, marks())


def _figure(title: str, legend: Iterable[tuple[str, str]], height: int, marks: Iterable[str]) -> str:
    keys = " ".join(f'<span style="color:{colour}">■</span>&#160;{escape(name)}&#8195;' for name, colour in legend)
    opening = (
        f'<h2>{escape(title)}</h2><figure class="table" style="margin:0"><figcaption>{keys}</figcaption>'
        f'<svg viewBox="0 0 {WIDTH} {height}" role="img" aria-label="{escape(title)}" font-size="12" fill="#46525f" '
        'style="width:100%;min-width:34rem">'
    )
    return "\n".join((opening, *marks, "</svg></figure>"))


def _side_by_side(count: int, ticks: Sequence[float], left: float, right: float = WIDTH) -> list[_Axis]:
    pitch = int(right - left + PANEL_GAP / 2) // count
    return [_Axis(ticks, left + pitch * at, left + pitch * (at + 1) - PANEL_GAP) for at in range(count)]


def _panel_labels(name: str, axis: _Axis, bottom: int, shares: bool) -> Iterator[str]:
    most = int(axis.end - axis.start + PANEL_GAP) // (LETTER_WIDTH - 1)
    yield _text((axis.start + axis.end) / 2, TOP - 10, name, most=most)
    yield from (_text(axis.at(tick), bottom + 16, _number(tick, shares)) for tick in axis.ticks)


def _line(line: Line, colour: str, x_axis: _Axis, y_axis: _Axis) -> Iterator[str]:
    points = [(x_axis.at(x), y_axis.at(y)) for x, y in line.points]
    listed = " ".join(f"{x},{y}" for x, y in points)
    yield f'<polyline points="{listed}" fill="none" stroke="{colour}" stroke-width="2"/>'
    for index, note in line.notes.items():
        x, y = points[index]
        yield f'<circle cx="{x}" cy="{y}" r="3.5" fill="{colour}"><title>{escape(note)}</title></circle>'


def _text(x: float, y: float, text: str, anchor: str = "middle", most: int = MAX_LABEL_LENGTH) -> str:
    """Place a label. One that is too long is cut, and keeps the whole text as its tooltip."""
    shown = escape(text) if len(text) <= most else f"{escape(text[: most - 1])}…<title>{escape(text)}</title>"
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{shown}</text>' if text else ""


def _width(labels: Sequence[str]) -> int:
    return LETTER_WIDTH * min(MAX_LABEL_LENGTH, max(map(len, labels), default=0))


def _number(value: float, is_share: bool) -> str:
    return f"{value:.0%}" if is_share else f"{value:g}"


def _ticks(lowest: float, highest: float, steps: int) -> list[float]:
    """Choose round numbers, at least two, from below `lowest` to above `highest`."""
    least_step = max(highest - lowest, 1e-3) / steps
    power = 10.0 ** floor(log10(least_step))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least_step)
    first = floor(lowest / step)
    return [count * step for count in range(first, max(first + 1, ceil(highest / step)) + 1)]
