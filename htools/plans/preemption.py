"""Clearing a node for an instance that does not fit there: which of its residents leave, and where they go."""

from collections.abc import Iterator, Sequence
from itertools import islice
from math import isinf
from typing import NamedTuple, TypeAlias

from toolz import groupby

from htools.allocator.moves.routes import ScoredMove
from htools.kernel.columns import without_instance
from htools.kernel.limits import primary_checks, secondary_checks
from htools.kernel.state import State
from htools.kernel.tags import exclusion_tags
from htools.kernel.trial import down, every_refusal
from htools.model.cluster import in_order
from htools.model.instance import Instance
from htools.model.refusals import NodeRefusal
from htools.model.resources import BUILT_IN, Resource, taken_now
from htools.model.restriction import Role
from htools.plans.feasible import feasible_moves, kinds_open_to, taking
from htools.plans.plan import MakesWay, PartialPlan

# For one node, the sets of residents that are considered; and for one resident, the new homes.
MAX_SETS, MAX_HOMES = 60, 8

# A search yields None for each bit of work that finds nothing, so that its caller can limit the effort.
Tries: TypeAlias = Iterator[PartialPlan | None]


class Want(NamedTuple):
    """Room on a node. As a `failover_target` in a failure, only the hard limits count."""

    instance: Instance
    node: str
    role: Role = "primary"
    failover_target: bool = False


class Eviction(NamedTuple):
    want: Want
    leaving: tuple[Instance, ...]
    # Whether their disks must go too.
    whole: bool


def clearings(
    partial_plan: PartialPlan, wants: Sequence[Want], count: int, spared: frozenset[str]
) -> Iterator[tuple[Want, PartialPlan] | None]:
    """For each of `wants` that takes just `count` moves, the cheapest way. Nothing goes to the nodes `spared`."""
    evictions = [each for want in wants for each in islice(_evictions(partial_plan, want, count), MAX_SETS)]
    met: set[Want] = set()
    homeless: set[tuple[str, str]] = set()
    for eviction in sorted(evictions, key=_cost):
        want = eviction.want
        if want in met or any((want.node, each.name) in homeless for each in eviction.leaving):
            continue
        tries = 0
        for cleared in _rehoused(partial_plan, eviction, eviction.leaving, spared | {want.node}):
            tries += 1
            if cleared and not refusals_of(cleared.state, want, partial_plan.options.ignore_soft_errors):
                met.add(want)
                yield want, cleared
                break
            yield None
        if tries == 1 and want not in met:
            homeless.add((want.node, eviction.leaving[0].name))


def refusals_of(state: State, want: Want, forced: bool) -> tuple[NodeRefusal, ...]:
    instance, columns = want.instance, state.columns
    if instance.nodes:
        columns = without_instance(columns, state.cluster.instances[instance.name])
    node, forced = down(columns, [want.node]), forced or want.failover_target
    if want.role == "primary":
        return every_refusal(columns, instance, primary_checks(columns, instance, node, forced))
    primary = down(columns, instance.nodes[:1] or [want.node])
    return every_refusal(columns, instance, secondary_checks(columns, instance, primary, node, forced))


def _cost(eviction: Eviction) -> int:
    return sum(each.memory_mib + each.disk_mib * eviction.whole for each in eviction.leaving)


