"""Notifications: telling a clone's instances before and after each phase that happens."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Literal, TypeAlias

from msgspec import Struct

from htools.clones.actions.transition import PHASES, ActionKey, Chain, Transition
from htools.clones.scenario import Cause, Clone, Primitive, Task, primitives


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


def round_chains(all_rounds: Sequence[NotifyRound]) -> Iterator[Chain]:
    for notify_round in all_rounds:
        yield Chain(
            [notify_round.closing, notify_round.milestone]
            if notify_round.side == "pre"
            else [notify_round.milestone, notify_round.opening]
        )
        yield Chain([notify_round.opening, notify_round.closing])
        yield from (
            Chain([notify_round.opening, notification, notify_round.closing])
            for notification in notify_round.notifications
        )
    for earlier, later in pairwise(all_rounds):
        if earlier.clone == later.clone:
            yield Chain([earlier.closing, later.opening])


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
