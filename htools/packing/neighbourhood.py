"""Choosing a few nodes of a placement that is too large to pack at once, and the instances to try on them."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain, islice
from random import Random
from typing import Generic, NamedTuple

from toolz import concat, groupby, unique

from htools.allocator.batch import Done, Failed
from htools.kernel.bounds.linear import free_shares, primaries_passing
from htools.kernel.state import State
from htools.model.instance import Instance
from htools.model.restriction import Reason, Restriction
from htools.packing.lots import Judge
from htools.packing.model import Goal

# About so many nodes, or pairs, are open to the lots of one round.
PLACES, PAIRS = 2_500, 600
MAX_NEW_LOTS, MAX_NEWCOMERS = 4, 100
# Every so many nodes, one is chosen for a newcomer to go to; the others are to take what is in its way.
NODES_FOR_A_TARGET = 8


class Neighbourhood(NamedTuple, Generic[Done]):
    # They close all other nodes.
    restrictions: Sequence[Restriction]
    # The placements to be made anew, and the instances to fit in beside them.
    lifted: Sequence[Done]
    newcomers: Sequence[Instance]


def neighbourhood(
    judge: Judge[Done, Failed], state: State, done: Sequence[Done], left: Sequence[Instance], goal: Goal, idle: int
) -> Neighbourhood[Done]:
    """After `idle` rounds that gained nothing."""
    dice = Random(len(done) * 1000 + idle)
    # Asking for less leaves slack, which the N+1 check may want; and on a small cluster it makes the rounds differ.
    modest = idle % 2
    newcomers = (left if goal == "in-order" else _some_lots(judge, left, dice))[: 1 if modest else MAX_NEWCOMERS]
    most_nodes = dice.randint(3, max(3, len(state.node_names))) if modest else None
    on_node = groupby(lambda each: each.nodes[0], done)
    lots: set[Hashable] = set(map(judge.likeness, newcomers))
    paired = any(each.node_count > 1 for each in newcomers)
    primaries: set[str] = set()
    hosts: set[str] = set()
    for name in islice(_promising(judge, state, newcomers[0], dice), most_nodes):
        here = on_node.get(name, [])
        primaries.add(name)
        hosts.update([name], *(each.nodes for each in here))
        lots.update(judge.likeness(each.instance) for each in here)
        paired = paired or any(len(each.nodes) > 1 for each in here)
        if len(primaries) > 2 and len(lots) * len(primaries) > (PAIRS / len(hosts) if paired else PLACES):
            break
    restrictions = [
        Restriction(state.node_names - primaries, Reason("packed"), ("primary",)),
        Restriction(state.node_names - hosts, Reason("packed"), ("secondary",)),
    ]
    return Neighbourhood(restrictions, [each for each in done if each.nodes[0] in primaries], newcomers)


def _some_lots(judge: Judge[Done, Failed], left: Sequence[Instance], dice: Random) -> list[Instance]:
    """A lot is chosen the more often, the more of it is left out."""
    lots = groupby(judge.likeness, dice.sample(left, len(left)))
    return list(concat(alike[: MAX_NEWCOMERS // MAX_NEW_LOTS] for alike in list(lots.values())[:MAX_NEW_LOTS]))


def _promising(judge: Judge[Done, Failed], state: State, instance: Instance, dice: Random) -> Iterator[str]:
    """The usable nodes, those first that may make room for `instance`. A group's stay together, as its pairs do."""
    layout = state.columns.layout
    shares = free_shares(state.columns, instance, judge.options.ignore_soft_errors) or [[1.0] * len(layout.names)]

    def drawn(nodes: Iterable[int], weights: Sequence[float]) -> Iterator[int]:
        return iter(sorted(nodes, key=lambda node: dice.expovariate(weights[node] + 1e-6)))

    # These could take it if they took no other of the instances.
    suitable = concat(primaries_passing(each.trial) for each in judge.openings(judge.before, instance, judge.options))
    targets = list(drawn(suitable, [min(each) for each in zip(*shares, strict=True)]))
    groups = unique([*(layout.group_of[node].name for node in targets), *layout.usable_members])
    for group in groups:
        members = [layout.position[name] for name in layout.usable_members[group]]
        own_targets = (node for node in targets if layout.group_of[node].name == group)
        yield from (layout.names[at] for at in _mixed(own_targets, [drawn(members, each) for each in shares], shares))


def _mixed(targets: Iterator[int], donors: Sequence[Iterator[int]], shares: Sequence[Sequence[float]]) -> Iterator[int]:
    """Each next donor is one with room in the resource of which the nodes so far have least free."""
    chosen: set[int] = set()
    free = [0.0] * len(shares)
    while True:
        order = chain(() if len(chosen) % NODES_FOR_A_TARGET else targets, donors[free.index(min(free))])
        if (node := next((each for each in order if each not in chosen), None)) is None:
            return
        chosen.add(node)
        free = [total + each[node] for total, each in zip(free, shares, strict=True)]
        yield node
