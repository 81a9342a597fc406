"""Ceilings on what a node group could take. Each holds for every placement, and not only for the allocator's own."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from msgspec import Struct

from htools.kernel.arrays import Floats, Positions
from htools.kernel.columns import Columns, is_dedicated, short_of_reserve, usable_nodes
from htools.kernel.layout import by_domain, domain_count, domains_among, fails_with, positions
from htools.kernel.limits import copies_within, needs_of, policy_checks, primary_copies, times_within
from htools.kernel.mirrors import FAILOVER_NEEDS, mirrored_amounts
from htools.kernel.n1.redundancy import N1Check, ignoring_stranded
from htools.kernel.n1.shortcut import room_after_failovers
from htools.kernel.n1.targets import equipped, pinned_instances, would_be_pinned
from htools.kernel.rows import footprint
from htools.kernel.score import scope_of
from htools.model.cluster import Group
from htools.model.instance import Instance
from htools.model.options import Options
from htools.model.resources import RESERVE
from htools.model.restriction import ROLES
from htools.model.status import needs_reserve

WEIGHT_BITS = 24


class Outage(Struct, frozen=True):
    """For each resource with a hard limit, the room on the rest of a group once one node's DRBD has failed over."""

    nodes: Positions
    by_node: Floats
    # In all, and after the failed node's other instances have had their share.
    spare: Floats