def _evictions(partial_plan: PartialPlan, want: Want, count: int) -> Iterator[Eviction]:
    state, columns = partial_plan.state, partial_plan.state.columns
    refusals = refusals_of(state, want, partial_plan.options.ignore_soft_errors)
    table = {each.name: each for each in BUILT_IN + columns.rows.extras}
    short = [(table[each.rule], each) for each in refusals if each.unit]
    if not refusals or any(isinf(refusal.need) for _, refusal in short):
        return
    whole = any(resource.mirrored for resource, _ in short)
    hosted = in_order(state.cluster.instances) if whole else columns.primaries[columns.layout.position[want.node]]
    residents = [each for each in hosted if want.node in each.nodes and each.name != want.instance.name]
    rivals = set(exclusion_tags(columns.layout, want.instance)) if len(short) < len(refusals) else set()
    exclusive = state.cluster.nodes[want.node].exclusive_storage

    def freed(resident: Instance, resource: Resource, planned: bool) -> float:
        amount = resource.takes(resident, exclusive) if planned else taken_now(resource, resident, exclusive)
        return amount * (resource.mirrored or resident.nodes[0] == want.node)

    def relief(resident: Instance) -> tuple[float, ...]:
        is_rival = resident.nodes[0] == want.node and not rivals.isdisjoint(resident.tags)
        return (*(freed(resident, resource, refusal.planned) for resource, refusal in short), is_rival)

    lacking = [refusal.need - refusal.room + resource.keeps_spare for resource, refusal in short]
    lacking.append(sum(relief(each)[-1] for each in residents))
    movable = (each for each in residents if kinds_open_to(partial_plan, each))
    alike = groupby(lambda each: (relief(each), columns.rows.shape_of(each), each.tags, each.nodes), movable)
    classes = sorted(
        ((key[0], each) for key, each in alike.items() if any(key[0])), key=lambda each: each[0], reverse=True
    )
    yield from (Eviction(want, leaving, whole) for leaving in _enough(classes, lacking, count))


def _enough(
    classes: Sequence[tuple[tuple[float, ...], list[Instance]]], lacking: Sequence[float], count: int
) -> Iterator[tuple[Instance, ...]]:
    """Each choice of `count` that frees what is lacking, but not before its last. Like residents are one choice."""
    if not count or max(lacking) <= 0:
        yield from [()] if not count and max(lacking) <= 0 else []
        return
    best = [
        sum(sorted((relief[at] for relief, alike in classes for _ in alike[:count]), reverse=True)[:count])
        for at in range(len(lacking))
    ]
    if any(most < amount for most, amount in zip(best, lacking, strict=True)):
        return
    # From the small end, so that the cheapest choices come first.
    for at in reversed(range(len(classes))):
        relief, (first, *others) = classes[at]
        rest = [(relief, others)] * bool(others) + list(classes[at + 1 :])
        left = [amount - freed for amount, freed in zip(lacking, relief, strict=True)]
        yield from ((first, *more) for more in _enough(rest, left, count - 1))


def _rehoused(
    partial_plan: PartialPlan, eviction: Eviction, leaving: Sequence[Instance], spared: frozenset[str]
) -> Tries:
    """Each way to move them all. The fullest node that will do comes first, which keeps the roomy ones roomy."""
    if not leaving:
        yield partial_plan
        return
    want, instance, nodes = eviction.want, leaving[0], partial_plan.state.cluster.nodes

    def tightest(move: ScoredMove, traffic_mib: int) -> tuple[int, int, float]:
        return traffic_mib, nodes[move.nodes[0]].free_memory_mib, move.score

    def helps(hosts: tuple[str, ...]) -> bool:
        gaining = {hosts[0]} - {instance.nodes[0]} | set(hosts) - set(instance.nodes)
        return want.node not in hosts[: 1 + eviction.whole] and spared.isdisjoint(gaining)

    homes = list(
        islice((each for each in feasible_moves(partial_plan, instance, tightest) if helps(each.nodes)), MAX_HOMES)
    )
    yield None
    for home in sorted(homes, key=lambda each: each.shunned > 0):
        moved = taking(partial_plan, home, MakesWay(want.node, want.instance.name, want.failover_target))
        yield from _rehoused(moved, eviction, leaving[1:], spared)


def targets_for_eviction(state: State, instance: Instance, failed: str) -> list[Want]:
    """The room that would save `instance` if that node failed."""
    if len(instance.nodes) > 1:
        return [Want(instance, instance.nodes[1], failover_target=True)]
    peers = state.columns.layout.usable_members[state.cluster.nodes[failed].group]
    return [
        Want(instance, name, failover_target=True)
        for name in peers
        if name != failed and state.cluster.nodes[name].failover_target
    ]
