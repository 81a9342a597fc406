"""Live migration: when orders allow it, and how its two steps fit around the stop and the start that it stands for."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise

from htools.clones.actions.logic import Act, Chain, Clause, Fact, blocked, if_all, if_any, required
from htools.clones.actions.transition import UPWARD, Transition
from htools.clones.causes import Cause
from htools.clones.resources import Clone, Primitive, Resource, ResourceGroup, primitives
from htools.clones.scenario import Task


def migration_clauses(transition: Transition) -> Iterator[Clause]:
    for name, steps in transition.migrations.items():
        stops, starts = (transition.acts[name][task] for task in ("stop", "start"))
        yield Chain([*steps, *stops, *starts])
        yield from if_any(blocked(*stops, *starts), blocked(*steps))
    for group in transition.cluster.resources.values() if transition.migrations else ():
        for earlier, later in pairwise(group.members if isinstance(group, ResourceGroup) and group.ordered else ()):
            yield from held_by(transition, earlier, "stop", later)
            yield from equivalents(transition, earlier, "start", later, "start")
            yield from equivalents(transition, later, "stop", earlier, "stop")


def held_by(transition: Transition, support: Resource, task: Task, dependent: Resource) -> Iterator[Clause]:
    """A resource cannot migrate if its support goes down, unless that migrates too or is a clone that stays up."""
    if not (steps := transition.migrations.get(dependent.name)):
        return
    if isinstance(support, Clone) and not (task == "stop" and _restarts_instance(transition, support)):
        return
    its_own: list[Fact] = blocked(*transition.migrations.get(support.name, ()))
    for act in transition.begins(support, task):
        yield from if_all([*its_own, *required(act)], blocked(*steps), Cause("no-migration", support.name))


def _restarts_instance(transition: Transition, clone: Clone) -> bool:
    def restarts(part: Primitive) -> bool:
        home = transition.state.assignments[part.name].node
        return bool(part.running_on and home) and (part.running_on != (home,) or part.remedy == "restart")

    return any(restarts(part) for part in primitives(clone) if part.managed)


def equivalents(
    transition: Transition, first: Resource, first_task: Task, then: Resource, then_task: Task
) -> Iterator[Chain]:
    """What the start or the stop of a migrating resource waits for, its first step waits for too."""
    steps, rises = transition.migrations.get(then.name), then_task == "start"
    if not steps or then_task not in ("start", "stop") or rises != (first_task in UPWARD):
        return
    # A migration that is half done has no need to wait for a start any more.
    if steps[0].task == "migrate_to" or not rises:
        yield from (Chain([end, steps[0]]) for end in transition.ends(first, first_task))


def carried_out(
    transition: Transition, happening: Collection[Act], facts: Collection[Fact]
) -> dict[str, Sequence[Act]]:
    """The migrations that nothing stands in the way of."""
    return {
        name: steps
        for name, steps in transition.migrations.items()
        if transition.acts[name]["start"][0] in happening and ("blocked", steps[0]) not in facts
    }


def awaited(migrating: Mapping[str, Sequence[Act]], earlier: Act, later: Act, is_advisory: bool) -> Act | None:
    """One migration waits for another to arrive, and not for the stop that comes after that."""
    if earlier.subject not in migrating:
        return earlier
    is_step = later.task in ("migrate_to", "migrate_from")
    if earlier.task == "stop" and (is_step or is_advisory):
        return None
    return migrating[earlier.subject][-1] if earlier.task == "start" and is_step else earlier