def most_on_nodes(
    columns: Columns,
    group: Group,
    instance: Instance,
    primaries: Sequence[str],
    secondaries: Sequence[str],
    forced: bool,
) -> float:
    """How many such instances the limits of these nodes allow."""
    nodes = positions(columns.layout, primaries)
    slots = primary_copies(columns, instance, nodes, forced)
    for outside_policy in policy_checks(columns, group.policy, instance, nodes):
        slots[outside_policy.broken] = 0
    as_primary = float(slots.sum())
    if instance.node_count == 1:
        return as_primary
    hosts = positions(columns.layout, dict.fromkeys([*primaries, *secondaries]))
    copies = _copies_of_disks(columns, instance, hosts, forced)
    # An instance has two copies, and at most one of them is on the roomiest node.
    on_disks = min(as_primary, float(copies.sum() // 2), float(copies.sum() - copies.max(initial=0)))
    if forced or not on_disks or not needs_reserve(instance):
        return on_disks
    memory = columns.free[columns.rows.memory, hosts]
    # A node that is already short of its reserve is not held to it.
    places = np.where(short_of_reserve(columns)[hosts], np.inf, times_within(RESERVE, instance.memory_mib, memory))
    # No node has more copies than there are instances, which keeps every figure finite.
    own = np.pad(slots, (0, len(hosts) - len(slots)))
    return min(on_disks, _most_beside_reserves(own.clip(max=on_disks), copies.clip(max=on_disks), places))


def _copies_of_disks(columns: Columns, instance: Instance, nodes: Positions, forced: bool) -> Floats:
    now, planned = needs_of(columns.rows, instance, "primary", forced)
    # A secondary's memory is only promised, and to many instances at once.
    on_storage = [need for need in now + planned if need.resource.mirrored]
    return copies_within(on_storage, columns.free[:, nodes], columns.reserved_memory[nodes])


def _most_beside_reserves(slots: Floats, copies: Floats, places: Floats) -> float:
    """A node with `places` in its memory and p primaries mirrors at most `places - p` for each other node.

    There are as many primaries as mirrors, so any weighted mean of the two counts bounds both, even with each node
    doing what is best for that mean. The weight that gives the lowest is found by bisection.
    """
    peers = len(slots) - 1
    # The mirrors are limited by the disks up to some number of primaries, and from there on by the reserve.
    turn = (peers * places - copies) / max(peers - 1, 1)
    primaries = np.array([0 * slots, np.floor(turn), np.ceil(turn), slots]).clip(0, slots)
    mirrors = np.minimum(copies - primaries, peers * (places - primaries))
    low, high, nodes = 0.0, 1.0, np.arange(len(slots))
    for _ in range(WEIGHT_BITS):
        weight = (low + high) / 2
        means = primaries + weight * (mirrors - primaries)
        best = means.argmax(axis=0), nodes
        low, high = (weight, high) if mirrors[best].sum() < primaries[best].sum() else (low, weight)
    return float(np.floor(means[best].sum() + 1e-6))


def most_through(columns: Columns, outages: Sequence[Outage], instance: Instance) -> float:
    """Whichever node fails, every new instance must find room on the others, beside the failed node's own."""
    needs, most = _needed_to_restart(columns, instance), np.inf
    allowed = equipped(columns, instance, np.arange(len(columns.layout.names)))
    for outage in outages if needs.any() else ():
        by_node = np.floor(outage.by_node[needs > 0] / needs[needs > 0, None]).min(axis=0)
        slots = by_node[allowed[outage.nodes]].sum()
        most = min(most, slots, *np.floor(outage.spare[needs > 0] / needs[needs > 0]))
    return float(most)


def pool_of(columns: Columns, group: str, outages: Iterable[Outage], forced: bool) -> list[float]:
    """What is free in each row, summed over nodes, as if an instance could be spread across them."""
    rows, nodes = columns.rows, positions(columns.layout, usable_nodes(columns, group))
    free = np.full(len(columns.free), np.inf)
    limited = rows.hard_rows if forced else list(rows.now.values())
    free[limited] = columns.free[limited][:, nodes].clip(min=0).sum(axis=1)
    free[rows.hard_rows] = np.min([free[rows.hard_rows], *(outage.spare for outage in outages)], axis=0)
    return [float(amount) for amount in free]


def taken_from_pool(columns: Columns, instance: Instance) -> list[float]:
    copies = [footprint(columns.rows, instance, role, False) for role in ROLES[: instance.node_count]]
    return [float(amount) for amount in np.sum(copies, axis=0)]


def supply_of(
    columns: Columns,
    group: Group,
    nodes: Sequence[str],
    instances: Sequence[Instance],
    primaries: Sequence[Sequence[str]],
    forced: bool,
) -> list[float]:
    """Measure what adds up over nodes.

    For each instance, the places on its `primaries`; the places for its disks; those for a restart. Then each row.
    """
    at, rows = positions(columns.layout, nodes), columns.rows
    places = []
    for instance, names in zip(instances, primaries, strict=True):
        slots = primary_copies(columns, instance, hosts := positions(columns.layout, names), forced)
        for outside_policy in policy_checks(columns, group.policy, instance, hosts):
            slots[outside_policy.broken] = 0
        places.append(float(slots.sum()))
    places += (float(_copies_of_disks(columns, instance, at, forced).sum()) for instance in instances)
    free, limited = np.full(len(columns.free), np.inf), rows.hard_rows if forced else list(rows.now.values())
    room = (columns.free - columns.hardware.leeway)[:, at].clip(min=0)
    free[limited] = room[limited].sum(axis=1)
    return [*places, *(_restarts(columns, instance, room[rows.hard_rows]) for instance in instances), *free.tolist()]


def supply_through(columns: Columns, outage: Outage, instances: Sequence[Instance]) -> list[float]:
    """The measures of `supply_of` that an outage limits. The others are infinite."""
    free = np.full(len(columns.free), np.inf)
    free[columns.rows.hard_rows] = outage.spare
    restarts = (_restarts(columns, instance, outage.by_node) for instance in instances)
    return [*[np.inf] * 2 * len(instances), *restarts, *free.tolist()]


def guarded_measures(columns: Columns, sizes: int) -> list[bool]:
    """Which measures of `supply_of` must suffice without any one node."""
    rows = {
        row for row, resource in zip(columns.rows.hard_rows, columns.rows.hard, strict=True) if not resource.mirrored
    }
    return [False] * 2 * sizes + [True] * sizes + [row in rows for row in range(len(columns.free))]


def supply_taken(columns: Columns, instances: Sequence[Instance]) -> list[list[float]]:
    """What each instance takes in the measures of `supply_of`."""
    return [
        [*own.tolist(), *(own * instance.node_count).tolist(), *own.tolist(), *taken_from_pool(columns, instance)]
        for own, instance in zip(np.eye(len(instances)), instances, strict=True)
    ]


def _restarts(columns: Columns, instance: Instance, room: Floats) -> float:
    """How many such instances could start in that room of each resource with a hard limit, by node."""
    needs = _needed_to_restart(columns, instance)
    counted = (needs > 0) & [resource not in columns.hardware.unreported for resource in columns.rows.hard]
    return float(np.floor(room[counted] / needs[counted, None]).min(axis=0, initial=np.inf).sum())


def _needed_to_restart(columns: Columns, instance: Instance) -> Floats:
    displaced = footprint(columns.rows, instance, "primary", False)[columns.rows.displaced]
    needs: Floats = displaced + mirrored_amounts(columns.rows, instance)[FAILOVER_NEEDS]
    return needs


def n1_checks_of(columns: Columns, group: str, options: Options) -> Iterator[N1Check]:
    """The N+1 check, if the group is sure to be held to one, without the stranded instances that it may ignore."""
    if options.check_n1 and not is_dedicated(columns, group):
        n1_check = ignoring_stranded(N1Check(columns, scope_of(columns, group), group))
        yield from [n1_check] * n1_check.active


def outages_under(n1_check: N1Check) -> Iterator[Outage]:
    columns = n1_check.columns
    members = columns.layout.members[n1_check.group]
    hosts = members[columns.hardware.usable[members]]
    domains = domains_among(columns.layout, members).tolist()
    return (_outage(columns, failed, hosts[columns.layout.domain[hosts] != failed]) for failed in domains)


def _outage(columns: Columns, failed: int, others: Positions) -> Outage:
    rows = columns.rows
    room = room_after_failovers(columns, np.array([[failed]]), others[None, :])[:, 0].clip(min=0)
    spare = (room.sum(axis=1) - columns.used[rows.displaced][:, fails_with(columns.layout, failed)].sum(axis=1)).clip(
        min=0
    )
    # A DRBD instance takes disk on the failed node too, and needs none anew.
    return Outage(others, room, np.where([resource.mirrored for resource in rows.hard], np.inf, spare))


def could_ever_hold(columns: Columns, groups: Sequence[str], more: Sequence[Instance], options: Options) -> bool:
    """Whether the groups have room in total for `more` or, with none given, for N+1. If not, no moves would help."""
    rows = columns.rows
    needed = sum(
        (footprint(rows, instance, role, False) for instance in more for role in ROLES[: instance.node_count]),
        np.zeros(len(columns.free)),
    )
    limited = rows.hard_rows if options.ignore_soft_errors or not more else list(rows.now.values())
    room = np.zeros(len(columns.free))
    for group in groups:
        members = columns.layout.members[group]
        usable = members[columns.hardware.usable[members]]
        spare = columns.free[:, usable].sum(axis=1) if not more else columns.free[:, usable].clip(min=0).sum(axis=1)
        is_host = columns.hardware.failover_target & (columns.hardware.capacity[rows.memory] > 0)
        hosts = members[is_host[members]]
        guarded = (
            options.check_n1
            and domain_count(columns.layout, usable) > 1
            and len(hosts)
            and not is_dedicated(columns, group)
        )
        if guarded and not (
            pinned_instances(columns, group) or any(would_be_pinned(columns, group, instance) for instance in more)
        ):
            # Whichever node fails, the others must hold everything.
            sizes = by_domain(columns.layout, np.where(is_host, columns.hardware.capacity[rows.memory], 0))
            spare[rows.memory] = columns.free[rows.memory, hosts].sum() - sizes[columns.layout.domain[hosts]].min()
        room += spare.clip(min=0) if more else spare
    return bool((room >= needed)[limited if more else [rows.memory]].all())
