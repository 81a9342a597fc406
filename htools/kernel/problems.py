"""A cluster's limits as a problem for the local search, and its answer as nodes."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from htools.kernel.arrays import Floats, Positions
from htools.kernel.bounds.linear import Hosts, Standby, charges, standby_amounts, standbys
from htools.kernel.columns import Columns, desired_locations
from htools.kernel.layout import can_migrate, location_faults, positions
from htools.kernel.local_search import UNPLACED, Mirroring, Problem, Quotas, search
from htools.kernel.mirrors import mirrored
from htools.kernel.n1.redundancy import N1Check
from htools.kernel.n1.restarts import lots_of
from htools.kernel.n1.targets import equipped, failover_targets
from htools.kernel.tags import exclusion_tags
from htools.kernel.trial import PASSED, Trial, restricted
from htools.model.instance import Instance, is_rebuilt
from htools.model.resources import RESERVE
from htools.model.restriction import ROLES, Restriction, avoided
from htools.model.rule import Quota
from htools.model.values import replace

# The search keeps tables of all pairs of nodes.
MAX_PAIRED_NODES = 2_000


class Opening(NamedTuple):
    """The candidates of one instance in one group, as the allocator tries them."""

    trial: Trial
    restrictions: Sequence[Restriction]
    last_resort: bool = False
    check_n1: bool = False


class Kind(Struct, frozen=True):
    """Instances that may swap places."""

    sample: Instance
    # By role and node. It is infinite where the node is closed.
    prices: Floats
    # Only the hard limits hold.
    forced: bool
    quotas: Sequence[Quota] = ()
    # It is in the columns already, and only its failover target is wanted.
    present: bool = False

    @property
    def has_target(self) -> bool:
        """Whether its second role is no mirror, but the node that keeps room for it in case its primary fails."""
        return len(self.prices) > self.sample.node_count

    @property
    def has_places(self) -> bool:
        return bool(np.isfinite(self.prices).any(axis=1).all())


class Catalog(Struct, frozen=True):
    """A problem with one part for each role of each kind, from which any number of instances can be drawn."""

    problem: Problem
    # The nodes of the problem, as positions in the columns.
    nodes: Positions
    parts_of: Sequence[range]


def kind_of(columns: Columns, sample: Instance, openings: Iterable[Opening], forced: bool) -> Kind:
    """A node costs 1 for each thing that the allocator has against it: last resort, avoided, or the wrong location."""
    prices = np.full((sample.node_count, len(columns.layout.names)), np.inf)
    for trial, restrictions, last_resort, _ in openings:
        steering = [restriction for restriction in avoided(restrictions) if restriction.steers]
        for at, (role, grid) in enumerate(trial.candidates.roles):
            nodes = grid.ravel()[(trial.verdicts == PASSED).any(axis=1 - at)]
            prices[at, nodes] = restricted(columns, steering, role, nodes) > 0
            if role == "primary":
                desired = desired_locations(columns.layout, sample)
                prices[at, nodes] += last_resort + location_faults(columns.layout, desired, nodes, None)
    return Kind(sample, prices, forced)


def with_failover_target(columns: Columns, kind: Kind) -> Kind:
    """Keep N+1 for a kind with no secondary: some node keeps room for each instance, as a DRBD secondary would."""
    nodes, primaries = np.arange(len(columns.layout.names)), np.isfinite(kind.prices[0])
    groups = np.array([group.order for group in columns.layout.group_of])
    targets = np.isin(groups, groups[primaries]) & columns.hardware.failover_target
    return replace(
        kind, prices=np.array([kind.prices[0], np.where(targets & equipped(columns, kind.sample, nodes), 0, np.inf)])
    )


def bystanders_in(n1_check: N1Check) -> Iterator[tuple[Kind, int]]:
    """The kinds of the instances that stay on their nodes but need a failover target, with their counts."""
    columns = n1_check.columns
    for node in columns.layout.members[n1_check.group].tolist():
        at_home = np.where(np.arange(len(columns.layout.names)) == node, 0, np.inf)[None]
        for alike in lots_of(columns, columns.primaries[node]).instances:
            kind = with_failover_target(columns, Kind(alike[0], at_home, forced=True, present=True))
            yield from [(kind, len(alike))] * kind.has_places


def catalog_of(columns: Columns, kinds: Sequence[Kind], forced: bool, check_n1: bool) -> Catalog | None:
    """The kinds' instances must not be in `columns`, unless on closed nodes. None if there are too many pairs."""
    prices = np.concatenate([kind.prices for kind in kinds])
    nodes, paired = np.flatnonzero(np.isfinite(prices).any(axis=0)), len(prices) > len(kinds)
    if paired and len(nodes) > MAX_PAIRED_NODES:
        return None
    ends = np.cumsum([len(kind.prices) for kind in kinds]).tolist()
    parts_of = [range(end - len(kind.prices), end) for kind, end in zip(kinds, ends, strict=True)]
    takes, room = _takes(columns, kinds, nodes), _room(columns, nodes)
    rebuilds = any(kind.has_target and is_rebuilt(kind.sample) for kind in kinds) and not columns.hardware.unreported
    reserves = list(standbys(columns.rows, forced, check_n1 or paired, rebuilds))
    held = [_reserve_to_hold(columns, reserve, room, nodes) for reserve in reserves]
    mirroring = None
    if paired:
        kept = [
            mirrored(columns.mirrors, reserve.entry, nodes[None, :], nodes[:, None]) * (amounts > 0)[:, None]
            for reserve, amounts in zip(reserves, held, strict=True)
        ]
        for table, amounts in zip(kept, held, strict=True):
            # A node mirrors nothing for itself, so that place can stand for the primaries outside the problem.
            np.fill_diagonal(table, np.where(table.max(axis=1) < amounts, amounts, 0))
        mirroring = _mirroring(columns, kinds, reserves, np.array(kept), _pair_prices(columns, nodes, check_n1))
        _, firsts, domains = np.unique(columns.layout.domain[nodes], return_index=True, return_inverse=True)
        mirroring = replace(mirroring, domain=firsts[domains])
    else:
        room[[reserve.row for reserve in reserves]] -= np.reshape(held, (len(reserves), len(nodes)))
    rows = _binding_rows(takes, room, [reserve.row for reserve in reserves] if paired else [])
    quotas = _quotas(columns, kinds, nodes)
    problem = Problem(room[rows], takes[rows], prices[:, nodes], np.arange(len(prices)), mirroring, quotas)
    return Catalog(problem, nodes, parts_of)


