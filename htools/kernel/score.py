"""Ganeti's cluster score, and how each candidate placement would change it. Lower is better."""

import numpy as np
from msgspec import Struct

from htools.kernel.arrays import Floats, Mask, Positions
from htools.kernel.columns import Columns, desired_locations, short_of_reserve
from htools.kernel.exclusion import (
    clashes_in_locations,
    clashes_on_nodes,
    exclusion_tags,
    repeats_in_locations,
    repeats_on_nodes,
)
from htools.kernel.layout import location_faults
from htools.kernel.mirrors import STANDBY_MEMORY, mirrored, mirrored_amounts
from htools.kernel.usage import BALANCED, BALANCED_BY_BOTH, BALANCED_BY_PRIMARY, ROW, Usage, footprint
from htools.model.instance import Instance
from htools.model.restriction import Role

# The weight of each share's standard deviation. The last share, reserved memory, is no row of `Usage`.
SPREADS = {
    **{name: 1.0 if name.endswith("_load") else 0.5 for name in Usage._fields[BALANCED]},
    "reserved_memory": 1.0,
}
SPREAD_WEIGHTS = np.array(list(SPREADS.values()))
RESERVED = slice(len(SPREADS) - 1, None)
RESERVED_TOTAL, SHORT_OF_RESERVE, EXCLUSION, LOCATION, LOCATION_EXCLUSION = 0.25, 1.0, 2.0, 1.0, 1.0
OFFLINE_INSTANCE, OFFLINE_PRIMARY = 4.0, 16.0

# Candidates are scored this many at a time, which keeps the work in the processor's cache.
BLOCK = 16384


class Scope(Struct, frozen=True):
    """The nodes that a score is taken over. The `counted` ones are usable, the others `down`."""

    counted: Mask
    down: Mask
    count: int


class Baseline(Struct, frozen=True):
    """The shares as they stand, less their means; from these a candidate's deviations follow in constant time."""

    scope: Scope
    centred: Floats
    squares: Floats


def scope_of(columns: Columns, group: str | None = None) -> Scope:
    inside = np.full(len(columns.layout.names), group is None)
    if group is not None and group in columns.layout.members:
        inside[columns.layout.members[group]] = True
    counted = inside & columns.hardware.usable
    return Scope(counted, inside ^ counted, max(1, int(np.count_nonzero(counted))))


def baseline_of(columns: Columns, scope: Scope) -> Baseline:
    hardware = columns.hardware
    shares = np.empty((len(SPREADS), len(scope.counted)))
    shares[BALANCED] = hardware.share_when_empty + hardware.share_per_unit * columns.used[BALANCED]
    shares[RESERVED] = columns.reserved_memory * hardware.per_memory_mib
    centred = (shares - (shares @ scope.counted / scope.count)[:, None]) * scope.counted
    return Baseline(scope, centred, (centred * centred).sum(axis=1))


def score_terms(columns: Columns, baseline: Baseline) -> dict[str, float]:
    """Each term of the score, weighted."""
    counted, down = baseline.scope.counted, baseline.scope.down
    spreads = SPREAD_WEIGHTS * np.sqrt(baseline.squares / baseline.scope.count)
    return {f"{name}_spread": spread for name, spread in zip(SPREADS, spreads.tolist(), strict=True)} | {
        "reserved_memory_total": RESERVED_TOTAL
        * float((columns.reserved_memory * columns.hardware.per_memory_mib) @ counted),
        "short_of_reserve": SHORT_OF_RESERVE
        * float(columns.used[ROW.instances] @ (counted & short_of_reserve(columns))),
        "exclusion": EXCLUSION * repeats_on_nodes(columns.holders, counted),
        "location": LOCATION * float(columns.location_faults @ counted),
        "location_exclusion": LOCATION_EXCLUSION * repeats_in_locations(columns.holders, columns.layout, counted),
        "offline_instances": OFFLINE_INSTANCE * float(columns.used[ROW.instances] @ down),
        "offline_primaries": OFFLINE_PRIMARY * float(columns.used[ROW.primaries] @ down),
    }


