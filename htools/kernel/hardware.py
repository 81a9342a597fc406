"""The columns that no placement changes: what each node has for instances, and how its use turns into a share."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from msgspec import Struct

from htools.kernel.arrays import Floats, Mask, frozen, inverse
from htools.kernel.rows import Rows
from htools.model.cluster import Node
from htools.model.policy import Policy
from htools.model.resources import Supply, unlimited


class Hardware(Struct, frozen=True):
    # By row; infinite where nothing limits a row.
    capacity: Floats
    # A node's share of a balanced row is `share_when_empty + share_per_unit * used`.
    share_when_empty: Floats
    share_per_unit: Floats
    per_memory_mib: Floats
    # All of a node's memory but the host's own, whatever it reports as free.
    guest_memory_mib: Floats
    exclusive_storage: Mask
    usable: Mask
    # The failover targets. The master starts nothing on a node that is drained.
    failover_target: Mask
    # For a request on shared storage, the master reports no disk on any node.
    disk_known: bool


def hardware_of(rows: Rows, nodes: Sequence[Node], policies: Sequence[Policy], used: Floats) -> Hardware:
    """`policies` has one entry a node. `used` is what the nodes' free figures already leave out."""
    supplies = np.full((len(used), len(nodes), 3), np.inf)
    for row, (resource, planned) in enumerate(rows.measures):
        now, supplier = rows.now[resource.name], resource.planned_supply if planned else resource.supply
        if supplier is unlimited:
            supplies[row] = Supply()
        elif supplier:
            figures = chain.from_iterable(map(supplier, nodes, policies, used[now].tolist()))
            supplies[row] = np.fromiter(figures, float).reshape(-1, 3)
        else:
            supplies[row] = supplies[now]
    limit, size, idle = supplies.transpose(2, 0, 1).copy()
    return Hardware(
        capacity=frozen(limit),
        share_when_empty=frozen(idle[rows.balanced]),
        share_per_unit=frozen(inverse(size[rows.balanced])),
        per_memory_mib=frozen(inverse(size[rows.memory])),
        guest_memory_mib=frozen(np.array([node.total_memory_mib - node.host_memory_mib for node in nodes], float)),
        exclusive_storage=frozen(np.array([node.exclusive_storage for node in nodes], bool)),
        usable=frozen(np.array([node.usable for node in nodes], bool)),
        failover_target=frozen(np.array([node.usable and node.failover_target for node in nodes], bool)),
        disk_known=any(node.total_disk_mib for node in nodes),
    )
