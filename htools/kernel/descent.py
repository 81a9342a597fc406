"""The layout that `balance` aims for: a descent on the score, plus a price for the traffic that leads there.

Traffic is counted from where each instance began, so a move can be revised or taken back at no cost. The price starts
high and falls, so that the moves that gain most for their traffic come first. In a small group a few moves decide much,
and the descent is tried again from random changes to its result.
"""

from collections.abc import Iterator, Sequence
from random import Random
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from htools.kernel.arrays import Floats, Mask, Positions
from htools.kernel.columns import Columns, usable_nodes, with_instance, without_instance
from htools.kernel.estimate import SLACK, InstanceBatch, block_size, changes_by_ending, part_of, with_moved
from htools.kernel.layout import can_migrate, positions
from htools.kernel.score import Scope, baseline_of, scope_of, score_of
from htools.kernel.trial import restricted
from htools.model.restriction import ROLES, Restriction
from htools.model.values import replace

# The price at each stage, as a multiple of the final one.
MARKUPS, RESTART_MARKUPS = (40, 16, 6, 2.5, 1, 1, 1, 1), (0.4, 2, 1, 1)
# A restart begins by moving so many instances at any cost.
FORCED_MOVES = 2
# Restarts set the price, within these markups, so that the traffic costs this share of the gain.
MIN_MARKUP, MAX_MARKUP, SHARE_SPENT = 0.4, 1.4, 0.068


class Terms(NamedTuple):
    """On what terms an instance moves."""

    # Where it began, and the final price of a migration and of a copy of its disks.
    home: tuple[str, ...]
    migration: float
    copy: float
    # It takes no role that one of these covers, unless it has that role now.
    restrictions: Sequence[Restriction]


class Destination(NamedTuple):
    nodes: tuple[str, ...]
    # The stage at which the instance first moved. The higher, the more its move gains for its traffic.
    markup: float


class Tariff(Struct, frozen=True):
    """The terms of a batch as arrays: by primary and secondary, or by migration and copy; then by instance."""

    homes: Positions
    prices: Floats
    # For each node too. None if every node is open.
    closed: Mask | None


class Descent(Struct, frozen=True):
    scope: Scope
    targets: Positions
    tariffs: Sequence[Tariff]
    columns: Columns
    batches: tuple[InstanceBatch, ...]
    score: float
    spent: float = 0
    # Each move so far, by the name of the instance.
    trail: tuple[tuple[str, Destination], ...] = ()


def best_layout(
    columns: Columns, group: str, batches: Sequence[InstanceBatch], terms: Sequence[Sequence[Terms]], restarts: int
) -> dict[str, Destination]:
    """Say where instances should go, the most worthwhile first. Only the plainest limits are kept, and not N+1."""
    scope, random = scope_of(columns, group), Random(0)
    tariffs = [_tariff(columns, *pair) for pair in zip(batches, terms, strict=True)]
    targets, score = positions(columns.layout, usable_nodes(columns, group)), _score(columns, scope)
    start = Descent(scope, targets, tariffs, columns, tuple(batches), score)
    best = _descend(start, MARKUPS, random)
    everyone = [(number, at) for number, batch in enumerate(batches) for at in range(len(batch.instances))]
    # Where all that can be gained is dear, the price would cut off too much of it.
    markup = min(MAX_MARKUP, max(MIN_MARKUP, SHARE_SPENT * (score - best.score) / max(best.spent, SLACK)))
    for _ in range(restarts):
        changed = best
        for number, at in random.choices(everyone, k=FORCED_MOVES):
            changed, _ = _step(changed, number, np.array([at]), 0, np.inf)
        changed = _descend(changed, [markup * more for more in RESTART_MARKUPS], random)
        best = changed if changed.score - best.score + markup * (changed.spent - best.spent) < -SLACK else best
    markups = {name: move.markup for name, move in reversed(best.trail)}
    # After a restart, another instance than at first may be the one to mend a fault.
    markups |= dict(_far_ahead(start, best)) if restarts else {}
    return {name: move._replace(markup=markups[name]) for name, move in best.trail}


def _far_ahead(start: Descent, end: Descent) -> Iterator[tuple[str, float]]:
    """Find the moves that would pay above the first stage's price if they came first, each with its markup."""
    for tariff, before, after in zip(start.tariffs, start.batches, end.batches, strict=True):
        prices = _price(tariff, np.arange(len(after.instances)), list(after.hosts[: len(after.endings[0])]))
        for old, new, price in zip(before.instances, after.instances, prices.ravel().tolist(), strict=True):
            if old.nodes != new.nodes and price:
                gain = start.score - _score(with_instance(without_instance(start.columns, old), new), start.scope)
                yield from [(new.name, gain / price)] * (gain > MARKUPS[0] * price)


