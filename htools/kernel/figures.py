"""The columns as plain numbers for reports: each node's figures, sums over nodes, and limits that are exceeded."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import compress
from math import inf, isinf
from typing import TypeAlias

import numpy as np
from msgspec import Struct

from htools.kernel.arrays import Floats
from htools.kernel.columns import Columns, free_when_all_run, short_of_reserve
from htools.kernel.layout import positions
from htools.kernel.rows import INSTANCES, PRIMARIES
from htools.kernel.state import State
from htools.model.cluster import Node
from htools.model.instance import Instance
from htools.model.policy import Policy
from htools.model.refusals import NodeRefusal
from htools.model.resources import DISK, MEMORY, SPINDLE_USE, VCPUS, Resource, asked


class NodeFigures(Struct, frozen=True):
    node: Node
    policy: Policy
    # By the name of the resource; `used` also counts `instances` and `primaries`.
    used: dict[str, float]
    free: dict[str, float]
    # What it keeps free for DRBD failovers.
    reserved_memory_mib: int
    short_of_reserve: bool

    @property
    def missing_memory_mib(self) -> int:
        """What the node should have free, by its instances, but does not report."""
        node = self.node
        return node.total_memory_mib - node.host_memory_mib - int(self.used["memory"]) - node.free_memory_mib

    @property
    def missing_disk_mib(self) -> int:
        return self.node.total_disk_mib - self.node.free_disk_mib - int(self.used["disk"])

    @property
    def available_memory_mib(self) -> int:
        return max(0, int(self.free["memory"]) - self.reserved_memory_mib)

    @property
    def vcpus(self) -> int:
        """The host's own CPUs count too."""
        return int(self.used["vcpus"]) + self.node.host_cpus

    @property
    def most_vcpus(self) -> int:
        """Under a policy that sets no ratio, as many as there are."""
        return self.vcpus + (0 if isinf(self.free["vcpus"]) else int(self.free["vcpus"]))


def node_figures(state: State) -> list[NodeFigures]:
    columns, nodes = state.columns, state.cluster.nodes
    row_of = columns.rows.now | {"instances": INSTANCES, "primaries": PRIMARIES}

    def by_name(amounts: list[float]) -> dict[str, float]:
        return {name: amounts[row] for name, row in row_of.items()}

    rows = zip(
        columns.layout.names,
        columns.layout.group_of,
        columns.used.T.tolist(),
        (columns.free - columns.hardware.leeway).T.tolist(),
        columns.reserved_memory.tolist(),
        short_of_reserve(columns).tolist(),
        strict=True,
    )
    return [
        NodeFigures(nodes[name], group.policy, by_name(used), by_name(free), int(reserved), short)
        for name, group, used, free, reserved, short in rows
    ]


def share(part: float, whole: float) -> float:
    """Of nothing there is no share: an offline node has no totals."""
    return part / whole if whole else 0.0


# By `Resource.column`: memory_mib, disk_mib, vcpus, then those not built in. Only vCPUs have fractions.
Amounts: TypeAlias = Mapping[str, float]
BUILT_IN_COLUMNS = {resource.column: resource for resource in (MEMORY, DISK, VCPUS)}


class Gauge(Struct, frozen=True):
    """How full some nodes are."""

    # What instances could take if there were none.
    capacity: Amounts
    free: Amounts
    # The part of the free memory that is kept for DRBD failovers.
    reserve_mib: int


def gauge_of(columns: Columns, nodes: Iterable[str]) -> Gauge:
    """Sum each resource over `nodes`. What stopped and forthcoming instances will need is not free."""
    at, rows, limits = (
        positions(columns.layout, nodes),
        columns.rows,
        columns.hardware.capacity - columns.hardware.leeway,
    )
    shown = dict(BUILT_IN_COLUMNS)
    for extra in rows.extras:
        if extra.planned and extra.reported and limits[rows.now[extra.name]].max(initial=0) < inf:
            shown.setdefault(extra.column, extra)
    return Gauge(
        capacity={key: _sum(limits[rows.now[resource.name], at].clip(min=0)) for key, resource in shown.items()},
        free={key: _sum(free_when_all_run(columns, resource)[at]) for key, resource in shown.items()},
        reserve_mib=int(columns.reserved_memory[at].clip(max=free_when_all_run(columns, MEMORY)[at]).sum()),
    )


def _sum(amounts: Floats) -> float:
    total = round(float(amounts.sum()), 3)
    return int(total) if total.is_integer() else total


def equipped_for(columns: Columns, instance: Instance) -> frozenset[str]:
    """The nodes that have, free or not, what `instance` asks of each resource that is not built in."""
    enough = np.ones(len(columns.layout.names), bool)
    for resource in columns.rows.extras:
        enough &= columns.hardware.capacity[columns.rows.now[resource.name]] >= (asked(resource, instance) or 0)
    return frozenset(compress(columns.layout.names, enough))


def short_reserves(columns: Columns) -> Iterator[NodeRefusal]:
    """Unlike the N+1 simulation, a reserve also counts the stopped instances that are mirrored on a node."""
    short = short_of_reserve(columns) & columns.hardware.usable & (columns.reserved_memory > 0)
    for at in short.nonzero()[0].tolist():
        need, room = float(columns.reserved_memory[at]), float(columns.free[columns.rows.memory, at])
        leeway = float(columns.hardware.leeway[columns.rows.memory, at])
        yield NodeRefusal(
            MEMORY.name, columns.layout.names[at], "secondary", need, room, unit=MEMORY.unit, leeway=leeway
        )


def over_their_limits(columns: Columns) -> Iterator[NodeRefusal]:
    """`need` is what a node's instances take, and `room` its limit."""
    running = list(_past(columns, MEMORY))
    yield from running
    # An instance starts without asking the allocator, so the memory of a stopped one is given out already.
    listed = {refusal.node for refusal in running}
    yield from (refusal for refusal in _past(columns, MEMORY, planned=True) if refusal.node not in listed)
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
