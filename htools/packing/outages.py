"""N+1 as inequalities: whichever node fails, the others have enough holes for what leaves it.

A hole is room for one instance of some bulk, and an instance twice as large fills two. Every group that is
N+1 satisfies this.
"""

from collections.abc import Iterator, Mapping, Sequence, Set
from math import inf
from typing import NamedTuple, TypeAlias

from toolz import groupby, unique

from htools.kernel.bounds.linear import Bulk, FailoverTargets, bulk_of
from htools.kernel.rows import Rows
from htools.packing.limits import InRole, Loads
from htools.packing.program import Inequality, Variable, at_most

MAX_BULKS = 8
# A group's nodes, or only those with a tag.
Pool: TypeAlias = tuple[str, str | None]


class Holes(NamedTuple):
    """A variable: the holes on one node, or with no node on all that the model may place on."""

    pool: Pool
    bulk: Bulk
    node: int | None


class Survivable(NamedTuple):
    upper: Mapping[Variable, float]
    inequalities: Sequence[Inequality]


def survivable(
    rows: Rows,
    pool: Pool,
    failover_targets: FailoverTargets,
    primaries: Sequence[InRole],
    loads: Loads,
    hosts: set[int],
) -> Survivable:
    """`primaries` are those of this pool, and `hosts` the nodes whose room the model may change."""
    closed = Survivable({}, [at_most(dict.fromkeys(primaries, 1), 0)])
    if failover_targets.broken:
        return closed
    new = {bulk_of(rows, primary.lot.sample) for primary in primaries if primary.lot.sample.template != "drbd"}
    upper: dict[Variable, float] = {}
    inequalities: list[Inequality] = []
    on_node = groupby(lambda primary: primary.node, primaries)
    for bulk in _bulks(new, failover_targets.displaced):
        today = {node: _times(room, bulk) for node, room in failover_targets.room.items()}
        if (in_all := sum(today.values())) == inf:
            continue
        holes = {node: Holes(pool, bulk, node) for node, count in today.items() if node in hosts and count}
        total, changing = Holes(pool, bulk, None), sum(today[node] for node in holes)
        upper |= {total: changing} | {variable: today[node] for node, variable in holes.items()}
        inequalities += [
            at_most({total: 1, **dict.fromkeys(holes.values(), -1)}, 0),
            *_holes_within_room(rows, failover_targets, holes, loads),
        ]
        for failed, leaving in failover_targets.leaving.items():
            filled = sum(count * int(_times(size, bulk)) for size, count in leaving.items())
            if filled > in_all - today.get(failed, 0):
                return closed
            arrivals = on_node.get(failed, ())
            terms: dict[Variable, int] = {
                primary: int(_times(bulk_of(rows, primary.lot.sample), bulk)) for primary in arrivals
            }
            terms |= {total: -1} | ({holes[failed]: 1} if failed in holes else {})
            unchanged = in_all - changing - (0 if failed in holes else today.get(failed, 0))
            inequalities.append(at_most(terms, unchanged - filled))
    return Survivable(upper, inequalities)


def _bulks(new: Set[Bulk], present: Set[Bulk]) -> Iterator[Bulk]:
    """Choose the largest bulks, and the least of each resource alone, which a larger bulk may hold several times."""
    chosen = [*sorted(new, reverse=True)[:MAX_BULKS], *sorted(present - new, reverse=True)[:MAX_BULKS]]
    least = [min(filter(None, amounts), default=0) for amounts in zip(*new, strict=True)]
    alone = (tuple(amount * (at == only) for at, amount in enumerate(least)) for only in range(len(least)))
    return unique(filter(any, [*chosen, *alone]))


def _holes_within_room(
    rows: Rows, failover_targets: FailoverTargets, holes: Mapping[int, Holes], loads: Loads
) -> Iterator[Inequality]:
    """Limit each node's holes to the room that the new instances leave."""
    for node, variable in holes.items():
        for row, amount, room in zip(rows.hard_rows, variable.bulk, failover_targets.room[node], strict=True):
            if amount:
                yield at_most({**loads.get((node, row), {}), variable: amount}, room)


def _times(room: Sequence[float], bulk: Bulk) -> float:
    return min((has // amount for has, amount in zip(room, bulk, strict=True) if amount and has < inf), default=inf)
