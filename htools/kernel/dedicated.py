"""The score under exclusive storage: how many of the policy's smallest instances a placement shuts out."""

from operator import attrgetter

import numpy as np

from htools.kernel.arrays import Floats, Positions
from htools.kernel.columns import Columns
from htools.kernel.limits import copies_within, needs_of
from htools.kernel.rows import Rows
from htools.kernel.score import footprints, reserved_after
from htools.model.instance import Instance
from htools.model.policy import Policy, Spec
from htools.model.resources import DISK
from htools.model.restriction import Role

# Stands for "any number" when a policy's minimum is zero in everything.
COUNTLESS = 10**9


def lost_allocations(
    columns: Columns, policy: Policy, instance: Instance, primaries: Positions, secondaries: Positions | None
) -> Floats:
    """For each candidate, the allocations lost of each range, largest disk first; then the disk left free."""
    smallest = sorted((allowed.least for allowed in policy.ranges), key=attrgetter("disk_mib"), reverse=True)
    lost = _lost_on(columns, smallest, instance, "primary", primaries, columns.reserved_memory[primaries])
    if secondaries is None:
        return lost
    reserved = reserved_after(columns, instance, primaries, secondaries)
    return lost + _lost_on(columns, smallest, instance, "secondary", secondaries, reserved)


def as_ranks(vectors: Floats) -> Floats:
    """A number for each candidate that sorts as its vector does."""
    ranks = np.zeros(vectors[0].size)
    for part in vectors:
        distinct, place = np.unique(part.ravel(), return_inverse=True)
        ranks = np.unique(ranks * len(distinct) + place, return_inverse=True)[1].astype(float)
    return ranks.reshape(vectors.shape[1:])


def _lost_on(
    columns: Columns, specs: list[Spec], instance: Instance, role: Role, nodes: Positions, reserved: Floats
) -> Floats:
    before = columns.free.take(nodes, 1)
    after = before - footprints(columns, instance, role, nodes)
    rows, was_reserved = columns.rows, columns.reserved_memory[nodes]
    lost = [_copies(rows, spec, before, was_reserved) - _copies(rows, spec, after, reserved) for spec in specs]
    return np.array(np.broadcast_arrays(*lost, after[rows.now[DISK.name]]))


def _copies(rows: Rows, spec: Spec, free: Floats, reserved: Floats) -> Floats:
    """How many instances of `spec` would fit, one after another."""
    probe = Instance("", spec.memory_mib, spec.vcpus, spec.disk_mib, (), "plain", spindle_use=spec.spindles)
    now, planned = needs_of(rows, probe, "primary", False)
    return copies_within(now + planned, free, reserved).clip(max=COUNTLESS)
