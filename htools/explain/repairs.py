"""Changes to the cluster that make room: remove what stopped the nearest miss, and ask again until it fits."""

from collections.abc import Callable, Sequence
from math import ceil, isinf
from typing import TypeAlias

from htools.explain.changes import (
    AddClusterTag,
    AllowTemplate,
    Change,
    Connect,
    DropTag,
    Enlarge,
    MakeAllocable,
    SetRatio,
    Undrain,
    WidenPolicy,
)
from htools.explain.turns import Fate, Turn
from htools.kernel.state import State
from htools.model.cluster import Cluster, Group, Node, in_order
from htools.model.instance import Instance
from htools.model.outcomes import GroupResults, NoFit, Stuck
from htools.model.refusals import NodeRefusal
from htools.model.resources import DISK, Resource, total_of
from htools.model.tags import received_migration_tags, tag_scheme, tags_with
from htools.model.values import replace, without_one

Attempt: TypeAlias = Callable[[Sequence[Change]], Turn]

MAX_REPAIRS = 8
GIB = 1024


def repairs_in(state: State, group: Group, turn: Turn, attempt: Attempt) -> tuple[Change, ...]:
    """Changes after which `attempt` places the instance, or none if a few will not do."""
    changes: tuple[Change, ...] = ()
    for _ in range(MAX_REPAIRS):
        repair = _next_repair(state, group, turn)
        if repair is None or (repair in changes and not isinstance(repair, Enlarge | SetRatio)):
            break
        changes = _with_repair(group, changes, repair)
        turn = attempt(changes)
        if turn.nodes:
            return _needed(changes, attempt)
    return ()


def _needed(changes: tuple[Change, ...], attempt: Attempt) -> tuple[Change, ...]:
    """A later repair can make an earlier one needless."""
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
    """A second helping of the same supply, or ratio, joins the first."""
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


def _next_repair(state: State, group: Group, turn: Turn) -> Change | None:
    refused = _refusal_in(group, turn.fate)
    if refused is None:
        return MakeAllocable(group.name) if group.alloc_policy == "unallocable" else None
    if refused.cause == "network":
        return Connect(group.name, tuple(sorted(set(turn.instance.networks) - set(group.networks))))
    # The last limit is the one that stopped the candidates which got furthest.
    repairs = (_repair_of(state, group, turn.instance, stats.nearest) for stats in reversed(refused.fail_stats))
    return next((repair for repair in repairs if repair), None)


def _refusal_in(group: Group, fate: Fate) -> NoFit | Stuck | None:
    if isinstance(fate, Stuck) and fate.group_results is None:
        return fate
    group_results = fate.group_results if isinstance(fate, Stuck) else fate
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
    return WidenPolicy(group.name, breach.measure, "least" if breach.value < breach.bound else "most", breach.value)
