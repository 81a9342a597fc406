"""The table of resources as the rows of a matrix: what an instance takes in each row, and what each node has."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partial, wraps
from itertools import chain
from operator import attrgetter
from typing import Any, TypeVar, cast

import numpy as np
from msgspec import Struct

from htools.kernel.arrays import Floats, Mask, Positions, frozen, inverse
from htools.model.cluster import Node
from htools.model.instance import Instance, is_displaced
from htools.model.policy import Policy
from htools.model.resources import (
    BUILT_IN,
    DISK,
    MEMORY,
    SPINDLES,
    Resource,
    Supply,
    guest_memory_mib,
    supply_by_figures,
    taken_now,
    unlimited,
)
from htools.model.restriction import Role

# The last rows only count instances.
INSTANCES, PRIMARIES, DISPLACED = -3, -2, -1

_sizes = attrgetter(*(set(Instance.__struct_fields__) - {"name", "nodes", "tags", "networks", "order"}))


class Rows(Struct, frozen=True, dict=True):
    # Those that are not built in.
    extras: tuple[Resource, ...]
    # Each row's resource, and whether it counts what is planned. Those that the score balances come first.
    measures: tuple[tuple[Resource, bool], ...]
    balanced: slice
    balanced_by_both: slice
    balanced_by_primary: slice
    weights: tuple[float, ...]
    now: dict[str, int]
    planned: dict[str, int]
    memory: int
    # The resources with a hard limit, their rows, and the rows of what the displaced instances take of them.
    hard: tuple[Resource, ...]
    hard_rows: list[int]
    displaced: slice

    @cached_property
    def known(self) -> dict[Hashable, Any]:
        """The cache of `by_shape`."""
        return {}

    @cached_property
    def table(self) -> dict[str, Resource]:
        """Every resource by name, in the order in which the limits are checked."""
        return {resource.name: resource for resource in BUILT_IN + self.extras}

    def shape_of(self, instance: Instance) -> Hashable:
        """Instances of one shape take the same of every node, and fare alike under a policy."""
        sizes: Hashable = _sizes(instance)
        return (sizes, *(resource.takes(instance, False) for resource in self.extras)) if self.extras else sizes


def rows_of(extras: tuple[Resource, ...]) -> Rows:
    table = BUILT_IN + extras
    ordered = sorted(table, key=lambda resource: (not resource.weight, not resource.mirrored))
    measures = tuple((resource, planned) for resource in ordered for planned in (False, True)[: 1 + resource.planned])
    balanced = [resource.mirrored for resource, _ in measures if resource.weight]
    now = {resource.name: row for row, (resource, planned) in enumerate(measures) if not planned}
    hard = tuple(resource for resource in table if resource.limit == "hard")
    return Rows(
        extras=extras,
        measures=measures,
        balanced=slice(len(balanced)),
        balanced_by_both=slice(sum(balanced)),
        balanced_by_primary=slice(sum(balanced), len(balanced)),
        weights=tuple(resource.weight for resource, _ in measures if resource.weight),
        now=now,
        planned={resource.name: row for row, (resource, planned) in enumerate(measures) if planned},
        memory=now[MEMORY.name],
        hard=hard,
        hard_rows=[now[resource.name] for resource in hard],
        displaced=slice(len(measures), INSTANCES),
    )


def shapes_of(rows: Rows, instances: Sequence[Instance]) -> tuple[Positions, list[Instance]]:
    """A number for each instance's shape, and one instance for each number."""
    first_of: dict[object, int] = {}
    shapes = map(rows.shape_of if rows.extras else _sizes, instances)
    firsts = list(map(first_of.setdefault, shapes, range(len(instances))))
    return np.searchsorted(list(first_of.values()), firsts), [instances[first] for first in first_of.values()]


OfShape = TypeVar("OfShape", bound=Callable[..., object])


def by_shape(function: OfShape) -> OfShape:
    """Cache a function of the rows and an instance by the instance's shape, of which there are few."""

    @wraps(function)
    def cached(rows: Rows, instance: Instance, *others: Hashable) -> object:
        key = function, rows.shape_of(instance), others
        found = rows.known.get(key)
        return rows.known.setdefault(key, function(rows, instance, *others)) if found is None else found

    return cast(OfShape, cached)


@by_shape
def footprint(rows: Rows, instance: Instance, role: Role, exclusive_storage: bool, /) -> Floats:
    """What `instance` adds to each row of a node."""
    primary, present = role == "primary", not instance.forthcoming
    displaced = primary and is_displaced(instance)
    amounts = [
        (resource.takes(instance, exclusive_storage) if planned else taken_now(resource, instance, exclusive_storage))
        if primary or resource.mirrored
        else 0
        for resource, planned in rows.measures
    ]
    amounts += [amounts[row] * displaced for row in rows.hard_rows]
    return frozen(np.array([*amounts, present, present and primary, displaced], float))


class Hardware(Struct, frozen=True):
    """The columns that no placement changes."""

    # By row; infinite where nothing limits a row.
    capacity: Floats
    # The part of it that is not there: on a node that allows an exact fit, the MiB that the limits keep spare.
    leeway: Floats
    # A node's share of a balanced row is `share_when_empty + share_per_unit * used`.
    share_when_empty: Floats
    share_per_unit: Floats
    per_memory_mib: Floats
    # All of a node's memory but the host's own, times the memory ratio, whatever it reports as free.
    guest_memory_mib: Floats
    exclusive_storage: Mask
    usable: Mask
    # The failover targets. The master starts nothing on a node that is drained.
    failover_target: Mask
    # The resources whose figures are missing: for a request on shared storage, the master reports no disk at all.
    unreported: tuple[Resource, ...]


def hardware_of(rows: Rows, nodes: Sequence[Node], policies: Sequence[Policy], used: Floats) -> Hardware:
    """Work out what the nodes have, with a policy for each. `used` is what their free figures already leave out."""
    supplies = np.full((len(used), len(nodes), 3), np.inf)
    for row, (resource, planned) in enumerate(rows.measures):
        now = rows.now[resource.name]
        supplier = resource.planned_supply if planned else resource.supply or partial(supply_by_figures, resource)
        if supplier is unlimited:
            supplies[row] = Supply()
        elif supplier:
            figures = chain.from_iterable(map(supplier, nodes, policies, used[now].tolist()))
            supplies[row] = np.fromiter(figures, float).reshape(-1, 3)
        else:
            supplies[row] = supplies[now]
    limit, size, idle = supplies.transpose(2, 0, 1).copy()
    leeway, measured = np.zeros_like(limit), [resource.keeps_spare for resource, _ in rows.measures]
    leeway[: len(measured)] = np.outer(measured, [node.exact_fit for node in nodes])
    return Hardware(
        capacity=frozen(limit + leeway),
        leeway=frozen(leeway),
        share_when_empty=frozen(idle[rows.balanced]),
        share_per_unit=frozen(inverse(size[rows.balanced])),
        per_memory_mib=frozen(inverse(size[rows.memory])),
        guest_memory_mib=frozen(np.fromiter(map(guest_memory_mib, nodes, policies), float, len(nodes))),
        exclusive_storage=frozen(np.array([node.exclusive_storage for node in nodes], bool)),
        usable=frozen(np.array([node.usable for node in nodes], bool)),
        failover_target=frozen(np.array([node.usable and node.failover_target for node in nodes], bool)),
        unreported=() if any(node.total_disk_mib for node in nodes) else (DISK, SPINDLES),
    )
