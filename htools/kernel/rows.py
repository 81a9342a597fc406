"""The table of resources as the rows of a matrix, in which a node's column is the sum of its instances' footprints."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, wraps
from operator import attrgetter
from typing import Any, TypeVar, cast

import numpy as np
from msgspec import Struct

from htools.kernel.arrays import Floats, Positions, frozen
from htools.model.instance import Instance, is_displaced
from htools.model.resources import BUILT_IN, MEMORY, Resource, taken_now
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

    def shape_of(self, instance: Instance) -> Hashable:
        """Instances of one shape take the same of every node, and fare alike under a policy."""
        sizes: Hashable = _sizes(instance)
        return (sizes, *(each.takes(instance, False) for each in self.extras)) if self.extras else sizes


def rows_of(extras: tuple[Resource, ...]) -> Rows:
    table = BUILT_IN + extras
    ordered = sorted(table, key=lambda each: (not each.weight, not each.mirrored))
    measures = tuple((each, planned) for each in ordered for planned in (False, True)[: 1 + each.planned])
    balanced = [each.mirrored for each, _ in measures if each.weight]
    now = {each.name: row for row, (each, planned) in enumerate(measures) if not planned}
    hard = tuple(each for each in table if each.limit == "hard")
    return Rows(
        extras=extras,
        measures=measures,
        balanced=slice(len(balanced)),
        balanced_by_both=slice(sum(balanced)),
        balanced_by_primary=slice(sum(balanced), len(balanced)),
        weights=tuple(each.weight for each, _ in measures if each.weight),
        now=now,
        planned={each.name: row for row, (each, planned) in enumerate(measures) if planned},
        memory=now[MEMORY.name],
        hard=hard,
        hard_rows=[now[each.name] for each in hard],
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
    """For a function of the rows and an instance. Instances come in few shapes, so each is worked out once."""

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
        (each.takes(instance, exclusive_storage) if planned else taken_now(each, instance, exclusive_storage))
        if primary or each.mirrored
        else 0
        for each, planned in rows.measures
    ]
    amounts += [amounts[row] * displaced for row in rows.hard_rows]
    return frozen(np.array([*amounts, present, present and primary, displaced], float))
