"""Ganeti's simulation of a node's failure, for many nodes side by side.

Each failure has its own copy of the group. In the arrays failures run down, and the nodes of the group across.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from toolz import concat, groupby

from htools.kernel.arrays import Floats, Mask, Positions
from htools.kernel.columns import Columns
from htools.kernel.layout import positions
from htools.kernel.limits import falls_short
from htools.kernel.mirrors import STANDBY_MEMORY, mirrored, mirrored_amounts, reserved_for_others
from htools.kernel.n1.targets import failover_needs, leaving, may_take
from htools.kernel.rows import INSTANCES, Rows, footprint, shapes_of
from htools.kernel.score import (
    Baseline,
    Scope,
    baseline_of,
    deviations_of,
    exclusion_penalty,
    location_penalty,
    offline_penalty,
    scope_of,
    shortfall_penalty,
    slope_and_lift,
)
from htools.kernel.tags import Holders, with_holder, without_holder
from htools.kernel.trial import best_of_each_row
from htools.model.instance import Instance, is_rebuilt
from htools.model.restriction import Role
from htools.model.tags import required_tags
from htools.model.values import replace


class Queues(Struct, frozen=True):
    # One queue after another.
    instances: list[Instance]
    lengths: Positions
    # The number of each instance's shape, and one instance for each number.
    shapes: Positions
    samples: list[Instance]
    # By resource with a hard limit, and shape. Minus infinity where the limit does not apply.
    needs: Floats


def queues_of(columns: Columns, waiting: Sequence[Sequence[Instance]]) -> Queues:
    rows, instances = columns.rows, list(concat(waiting))
    shapes, samples = shapes_of(rows, instances)
    asked = [{need.row: need.amount for need in failover_needs(columns, sample)} for sample in samples]
    needs = np.array([[amounts.get(row, -np.inf) for amounts in asked] for row in rows.hard_rows], float)
    return Queues(instances, np.array([len(queue) for queue in waiting]), shapes, samples, needs)


def rounds(queues: Queues) -> Iterator[tuple[Positions, Positions]]:
    """In each round, the queues that are not yet empty, and where in `instances` their heads are."""
    starts = queues.lengths.cumsum() - queues.lengths
    for turn in range(queues.lengths.max()):
        waiting = (queues.lengths > turn).nonzero()[0]
        yield waiting, starts[waiting] + turn


def footprints_by_shape(rows: Rows, queues: Queues, role: Role) -> Floats:
    """By row, shape, and whether the node has exclusive storage."""
    table = [[footprint(rows, sample, role, exclusive) for exclusive in (False, True)] for sample in queues.samples]
    return np.array(table).transpose(2, 0, 1)


def has_room(rows: Rows, free: Floats, needs: Floats) -> Mask:
    """Both have one entry for each resource with a hard limit."""
    short: Mask = np.logical_or.reduce(list(map(falls_short, rows.hard, free, needs)))
    return ~short


# So many failures times nodes are simulated together, which keeps the work in the processor's cache.
MAX_CELLS = 4096


class Failovers(Struct, frozen=True):
    """Each DRBD instance that leaves, with its primary and secondary, and whether it gets there."""

    queues: Queues
    primaries: Positions
    secondaries: Positions
    done: Mask


class Copies(Struct, frozen=True):
    """The group as it stands some way into each failure."""

    failed: Positions
    nodes: Positions
    # The secondary of a split instance is no target for others, but it may count in the score.
    in_group: Mask
    # By row: what the nodes have taken on since the failure.
    gained: Floats
    reserved: Floats
    holders: tuple[Holders, ...]


def left_over(columns: Columns, scope: Scope, group: str, failed: Sequence[int]) -> Iterator[Instance]:
    """The instances that find no new home, for one failed node after another. A rebuilt one is scored over `scope`."""
    step = max(1, MAX_CELLS // len(columns.layout.members[group]))
    for start in range(0, len(failed), step):
        yield from _side_by_side(columns, scope, group, failed[start : start + step])


def _side_by_side(columns: Columns, scope: Scope, group: str, failed: Sequence[int]) -> Iterator[Instance]:
    departures = [leaving(columns, node) for node in failed]
    failovers = _fail_over(columns, list(concat(departures)))
    lost = _lost_in(failovers)
    # Many callers want only the first loss, and these come before any that needs a score.
    yield from (instance for instance in departures[0] if instance.name in lost)
    lost -= {instance.name for instance in departures[0]}

    displaced = [[instance for instance in instances if instance.template != "drbd"] for instances in departures]
    if any(displaced):
        copies = _after_failovers(columns, group, np.array(failed), failovers)
        for rebuilt, scored in ((False, scope_of(columns, group)), (True, scope)):
            waiting = [
                [instance for instance in instances if is_rebuilt(instance) == rebuilt] for instances in displaced
            ]
            if any(waiting):
                copies, unplaced = _place_displaced(
                    columns, baseline_of(columns, scored), copies, queues_of(columns, waiting)
                )
                lost |= unplaced
    yield from (instance for instance in concat(departures) if instance.name in lost)


def lost_in_failovers(columns: Columns, instances: Iterable[Instance]) -> set[str]:
    """The names of the DRBD ones among `instances` that their secondaries cannot take."""
    return _lost_in(_fail_over(columns, instances))


def _lost_in(failovers: Failovers | None) -> set[str]:
    return {instance.name for instance in compress(failovers.queues.instances, ~failovers.done)} if failovers else set()


def _fail_over(columns: Columns, leavers: Iterable[Instance]) -> Failovers | None:
    """No choice is involved, so each failure domain has a queue for each secondary."""
    rows, layout = columns.rows, columns.layout
    if not (paired := [instance for instance in leavers if instance.template == "drbd"]):
        return None
    by_pair = groupby(
        lambda instance: (layout.domain.item(layout.position[instance.nodes[0]]), instance.nodes[1]), paired
    )
    queues = queues_of(columns, list(by_pair.values()))
    primaries, secondaries = positions(layout, concat(instance.nodes for instance in queues.instances)).reshape(-1, 2).T
    entries, entry_of = _entries(columns, queues, primaries, secondaries)
    taken = _taken_over(columns, queues, secondaries)[rows.hard_rows]
    free, done = (
        columns.free[rows.hard_rows].take(secondaries[queues.lengths.cumsum() - 1], 1),
        np.zeros(len(paired), bool),
    )
    for pairs, heads in rounds(queues):
        done[heads] = entries[entry_of[heads], heads] & has_room(
            rows, free[:, pairs], queues.needs[:, queues.shapes[heads]]
        )
        free[:, pairs] -= taken[:, heads] * done[heads]
    return Failovers(queues, primaries, secondaries, done)


def _taken_over(columns: Columns, queues: Queues, nodes: Positions) -> Floats:
    """What each instance takes of its node as the primary, beyond what it takes as the secondary."""
    rows = columns.rows
    more = footprints_by_shape(rows, queues, "primary") - footprints_by_shape(rows, queues, "secondary")
    return more[:, queues.shapes, columns.hardware.exclusive_storage[nodes].astype(np.intp)]


def _after_failovers(columns: Columns, group: str, failed: Positions, failovers: Failovers | None) -> Copies:
    layout = columns.layout
    inside = np.zeros(len(layout.names), bool)
    inside[layout.members[group]] = True
    nodes = np.union1d(layout.members[group], failovers.secondaries) if failovers else layout.members[group]
    gained, holders = np.zeros((len(columns.used), len(failed), len(nodes))), [columns.holders] * len(failed)
    standby = mirrored(columns.mirrors, STANDBY_MEMORY, failed[:, None], nodes)
    if failovers:
        queues, done = failovers.queues, failovers.done
        copy_of = (failovers.primaries[:, None] == failed).argmax(axis=1)
        for hosts, sign in ((failovers.secondaries, 1), (failovers.primaries, -1)):
            change = sign * done * _taken_over(columns, queues, hosts)
            np.add.at(gained.T, (nodes.searchsorted(hosts), copy_of), change.T)
        kept = np.array([mirrored_amounts(columns.rows, sample)[STANDBY_MEMORY] for sample in queues.samples])
        np.subtract.at(standby, (copy_of, nodes.searchsorted(failovers.secondaries)), kept[queues.shapes] * done)
        for at in done.nonzero()[0].tolist() if columns.holders else ():
            instance, copy = queues.instances[at], copy_of[at]
            others = without_holder(holders[copy], layout, instance)
            holders[copy] = with_holder(others, layout, replace(instance, nodes=instance.nodes[::-1]))
    reserved = np.maximum(standby, reserved_for_others(columns.mirrors, failed[:, None], nodes))
    return Copies(failed, nodes, inside[nodes], gained, reserved, tuple(holders))


def _place_displaced(columns: Columns, baseline: Baseline, before: Copies, queues: Queues) -> tuple[Copies, set[str]]:
    """Each instance goes to the best node that has room. Either all of them are rebuilt, or none."""
    rows, layout, nodes = columns.rows, columns.layout, before.nodes
    # Ganeti leaves the lost original of a rebuilt instance in the score.
    vacates = not is_rebuilt(queues.samples[0])
    gained, holders, lost = before.gained.copy(), list(before.holders), set[str]()
    free, homes = columns.free[rows.hard_rows].take(nodes, 1)[:, None], nodes.searchsorted(before.failed)
    footprints, storage = footprints_by_shape(rows, queues, "primary"), columns.hardware.exclusive_storage[nodes] * 1
    kinds_of_storage = storage if storage.min() < storage.max() else storage[:1]
    entries, entry_of = _entries(columns, queues, before.failed[:, None], nodes[None, :])
    entries &= before.in_group
    spreads = _spreads(columns, baseline, before, footprints)
    tags_count = layout.scheme.exclusion or layout.scheme.desired_location
    for copies, heads in rounds(queues):
        shapes = queues.shapes[heads]
        room = has_room(rows, free - gained[rows.hard_rows].take(copies, 1), queues.needs[:, shapes, None])
        passed = entries[entry_of[heads], copies] & room
        if not (fits := passed.any(axis=1)).all():
            lost.update(queues.instances[head].name for head in heads[~fits].tolist())
            copies, heads, shapes, passed = copies[fits], heads[fits], shapes[fits], passed[fits]
            if not len(copies):
                continue
        if vacates:
            gained[:, copies, homes[copies]] -= footprints[:, shapes, storage[homes[copies]]]
        taken = footprints[:, shapes[:, None], kinds_of_storage]
        scores = _deviations(spreads, baseline.scope, gained[spreads.rows[:, None], copies], taken[spreads.rows])
        scores += _penalties(columns, baseline.scope, replace(before, gained=gained), copies, taken)
        movers = (queues.instances[head] for head in heads.tolist()) if tags_count else ()
        tagged = [(at, copies[at], instance) for at, instance in enumerate(movers) if instance.tags]
        for at, copy, instance in tagged:
            holders[copy] = without_holder(holders[copy], layout, instance) if vacates else holders[copy]
            scores[at] += exclusion_penalty(replace(columns, holders=holders[copy]), baseline.scope, instance, nodes)
            scores[at] += location_penalty(columns, baseline.scope, instance, nodes, None)
        best = best_of_each_row(np.where(passed, scores, np.inf))
        gained[:, copies, best] += footprints[:, shapes, storage[best]]
        for at, copy, instance in tagged:
            moved = replace(instance, nodes=(layout.names[nodes[best[at]]],))
            holders[copy] = with_holder(holders[copy], layout, moved)
    return replace(before, gained=gained, holders=tuple(holders)), lost


def _entries(columns: Columns, queues: Queues, failed: Positions, nodes: Positions) -> tuple[Mask, Positions]:
    """`may_take` for each kind of instance in the queues, and each instance's kind."""
    # Whether an instance may migrate does not depend on its shape.
    kinds = queues.shapes * is_rebuilt(queues.samples[0])
    if any(instance.tags for instance in queues.instances):
        numbers: dict[tuple[str, ...], int] = {}
        required = [numbers.setdefault(required_tags(instance.tags), len(numbers)) for instance in queues.instances]
        kinds = kinds * len(numbers) + required
    _, firsts, kind_of = np.unique(kinds, return_index=True, return_inverse=True)
    return np.array([may_take(columns, queues.instances[at], failed, nodes) for at in firsts.tolist()]), kind_of


