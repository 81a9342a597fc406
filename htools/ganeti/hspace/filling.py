"""Placing instances of one size until one no longer fits.

It is not quite `hail`. Ganeti's hspace tries all allocable groups as equals and never as dedicated, makes no
allowance for old damage, and leaves the N+1 simulation out for DRBD.
"""

from itertools import islice

from msgspec import Struct

from htools.allocator.answer import Allocator, answer
from htools.allocator.hooks import NO_HOOKS
from htools.ganeti.hspace.sizes import AllocSize, Kind, instance_of
from htools.kernel.n1.redundancy import losses
from htools.kernel.score import scope_of
from htools.kernel.series import place_series
from htools.kernel.state import State, add_instance
from htools.model.cluster import Group
from htools.model.instance import Instance
from htools.model.names import unused_names
from htools.model.options import Options
from htools.model.outcomes import Allocation, GroupResults
from htools.model.refusals import FailStats, NodeRefusal
from htools.model.requests import Allocate
from htools.model.values import either, replace


class Rules(Struct, frozen=True):
    kind: Kind
    # Those that may be used.
    groups: tuple[Group, ...]
    # Those that must be N+1 for anything to be placed, in any group. With none, there is no simulation.
    guarded: tuple[str, ...]
    # One of them is not N+1 to begin with.
    blocked: bool


class Testbed(Struct, frozen=True):
    """A state on which sizes are tried."""

    state: State
    options: Options
    # A guarded group is not N+1 already.
    blocked: bool


class Fit(Struct, frozen=True):
    """`nodes` is empty if the instance fits nowhere."""

    nodes: tuple[str, ...]
    fail_stats: tuple[FailStats, ...]


class Filled(Struct, frozen=True):
    state: State
    placed: tuple[tuple[str, AllocSize], ...] = ()
    # What stood in the way of one more.
    fail_stats: tuple[FailStats, ...] = ()


def is_redundant(state: State, group: str) -> bool:
    return not any(losses(state.columns, scope_of(state.columns), group))


def guarded_bench(rules: Rules, state: State) -> Testbed:
    """For a state that was filled without the simulation, and so may have lost N+1 since."""
    return _bench(replace(rules, blocked=not all(is_redundant(state, group) for group in rules.guarded)), state)


def filling_bench(rules: Rules, state: State) -> Testbed:
    return _bench(replace(rules, guarded=(), blocked=False) if rules.kind.template == "drbd" else rules, state)


def _bench(rules: Rules, state: State) -> Testbed:
    options = Options(check_n1=bool(rules.guarded) and not rules.blocked, equal_groups=rules.groups)
    return Testbed(state, options, rules.blocked)


def attempt(bench: Testbed, instance: Instance) -> Fit:
    outcome = answer(Allocator(bench.state, bench.options, NO_HOOKS), Allocate(instance, instance.node_count)).outcome
    group_results = outcome.group_results if isinstance(outcome, Allocation) else outcome
    assert isinstance(group_results, GroupResults), "without hooks nothing is denied"
    fail_stats = [stats for result in group_results.results for stats in either(result).fail_stats]
    if bench.blocked:
        fail_stats += (
            FailStats(each.successes, NodeRefusal("n+1", each.nodes[0])) for each in group_results.placements
        )
    return Fit(outcome.nodes if isinstance(outcome, Allocation) and not bench.blocked else (), tuple(fail_stats))


def fill(rules: Rules, before: Filled, size: AllocSize, most: int | None) -> Filled:
    """`most` counts those that were placed before, too."""
    bench, placed = filling_bench(rules, before.state), list(before.placed)
    instance = instance_of(rules.kind, size)
    while True:
        state, check_n1 = bench.state, bench.options.check_n1
        if not bench.blocked:
            unused = unused_names(state.cluster.instances, "new-", len(placed))
            names = islice(unused, None if most is None else most - len(placed))
            state, series = place_series(state, rules.groups, instance, names, check_n1)
            placed += [(each.name, size) for each in series]
        # A series stops at the first setback; the allocator proper finds a runner-up, or the reasons.
        tried = attempt(replace(bench, state=state), instance)
        if not tried.nodes or len(placed) == most:
            return Filled(state, tuple(placed), tried.fail_stats)
        name = next(unused_names(state.cluster.instances, "new-", len(placed)))
        bench = replace(bench, state=add_instance(state, replace(instance, name=name), tried.nodes))
        placed.append((name, size))
