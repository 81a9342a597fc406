"""Choosing a few nodes of a placement that is too large to pack at once, and the instances to try on them."""

from collections.abc import Hashable, Iterator, Sequence
from math import inf
from random import Random
from typing import Generic, NamedTuple

from toolz import concat, groupby, unique

from htools.batch import Done, Failed
from htools.kernel.bounds.linear import free_shares
from htools.kernel.state import State
from htools.model.instance import Instance
from htools.model.restriction import Reason, Restriction
from htools.packing.lots import Judge
from htools.packing.model import Goal

PLACES = 600
MOST_NEW_LOTS, MOST_NEWCOMERS = 4, 100


class Neighbourhood(NamedTuple, Generic[Done]):
    # They close all other nodes.
    restrictions: Sequence[Restriction]
    # The placements to be made anew, and the instances to fit in beside them.
    lifted: Sequence[Done]
    newcomers: Sequence[Instance]


def neighbourhood(
    judge: Judge[Done, Failed], state: State, done: Sequence[Done], left: Sequence[Instance], goal: Goal, seed: int
) -> Neighbourhood[Done]:
    dice = Random(seed)
    # Asking for less leaves slack, which the N+1 check may want; and on a small cluster it makes the rounds differ.
    few, most_nodes = seed % 2, dice.randint(3, max(3, len(state.node_names))) if seed % 2 else inf
    newcomers = (left if goal == "in-order" else _some_lots(judge, left, dice))[: 1 if few else MOST_NEWCOMERS]
    on_node = groupby(lambda each: each.nodes[0], done)
    lots: set[Hashable] = set(map(judge.likeness, newcomers))
    paired = any(each.node_count > 1 for each in newcomers)
    primaries: set[str] = set()
    hosts: set[str] = set()
    for name in _promising(judge, state, newcomers[0], dice):
        here = on_node.get(name, [])
        primaries.add(name)
        hosts.update([name], *(each.nodes for each in here))
        lots.update(judge.likeness(each.instance) for each in here)
        paired = paired or any(len(each.nodes) > 1 for each in here)
        if len(primaries) >= most_nodes:
            break
        if len(primaries) > 2 and len(lots) * len(primaries) * (len(hosts) if paired else 1) > PLACES:
            break
    restrictions = [
        Restriction(state.node_names - primaries, Reason("packed"), ("primary",)),
        Restriction(state.node_names - hosts, Reason("packed"), ("secondary",)),
    ]
    return Neighbourhood(restrictions, [each for each in done if each.nodes[0] in primaries], newcomers)


def _some_lots(judge: Judge[Done, Failed], left: Sequence[Instance], dice: Random) -> list[Instance]:
    """A lot is chosen the more often, the more of it is left out."""
    lots = groupby(judge.likeness, dice.sample(left, len(left)))
    return list(concat(alike[: MOST_NEWCOMERS // MOST_NEW_LOTS] for alike in list(lots.values())[:MOST_NEW_LOTS]))


def _promising(judge: Judge[Done, Failed], state: State, instance: Instance, dice: Random) -> Iterator[str]:
    """By turns for each resource that `instance` needs, a node that is drawn by how much of it is free.

    The nodes of a group stay together, since a mirror is in its primary's.
    """
    layout = state.columns.layout
    usable = list(concat(layout.usable_members.values()))
    openings = judge.openings(state, instance, judge.options)
    welcoming = [layout.names[at] for each in openings for at in each.trial.candidates.primaries.ravel().tolist()]

    def drawn(names: Sequence[str], weights: Sequence[float]) -> list[str]:
        return sorted(names, key=lambda name: dice.expovariate(weights[layout.position[name]] + 1e-6))

    shares = free_shares(state.columns, instance, judge.options.ignore_soft_errors)
    orders = [*(drawn(welcoming, each) for each in shares), dice.sample(usable, len(usable))]
    by_turns = unique([*concat(zip(*orders, strict=False)), *orders[-1]])
    return concat(groupby(lambda name: layout.group_of[layout.position[name]].name, by_turns).values())
