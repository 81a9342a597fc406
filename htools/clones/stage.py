"""The actions that each resource could take, now that it has its node."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from htools.clones.board import Board, Seat
from htools.clones.layout import Layout
from htools.clones.logic import Act
from htools.clones.resources import Primitive, Resource, family, primitives
from htools.clones.scenario import Task

# The phases in their order, each with the milestone that ends it.
PHASES: Mapping[Task, str] = {"demote": "demoted", "stop": "stopped", "start": "running", "promote": "promoted"}
UPWARD: Sequence[Task] = ("start", "promote")


class Stage(Struct, frozen=True):
    layout: Layout
    board: Board
    acts: Mapping[str, Mapping[Task, Sequence[Act]]]

    def begins(self, resource: Resource, task: Task) -> Sequence[Act]:
        """A primitive's own actions, or the milestone before those of a collective."""
        return self.acts[resource.name][task] if isinstance(resource, Primitive) else (Act(task, resource.name),)

    def ends(self, resource: Resource, task: Task) -> Sequence[Act]:
        if isinstance(resource, Primitive):
            return self.acts[resource.name][task]
        return (Act(PHASES[task], resource.name),)

    def work(self, resource: Resource, task: Task) -> list[Act]:
        """What agents would do on nodes for this task."""
        return [act for part in primitives(resource) for act in self.acts[part.name][task] if act.node]

    def openings(self, resource: Resource, task: Task) -> list[Act]:
        """The work, and the milestones before it."""
        milestones = [Act(task, each.name) for each in family(resource) if not isinstance(each, Primitive)]
        return milestones + self.work(resource, task)


def set_stage(layout: Layout, board: Board) -> Stage:
    parts = (each for each in layout.resources.values() if isinstance(each, Primitive))
    return Stage(layout, board, {part.name: _possible_acts(part, board.seats[part.name]) for part in parts})


def _possible_acts(part: Primitive, seat: Seat) -> Mapping[Task, Sequence[Act]]:
    home = None if part.remedy == "block" else seat.node
    return {
        "demote": [Act("demote", part.name, node) for node in part.running_on if part.promoted],
        "stop": [Act("stop", part.name, node) for node in part.running_on],
        "start": [Act("start", part.name, home)],
        "promote": [Act("promote", part.name, home if seat.role == "Promoted" else None)],
    }
