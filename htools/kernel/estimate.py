"""The best that each of many instances could gain by one move, in one broadcast and with no limit tried.

This only says which instances are worth a closer look, so it may promise too much but never too little.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from msgspec import Struct
from toolz import groupby

from htools.kernel.arrays import Floats, Positions
from htools.kernel.columns import Columns, desired_locations, short_of_reserve
from htools.kernel.exclusion import exclusion_tags, without_holder
from htools.kernel.layout import location_faults, positions
from htools.kernel.mirrors import STANDBY_MEMORY, mirrored, mirrored_amounts, pairs_of
from htools.kernel.rows import INSTANCES, footprint
from htools.kernel.score import (
    BLOCK,
    LOCATION,
    OFFLINE_INSTANCE,
    OFFLINE_PRIMARY,
    RESERVED,
    RESERVED_TOTAL,
    SHORT_OF_RESERVE,
    Baseline,
    deviations_of,
    exclusion_penalty,
    slope_and_lift,
)
from htools.model.instance import Instance
from htools.model.values import replace

# Where a move ends, primary first: each role is on the old primary, the old secondary, or a new node.
Ending = tuple[int, ...]
PRIMARY, SECONDARY, TARGET = range(3)
# Nodes, and by how much their shares move.
Shift = tuple[Positions, Floats]


class Movers(Struct, frozen=True):
    """Instances down, and targets across."""

    instances: Sequence[Instance]
    # By PRIMARY, SECONDARY and TARGET. With no secondary, that is the primary again.
    places: tuple[Positions, Positions, Positions]
    # For each of the places, what a primary takes there.
    taken: list[Floats]


def best_gains(
    columns: Columns,
    baseline: Baseline,
    instances: Sequence[Instance],
    endings: Sequence[Ending],
    targets: Sequence[str],
) -> list[list[float]]:
    """For each of `instances`, which have equally many nodes, the most that the score could fall with each ending."""
    across, step = positions(columns.layout, targets)[None, :], max(1, BLOCK // 2 // len(targets))
    blocks = (_movers(columns, instances[start : start + step], across) for start in range(0, len(instances), step))
    return [gains for block in blocks for gains in _gains(columns, baseline, block, endings).tolist()]


def _movers(columns: Columns, instances: Sequence[Instance], targets: Positions) -> Movers:
    primaries, secondaries = (
        positions(columns.layout, [each.nodes[at] for each in instances])[:, None] for at in (0, -1)
    )
    places, exclusive = (primaries, secondaries, targets), columns.hardware.exclusive_storage

    def taken(storage: bool) -> Floats:
        return np.array([footprint(columns.rows, each, "primary", storage) for each in instances]).T[:, :, None]

    plain = taken(False)
    if not exclusive.any():
        return Movers(instances, places, [plain] * 3)
    whole = taken(True)
    return Movers(instances, places, [np.where(exclusive[nodes], whole, plain) for nodes in places])


def _gains(columns: Columns, baseline: Baseline, movers: Movers, endings: Sequence[Ending]) -> Floats:
    rows, (primaries, secondaries, targets) = columns.rows, movers.places
    paired, excluded = len(movers.instances[0].nodes) > 1, _exclusion_penalties(columns, baseline, movers)
    start: Ending = (PRIMARY, SECONDARY)[: 1 + paired]

    @cache
    def transfer(by_both: bool, source: int, target: int) -> Floats:
        part = rows.balanced_by_both if by_both else rows.balanced_by_primary
        scale = columns.hardware.share_per_unit[part] * baseline.scope.counted
        off, on = (scale.take(movers.places[at], 1) * movers.taken[at][part] for at in (source, target))
        return _spread_change(baseline, part, (movers.places[source], -off), (movers.places[target], on))

    def change(ending: Ending) -> Floats:
        total = _penalties(columns, baseline, movers, excluded, ending) - before
        if ending[0] != PRIMARY:
            total = total + transfer(False, PRIMARY, ending[0])
        for left in set(start) - set(ending):
            total = total + transfer(True, left, TARGET)
        total = total + _reserve_change(columns, baseline, movers, standby, ending)
        is_own = ((targets == primaries) | (targets == secondaries)) & (TARGET in ending)
        least: Floats = np.where(is_own, np.inf, total).min(axis=1)
        return least

    before, standby = _penalties(columns, baseline, movers, excluded, start), _standby(columns, movers)
    return -np.array([change(ending) for ending in endings]).T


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
    return change - deviations_of(baseline, rows, variances)


def _exclusion_penalties(columns: Columns, baseline: Baseline, movers: Movers) -> Floats | None:
    """For each instance, what its exclusion tags would cost on each node."""
    layout = columns.layout
    if not columns.holders:
        return None
    penalties, everywhere = np.zeros((len(movers.instances), len(layout.names))), np.arange(len(layout.names))
    for row, instance in zip(penalties, movers.instances, strict=True):
        if exclusion_tags(layout, instance):
            others = replace(columns, holders=without_holder(columns.holders, layout, instance))
            row[:] = exclusion_penalty(others, baseline.scope, instance, everywhere)
    return penalties


def _penalties(columns: Columns, baseline: Baseline, movers: Movers, excluded: Floats | None, ending: Ending) -> Floats:
    """For offline nodes, exclusion tags and locations."""
    layout, scope, present = columns.layout, baseline.scope, movers.taken[PRIMARY][INSTANCES]
    hosts = [movers.places[at] for at in ending]
    total: Floats = present * (
        OFFLINE_PRIMARY * scope.down[hosts[0]] + sum(OFFLINE_INSTANCE * scope.down[each] for each in hosts)
    )
    if excluded is not None:
        total = total + excluded[np.arange(len(excluded))[:, None], hosts[0]]
    if layout.location_ids or layout.scheme.desired_location:
        primaries, *secondaries = np.broadcast_arrays(*hosts, present)[:-1]
        faults = np.zeros(primaries.shape)
        wishes = groupby(lambda at: desired_locations(layout, movers.instances[at]), range(len(present)))
        for desired, alike in wishes.items():
            faults[alike] = location_faults(
                layout, desired, primaries[alike], secondaries[0][alike] if secondaries else None
            )
        total = total + LOCATION * faults * present * scope.counted[primaries]
    return total


def _standby(columns: Columns, movers: Movers) -> tuple[Floats, Floats]:
    """The memory that is kept for each instance, and its secondary's reserve without it."""
    primaries, secondaries, _ = movers.places
    reserved = columns.reserved_memory
    if len(movers.instances[0].nodes) == 1:
        return np.zeros(primaries.shape), reserved[secondaries]
    kept = np.array([[mirrored_amounts(columns.rows, each)[STANDBY_MEMORY]] for each in movers.instances])
    _, holders, amounts = pairs_of(columns.mirrors)
    is_most = amounts[STANDBY_MEMORY] == reserved[holders]
    runner_up = np.where(np.bincount(holders, is_most, len(reserved)) > 1, reserved, 0)
    np.maximum.at(runner_up, holders[~is_most], amounts[STANDBY_MEMORY, ~is_most])
    own = mirrored(columns.mirrors, STANDBY_MEMORY, primaries, secondaries)
    return kept, np.where(
        own == reserved[secondaries], np.maximum(own - kept, runner_up[secondaries]), reserved[secondaries]
    )


