"""Floors under what an instance does to the score, at a cost that grows with nodes, not pairs."""

from collections.abc import Callable, Iterable, Iterator, Sequence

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
from htools.kernel.trial import PASSED, Cell, Trial, by_score, restricted
from htools.model.instance import Instance
from htools.model.outcomes import TIE
from htools.model.restriction import Restriction
from htools.model.values import replace

LEADERS = 4
# So many nodes in each role, and those that tie with them, are paired first.
FIRST_PAIRED = 12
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
    members = columns.layout.members
    nodes, sizes = np.concatenate(list(members.values()))[:, None], np.array(list(map(len, members.values())))
    down = ~columns.hardware.usable[nodes]
    no_primary = _barred(down, primary_checks(columns, instance, nodes, forced))
    no_primary |= restricted(columns, closed, "primary", nodes) > 0
    if instance.node_count == 1:
        alone = np.where(no_primary, np.inf, score_changes(columns, baseline, instance, nodes, None))
        return dict(zip(members, np.minimum.reduceat(alone[:, 0], sizes.cumsum() - sizes).tolist(), strict=True))
    if RESERVED_TOTAL * baseline.scope.count**0.5 < RESERVED_SPREAD:
        # Among so few nodes a larger reserve can lower the score, and the floor counts on the smallest.
        return dict.fromkeys(members, -np.inf)
    no_secondary = _barred(down, secondary_checks(_unpaired(columns), instance, nodes, nodes, forced), but="domain")
    no_secondary |= restricted(columns, closed, "secondary", nodes) > 0
    first, second = _floors(columns, baseline, instance, nodes, nodes, ~no_primary, ~no_secondary)

    def exact(primaries: Positions, secondaries: Positions) -> Floats:
        checks = secondary_checks(columns, instance, primaries, secondaries, forced)
        changes = score_changes(columns, baseline, instance, primaries, secondaries)
        return np.where(_barred(primaries == secondaries, checks), np.inf, changes)

    return dict(zip(members, _of_pairs(nodes, sizes, first, second, exact).tolist(), strict=True))


def ranked_pairs(
    columns: Columns, baseline: Baseline, instance: Instance, trial: Trial
) -> Iterator[tuple[Cell, float]]:
    """The cells that passed, as `ranked` orders them, each with its change of score. Those far behind are not scored.

    The nodes with the lowest floors are paired first. A pair is next if it beats the floor of all that are left out.
    """
    (_, primaries), (_, across) = trial.candidates.roles
    waiting = trial.verdicts == PASSED
    open_to = waiting.any(axis=1)[:, None], waiting.any(axis=0)[:, None]
    first, second = (floors[:, 0] for floors in _floors(columns, baseline, instance, primaries, across.T, *open_to))
    reach = [np.partition(floors, FIRST_PAIRED)[FIRST_PAIRED] for floors in (first, second)]
    while True:
        rows, cols = (np.flatnonzero(floors <= most + TIE) for floors, most in zip((first, second), reach, strict=True))
        beyond = (np.delete(floors, paired).min(initial=np.inf) for floors, paired in ((first, rows), (second, cols)))
        left_out = min(next(beyond) + second.min(), first.min() + next(beyond))
        changes = score_changes(columns, baseline, instance, primaries[rows], across[:, cols])
        best = np.inf
        for row, col in by_score(np.where(waiting[rows][:, cols], changes, np.inf)):
            if changes[row, col] + 2 * TIE >= left_out:
                best = changes[row, col]
                break
            waiting[cell := (int(rows[row]), int(cols[col]))] = False
            yield cell, float(changes[row, col])
        if left_out == np.inf:
            return
        # Twice as far as the best pair, so that those after it need few further rounds.
        slack = 2 * (best - first.min() - second.min()) + 4 * TIE
        reach = [max(most, floors.min() + slack) for floors, most in zip((first, second), reach, strict=True)]


def _unpaired(columns: Columns) -> Columns:
    """A secondary has the most room, and the least reserve, if it mirrors nothing yet for the same primary."""
    mirrors = columns.mirrors
    return replace(columns, mirrors=replace(mirrors, keys=mirrors.keys[-1:], amounts=mirrors.amounts[:, -1:]))


def _floors(
    columns: Columns,
    baseline: Baseline,
    instance: Instance,
    primaries: Positions,
    secondaries: Positions,
    open_primaries: Mask,
    open_secondaries: Mask,
) -> tuple[Floats, Floats]:
    """A part for each primary and for each secondary, which add up to a floor for the pair. All run down."""
    primary = arrival_of(columns, baseline.scope, instance, "primary", primaries)
    secondary = arrival_of(columns, baseline.scope, instance, "secondary", secondaries)
    first, second = _shared_terms(columns, baseline, primary, secondary, open_primaries, open_secondaries)
    first += changes_on_arrival(columns, baseline, instance, primary, None)
    second += mirror_terms(_unpaired(columns), baseline, instance, secondaries, secondary)
    return np.where(open_primaries, first, np.inf), np.where(open_secondaries, second, np.inf)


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


def _barred(already: Mask, checks: Iterable[Check], but: str = "") -> Mask:
    barred: Mask = np.logical_or.reduce([already, *(check.broken for check in checks if check.limit != but)])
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
        return np.zeros(primaries.shape), np.zeros(secondaries.shape)
    firsts, seconds = first.compress(primaries[:, 0], 1), second.compress(secondaries[:, 0], 1)
    low, high = (firsts.min(axis=1) + seconds.min(axis=1))[:, 0], (firsts.max(axis=1) + seconds.max(axis=1))[:, 0]
    low = low * (low > NOISE)
    slope = baseline.weights[both] * inverse(np.sqrt(low) + np.sqrt(high.clip(min=NOISE)))
    constant = baseline.weights[both] @ np.sqrt(low) - slope @ low
    counted = deviations_of(baseline, both, alone) + deviations_of(baseline, RESERVED, baseline.variances[RESERVED])
    return (slope @ first[..., 0])[:, None] + constant - counted, (slope @ second[..., 0])[:, None]
