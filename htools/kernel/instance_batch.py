"""Instances that move alike, as arrays, so that a search need not go through them again at each step."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from msgspec import Struct

from htools.kernel.arrays import Floats, Positions
from htools.kernel.columns import Columns
from htools.kernel.layout import positions
from htools.kernel.limits import needs_of
from htools.kernel.mirrors import STANDBY_MEMORY, mirrored_amounts
from htools.kernel.rows import Rows, by_shape, footprint
from htools.model.instance import Instance
from htools.model.resources import RESERVE
from htools.model.values import replace

# Where a move ends, primary first: each role is on the old primary, the old secondary, or a new node.
Ending: TypeAlias = tuple[int, ...]
PRIMARY, SECONDARY, TARGET = range(3)


class InstanceBatch(Struct, frozen=True):
    """Instances run along the last axis but one of each array, which leaves the last for targets."""

    instances: tuple[Instance, ...]
    endings: tuple[Ending, ...]
    # The primaries, and the secondaries. With no secondary, that is the primary again.
    hosts: Positions
    # What a primary takes, without exclusive storage and with it; and what it must find free.
    taken: Floats
    needs: Floats
    standby_memory: Floats
    # For each ending, what a gain of 1 is worth.
    rates: Floats


def instance_batch_of(
    columns: Columns,
    instances: Sequence[Instance],
    endings: Sequence[Ending],
    rates: Sequence[Sequence[float]],
    ignore_soft_errors: bool,
) -> InstanceBatch:
    rows, hosts = columns.rows, _hosts(columns, instances)
    forced = (~columns.hardware.usable[hosts].all(axis=0).ravel() | ignore_soft_errors).tolist()
    taken = [[footprint(rows, each, "primary", exclusive) for each in instances] for exclusive in (False, True)]
    return InstanceBatch(
        instances=tuple(instances),
        endings=tuple(endings),
        hosts=hosts,
        taken=np.array(taken).transpose(0, 2, 1)[..., None].copy(),
        needs=np.array([_needs(rows, *each) for each in zip(instances, forced, strict=True)]).T[..., None].copy(),
        standby_memory=np.array([[mirrored_amounts(rows, each)[STANDBY_MEMORY]] for each in instances]),
        rates=np.array(rates, float).T[..., None],
    )


def part_of(instance_batch: InstanceBatch, chosen: Sequence[int]) -> InstanceBatch:
    arrays = {name: getattr(instance_batch, name).take(chosen, -2) for name in InstanceBatch.__struct_fields__[2:]}
    return replace(instance_batch, instances=tuple(instance_batch.instances[at] for at in chosen), **arrays)


def with_moved(columns: Columns, instance_batch: InstanceBatch, at: int, moved: Instance) -> InstanceBatch:
    hosts = instance_batch.hosts.copy()
    hosts[:, at] = _hosts(columns, [moved])[:, 0]
    return replace(
        instance_batch,
        instances=(*instance_batch.instances[:at], moved, *instance_batch.instances[at + 1 :]),
        hosts=hosts,
    )


def _hosts(columns: Columns, instances: Sequence[Instance]) -> Positions:
    return np.array([positions(columns.layout, (each.nodes[at] for each in instances))[:, None] for at in (0, -1)])


@by_shape
def _needs(rows: Rows, instance: Instance, forced: bool, /) -> Floats:
    """By row. The reserve is left to the score, which punishes a node that falls short of it."""
    needs, (now, planned) = np.full(len(rows.measures), -np.inf), needs_of(rows, instance, "primary", forced)
    for need in now + planned:
        needs[need.row] = -np.inf if need.resource is RESERVE else need.amount
    return needs