def _reserve_change(
    columns: Columns, baseline: Baseline, movers: Movers, standby: tuple[Floats, Floats], ending: Ending
) -> Floats:
    """The terms for the failover reserves, and for the nodes that are short of theirs."""
    (kept, without), places, counted = standby, movers.places, baseline.scope.counted
    reserves = [columns.reserved_memory[places[PRIMARY]], without, columns.reserved_memory[places[TARGET]]]
    change = np.zeros(kept.shape)
    if len(ending) > 1:
        mirror = ending[1]
        for_primary = mirrored(columns.mirrors, STANDBY_MEMORY, places[ending[0]], places[mirror])
        reserves[mirror] = np.maximum(reserves[mirror], for_primary + kept)
        scale = columns.hardware.per_memory_mib * counted
        changed = (SECONDARY, PRIMARY if mirror == SECONDARY else mirror)
        shifts = [((reserves[at] - columns.reserved_memory[places[at]]) * scale[places[at]])[None] for at in changed]
        change = _spread_change(baseline, RESERVED, *zip((places[at] for at in changed), shifts, strict=True))
        change = change + RESERVED_TOTAL * (shifts[0] + shifts[1])[0]
    short, taken = short_of_reserve(columns) & counted, movers.taken[PRIMARY]
    for at in (PRIMARY, SECONDARY, TARGET) if short.any() else ():
        if at != SECONDARY or len(ending) > 1:
            hosted, memory = columns.used[INSTANCES][places[at]], columns.rows.memory
            free = columns.free[memory][places[at]] - taken[memory] * ((at == ending[0]) - (at == PRIMARY))
            after = (hosted + taken[INSTANCES] * ((at in ending) - (at != TARGET))) * (free <= reserves[at])
            change = change + SHORT_OF_RESERVE * (after * counted[places[at]] - hosted * short[places[at]])
    return change