def score_changes(
    columns: Columns, baseline: Baseline, instance: Instance, primaries: Positions, secondaries: Positions | None
) -> Floats:
    """By how much the score would rise, for each candidate."""
    taken = footprints(columns, instance, "primary", primaries)
    shift = _shift(columns, baseline, primaries, taken)
    changes = _primary_penalties(columns, baseline.scope, instance, primaries, taken)
    if secondaries is None:
        faults = _location_penalty(columns, baseline.scope, instance, primaries, None)
        return changes + faults + _spread_change(baseline, BALANCED, (primaries, shift))

    changes = changes + _spread_change(baseline, BALANCED_BY_PRIMARY, (primaries, shift[BALANCED_BY_PRIMARY]))
    step = max(1, BLOCK // secondaries.size)
    blocks = [
        _pair_changes(columns, baseline, instance, primaries[rows], shift[BALANCED_BY_BOTH, rows], secondaries)
        for rows in (slice(start, start + step) for start in range(0, len(primaries), step))
    ]
    return changes + np.concatenate(blocks)


def footprints(columns: Columns, instance: Instance, role: Role, nodes: Positions) -> Floats:
    """The rows of `Usage` that `instance` would add to each node."""
    exclusive = columns.hardware.exclusive_storage[nodes]
    ordinary = np.array(footprint(instance, role, False), float)[:, None, None]
    if not np.count_nonzero(exclusive):
        return ordinary
    return np.where(exclusive, np.array(footprint(instance, role, True), float)[:, None, None], ordinary)


def reserved_after(columns: Columns, instance: Instance, primaries: Positions, secondaries: Positions) -> Floats:
    for_primary = mirrored(columns.mirrors, STANDBY_MEMORY, primaries, secondaries)
    return np.maximum(columns.reserved_memory[secondaries], for_primary + mirrored_amounts(instance)[STANDBY_MEMORY])


def _shift(columns: Columns, baseline: Baseline, nodes: Positions, taken: Floats) -> Floats:
    """How far each balanced share of each node would move."""
    return columns.hardware.share_per_unit.take(nodes, 1) * (taken[BALANCED] * baseline.scope.counted[nodes])


def _spread_change(baseline: Baseline, rows: slice, *shifts: tuple[Positions, Floats]) -> Floats:
    """The change in the weighted deviations of `rows`, as the shares of one node or two move."""
    count = baseline.scope.count
    before = baseline.squares[rows, None, None] / count
    variance, drift = before, 0.0
    for nodes, shift in shifts:
        variance = variance + shift * (2 * baseline.centred[rows].take(nodes, 1) + shift) / count
        drift = drift + shift / count  # type: ignore[assignment]
    # Rounding can take a variance just below zero.
    change = np.sqrt(np.maximum(variance - drift * drift, 0)) - np.sqrt(before)
    weighted: Floats = (SPREAD_WEIGHTS[rows] @ change.reshape(len(change), -1)).reshape(change.shape[1:])
    return weighted


def _pair_changes(
    columns: Columns,
    baseline: Baseline,
    instance: Instance,
    primaries: Positions,
    primary_shift: Floats,
    secondaries: Positions,
) -> Floats:
    scope = baseline.scope
    taken = footprints(columns, instance, "secondary", secondaries)
    shift = _shift(columns, baseline, secondaries, taken)[BALANCED_BY_BOTH]
    reserved = reserved_after(columns, instance, primaries, secondaries)
    per_mib = columns.hardware.per_memory_mib[secondaries] * scope.counted[secondaries]
    reserved_shift = (reserved - columns.reserved_memory[secondaries]) * per_mib
    return (
        _spread_change(baseline, BALANCED_BY_BOTH, (primaries, primary_shift), (secondaries, shift))
        + _spread_change(baseline, RESERVED, (secondaries, reserved_shift[None]))
        + RESERVED_TOTAL * reserved_shift
        + _node_penalties(columns, scope, secondaries, taken, reserved)
        + _location_penalty(columns, scope, instance, primaries, secondaries)
    )


def _primary_penalties(columns: Columns, scope: Scope, instance: Instance, nodes: Positions, taken: Floats) -> Floats:
    penalties = _node_penalties(columns, scope, nodes, taken, columns.reserved_memory[nodes])
    if not exclusion_tags(columns.layout, instance):
        return penalties
    clashes = EXCLUSION * clashes_on_nodes(columns.holders, columns.layout, instance, nodes)
    if not instance.forthcoming:
        clashes += LOCATION_EXCLUSION * clashes_in_locations(
            columns.holders, columns.layout, scope.counted, instance, nodes
        )
    return penalties + clashes * scope.counted[nodes]


def _node_penalties(columns: Columns, scope: Scope, nodes: Positions, taken: Floats, reserved: Floats) -> Floats:
    """What a node adds by being short of its reserve, which becomes `reserved`, or by being down."""
    instances = columns.used[ROW.instances][nodes]
    short_before = instances * short_of_reserve(columns)[nodes]
    is_short = columns.free[ROW.memory][nodes] - taken[ROW.memory] <= reserved
    short = ((instances + taken[ROW.instances]) * is_short - short_before) * (SHORT_OF_RESERVE * scope.counted[nodes])
    offline = OFFLINE_INSTANCE * taken[ROW.instances] + OFFLINE_PRIMARY * taken[ROW.primaries]
    penalties: Floats = short + offline * scope.down[nodes]
    return penalties


def _location_penalty(
    columns: Columns, scope: Scope, instance: Instance, primaries: Positions, secondaries: Positions | None
) -> Floats | float:
    desired = desired_locations(columns.layout, instance)
    if instance.forthcoming or not (desired or columns.layout.location_ids):
        return 0.0
    return LOCATION * location_faults(columns.layout, desired, primaries, secondaries) * scope.counted[primaries]