def _tariff(columns: Columns, batch: InstanceBatch, terms: Sequence[Terms]) -> Tariff:
    layout, everywhere = columns.layout, np.arange(len(columns.layout.names))
    homes = np.array([positions(layout, (term.home[at] for term in terms))[:, None] for at in (0, -1)])
    prices, closed = np.array([(term.migration, term.copy) for term in terms]).T[..., None], None
    if layout.scheme.migration or any(term.restrictions for term in terms):
        closed = np.zeros((2, len(terms), len(everywhere)), bool)
        closed[0] = ~can_migrate(layout, batch.hosts[0], everywhere)
        for at, term in enumerate(terms):
            for side, role in enumerate(ROLES if term.restrictions else ()):
                closed[side, at] |= restricted(columns, term.restrictions, role, everywhere) > 0
                closed[side, at, batch.hosts[side, at]] = False
    return Tariff(homes, prices, closed)


def _score(columns: Columns, scope: Scope) -> float:
    return score_of(columns, baseline_of(columns, scope))


def _descend(descent: Descent, markups: Sequence[float], random: Random) -> Descent:
    """At each price, go through the instances in blocks. Those whose move another forestalled are tried again."""
    for markup in markups:
        before = descent
        for number, batch in enumerate(descent.batches):
            size = block_size(batch, len(descent.targets))
            waiting = np.array(random.sample(range(len(batch.instances)), len(batch.instances)))
            while len(waiting):
                descent, forestalled = _step(descent, number, waiting[:size], markup)
                waiting = np.concatenate((waiting[size:], forestalled))
        if markup == markups[-1] and descent is before:
            break
    return descent


def _step(
    descent: Descent, number: int, block: Positions, markup: float, limit: float = -SLACK
) -> tuple[Descent, Positions]:
    """Make the best moves of a batch's `block` that share no node, while their net cost is under `limit`.

    Also give the instances that had such a move, but did not make it.
    """
    columns, targets, tariff, whole = descent.columns, descent.targets, descent.tariffs[number], descent.batches[number]
    batch, baseline = part_of(whole, block.tolist()), baseline_of(columns, descent.scope)
    places, endings = (*batch.hosts, targets[None, :]), batch.endings
    spent = _price(tariff, block, places[: len(endings[0])])
    dearer = [_price(tariff, block, [places[at] for at in ending]) - spent for ending in endings]
    net = np.empty((len(endings), len(block), len(targets)))
    for at, change in enumerate(changes_by_ending(columns, baseline, batch, places[-1])):
        net[at] = change + markup * dearer[at]
        if tariff.closed is not None:
            for closed, place in zip(tariff.closed, endings[at], strict=False):
                np.copyto(net[at], np.inf, where=closed[block[:, None], places[place]])

    rows = (net.min(axis=(0, 2)) < limit).nonzero()[0]
    net, own, moved = net[:, rows], batch.hosts[:, rows, 0], []
    while net.size and net.flat[best := int(net.argmin())] < limit:
        ending, at, column = map(int, np.unravel_index(best, net.shape))
        row, spots = int(rows[at]), (*own[:, at].tolist(), int(targets[column]))
        nodes = [spots[place] for place in endings[ending]]
        instance = replace(batch.instances[row], nodes=tuple(columns.layout.names[node] for node in nodes))
        columns = with_instance(without_instance(columns, batch.instances[row]), instance)
        # Moves that share no node still shift the same means, so each is scored again.
        score, more = _score(columns, descent.scope), float(dearer[ending][row, column % dearer[ending].shape[1]])
        if score - descent.score + markup * more >= limit + SLACK / 2:
            break
        # The first stage has no bound above, and what gains far more than the rest must come first.
        stage = (descent.score - score) / more if markup == MARKUPS[0] and more > 0 else markup
        whole = with_moved(columns, whole, int(block[row]), instance)
        descent = replace(
            descent,
            columns=columns,
            batches=(*descent.batches[:number], whole, *descent.batches[number + 1 :]),
            score=score,
            spent=descent.spent + more,
            trail=(*descent.trail, (instance.name, Destination(instance.nodes, stage))),
        )
        moved.append(at)
        touched = np.zeros(len(columns.layout.names), bool)
        touched[[*spots[:2], *nodes]] = True
        net[:, touched[own].any(axis=0)] = net[:, :, touched[targets]] = np.inf
    return descent, block[np.delete(rows, moved)] if moved else block[:0]


def _price(tariff: Tariff, block: Positions, nodes: Sequence[Positions]) -> Floats:
    """Of the shortest way from home to `nodes`."""
    (primary, secondary), (migration, copy) = tariff.homes[:, block], tariff.prices[:, block]
    price: Floats = migration * (nodes[0] != primary)
    if len(nodes) == 1:
        return price
    is_new = [(node != primary) & (node != secondary) for node in nodes]
    # To keep its secondary under a new primary, it migrates twice.
    price = price + (copy + migration * (nodes[1] == secondary)) * is_new[0]
    return np.asarray(price + copy * is_new[1])
