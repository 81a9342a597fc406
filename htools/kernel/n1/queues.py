"""Queues of instances that leave failed nodes. Each waits only for its own queue, so all queues advance together."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct
from toolz import concat

from htools.kernel.arrays import Floats, Mask, Positions
from htools.kernel.columns import Columns
from htools.kernel.limits import falls_short
from htools.kernel.n1.outage import escape_needs
from htools.kernel.rows import Rows, footprint, shapes_of
from htools.model.instance import Instance
from htools.model.restriction import Role


class Queues(Struct, frozen=True):
    # One queue after another.
    instances: list[Instance]
    lengths: Positions
    # The number of each instance's shape, and one instance for each number.
    shapes: Positions
    samples: list[Instance]
    # By resource with a hard limit, and shape. Minus infinity where the limit does not apply.
    needs: Floats


def queues_of(columns: Columns, waiting: Sequence[Sequence[Instance]]) -> Queues:
    rows, instances = columns.rows, list(concat(waiting))
    shapes, samples = shapes_of(rows, instances)
    asked = [{need.row: need.amount for need in escape_needs(columns, sample)} for sample in samples]
    needs = np.array([[amounts.get(row, -np.inf) for amounts in asked] for row in rows.hard_rows], float)
    return Queues(instances, np.array([len(queue) for queue in waiting]), shapes, samples, needs)


def turns(queues: Queues) -> Iterator[tuple[Positions, Positions]]:
    """At each turn, the queues that are not yet empty, and where in `instances` their heads are."""
    starts = queues.lengths.cumsum() - queues.lengths
    for turn in range(queues.lengths.max()):
        waiting = (queues.lengths > turn).nonzero()[0]
        yield waiting, starts[waiting] + turn


def footprints_by_shape(rows: Rows, queues: Queues, role: Role) -> Floats:
    """By row, shape, and whether the node has exclusive storage."""
    table = [[footprint(rows, sample, role, exclusive) for exclusive in (False, True)] for sample in queues.samples]
    return np.array(table).transpose(2, 0, 1)


def has_room(rows: Rows, free: Floats, needs: Floats) -> Mask:
    """Both have one entry for each resource with a hard limit."""
    short: Mask = np.logical_or.reduce(list(map(falls_short, rows.hard, free, needs)))
    return ~short
