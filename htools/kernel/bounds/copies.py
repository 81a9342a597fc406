"""How many like instances the limits would let onto a node, one after another."""

from collections.abc import Iterable
from math import inf

import numpy as np

from htools.kernel.arrays import Floats, Positions
from htools.kernel.columns import Columns
from htools.kernel.limits import Need, beyond_reserve, exclusion_checks, falls_short, needs_of
from htools.model.instance import Instance
from htools.model.resources import RESERVE, Resource


def times_within(resource: Resource, need: float, room: Floats) -> Floats:
    if not 0 < need < inf:
        return np.where(falls_short(resource, room, need), 0.0, inf)
    times: Floats = np.ceil(room / need) - 1 if resource.keeps_spare else np.floor(room / need)
    return times.clip(min=0)


def copies_within(needs: Iterable[Need], free: Floats, reserved: Floats) -> Floats:
    """On nodes with that much `free` in each row, and that much memory `reserved`."""
    copies = np.full(free.shape[1:], inf)
    for resource, row, amount, _ in needs:
        room = beyond_reserve(free[row], reserved, reserved) if resource is RESERVE else free[row]
        copies = np.minimum(copies, times_within(resource, amount, room))
    return copies


def primary_copies(columns: Columns, instance: Instance, nodes: Positions, forced: bool) -> Floats:
    now, planned = needs_of(columns.rows, instance, "primary", forced)
    copies = copies_within(now + planned, columns.free.take(nodes, 1), columns.reserved_memory[nodes])
    for check in [] if forced else exclusion_checks(columns, instance, nodes):
        copies = np.minimum(copies, ~check.broken)
    return copies
