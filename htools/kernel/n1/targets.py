"""Which instances leave a failed node, and which nodes may take them. Every part of the N+1 check asks here.

A node fails with its whole failure domain, for which the domain's first node stands.
"""

from collections.abc import Iterator

import numpy as np

from htools.kernel.arrays import Mask, Positions
from htools.kernel.columns import Columns
from htools.kernel.layout import by_domain, can_migrate, domain_count, fails_with, has_tag
from htools.kernel.limits import Check, Need, migration_check, needs_of, policy_checks, room_checks
from htools.kernel.trial import Candidates, Trial, trial_of
from htools.model.instance import Instance, is_rebuilt, must_leave
from htools.model.resources import asked
from htools.model.tags import required_tags


def failover_targets(columns: Columns, failed: Positions, nodes: Positions) -> Mask:
    """Whether each of `nodes` stays up and takes instances."""
    domain = columns.layout.domain
    targets: Mask = columns.hardware.failover_target[nodes] & (domain[nodes] != domain[failed])
    return targets


def has_required_tags(columns: Columns, instance: Instance, failed: Positions, nodes: Positions) -> Mask:
    """Whether each of `nodes` has those of the required tags that the `failed` node has."""
    enough = np.ones(np.broadcast(failed, nodes).shape, bool)
    for tag in required_tags(instance.tags):
        tagged = has_tag(columns.layout, tag)
        enough &= tagged[nodes] | ~tagged[failed]
    return enough


def entry_checks(columns: Columns, instance: Instance, failed: Positions, nodes: Positions) -> list[Check]:
    """What keeps it off a failover target that has the room. The `failed` nodes are of one group."""
    if is_rebuilt(instance):
        return policy_checks(columns, columns.layout.group_of[failed.item(0)].policy, instance, nodes)
    return [migration_check(columns, failed, nodes)]


def admitted(columns: Columns, instance: Instance, failed: Positions, nodes: Positions) -> Mask:
    """Whether tags and policy let `instance` go from the `failed` node to each of `nodes`. The two broadcast."""
    allowed = has_required_tags(columns, instance, failed, nodes)
    for check in entry_checks(columns, instance, failed, nodes):
        allowed &= ~check.broken
    return allowed


def may_take(columns: Columns, instance: Instance, failed: Positions, nodes: Positions) -> Mask:
    return failover_targets(columns, failed, nodes) & admitted(columns, instance, failed, nodes)


def may_take_any(columns: Columns, failed: Positions, nodes: Positions) -> Mask:
    """Where `may_take` is sure to hold for all the primaries of the `failed` node that have no secondary."""
    layout, exclusive, unsure = columns.layout, columns.hardware.exclusive_storage, columns.misfits
    if layout.shared_domains:
        # The first node speaks only for those that are like it.
        first = layout.domain
        unlike = (exclusive != exclusive[first]) | (layout.migration_row != layout.migration_row[first])
        unsure = by_domain(layout, unsure + unlike)
    allowed: Mask = (
        failover_targets(columns, failed, nodes)
        & can_migrate(layout, failed, nodes)
        # The policy was tried under the failed node's kind of storage.
        & (exclusive[failed] == exclusive[nodes])
        & (unsure[failed] == 0)
    )
    for tag, confined in columns.confinement.displaced.items():
        allowed &= has_tag(layout, tag)[nodes] | (by_domain(layout, confined)[failed] == 0)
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
    """Those whose tags allow their own primary, and no node of the group, up or down, that would outlast it."""
    layout, members, confinement = columns.layout, columns.layout.members[group], columns.confinement
    if not (columns.rows.extras or confinement.displaced or confinement.blocked.any()):
        return []

    def is_pinned(instance: Instance, node: int) -> bool:
        allowed = members[equipped(columns, instance, members)]
        return len(allowed) <= len(fails_with(layout, node)) and node in allowed and domain_count(layout, allowed) == 1

    return [
        instance
        for node in (members.tolist() if domain_count(layout, members) > 1 else ())
        for instance in columns.primaries[node]
        if instance.tags and must_leave(instance) and is_pinned(instance, node)
    ]


def would_be_pinned(columns: Columns, group: str, instance: Instance) -> bool:
    """Whether the tags of a new instance allow the failover targets of just one of the group's several domains."""
    if not instance.tags or instance.template == "drbd":
        return False
    layout, members = columns.layout, columns.layout.members[group]
    targets = members[columns.hardware.failover_target[members]]
    return domain_count(layout, targets[equipped(columns, instance, targets)]) == 1 < domain_count(layout, targets)


def failover_targets_of(columns: Columns, failed: int) -> Positions:
    members = columns.layout.members[columns.layout.group_of[failed].name]
    targets: Positions = members[failover_targets(columns, np.array(failed), members)]
    return targets


def hosted_with(columns: Columns, failed: int) -> Iterator[Instance]:
    """The primaries of a failure domain."""
    return (instance for node in fails_with(columns.layout, failed) for instance in columns.primaries[node])


def leaving(columns: Columns, failed: int) -> list[Instance]:
    """The primaries that must leave a failure domain, in the order in which Ganeti looks for their new nodes."""
    return sorted(filter(must_leave, hosted_with(columns, failed)), key=_departure_order)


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
    source = np.array(failed)
    nodes = peers[failover_targets(columns, source, peers) & has_required_tags(columns, instance, source, peers)][
        :, None
    ]
    checks = entry_checks(columns, instance, np.array([[failed]]), nodes)
    checks += room_checks(columns, "primary", nodes, failover_needs(columns, instance))
    return trial_of(Candidates(nodes, None), checks)
