"""The best that each of many instances could gain by each kind of move, in one broadcast.

This only says which moves are worth a closer look, so it may overestimate but never underestimate.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np
from msgspec import Struct
from toolz import groupby

from htools.kernel.arrays import Floats, Mask, Positions
from htools.kernel.columns import Columns, desired_locations, fails_reserve, short_of_reserve
from htools.kernel.layout import location_faults, positions
from htools.kernel.limits import needs_of
from htools.kernel.mirrors import STANDBY_MEMORY, mirrored, mirrored_amounts, next_largest_reserve
from htools.kernel.rows import INSTANCES, Rows, by_shape, footprint
from htools.kernel.score import (
    BLOCK,
    LOCATION,
    OFFLINE_INSTANCE,
    OFFLINE_PRIMARY,
    RESERVED,
    RESERVED_TOTAL,
    SHORT_OF_RESERVE,
    Baseline,
    exclusion_penalty,
    slope_and_lift,
)
from htools.kernel.tags import exclusion_tags, without_holder
from htools.model.instance import Instance
from htools.model.resources import RESERVE
from htools.model.values import replace

# Where a move ends, primary first: each role is on the old primary, the old secondary, or a new node.
Ending: TypeAlias = tuple[int, ...]
PRIMARY, SECONDARY, TARGET = range(3)


class InstanceBatch(Struct, frozen=True):
    """Instances that move alike, as arrays. They run along the last axis but one, which leaves the last for targets."""

    instances: tuple[Instance, ...]
    endings: tuple[Ending, ...]
    # The primaries, and the secondaries. With no secondary, that is the primary again.
    hosts: Positions
    # What a primary takes, without exclusive storage and with it; and what it must find free.
    taken: Floats
    needs: Floats
    standby_memory: Floats
    # For each ending, what a move must gain to be worth anything.
    prices: Floats


def instance_batch_of(
    columns: Columns,
    instances: Sequence[Instance],
    endings: Sequence[Ending],
    prices: Sequence[Sequence[float]],
    ignore_soft_errors: bool,
) -> InstanceBatch:
    rows, hosts = columns.rows, _hosts(columns, instances)
    forced = (~columns.hardware.usable[hosts].all(axis=0).ravel() | ignore_soft_errors).tolist()
    taken = [[footprint(rows, instance, "primary", exclusive) for instance in instances] for exclusive in (False, True)]
    return InstanceBatch(
        instances=tuple(instances),
        endings=tuple(endings),
        hosts=hosts,
        taken=np.array(taken).transpose(0, 2, 1)[..., None].copy(),
        needs=np.array([_needs(rows, *case) for case in zip(instances, forced, strict=True)]).T[..., None].copy(),
        standby_memory=np.array([[mirrored_amounts(rows, instance)[STANDBY_MEMORY]] for instance in instances]),
        prices=np.array(prices, float).T[..., None],
    )


def part_of(instance_batch: InstanceBatch, chosen: Sequence[int]) -> InstanceBatch:
    arrays = {name: getattr(instance_batch, name).take(chosen, -2) for name in InstanceBatch.__struct_fields__[2:]}
    return replace(instance_batch, instances=tuple(instance_batch.instances[at] for at in chosen), **arrays)


def with_moved(columns: Columns, instance_batch: InstanceBatch, at: int, moved: Instance) -> InstanceBatch:
    hosts = instance_batch.hosts.copy()
    hosts[:, at] = _hosts(columns, [moved])[:, 0]
    return replace(
        instance_batch,
        instances=(*instance_batch.instances[:at], moved, *instance_batch.instances[at + 1 :]),
        hosts=hosts,
    )


def _hosts(columns: Columns, instances: Sequence[Instance]) -> Positions:
    return np.array(
        [positions(columns.layout, (instance.nodes[at] for instance in instances))[:, None] for at in (0, -1)]
    )


@by_shape
def _needs(rows: Rows, instance: Instance, forced: bool, /) -> Floats:
    """By row. The reserve is left to the score, which punishes a node that falls short of it."""
    needs, (now, planned) = np.full(len(rows.measures), -np.inf), needs_of(rows, instance, "primary", forced)
    for need in now + planned:
        needs[need.row] = -np.inf if need.resource is RESERVE else need.amount
    return needs


# This and the exact score differ by rounding, most of all where a deviation is near zero.
SLACK = 1e-7

# Nodes, and by how much their shares move.
Shift = tuple[Positions, Floats]


class Movers(NamedTuple):
    """Instances down, and targets across."""

    instance_batch: InstanceBatch
    # By PRIMARY, SECONDARY and TARGET: the nodes, and what a primary takes there.
    places: tuple[Positions, ...]
    taken: list[Floats]


def block_size(instance_batch: InstanceBatch, target_count: int) -> int:
    """How many instances to score at a time, so that their moves stay in the processor's cache."""
    return max(8, 5 * BLOCK // 2 // (target_count * len(instance_batch.endings)))


def most_promising(
    columns: Columns, baseline: Baseline, instance_batch: InstanceBatch, targets: Sequence[str], least_gain: float
) -> Iterator[tuple[float, int, int]]:
    """Best first, what an instance's ending may be worth, with the number of each, wherever it may gain enough."""
    across, step = positions(columns.layout, targets)[None, :], block_size(instance_batch, len(targets))
    everyone = range(len(instance_batch.instances))
    blocks = (
        [part_of(instance_batch, everyone[at : at + step]) for at in everyone[::step]]
        if everyone[step:]
        else [instance_batch]
    )
    changes = (
        [change.min(axis=1) for change in changes_by_ending(columns, baseline, block, across)] for block in blocks
    )
    gains = SLACK - np.hstack(list(changes)) - instance_batch.prices[..., 0]
    endings, instances = (gains >= least_gain).nonzero()
    worths = gains[endings, instances]
    order = np.argsort(-worths, kind="stable")
    return zip(worths[order].tolist(), instances[order].tolist(), endings[order].tolist(), strict=True)


def _movers(columns: Columns, instance_batch: InstanceBatch, targets: Positions) -> Movers:
    places, exclusive, (plain, whole) = (
        (*instance_batch.hosts, targets),
        columns.hardware.exclusive_storage,
        instance_batch.taken,
    )
    taken = [np.where(exclusive[nodes], whole, plain) for nodes in places] if exclusive.any() else [plain] * 3
    return Movers(instance_batch, places, taken)


def changes_by_ending(columns: Columns, baseline: Baseline, batch: InstanceBatch, across: Positions) -> list[Floats]:
    """By how much each move would raise the score, with instances down and targets across. Infinite without room."""
    movers = _movers(columns, batch, across)
    rows, (primaries, secondaries, targets) = columns.rows, movers.places
    start: Ending = (PRIMARY, SECONDARY)[: len(movers.instance_batch.endings[0])]
    scale = columns.hardware.share_per_unit * baseline.scope.counted
    excluded = _exclusion_costs(columns, baseline, movers)
    parts = [_distinct(baseline, scale, movers, part) for part in (rows.balanced_by_primary, rows.balanced_by_both)]

    @cache
    def transfer(of_disks: bool, source: int, target: int) -> Floats:
        part, merged = parts[of_disks]
        off, on = (scale[part].take(movers.places[at], 1) * movers.taken[at][part] for at in (source, target))
        change = _spread_change(merged, slice(None), (movers.places[source], -off), (movers.places[target], on))
        is_own = (targets == primaries) | (targets == secondaries) if target == TARGET else False
        return np.where(_lacks_room(columns, movers, of_disks, target) | is_own, np.inf, change)

    def change(ending: Ending) -> Floats:
        total = _penalties(columns, baseline, movers, excluded, ending) - before
        total = total + _reserve_change(columns, baseline, movers, without, ending)
        if ending[0] != PRIMARY:
            total = total + transfer(False, PRIMARY, ending[0])
        for left in set(start) - set(ending):
            total = total + transfer(True, left, TARGET)
        return np.asarray(total)

    before, without = _penalties(columns, baseline, movers, excluded, start), _reserve_without(columns, movers)
    return [change(ending) for ending in batch.endings]


def _distinct(baseline: Baseline, scale: Floats, movers: Movers, part: slice) -> tuple[list[int], Baseline]:
    """One of each set of rows that are alike, with the weight of all. What is planned is mostly what is there now."""
    taken = movers.instance_batch.taken
    likeness = (baseline.centred, scale, taken[0], taken[1])
    moving = [row for row in range(len(scale))[part] if scale[row].any()]
    alike = groupby(lambda row: tuple(array[row].tobytes() for array in likeness), moving).values()
    firsts, weights = [rows[0] for rows in alike], baseline.weights.tolist()
    merged = np.array([sum(weights[row] for row in rows) for rows in alike])
    return firsts, replace(
        baseline, centred=baseline.centred[firsts], variances=baseline.variances[firsts], weights=merged
    )


def _lacks_room(columns: Columns, movers: Movers, of_disks: bool, place: int) -> Mask:
    """Only the plainest limits, which in a full group rule out most of what would gain."""
    needs, lacks = movers.instance_batch.needs, np.zeros((1, 1), bool)
    for row in (needs.max(axis=(1, 2)) > columns.tightest[: len(needs)]).nonzero()[0].tolist():
        if columns.rows.measures[row][0].mirrored == of_disks:
            lacks = lacks | (needs[row] > columns.free[row][movers.places[place]])
    return lacks


def _spread_change(baseline: Baseline, rows: slice, one: Shift, other: Shift) -> Floats:
    """As the shares of two different nodes each move by so much. The `other` is the larger array."""
    (nodes, shift), (others, by), count = one, other, baseline.scope.count
    variances, centred = baseline.variances[rows, None, None], baseline.centred[rows]
    slope, lift = slope_and_lift(shift, count)
    # The same growth for the other node, less what the two move the mean together, in as few passes as will do.
    after = by * ((count - 1) / count**2) - slope / count
    after += centred.take(others, 1) * (2 / count)
    after *= by
    after += variances + centred.take(nodes, 1) * slope + lift
    # Rounding can take a variance just below zero. For arrays this large, `dot` would wait for other threads.
    np.sqrt(np.maximum(after, 0.0, out=after), out=after)
    change: Floats = np.einsum("r,rit->it", baseline.weights[rows], after)
    return change - float(baseline.weights[rows].dot(np.sqrt(baseline.variances[rows])))


def _exclusion_costs(columns: Columns, baseline: Baseline, movers: Movers) -> Floats | None:
    """For each instance, what its exclusion tags would cost on each node."""
    layout, instances = columns.layout, movers.instance_batch.instances
    if not columns.holders:
        return None
    costs, everywhere = np.zeros((len(instances), len(layout.names))), np.arange(len(layout.names))
    for row, instance in zip(costs, instances, strict=True):
        if exclusion_tags(layout, instance):
            others = replace(columns, holders=without_holder(columns.holders, layout, instance))
            row[:] = exclusion_penalty(others, baseline.scope, instance, everywhere)
    return costs


def _penalties(
    columns: Columns, baseline: Baseline, movers: Movers, excluded: Floats | None, ending: Ending
) -> Floats | float:
    """For offline nodes, exclusion tags and locations."""
    layout, scope, present = columns.layout, baseline.scope, movers.taken[PRIMARY][INSTANCES]
    hosts = [movers.places[at] for at in ending]
    total: Floats | float = 0.0
    if scope.down.any():
        copies = sum(OFFLINE_INSTANCE * scope.down[nodes] for nodes in hosts)
        total = present * (OFFLINE_PRIMARY * scope.down[hosts[0]] + copies)
    if excluded is not None:
        total = total + excluded[np.arange(len(excluded))[:, None], hosts[0]]
    if layout.has_locations:
        primaries, *secondaries = np.broadcast_arrays(*hosts, present)[:-1]
        faults, instances = np.zeros(primaries.shape), movers.instance_batch.instances
        for desired, alike in groupby(lambda at: desired_locations(layout, instances[at]), range(len(present))).items():
            mirrors = secondaries[0][alike] if secondaries else None
            faults[alike] = location_faults(layout, desired, primaries[alike], mirrors)
        total = total + LOCATION * faults * present * scope.counted[primaries]
    return total


def _reserve_without(columns: Columns, movers: Movers) -> Floats:
    """The reserve of each instance's secondary, if it did not have that instance."""
    (primaries, secondaries, _), reserved = movers.places, columns.reserved_memory
    runner_up = next_largest_reserve(columns.mirrors, reserved)
    own, whole = mirrored(columns.mirrors, STANDBY_MEMORY, primaries, secondaries), reserved[secondaries]
    return np.where(own == whole, np.maximum(own - movers.instance_batch.standby_memory, runner_up[secondaries]), whole)


def _reserve_change(
    columns: Columns, baseline: Baseline, movers: Movers, without: Floats, ending: Ending
) -> Floats | float:
    """The terms for the failover reserves, and for the nodes that are short of theirs."""
    places, counted, taken, memory = movers.places, baseline.scope.counted, movers.taken[PRIMARY], columns.rows.memory
    was = [columns.reserved_memory[nodes] for nodes in places]
    reserves = [was[PRIMARY], without, was[TARGET]]
    change: Floats | float = 0.0
    if len(ending) > 1:
        mirror, scale = ending[1], columns.hardware.per_memory_mib * counted
        for_primary = mirrored(columns.mirrors, STANDBY_MEMORY, places[ending[0]], places[mirror])
        reserves[mirror] = np.maximum(reserves[mirror], for_primary + movers.instance_batch.standby_memory)
        changed = (SECONDARY, PRIMARY if mirror == SECONDARY else mirror)
        one, other = ((places[at], ((reserves[at] - was[at]) * scale[places[at]])[None]) for at in changed)
        change = _spread_change(baseline, RESERVED, one, other) + RESERVED_TOTAL * (one[1] + other[1])[0]
    if columns.tightest_beyond_reserve > max(taken[memory].max(), movers.instance_batch.standby_memory.max()):
        return change
    short = short_of_reserve(columns)
    for at in (PRIMARY, SECONDARY, TARGET) if len(ending) > 1 else (PRIMARY, TARGET):
        hosted = columns.used[INSTANCES][places[at]] * counted[places[at]]
        free = columns.free[memory][places[at]] - taken[memory] * ((at == ending[0]) - (at == PRIMARY))
        after = hosted + taken[INSTANCES] * counted[places[at]] * ((at in ending) - (at != TARGET))
        change = change + SHORT_OF_RESERVE * (after * fails_reserve(free, reserves[at]) - hosted * short[places[at]])
    return change