def find_hosts(
    catalog: Catalog, instances: Sequence[tuple[int, Hosts]], max_steps: int, price_steps: int = 0, seed: int = 0
) -> tuple[list[Hosts] | None, int]:
    """Search for the hosts of some instances, each given by its kind and its first hosts, if any. Also the steps."""
    problem, slot_of = catalog.problem, {node: slot for slot, node in enumerate(catalog.nodes.tolist())}
    drawn = [
        (part, hosts[role] if role < len(hosts) else None)
        for kind, hosts in instances
        for role, part in enumerate(catalog.parts_of[kind])
    ]
    parts, start = np.array([part for part, _ in drawn]), np.array([slot_of.get(node, UNPLACED) for _, node in drawn])
    mirroring, quotas = problem.mirroring, problem.quotas
    if mirroring:
        partner = np.arange(len(parts)) + (mirroring.partner[parts] - parts)
        secondary, standby = mirroring.is_secondary[parts], mirroring.standby[:, parts]
        mirroring = replace(mirroring, partner=partner, is_secondary=secondary, standby=standby)
    quotas = quotas and replace(quotas, keys=quotas.keys[parts])
    problem = Problem(problem.room, problem.takes[:, parts], problem.prices, parts, mirroring, quotas)
    hosts, steps = search(problem, start, max_steps, price_steps, seed)
    if hosts is None:
        return None, steps
    nodes = iter(catalog.nodes[hosts].tolist())
    return [tuple(next(nodes) for _ in catalog.parts_of[kind]) for kind, _ in instances], steps


def _takes(columns: Columns, kinds: Sequence[Kind], nodes: Positions) -> Floats:
    """What is charged under one kind of storage has no limit under the other, so the two can be joined."""
    parts = [(kind, role) for kind in kinds for role in ROLES[: len(kind.prices)]]
    takes = np.zeros((len(columns.rows.measures), len(parts)))
    for exclusive in set(columns.hardware.exclusive_storage[nodes].tolist()):
        for part, (kind, role) in enumerate(parts):
            if kind.present or (role == "secondary" and kind.has_target):
                continue
            for row, amount in charges(columns.rows, kind.sample, role, exclusive, kind.forced).items():
                takes[row, part] = max(takes[row, part], amount)
    return takes


def _room(columns: Columns, nodes: Positions) -> Floats:
    free = columns.free[: len(columns.rows.measures), nodes]
    keeps_spare = np.array([resource.keeps_spare for resource, _ in columns.rows.measures])[:, None]
    parts = np.array([resource.parts for resource, _ in columns.rows.measures])[:, None]
    room = np.where(keeps_spare, np.ceil(free) - 1, np.floor(free * parts))
    # A node that is short of its reserve already is not held to it.
    reserve = columns.rows.now[RESERVE.name]
    room[reserve, room[reserve] < columns.reserved_memory[nodes]] = np.inf
    return room.clip(min=0)


