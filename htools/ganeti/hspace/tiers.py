"""Tiered allocation: fill with one size, shrink it until it fits again, and go on.

Ganeti shrinks by one small step at a time, through thousands of sizes. Most of them meet exactly the same refusals
as their neighbour, so here each such stretch is crossed in one jump.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import cache
from typing import TypeAlias

from htools.ganeti.hspace.filling import Filled, Fit, Rules, Testbed, attempt, fill, filling_bench, guarded_bench
from htools.ganeti.hspace.sizes import DIMENSIONS, AllocSize, Dimension, instance_of, shrunk, steps_above
from htools.model.refusals import fail_mode, failure_counts

Try: TypeAlias = Callable[[AllocSize], Fit]

# The rules whose room is measured in a dimension of the size.
SIZED_RULES = frozenset({"memory", "reserve", "disk", "spindles", "vcpus"})


def fill_in_tiers(rules: Rules, filled: Filled, first: AllocSize, most: int | None) -> Filled:
    size: AllocSize | None = first
    while size is not None:
        filled = fill(rules, filled, size, most)
        size = None if len(filled.placed) == most else _next_size(rules, filled, size)
    return filled


def _next_size(rules: Rules, filled: Filled, size: AllocSize) -> AllocSize | None:
    """Shrink whatever fails most often. If that leads nowhere, go back along the way and try one dimension alone."""
    tries = _trying(rules, filling_bench(rules, filled.state))
    way = list(_way_down(rules, tries, size))
    if tries(way[-1]).nodes:
        return way[-1]
    # Here Ganeti simulates N+1 for DRBD too.
    guarded = _trying(rules, guarded_bench(rules, filled.state)) if rules.kind.template == "drbd" else tries
    found = (_shrunk_alone(rules, guarded, each, mode) for each in reversed(way) for mode in _modes(tries(each)))
    return next(filter(None, found), None)


def _trying(rules: Rules, bench: Testbed) -> Try:
    return cache(lambda size: attempt(bench, instance_of(rules.kind, size)))


def _modes(tried: Fit) -> list[str]:
    """The most frequent first; of two that tie, the later in Ganeti's list."""
    counts = failure_counts(tried.fail_stats)
    return sorted(counts, key=counts.__getitem__)[::-1]


def _way_down(rules: Rules, tries: Try, size: AllocSize) -> Iterator[AllocSize]:
    """The smallest size of each stretch, down to one that fits or cannot shrink."""
    while not tries(size).nodes and (mode := _modes(tries(size))[0]) in DIMENSIONS:
        size = _end_of_stretch(rules, tries, size, mode)
        if not steps_above(size, DIMENSIONS[mode], 0):
            break
        yield size
        size = shrunk(size, DIMENSIONS[mode], 1)
    yield size


def _shrunk_alone(rules: Rules, tries: Try, size: AllocSize, mode: str) -> AllocSize | None:
    """The first size that fits while `mode` is still among the refusals. Ganeti never tries the very smallest."""
    while mode in DIMENSIONS and steps_above(size, DIMENSIONS[mode], 0):
        if tries(size).nodes:
            return size
        if not failure_counts(tries(size).fail_stats)[mode]:
            break
        size = shrunk(_end_of_stretch(rules, tries, size, mode), DIMENSIONS[mode], 1)
    return None


def _end_of_stretch(rules: Rules, tries: Try, size: AllocSize, mode: str) -> AllocSize:
    """Nothing changes before the size meets a bound of a policy, or the room of the nearest node that refused it."""
    dimension, fail_stats = DIMENSIONS[mode], tries(size).fail_stats
    refusals = [stats.nearest for stats in fail_stats]
    rooms = [each.room for each in refusals if each.rule in SIZED_RULES and fail_mode(each) == mode]
    steps = steps_above(size, dimension, max([0, *rooms, *_bounds_within(rules, size, dimension)]))
    if any(each.rule == "n+1" for each in refusals):
        steps = _steps_alike(tries, size, dimension, steps)
    return shrunk(size, dimension, steps)


def _steps_alike(tries: Try, size: AllocSize, dimension: Dimension, most: int) -> int:
    """The N+1 simulation names no room, so the step at which it relents is searched for. Mostly there is none."""

    def differs(steps: int) -> bool:
        tried = tries(shrunk(size, dimension, steps))
        return bool(tried.nodes) or failure_counts(tried.fail_stats) != failure_counts(tries(size).fail_stats)

    return bisect_left(range(1, most), True, key=differs) if differs(most) else most


def _bounds_within(rules: Rules, size: AllocSize, dimension: Dimension) -> list[int]:
    specs = (spec for group in rules.groups for each in group.policy.ranges for spec in (each.least, each.most))
    bounds = (getattr(spec, dimension.field) for spec in specs)
    return [bound for bound in bounds if bound <= getattr(size, dimension.field)]
