"""What a node's failure asks: DRBD instances fail over, shared ones move, and local ones are rebuilt."""

import numpy as np

from htools.kernel.arrays import Positions
from htools.kernel.columns import Columns
from htools.kernel.limits import Need, needs_of, room_checks
from htools.kernel.n1.targets import entry_checks, failover_targets
from htools.kernel.trial import Candidates, Trial, trial_of
from htools.model.instance import Instance, is_rebuilt, must_leave
from htools.model.tags import required_tags


def failover_targets_of(columns: Columns, failed: int) -> Positions:
    members = columns.layout.members[columns.layout.group_of[failed].name]
    targets: Positions = members[failover_targets(columns, np.array(failed), members)]
    return targets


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


def escape_trial(columns: Columns, instance: Instance) -> Trial:
    """Where `instance` could go if its primary failed, and it were the only one to leave."""
    layout = columns.layout
    failed, *secondary = (layout.position[name] for name in instance.nodes)
    peers = np.array(secondary) if instance.template == "drbd" else layout.members[layout.group_of[failed].name]
    nodes = peers[failover_targets(columns, np.array(failed), peers, required_tags(instance.tags))][:, None]
    checks = entry_checks(columns, instance, np.array([[failed]]), nodes)
    checks += room_checks(columns, "primary", nodes, escape_needs(columns, instance))
    return trial_of(Candidates(nodes, None), checks)
