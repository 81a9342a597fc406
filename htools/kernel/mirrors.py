"""What each primary has mirrored on each secondary: a sparse table, since most pairs share nothing."""

import numpy as np
from msgspec import Struct

from htools.kernel.arrays import Floats, Positions, frozen
from htools.kernel.usage import must_leave, running_memory, standby_memory
from htools.model.instance import Instance

STANDBY_MEMORY, FAILOVERS, FAILOVER_MEMORY = range(3)


class Mirrors(Struct, frozen=True):
    node_count: int
    # `primary * node_count + secondary`, ascending. The last key is beyond every pair, so a search always lands.
    keys: Positions
    amounts: Floats


def mirrored_amounts(instance: Instance) -> tuple[int, int, int]:
    fails_over = instance.template == "drbd" and must_leave(instance)
    return standby_memory(instance) * (not instance.forthcoming), fails_over, running_memory(instance) * fails_over


def mirrors_of(node_count: int, primaries: Positions, secondaries: Positions, amounts: Floats) -> Mirrors:
    """`amounts` has a column of `mirrored_amounts` for each instance."""
    counted = amounts.any(axis=0)
    pairs = (primaries * node_count + secondaries)[counted]
    keys, slots = np.unique(np.append(pairs, node_count**2), return_inverse=True)
    sums = [np.bincount(slots[:-1], row, len(keys)) for row in amounts[:, counted]]
    return Mirrors(node_count, frozen(keys), frozen(np.array(sums, float)))


def mirrored(mirrors: Mirrors, row: int, primaries: Positions, secondaries: Positions) -> Floats:
    keys = primaries * mirrors.node_count + secondaries
    slots = mirrors.keys.searchsorted(keys)
    found: Floats = mirrors.amounts[row].take(slots) * (mirrors.keys.take(slots) == keys)
    return found


def pairs_of(mirrors: Mirrors) -> tuple[Positions, Positions, Floats]:
    primaries, secondaries = np.divmod(mirrors.keys[:-1], mirrors.node_count)
    return primaries, secondaries, mirrors.amounts[:, :-1]


def reserved_memory(mirrors: Mirrors) -> Floats:
    """What each node keeps free: enough to take over from any one primary."""
    reserved = np.zeros(mirrors.node_count)
    np.maximum.at(reserved, mirrors.keys[:-1] % mirrors.node_count, mirrors.amounts[STANDBY_MEMORY, :-1])
    return frozen(reserved)


def with_change(mirrors: Mirrors, primary: int, secondary: int, change: list[int]) -> Mirrors:
    keys, amounts, key = mirrors.keys, mirrors.amounts, primary * mirrors.node_count + secondary
    start = int(keys.searchsorted(key))
    end = start + int(keys[start] == key)
    total = (amounts[:, start] + change).tolist() if end > start else change
    # A pair that shares nothing has no entry.
    kept = slice(int(any(total)))
    return Mirrors(
        mirrors.node_count,
        frozen(np.concatenate((keys[:start], np.array([key])[kept], keys[end:]))),
        frozen(np.concatenate((amounts[:, :start], np.array(total, float)[:, None][:, kept], amounts[:, end:]), 1)),
    )
