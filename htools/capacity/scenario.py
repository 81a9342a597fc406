"""Several what-ifs at once: first the purchases and the policy, then the loss."""

from msgspec import Struct
from returns.result import Result, Success

from htools.capacity.changes import NodeSpec, add_nodes, with_ratios
from htools.capacity.loss import Aftermath, Ready, lose_nodes, nodes_meant
from htools.model.cluster import Cluster
from htools.model.values import BadInput


class WhatIf(Struct, frozen=True):
    new_nodes: int = 0
    hardware: NodeSpec = NodeSpec()
    lose: tuple[str, ...] = ()
    vcpu_ratio: float | None = None
    spindle_ratio: float | None = None


class WhatIfCluster(Struct, frozen=True):
    what_if: WhatIf
    cluster: Cluster
    aftermath: Aftermath | None


def scenario_of(ready: Ready, cluster: Cluster, what_if: WhatIf) -> Result[WhatIfCluster, BadInput]:
    """The loss takes only nodes that exist today, so new ones are there to receive their instances."""

    def after_loss(changed: Cluster, lost: frozenset[str]) -> WhatIfCluster:
        aftermath = lose_nodes(ready, changed, lost) if lost else None
        return WhatIfCluster(what_if, aftermath.cluster if aftermath else changed, aftermath)

    return Result.do(
        after_loss(changed, lost)
        for lost in nodes_meant(cluster, what_if.lose)
        for grown in (
            add_nodes(cluster, what_if.new_nodes, what_if.hardware) if what_if.new_nodes else Success(cluster)
        )
        for changed in with_ratios(grown, what_if.vcpu_ratio, what_if.spindle_ratio)
    )
