"""The gain against the traffic, move by move, as SVG within a page."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import ceil, floor, log10

from htools.allocator.report.phrases import rounded_size
from htools.plans.report.summary import MoveReport
from htools.shell.tables import escape

STYLE = """
svg { width: 100%; min-width: 34rem; font-size: 12px }
svg text { fill: #46525f } svg line { stroke: #e3e6ea } svg circle { fill: #35597f }
svg polyline { fill: none; stroke: #35597f; stroke-width: 2 }
"""
# The chart, and the edges of its plot.
WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 960, 270, 70, 930, 14, 225
MAX_STEPS, MAX_DOTS = 6, 200


def gain_chart(moves: Sequence[MoveReport]) -> Iterator[str]:
    traffic = [0, *accumulate(move.traffic_mib for move in moves)]
    gains = [0.0, *accumulate(move.gain for move in moves)]
    unit, unit_mib = ("TiB", 2**20) if traffic[-1] >= 2**21 else ("GiB", 2**10)
    across, up = _ticks(0, traffic[-1] / unit_mib), _ticks(min(gains), max(gains))
    points = [
        (_place(mib / unit_mib, across, LEFT, RIGHT), _place(gain, up, BOTTOM, TOP))
        for mib, gain in zip(traffic, gains, strict=True)
    ]
    yield f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="The fall in score, against the traffic so far">'
    for tick in up:
        y = _place(tick, up, BOTTOM, TOP)
        yield f'<line x1="{LEFT}" x2="{RIGHT}" y1="{y}" y2="{y}"/>'
        yield f'<text x="{LEFT - 8}" y="{y}" dy="4" text-anchor="end">{tick:g}</text>'
    for tick in across:
        yield f'<text x="{_place(tick, across, LEFT, RIGHT)}" y="{BOTTOM + 18}" text-anchor="middle">{tick:g}</text>'
    yield f'<text x="{(LEFT + RIGHT) / 2}" y="{HEIGHT - 6}" text-anchor="middle">traffic so far, {unit}</text>'
    yield f'<text transform="translate(14 {(TOP + BOTTOM) / 2}) rotate(-90)" text-anchor="middle">fall in score</text>'
    yield f'<polyline points="{" ".join(f"{x},{y}" for x, y in points)}"/>'
    for number, move in enumerate(moves if len(moves) <= MAX_DOTS else (), 1):
        x, y = points[number]
        note = f"{number}. {move.instance}: {gains[number]:.3f} for {rounded_size(traffic[number])}"
        yield f'<circle cx="{x}" cy="{y}" r="3.5"><title>{escape(note)}</title></circle>'
    yield "</svg>"


def _ticks(lowest: float, highest: float) -> list[float]:
    """Round numbers, at least two, from below `lowest` to above `highest`."""
    least_step = max(highest - lowest, 1e-3) / MAX_STEPS
    power = 10.0 ** floor(log10(least_step))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least_step)
    first = floor(lowest / step)
    return [count * step for count in range(first, max(first + 1, ceil(highest / step)) + 1)]


def _place(value: float, ticks: Sequence[float], start: int, end: int) -> float:
    return round(start + (end - start) * (value - ticks[0]) / (ticks[-1] - ticks[0]), 1)
