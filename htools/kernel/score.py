"""Ganeti's cluster score, and how each candidate placement would change it. Lower is better."""

import numpy as np
from msgspec import Struct

from htools.kernel.arrays import Floats, Mask, Positions, frozen
from htools.kernel.columns import Columns, desired_locations, fails_reserve, short_of_reserve
from htools.kernel.layout import location_faults
from htools.kernel.mirrors import STANDBY_MEMORY, mirrored, mirrored_amounts
from htools.kernel.rows import INSTANCES, PRIMARIES, footprint
from htools.kernel.tags import (
    clashes_in_locations,
    clashes_on_nodes,
    exclusion_tags,
    repeats_in_locations,
    repeats_on_nodes,
)
from htools.model.instance import Instance
from htools.model.resources import LOADS, VCPUS
from htools.model.restriction import Role
from htools.model.values import replace

# The last share is that of reserved memory, which is no row.
RESERVED = slice(-1, None)
RESERVED_SPREAD, RESERVED_TOTAL, SHORT_OF_RESERVE = 1.0, 0.25, 1.0
EXCLUSION, LOCATION, LOCATION_EXCLUSION = 2.0, 1.0, 1.0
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
    variances: Floats
    weights: Floats
    # The weighted sum of the standard deviations.
    deviations: float


def scope_of(columns: Columns, group: str | None = None) -> Scope:
    inside = np.full(len(columns.layout.names), group is None)
    if group is not None and group in columns.layout.members:
        inside[columns.layout.members[group]] = True
    counted = inside & columns.hardware.usable
    return Scope(counted, inside ^ counted, max(1, int(np.count_nonzero(counted))))


def baseline_of(columns: Columns, scope: Scope) -> Baseline:
    hardware, balanced = columns.hardware, columns.rows.balanced
    weights = np.array([*columns.rows.weights, RESERVED_SPREAD])
    shares = np.empty((len(weights), len(scope.counted)))
    shares[balanced] = hardware.share_when_empty + hardware.share_per_unit * columns.used[balanced]
    shares[RESERVED] = columns.reserved_memory * hardware.per_memory_mib
    centred = (shares - (shares @ scope.counted / scope.count)[:, None]) * scope.counted
    variances = np.vecdot(centred, centred) / scope.count
    return Baseline(scope, centred, variances, weights, float(weights.dot(np.sqrt(variances))))


def scored_by_size(columns: Columns, measured: bool) -> Columns:
    """Leave the loads out of the score, where each instance counts as 1; or count `measured` ones for each CPU."""
    hardware, row_of = columns.hardware, columns.rows.now
    scale = np.ones(hardware.share_per_unit.shape)
    scale[[row_of[load.name] for load in LOADS]] = hardware.share_per_unit[row_of[VCPUS.name]] * measured
    shares = {name: frozen(getattr(hardware, name) * scale) for name in ("share_per_unit", "share_when_empty")}
    return replace(columns, hardware=replace(hardware, **shares))


def score_terms(columns: Columns, baseline: Baseline) -> dict[str, float]:
    """Give each term of the score, weighted."""
    counted, down = baseline.scope.counted, baseline.scope.down
    balanced = columns.rows.measures[columns.rows.balanced]
    names = [resource.name.replace("-", "_") + "_planned" * planned for resource, planned in balanced] + [
        "reserved_memory"
    ]
    spreads = baseline.weights * np.sqrt(baseline.variances)
    return {f"{name}_spread": spread for name, spread in zip(names, spreads.tolist(), strict=True)} | {
        "reserved_memory_total": RESERVED_TOTAL
        * float((columns.reserved_memory * columns.hardware.per_memory_mib) @ counted),
        "short_of_reserve": SHORT_OF_RESERVE * float(columns.used[INSTANCES] @ (counted & short_of_reserve(columns))),
        "exclusion": EXCLUSION * repeats_on_nodes(columns.holders, counted),
        "location": LOCATION * float(columns.location_faults @ counted),
        "location_exclusion": LOCATION_EXCLUSION * repeats_in_locations(columns.holders, columns.layout, counted),
        "offline_instances": OFFLINE_INSTANCE * float(columns.used[INSTANCES] @ down),
        "offline_primaries": OFFLINE_PRIMARY * float(columns.used[PRIMARIES] @ down),
    }


