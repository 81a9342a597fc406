"""How full the nodes are, as plain numbers for a report."""

from collections.abc import Iterable

from msgspec import Struct

from htools.kernel.columns import Columns
from htools.kernel.layout import positions
from htools.kernel.usage import ROW


class Amounts(Struct, frozen=True):
    """`vcpus` is infinite where the policy sets no ratio."""

    memory_mib: int
    disk_mib: int
    vcpus: float


class Gauge(Struct, frozen=True):
    # What instances could take if there were none.
    capacity: Amounts
    free: Amounts
    # The part of the free memory that is kept for DRBD failovers.
    reserve_mib: int


def gauge_of(columns: Columns, nodes: Iterable[str]) -> Gauge:
    """The sum over `nodes`. Memory and vCPUs that stopped and forthcoming instances will need are not free."""
    at = positions(columns.layout, nodes)
    capacity, free = columns.hardware.capacity[:, at].clip(min=0), columns.free[:, at].clip(min=0)
    memory = free[[ROW.memory, ROW.memory_planned]].min(axis=0)
    return Gauge(
        capacity=Amounts(
            int(capacity[ROW.memory].sum()), int(capacity[ROW.disk].sum()), float(capacity[ROW.vcpus].sum())
        ),
        free=Amounts(int(memory.sum()), int(free[ROW.disk_planned].sum()), float(free[ROW.vcpus_planned].sum())),
        reserve_mib=int(columns.reserved_memory[at].clip(max=memory).sum()),
    )
