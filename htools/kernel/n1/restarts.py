"""Whether any choice of nodes has room for a failure domain's instances, once its DRBD ones have failed over.

The cheapest method that settles it is used: first fit, for many failures at once; then arithmetic; then trying every
choice, if there are few; and last the local search.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import compress
from operator import is_, sub
from typing import NamedTuple

import numpy as np
from toolz import concat, groupby

from htools.kernel.arrays import Floats, Mask, Positions
from htools.kernel.columns import Columns
from htools.kernel.layout import fails_with
from htools.kernel.limits import needs_of
from htools.kernel.n1.shortcut import room_after_failovers
from htools.kernel.n1.targets import admitted, failover_targets, failover_targets_of
from htools.kernel.rows import Rows, by_shape
from htools.kernel.score import BLOCK
from htools.kernel.tags import binding_tags
from htools.model.instance import Instance, is_displaced, is_rebuilt

# Every choice is tried for so many instances, until the dead ends times the nodes are so many.
FEW_INSTANCES, MAX_DEAD_ENDS = 20, 6_000
SEARCH_STEPS = 400


class Lots(NamedTuple):
    """Instances in lots that need the same and may go to the same nodes, the hardest to place first."""

    instances: list[list[Instance]]
    # By lot and resource with a hard limit. Minus infinity where the limit does not apply.
    needs: Floats
    counts: list[int]
    # Lots that agree in this may go to the same nodes.
    entries: list[Hashable]


class Restarts(NamedTuple):
    """The instances of one failure that have some place on their own, and the others."""

    instances: list[list[Instance]]
    stuck: list[Instance]
    targets: Positions
    # By resource and lot; by resource and target; by lot and target.
    takes: Floats
    room: Floats
    allowed: Mask


class Outcome(NamedTuple):
    # Each instance's new node, if there is room for all.
    hosts: Mapping[str, int] | None
    # None were found, but it is not proved that there are none.
    gave_up: bool = False


@by_shape
def _needs(rows: Rows, instance: Instance, /) -> tuple[float, ...]:
    amounts = {need.row: need.amount for need in needs_of(rows, instance, "primary", True)[0]}
    return tuple(amounts.get(row, -np.inf) for row in rows.hard_rows)


def lots_of(columns: Columns, instances: Iterable[Instance]) -> Lots:
    rows, layout = columns.rows, columns.layout

    def likeness(instance: Instance) -> tuple[tuple[str, ...], tuple[float, ...], Hashable]:
        required = tuple(binding_tags(layout, instance)) if instance.tags else ()
        source = layout.scheme.migration and layout.migration_row.item(layout.position[instance.nodes[0]])
        return required, _needs(rows, instance), rows.shape_of(instance) if is_rebuilt(instance) else source

    alike = groupby(likeness, filter(is_displaced, instances))
    keys = sorted(alike, key=lambda key: (bool(key[0]), key[1]))[::-1]
    needs = np.array([needs for _, needs, _ in keys]).reshape(len(keys), len(rows.hard))
    return Lots([alike[key] for key in keys], needs, [len(alike[key]) for key in keys], [key[::2] for key in keys])


def lots_on(columns: Columns, failed: int) -> Lots:
    """The lots of a failure domain's primaries. The last are cached, since a placement changes only one domain's."""
    known, hosted = columns.rows.known, [columns.primaries[node] for node in fails_with(columns.layout, failed)]
    if (key := (lots_on, failed)) not in known or not all(map(is_, known[key][0], hosted)):
        known[key] = hosted, lots_of(columns, concat(hosted))
    lots: Lots = known[key][1]
    return lots


def beyond_first_fit(columns: Columns, group: str, failed: Sequence[int]) -> Iterator[list[Instance]]:
    """For each of the `failed` domains, the instances that find no room by first fit, largest first."""
    members = columns.layout.members[group]
    step = max(1, BLOCK // len(members))
    for block in (failed[start : start + step] for start in range(0, len(failed), step)):
        lots = [lots_on(columns, node) for node in block]
        for own, left in zip(lots, _left_by_first_fit(columns, np.array(block), members, lots).T.tolist(), strict=True):
            yield [vm for alike, count in zip(own.instances, left, strict=False) for vm in alike[len(alike) - count :]]


def _left_by_first_fit(columns: Columns, failed: Positions, members: Positions, lots: Sequence[Lots]) -> Positions:
    """By lot and failure. Each round places one whole lot of every failure."""
    lengths, needs = np.array([len(own.counts) for own in lots]), np.concatenate([own.needs for own in lots]).T
    counts, starts = np.array(list(concat(own.counts for own in lots))), lengths.cumsum() - lengths
    allowed, entry_of = _entries(columns, lots, members)
    is_target, left = failover_targets(columns, failed[:, None], members), np.zeros((lengths.max(), len(failed)), int)
    asked = (needs > -np.inf).any(axis=1)
    needs, room = needs[asked], room_after_failovers(columns, failed[:, None], members[None, :])[asked]
    for turn in range(lengths.max()):
        heads = np.minimum(starts + turn, len(counts) - 1)
        need, count = needs[:, heads, None], (counts[heads] * (lengths > turn))[:, None]
        fits, takes = allowed[entry_of[heads]] & is_target & (room >= need).all(axis=0), _taken(need)
        # Dividing by almost nothing takes a resource that is not needed out of the minimum.
        copies = np.floor(((room.clip(min=0) + 0.5) / np.maximum(takes, 1e-9)).min(axis=0, initial=np.inf))
        copies = np.minimum(copies, count) * fits
        placed = np.minimum(copies, (count - copies.cumsum(axis=1) + copies).clip(min=0))
        room -= takes * placed
        left[turn] = count[:, 0] - placed.sum(axis=1)
    return left


def _entries(columns: Columns, lots: Sequence[Lots], nodes: Positions) -> tuple[Mask, Positions]:
    """By kind of entry and node, whether it is `admitted`; and each lot's kind."""
    entries = list(concat(own.entries for own in lots))
    samples = dict(zip(entries, concat(own.instances for own in lots), strict=True))
    number, position = {entry: at for at, entry in enumerate(samples)}, columns.layout.position
    allowed = [admitted(columns, first, np.array(position[first.nodes[0]]), nodes) for first, *_ in samples.values()]
    return np.array(allowed, bool).reshape(len(samples), len(nodes)), np.array([number[key] for key in entries], int)


