"""The integer model of one question: how many of each lot go on each node, or on each ordered pair.

A large group has too many pairs. Counting primaries and mirrors apart, as halves, gives no placement but still a bound.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from math import floor, inf
from typing import NamedTuple

from msgspec import Struct
from toolz import concat, groupby

from htools.kernel.bounds.capacity import outages_under, pool_of, taken_from_pool
from htools.kernel.bounds.linear import (
    ANY,
    Hosts,
    bulk_of,
    can_fail_over,
    failover_targets_under,
    halves_passing,
    hosts_passing,
    standbys,
)
from htools.kernel.n1.redundancy import N1Check
from htools.kernel.n1.restarts import lots_of
from htools.kernel.n1.targets import failover_targets_of, would_be_pinned
from htools.kernel.state import State
from htools.model.instance import Instance, is_rebuilt
from htools.model.options import Options
from htools.model.tags import required_tags
from htools.packing.limits import (
    Count,
    InRole,
    Loads,
    both_halves,
    counts_by_role,
    kept_apart,
    loads_of,
    most_in_role,
    standing_by,
    within_quotas,
    within_room,
)
from htools.packing.lots import Goal, Lot, checks_n1, n1_checks_for
from htools.packing.outages import Survivable, survivable
from htools.packing.program import Inequality, IntegerProgram, Variable, at_most, can_bind
from htools.packing.solver import solve

# The nodes or pairs that are open to the lots of one model. Pairs are much harder than nodes.
MAX_PLACES = 6_000
MAX_PAIRS: dict[Goal, int] = {"all": 3_000, "most": 800, "in-order": 800}
MAX_TARGETS = 300


class InTurn(NamedTuple):
    """A variable: whether the optional instance at this place in the list is placed."""

    number: int


class PackingQuestion(Struct, frozen=True):
    state: State
    options: Options
    # The nodes, pairs or halves that are open to each lot.
    lots: Mapping[Lot, Sequence[Hosts]]
    goal: Goal
    # The instances that may be left out.
    optional: Sequence[Instance]

    @property
    def lot_of(self) -> dict[str, Lot]:
        return {instance.name: lot for lot in self.lots for instance in lot.instances}


def solve_for(
    state: State, options: Options, lots: Sequence[Lot], goal: Goal, optional: Sequence[Instance]
) -> tuple[int, dict[str, Hosts]]:
    """A count that no placement can beat, and the hosts of the instances in the best one that turned up."""
    asked, pairs = sum(len(lot.instances) for lot in lots), sum(lot.places for lot in lots if lot.sample.node_count > 1)
    is_whole = pairs <= MAX_PAIRS[goal]
    passing = hosts_passing if is_whole else halves_passing
    places = {lot: [hosts for opening in lot.openings for hosts in passing(opening.trial)] for lot in lots}
    if not 0 < sum(map(len, places.values())) <= MAX_PLACES:
        return asked, {}
    program = program_for(PackingQuestion(state, options, places, goal, optional))
    values, ceiling = solve(program)
    if ceiling == -inf:
        # That says something only if the whole list was asked for.
        return asked - (goal == "all"), {}
    counts = Counter({count: number for count, number in values.items() if is_whole and isinstance(count, Count)})
    waiting = {lot: iter(lot.instances) for lot in lots}
    layout = {next(waiting[lot]).name: hosts for lot, hosts in counts.elements() if lot in waiting}
    return asked if goal == "all" else floor(min(asked, ceiling + 1e-4)), layout


def program_for(question: PackingQuestion) -> IntegerProgram:
    state, options, forced = question.state, question.options, question.options.ignore_soft_errors
    columns = state.columns
    checked = n1_checks_for(columns, options, question.lots) if checks_n1(question.lots) else []
    n1_checks = {n1_check.group: n1_check for n1_check in checked}
    counts = [count for lot in question.lots for count in _counts(question, n1_checks, lot)]
    roles = counts_by_role(counts)
    primaries, loads = [in_role for in_role in roles if not in_role.role], loads_of(columns, roles, forced)
    upper: dict[Variable, float] = {in_role: max(1, most_in_role(columns, in_role, forced)) for in_role in roles}
    for count in counts:
        upper[count] = min(upper[in_role] for in_role in count.in_roles)
    turns = list(map(InTurn, range(len(question.optional)))) if question.goal == "in-order" else []
    upper |= dict.fromkeys(turns, 1)
    targets = (
        _failover_targets(n1_checks) if any(len(count.hosts) > 1 and ANY not in count.hosts for count in counts) else {}
    )
    upper |= {count: len(lot.instances) for lot, own in targets.items() for count in own}
    inequalities = [
        *(Inequality({in_role: -1, **dict.fromkeys(parts, 1)}, 0, 0) for in_role, parts in roles.items()),
        *_demand(question, primaries, turns),
        *both_halves(columns, (count for count in counts if ANY in count.hosts)),
        *within_room(columns, loads),
        *(Inequality(dict.fromkeys(own, 1), len(lot.instances), len(lot.instances)) for lot, own in targets.items()),
        *_standing_by(question, n1_checks, [*counts, *concat(targets.values())], roles, loads),
        *([] if forced else kept_apart(columns, primaries)),
        *within_quotas(state, options, primaries),
    ]
    hosts = {in_role.node for in_role in roles}
    for group, own in groupby(lambda primary: columns.layout.group_of[primary.node].name, primaries).items():
        if n1_check := n1_checks.get(group):
            pinned = {lot for lot in question.lots if would_be_pinned(columns, group, lot.sample)}
            leaving = [primary for primary in own if primary.lot not in pinned]
            for holes in _survivable(n1_check, leaving, loads, hosts):
                upper |= holes.upper
                inequalities += holes.inequalities
            inequalities += _pooled(n1_check, leaving, forced)
    binding = [inequality for inequality in inequalities if can_bind(inequality, upper)]
    gains = {count: 1 for count in counts if count.hosts[0] != ANY and question.goal != "all"}
    return IntegerProgram(upper, binding, gains)


def _failover_targets(n1_checks: Mapping[str, N1Check]) -> dict[Lot, list[Count]]:
    """Where today's instances with no secondary may restart, beside the DRBD failovers. Too many are left out."""
    targets = {}
    for n1_check in n1_checks.values():
        columns = n1_check.columns
        for node in columns.layout.members[n1_check.group].tolist():
            for lot in (Lot(alike, ()) for alike in lots_of(columns, columns.primaries[node]).instances):
                targets[lot] = [Count(lot, (node, target)) for target in failover_targets_of(columns, node).tolist()]
    return targets if sum(map(len, targets.values())) <= MAX_TARGETS else {}


