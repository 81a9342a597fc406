"""The limits of each node as inequalities. Whatever the allocator would accept satisfies them all."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from toolz import concat, groupby

from htools.kernel.bounds.linear import ANY, Hosts, Standby, charges_on, kept_for, kept_on, room_in
from htools.kernel.columns import Columns, usable_nodes
from htools.kernel.state import State
from htools.kernel.tags import exclusion_tags
from htools.model.options import Options
from htools.model.restriction import ROLES
from htools.packing.lots import Lot
from htools.packing.program import Inequality, Terms, Variable, at_most

# By node and row, what the new instances take.
Loads: TypeAlias = Mapping[tuple[int, int], Terms]


class Count(NamedTuple):
    """A variable: how many of a lot have these hosts."""

    lot: Lot
    hosts: Hosts

    @property
    def in_roles(self) -> "list[InRole]":
        return [InRole(self.lot, role, node) for role, node in enumerate(self.hosts) if node != ANY]


class InRole(NamedTuple):
    """A variable: how many of a lot have a node as their primary (0) or their secondary (1)."""

    lot: Lot
    role: int
    node: int


def counts_by_role(counts: Iterable[Count]) -> dict[InRole, list[Count]]:
    found = defaultdict(list)
    for count in counts:
        for in_role in count.in_roles:
            found[in_role].append(count)
    return found


def loads_of(columns: Columns, roles: Iterable[InRole], forced: bool) -> Loads:
    loads: dict[tuple[int, int], dict[Variable, int]] = defaultdict(dict)
    for in_role in roles:
        for row, amount in charges_on(columns, in_role.lot.sample, ROLES[in_role.role], in_role.node, forced).items():
            loads[in_role.node, row][in_role] = amount
    return dict(loads)


def most_in_role(columns: Columns, in_role: InRole, forced: bool) -> float:
    lot, role, node = in_role
    charged = charges_on(columns, lot.sample, ROLES[role], node, forced).items()
    rooms = ((room_in(columns, row, node), amount) for row, amount in charged)
    return min([len(lot.instances), *(room // amount for room, amount in rooms if room < amount * len(lot.instances))])


def within_room(columns: Columns, loads: Loads) -> Iterator[Inequality]:
    return (at_most(terms, room_in(columns, row, node)) for (node, row), terms in loads.items())


def standing_by(
    columns: Columns, standby: Standby, loads: Loads, node: int, mirrors: Sequence[Count]
) -> Iterator[Inequality]:
    """`node` can take over from any one primary. If it is short of that already, it is not held to it."""
    kept, room = kept_on(columns, standby, node), room_in(columns, standby.row, node)
    if (most_kept := max(kept.values(), default=0)) <= room:
        own = loads.get((node, standby.row), {})
        yield at_most(own, room - most_kept)
        for primary, counts in groupby(lambda count: count.hosts[0], mirrors).items():
            taken_over = {count: kept_for(columns, standby, count.lot.sample) for count in counts}
            # With the primaries unknown, the most that it keeps for one is at least the mean.
            peers = len(usable_nodes(columns, columns.layout.group_of[node].name)) - 1 if primary == ANY else 1
            scaled = {variable: peers * amount for variable, amount in own.items()}
            yield at_most(scaled | taken_over, peers * (room - kept.get(primary, 0)))


def both_halves(columns: Columns, halves: Iterable[Count]) -> Iterator[Inequality]:
    """In each group, a lot has as many mirrors as primaries."""
    for alike in groupby(lambda half: (half.lot, columns.layout.group_of[max(half.hosts)].name), halves).values():
        yield Inequality({half: 1 if half.hosts[0] == ANY else -1 for half in alike}, 0, 0)


def kept_apart(columns: Columns, primaries: Iterable[InRole]) -> Iterator[Inequality]:
    """A node has one primary of each exclusion tag."""
    present = (primary for primary in primaries if not primary.lot.sample.forthcoming)
    tagged = ((tag, primary) for primary in present for tag in exclusion_tags(columns.layout, primary.lot.sample))
    for rivals in groupby(lambda pair: (pair[0], pair[1].node), tagged).values():
        yield at_most({primary: 1 for _, primary in rivals}, 1)


def within_quotas(state: State, options: Options, primaries: Iterable[InRole]) -> Iterator[Inequality]:
    shared: dict[Hashable, tuple[int, list[InRole]]] = {}
    by_lot: dict[Lot, list[InRole]] = groupby(lambda primary: primary.lot, primaries)
    for lot, in_roles in by_lot.items():
        on_node = {state.columns.layout.names[in_role.node]: in_role for in_role in in_roles}
        for quota in concat(rule.quotas(state, lot.sample) for rule in options.rules):
            _, members = shared.setdefault(quota.key, (quota.left, []))
            members += (on_node[name] for name in sorted(quota.nodes & on_node.keys()))
    return (at_most(dict.fromkeys(members, 1), left) for left, members in shared.values())