class Spreads(NamedTuple):
    """The rows of the score that the instances change, over the nodes of the copies. Equal rows count as one."""

    rows: Positions
    baseline: Baseline
    share_per_unit: Floats


def _spreads(columns: Columns, baseline: Baseline, copies: Copies, footprints: Floats) -> Spreads:
    per_unit = (columns.hardware.share_per_unit * baseline.scope.counted).take(copies.nodes, 1)
    centred, parts = baseline.centred.take(copies.nodes, 1), (baseline.variances, copies.gained, footprints, per_unit)
    changed = (row for row in range(len(per_unit)) if footprints[row].any())
    alike = groupby(lambda row: tuple(part[row].tobytes() for part in (centred, *parts)), changed).values()
    rows = np.array([first for first, *_ in alike], np.intp)
    weights = np.array([baseline.weights[same].sum() for same in alike])
    merged = replace(baseline, centred=centred[rows, None], variances=baseline.variances[rows, None], weights=weights)
    return Spreads(rows, merged, per_unit[rows, None])


def _deviations(spreads: Spreads, scope: Scope, gained: Floats, taken: Floats) -> Floats:
    """The part of the score that is spreads, for each node on which a copy's next instance may land."""
    centred, moved = spreads.baseline.centred, spreads.share_per_unit * gained
    shares, mean = centred + moved, moved.sum(axis=2) / scope.count
    squares = np.vecdot(moved, shares) + np.vecdot(moved, centred)
    variances = spreads.baseline.variances + squares / scope.count - mean * mean
    slope, lift = slope_and_lift(spreads.share_per_unit * taken, scope.count)
    shares -= mean[..., None]
    shares *= slope
    shares += lift
    shares += variances[..., None]
    return deviations_of(spreads.baseline, slice(None), shares)


def _penalties(columns: Columns, scope: Scope, so_far: Copies, copies: Positions, taken: Floats) -> Floats:
    """The other terms, tags apart, that differ with that node."""
    nodes, memory, reserved = so_far.nodes, columns.rows.memory, so_far.reserved[copies]
    instances = columns.used[INSTANCES][nodes] + so_far.gained[INSTANCES, copies]
    free = columns.free[memory][nodes] - so_far.gained[memory, copies]
    shortfall = shortfall_penalty(instances + taken[INSTANCES], free - taken[memory], reserved)
    shortfall -= shortfall_penalty(instances, free, reserved)
    penalties: Floats = shortfall * scope.counted[nodes] + offline_penalty(scope, nodes, taken)
    return penalties
