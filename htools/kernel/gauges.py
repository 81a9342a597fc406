"""How full the nodes are, as plain numbers for a report."""

from collections.abc import Iterable

from msgspec import Struct

from htools.kernel.arrays import Floats
from htools.kernel.columns import Columns, free_when_all_run
from htools.kernel.layout import positions
from htools.model.resources import DISK, MEMORY, VCPUS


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
    at, pooled = positions(columns.layout, nodes), (MEMORY, DISK, VCPUS)
    capacity = [columns.hardware.capacity[columns.rows.now[each.name], at].clip(min=0) for each in pooled]
    free = [free_when_all_run(columns, each)[at] for each in pooled]
    return Gauge(_summed(*capacity), _summed(*free), int(columns.reserved_memory[at].clip(max=free[0]).sum()))


def _summed(memory: Floats, disk: Floats, vcpus: Floats) -> Amounts:
    return Amounts(int(memory.sum()), int(disk.sum()), float(vcpus.sum()))
