"""Changes that may make an instance fit: smaller sizes, by bisection, and lifting the limits that refused it."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from math import ceil, isinf
from typing import TypeAlias

from toolz import unique

from htools.explain.changes import (
    SPEC_FIELDS,
    AddClusterTag,
    AllowTemplate,
    Change,
    Connect,
    DropTag,
    Enlarge,
    MakeAllocable,
    Resize,
    SetRatio,
    Undrain,
    WidenPolicy,
)
from htools.explain.replay import InstanceOutcome, InstanceResult
from htools.kernel.state import State
from htools.model.cluster import Cluster, Group, Node, in_order
from htools.model.instance import Instance
from htools.model.outcomes import GroupResults, NoFit, Stuck
from htools.model.policy import Measure, SpecRange
from htools.model.refusals import NodeRefusal
from htools.model.resources import DISK, Resource, total_of
from htools.model.tags import received_migration_tags, tag_scheme, tags_with
from htools.model.values import replace, without_one

Fits: TypeAlias = Callable[[tuple[Resize, ...]], bool]

# Sizes are offered in whole GiB, and in finer steps only below the first GiB that fits.
STEPS: dict[Measure, tuple[int, ...]] = {"memory": (1024, 128), "disk-size": (1024, 128), "vcpus": (1,)}


def resizings(instance: Instance, ranges: Sequence[SpecRange], fits: Fits) -> list[tuple[Resize, ...]]:
    """Each change of one size that is enough; failing any, one change of several."""
    if alone := [resize for measure in STEPS for resize in _best_alone(instance, measure, ranges, fits)]:
        return [(resize,) for resize in alone]
    together = (_best_together(instance, allowed, fits) for allowed in ranges)
    return list(islice(filter(None, together), 1))


def _best_alone(instance: Instance, measure: Measure, ranges: Sequence[SpecRange], fits: Fits) -> list[Resize]:
    # Within one range of one policy, smaller always fits better, which a bisection relies on.
    found = [
        _relaxed(extreme, instance, allowed, (), fits)
        for allowed in unique(ranges, key=lambda spec_range: _bounds(spec_range, measure))
        for extreme in _extremes(instance, measure, allowed)
        if fits((extreme,))
    ]
    return sorted(found, key=lambda resize: abs(resize.value - max(_asked(instance, measure))))[:1]


def _best_together(instance: Instance, allowed: SpecRange, fits: Fits) -> tuple[Resize, ...]:
    """From the smallest instance that the range allows, give back as much of each size in turn as still fits."""
    pending = [extreme for measure in STEPS for extreme in _extremes(instance, measure, allowed)]
    if len(pending) < 2 or not fits(tuple(pending)):
        return ()
    settled: tuple[Resize, ...] = ()
    for at, extreme in enumerate(pending):
        others = (*settled, *pending[at + 1 :])
        if not fits(others):
            settled += (_relaxed(extreme, instance, allowed, others, fits),)
    return settled


def _extremes(instance: Instance, measure: Measure, allowed: SpecRange) -> Iterator[Resize]:
    """The changes that take a size to the least that the range allows."""
    asked, least = _asked(instance, measure), _bounds(allowed, measure)[0]
    if any(size < least for size in asked):
        yield Resize(instance.name, measure, "least", least)
    if any(size > (smallest := least or STEPS[measure][-1]) for size in asked):
        yield Resize(instance.name, measure, "most", smallest)


def _relaxed(extreme: Resize, instance: Instance, allowed: SpecRange, others: tuple[Resize, ...], fits: Fits) -> Resize:
    """Find the mildest change of the kind of `extreme` that fits with `others`, as `extreme` is known to."""
    if extreme.bound == "least":
        return extreme

    def capped(value: int) -> Resize:
        return Resize(extreme.instance, extreme.measure, "most", value)

    def is_too_large(value: int) -> bool:
        return not fits((*others, capped(value)))

    asked, most = max(_asked(instance, extreme.measure)), _bounds(allowed, extreme.measure)[1]
    if most < asked and not is_too_large(most):
        return capped(most)
    for step in STEPS[extreme.measure]:
        first = -(-extreme.value // step) * step
        sizes = range(first, min(asked, most), step)
        if fitting := bisect_left(sizes, True, key=is_too_large):
            return capped(sizes[fitting - 1])
    return extreme


def _asked(instance: Instance, measure: Measure) -> list[int]:
    if measure == "disk-size":
        return [disk.size_mib for disk in instance.disks]
    return [instance.memory_mib if measure == "memory" else ceil(instance.vcpus)]


def _bounds(allowed: SpecRange, measure: Measure) -> tuple[int, int]:
    return getattr(allowed.least, SPEC_FIELDS[measure]), getattr(allowed.most, SPEC_FIELDS[measure])


Attempt: TypeAlias = Callable[[Sequence[Change]], InstanceResult]

MAX_REPAIRS = 8
GIB = 1024


def repairs_in(state: State, group: Group, result: InstanceResult, attempt: Attempt) -> tuple[Change, ...]:
    """Changes after which `attempt` places the instance, or none if a few will not do."""
    changes: tuple[Change, ...] = ()
    for _ in range(MAX_REPAIRS):
        repair = _next_repair(state, group, result)
        if repair is None or (repair in changes and not isinstance(repair, Enlarge | SetRatio)):
            break
        changes = _with_repair(group, changes, repair)
        result = attempt(changes)
        if result.nodes:
            return _needed(changes, attempt)
    return ()


def _needed(changes: tuple[Change, ...], attempt: Attempt) -> tuple[Change, ...]:
    """Drop each change that a later one has made needless."""
    for change in changes if len(changes) > 1 else ():
        if attempt(others := without_one(changes, change)).nodes:
            changes = others
    return changes


def drained_in(cluster: Cluster, group: Group) -> list[Node]:
    """The nodes that undraining would make usable, roomiest first."""
    members = (node for node in in_order(cluster.nodes) if node.group == group.name)
    drained = [node for node in members if node.drained and replace(node, drained=False).usable]
    return sorted(drained, key=lambda node: -node.free_memory_mib)


def _with_repair(group: Group, changes: tuple[Change, ...], repair: Change) -> tuple[Change, ...]:
    """Add `repair`, merged with an earlier one of the same resource or ratio."""
    for at, earlier in enumerate(changes):
        if joined := _joined(group, earlier, repair):
            return *changes[:at], joined, *changes[at + 1 :]
    return *changes, repair


def _joined(group: Group, earlier: Change, later: Change) -> Change | None:
    match earlier, later:
        case Enlarge(node, supply, amount), Enlarge() if (node, supply) == (later.node, later.supply):
            return replace(later, amount=amount + later.amount)
        case SetRatio(_, ratio, value), SetRatio() if ratio == later.ratio:
            return SetRatio(group.name, ratio, round(value + later.value - getattr(group.policy, later.field), 2))
    return None


def _next_repair(state: State, group: Group, result: InstanceResult) -> Change | None:
    refused = _refusal_in(group, result.outcome)
    if refused is None:
        return MakeAllocable(group.name) if group.alloc_policy == "unallocable" else None
    if refused.cause == "network":
        return Connect(group.name, tuple(sorted(set(result.instance.networks) - set(group.networks))))
    # The last limit is the one that stopped the candidates which got furthest.
    repairs = (_repair_of(state, group, result.instance, stats.nearest) for stats in reversed(refused.fail_stats))
    return next((repair for repair in repairs if repair), None)


def _refusal_in(group: Group, outcome: InstanceOutcome) -> NoFit | Stuck | None:
    if isinstance(outcome, Stuck) and outcome.group_results is None:
        return outcome
    group_results = outcome.group_results if isinstance(outcome, Stuck) else outcome
    no_fits = group_results.no_fits if isinstance(group_results, GroupResults) else ()
    return next((no_fit for no_fit in no_fits if no_fit.group.name == group.name), None)


def _repair_of(state: State, group: Group, instance: Instance, refusal: NodeRefusal) -> Change | None:
    cluster, node = state.cluster, state.cluster.nodes[refusal.node]
    if node.offline or not node.vm_capable:
        return None
    if resource := state.columns.rows.table.get(refusal.rule):
        return _more_of(resource, group, node, refusal.need - refusal.room)
    match refusal.rule:
        case "exclusion":
            return DropTag((instance.name,), refusal.tag)
        case "unusable":
            return Undrain(node.name)
        case "migration":
            return _migration_repair(cluster, cluster.nodes[refusal.source], node)
        case "policy":
            return _policy_repair(group, instance, refusal)
    return None


def _more_of(resource: Resource, group: Group, node: Node, short: float) -> Enlarge | SetRatio | None:
    """Make up what `node` is short of: by the policy's ratio, to the next tenth, or else by hardware."""
    total = total_of(resource, node)
    # A node that reports no disk at all may well have some.
    if isinf(short) or (not total and (resource.ratio or resource is DISK)):
        return None
    if resource.ratio:
        raised = getattr(group.policy, resource.ratio) + short / total
        return SetRatio(group.name, resource.ratio.replace("_", "-"), ceil(round(10 * raised, 6)) / 10)
    step = GIB if resource.unit.in_mib else 1
    steps = int(short) // step + 1 if resource.keeps_spare else ceil(short / step)
    return Enlarge(node.name, resource.figure, steps * step, resource.unit.in_mib)


def _migration_repair(cluster: Cluster, source: Node, target: Node) -> Change | None:
    scheme = tag_scheme(cluster.tags)
    barred = tags_with(scheme.migration, source.tags) - received_migration_tags(scheme, target.tags)
    own = tags_with(scheme.migration, target.tags)
    return AddClusterTag(f"htools:allowmigration:{min(barred)}::{min(own)}") if barred and own else None


def _policy_repair(group: Group, instance: Instance, refusal: NodeRefusal) -> Change | None:
    breach = refusal.breach
    if breach is None or breach.measure == "template":
        return AllowTemplate(group.name, instance.template)
    if breach.value is None:
        return None
    if breach.value < breach.bound:
        return WidenPolicy(group.name, breach.measure, "least", int(breach.value))
    return WidenPolicy(group.name, breach.measure, "most", ceil(breach.value))
