"""From the rules to a graph: which actions happen, what each waits for, and which are needed but cannot run."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import TypeAlias

from msgspec import Struct
from toolz import keyfilter

from htools.clones.actions.lifecycle import lifecycle
from htools.clones.actions.logic import Act, Chain, Clause, Implication, closure
from htools.clones.actions.notifications import NotifyRound, round_chains, rounds
from htools.clones.actions.ordering import colocation_clauses, order_clauses
from htools.clones.actions.probes import probe_clauses
from htools.clones.actions.transition import Transition
from htools.clones.causes import Cause
from htools.clones.resources import Clone

Waits: TypeAlias = Mapping[Act, Collection[Act]]


class TransitionGraph(Struct, frozen=True):
    transition: Transition
    # In an order in which they can run.
    acts: Sequence[Act]
    waits: Waits
    causes: Mapping[Act, Cause]
    notifications: Mapping[Act, NotifyRound]
    blocked: Mapping[Act, Cause]


def build_graph(transition: Transition) -> TransitionGraph:
    clauses = list(_clauses(transition))
    facts = closure([clause for clause in clauses if isinstance(clause, Implication)])
    needed = {act: cause for (mark, act), cause in facts.items() if mark == "required"}
    # A resource that restarts anyway has no need of a reload.
    needed = keyfilter(lambda act: act.task != "reload" or act._replace(task="stop") not in needed, needed)
    blocked = {act: facts["blocked", act] for act in needed if ("blocked", act) in facts}
    happening = {act: cause for act, cause in needed.items() if act not in blocked}

    notifying = [each for each in transition.cluster.scenario.resources if isinstance(each, Clone) and each.notify]
    all_rounds = [each for clone in notifying for each in rounds(transition, clone, happening)]
    chains = [clause for clause in clauses if isinstance(clause, Chain)]
    waits = _waits(happening, chains, all_rounds)
    acts = list(_in_running_order(waits))
    looped = dict.fromkeys(sorted(waits.keys() - set(acts), key=str), Cause("loop"))
    notifications = {notification: each for each in all_rounds for notification in each.notifications}
    return TransitionGraph(transition, acts, waits, happening, notifications, blocked | looped)


def _clauses(transition: Transition) -> Iterator[Clause]:
    scenario = transition.cluster.scenario
    for resource in transition.cluster.resources.values():
        yield from lifecycle(transition, resource)
    for order in scenario.orders:
        yield from order_clauses(transition, order)
    for colocation in scenario.colocations:
        yield from colocation_clauses(transition, colocation)
    for resource in scenario.resources if scenario.probes else ():
        yield from probe_clauses(transition, resource)


def _waits(happening: Collection[Act], chains: Iterable[Chain], all_rounds: Sequence[NotifyRound]) -> Waits:
    waits: dict[Act, dict[Act, None]] = {act: {} for act in happening}
    # A phase that notifies is over only when its last notification is confirmed.
    confirmations = {each.milestone: each.closing for each in all_rounds if each.side == "post"}
    for chain in chains:
        for earlier, later in pairwise(act for act in chain.acts if act in happening):
            waits[later][confirmations.get(earlier, earlier)] = None
    for chain in round_chains(all_rounds):
        for earlier, later in pairwise(chain.acts):
            waits.setdefault(earlier, {})
            waits.setdefault(later, {})[earlier] = None
    return waits


def _in_running_order(waits: Waits) -> Iterator[Act]:
    """One wave of actions after another. Those that wait on a loop of orders are left out."""
    sorter: TopologicalSorter[Act] = TopologicalSorter(dict.fromkeys(waits, ()))
    for act, earlier in waits.items():
        sorter.add(act, *earlier)
    with suppress(CycleError):
        sorter.prepare()
    while wave := sorter.get_ready():
        yield from wave
        sorter.done(*wave)
