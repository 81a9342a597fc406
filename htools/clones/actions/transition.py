"""The actions that each resource could take, now that it has its node."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from htools.clones.actions.logic import Act
from htools.clones.placement.state import Assignment, PlacementState
from htools.clones.resources import Primitive, Resource, family, primitives
from htools.clones.scenario import Task
from htools.clones.working_set import WorkingSet

# The phases in their order, each with the milestone that ends it.
PHASES: Mapping[Task, str] = {"demote": "demoted", "stop": "stopped", "start": "running", "promote": "promoted"}
UPWARD: Sequence[Task] = ("start", "promote")


class Transition(Struct, frozen=True):
    cluster: WorkingSet
    state: PlacementState
    acts: Mapping[str, Mapping[Task, Sequence[Act]]]

    def begins(self, resource: Resource, task: Task) -> Sequence[Act]:
        """A primitive's own actions, or the milestone before those of a collective."""
        return self.acts[resource.name][task] if isinstance(resource, Primitive) else (Act(task, resource.name),)

    def ends(self, resource: Resource, task: Task) -> Sequence[Act]:
        return self.begins(resource, task) if isinstance(resource, Primitive) else (Act(PHASES[task], resource.name),)

    def work(self, resource: Resource, task: Task) -> list[Act]:
        """What agents would do on nodes for this task."""
        return [act for part in primitives(resource) for act in self.acts[part.name][task] if act.node]

    def openings(self, resource: Resource, task: Task) -> list[Act]:
        """The work, and the milestones before it."""
        milestones = [Act(task, each.name) for each in family(resource) if not isinstance(each, Primitive)]
        return milestones + self.work(resource, task)


def transition_to(state: PlacementState) -> Transition:
    acts = {part.name: _possible_acts(part, state.assignments[part.name]) for part in state.cluster.primitives}
    return Transition(state.cluster, state, acts)


def _possible_acts(part: Primitive, assigned: Assignment) -> Mapping[Task, Sequence[Act]]:
    home = None if part.remedy == "block" else assigned.node
    return {
        "demote": [Act("demote", part.name, node) for node in part.running_on if part.promoted],
        "stop": [Act("stop", part.name, node) for node in part.running_on],
        "start": [Act("start", part.name, home)],
        "promote": [Act("promote", part.name, home if assigned.role == "Promoted" else None)],
    }
