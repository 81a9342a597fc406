"""The room on sets of nodes: what is free, how much of a request it could hold at best, and a cluster left empty."""

from collections.abc import Iterator, Sequence
from math import inf

import numpy as np
from pyrsistent import pmap
from toolz import concat, frequencies, groupby

from htools.kernel.arrays import Floats
from htools.kernel.columns import Columns, free_when_all_run
from htools.kernel.layout import domain_count, positions
from htools.kernel.limits import needs_of, primary_copies, times_within
from htools.kernel.n1.targets import pinned_instances
from htools.kernel.state import State, rebuilt, recharged
from htools.kernel.tags import exclusion_tags
from htools.model.cluster import by_name, in_order
from htools.model.instance import Instance
from htools.model.options import Options
from htools.model.resources import MEMORY, RESERVE, VCPUS, Resource
from htools.model.values import replace


def free_vcpus_and_memory(columns: Columns) -> dict[str, tuple[float, int]]:
    """By node, with stopped and forthcoming instances counted. One that is down or out of vCPUs offers nothing."""
    vcpus, memory = free_when_all_run(columns, VCPUS), free_when_all_run(columns, MEMORY)
    on_offer = columns.hardware.usable & (vcpus > 0)
    figures = zip(np.where(on_offer, vcpus, 0).tolist(), (memory * on_offer).astype(int).tolist(), strict=True)
    return dict(zip(columns.layout.names, figures, strict=True))


def emptied(state: State) -> State:
    """The same nodes with no instance on them."""
    columns = state.columns
    nodes = recharged(columns.rows, in_order(state.cluster.nodes), -columns.used)
    return rebuilt(state, replace(state.cluster, nodes=by_name(nodes), instances=pmap()))


def most_to_free(
    columns: Columns, group: str, candidates: Sequence[str], options: Options, gone: Sequence[str] = ()
) -> int:
    """Bound how many `candidates` the group could do without, once those `gone` are. -1 if it is too full even so."""
    layout, rows, hardware = columns.layout, columns.rows, columns.hardware
    members, free = layout.members[group], positions(layout, candidates)
    kept = np.setdiff1d(members, np.concatenate([free, positions(layout, gone)]))
    limited = rows.hard_rows if options.ignore_soft_errors else list(range(len(rows.measures)))
    spare = np.array([rows.measures[row][0].keeps_spare for row in limited])[:, None]
    room = np.where(hardware.usable, (hardware.capacity[limited] - spare).clip(min=0), 0)
    used = columns.used[limited][:, members].sum(axis=1, keepdims=True)
    # By row, the room with the roomiest 0, 1, 2... candidates kept.
    extra = np.pad(np.sort(room[:, free])[:, ::-1], [(0, 0), (1, 0)])
    totals = room[:, kept].sum(axis=1, keepdims=True) + extra.cumsum(axis=1)
    fits = (totals >= used).all(axis=0)
    if options.check_n1 and used[at := limited.index(rows.memory)] and not pinned_instances(columns, group):
        # The others must hold everything when the largest domain fails, which is at least a node and the mean.
        largest = np.maximum(room[at, kept].max(initial=0), np.maximum.accumulate(extra[at]))
        mean = totals[at] / domain_count(layout, members)
        fits &= totals[at] - np.maximum(largest, mean) >= used[at]
    return len(free) - int(fits.argmax()) if fits.any() else -1


def share_that_may_fit(
    columns: Columns, instances: Sequence[Instance], forced: bool, node_sets: Sequence[Sequence[str]]
) -> list[float]:
    """For each set, a bound on the share of `instances` whose primaries it could hold. Below 1, no order fits them."""
    members = positions(columns.layout, (name for names in node_sets for name in names))
    set_of_member = np.repeat(np.arange(len(node_sets)), [len(names) for names in node_sets])
    shares = np.ones(len(node_sets))
    for need, room in _needs_and_rooms(columns, instances, forced):
        shares = np.minimum(shares, np.bincount(set_of_member, room[members].clip(0), len(node_sets)) / need)
    bounds: list[float] = shares.tolist()
    return bounds


def _needs_and_rooms(columns: Columns, instances: Sequence[Instance], forced: bool) -> Iterator[tuple[float, Floats]]:
    """Things that the instances need together, each with every node's room for it."""
    everywhere = np.arange(len(columns.layout.names))
    kinds = groupby(
        lambda instance: (columns.rows.shape_of(instance), tuple(exclusion_tags(columns.layout, instance))), instances
    )
    for alike in kinds.values():
        yield len(alike), primary_copies(columns, alike[0], everywhere, forced)
    needs = [need for instance in instances for need in concat(needs_of(columns.rows, instance, "primary", forced))]
    for row, on_one_row in groupby(lambda need: need.row, needs).items():
        # A node that is already short of its reserve is not held to it, so that rule bounds nothing here.
        if (resource := on_one_row[0].resource) is not RESERVE:
            amounts = [need.amount for need in on_one_row if 0 < need.amount < inf]
            yield from _shared_room(resource, amounts, columns.free[row])
    if not forced:
        yield from _places_apart(columns, instances)


def _shared_room(resource: Resource, amounts: Sequence[float], room: Floats) -> Iterator[tuple[float, Floats]]:
    """For each size, the instances that are at least as large need that many places, and their sum of such room."""
    for size in set(amounts):
        large = [amount for amount in amounts if amount >= size]
        places = times_within(resource, size, room)
        yield len(large), places
        yield sum(large), np.where(places > 0, room, 0)


def _places_apart(columns: Columns, instances: Sequence[Instance]) -> Iterator[tuple[float, Floats]]:
    """Instances that share an exclusion tag need a node each, whatever their sizes."""
    present = (instance for instance in instances if not instance.forthcoming)
    for tag, count in frequencies(
        tag for instance in present for tag in exclusion_tags(columns.layout, instance)
    ).items():
        places = np.ones(len(columns.layout.names))
        places[[holder.position for holder in columns.holders.get(tag, ())]] = 0
        yield count, places
