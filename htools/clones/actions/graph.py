"""From the rules to a graph: which actions happen, what each waits for, and which are needed but cannot run."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import TypeAlias

from msgspec import Struct
from toolz import concat, keyfilter

from htools.clones.actions.fencing import fencing_clauses, unfencing_clauses
from htools.clones.actions.lifecycle import due_probes, lifecycle, probe_clauses
from htools.clones.actions.notifications import NotifyRound, round_chains, rounds
from htools.clones.actions.ordering import (
    awaited,
    colocation_clauses,
    load_clauses,
    migration_clauses,
    order_clauses,
    unblocked_migrations,
    without_swap_loops,
)
from htools.clones.actions.transition import ActionKey, Chain, Clause, Fact, Implication, Transition, closure
from htools.clones.scenario import Cause, Clone, Resource

Waits: TypeAlias = Mapping[ActionKey, Collection[ActionKey]]


class TransitionGraph(Struct, frozen=True):
    transition: Transition
    # In an order in which they can run.
    acts: Sequence[ActionKey]
    waits: Waits
    causes: Mapping[ActionKey, Cause]
    notifications: Mapping[ActionKey, NotifyRound]
    blocked: Mapping[ActionKey, Cause]
    # The steps of each primitive that migrates live, and why the others that might have do not.
    migrating: Mapping[str, Sequence[ActionKey]]
    restarting: Mapping[str, Cause]


def build_graph(transition: Transition) -> TransitionGraph:
    """Solve the rules, and order the actions that follow from them."""
    clauses = list(_clauses(transition))
    facts = closure([clause for clause in clauses if isinstance(clause, Implication)])
    needed = {act: cause for (mark, act), cause in facts.items() if mark == "required"}
    # A resource that restarts anyway has no need of a reload.
    needed = keyfilter(lambda act: act.task != "reload" or act._replace(task="stop") not in needed, needed)
    blocked = {act: facts["blocked", act] for act in needed if ("blocked", act) in facts}
    happening = {act: cause for act, cause in needed.items() if act not in blocked}
    migrating = unblocked_migrations(transition, happening, facts)
    happening |= dict.fromkeys(concat(migrating.values()), Cause("migration"))
    obstacles = ((name, facts.get(("blocked", steps[0]))) for name, steps in transition.migrations.items())
    restarting = {name: cause for name, cause in obstacles if cause and cause.kind == "no-migration"}

    notifying = [top for top in transition.cluster.scenario.resources if isinstance(top, Clone) and top.notify]
    # Instances are told of a stop on an unclean node even while that node cannot be fenced.
    told = happening | keyfilter(lambda act: act.task == "stop" and transition.cluster.is_unclean(act.node), needed)
    all_rounds = [notify_round for clone in notifying for notify_round in rounds(transition, clone, told)]
    chains = [clause for clause in clauses if isinstance(clause, Chain)]
    happening = dict.fromkeys(_pending_starts(transition, facts), Cause("pending")) | happening
    waits = without_swap_loops(_waits(happening, chains, all_rounds, migrating), migrating)
    acts = list(_in_running_order(waits))
    looped = dict.fromkeys(sorted(waits.keys() - set(acts), key=str), Cause("loop"))
    notifications = {
        notification: notify_round for notify_round in all_rounds for notification in notify_round.notifications
    }
    return TransitionGraph(transition, acts, waits, happening, notifications, blocked | looped, migrating, restarting)


def _pending_starts(transition: Transition, facts: Collection[Fact]) -> Iterator[ActionKey]:
    """The starts under way, with their milestones. They stay in the plan so that others wait, but force nothing."""
    cluster = transition.cluster
    for part in (part for part in cluster.primitives if part.start_pending and part.managed):
        for start in (act for act in transition.work(part, "start") if ("blocked", act) not in facts):
            yield start
            inner: Resource = part
            while parent := cluster.parents.get(inner.name):
                milestones = (*transition.begins(parent, "start"), *transition.ends(parent, "start"))
                yield from (act for act in milestones if ("blocked", act) not in facts)
                inner = parent


def _clauses(transition: Transition) -> Iterator[Clause]:
    scenario = transition.cluster.scenario
    for resource in transition.cluster.resources.values():
        yield from lifecycle(transition, resource)
    for order in scenario.orders:
        yield from order_clauses(transition, order)
    for colocation in scenario.colocations:
        yield from colocation_clauses(transition, colocation)
    probes = [due_probes(transition, resource) for resource in scenario.resources]
    for resource, own in zip(scenario.resources, probes, strict=True):
        yield from probe_clauses(transition, resource, own)
    yield from fencing_clauses(transition)
    yield from unfencing_clauses(transition, list(concat(probes)))
    yield from migration_clauses(transition)
    yield from load_clauses(transition)


def _waits(
    happening: Collection[ActionKey],
    chains: Iterable[Chain],
    all_rounds: Sequence[NotifyRound],
    migrating: Mapping[str, Sequence[ActionKey]],
) -> Waits:
    waits: dict[ActionKey, dict[ActionKey, None]] = {act: {} for act in happening}
    # A phase that notifies is over only when its last notification is confirmed.
    confirmations = {
        notify_round.milestone: notify_round.closing for notify_round in all_rounds if notify_round.side == "post"
    }
    for chain in chains:
        for earlier, later in pairwise(act for act in chain.acts if act in happening):
            if first := awaited(migrating, confirmations.get(earlier, earlier), later, chain.is_advisory):
                waits[later][first] = None
    for chain in round_chains(all_rounds):
        for earlier, later in pairwise(chain.acts):
            waits.setdefault(earlier, {})
            waits.setdefault(later, {})[earlier] = None
    return waits


def _in_running_order(waits: Waits) -> Iterator[ActionKey]:
    """Sort the actions topologically. Those that wait on a loop of orders are left out."""
    sorter: TopologicalSorter[ActionKey] = TopologicalSorter(dict.fromkeys(waits, ()))
    for act, earlier in waits.items():
        sorter.add(act, *earlier)
    with suppress(CycleError):
        sorter.prepare()
    while wave := sorter.get_ready():
        yield from wave
        sorter.done(*wave)
