"""The limits that nodes are past already, after forced moves or placements by hand."""

from collections.abc import Iterator

from htools.kernel.columns import Columns, short_of_reserve
from htools.model.refusals import NodeRefusal
from htools.model.resources import MEMORY, SPINDLE_USE, VCPUS, Resource


def short_reserves(columns: Columns) -> Iterator[NodeRefusal]:
    """Unlike the N+1 simulation, a reserve also counts the stopped instances that are mirrored on a node."""
    short = short_of_reserve(columns) & columns.hardware.usable & (columns.reserved_memory > 0)
    for at in short.nonzero()[0].tolist():
        need, room = float(columns.reserved_memory[at]), float(columns.free[columns.rows.memory, at])
        yield NodeRefusal(MEMORY.name, columns.layout.names[at], "secondary", need, room, unit=MEMORY.unit)


def over_their_limits(columns: Columns) -> Iterator[NodeRefusal]:
    """`need` is what a node's instances take, and `room` its limit."""
    running = list(_past(columns, MEMORY))
    yield from running
    # An instance starts without asking the allocator, so the memory of a stopped one is given out already.
    listed = {each.node for each in running}
    yield from (each for each in _past(columns, MEMORY, planned=True) if each.node not in listed)
    for resource in (VCPUS, SPINDLE_USE, *columns.rows.extras):
        yield from _past(columns, resource)


def _past(columns: Columns, resource: Resource, planned: bool = False) -> Iterator[NodeRefusal]:
    row, names = (columns.rows.planned if planned else columns.rows.now)[resource.name], columns.layout.names
    # The master's figure for free memory leaves out that of stopped instances, which would then count twice.
    used, limit = (
        columns.used[row],
        columns.hardware.guest_memory_mib if resource is MEMORY else columns.hardware.capacity[row],
    )
    for at in ((used > limit.clip(min=0)) & columns.hardware.usable).nonzero()[0].tolist():
        yield NodeRefusal(
            resource.name, names[at], "primary", float(used[at]), float(limit[at]), planned, unit=resource.unit
        )
