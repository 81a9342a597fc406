"""The limits that nodes are past already, after forced moves or placements by hand."""

from collections.abc import Iterator

from htools.kernel.columns import Columns, short_of_reserve
from htools.model.refusals import NodeRefusal
from htools.model.resources import MEMORY, SPINDLE_USE, VCPUS


def short_reserves(columns: Columns) -> Iterator[NodeRefusal]:
    """Unlike the N+1 simulation, a reserve also counts the stopped instances that are mirrored on a node."""
    short = short_of_reserve(columns) & columns.hardware.usable & (columns.reserved_memory > 0)
    for at in short.nonzero()[0].tolist():
        need, room = float(columns.reserved_memory[at]), float(columns.free[columns.rows.memory, at])
        yield NodeRefusal(MEMORY.name, columns.layout.names[at], "secondary", need, room, unit=MEMORY.unit)


def over_their_limits(columns: Columns) -> Iterator[NodeRefusal]:
    """`need` is what a node's instances take, and `room` its limit. What a node itself reports free is never past."""
    for resource in (VCPUS, SPINDLE_USE, *columns.rows.extras):
        row, names = columns.rows.now[resource.name], columns.layout.names
        used, limit = columns.used[row], columns.hardware.capacity[row]
        for at in ((used > limit.clip(min=0)) & columns.hardware.usable).nonzero()[0].tolist():
            yield NodeRefusal(resource.name, names[at], need=float(used[at]), room=float(limit[at]), unit=resource.unit)