def _reserve_to_hold(columns: Columns, reserve: Standby, room: Floats, nodes: Positions) -> Floats:
    """The most that each node keeps for one primary, or 0 where it has not that much."""
    mirrors, kept = columns.mirrors, np.zeros(len(columns.layout.names))
    np.maximum.at(kept, mirrors.keys[:-1] % mirrors.node_count, mirrors.amounts[reserve.entry, :-1])
    return np.where(kept[nodes] <= room[reserve.row], kept[nodes], 0)


def _binding_rows(takes: Floats, room: Floats, first: list[int]) -> list[int]:
    """`first`, and then each row that limits something and is not implied by an earlier one."""
    rows, limiting = list(first), np.flatnonzero(takes.any(axis=1) & np.isfinite(room).any(axis=1)).tolist()
    for row in sorted(limiting, key=lambda row: room[row].sum()):
        if not any((takes[row] <= takes[other]).all() and (room[other] <= room[row]).all() for other in rows):
            rows.append(row)
    return rows


def _pair_prices(columns: Columns, nodes: Positions, check_n1: bool) -> Floats:
    layout, primaries, secondaries = columns.layout, nodes[:, None], nodes[None, :]
    groups = np.array([layout.group_of[node].order for node in nodes.tolist()])
    allowed = (groups[:, None] == groups) & (layout.domain[primaries] != layout.domain[secondaries])
    if check_n1:
        allowed &= failover_targets(columns, primaries, secondaries) & can_migrate(layout, primaries, secondaries)
    return np.where(allowed, location_faults(layout, frozenset(), primaries, secondaries), np.inf)


def _mirroring(
    columns: Columns, kinds: Sequence[Kind], reserves: Sequence[Standby], kept: Floats, prices: Floats
) -> Mirroring:
    to_partner = np.array([step for kind in kinds for step in ((0,), (1, -1))[len(kind.prices) - 1]])
    amounts = np.array([standby_amounts(columns.rows, kind.sample) for kind in kinds for _ in kind.prices])
    standby = amounts.T[[reserve.entry for reserve in reserves]]
    return Mirroring(np.arange(len(to_partner)) + to_partner, to_partner < 0, standby, kept, prices)


def _quotas(columns: Columns, kinds: Sequence[Kind], nodes: Positions) -> Quotas | None:
    """Each kind's quotas, in as few keys as will keep those of one key on different nodes."""
    domain_of: dict[Hashable, tuple[int, float]] = {None: (0, np.inf)}
    key_of = {np.zeros(len(nodes), int).tobytes(): 0}
    keys: list[list[int]] = []
    for kind in kinds:
        layers: list[Positions] = []
        for key, members, limit in _limits_on(columns, kind, nodes):
            layer = next((layer for layer in layers if not layer[members].any()), None)
            if layer is None:
                layers.append(layer := np.zeros(len(columns.layout.names), int))
            layer[members] = domain_of.setdefault(key, (len(domain_of), max(limit, 0)))[0]
        keys += [[key_of.setdefault(layer[nodes].tobytes(), len(key_of)) for layer in layers], []][: len(kind.prices)]
    if not (width := max(map(len, keys))):
        return None
    domains = np.array([np.frombuffer(layer, int) for layer in key_of])
    limits = np.array([limit for _, limit in domain_of.values()])
    return Quotas(np.array([own + [0] * (width - len(own)) for own in keys]), domains, limits)


def _limits_on(columns: Columns, kind: Kind, nodes: Positions) -> Iterator[tuple[Hashable, Positions, int]]:
    if not (kind.forced or kind.sample.forthcoming):
        for tag in sorted(exclusion_tags(columns.layout, kind.sample)):
            yield from ((("exclusion", tag, node), np.array([node]), 1) for node in nodes.tolist())
    yield from ((quota.key, positions(columns.layout, quota.nodes), quota.left) for quota in kind.quotas)


def at_home_on(kind: Kind, home: Hosts) -> Kind:
    """Add the price of leaving home: 1 for a new node, and less for the other role on a node that has the disks."""
    prices = kind.prices + 1
    for held, node in enumerate(home):
        prices[:, node] -= [1 if role == held else 0.75 for role in range(len(prices))]
    return replace(kind, prices=prices)


def nearest_start(kind: Kind, home: Hosts) -> Hosts:
    """Start at home as far as it is open. A mirror whose primary must leave starts as after its failover."""
    is_open = np.isfinite(kind.prices)
    if len(home) > 1 and not is_open[0, home[0]] and is_open[0, home[1]]:
        home = home[::-1]
    return tuple(node if is_open[role, node] else UNPLACED for role, node in enumerate(home))
