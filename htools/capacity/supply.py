"""An upper bound on what a cluster holds that is linear in the nodes bought, so that a solver can choose them.

Its measures are those of `kernel.bounds.capacity.supply_of`: places for each size, and room in sum.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from math import inf, isfinite
from statistics import fmean
from typing import Any, NamedTuple, TypeAlias

from msgspec import Struct

from htools.allocator.answer import Allocator
from htools.capacity.bound import is_open_to
from htools.capacity.demand import Size, request_for
from htools.kernel.bounds.capacity import (
    guarded_measures,
    n1_checks_of,
    outages_under,
    supply_of,
    supply_taken,
    supply_through,
)
from htools.kernel.columns import is_dedicated, usable_nodes
from htools.model.cluster import MAX_GROUP_NODES, Node
from htools.model.names import unused_names
from htools.model.options import restrictions_on
from htools.model.restriction import open_nodes
from htools.model.tags import REQUIRE_STEM, USES_STEM, failure_domain, tolerated_key
from htools.packing.program import Inequality, IntegerProgram

# How many nodes are bought of each choice of a model and a group.
Counts: TypeAlias = tuple[int, ...]


class Ceiling(NamedTuple):
    """In each measure a group has at most `base`, and `gains` for each node of a choice; less one node of `lost`."""

    base: Sequence[float]
    gains: Mapping[int, Sequence[float]]
    lost: int | None = None


class Supply(Struct, frozen=True):
    # What one instance takes in each measure.
    takes: Mapping[Size, Sequence[float]]
    # By group. The first is without N+1.
    ceilings: Mapping[str, Sequence[Ceiling]]


def linear_supply(today: Allocator, probed: Allocator, samples: Sequence[Node], sizes: Sequence[Size]) -> Supply:
    """Measure the cluster of `today`, and each choice by its sample, an empty node that only `probed` has."""
    name, forced = next(unused_names(today.state.cluster.instances, "new")), today.options.ignore_soft_errors
    instances = [request_for(size, name).instance for size in sizes]
    columns, cluster = probed.state.columns, probed.state.cluster
    # A quota depends on where the nodes go, so only the other rules count.
    closed = [
        [rule for rule in restrictions_on(probed.options, probed.state, one) if not rule.quota] for one in instances
    ]

    def measured(group: str, nodes: Sequence[str]) -> list[float]:
        allowed = (is_open_to(cluster.groups[group], size) for size in sizes)
        primaries = [
            open_nodes(rules, "primary", nodes) if is_open else ()
            for rules, is_open in zip(closed, allowed, strict=True)
        ]
        return supply_of(columns, cluster.groups[group], nodes, instances, primaries, forced)

    def ceilings(group: str) -> Iterator[Ceiling]:
        hosts = usable_nodes(today.state.columns, group)
        base = measured(group, hosts)
        gains = {at: measured(group, [node.name]) for at, node in enumerate(samples) if node.group == group}
        yield Ceiling(base, gains)
        # An instance that its tags confine may be excused from N+1.
        is_confined = any(tag.startswith((REQUIRE_STEM, USES_STEM)) for size in sizes for tag in size.tags)
        if not hosts or is_confined or not today.options.check_n1 or is_dedicated(columns, group):
            return
        outages = [
            outage
            for n1_check in n1_checks_of(today.state.columns, group, today.options)
            for outage in outages_under(n1_check)
        ]
        left = [supply_through(today.state.columns, outage, instances) for outage in outages]
        if left:
            yield Ceiling(list(map(min, zip(*left, strict=True))), gains)
        domains = {failure_domain(cluster, cluster.nodes[host]) for host in hosts} - {None}
        if left and len(domains) > 1:
            # Each new node is lost in one of the outages, so on their mean it adds that much less.
            shares = {at: 1 - (failure_domain(cluster, samples[at]) in domains) / len(left) for at in gains}
            lessened = {at: [shares[at] * gain for gain in gains[at]] for at in gains}
            yield Ceiling(list(map(fmean, zip(*left, strict=True))), lessened)
        if left or not tolerated_key(cluster, cluster.groups[group]):
            guarded = [
                amount if is_guarded else inf
                for amount, is_guarded in zip(base, guarded_measures(columns, len(sizes)), strict=True)
            ]
            yield from (Ceiling(guarded, gains, at) for at in gains)

    groups = [name for name in sorted(cluster.groups) if any(is_open_to(cluster.groups[name], size) for size in sizes)]
    return Supply(
        takes=dict(zip(sizes, supply_taken(columns, instances), strict=True)),
        ceilings={group: list(ceilings(group)) for group in groups if usable_nodes(columns, group)},
    )


def demanded(supply: Supply, demand: Mapping[Size, int]) -> dict[int, float]:
    """Sum what the instances take in each measure that has a limit."""
    totals = Counter[int]()
    for size, count in demand.items():
        totals.update(dict[int, Any]({at: count * amount for at, amount in enumerate(supply.takes[size])}))
    bare = [amounts for first, *_ in supply.ceilings.values() for amounts in (first.base, *first.gains.values())]
    return {at: total for at, total in totals.items() if total and all(isfinite(amounts[at]) for amounts in bare)}


def supplied(ceilings: Sequence[Ceiling], counts: Counts, measure: int) -> float:
    """Give the most that a group has in one measure, with those nodes bought."""

    def under(ceiling: Ceiling) -> float:
        bought = ((counts[at] - (at == ceiling.lost), gains) for at, gains in ceiling.gains.items())
        return ceiling.base[measure] + sum(count * gains[measure] for count, gains in bought if count > 0)

    return min(under(ceiling) for ceiling in ceilings if ceiling.lost is None or counts[ceiling.lost])


def least_cost_program(
    supply: Supply, prices: Sequence[float], demand: Mapping[Size, int], barred: Collection[int] = ()
) -> IntegerProgram:
    """Ask for the cheapest counts under which the groups can share the demand. A count's variable is its position."""
    most = min(MAX_GROUP_NODES, 2 * sum(demand.values()) + 1)
    upper: dict[Any, float] = {at: 0 if at in barred else most for at in range(len(prices))}
    upper |= {("any", at): 1 for at in range(len(prices))}
    upper |= {(group, size): count for group in supply.ceilings for size, count in demand.items()}
    rows = [Inequality({at: 1, ("any", at): -most}, 0) for at in range(len(prices))]
    rows += [
        Inequality({(group, size): 1 for group in supply.ceilings}, count, count) for size, count in demand.items()
    ]
    for measure, total in demanded(supply, demand).items():
        for group, ceilings in supply.ceilings.items():
            for base, gains, lost in ceilings:
                if base[measure] < inf:
                    terms: dict[Any, Any] = {(group, size): supply.takes[size][measure] for size in demand}
                    terms |= {at: -gain[measure] for at, gain in gains.items()}
                    terms |= {} if lost is None else {("any", lost): gains[lost][measure]}
                    # In instances, so that MiB of disk do not dwarf the other figures.
                    unit = total / sum(demand.values())
                    rows.append(
                        Inequality(
                            {key: factor / unit for key, factor in terms.items() if factor}, base[measure] / unit
                        )
                    )
    costs: dict[Any, Any] = {at: -price for at, price in enumerate(prices)}
    return IntegerProgram(upper, rows, costs)
