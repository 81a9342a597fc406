"""Each node's figures as Ganeti's tools report them, in plain numbers."""

from math import isinf

from msgspec import Struct

from htools.kernel.columns import short_of_reserve
from htools.kernel.rows import INSTANCES, PRIMARIES
from htools.kernel.state import State
from htools.model.cluster import Node
from htools.model.policy import Policy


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
        columns.free.T.tolist(),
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
