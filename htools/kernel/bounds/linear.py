"""The limits and N+1 as plain numbers for an integer model: what an instance takes, and what a node has left."""

from collections import Counter
from collections.abc import Iterator, Mapping
from math import ceil, floor, inf
from typing import NamedTuple, TypeAlias

import numpy as np
from msgspec import Struct

from htools.kernel.arrays import Floats
from htools.kernel.columns import Columns
from htools.kernel.layout import can_migrate, has_tag
from htools.kernel.limits import needs_of
from htools.kernel.mirrors import FAILOVER_NEEDS, STANDBY_MEMORY, mirrored_amounts, pairs_of
from htools.kernel.n1.redundancy import N1Check
from htools.kernel.n1.shortcut import failover_fails
from htools.kernel.n1.targets import failover_targets
from htools.kernel.rows import Rows, by_shape, footprint
from htools.kernel.tags import binding_tags
from htools.kernel.trial import PASSED, Trial, passing
from htools.model.instance import Instance
from htools.model.resources import MEMORY, RESERVE
from htools.model.restriction import Role

# The positions of a primary and, for DRBD, a secondary.
Hosts: TypeAlias = tuple[int, ...]
ANY = -1


class Standby(NamedTuple):
    """Beyond its own load in `row`, a secondary keeps free what any one primary has at `entry` of the mirrors."""

    row: int
    entry: int


def hosts_passing(trial: Trial) -> list[Hosts]:
    """List the candidates that are within the limits."""
    return list(zip(*(nodes.ravel().tolist() for _, nodes in passing([trial]).roles), strict=True))


def halves_passing(trial: Trial) -> list[Hosts]:
    """The nodes that are within the limits in each role, with `ANY` for a partner."""
    candidates = trial.candidates
    primaries = candidates.primaries.ravel()[(trial.verdicts == PASSED).any(axis=1)].tolist()
    if candidates.secondaries is None:
        return [(node,) for node in primaries]
    secondaries = candidates.secondaries.ravel()[(trial.verdicts == PASSED).any(axis=0)].tolist()
    return [(node, ANY) for node in primaries] + [(ANY, node) for node in secondaries]


@by_shape
def charges(rows: Rows, instance: Instance, role: Role, exclusive_storage: bool, forced: bool, /) -> dict[int, int]:
    """By row, what it takes of a node against a limit, in the resource's `parts`."""
    taken, (now, planned) = footprint(rows, instance, role, exclusive_storage), needs_of(rows, instance, role, forced)
    amounts = {need.row: round(min(need.amount, taken[need.row]) * need.resource.parts) for need in now + planned}
    return {row: amount for row, amount in amounts.items() if amount}


def charges_on(columns: Columns, instance: Instance, role: Role, node: int, forced: bool) -> dict[int, int]:
    return charges(columns.rows, instance, role, bool(columns.hardware.exclusive_storage[node]), forced)


def room_in(columns: Columns, row: int, node: int) -> float:
    """The most that can be taken: a whole number of `parts`, or infinite."""
    free, (resource, _) = float(columns.free[row, node]), columns.rows.measures[row]
    if free == inf:
        return inf
    return ceil(free) - 1 if resource.keeps_spare else floor(free * resource.parts)


def standbys(rows: Rows, forced: bool, for_failover: bool, rebuilds: bool = False) -> Iterator[Standby]:
    """The failover reserve, and `for_failover` every other resource that a failover takes, or that `rebuilds` do."""
    if not forced:
        yield Standby(rows.now[RESERVE.name], STANDBY_MEMORY)
    for entry, resource in enumerate(rows.hard if for_failover else (), FAILOVER_NEEDS.start):
        if (rebuilds or not resource.mirrored) and (forced or resource is not MEMORY):
            yield Standby(rows.now[resource.name], entry)


def standby_amounts(rows: Rows, instance: Instance) -> Floats:
    """Its `mirrored_amounts`. For one with no secondary, what a failover target would keep in the same way."""
    if instance.template == "drbd":
        return mirrored_amounts(rows, instance)
    bulk = bulk_of(rows, instance)
    return np.array([bulk[rows.hard.index(MEMORY)], 1, *bulk], float)


def kept_for(columns: Columns, standby: Standby, instance: Instance) -> int:
    return int(standby_amounts(columns.rows, instance)[standby.entry])


def kept_on(columns: Columns, standby: Standby, node: int) -> dict[int, int]:
    """What `node` keeps today, by primary."""
    primaries, secondaries, amounts = pairs_of(columns.mirrors)
    here = np.flatnonzero(secondaries == node)
    return dict(zip(primaries[here].tolist(), amounts[standby.entry, here].astype(int).tolist(), strict=True))


# An amount of each resource with a hard limit.
Bulk: TypeAlias = tuple[int, ...]


class FailoverTargets(Struct, frozen=True):
    # Whether some failover is impossible already, so that the group takes nothing.
    broken: bool
    # By node.
    room: Mapping[int, tuple[float, ...]]
    leaving: Mapping[int, Counter[Bulk]]
    # Those of the instances that may go to any failover target.
    displaced: frozenset[Bulk]


@by_shape
def bulk_of(rows: Rows, instance: Instance, /) -> Bulk:
    """What it needs of another node if its primary fails."""
    displaced = footprint(rows, instance, "primary", False)[rows.displaced]
    return tuple((displaced + mirrored_amounts(rows, instance)[FAILOVER_NEEDS]).astype(int).tolist())


def failover_targets_under(n1_check: N1Check, tag: str | None = None) -> FailoverTargets:
    """With a `tag`, only the instances that it confines, and the nodes that have it."""
    columns = n1_check.columns
    rows, layout, members = columns.rows, columns.layout, columns.layout.members[n1_check.group]

    def counts(instance: Instance) -> bool:
        stays_in_group = layout.group_of[layout.position[instance.nodes[-1]]].name == n1_check.group
        return stays_in_group and (tag is None or tag in binding_tags(layout, instance))

    targets = (
        columns.hardware.failover_target if tag is None else columns.hardware.failover_target & has_tag(layout, tag)
    )
    hosted = {node: list(filter(counts, columns.primaries[node])) for node in members.tolist()}
    return FailoverTargets(
        broken=bool(failover_fails(columns)[members].any()),
        room={node: _room_on(columns, node) for node in members[targets[members]].tolist()},
        leaving={
            node: Counter(bulk_of(rows, instance) for instance in instances) for node, instances in hosted.items()
        },
        displaced=frozenset(
            bulk_of(rows, instance) for on in hosted.values() for instance in on if instance.template != "drbd"
        ),
    )


def can_fail_over(columns: Columns, hosts: Hosts) -> bool:
    primary, secondary = map(np.array, hosts)
    return bool(failover_targets(columns, primary, secondary) & can_migrate(columns.layout, primary, secondary))


def _room_on(columns: Columns, node: int) -> tuple[float, ...]:
    rows = columns.rows
    return tuple(
        inf if resource in columns.hardware.unreported else max(0, room_in(columns, row, node))
        for resource, row in zip(rows.hard, rows.hard_rows, strict=True)
    )
