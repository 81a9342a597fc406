"""Making room on a node for an instance that does not fit there: which residents leave, and where they go."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from math import isinf
from typing import NamedTuple, TypeAlias

from toolz import groupby

from htools.allocator.moves.routes import ScoredMove
from htools.kernel.columns import without_instance
from htools.kernel.limits import primary_checks, secondary_checks
from htools.kernel.n1.targets import failover_targets_of
from htools.kernel.state import State
from htools.kernel.tags import exclusion_tags
from htools.kernel.trial import as_column, every_refusal
from htools.model.cluster import in_order
from htools.model.instance import Instance
from htools.model.refusals import NodeRefusal
from htools.model.resources import BUILT_IN, Resource, taken_now
from htools.model.restriction import Role
from htools.plans.feasible import changes_of_group, feasible_moves, kinds_open_to, taking
from htools.plans.plan import MakesWay, PartialPlan

# For one node, the sets of residents that are considered; and for one resident, the new homes.
MAX_SETS, MAX_NEW_HOMES = 60, 8

# The residents that may be tried for one instance, and how many may leave a node for it.
MAX_TRIES, MAX_EVICTED = 300, 3

# A search yields None for each bit of work that finds nothing, so that its caller can limit the effort.
Tries: TypeAlias = Iterator[PartialPlan | None]


class RoomNeed(NamedTuple):
    """Room that an instance needs on a node. As a `failover_target` in a failure, only the hard limits count."""

    instance: Instance
    node: str
    role: Role = "primary"
    failover_target: bool = False


class Eviction(NamedTuple):
    need: RoomNeed
    leaving: tuple[Instance, ...]
    # Whether their disks must go too.
    whole: bool


def preemptions(
    partial_plan: PartialPlan, needs: Sequence[RoomNeed], count: int, spared: frozenset[str]
) -> Iterator[tuple[RoomNeed, PartialPlan] | None]:
    """Yield the cheapest way to meet each need that takes just `count` moves. Nothing goes to the nodes `spared`."""
    evictions = [found for need in needs for found in islice(_evictions(partial_plan, need, count), MAX_SETS)]
    met: set[RoomNeed] = set()
    unplaceable: set[tuple[str, str]] = set()
    for eviction in sorted(evictions, key=_cost):
        need = eviction.need
        if need in met or any((need.node, instance.name) in unplaceable for instance in eviction.leaving):
            continue
        tries = 0
        for cleared in _relocated(partial_plan, eviction, eviction.leaving, spared | {need.node}):
            tries += 1
            if cleared and not refusals_of(cleared.state, need, partial_plan.options.ignore_soft_errors):
                met.add(need)
                yield need, cleared
                break
            yield None
        if tries == 1 and need not in met:
            unplaceable.add((need.node, eviction.leaving[0].name))


def cheapest_preemptions(
    partial_plan: PartialPlan, needs: Sequence[RoomNeed], spared: frozenset[str] = frozenset()
) -> Iterator[tuple[RoomNeed, PartialPlan]]:
    """Yield the ways to meet these needs that a short search finds, those with the fewest moves first."""
    tries = (found for count in range(MAX_EVICTED) for found in preemptions(partial_plan, needs, count + 1, spared))
    return filter(None, islice(tries, MAX_TRIES))


def refusals_of(state: State, need: RoomNeed, forced: bool) -> tuple[NodeRefusal, ...]:
    instance, columns = need.instance, state.columns
    if instance.nodes:
        columns = without_instance(columns, state.cluster.instances[instance.name])
    node, forced = as_column(columns, [need.node]), forced or need.failover_target
    if need.role == "primary":
        return every_refusal(columns, instance, primary_checks(columns, instance, node, forced))
    primary = as_column(columns, instance.nodes[:1] or [need.node])
    return every_refusal(columns, instance, secondary_checks(columns, instance, primary, node, forced))


def _cost(eviction: Eviction) -> int:
    return sum(instance.memory_mib + instance.disk_mib * eviction.whole for instance in eviction.leaving)


def _evictions(partial_plan: PartialPlan, need: RoomNeed, count: int) -> Iterator[Eviction]:
    state, columns = partial_plan.state, partial_plan.state.columns
    refusals = refusals_of(state, need, partial_plan.options.ignore_soft_errors)
    table = {resource.name: resource for resource in BUILT_IN + columns.rows.extras}
    short = [(table[refusal.rule], refusal) for refusal in refusals if refusal.unit]
    if not refusals or any(isinf(refusal.need) for _, refusal in short):
        return
    whole = any(resource.mirrored for resource, _ in short)
    hosted = in_order(state.cluster.instances) if whole else columns.primaries[columns.layout.position[need.node]]
    residents = [instance for instance in hosted if need.node in instance.nodes and instance.name != need.instance.name]
    exclusive_tags = set(exclusion_tags(columns.layout, need.instance)) if len(short) < len(refusals) else set()
    exclusive = state.cluster.nodes[need.node].exclusive_storage

    def freed(resident: Instance, resource: Resource, planned: bool) -> float:
        amount = resource.takes(resident, exclusive) if planned else taken_now(resource, resident, exclusive)
        return amount * (resource.mirrored or resident.nodes[0] == need.node)

    def freed_by(resident: Instance) -> tuple[float, ...]:
        conflicts = resident.nodes[0] == need.node and not exclusive_tags.isdisjoint(resident.tags)
        return (*(freed(resident, resource, refusal.planned) for resource, refusal in short), conflicts)

    lacking = [refusal.need - refusal.room + resource.keeps_spare for resource, refusal in short]
    lacking.append(sum(freed_by(instance)[-1] for instance in residents))
    movable = (instance for instance in residents if kinds_open_to(partial_plan, instance))
    alike = groupby(
        lambda instance: (freed_by(instance), columns.rows.shape_of(instance), instance.tags, instance.nodes), movable
    )
    classes = sorted(
        ((key[0], members) for key, members in alike.items() if any(key[0])), key=lambda entry: entry[0], reverse=True
    )
    yield from (Eviction(need, leaving, whole) for leaving in _sufficient_sets(classes, lacking, count))


def _sufficient_sets(
    classes: Sequence[tuple[tuple[float, ...], list[Instance]]], lacking: Sequence[float], count: int
) -> Iterator[tuple[Instance, ...]]:
    """Yield each set of `count` residents that frees what is lacking only with its last. Like residents count once."""
    if not count or max(lacking) <= 0:
        yield from [()] if not count and max(lacking) <= 0 else []
        return
    best = [
        sum(sorted((freed[at] for freed, alike in classes for _ in alike[:count]), reverse=True)[:count])
        for at in range(len(lacking))
    ]
    if any(most < amount for most, amount in zip(best, lacking, strict=True)):
        return
    # From the small end, so that the cheapest choices come first.
    for at in reversed(range(len(classes))):
        amounts, (first, *others) = classes[at]
        rest = [(amounts, others)] * bool(others) + list(classes[at + 1 :])
        left = [amount - freed for amount, freed in zip(lacking, amounts, strict=True)]
        yield from ((first, *more) for more in _sufficient_sets(rest, left, count - 1))


def _relocated(
    partial_plan: PartialPlan, eviction: Eviction, leaving: Sequence[Instance], spared: frozenset[str]
) -> Tries:
    """Yield each way to move them all. The fullest node that will do comes first, to keep large gaps free."""
    if not leaving:
        yield partial_plan
        return
    need, instance, nodes = eviction.need, leaving[0], partial_plan.state.cluster.nodes

    def tightest(move: ScoredMove, traffic_mib: int) -> tuple[int, int, float]:
        return traffic_mib, nodes[move.nodes[0]].free_memory_mib, move.score

    def helps(hosts: tuple[str, ...]) -> bool:
        gaining = {hosts[0]} - {instance.nodes[0]} | set(hosts) - set(instance.nodes)
        return need.node not in hosts[: 1 + eviction.whole] and spared.isdisjoint(gaining)

    moves = chain(feasible_moves(partial_plan, instance, tightest), changes_of_group(partial_plan, instance))
    homes = list(islice((move for move in moves if helps(move.nodes)), MAX_NEW_HOMES))
    yield None
    for home in sorted(homes, key=lambda move: move.avoided > 0):
        moved = taking(partial_plan, home, MakesWay(need.node, need.instance.name, need.failover_target))
        yield from _relocated(moved, eviction, leaving[1:], spared)


def failover_needs(state: State, instance: Instance, failed: str) -> list[RoomNeed]:
    """List the room that would save `instance` if that node failed."""
    if len(instance.nodes) > 1:
        return [RoomNeed(instance, instance.nodes[1], failover_target=True)]
    layout = state.columns.layout
    targets = failover_targets_of(state.columns, layout.position[failed]).tolist()
    return [RoomNeed(instance, layout.names[node], failover_target=True) for node in targets]
