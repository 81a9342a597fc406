"""The search for hard cases: let nodes overflow, then move and swap instances until none does.

It is a weighted local search. Each step takes one overfull node and scores, in one broadcast, every move of what it
hosts and every swap with another node. Where nothing gains, that node's excess weighs more from then on, which pushes
the search out of a dead end. It is seeded and bounded by steps, so the same problem always gets the same answer.
"""

from typing import NamedTuple

import numpy as np
from msgspec import Struct

from htools.kernel.arrays import Floats, Mask, Positions

UNPLACED = -1
# More room than any node has. Unlike infinity, it can be multiplied by 0.
ENDLESS = 2.0**52
# Any excess costs this share of a mean node, besides its own size.
FIXED_COST = 0.02
# A broken quota weighs as much as this share of a mean node.
QUOTA_COST = 0.1
# A price of 1 weighs as much as this share. It breaks ties, but yields to any excess.
PRICE_COST = 0.01
TABU_STEPS = 3
DECAY_STEPS, DECAY = 50, 0.9
# A step scores about so many swaps. Beyond that, the partners are drawn at random.
MAX_SWAPS = 8_000
# The share of dead ends at which a pair is placed anew, which is its only way into another group.
RESTART_SHARE = 0.05
# With mirrors a step takes about so many times as long, and counts so.
MIRRORED_STEP = 5


class Mirroring(Struct, frozen=True):
    """What DRBD adds. In the first rows of the problem, a node keeps room for the failover of any one peer."""

    # By part: the other half of its mirror, or itself if it has none; and whether it is a secondary.
    partner: Positions
    is_secondary: Mask
    # By row and part, what a failover of its instance takes.
    standby: Floats
    # By row, secondary and primary, what is kept for the instances that are no part of the problem.
    kept: Floats
    # By primary and secondary, what it costs to pair them. It is infinite where they may not be.
    prices: Floats
    # By node, the first of those that fail with it, for which the room is kept. By default each fails alone.
    domain: Positions | None = None


class Quotas(Struct, frozen=True):
    """Limits on how many parts with one key share a domain, as for exclusion tags and replicas."""

    # By part, its keys. Key 0 fills the gaps, and must have no limit.
    keys: Positions
    # By key and node, a place in `limits`.
    domains: Positions
    limits: Floats


class Problem(Struct, frozen=True):
    """Parts to put on nodes. A part is an instance, or one half of a mirror."""

    # By row and node; by row and part.
    room: Floats
    takes: Floats
    # By kind and node, what it costs to be there. It is infinite where the node is closed.
    prices: Floats
    # By part. Those of one kind take the same, and have the same keys.
    kinds: Positions
    mirroring: Mirroring | None = None
    quotas: Quotas | None = None


class Found(NamedTuple):
    # By part, its node. None if every layout that was tried has some excess.
    hosts: Positions | None
    steps: int


def search(problem: Problem, start: Positions, max_steps: int, price_steps: int = 0, seed: int = 0) -> Found:
    """Find a layout with no excess, from `start`, in which parts may be `UNPLACED`.

    After the first one, look for a lower sum of prices, until `price_steps` in a row have found none.
    """
    walk = _Walk(problem, start, np.random.default_rng(seed))
    best, lowest, last = None, np.inf, max_steps
    step = 0
    while step <= last:
        if len(overfull := walk.overfull()):
            walk.relieve(overfull[walk.dice.integers(len(overfull))])
        else:
            if (price := walk.prices_paid().sum()) < lowest:
                best, lowest, last = walk.hosts[walk.parts], price, min(max_steps, step + price_steps)
            if step >= last or not walk.economise():
                break
        step += MIRRORED_STEP if problem.mirroring else 1
    return Found(best, step)


