"""Refusing a scenario that makes no sense, or that is too large to plan in reasonable time."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from returns.result import Failure, Result, Success

from htools.clones.placement.colocated_scores import representative
from htools.clones.resources import Clone, Primitive, Resource, ResourceGroup, family, primitives
from htools.clones.scenario import CloneScenario
from htools.clones.working_set import WorkingSet, working_set
from htools.model.values import BadInput

MAX_CLONE_MAX = 2_000
MAX_PRIMITIVES = 50_000
# Each primitive has a score on each node.
MAX_SCORES = 2_000_000
MAX_CHAIN_LENGTH = 100
# A resource takes in the scores of another once for each chain of colocations between them.
MAX_CHAINS = 200_000
MAX_PROBES = 100_000
# Each is told about all the others.
MAX_NOTIFIED = 500


def checked_working_set(scenario: CloneScenario) -> Result[WorkingSet, BadInput]:
    fault = next(_faults(scenario), None)
    return Failure(BadInput(fault)) if fault else _untangled(working_set(scenario))


def size_faults(primitive_count: int, node_count: int) -> Iterator[str]:
    """Readers ask this before they make the instances."""
    if primitive_count > MAX_PRIMITIVES:
        yield f"there are more instances than the limit of {MAX_PRIMITIVES:,}"
    if primitive_count * node_count > MAX_SCORES:
        yield f"{primitive_count:,} instances times {node_count:,} nodes is more than the limit of {MAX_SCORES:,}"


def _faults(scenario: CloneScenario) -> Iterator[str]:
    resources = [each for top in scenario.resources for each in family(top)]
    parts = [each for each in resources if isinstance(each, Primitive)]
    yield from size_faults(len(parts), len(scenario.nodes))
    yield from _excesses(scenario, resources)
    yield from (f"two nodes are named {name}" for name in _repeated(node.name for node in scenario.nodes))
    yield from (f"two resources are named {name}" for name in _repeated(each.name for each in resources))
    yield from (
        f"group {each.name} is empty" for each in resources if isinstance(each, ResourceGroup) and not each.members
    )
    nodes, names = {node.name for node in scenario.nodes}, {each.name for each in resources}
    for part in parts:
        seen_on = (*part.running_on, *part.dangling_on)
        yield from (f"{part.name} runs on the unknown node {node}" for node in seen_on if node not in nodes)
        if part.migrating_to and part.running_on[1:] != (part.migrating_to,):
            yield f"{part.name} is migrating, so it must run on its source and then on {part.migrating_to}"
    for location in scenario.locations:
        yield from (f"{location.id} names the unknown node {node}" for node in location.scores if node not in nodes)
    for constraint, named in _references(scenario):
        yield from (f"{constraint} names the unknown resource {name}" for name in named if name not in names)
    yield from (f"{order.id} has no first resource" for order in scenario.orders if not order.first)


def _excesses(scenario: CloneScenario, resources: Sequence[Resource]) -> Iterator[str]:
    for each in resources:
        if isinstance(each, ResourceGroup) and len(each.members) > MAX_CHAIN_LENGTH:
            yield f"group {each.name} has more members than the limit of {MAX_CHAIN_LENGTH}"
        if isinstance(each, Clone) and each.notify and len(primitives(each)) > MAX_NOTIFIED:
            yield f"{each.name} notifies more instances than the limit of {MAX_NOTIFIED}"
    # An anonymous clone is probed only once a node.
    distinct = (each for each in scenario.resources if not isinstance(each, Clone) or each.unique)
    probes = sum(len(scenario.nodes) - len(part.known_on) for each in distinct for part in primitives(each))
    if scenario.probes and probes > MAX_PROBES:
        yield f"{probes:,} probes are due, which is more than the limit of {MAX_PROBES:,}"


def _references(scenario: CloneScenario) -> Iterator[tuple[str, Iterable[str]]]:
    yield from ((each.id, [each.resource]) for each in scenario.locations)
    yield from ((each.id, [each.dependent, each.primary]) for each in scenario.colocations)
    yield from ((each.id, [*each.first, each.then]) for each in scenario.orders)


def _repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def _untangled(cluster: WorkingSet) -> Result[WorkingSet, BadInput]:
    """Walk the chains of colocations as placement will, and give up as soon as there are too many."""
    walked = 0
    for top in cluster.scenario.resources:
        pending: list[tuple[str, ...]] = [(part.name,) for part in primitives(top)] or [(top.name,)]
        while pending:
            chain = pending.pop()
            walked += 1
            if len(chain) > MAX_CHAIN_LENGTH:
                return Failure(
                    BadInput(f"the chain of colocations with {top.name} is longer than the limit of {MAX_CHAIN_LENGTH}")
                )
            if walked > MAX_CHAINS:
                return Failure(
                    BadInput(f"the colocations form more chains than the limit of {MAX_CHAINS:,}, at {top.name}")
                )
            onward = (representative(cluster.resources[each.dependent]).name for each in cluster.dependents[chain[-1]])
            pending += [(*chain, name) for name in onward if name not in chain]
    return Success(cluster)
