"""The room on sets of nodes: what is free, how much of a request it could hold at best, and a cluster left empty."""

from collections.abc import Iterator, Sequence

import numpy as np
from pyrsistent import pmap
from toolz import groupby

from htools.kernel.arrays import Floats
from htools.kernel.columns import Columns
from htools.kernel.copies import primary_copies
from htools.kernel.exclusion import exclusion_tags
from htools.kernel.layout import positions
from htools.kernel.limits import primary_needs
from htools.kernel.state import State, state_of
from htools.kernel.usage import ROW, shape_of
from htools.model.cluster import by_name, in_order
from htools.model.instance import Instance
from htools.model.values import replace


def free_vcpus_and_memory(columns: Columns) -> dict[str, tuple[float, int]]:
    """By node, with stopped and forthcoming instances counted. One that is down or out of vCPUs offers nothing."""
    vcpus = columns.free[ROW.vcpus_planned]
    memory = np.minimum(columns.free[ROW.memory], columns.free[ROW.memory_planned]).clip(0)
    on_offer = columns.hardware.usable & (vcpus > 0)
    figures = zip(np.where(on_offer, vcpus, 0).tolist(), (memory * on_offer).astype(int).tolist(), strict=True)
    return dict(zip(columns.layout.names, figures, strict=True))


def emptied(state: State) -> State:
    """The same nodes with no instance on them."""
    used = state.columns.used.astype(int).T.tolist()
    nodes = (
        replace(
            node,
            free_memory_mib=node.free_memory_mib + taken[ROW.memory],
            free_disk_mib=node.free_disk_mib + taken[ROW.disk],
            free_spindles=node.free_spindles + taken[ROW.spindles],
        )
        for node, taken in zip(in_order(state.cluster.nodes), used, strict=True)
    )
    return state_of(replace(state.cluster, nodes=by_name(nodes), instances=pmap()))


def share_that_may_fit(
    columns: Columns, instances: Sequence[Instance], forced: bool, node_sets: Sequence[Sequence[str]]
) -> list[float]:
    """For each set, a bound on the share of `instances` whose primaries it could hold. Below 1, no order fits them."""
    members = positions(columns.layout, (name for names in node_sets for name in names))
    set_of_member = np.repeat(np.arange(len(node_sets)), [len(names) for names in node_sets])
    shares = np.ones(len(node_sets))
    for need, room in _needs_and_rooms(columns, instances, forced):
        on_offer = np.where(columns.hardware.usable, room.clip(0), 0)
        shares = np.minimum(shares, np.bincount(set_of_member, on_offer[members], len(node_sets)) / need)
    bounds: list[float] = shares.tolist()
    return bounds


def _needs_and_rooms(columns: Columns, instances: Sequence[Instance], forced: bool) -> Iterator[tuple[float, Floats]]:
    """What the instances need together, with each node's room for it: places for each kind, then memory and vCPUs."""
    everywhere = np.arange(len(columns.layout.names))
    kinds = groupby(lambda each: (shape_of(each), tuple(exclusion_tags(columns.layout, each))), instances)
    needs = {"memory": 0.0, "vcpus": 0.0}
    for alike in kinds.values():
        yield len(alike), primary_copies(columns, alike[0], everywhere, forced)
        for rule, _, need in primary_needs(alike[0], forced)[1]:
            if rule in needs:
                needs[rule] += need * len(alike)
    rows = {"memory": ROW.memory_planned, "vcpus": ROW.vcpus_planned}
    yield from ((need, columns.free[rows[rule]]) for rule, need in needs.items() if need)
