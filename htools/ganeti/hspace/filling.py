"""Filling a cluster as hspace does: with instances of one size, or in tiers of shrinking sizes.

It is not quite `hail`. Ganeti's hspace tries all allocable groups as equals and never as dedicated, makes no
allowance for existing N+1 failures, and leaves the N+1 simulation out for DRBD.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple, TypeAlias

from msgspec import Struct
from returns.result import Failure, Result

from htools.allocator.answer import Allocator, answer
from htools.allocator.hooks import NO_HOOKS
from htools.kernel.n1.redundancy import losses
from htools.kernel.score import scope_of
from htools.kernel.series import place_series
from htools.kernel.state import State, add_instance
from htools.model.cluster import Group
from htools.model.instance import Disk, Instance, Template
from htools.model.names import unused_names
from htools.model.options import Options
from htools.model.outcomes import Allocation, GroupResults
from htools.model.policy import Spec
from htools.model.refusals import FailStats, NodeRefusal, fail_mode, failure_counts
from htools.model.requests import Allocate
from htools.model.values import BadInput, either, replace
from htools.shell.text import read_count, read_size


class AllocSize(NamedTuple):
    """The fields are those of a policy's `Spec`."""

    memory_mib: int
    disk_mib: int
    vcpus: int
    spindles: int


class Kind(Struct, frozen=True):
    """What all the instances of a run have in common."""

    template: Template
    spindle_use: int


class Dimension(NamedTuple):
    field: str
    step: int


# What is shrunk in answer to each of Ganeti's failure modes. For the others nothing helps.
DIMENSIONS = {
    "FailMem": Dimension("memory_mib", 64),
    "FailDisk": Dimension("disk_mib", 256),
    "FailCPU": Dimension("vcpus", 1),
    "FailSpindles": Dimension("spindles", 1),
}


def size_of(spec: Spec) -> AllocSize:
    return AllocSize(spec.memory_mib, spec.disk_mib, spec.vcpus, spec.spindles)


def instance_of(kind: Kind, size: AllocSize) -> Instance:
    """Build an instance with one disk and, as in Ganeti, nothing added for DRBD's metadata."""
    disks = (Disk(size.disk_mib, size.spindles),)
    return Instance(
        "new", size.memory_mib, size.vcpus, size.disk_mib, disks, kind.template, spindle_use=kind.spindle_use
    )


def shrunk(size: AllocSize, dimension: Dimension, steps: int) -> AllocSize:
    return size._replace(**{dimension.field: getattr(size, dimension.field) - steps * dimension.step})


