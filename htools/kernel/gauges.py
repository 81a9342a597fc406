"""How full the nodes are, as plain numbers for a report."""

from collections.abc import Iterable, Mapping
from itertools import compress
from math import inf

import numpy as np
from msgspec import Struct

from htools.kernel.arrays import Floats
from htools.kernel.columns import Columns, free_when_all_run
from htools.kernel.layout import positions
from htools.model.instance import Instance
from htools.model.resources import DISK, MEMORY, VCPUS, asked


class Amounts(Struct, frozen=True):
    """`vcpus` is infinite where the policy sets no ratio."""

    memory_mib: int
    disk_mib: int
    vcpus: float
    # Of each resource that is not built in, by name.
    others: Mapping[str, int] = {}


class Gauge(Struct, frozen=True):
    # What instances could take if there were none.
    capacity: Amounts
    free: Amounts
    # The part of the free memory that is kept for DRBD failovers.
    reserve_mib: int


def gauge_of(columns: Columns, nodes: Iterable[str]) -> Gauge:
    """The sum over `nodes`. Memory and vCPUs that stopped and forthcoming instances will need are not free."""
    at, rows = positions(columns.layout, nodes), columns.rows
    largest = columns.hardware.capacity.max(axis=1, initial=0)
    others = [each for each in rows.extras if each.planned and largest[rows.now[each.name]] < inf]
    pooled, names = (MEMORY, DISK, VCPUS, *others), [each.name for each in others]
    capacity = [columns.hardware.capacity[rows.now[each.name], at].clip(min=0) for each in pooled]
    free = [free_when_all_run(columns, each)[at] for each in pooled]
    reserve_mib = int(columns.reserved_memory[at].clip(max=free[0]).sum())
    return Gauge(_summed(names, *capacity), _summed(names, *free), reserve_mib)


def equipped_for(columns: Columns, instance: Instance) -> frozenset[str]:
    """The nodes that have, free or not, what `instance` asks of each resource that is not built in."""
    enough = np.ones(len(columns.layout.names), bool)
    for each in columns.rows.extras:
        enough &= columns.hardware.capacity[columns.rows.now[each.name]] >= (asked(each, instance) or 0)
    return frozenset(compress(columns.layout.names, enough))


def _summed(names: Iterable[str], memory: Floats, disk: Floats, vcpus: Floats, *others: Floats) -> Amounts:
    by_name = {name: int(amounts.sum()) for name, amounts in zip(names, others, strict=True)}
    return Amounts(int(memory.sum()), int(disk.sum()), float(vcpus.sum()), by_name)
