"""Notifications: telling a clone's instances before and after each phase that happens."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Literal, TypeAlias

from msgspec import Struct

from htools.clones.logic import Act, Chain
from htools.clones.resources import Clone, Primitive, primitives
from htools.clones.scenario import Task
from htools.clones.stage import PHASES, Stage


class Party(Struct, frozen=True):
    """An instance on a node. An inactive one has none."""

    instance: str
    node: str | None


Lists: TypeAlias = Mapping[str, Sequence[Party]]
Side: TypeAlias = Literal["pre", "post"]


class Round(Struct, frozen=True):
    """The notifications on one side of a phase. They run together, between two milestones of their own."""

    clone: str
    task: Task
    side: Side
    recipients: Sequence[Party]
    lists: Lists

    @property
    def milestone(self) -> Act:
        """The milestone of the phase that this round comes just before, or just after."""
        return Act(self.task if self.side == "pre" else PHASES[self.task], self.clone)

    @property
    def opening(self) -> Act:
        return Act(f"{self.side}-{self.task}", self.clone)

    @property
    def closing(self) -> Act:
        return Act(f"{self.side}-{self.task}-confirmed", self.clone)

    @property
    def notices(self) -> list[Act]:
        return [Act(f"notify {self.side} {self.task}", each.instance, each.node) for each in self.recipients]


def rounds(stage: Stage, clone: Clone, happening: Collection[Act]) -> Iterator[Round]:
    """The clone's rounds, in the order in which they run."""
    doing = {task: _parties(act for act in stage.work(clone, task) if act in happening) for task in PHASES}
    lists = _lists(primitives(clone), doing)
    audiences = _audiences(lists)
    # No agent is run for an unmanaged instance, though the others still find it in their lists.
    managed = {part.name for part in primitives(clone) if part.managed}
    for task in (task for task in PHASES if doing[task]):
        for side in ("pre", "post"):
            audience = (each for each in audiences[side, task] if each.instance in managed)
            reachable = [each for each in audience if stage.layout.can_act(each.node)]
            candidate = Round(clone.name, task, side, reachable, lists)
            if candidate.milestone in happening:
                yield candidate


def round_chains(all_rounds: Sequence[Round]) -> Iterator[Chain]:
    for each in all_rounds:
        yield Chain([each.closing, each.milestone] if each.side == "pre" else [each.milestone, each.opening])
        yield Chain([each.opening, each.closing])
        yield from (Chain([each.opening, notice, each.closing]) for notice in each.notices)
    for earlier, later in pairwise(all_rounds):
        if earlier.clone == later.clone:
            yield Chain([earlier.closing, later.opening])


def _parties(acts: Iterable[Act]) -> list[Party]:
    return [Party(act.subject, act.node) for act in acts]


def _lists(parts: Sequence[Primitive], doing: Mapping[Task, Sequence[Party]]) -> Lists:
    """What is about to change, and how things stand before any of it."""

    def running(chosen: Iterable[Primitive]) -> list[Party]:
        return [Party(part.name, node) for part in chosen for node in part.running_on]

    return {
        "starting": doing["start"],
        "stopping": doing["stop"],
        "promoting": doing["promote"],
        "demoting": doing["demote"],
        "active": running(parts),
        "promoted": running(part for part in parts if part.promoted),
        "unpromoted": running(part for part in parts if not part.promoted),
        "inactive": [Party(part.name, None) for part in parts if not part.running_on and not part.orphan],
    }


def _audiences(lists: Lists) -> Mapping[tuple[Side, Task], Sequence[Party]]:
    """Each round goes to the instances that are running at that moment."""
    active, stopping = lists["active"], set(lists["stopping"])
    staying = [each for each in active if each not in stopping]
    eventual = [*staying, *lists["starting"]]
    return {
        ("pre", "demote"): active,
        ("post", "demote"): active,
        ("pre", "stop"): active,
        ("post", "stop"): staying,
        ("pre", "start"): staying,
        ("post", "start"): eventual,
        ("pre", "promote"): eventual,
        ("post", "promote"): eventual,
    }