def steps_above(size: AllocSize, dimension: Dimension, floor: float) -> int:
    """Count the steps that leave it above `floor`. No size is less than one step."""
    spare = getattr(size, dimension.field) - max(floor + 1, dimension.step)
    return max(0, int(spare // dimension.step))


def read_alloc(flag: str, text: str) -> Result[AllocSize, BadInput]:
    words = text.split(",")
    if len(words) not in (3, 4):
        return Failure(BadInput(f"{flag}: {text!r} is not DISK,MEMORY,CPUS[,SPINDLES], such as 50g,4g,2"))
    disk, memory, cpus, spindles, *_ = *words, "1"
    return Result.do(
        AllocSize(memory_mib, disk_mib, vcpus, spindle_count)
        for disk_mib in read_size(f"{flag}: disk size", disk, decimal=True)
        for memory_mib in read_size(f"{flag}: memory size", memory, decimal=True)
        for vcpus in read_count(f"{flag}: cpu count", cpus)
        for spindle_count in read_count(f"{flag}: spindles", spindles)
    )


class Rules(Struct, frozen=True):
    kind: Kind
    # Those that may be used.
    groups: tuple[Group, ...]
    # Those that must be N+1 for anything to be placed, in any group. With none, there is no simulation.
    guarded: tuple[str, ...]
    # One of them is not N+1 to begin with.
    blocked: bool


class Testbed(Struct, frozen=True):
    """A state on which sizes are tried."""

    state: State
    options: Options
    # A guarded group is not N+1 already.
    blocked: bool


class Fit(Struct, frozen=True):
    """`nodes` is empty if the instance fits nowhere."""

    nodes: tuple[str, ...]
    fail_stats: tuple[FailStats, ...]


class Filled(Struct, frozen=True):
    state: State
    placed: tuple[tuple[str, AllocSize], ...] = ()
    # What stood in the way of one more.
    fail_stats: tuple[FailStats, ...] = ()


def is_redundant(state: State, group: str) -> bool:
    return not any(losses(state.columns, scope_of(state.columns), group, exact=False))


def guarded_bench(rules: Rules, state: State) -> Testbed:
    """Set up the N+1 simulation on a state that was filled without it, and so may have lost N+1."""
    return _bench(replace(rules, blocked=not all(is_redundant(state, group) for group in rules.guarded)), state)


def filling_bench(rules: Rules, state: State) -> Testbed:
    return _bench(replace(rules, guarded=(), blocked=False) if rules.kind.template == "drbd" else rules, state)


def _bench(rules: Rules, state: State) -> Testbed:
    options = Options(check_n1=bool(rules.guarded) and not rules.blocked, equal_groups=rules.groups)
    return Testbed(state, options, rules.blocked)


def attempt(bench: Testbed, instance: Instance) -> Fit:
    outcome = answer(Allocator(bench.state, bench.options, NO_HOOKS), Allocate(instance, instance.node_count)).outcome
    group_results = outcome.group_results if isinstance(outcome, Allocation) else outcome
    assert isinstance(group_results, GroupResults), "without hooks nothing is denied"
    fail_stats = [stats for result in group_results.results for stats in either(result).fail_stats]
    if bench.blocked:
        fail_stats += (FailStats(fit.successes, NodeRefusal("n+1", fit.nodes[0])) for fit in group_results.placements)
    return Fit(outcome.nodes if isinstance(outcome, Allocation) and not bench.blocked else (), tuple(fail_stats))


def fill(rules: Rules, before: Filled, size: AllocSize, most: int | None) -> Filled:
    """Place instances of one size until none fits. `most` counts those that were placed before, too."""
    bench, placed = filling_bench(rules, before.state), list(before.placed)
    instance = instance_of(rules.kind, size)
    while True:
        state, check_n1 = bench.state, bench.options.check_n1
        if not bench.blocked:
            unused = unused_names(state.cluster.instances, "new-", len(placed))
            names = islice(unused, None if most is None else most - len(placed))
            state, series = place_series(state, rules.groups, instance, names, check_n1)
            placed += [(new.name, size) for new in series]
        # A series stops at the first refusal; the allocator itself finds a runner-up, or the reasons.
        tried = attempt(replace(bench, state=state), instance)
        if not tried.nodes or len(placed) == most:
            return Filled(state, tuple(placed), tried.fail_stats)
        name = next(unused_names(state.cluster.instances, "new-", len(placed)))
        bench = replace(bench, state=add_instance(state, replace(instance, name=name), tried.nodes))
        placed.append((name, size))


Try: TypeAlias = Callable[[AllocSize], Fit]

# The rules whose room is measured in a dimension of the size.
SIZED_RULES = frozenset({"memory", "reserve", "disk", "spindles", "vcpus"})


def fill_in_tiers(rules: Rules, filled: Filled, first: AllocSize, most: int | None) -> Filled:
    """Fill with one size, shrink it until it fits again, and go on.

    Ganeti shrinks by one small step at a time, through thousands of sizes. Most of them meet exactly the same refusals
    as their neighbour, so here each such stretch is crossed in one jump.
    """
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
    found = (_shrunk_alone(rules, guarded, tried, mode) for tried in reversed(way) for mode in _modes(tries(tried)))
    return next(filter(None, found), None)


def _trying(rules: Rules, bench: Testbed) -> Try:
    return cache(lambda size: attempt(bench, instance_of(rules.kind, size)))


def _modes(tried: Fit) -> list[str]:
    """List the failure modes, the most frequent first; of two that tie, the later in Ganeti's list."""
    counts = failure_counts(tried.fail_stats)
    return sorted(counts, key=counts.__getitem__)[::-1]


def _way_down(rules: Rules, tries: Try, size: AllocSize) -> Iterator[AllocSize]:
    """Yield the smallest size of each stretch, down to one that fits or cannot shrink."""
    while not tries(size).nodes and (mode := _modes(tries(size))[0]) in DIMENSIONS:
        size = _end_of_stretch(rules, tries, size, mode)
        if not steps_above(size, DIMENSIONS[mode], 0):
            break
        yield size
        size = shrunk(size, DIMENSIONS[mode], 1)
    yield size


def _shrunk_alone(rules: Rules, tries: Try, size: AllocSize, mode: str) -> AllocSize | None:
    """Find the first size that fits while `mode` is still among the refusals. Ganeti never tries the very smallest."""
    while mode in DIMENSIONS and steps_above(size, DIMENSIONS[mode], 0):
        if tries(size).nodes:
            return size
        if not failure_counts(tries(size).fail_stats)[mode]:
            break
        size = shrunk(_end_of_stretch(rules, tries, size, mode), DIMENSIONS[mode], 1)
    return None


def _end_of_stretch(rules: Rules, tries: Try, size: AllocSize, mode: str) -> AllocSize:
    """Shrink a size until just before it meets a bound of a policy, or the room of the nearest node that refused it."""
    dimension, fail_stats = DIMENSIONS[mode], tries(size).fail_stats
    refusals = [stats.nearest for stats in fail_stats]
    rooms = [refusal.room for refusal in refusals if refusal.rule in SIZED_RULES and fail_mode(refusal) == mode]
    steps = steps_above(size, dimension, max([0, *rooms, *_bounds_within(rules, size, dimension)]))
    if any(refusal.rule == "n+1" for refusal in refusals):
        steps = _steps_alike(tries, size, dimension, steps)
    return shrunk(size, dimension, steps)


def _steps_alike(tries: Try, size: AllocSize, dimension: Dimension, most: int) -> int:
    """Search for the step at which the N+1 simulation, which names no room, answers otherwise. Mostly there is none."""

    def differs(steps: int) -> bool:
        tried = tries(shrunk(size, dimension, steps))
        return bool(tried.nodes) or failure_counts(tried.fail_stats) != failure_counts(tries(size).fail_stats)

    return bisect_left(range(1, most), True, key=differs) if differs(most) else most


def _bounds_within(rules: Rules, size: AllocSize, dimension: Dimension) -> list[int]:
    specs = (spec for group in rules.groups for sizes in group.policy.ranges for spec in (sizes.least, sizes.most))
    bounds = (getattr(spec, dimension.field) for spec in specs)
    return [bound for bound in bounds if bound <= getattr(size, dimension.field)]
