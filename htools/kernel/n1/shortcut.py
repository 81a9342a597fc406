"""Settling N+1 without the simulation, wherever arithmetic proves the answer."""

import numpy as np

from htools.kernel.arrays import Floats, Mask, Positions
from htools.kernel.columns import Columns
from htools.kernel.layout import by_domain
from htools.kernel.limits import falls_short
from htools.kernel.mirrors import FAILOVER_NEEDS, FAILOVERS, mirrored, pairs_of
from htools.kernel.n1.targets import failover_targets, may_take_any
from htools.kernel.rows import DISPLACED
from htools.kernel.score import BLOCK

FEW_TARGETS = 24


def failover_fails(columns: Columns, among: Positions | None = None) -> Mask:
    """For each failure domain, whether one of its DRBD instances could not fail over.

    No choice is involved, so this is exact. With `among`, it holds for those nodes' domains only.
    """
    fails = by_domain(columns.layout, columns.confinement.blocked) > 0
    fails[columns.layout.domain[failing_pairs(columns, among)[0]]] = True
    return fails


def failing_pairs(columns: Columns, among: Positions | None = None) -> tuple[Positions, Positions]:
    """The primaries and secondaries where the one could not take over from the other, tags apart."""
    primaries, secondaries, amounts = pairs_of(columns.mirrors, among)
    if not len(primaries):
        return primaries, secondaries
    fits = failover_targets(columns, primaries, secondaries)
    for resource, row, needs in zip(columns.rows.hard, columns.rows.hard_rows, amounts[FAILOVER_NEEDS], strict=True):
        if not resource.mirrored:
            short = falls_short(resource, columns.free[row][secondaries], needs)
            fits &= ~short if resource.asks else ~short | (needs == 0)
    failing = ~fits & (amounts[FAILOVERS] > 0)
    return primaries[failing], secondaries[failing]


def unproven(columns: Columns, members: Positions) -> list[int]:
    """The domains of a group whose other instances are not sure to find room once the DRBD ones have failed over."""
    doubtful = members[by_domain(columns.layout, columns.used[DISPLACED])[members] > 0]
    if len(members) > 2 * FEW_TARGETS and len(doubtful):
        # A proof over some of the targets holds for all, and in a large group the roomiest few mostly settle it.
        roomiest = members[columns.free[columns.rows.memory][members].argsort()[-FEW_TARGETS:]]
        doubtful = _not_sure(columns, doubtful, roomiest)
    nodes: list[int] = _not_sure(columns, doubtful, members).tolist()
    return nodes


def _not_sure(columns: Columns, failed: Positions, targets: Positions) -> Positions:
    step = max(1, BLOCK // len(targets))
    blocks = (failed[start : start + step] for start in range(0, len(failed), step))
    left = [block[~_sure_to_fit(columns, block[:, None], targets[None, :])] for block in blocks]
    return np.concatenate(left) if left else failed


def room_on(columns: Columns, targets: Positions) -> Floats:
    """What can be taken of each resource with a hard limit on each target."""
    free = columns.free[columns.rows.hard_rows]
    for row, resource in zip(free, columns.rows.hard, strict=True):
        if resource in columns.hardware.unreported:
            row[:] = np.inf
        elif resource.keeps_spare:
            row[:] = np.ceil(row) - 1
    return free.take(targets, 1)


def room_after_failovers(columns: Columns, failed: Positions, targets: Positions) -> Floats:
    return room_on(columns, targets) - mirrored(columns.mirrors, FAILOVER_NEEDS, failed, targets)


def _sure_to_fit(columns: Columns, failed: Positions, targets: Positions) -> Mask:
    """A greedy fit is stuck only when every target is too full for the next instance, and so for the largest.

    Filling a target that far takes at least `room // largest` instances, and more than `room - largest` of some
    resource. If there are too few instances, or too little load, to do that to every target, no order gets stuck.
    """
    room = room_after_failovers(columns, failed, targets)
    largest = by_domain(columns.layout, columns.largest_displaced, np.maximum).take(failed, 1)
    load = by_domain(columns.layout, columns.used[columns.rows.displaced]).take(failed, 1)
    allowed = may_take_any(columns, failed, targets) & (room >= largest).all(axis=0)
    # A resource that nothing needs cannot fill a target; dividing by almost nothing takes it out of the minimum.
    in_play = load > 0
    copies = np.floor((room + 0.5) / np.maximum(largest, 1e-9)).min(axis=0)
    share = ((room - largest + 1) / np.maximum(load, 1e-9)).min(axis=0)
    too_few = (
        np.where(allowed, copies, 0).sum(axis=1) >= by_domain(columns.layout, columns.used[DISPLACED])[failed[:, 0]]
    )
    too_little = np.where(allowed, share, 0).sum(axis=1) > in_play.sum(axis=0)[:, 0] + 1e-9
    sure: Mask = too_few | too_little
    return sure
