"""The actions that each resource could take on its assigned node, and the logic that selects among them.

An action becomes required or blocked because of others. Both marks only ever spread, so the result is the closure of
the rules, in whatever order they are read.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct
from toolz import concat

from htools.clones.placement.state import Assignment, PlacementState
from htools.clones.scenario import Cause, Node, Primitive, Resource, Task, family, primitives
from htools.clones.working_set import WorkingSet

Mark: TypeAlias = Literal["required", "blocked"]

# The phases in their order, each with the milestone that ends it.
PHASES: Mapping[Task, str] = {"demote": "demoted", "stop": "stopped", "start": "running", "promote": "promoted"}
UPWARD: Sequence[Task] = ("start", "promote")


class ActionKey(NamedTuple):
    """An action that might happen. With no node it is a milestone, or stands for one that has nowhere to run."""

    task: str
    subject: str
    node: str | None = None


Fact: TypeAlias = tuple[Mark, ActionKey]


class Implication(NamedTuple):
    """A rule: the conclusion holds once `needed` of the premises do. With no cause, it takes the last premise's."""

    conclusion: Fact
    premises: Sequence[Fact]
    needed: int
    cause: Cause | None


class Chain(NamedTuple):
    """An ordering: those of these actions that happen do so in this order."""

    acts: Sequence[ActionKey]
    # It then does not wait for the stop that follows a live migration.
    is_advisory: bool = False


Clause: TypeAlias = Implication | Chain


def required(*acts: ActionKey) -> list[Fact]:
    return [("required", act) for act in acts]


def blocked(*acts: ActionKey) -> list[Fact]:
    return [("blocked", act) for act in acts]


def given(facts: Iterable[Fact], cause: Cause) -> list[Implication]:
    """Rules that the facts hold, unconditionally."""
    return [Implication(fact, (), 0, cause) for fact in facts]


def if_any(premises: Sequence[Fact], facts: Iterable[Fact], cause: Cause | None = None) -> list[Implication]:
    """Rules that the facts hold if any premise does."""
    return [Implication(fact, premises, 1, cause) for fact in facts]


def if_all(premises: Sequence[Fact], facts: Iterable[Fact], cause: Cause | None = None) -> list[Implication]:
    """Rules that the facts hold if every premise does."""
    return [Implication(fact, premises, len(premises), cause) for fact in facts]


def closure(rules: Sequence[Implication]) -> Mapping[Fact, Cause]:
    """Every fact that follows, with the first cause that was found for it."""
    watchers: defaultdict[Fact, list[int]] = defaultdict(list)
    for number, rule in enumerate(rules):
        for premise in rule.premises:
            watchers[premise].append(number)
    missing = [rule.needed for rule in rules]
    news = deque((rule.conclusion, rule.cause or Cause("nowhere")) for rule in rules if rule.needed <= 0)
    facts: dict[Fact, Cause] = {}
    while news:
        fact, cause = news.popleft()
        if fact in facts:
            continue
        facts[fact] = cause
        for number in watchers.get(fact, ()):
            missing[number] -= 1
            if missing[number] == 0:
                news.append((rules[number].conclusion, rules[number].cause or cause))
    return facts


class Transition(Struct, frozen=True):
    """The assignments, and every action that could lead to them."""

    cluster: WorkingSet
    state: PlacementState
    acts: Mapping[str, Mapping[Task, Sequence[ActionKey]]]
    # The unclean nodes that can be fenced.
    fenced: frozenset[str]
    # The agent's steps for each primitive that could migrate live. Orders may yet turn that into a stop and a start.
    migrations: Mapping[str, Sequence[ActionKey]]

    def begins(self, resource: Resource, task: Task) -> Sequence[ActionKey]:
        """A primitive's own actions, or the milestone before those of a collective."""
        return self.acts[resource.name][task] if isinstance(resource, Primitive) else (ActionKey(task, resource.name),)

    def ends(self, resource: Resource, task: Task) -> Sequence[ActionKey]:
        """A primitive's own actions, or the milestone after those of a collective."""
        if isinstance(resource, Primitive):
            return self.begins(resource, task)
        return (ActionKey(PHASES[task], resource.name),)

    def work(self, resource: Resource, task: Task) -> list[ActionKey]:
        """The actions that agents would run on nodes for this task."""
        return [act for part in primitives(resource) for act in self.acts[part.name][task] if act.node]

    def openings(self, resource: Resource, task: Task) -> list[ActionKey]:
        """The agents' actions, and the milestones before them."""
        milestones = [ActionKey(task, member.name) for member in family(resource) if not isinstance(member, Primitive)]
        return milestones + self.work(resource, task)


def transition_to(state: PlacementState) -> Transition:
    """List the possible actions, migrations and fencing for finished assignments."""
    cluster = state.cluster
    in_order = concat(map(primitives, state.assign_order))
    steps = {part.name: _migration(cluster, part, state.assignments[part.name]) for part in in_order}
    acts = {
        part.name: _possible_acts(part, state.assignments[part.name], bool(steps[part.name]))
        for part in cluster.primitives
    }
    unclean = (node for node in cluster.nodes.values() if node.unclean)
    fenced = frozenset(node.name for node in unclean if not why_not_fenced(cluster, node))
    return Transition(cluster, state, acts, fenced, {name: own for name, own in steps.items() if own})


def why_not_fenced(cluster: WorkingSet, node: Node) -> Cause | None:
    """Why a node cannot be fenced, if it cannot. A partition without quorum may fence only its own members."""
    if not (cluster.scenario.fencing and cluster.scenario.fencing.has_device):
        return Cause("no-device")
    if cluster.scenario.without_quorum and node.state == "offline":
        return Cause("no-quorum")
    return None if any(part.managed for part in cluster.primitives) else Cause("nothing-managed")


def _migration(cluster: WorkingSet, part: Primitive, assigned: Assignment) -> Sequence[ActionKey]:
    is_steady = not (part.failed or part.start_pending or part.dangling_on)
    if not (part.allow_migrate and part.managed and part.running_on and is_steady):
        return ()
    source, *others = part.running_on
    if assigned.node in (None, source) or not cluster.can_act(source):
        return ()
    arrival = ActionKey("migrate_from", part.name, assigned.node)
    if others:
        return (arrival,) if part.migrating_to == assigned.node else ()
    return ActionKey("migrate_to", part.name, source), arrival


def _possible_acts(part: Primitive, assigned: Assignment, migrates: bool) -> Mapping[Task, Sequence[ActionKey]]:
    home = None if part.recovery == "block" else assigned.node
    leaving = part.running_on[:1] if migrates else () if part.recovery == "start" else part.running_on
    return {
        "demote": [ActionKey("demote", part.name, node) for node in part.running_on if part.promoted],
        "stop": [ActionKey("stop", part.name, node) for node in dict.fromkeys((*leaving, *part.dangling_on))],
        "start": [ActionKey("start", part.name, home)],
        "promote": [ActionKey("promote", part.name, home if assigned.role == "Promoted" else None)],
    }