def _taken(needs: Floats) -> Floats:
    """An endless need is met only where nothing is counted."""
    return np.where(np.isfinite(needs), needs, 0)


def restarts_after(columns: Columns, failed: int) -> Restarts:
    targets = failover_targets_of(columns, failed)
    room = room_after_failovers(columns, np.array([[failed]]), targets[None, :])[:, 0]
    return restarts_of(columns, lots_on(columns, failed), targets, room)


def restarts_of(columns: Columns, lots: Lots, targets: Positions, room: Floats) -> Restarts:
    entries, entry_of = _entries(columns, [lots], targets)
    allowed = entries[entry_of] & (room >= lots.needs[:, :, None]).all(axis=1)
    free = np.asarray(allowed.any(axis=1))
    takes = _taken(lots.needs[free].T)
    rows, stuck = takes.any(axis=1), list(concat(compress(lots.instances, ~free)))
    room = room[rows].clip(0, 2.0**52)
    return Restarts(list(compress(lots.instances, free)), stuck, targets, takes[rows], room, allowed[free])


def overloaded(columns: Columns, failed: int) -> bool:
    """Whether arithmetic shows that no order fits a domain's instances. A further instance can only make that worse."""
    restarts = restarts_after(columns, failed)
    return bool(restarts.stuck) or _lacks_room(restarts)


def _lacks_room(restarts: Restarts) -> bool:
    """For each lot and resource: the lots that need at least as much must fit on their nodes, in sum and in pieces."""
    takes, room, allowed = restarts.takes[:, None, :], restarts.room[:, None, :], restarts.allowed
    piece = np.maximum(restarts.takes[:, :, None], 1)
    larger = (takes >= piece) * np.array([len(alike) for alike in restarts.instances])
    # Where tags confine some lots, it must also hold for those alone that have no other nodes than this one.
    no_freer = ~(~allowed @ allowed.T)
    for counts in (larger,) if (no_freer >= (larger > 0)).all() else (larger, larger * no_freer):
        open_room = room * ((counts > 0) @ allowed)
        if ((counts * takes).sum(axis=2) > open_room.sum(axis=2)).any():
            return True
        if ((counts * np.floor(takes / piece)).sum(axis=2) > np.floor(open_room / piece).sum(axis=2)).any():
            return True
    return False


def find_hosts(restarts: Restarts) -> Outcome:
    """Find a node for each instance that is not stuck."""
    if _lacks_room(restarts):
        return Outcome(None)
    kinds = [kind for kind, alike in enumerate(restarts.instances) for _ in alike]
    slots, settled = _by_trying_all(restarts, kinds) if len(kinds) <= FEW_INSTANCES else (None, False)
    if slots is None and not settled:
        from htools.kernel.local_search import UNPLACED, Problem, search  # for start-up time

        problem = Problem(
            restarts.room, restarts.takes[:, kinds], np.where(restarts.allowed, 0, np.inf), np.array(kinds)
        )
        found = search(problem, np.full(len(kinds), UNPLACED), SEARCH_STEPS).hosts
        slots = None if found is None else found.tolist()
    if slots is None:
        return Outcome(None, gave_up=not settled)
    names = (instance.name for instance in concat(restarts.instances))
    return Outcome(dict(zip(names, restarts.targets[slots].tolist(), strict=True)))


def _by_trying_all(restarts: Restarts, kinds: Sequence[int]) -> tuple[list[int] | None, bool]:
    """Each instance's place among the targets, if any; and whether the search came to its end."""
    takes, open_to = restarts.takes.T.tolist(), [np.flatnonzero(row).tolist() for row in restarts.allowed]
    dead_ends: set[Hashable] = set()
    max_dead_ends = MAX_DEAD_ENDS // max(1, len(restarts.targets))

    def slots_from(turn: int, rooms: tuple[tuple[float, ...], ...]) -> list[int] | None:
        if turn == len(kinds):
            return []
        if (turn, rooms) in dead_ends or len(dead_ends) > max_dead_ends:
            return None
        for slot in open_to[kinds[turn]]:
            left = tuple(map(sub, rooms[slot], takes[kinds[turn]]))
            if min(left, default=0) >= 0:
                rest = slots_from(turn + 1, (*rooms[:slot], left, *rooms[slot + 1 :]))
                if rest is not None:
                    return [slot, *rest]
        dead_ends.add((turn, rooms))
        return None

    return slots_from(0, tuple(map(tuple, restarts.room.T.tolist()))), len(dead_ends) <= max_dead_ends