def _counts(question: PackingQuestion, n1_checks: Mapping[str, N1Check], lot: Lot) -> Iterator[Count]:
    columns = question.state.columns
    fails_over = lot.sample.template == "drbd" and any(bulk_of(columns.rows, lot.sample))
    for hosts in question.lots[lot]:
        guarded = fails_over and ANY not in hosts and columns.layout.group_of[hosts[0]].name in n1_checks
        if not guarded or can_fail_over(columns, hosts):
            yield Count(lot, hosts)


def _demand(question: PackingQuestion, primaries: Sequence[InRole], turns: Sequence[InTurn]) -> Iterator[Inequality]:
    by_lot = groupby(lambda primary: primary.lot, primaries)
    lot_of, optional = question.lot_of, question.optional
    numbers = groupby(lambda number: lot_of[optional[number].name], range(len(optional)))
    for lot in question.lots:
        placed: dict[Variable, int] = dict.fromkeys(by_lot.get(lot, ()), 1)
        own = numbers.get(lot, [])
        required = len(lot.instances) - len(own)
        if turns:
            yield Inequality(placed | {turns[number]: -1 for number in own}, required, required)
        else:
            yield Inequality(placed, len(lot.instances), required)
    yield from (Inequality({later: 1, earlier: -1}, 0) for earlier, later in pairwise(turns))


def _standing_by(
    question: PackingQuestion,
    n1_checks: Mapping[str, N1Check],
    counts: Sequence[Count],
    roles: Mapping[InRole, Sequence[Count]],
    loads: Loads,
) -> Iterator[Inequality]:
    columns, forced = question.state.columns, question.options.ignore_soft_errors
    mirrors = groupby(lambda count: count.hosts[1], (count for count in counts if len(count.hosts) > 1))
    rebuilds = not columns.hardware.unreported and any(
        is_rebuilt(count.lot.sample) for count in concat(mirrors.values())
    )
    for node in sorted({in_role.node for in_role in roles}):
        n1_check = n1_checks.get(columns.layout.group_of[node].name)
        # Without N+1, a secondary needs the room for a failover only at the time when it is chosen.
        for standby in standbys(columns.rows, forced, bool(n1_check), rebuilds):
            yield from standing_by(
                n1_check.columns if n1_check else columns, standby, loads, node, mirrors.get(node, ())
            )


def _survivable(n1_check: N1Check, primaries: Sequence[InRole], loads: Loads, hosts: set[int]) -> Iterator[Survivable]:
    """N+1 for the whole group, and again among the nodes of each tag that some instance requires."""
    required = {tag for primary in primaries for tag in required_tags(primary.lot.sample.tags)}
    for tag in (None, *sorted(required.union(n1_check.columns.confinement.displaced))):
        confined = [primary for primary in primaries if tag is None or tag in required_tags(primary.lot.sample.tags)]
        yield survivable(
            n1_check.columns.rows, (n1_check.group, tag), failover_targets_under(n1_check, tag), confined, loads, hosts
        )


def _pooled(n1_check: N1Check, primaries: Sequence[InRole], forced: bool) -> Iterator[Inequality]:
    """Whichever node fails, the others together have room for all the new instances."""
    columns = n1_check.columns
    pool = pool_of(columns, n1_check.group, outages_under(n1_check), forced)
    taken = {lot: taken_from_pool(columns, lot.sample) for lot in {primary.lot for primary in primaries}}
    for row in columns.rows.hard_rows:
        yield at_most({primary: int(taken[primary.lot][row]) for primary in primaries}, pool[row])
