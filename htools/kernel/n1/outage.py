"""What a node's failure asks: DRBD instances fail over, shared ones move, and local ones are rebuilt."""

import numpy as np

from htools.kernel.arrays import Positions
from htools.kernel.columns import Columns
from htools.kernel.limits import Check, Need, migration_check, needs_of, policy_checks, room_checks
from htools.kernel.trial import Candidates, Trial, trial_of
from htools.model.instance import Instance, is_rebuilt, must_leave


def refuges_of(columns: Columns, failed: int) -> Positions:
    members = columns.layout.members[columns.layout.group_of[failed].name]
    refuges: Positions = members[columns.hardware.refuge[members] & (members != failed)]
    return refuges


def leaving(columns: Columns, failed: int) -> list[Instance]:
    """The primaries of a failed node, in the order in which they look for a new one."""
    return sorted(filter(must_leave, columns.primaries[failed]), key=_turn)


def _turn(instance: Instance) -> tuple[int, int]:
    if is_rebuilt(instance):
        return 2, -instance.memory_mib
    return (0, 0) if instance.template == "drbd" else (1, 0)


def escape_needs(columns: Columns, instance: Instance) -> list[Need]:
    """What it needs of its new primary. This asks about room alone: soft limits yield."""
    needs, _ = needs_of(columns.rows, instance, "primary", True)
    brings_disks = instance.template != "drbd" and columns.hardware.disk_known
    return [need for need in needs if brings_disks or not need.resource.mirrored]


def entry_checks(columns: Columns, instance: Instance, failed: Positions, nodes: Positions) -> list[Check]:
    """What keeps it off a node that has the room. The `failed` nodes are of one group."""
    if is_rebuilt(instance):
        return policy_checks(columns, columns.layout.group_of[failed.item(0)].policy, instance, nodes)
    return [migration_check(columns, failed, nodes)]


def escape_trial(columns: Columns, instance: Instance) -> Trial:
    """Where `instance` could go if its primary failed, and it were the only one to leave."""
    failed = columns.layout.position[instance.nodes[0]]
    if instance.template == "drbd":
        secondary = np.array([columns.layout.position[instance.nodes[1]]])
        nodes = secondary[columns.hardware.refuge[secondary]][:, None]
    else:
        nodes = refuges_of(columns, failed)[:, None]
    checks = entry_checks(columns, instance, np.array([[failed]]), nodes)
    checks += room_checks(columns, "primary", nodes, escape_needs(columns, instance))
    return trial_of(Candidates(nodes, None), checks)