def terms_over(columns: Columns, scope: Scope) -> dict[str, float]:
    return score_terms(columns, baseline_of(columns, scope))


def score_of(columns: Columns, baseline: Baseline) -> float:
    return sum(score_terms(columns, baseline).values())


class Arrival(Struct, frozen=True):
    """An instance coming to each of some nodes in one role: the part of its effect that no other placement alters.

    If a node's centred share c moves by a, the variance over n nodes grows by c * 2a/n + a²(n - 1)/n².
    """

    nodes: Positions
    taken: Floats
    slope: Floats
    lift: Floats
    offline_penalty: Floats


def arrival_of(columns: Columns, scope: Scope, instance: Instance, role: Role, nodes: Positions) -> Arrival:
    taken = footprints(columns, instance, role, nodes)
    shift = columns.hardware.share_per_unit.take(nodes, 1) * (taken[columns.rows.balanced] * scope.counted[nodes])
    return Arrival(nodes, taken, *slope_and_lift(shift, scope.count), offline_penalty(scope, nodes, taken))


def offline_penalty(scope: Scope, nodes: Positions, taken: Floats) -> Floats:
    penalty: Floats = (OFFLINE_INSTANCE * taken[INSTANCES] + OFFLINE_PRIMARY * taken[PRIMARIES]) * scope.down[nodes]
    return penalty


def score_changes(
    columns: Columns, baseline: Baseline, instance: Instance, primaries: Positions, secondaries: Positions | None
) -> Floats:
    """Compute by how much the score would rise, for each candidate."""
    primary = arrival_of(columns, baseline.scope, instance, "primary", primaries)
    if secondaries is None:
        return changes_on_arrival(columns, baseline, instance, primary, None)
    secondary = arrival_of(columns, baseline.scope, instance, "secondary", secondaries)
    return changes_on_arrival(columns, baseline, instance, primary, secondary)


