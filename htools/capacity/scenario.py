"""Scenarios: a cluster after new nodes, other ratios and a loss of nodes."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from msgspec import Struct
from returns.result import Failure, Result, Success
from toolz import concat

from htools.allocator.answer import Allocator, Answer, answer
from htools.capacity.changes import NodeSpec, add_nodes, with_memory_ratio
from htools.check.findings import findings_in
from htools.kernel.state import remove_instance
from htools.model.cluster import Cluster, gone_offline, in_order, with_group_ratios
from htools.model.instance import Instance
from htools.model.names import full_names, listing, offer
from htools.model.outcomes import Denied, Moves, Stuck
from htools.model.requests import EvacMode, Evacuate
from htools.model.values import BadInput, collected, replace
from htools.model.violation import Violation
from htools.packing.restarts import pack_restarts

# Makes a cluster's allocator, with whatever options and hooks the caller has.
MakeAllocator: TypeAlias = Callable[[Cluster], Allocator]


class Drained(NamedTuple):
    """A cluster after the plan that drains some nodes, with that plan's verdict and what it leaves wrong."""

    cluster: Cluster
    headline: str | None = None
    warnings: tuple[str, ...] = ()


# Plans are built on capacity, so the caller brings this one.
Drain: TypeAlias = Callable[[Cluster, frozenset[str]], Drained]


class WhatIf(Struct, frozen=True):
    new_nodes: int = 0
    hardware: NodeSpec = NodeSpec()
    lose: tuple[str, ...] = ()
    vcpu_ratio: float | None = None
    spindle_ratio: float | None = None
    drain: tuple[str, ...] = ()
    memory_ratio: float | None = None


class Loss(Struct, frozen=True):
    """A loss of nodes. `affected` had a copy on one of them; those that are not in `cluster` are lost."""

    nodes: frozenset[str]
    affected: tuple[Instance, ...]
    cluster: Cluster
    answers: tuple[Answer, ...]
    # What `check` finds once all that can be saved has moved.
    findings: tuple[Violation, ...]


class Scenario(Struct, frozen=True):
    what_if: WhatIf
    cluster: Cluster
    loss: Loss | None
    drained: Drained


def scenario_of(
    make_allocator: MakeAllocator, cluster: Cluster, what_if: WhatIf, drain: Drain | None = None
) -> Result[Scenario, BadInput]:
    """Add the nodes, change the policy, and then drain and lose nodes: only today's, so new ones can take over."""

    def after_loss(changed: Cluster, emptied: frozenset[str], lost: frozenset[str]) -> Scenario:
        drained = drain(changed, emptied) if drain and emptied else Drained(changed)
        loss = lose_nodes(make_allocator, drained.cluster, lost) if lost else None
        return Scenario(what_if, loss.cluster if loss else drained.cluster, loss, drained)

    return Result.do(
        after_loss(changed, emptied, lost)
        for emptied in target_nodes(cluster, what_if.drain, "drain")
        for lost in target_nodes(cluster, what_if.lose)
        for grown in (
            add_nodes(cluster, what_if.new_nodes, what_if.hardware) if what_if.new_nodes else Success(cluster)
        )
        for changed in with_group_ratios(
            with_memory_ratio(grown, what_if.memory_ratio), what_if.vcpu_ratio, what_if.spindle_ratio
        )
    )


def target_nodes(cluster: Cluster, targets: Iterable[str], verb: str = "lose") -> Result[frozenset[str], BadInput]:
    return collected(_nodes_called(cluster, target, verb) for target in targets).map(concat).map(frozenset)


def _nodes_called(cluster: Cluster, target: str, verb: str) -> Result[list[str], BadInput]:
    """Resolve a node, else a group, else a node tag, else a host name without its domain, else a list of those."""
    nodes, named = in_order(cluster.nodes), full_names(target, cluster.nodes)
    in_group = [node.name for node in nodes if node.group == target]
    tagged = [node.name for node in nodes if target in node.tags]
    if target not in cluster.nodes and (in_group or tagged):
        return Success(in_group or tagged)
    if len(named) > 1:
        return Failure(BadInput(f"{len(named)} nodes are called {target!r}; give the full name: {listing(named)}"))
    if named:
        return Success(named)
    if "," in target:
        return target_nodes(cluster, map(str.strip, target.split(",")), verb).map(list)
    known = offer("targets", target, concat((node.name, node.group, *node.tags) for node in nodes))
    return Failure(BadInput(f"cannot {verb} {target!r}: no node has that name, group or tag; {known}"))


