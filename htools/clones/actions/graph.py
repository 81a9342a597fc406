"""From the rules to a graph: which actions and notifications happen, what each waits for, and which are blocked."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Literal, TypeAlias

from msgspec import Struct
from toolz import concat, keyfilter

from htools.clones.actions.fencing import fencing_clauses, unfencing_clauses
from htools.clones.actions.lifecycle import due_probes, lifecycle, probe_clauses
from htools.clones.actions.ordering import (
    awaited,
    colocation_clauses,
    load_clauses,
    migration_clauses,
    order_clauses,
    unblocked_migrations,
    without_swap_loops,
)
from htools.clones.actions.transition import PHASES, ActionKey, Chain, Clause, Fact, Implication, Transition, closure
from htools.clones.scenario import Cause, Clone, Primitive, Resource, Task, primitives


class NotifyEntry(Struct, frozen=True):
    """An instance on a node. An inactive one has none."""

    instance: str
    node: str | None


Lists: TypeAlias = Mapping[str, Sequence[NotifyEntry]]
Side: TypeAlias = Literal["pre", "post"]
_UNDER_WAY: Mapping[Task, str] = {"start": "starting", "stop": "stopping", "promote": "promoting", "demote": "demoting"}
_OWN_CAUSES = ("placement", "failure", "multiple-active")


class NotifyRound(Struct, frozen=True):
    """The notifications on one side of a phase. They run together, between two milestones of their own."""

    clone: str
    task: Task
    side: Side
    recipients: Sequence[NotifyEntry]
    lists: Lists

    @property
    def milestone(self) -> ActionKey:
        """The milestone of the phase that this round comes just before, or just after."""
        return ActionKey(self.task if self.side == "pre" else PHASES[self.task], self.clone)

    @property
    def opening(self) -> ActionKey:
        return ActionKey(f"{self.side}-{self.task}", self.clone)

    @property
    def closing(self) -> ActionKey:
        return ActionKey(f"{self.side}-{self.task}-confirmed", self.clone)

    @property
    def notifications(self) -> list[ActionKey]:
        return [ActionKey(f"notify {self.side} {self.task}", entry.instance, entry.node) for entry in self.recipients]


def rounds(transition: Transition, clone: Clone, happening: Mapping[ActionKey, Cause]) -> Iterator[NotifyRound]:
    """The clone's rounds, in the order in which they run."""
    doing = {task: [act for act in transition.work(clone, task) if act in happening] for task in PHASES}
    lists = _lists(primitives(clone), doing)
    recipients = dict(_recipients(lists))
    if any(act.node in transition.fenced for act in doing["stop"]):
        # A fenced instance is announced as stopped to those too that stop only for the sake of others.
        forced_stops = [
            NotifyEntry(act.subject, act.node) for act in doing["stop"] if happening[act].kind not in _OWN_CAUSES
        ]
        recipients["stop"] = recipients["stop"][0], [*recipients["stop"][1], *forced_stops]
    # No agent is run for an unmanaged instance, though the others still find it in their lists.
    managed = {part.name for part in primitives(clone) if part.managed}
    for task in (task for task in PHASES if doing[task]):
        for side in ("pre", "post"):
            notified = (entry for entry in recipients[task][side == "post"] if entry.instance in managed)
            reachable = [entry for entry in notified if transition.cluster.can_act(entry.node)]
            candidate = NotifyRound(clone.name, task, side, reachable, lists)
            if candidate.milestone in happening:
                yield candidate


def _round_orders(all_rounds: Sequence[NotifyRound]) -> Iterator[tuple[ActionKey, ActionKey]]:
    """Pair each step of the notifications with one that waits for it."""
    for notify_round in all_rounds:
        opening, closing, milestone = notify_round.opening, notify_round.closing, notify_round.milestone
        yield (closing, milestone) if notify_round.side == "pre" else (milestone, opening)
        yield opening, closing
        for notification in notify_round.notifications:
            yield from ((opening, notification), (notification, closing))
    for earlier, later in pairwise(all_rounds):
        if earlier.clone == later.clone:
            yield earlier.closing, later.opening


def _lists(parts: Sequence[Primitive], doing: Mapping[Task, Sequence[ActionKey]]) -> Lists:
    """What is about to change, and how things stand before any of it."""

    def running(chosen: Iterable[Primitive]) -> list[NotifyEntry]:
        return [NotifyEntry(part.name, node) for part in chosen for node in part.running_on]

    return {
        **{name: [NotifyEntry(act.subject, act.node) for act in doing[task]] for task, name in _UNDER_WAY.items()},
        "active": running(parts),
        "promoted": running(part for part in parts if part.promoted),
        "unpromoted": running(part for part in parts if not part.promoted),
        "inactive": [NotifyEntry(part.name, None) for part in parts if not part.running_on and not part.orphan],
    }


def _recipients(lists: Lists) -> Mapping[Task, tuple[Sequence[NotifyEntry], Sequence[NotifyEntry]]]:
    """The instances that are running before each phase and after it, which are those that are told."""
    active, stopping = lists["active"], set(lists["stopping"])
    staying = [entry for entry in active if entry not in stopping]
    eventual = [*staying, *lists["starting"]]
    return dict(zip(PHASES, pairwise([active, active, staying, eventual, eventual]), strict=True))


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
    for earlier, later in _round_orders(all_rounds):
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
