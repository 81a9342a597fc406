"""What each primary has mirrored on each secondary: a sparse table, since most pairs share nothing.

Primaries that fail together count as one, the first of their domain, except towards a secondary in that domain.
"""

from typing import Any

import numpy as np
from msgspec import Struct

from htools.kernel.arrays import Floats, Positions, frozen
from htools.kernel.layout import Layout
from htools.kernel.rows import Rows, by_shape
from htools.model.instance import Instance, must_leave
from htools.model.resources import taken_now
from htools.model.status import needs_reserve

# The rows of the amounts. The last are what the failovers would take of each resource with a hard limit.
STANDBY_MEMORY, FAILOVERS, FAILOVER_NEEDS = 0, 1, slice(2, None)


class Mirrors(Struct, frozen=True):
    node_count: int
    # The layout's, or None if every node fails alone.
    domain: Positions | None
    # `primary * node_count + secondary`, ascending. The last key is beyond every pair, so a search always lands.
    keys: Positions
    amounts: Floats


@by_shape
def mirrored_amounts(rows: Rows, instance: Instance, /) -> Floats:
    standby = instance.memory_mib * (needs_reserve(instance) and not instance.forthcoming)
    fails_over = instance.template == "drbd" and must_leave(instance)
    needs = (taken_now(resource, instance) * (fails_over and not resource.mirrored) for resource in rows.hard)
    return frozen(np.array([standby, fails_over, *needs], float))


def mirrors_of(layout: Layout, primaries: Positions, secondaries: Positions, amounts: Floats) -> Mirrors:
    """`amounts` has a column of `mirrored_amounts` for each instance."""
    count, counted = len(layout.names), amounts.any(axis=0)
    empty = Mirrors(count, layout.domain if layout.shared_domains else None, np.array([count**2]), amounts[:, :0])
    keys, slots = np.unique(np.append(_keys(empty, primaries, secondaries)[counted], empty.keys), return_inverse=True)
    sums = [np.bincount(slots[:-1], row, len(keys)) for row in amounts[:, counted]]
    return Mirrors(count, empty.domain, frozen(keys), frozen(np.array(sums, float)))


def _keys(mirrors: Mirrors, primaries: Any, secondaries: Any) -> Any:
    """The keys of one pair, or of arrays that broadcast."""
    if (domain := mirrors.domain) is not None:
        primaries = np.where(domain[primaries] == domain[secondaries], primaries, domain[primaries])
    return primaries * mirrors.node_count + secondaries


def mirrored(mirrors: Mirrors, row: int | slice, primaries: Positions, secondaries: Positions) -> Floats:
    keys = _keys(mirrors, primaries, secondaries)
    if isinstance(row, int) and mirrors.node_count**2 < 4 * keys.size:
        # With so many to look up, a full table is quicker than searching.
        return np.asarray(np.bincount(mirrors.keys, mirrors.amounts[row]).take(keys), float)
    slots = mirrors.keys.searchsorted(keys)
    found: Floats = mirrors.amounts[row].take(slots, -1) * (mirrors.keys.take(slots) == keys)
    return found


def pairs_of(mirrors: Mirrors, among: Positions | None = None) -> tuple[Positions, Positions, Floats]:
    """Every pair; or at least those whose primary is `among` some nodes, which are in ascending order."""
    count = mirrors.node_count
    first, last = (0, count - 1) if among is None else (among[0], among[-1])
    span = slice(*mirrors.keys.searchsorted([first * count, (last + 1) * count]))
    primaries, secondaries = np.divmod(mirrors.keys[span], count)
    return primaries, secondaries, mirrors.amounts[:, span]


def reserved_memory(mirrors: Mirrors) -> Floats:
    """What each node keeps free: enough to take over from any one failure domain."""
    reserved = np.zeros(mirrors.node_count)
    np.maximum.at(reserved, mirrors.keys[:-1] % mirrors.node_count, mirrors.amounts[STANDBY_MEMORY, :-1])
    return frozen(reserved)


def reserved_once_grown(reserved: Floats, mirrors: Mirrors, primary: int, secondary: int) -> Floats:
    """`reserved_memory` after one pair has grown, without a pass over all the others."""
    key = _keys(mirrors, primary, secondary)
    slot = mirrors.keys.searchsorted(key)
    if mirrors.keys[slot] != key or mirrors.amounts[STANDBY_MEMORY, slot] <= reserved[secondary]:
        return reserved
    grown = reserved.copy()
    grown[secondary] = mirrors.amounts[STANDBY_MEMORY, slot]
    return frozen(grown)


def next_largest_reserve(mirrors: Mirrors, reserved: Floats) -> Floats:
    """What each node would keep free without the one primary for which it keeps the most."""
    _, hosts, amounts = pairs_of(mirrors)
    is_most = amounts[STANDBY_MEMORY] == reserved[hosts]
    runner_up = np.where(np.bincount(hosts, is_most, len(reserved)) > 1, reserved, 0)
    np.maximum.at(runner_up, hosts[~is_most], amounts[STANDBY_MEMORY, ~is_most])
    return runner_up


def reserved_for_others(mirrors: Mirrors, primaries: Positions, secondaries: Positions) -> Floats:
    """What each secondary would keep free, if it mirrored nothing for that primary."""
    most = reserved_memory(mirrors)
    decides = mirrored(mirrors, STANDBY_MEMORY, primaries, secondaries) == most[secondaries]
    return np.where(decides, next_largest_reserve(mirrors, most)[secondaries], most[secondaries])


def with_change(mirrors: Mirrors, primary: int, secondary: int, change: Floats) -> Mirrors:
    keys, amounts, key = mirrors.keys, mirrors.amounts, _keys(mirrors, primary, secondary)
    start = int(keys.searchsorted(key))
    end = start + int(keys[start] == key)
    total = amounts[:, start] + change if end > start else change
    # A pair that shares nothing has no entry.
    kept = slice(int(total.any()))
    return Mirrors(
        mirrors.node_count,
        mirrors.domain,
        frozen(np.concatenate((keys[:start], np.array([key])[kept], keys[end:]))),
        frozen(np.concatenate((amounts[:, :start], total[:, None][:, kept], amounts[:, end:]), 1)),
    )