def lose_nodes(make_allocator: MakeAllocator, cluster: Cluster, lost: frozenset[str]) -> Loss:
    """Take nodes offline, and move what can be saved, as the allocator would for the master.

    DRBD instances fail over first, since they have no choice. Then the others restart, and mirrors are rebuilt.
    """
    affected = [instance for instance in in_order(cluster.instances) if not lost.isdisjoint(instance.nodes)]
    allocator = make_allocator(_offline(cluster, lost))
    down = [instance for instance in affected if _is_down(allocator.state.cluster, instance.name)]
    allocator, failovers = _evacuated(
        allocator, [instance for instance in down if instance.template == "drbd"], "primary-only"
    )
    allocator, restarts = _restarted(allocator, [instance for instance in down if instance.template != "drbd"])
    allocator = _without_those_down(allocator, down)
    mirrored = [
        instance
        for instance in affected
        if instance.template == "drbd" and instance.name in allocator.state.cluster.instances
    ]
    allocator, mirrors = _evacuated(allocator, mirrored, "secondary-only")
    left = _offline(allocator.state.cluster, lost)
    return Loss(lost, tuple(affected), left, (failovers, restarts, mirrors), tuple(findings_in(allocator)))


def obstacles(loss: Loss) -> dict[str, Stuck | Denied]:
    """Collect what kept each instance from a move that it needed."""
    found: dict[str, Stuck | Denied] = {}
    for answered in loss.answers:
        if isinstance(answered.outcome, Moves):
            found |= {stuck.instance.name: stuck for stuck in answered.outcome.stuck}
        elif isinstance(answered.outcome, Denied) and isinstance(answered.request, Evacuate):
            found |= dict.fromkeys(answered.request.instances, answered.outcome)
    return found


def _offline(cluster: Cluster, lost: frozenset[str]) -> Cluster:
    return replace(cluster, nodes=cluster.nodes.update({name: gone_offline(cluster.nodes[name]) for name in lost}))


def _evacuated(allocator: Allocator, instances: Sequence[Instance], mode: EvacMode) -> tuple[Allocator, Answer]:
    answered = answer(allocator, Evacuate(tuple(instance.name for instance in instances), mode))
    if isinstance(answered.outcome, Moves):
        # N+1 is judged once, after the last move.
        answered = replace(answered, outcome=replace(answered.outcome, n1_cost=()))
    return replace(allocator, state=answered.after), answered


def _restarted(allocator: Allocator, instances: Sequence[Instance]) -> tuple[Allocator, Answer]:
    """Restart instances elsewhere, by a packing if the allocator's own order leaves more of them down."""
    evacuated, answered = _evacuated(allocator, instances, "primary-only")
    request, greedy = answered.request, answered.outcome
    if not (isinstance(request, Evacuate) and isinstance(greedy, Moves) and greedy.moved and greedy.stuck):
        return evacuated, answered
    after, moves = pack_restarts(allocator.state, request, allocator.options, (answered.after, greedy))
    if len(moves.stuck) < len(greedy.stuck):
        names = listing([stuck.instance.name for stuck in greedy.stuck])
        warning = f"the restarts fit only on the nodes given here; an evacuation by hail would leave {names} down"
        answered = replace(answered, outcome=moves, after=after, warnings=(*answered.warnings, warning))
    return replace(allocator, state=answered.after), answered


def _is_down(cluster: Cluster, instance: str) -> bool:
    return cluster.nodes[cluster.instances[instance].nodes[0]].offline


def _without_those_down(allocator: Allocator, instances: Iterable[Instance]) -> Allocator:
    state = allocator.state
    for instance in instances:
        if _is_down(state.cluster, instance.name):
            state = remove_instance(state, instance.name)
    return replace(allocator, state=state)