class _Walk:
    """The working arrays of one search. They change in place, and nothing outside `search` sees them.

    Each node also hosts an empty part, so that a move is a swap with that. One more node, of endless room, hosts what
    is unplaced. Both come last, which makes `UNPLACED` that node's position.
    """

    def __init__(self, problem: Problem, start: Positions, dice: np.random.Generator) -> None:
        nodes, parts = problem.room.shape[1], len(start)
        self.dice, self.parts, self.empties = dice, np.arange(parts), np.arange(parts, parts + nodes)
        self.hosts = np.concatenate([np.full(parts, UNPLACED), np.arange(nodes)])
        self.takes = _padded(problem.takes, 0, 0, nodes)
        self.kinds, self.prices = _padded(problem.kinds, -1, nodes), _padded(problem.prices * PRICE_COST, 0, 1, 1)
        # What a node has too much, but for its reserve.
        self.over = -_padded(problem.room.clip(max=ENDLESS), ENDLESS, 0, 1)
        finite = np.where(np.isfinite(problem.room), problem.room, 0)
        self.scale = np.maximum(finite.sum(axis=1) / np.maximum((finite > 0).sum(axis=1), 1), 1)
        self.weights = np.ones_like(self.over)
        # The node that each part last left, and the swap up to which it may not return.
        self.swaps, self.left, self.barred_until = 0, self.hosts.copy(), np.full_like(self.hosts, -1)
        self.reserves = _Reserves(problem.mirroring, self.hosts) if problem.mirroring else None
        self.counts = _Counts(problem.quotas, self.hosts) if problem.quotas else None
        for part in self.parts[start != UNPLACED].tolist():
            self.put(part, start[part])
        sizes = (problem.takes / self.scale[:, None]).sum(axis=0)
        for part in np.argsort(-sizes, kind="stable").tolist():
            if self.hosts[part] == UNPLACED:
                self.insert(part)

    def excess(self) -> Floats:
        if not self.reserves:
            return self.over
        excess = self.over.copy()
        excess[self.reserves.rows] += self.reserves.largest
        return excess

    def overfull(self) -> Positions:
        overfull = self.excess().max(axis=0, initial=0) > 0
        overfull[self.hosts[self.parts[self.prices_paid() == np.inf]]] = True
        if self.counts:
            overfull[self.hosts[self.counts.in_breach()]] = True
        return np.flatnonzero(overfull)

    def prices_paid(self) -> Floats:
        return self.price(self.parts, self.hosts[self.parts])

    def price(self, parts: Positions, nodes: Positions, peers: Positions | None = None) -> Floats:
        """What the parts pay on these nodes, if their other halves are on the `peers` or stay where they are."""
        price: Floats = self.prices[self.kinds[parts], nodes]
        return price + self.reserves.price(parts, nodes, peers) if self.reserves else price

    def cost(self, excess: Floats, nodes: Positions, rows: slice = slice(None)) -> Floats:
        scale = self.scale[rows].reshape(-1, *[1] * nodes.ndim)
        costs = excess + FIXED_COST * scale
        costs *= excess > 0
        costs *= self.weights[rows].take(nodes, 1) / scale
        total: Floats = costs.sum(axis=0)
        return total

    def change(self, leaving: Positions, arriving: Positions) -> Floats:
        """How the cost changes if the `arriving` parts take the places of the `leaving` ones. The two broadcast."""
        nodes, before = self.hosts[leaving], self.excess()
        after = (self.over.take(nodes, 1) - self.takes.take(leaving, 1)) + self.takes.take(arriving, 1)
        peers = self.reserves.new_peers(leaving, arriving) if self.reserves else None
        # A start may have a part where it may not be. It then gains by leaving, but not endlessly.
        change = self.price(arriving, nodes, peers) - self.price(arriving, self.hosts[arriving]).clip(max=1)
        if (reserves := self.reserves) and peers is not None:
            rows = reserves.rows
            after[rows] += reserves.after_exchange(leaving, arriving, peers)
            secondaries, reserve = reserves.after_migration(leaving, arriving)
            change += self.cost(self.over[rows, secondaries] + reserve, secondaries, rows)
            change -= self.cost(before[rows, secondaries], secondaries, rows)
        if self.counts:
            change += QUOTA_COST * self.counts.change(leaving, arriving)
        total: Floats = change + self.cost(after, nodes) - self.cost(before.take(nodes, 1), nodes)
        return total

    def put(self, part: int, node: int) -> None:
        source = self.hosts[part]
        self.over[:, source] -= self.takes[:, part]
        self.over[:, node] += self.takes[:, part]
        if self.reserves:
            self.reserves.move(part, node)
        if self.counts:
            self.counts.move(part, node)
        self.hosts[part] = node

    def insert(self, part: int, avoiding: int = UNPLACED) -> None:
        """Put an unplaced part where it costs least. If a mirror's other half is unplaced too, that follows."""
        change = self.change(self.empties, np.array([part]))
        if avoiding != UNPLACED:
            change[avoiding] += 1e9
        if self.reserves:
            # Mirrors that are spread out need the least reserve.
            change += 1e-9 * self.dice.random(len(change))
        self.put(part, int(change.argmin()))
        if self.reserves and self.hosts[partner := int(self.reserves.partner[part])] == UNPLACED:
            self.insert(partner, avoiding)

    def relieve(self, node: int) -> None:
        """Make the best move or swap of a part on `node`."""
        here = self.hosts[self.parts] == node
        own, others = self.parts[here], self.parts[~here]
        if not self.reserves and len(own) > 8:
            own = own[np.unique(self.kinds[own], return_index=True)[1]]
        if len(own) * len(others) > MAX_SWAPS:
            others = self.dice.choice(others, 1 + MAX_SWAPS // len(own))
        others = np.concatenate([others, self.empties[:node], self.empties[node + 1 :]])
        ours, theirs = own[:, None], others[None, :]
        change = self.change(ours, theirs) + self.change(theirs, ours) + 1e-9 * self.dice.random(len(others))
        barred = self.is_barred(ours, theirs) | self.is_barred(theirs, ours)
        change[barred | self.are_alike(ours, theirs)] = np.inf
        best = change.min(initial=np.inf)
        if best > -1e-6:
            self.weights[:, node] += self.excess()[:, node] > 0
            if self.counts:
                self.counts.weigh_up(own)
            if self.reserves and len(own) and self.dice.random() < RESTART_SHARE:
                self.place_anew(self.reserves, int(self.dice.choice(own)))
                return
        if best < np.inf:
            row, column = divmod(int(change.argmin()), len(others))
            self.swap(int(own[row]), int(others[column]))
        self.swaps += 1
        if self.swaps % DECAY_STEPS == 0:
            self.weights = 1 + DECAY * (self.weights - 1)

    def economise(self) -> bool:
        """Send some part to a cheaper node, room or not. False if every part has its lowest price."""
        lowest = self.prices[:, :-1].min(axis=1)[self.kinds[self.parts]]
        if not len(dear := np.flatnonzero(self.prices_paid() > lowest)):
            return False
        part = int(self.dice.choice(dear))
        ours = np.array([part])
        prices = self.price(ours, self.hosts)
        others = np.flatnonzero(prices < prices[part])
        change = self.change(ours, others) + self.change(others, ours) + 1e-9 * self.dice.random(len(others))
        if change.min(initial=np.inf) < np.inf:
            self.swap(part, int(others[change.argmin()]))
        elif self.reserves:
            self.place_anew(self.reserves, part)
        return True

    def place_anew(self, reserves: "_Reserves", part: int) -> None:
        node = int(self.hosts[part])
        for half in (part, int(reserves.partner[part])):
            self.put(half, UNPLACED)
        self.insert(part, avoiding=node)

    def swap(self, one: int, other: int) -> None:
        for part, node in ((one, int(self.hosts[other])), (other, int(self.hosts[one]))):
            if part < len(self.parts):
                self.left[part], self.barred_until[part] = self.hosts[part], self.swaps + TABU_STEPS
                self.put(part, node)

    def is_barred(self, leaving: Positions, arriving: Positions) -> Mask:
        barred: Mask = (self.left[arriving] == self.hosts[leaving]) & (self.barred_until[arriving] >= self.swaps)
        return barred

    def are_alike(self, ours: Positions, theirs: Positions) -> Mask:
        """Whether a swap would change nothing."""
        alike: Mask = self.kinds[ours] == self.kinds[theirs]
        return alike & (self.reserves.peers(ours) == self.reserves.peers(theirs)) if self.reserves else alike


class _Reserves:
    """What each secondary keeps for each failure domain, with the largest two."""

    def __init__(self, mirroring: Mirroring, hosts: Positions) -> None:
        nodes = len(mirroring.prices)
        self.hosts, self.rows = hosts, slice(len(mirroring.standby))
        self.partner = np.concatenate([mirroring.partner, np.arange(len(mirroring.partner), len(hosts))])
        self.is_secondary = _padded(mirroring.is_secondary, False, nodes)
        self.is_half = self.partner != np.arange(len(hosts))
        standby = _padded(mirroring.standby, 0, 0, nodes) * self.is_half
        self.as_secondary, self.as_primary = standby * self.is_secondary, standby * ~self.is_secondary
        self.kept, self.prices = _padded(mirroring.kept, 0, 0, 1, 1), _padded(mirroring.prices * PRICE_COST, 0, 1, 1)
        self.domain = np.append(np.arange(nodes) if mirroring.domain is None else mirroring.domain, UNPLACED)
        self.second, self.largest = np.moveaxis(np.sort(self.kept)[:, :, -2:], 2, 0).copy()

    def peers(self, parts: Positions) -> Positions:
        return np.where(self.is_half[parts], self.hosts[self.partner[parts]], UNPLACED)

    def move(self, part: int, node: int) -> None:
        source, peer = self.hosts[part], self.hosts[self.partner[part]]
        if self.is_half[part] and peer != UNPLACED:
            amounts = self.as_secondary[:, part] + self.as_primary[:, part]
            for host, sign in ((source, -1), (node, 1)):
                if host != UNPLACED:
                    secondary, primary = (host, peer) if self.is_secondary[part] else (peer, host)
                    self.kept[:, secondary, self.domain[primary]] += sign * amounts
                    self.second[:, secondary], self.largest[:, secondary] = np.sort(self.kept[:, secondary])[:, -2:].T

    def without(self, secondaries: Positions, primaries: Positions, amounts: Floats) -> Floats:
        kept, largest = self.kept[:, secondaries, primaries], self.largest[:, secondaries]
        reserve: Floats = np.where(kept < largest, largest, np.maximum(kept - amounts, self.second[:, secondaries]))
        return reserve

    def new_peers(self, leaving: Positions, arriving: Positions) -> Positions:
        """Where the other halves of the `arriving` are afterwards. The halves of one mirror may swap."""
        return np.where(self.partner[arriving] == leaving, self.hosts[arriving], self.peers(arriving))

    def after_exchange(self, leaving: Positions, arriving: Positions, new: Positions) -> Floats:
        """The reserve of the node on which the parts are exchanged. `new` are the peers of the `arriving`."""
        nodes, old, new = self.hosts[leaving], self.domain[self.peers(leaving)], self.domain[new]
        freed = self.as_secondary[:, leaving]
        grown = self.kept[:, nodes, new] + self.as_secondary[:, arriving] - freed * (old == new)
        reserve: Floats = np.maximum(self.without(nodes, old, freed), grown)
        return reserve

    def after_migration(self, leaving: Positions, arriving: Positions) -> tuple[Positions, Floats]:
        """The secondaries of the `arriving` primaries, and their reserves afterwards."""
        secondaries = self.peers(arriving)
        amounts = self.as_primary[:, arriving] * (self.partner[arriving] != leaving)
        freed = self.as_primary[:, leaving] * (self.peers(leaving) == secondaries)
        old, new = self.domain[self.hosts[arriving]], self.domain[self.hosts[leaving]]
        grown = self.kept[:, secondaries, new] + amounts * (old != new) - freed
        return secondaries, np.maximum(self.without(secondaries, old, amounts), grown)

    def price(self, parts: Positions, nodes: Positions, peers: Positions | None) -> Floats:
        peers = self.peers(parts) if peers is None else peers
        price: Floats = np.where(self.is_secondary[parts], self.prices[peers, nodes], self.prices[nodes, peers])
        return price


class _Counts:
    """How much room each domain of each quota has left, and what a breach of it weighs."""

    def __init__(self, quotas: Quotas, hosts: Positions) -> None:
        self.hosts, self.keys = hosts, _padded(quotas.keys, 0, len(hosts) - len(quotas.keys), 0)
        self.domains = _padded(quotas.domains, quotas.domains[0, 0], 0, 1)
        self.left, self.weights = quotas.limits.copy(), np.ones(len(quotas.limits))
        self.bound = np.flatnonzero(self.keys.any(axis=1))

    def of(self, parts: Positions, nodes: Positions) -> Positions:
        domains: Positions = self.domains[self.keys[parts], nodes[..., None]]
        return domains

    def move(self, part: int, node: int) -> None:
        self.left[self.domains[self.keys[part], self.hosts[part]]] += 1
        self.left[self.domains[self.keys[part], node]] -= 1

    def in_breach(self) -> Positions:
        parts: Positions = self.bound[(self.left[self.of(self.bound, self.hosts[self.bound])] < 0).any(axis=1)]
        return parts

    def weigh_up(self, parts: Positions) -> None:
        domains = self.of(parts, self.hosts[parts])
        self.weights[domains] += self.left[domains] < 0

    def change(self, leaving: Positions, arriving: Positions) -> Floats:
        nodes = self.hosts[leaving]
        old, new, freed = self.of(arriving, self.hosts[arriving]), self.of(arriving, nodes), self.of(leaving, nodes)
        left = self.left[new] + (new == old) + (new[..., None] == freed[..., None, :]).any(axis=-1)
        change: Floats = (self.weights[new] * (left < 1) - self.weights[old] * (self.left[old] < 0)).sum(axis=-1)
        return change


def _padded(array: np.ndarray, value: float, *more: int) -> np.ndarray:
    """With so many `more` entries at the end of each axis."""
    return np.pad(array, [(0, count) for count in more], constant_values=value)
