"""The least by which an instance could raise the score in each group, at a cost that grows with nodes, not pairs."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from htools.kernel.arrays import Floats, Mask, Positions, inverse
from htools.kernel.columns import Columns
from htools.kernel.limits import Check, primary_checks, secondary_checks
from htools.kernel.score import (
    RESERVED,
    RESERVED_SPREAD,
    RESERVED_TOTAL,
    Arrival,
    Baseline,
    arrival_of,
    changes_on_arrival,
    deviations_of,
    mirror_terms,
    score_changes,
    variance_growth,
)
from htools.kernel.trial import restricted
from htools.model.instance import Instance
from htools.model.restriction import Restriction
from htools.model.values import replace

LEADERS = 4
# A group with more pairs to score than this keeps a rough floor.
MAX_PAIRS_A_NODE = 8
# Above every score. Infinity would not survive subtraction.
BARRED = 1e30
# A variance below this may be all rounding, which a square root would blow up.
NOISE = 1e-12


def least_changes(
    columns: Columns, baseline: Baseline, instance: Instance, closed: Sequence[Restriction], forced: bool
) -> dict[str, float]:
    """For each group, a floor under the score changes of its candidates."""
    members, scope = columns.layout.members, baseline.scope
    nodes, sizes = (
        np.concatenate(list(members.values()))[:, None],
        np.array([len(in_group) for in_group in members.values()]),
    )
    down, primary = ~columns.hardware.usable[nodes], arrival_of(columns, scope, instance, "primary", nodes)
    no_primary = _barred(down, primary_checks(columns, instance, nodes, forced))
    no_primary |= restricted(columns, closed, "primary", nodes) > 0
    alone = np.where(no_primary, np.inf, changes_on_arrival(columns, baseline, instance, primary, None))
    if instance.node_count == 1:
        return dict(zip(members, np.minimum.reduceat(alone[:, 0], sizes.cumsum() - sizes).tolist(), strict=True))
    if RESERVED_TOTAL * scope.count**0.5 < RESERVED_SPREAD:
        # Among so few nodes a larger reserve can lower the score, and the floor counts on the smallest.
        return dict.fromkeys(members, -np.inf)

    # A secondary has the most room, and the least reserve, if it mirrors nothing yet for the same primary.
    no_pairs = replace(columns.mirrors, keys=columns.mirrors.keys[-1:], amounts=columns.mirrors.amounts[:, -1:])
    unpaired = replace(columns, mirrors=no_pairs)
    secondary = arrival_of(columns, scope, instance, "secondary", nodes)
    no_secondary = _barred(down, secondary_checks(unpaired, instance, nodes, nodes, forced))
    no_secondary |= restricted(columns, closed, "secondary", nodes) > 0
    of_primary, of_secondary = _shared_terms(columns, baseline, primary, secondary, ~no_primary, ~no_secondary)
    of_secondary += mirror_terms(unpaired, baseline, instance, nodes, secondary)

    def exact(primaries: Positions, secondaries: Positions) -> Floats:
        checks = secondary_checks(columns, instance, primaries, secondaries, forced)
        changes = score_changes(columns, baseline, instance, primaries, secondaries)
        return np.where(_barred(primaries == secondaries, checks), np.inf, changes)

    floors = _of_pairs(nodes, sizes, alone + of_primary, np.where(no_secondary, np.inf, of_secondary), exact)
    return dict(zip(members, floors.tolist(), strict=True))


def _of_pairs(
    nodes: Positions, sizes: Positions, first: Floats, second: Floats, exact: Callable[[Positions, Positions], Floats]
) -> Floats:
    """`first` of its primary and `second` of its secondary add up to a floor for a pair, and few pairs' floors are low.

    Each group's leaders set a mark, and then the pairs whose floor is below it are scored.
    """
    groups, starts = np.arange(len(sizes)).repeat(sizes), sizes.cumsum() - sizes
    by_first, by_second = np.lexsort((first[:, 0], groups)), np.lexsort((second[:, 0], groups))
    first, second = first[by_first, 0].clip(max=BARRED), second[by_second, 0].clip(max=BARRED)

    def lowest(partners: Positions) -> Floats:
        """In each group, with each primary paired with so many of the first secondaries."""
        primaries, least = np.arange(len(groups)).repeat(partners), np.full(len(sizes), BARRED)
        if len(primaries):
            secondaries = np.arange(len(primaries)) + (starts[groups] + partners - partners.cumsum())[primaries]
            changes = exact(nodes[by_first[primaries]], nodes[by_second[secondaries]])
            np.minimum.at(least, groups[primaries], changes[:, 0])
        return least

    open_secondaries = np.add.reduceat(second < BARRED, starts)[groups]
    leading = (np.arange(len(groups)) - starts[groups] < LEADERS) & (first < BARRED)
    marks = lowest(leading * open_secondaries.clip(max=LEADERS)) - NOISE
    # Complex numbers sort by their real part first, so that one search serves all groups.
    beaten = (groups + 1j * second).searchsorted(groups + 1j * (marks[groups] - first))
    partners = np.minimum(beaten - starts[groups], open_secondaries) * (first < BARRED)
    rough = first[starts] + second[starts]
    # A rough floor will do for a group that is behind two others even so.
    left_rough = (rough > np.sort(marks)[:2].max()) | (np.add.reduceat(partners, starts) > MAX_PAIRS_A_NODE * sizes)
    return np.where(left_rough, rough, np.minimum(marks, lowest(partners * ~left_rough[groups])))


def _barred(already: Mask, checks: Iterable[Check]) -> Mask:
    barred: Mask = np.logical_or.reduce([already, *(check.broken for check in checks)])
    return barred


def _shared_terms(
    columns: Columns, baseline: Baseline, primary: Arrival, secondary: Arrival, primaries: Mask, secondaries: Mask
) -> tuple[Floats, Floats]:
    """A floor under the deviations that both roles move, as a part for each, less what a primary alone makes of them.

    A square root is never below its chord, and the chord of a sum is a sum.
    """
    both = columns.rows.balanced_by_both
    alone = baseline.variances[both, None, None] + variance_growth(baseline, both, primary)
    first = alone - primary.slope[both] * secondary.slope[both].max(axis=1, keepdims=True) / 2
    second = variance_growth(baseline, both, secondary)
    if not (primaries.any() and secondaries.any()):
        return np.zeros(primaries.shape), np.zeros(primaries.shape)
    firsts, seconds = first.compress(primaries[:, 0], 1), second.compress(secondaries[:, 0], 1)
    low, high = (firsts.min(axis=1) + seconds.min(axis=1))[:, 0], (firsts.max(axis=1) + seconds.max(axis=1))[:, 0]
    low = low * (low > NOISE)
    slope = baseline.weights[both] * inverse(np.sqrt(low) + np.sqrt(high.clip(min=NOISE)))
    constant = baseline.weights[both] @ np.sqrt(low) - slope @ low
    counted = deviations_of(baseline, both, alone) + deviations_of(baseline, RESERVED, baseline.variances[RESERVED])
    return (slope @ first[..., 0])[:, None] + constant - counted, (slope @ second[..., 0])[:, None]