def changes_on_arrival(
    columns: Columns, baseline: Baseline, instance: Instance, primary: Arrival, secondary: Arrival | None
) -> Floats:
    """Compute `score_changes` from arrivals, which a caller can reuse for many like instances."""
    scope, nodes, rows = baseline.scope, primary.nodes, columns.rows
    variances = baseline.variances[rows.balanced, None, None] + variance_growth(baseline, rows.balanced, primary)
    changes = primary.offline_penalty - baseline.deviations
    changes += exclusion_penalty(columns, scope, instance, nodes)
    if columns.tightest_beyond_reserve <= instance.memory_mib:
        changes += _reserve_penalty(columns, scope, primary, columns.reserved_memory[nodes])
    if secondary is None:
        changes += deviations_of(baseline, rows.balanced, variances) + RESERVED_SPREAD * np.sqrt(baseline.variances[-1])
        return changes + location_penalty(columns, scope, instance, nodes, None)

    both = rows.balanced_by_both
    changes += deviations_of(baseline, rows.balanced_by_primary, variances[rows.balanced_by_primary])
    growth = variance_growth(baseline, both, secondary)
    pairs = changes + secondary.offline_penalty
    step = max(1, BLOCK // secondary.nodes.size) if len(secondary.nodes) == 1 else len(nodes)
    for block in (slice(start, start + step) for start in range(0, len(nodes), step)):
        # Two shares move the mean together, by more than the sum of what each does alone.
        joint = primary.slope[both, block] * (secondary.slope[both] * -0.5)
        joint += variances[both, block]
        joint += growth
        pairs[block] += deviations_of(baseline, both, joint)
        pairs[block] += mirror_terms(columns, baseline, instance, nodes[block], secondary)
        pairs[block] += location_penalty(columns, scope, instance, nodes[block], secondary.nodes)
    return pairs


def footprints(columns: Columns, instance: Instance, role: Role, nodes: Positions) -> Floats:
    """Give what `instance` would add to each row of each node."""
    exclusive = columns.hardware.exclusive_storage[nodes]
    ordinary = footprint(columns.rows, instance, role, False)[:, None, None]
    if not np.count_nonzero(exclusive):
        return ordinary
    return np.where(exclusive, footprint(columns.rows, instance, role, True)[:, None, None], ordinary)


def reserved_after(columns: Columns, instance: Instance, primaries: Positions, secondaries: Positions) -> Floats:
    for_primary = mirrored(columns.mirrors, STANDBY_MEMORY, primaries, secondaries)
    standby = mirrored_amounts(columns.rows, instance)[STANDBY_MEMORY]
    reserved: Floats = np.maximum(columns.reserved_memory[secondaries], for_primary + standby)
    return reserved


def slope_and_lift(shift: Floats, count: int) -> tuple[Floats, Floats]:
    return shift * (2 / count), shift * shift * ((count - 1) / count**2)


def variance_growth(baseline: Baseline, rows: slice, arrival: Arrival) -> Floats:
    return baseline.centred[rows].take(arrival.nodes, 1) * arrival.slope[rows] + arrival.lift[rows]


def deviations_of(baseline: Baseline, rows: slice, variances: Floats) -> Floats:
    """Take the weighted sum of the standard deviations of `rows`."""
    # Rounding can take a variance just below zero.
    deviations = np.sqrt(np.maximum(variances, 0.0))
    # Not a matrix product: in a program that uses the library, BLAS would start threads that cost more than they save.
    weighted: Floats = np.einsum("r,r...->...", baseline.weights[rows], deviations)
    return weighted


def mirror_terms(
    columns: Columns, baseline: Baseline, instance: Instance, primaries: Positions, secondary: Arrival
) -> Floats:
    """Compute the terms of the reserve, which depend on which primary a secondary mirrors."""
    scope, nodes = baseline.scope, secondary.nodes
    reserved = reserved_after(columns, instance, primaries, nodes)
    shift = (reserved - columns.reserved_memory[nodes]) * (columns.hardware.per_memory_mib * scope.counted)[nodes]
    slope, lift = slope_and_lift(shift, scope.count)
    variance = baseline.centred[RESERVED].take(nodes, 1) * slope + lift + baseline.variances[RESERVED]
    terms = deviations_of(baseline, RESERVED, variance) + RESERVED_TOTAL * shift
    if columns.tightest_beyond_reserve <= instance.memory_mib:
        terms += _reserve_penalty(columns, scope, secondary, reserved)
    return terms


def _reserve_penalty(columns: Columns, scope: Scope, arrival: Arrival, reserved: Floats) -> Floats:
    """Compute what a node adds by being short of its reserve, which becomes `reserved`."""
    nodes, taken, memory = arrival.nodes, arrival.taken, columns.rows.memory
    instances, free = columns.used[INSTANCES][nodes], columns.free[memory][nodes]
    before = shortfall_penalty(instances, free, columns.reserved_memory[nodes])
    after = shortfall_penalty(instances + taken[INSTANCES], free - taken[memory], reserved)
    return (after - before) * scope.counted[nodes]


def shortfall_penalty(instances: Floats, free_memory: Floats, reserved: Floats) -> Floats:
    return SHORT_OF_RESERVE * instances * fails_reserve(free_memory, reserved)


def exclusion_penalty(columns: Columns, scope: Scope, instance: Instance, nodes: Positions) -> Floats | float:
    holders, layout = columns.holders, columns.layout
    if not exclusion_tags(layout, instance):
        return 0.0
    clashes = EXCLUSION * clashes_on_nodes(holders, layout, instance, nodes)
    if not instance.forthcoming:
        clashes += LOCATION_EXCLUSION * clashes_in_locations(holders, layout, scope.counted, instance, nodes)
    return clashes * scope.counted[nodes]


def location_penalty(
    columns: Columns, scope: Scope, instance: Instance, primaries: Positions, secondaries: Positions | None
) -> Floats | float:
    desired = desired_locations(columns.layout, instance)
    if instance.forthcoming or not (desired or columns.layout.location_ids):
        return 0.0
    return LOCATION * location_faults(columns.layout, desired, primaries, secondaries) * scope.counted[primaries]
