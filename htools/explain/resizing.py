"""The sizes nearest to those asked for at which an instance fits, found by bisection over real allocations."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import TypeAlias

from toolz import unique

from htools.explain.changes import SPEC_FIELDS, Resize
from htools.model.instance import Instance
from htools.model.policy import Measure, SpecRange

Fits: TypeAlias = Callable[[tuple[Resize, ...]], bool]

# Sizes are offered in whole GiB, and in finer steps only below the first GiB that fits.
STEPS: dict[Measure, tuple[int, ...]] = {"memory": (1024, 128), "disk-size": (1024, 128), "vcpus": (1,)}


def resizings(instance: Instance, ranges: Sequence[SpecRange], fits: Fits) -> list[tuple[Resize, ...]]:
    """Each change of one size that is enough; failing any, one change of several."""
    if alone := [resize for measure in STEPS for resize in _best_alone(instance, measure, ranges, fits)]:
        return [(resize,) for resize in alone]
    together = (_best_together(instance, allowed, fits) for allowed in ranges)
    return list(islice(filter(None, together), 1))


def _best_alone(instance: Instance, measure: Measure, ranges: Sequence[SpecRange], fits: Fits) -> list[Resize]:
    # Within one range of one policy, smaller always fits better, which a bisection relies on.
    found = [
        _relaxed(extreme, instance, allowed, (), fits)
        for allowed in unique(ranges, key=lambda each: _bounds(each, measure))
        for extreme in _extremes(instance, measure, allowed)
        if fits((extreme,))
    ]
    return sorted(found, key=lambda resize: abs(resize.value - max(_asked(instance, measure))))[:1]


def _best_together(instance: Instance, allowed: SpecRange, fits: Fits) -> tuple[Resize, ...]:
    """From the smallest instance that the range allows, give back as much of each size in turn as still fits."""
    pending = [extreme for measure in STEPS for extreme in _extremes(instance, measure, allowed)]
    if len(pending) < 2 or not fits(tuple(pending)):
        return ()
    settled: tuple[Resize, ...] = ()
    for at, extreme in enumerate(pending):
        others = (*settled, *pending[at + 1 :])
        if not fits(others):
            settled += (_relaxed(extreme, instance, allowed, others, fits),)
    return settled


def _extremes(instance: Instance, measure: Measure, allowed: SpecRange) -> Iterator[Resize]:
    """The changes that take a size to the least that the range allows."""
    asked, least = _asked(instance, measure), _bounds(allowed, measure)[0]
    if any(each < least for each in asked):
        yield Resize(instance.name, measure, "least", least)
    if any(each > (smallest := least or STEPS[measure][-1]) for each in asked):
        yield Resize(instance.name, measure, "most", smallest)


def _relaxed(extreme: Resize, instance: Instance, allowed: SpecRange, others: tuple[Resize, ...], fits: Fits) -> Resize:
    """`extreme` is known to fit, together with `others`. This is the mildest change of its kind that does too."""
    if extreme.bound == "least":
        return extreme

    def capped(value: int) -> Resize:
        return Resize(extreme.instance, extreme.measure, "most", value)

    def is_too_large(value: int) -> bool:
        return not fits((*others, capped(value)))

    asked, most = max(_asked(instance, extreme.measure)), _bounds(allowed, extreme.measure)[1]
    if most < asked and not is_too_large(most):
        return capped(most)
    for step in STEPS[extreme.measure]:
        first = -(-extreme.value // step) * step
        sizes = range(first, min(asked, most), step)
        if fitting := bisect_left(sizes, True, key=is_too_large):
            return capped(sizes[fitting - 1])
    return extreme


def _asked(instance: Instance, measure: Measure) -> list[int]:
    if measure == "disk-size":
        return [disk.size_mib for disk in instance.disks]
    return [instance.memory_mib if measure == "memory" else instance.vcpus]


def _bounds(allowed: SpecRange, measure: Measure) -> tuple[int, int]:
    return getattr(allowed.least, SPEC_FIELDS[measure]), getattr(allowed.most, SPEC_FIELDS[measure])
