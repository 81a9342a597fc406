"""Which instances leave a failed node, and which nodes may take them. Every part of the N+1 check asks here."""

from collections.abc import Iterable

import numpy as np

from htools.kernel.arrays import Mask, Positions
from htools.kernel.columns import Columns
from htools.kernel.layout import can_migrate, has_tag
from htools.kernel.limits import Check, Need, migration_check, needs_of, policy_checks, room_checks
from htools.kernel.trial import Candidates, Trial, trial_of
from htools.model.instance import Instance, is_rebuilt, must_leave
from htools.model.resources import asked
from htools.model.tags import required_tags


def failover_targets(columns: Columns, failed: Positions, nodes: Positions, required: Iterable[str] = ()) -> Mask:
    """Whether each of `nodes` is up, takes instances, and has those `required` tags that the failed node has."""
    targets: Mask = columns.hardware.failover_target[nodes] & (nodes != failed)
    for tag in required:
        tagged = has_tag(columns.layout, tag)
        targets &= tagged[nodes] | ~tagged[failed]
    return targets


def entry_checks(columns: Columns, instance: Instance, failed: Positions, nodes: Positions) -> list[Check]:
    """What keeps it off a failover target that has the room. The `failed` nodes are of one group."""
    if is_rebuilt(instance):
        return policy_checks(columns, columns.layout.group_of[failed.item(0)].policy, instance, nodes)
    return [migration_check(columns, failed, nodes)]


def may_take(columns: Columns, instance: Instance, failed: Positions, nodes: Positions) -> Mask:
    """Whether each of `nodes` may take `instance` from the `failed` node. The two broadcast."""
    allowed = failover_targets(columns, failed, nodes, required_tags(instance.tags))
    for check in entry_checks(columns, instance, failed, nodes):
        allowed &= ~check.broken
    return allowed


def may_take_any(columns: Columns, failed: Positions, nodes: Positions) -> Mask:
    """Where `may_take` is sure to hold for all the primaries of the `failed` node that have no secondary."""
    exclusive = columns.hardware.exclusive_storage
    allowed: Mask = (
        failover_targets(columns, failed, nodes)
        & can_migrate(columns.layout, failed, nodes)
        # The policy was tried under the failed node's kind of storage.
        & (exclusive[failed] == exclusive[nodes])
        & (columns.misfits[failed] == 0)
    )
    for tag, confined in columns.confinement.displaced.items():
        allowed &= has_tag(columns.layout, tag)[nodes] | (confined[failed] == 0)
    return allowed


def equipped(columns: Columns, instance: Instance, nodes: Positions) -> Mask:
    """Whether each node has the tags and, free or not, the countable resources that `instance` asks for."""
    enough = np.ones(nodes.shape, bool)
    for tag in required_tags(instance.tags):
        enough &= has_tag(columns.layout, tag)[nodes]
    for resource in columns.rows.extras:
        if resource.limit == "hard":
            enough &= columns.hardware.capacity[columns.rows.now[resource.name], nodes] >= (
                asked(resource, instance) or 0
            )
    return enough


def pinned_instances(columns: Columns, group: str) -> list[Instance]:
    """Those whose tags allow their own primary and no other node of the group, up or down."""
    members, confinement = columns.layout.members[group], columns.confinement
    if len(members) < 2 or not (columns.rows.extras or confinement.displaced or confinement.blocked.any()):
        return []
    return [
        instance
        for node in members.tolist()
        for instance in columns.primaries[node]
        if instance.tags and must_leave(instance) and members[equipped(columns, instance, members)].tolist() == [node]
    ]


def would_be_pinned(columns: Columns, group: str, instance: Instance) -> bool:
    """Whether the tags of a new instance allow just one of the group's several failover targets."""
    if not instance.tags or instance.template == "drbd":
        return False
    members = columns.layout.members[group]
    allowed = equipped(columns, instance, members[columns.hardware.failover_target[members]])
    return int(allowed.sum()) == 1 < len(allowed)


def failover_targets_of(columns: Columns, failed: int) -> Positions:
    members = columns.layout.members[columns.layout.group_of[failed].name]
    targets: Positions = members[failover_targets(columns, np.array(failed), members)]
    return targets


def leaving(columns: Columns, failed: int) -> list[Instance]:
    """The primaries of a failed node, in the order in which they look for a new one."""
    return sorted(filter(must_leave, columns.primaries[failed]), key=_departure_order)


def _departure_order(instance: Instance) -> tuple[int, int]:
    if is_rebuilt(instance):
        return 2, -instance.memory_mib
    return (0, 0) if instance.template == "drbd" else (1, 0)


def failover_needs(columns: Columns, instance: Instance) -> list[Need]:
    """What it needs of its new primary. This asks about room alone: soft limits yield."""
    needs, _ = needs_of(columns.rows, instance, "primary", True)
    if instance.template == "drbd":
        return [need for need in needs if not need.resource.mirrored]
    return [need for need in needs if need.resource not in columns.hardware.unreported]


def failover_trial(columns: Columns, instance: Instance) -> Trial:
    """Where `instance` could go if its primary failed, and it were the only one to leave."""
    layout = columns.layout
    failed, *secondary = (layout.position[name] for name in instance.nodes)
    peers = np.array(secondary) if instance.template == "drbd" else layout.members[layout.group_of[failed].name]
    nodes = peers[failover_targets(columns, np.array(failed), peers, required_tags(instance.tags))][:, None]
    checks = entry_checks(columns, instance, np.array([[failed]]), nodes)
    checks += room_checks(columns, "primary", nodes, failover_needs(columns, instance))
    return trial_of(Candidates(nodes, None), checks)
