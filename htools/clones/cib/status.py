"""Join the configured resources with their histories: instance numbers, present state, fail counts and unfencing."""

import math
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence, Set
from itertools import count
from typing import TypeAlias

from msgspec import Struct
from toolz import concat, groupby, unique

from htools.clones.cib.cluster import CibCluster
from htools.clones.cib.definitions import (
    Configured,
    Definitions,
    ResourceDefinition,
    is_monitored_differently,
    read_primitive,
    was_unfenced_as,
)
from htools.clones.cib.document import RuleInput, flag, integer, required, score, seconds, unsupported
from htools.clones.cib.history import HistoryContext, ResourceState, read_history
from htools.clones.scenario import (
    Cause,
    Clone,
    Group,
    Instance,
    Location,
    Node,
    Primitive,
    Resource,
    Scenario,
    numbered,
    primitives,
)
from htools.clones.scores import INFINITY, NodeScores, clamp
from htools.model.values import replace

_REMOVED = ResourceDefinition()


class NodeHistory(Struct, frozen=True):
    """One history. `name` is as the node has it, perhaps with an instance number, and `resource` is without."""

    node: str
    name: str
    resource: str
    record: ResourceState


# The histories of each instance, by its number. Numbers from `clone-max` on are those of orphans.
Numbered: TypeAlias = Mapping[int, Sequence[NodeHistory]]


class StatusContext(Struct, frozen=True):
    cluster: CibCluster
    definitions: Definitions
    # Each configured primitive, and the top-level resource that it is part of.
    parts: Mapping[str, Primitive]
    owners: Mapping[str, Resource]
    # The `master-` attributes, by the name that follows and then by node.
    promotion_scores: Mapping[str, NodeScores]


def read_status(cluster: CibCluster, configured: Sequence[Configured], definitions: Definitions) -> Scenario:
    """Build the scenario, with no constraints but the bans that failures cause."""
    parts = {part.resource: part for top in configured for part in primitives(top.template)}
    owners = {part.resource: top.resource for top in configured for part in primitives(top.template)}
    context = StatusContext(cluster, definitions, parts, owners, _promotion_scores(cluster))
    reports = [_with_node_state(context, host, _histories(context, host)) for host in cluster.nodes.values()]
    histories = [history for _, own in reports for history in own]
    context = replace(context, cluster=replace(cluster, nodes={node.name: node for node, _ in reports}))

    by_owner = groupby(lambda history: owners[history.resource].name if history.resource in owners else None, histories)
    resources = [_with_histories(context, top, by_owner.get(top.resource.name, [])) for top in configured]
    resources += _removed(context, by_owner.get(None, []))
    bans = (*_failure_bans(cluster, owners, histories), *_threshold_bans(cluster, definitions, owners, histories))
    devices = [part for top in configured for part in primitives(top.resource) if part.is_fence_device]
    nodes = (_with_unfencing(cluster, definitions, devices, node, own) for node, own in reports)
    return Scenario(tuple(nodes), tuple(resources), bans)


def _with_node_state(
    context: StatusContext, node: Node, histories: Iterable[NodeHistory]
) -> tuple[Node, Sequence[NodeHistory]]:
    """Apply the node's histories to its own state. Once it is unclean, fencing clears all further failures."""
    applied = []
    for history in histories:
        record, part = history.record, context.parts.get(history.resource)
        is_managed = (part.managed if part else context.cluster.manages) and not _in_maintenance(node)
        if node.state == "offline" and record.is_active and is_managed and not node.unclean:
            node = replace(node, unclean=Cause("still-active", history.resource))
        if node.unclean:
            record = replace(record, policy=None)
        elif record.policy == "fence" and record.failed_operation:
            node = replace(node, unclean=Cause("failed-action", f"{record.failed_operation[0]} of {history.resource}"))
        elif record.policy == "standby" and node.state == "online":
            node = replace(node, state="standby")
        applied.append(replace(history, record=record))
    return node, applied


def _in_maintenance(node: Node) -> bool:
    return flag(node.attributes.get("maintenance"))


def _histories(context: StatusContext, host: Node) -> Iterator[NodeHistory]:
    cluster, parts, failures = context.cluster, context.parts, _fail_counts(host, context.owners)
    for history in cluster.histories[host.name]:
        name = required(history, "id")
        resource = _split_number(name, parts)[0]
        definition = context.definitions.get(resource, _REMOVED)
        managed = parts[resource].managed if resource in parts else cluster.manages
        expiry = expired_until(cluster, definition, failures.get(name) or failures.get(resource, FailCount()))
        record = read_history(history, HistoryContext(cluster, host.name, name, definition, managed, expiry))
        if record.role is not None:
            yield NodeHistory(host.name, name, resource, record)


def _promotion_scores(cluster: CibCluster) -> Mapping[str, NodeScores]:
    found: dict[str, dict[str, int]] = {}
    for host in cluster.nodes.values():
        for attribute, value in host.attributes.items():
            if attribute.startswith("master-"):
                found.setdefault(attribute.removeprefix("master-"), {})[host.name] = score(value)
    return found


def _with_histories(context: StatusContext, configured: Configured, histories: Sequence[NodeHistory]) -> Resource:
    clone = configured.resource
    if not isinstance(clone, Clone):
        return _fill(context, clone, histories, None)
    lost = _lost_without_fencing(context, clone, histories)
    by_number = _number_unique(clone, histories) if clone.unique else _number_anonymous(clone, histories, lost)
    instances = dict(enumerate(clone.instances))
    instances |= {number: numbered(configured.template, number, orphan=True) for number in by_number - instances.keys()}
    filled = (_fill(context, instances[number], by_number.get(number, ()), clone) for number in sorted(instances))
    return replace(clone, instances=tuple(filled))


def _lost_without_fencing(context: StatusContext, clone: Clone, histories: Sequence[NodeHistory]) -> set[NodeHistory]:
    """Copies on lost nodes that need no fencing. They take up no instance number, unless each node has its own."""
    nodes = context.cluster.nodes
    if clone.total_max == len(nodes):
        return set()
    lost = (history for history in histories if nodes[history.node].unclean or nodes[history.node].state == "offline")
    return {history for history in lost if not context.parts[history.resource].needs_fencing}


def _fill(
    context: StatusContext, instance: Instance, histories: Sequence[NodeHistory], clone: Clone | None
) -> Instance:
    by_resource = groupby(lambda history: history.resource, histories)

    def fill(part: Primitive) -> Primitive:
        own = by_resource.get(part.resource, [])
        if clone and clone.promotable:
            part = replace(part, promotion_scores=_scores_of(context, part, own, clone))
        return _with_state(context, part, own)

    if not isinstance(instance, Group):
        return fill(instance)
    members = tuple(map(fill, instance.members))
    if any(member.recovery == "block" and len(member.running_on) > 1 for member in members):
        members = tuple(replace(member, recovery="block", managed=False) for member in members)
    return replace(instance, members=members)


def _scores_of(context: StatusContext, part: Primitive, histories: Sequence[NodeHistory], clone: Clone) -> NodeScores:
    """A primitive's promotion scores. Old clusters number the attributes of anonymous instances too."""
    scores = context.promotion_scores
    if clone.unique:
        return scores.get(part.name, {})
    name = next((history.name for history in histories if history.record.is_active), part.name)
    shared = scores.get(part.resource, {})
    return {**shared, **scores[name]} if name != part.resource and name in scores else shared


def _with_state(context: StatusContext, part: Primitive, histories: Sequence[NodeHistory]) -> Primitive:
    nodes = context.cluster.nodes
    active = [history for history in histories if history.record.is_active]
    running_on = _running_on(context, part, histories)
    part = replace(
        part,
        known_on=frozenset(history.node for history in histories),
        dangling_on=tuple(filter(None, (history.record.migration.dangling_on for history in histories))),
    )
    if not running_on:
        return part
    policies = {history.record.policy for history in active} - {None}
    policies |= {"restart" for history in histories if history.record.migration.has_failed}
    watched = (
        history for history in active if nodes[history.node].state == "online" and not nodes[history.node].unclean
    )
    changes = {history.record.change for history in watched}
    part = replace(
        part,
        running_on=running_on,
        promoted=any(history.record.role == "Promoted" for history in active),
        managed=part.managed and not any(_in_maintenance(nodes[node]) for node in running_on),
        failed=bool(policies),
        start_pending=any(history.record.start_pending for history in active),
    )
    if not active and not any(history.record.migration.is_partial for history in histories):
        return replace(part, recovery="start")
    for history in (history for history in histories if history.record.migration.is_partial):
        target = history.record.migration.also_on
        if set(running_on) == {history.node, target} and target:
            part = replace(part, running_on=(history.node, target), migrating_to=target)
        else:
            part, policies = replace(part, allow_migrate=False), {*policies, "restart"}
    # A failed promotion is not tried again in the same plan.
    if part.max_role == "Promoted" and any(history.record.failed_operation == ("promote", 0) for history in active):
        part = replace(part, max_role="Unpromoted")
    meta = context.definitions.get(part.resource, _REMOVED).meta
    counted = [node for node in running_on if part.needs_fencing or not nodes[node].unclean]
    return _with_recovery(part, policies, changes, meta.get("multiple-active") if len(counted) > 1 else None)


def _running_on(context: StatusContext, part: Primitive, histories: Sequence[NodeHistory]) -> tuple[str, ...]:
    """The nodes where it is active, its current one first. For what needs no fencing, clean ones come first."""
    found = (
        (history.record.migration.also_on, history.node if history.record.is_active else None) for history in histories
    )
    nodes = unique(node for node in concat(found) if node)
    return tuple(sorted(nodes, key=lambda node: not part.needs_fencing and bool(context.cluster.nodes[node].unclean)))


def _with_recovery(
    part: Primitive, policies: Set[str | None], changes: Set[str | None], on_many: str | None
) -> Primitive:
    if on_many == "stop_unexpected":
        raise unsupported("multiple-active=stop_unexpected", f"{part.name} is active on several nodes")
    if "block" in policies or on_many == "block":
        return replace(part, recovery="block", managed=False)
    if on_many == "stop_only":
        return replace(part, max_role="Stopped")
    if policies - {"demote"} or "restart" in changes or ("reload" in changes and part.start_pending):
        return replace(part, recovery="restart")
    if policies:
        return replace(part, recovery="demote")
    return replace(part, recovery="reload") if "reload" in changes else part


def _removed(context: StatusContext, histories: Sequence[NodeHistory]) -> Iterator[Primitive]:
    """Resources that still run, though the configuration no longer has them."""
    managed = context.cluster.manages and flag(context.cluster.options.get("stop-removed-resources"), default=True)
    for name, own in groupby(lambda history: history.name, histories).items():
        part = replace(read_primitive(name, _REMOVED, context.cluster), resource=own[0].resource)
        part = _with_state(context, replace(part, managed=managed, orphan=True), own)
        if part.running_on:
            yield replace(part, recovery="block" if part.recovery == "block" else None)


def _split_number(name: str, configured: Container[str] = ()) -> tuple[str, int | None]:
    parts = re.fullmatch(r"(.+):([0-9]{1,9})", name)
    return (parts[1], int(parts[2])) if parts and name not in configured else (name, None)


def _number_unique(clone: Clone, histories: Sequence[NodeHistory]) -> Numbered:
    numbered: defaultdict[int, list[NodeHistory]] = defaultdict(list)
    numbers = [_split_number(history.name)[1] for history in histories]
    # A history with no number dates from when the clone was anonymous.
    spare = count(max([clone.total_max, *(number + 1 for number in numbers if number is not None)]))
    for history, number in zip(histories, numbers, strict=True):
        numbered[next(spare) if number is None else number].append(history)
    return numbered


def _number_anonymous(clone: Clone, histories: Sequence[NodeHistory], uncounted: Container[NodeHistory]) -> Numbered:
    """Number anonymous histories: a node's go to the instance active there, or else to the lowest not yet active."""
    numbered: defaultdict[int, list[NodeHistory]] = defaultdict(list)
    residents: dict[str, int] = {}
    running: set[tuple[str, str]] = set()
    spare = count(clone.total_max)
    for history in histories:
        node, is_active = history.node, history.record.is_active
        if history in uncounted:
            numbered[next(spare)].append(history)
            continue
        is_second_copy = (history.resource, node) in running
        if not is_active and is_second_copy:
            continue
        if is_second_copy:
            number = next(spare)
        elif node in residents:
            number = residents[node]
        elif len(residents) < clone.total_max:
            number = len(residents)
        else:
            number = next(spare)
        if is_active:
            residents.setdefault(node, number)
            running.add((history.resource, node))
        numbered[number].append(history)
    return numbered


class FailCount(Struct, frozen=True):
    count: int = 0
    latest: int = 0


def _counted_as(owners: Mapping[str, Resource], name: str) -> str:
    """The name under which a history's failures are counted. Only a unique instance has a count of its own."""
    resource = _split_number(name, owners)[0]
    owner = owners.get(resource)
    return name if isinstance(owner, Clone) and owner.unique else resource


def _fail_counts(host: Node, owners: Mapping[str, Resource]) -> Mapping[str, FailCount]:
    """The node's fail counts by the name that `_counted_as` gives, each summed over the operations."""
    found: dict[str, FailCount] = {}
    for attribute, value in host.attributes.items():
        if parts := re.match(r"(fail-count|last-failure)-([^#]+)", attribute):
            counted_as = _counted_as(owners, parts[2])
            known = found.get(counted_as, FailCount())
            if parts[1] == "fail-count":
                found[counted_as] = replace(known, count=clamp(known.count + score(value)))
            else:
                found[counted_as] = replace(known, latest=max(known.latest, integer(value)))
    return found


def expired_until(cluster: CibCluster, definition: ResourceDefinition, failures: FailCount) -> float:
    """The time up to which failures have expired. They expire together, once the last is past `failure-timeout`."""
    timeout = seconds(definition.meta.get("failure-timeout"))
    cutoff = cluster.now.timestamp() - timeout
    can_expire = timeout > 0 and not any(op.get("on-fail") == "block" for op in definition.operations)
    is_recent = failures.count > 0 and not 0 < failures.latest < cutoff
    return cutoff if can_expire and not is_recent else -math.inf


def _banned(owners: Mapping[str, Resource], name: str) -> str | None:
    """The resource that a history's failures ban: the whole clone if it is anonymous, or else the primitive."""
    resource, number = _split_number(name, owners)
    owner = owners.get(resource)
    if not isinstance(owner, Clone):
        return resource if owner else None
    if not owner.unique:
        return owner.name
    return f"{resource}:{number}" if number is not None and number < owner.total_max else None


def _failure_bans(
    cluster: CibCluster, owners: Mapping[str, Resource], histories: Sequence[NodeHistory]
) -> Iterator[Location]:
    """The bans that hard failures and `on-fail` cause."""
    for history in histories:
        if history.record.ban and (banned := _banned(owners, history.name)):
            nodes = [history.node] if history.record.ban == "node" else cluster.nodes
            yield Location(f"failure of {history.resource} on {history.node}", banned, dict.fromkeys(nodes, -INFINITY))


def _threshold_bans(
    cluster: CibCluster, definitions: Definitions, owners: Mapping[str, Resource], histories: Sequence[NodeHistory]
) -> Iterator[Location]:
    """The bans of resources that have reached their `migration-threshold`."""
    cleared = {
        (history.node, _counted_as(owners, history.name)) for history in histories if history.record.ignores_fail_count
    }
    for node, host in cluster.nodes.items():
        for counted_as, known in _fail_counts(host, owners).items():
            definition = definitions.get(_split_number(counted_as)[0], _REMOVED)
            threshold = score(definition.meta.get("migration-threshold", "INFINITY"))
            has_expired = (node, counted_as) in cleared or expired_until(cluster, definition, known) > -math.inf
            if 0 < threshold <= known.count and not has_expired and (banned := _banned(owners, counted_as)):
                yield Location(f"migration-threshold of {counted_as}", banned, {node: -INFINITY})


def _with_unfencing(
    cluster: CibCluster,
    definitions: Definitions,
    devices: Sequence[Primitive],
    node: Node,
    histories: Sequence[NodeHistory],
) -> Node:
    """Mark a node that is due. A device that has changed while it runs there is reason enough to unfence it."""
    if not cluster.unfences:
        return node
    given, names = cluster.on(node.name), {device.resource for device in devices}
    # Pacemaker looks for changed parameters only on these nodes.
    for history in histories if node.state in ("online", "maintenance") else ():
        if history.resource in names and _has_changed(history, definitions[history.resource], given):
            return replace(node, unfence=Cause("device-changed", history.resource), unfence_anyway=True)
    for device in devices:
        definition = definitions[device.resource]
        unfences = "unfencing" in (definition.meta.get("provides"), definition.meta.get("requires"))
        if unfences and not was_unfenced_as(device.name, definition, given):
            return replace(node, unfence=Cause("device-changed", device.resource))
    return replace(node, unfence=Cause("never-unfenced")) if node.attributes.get("#node-unfenced", "0") == "0" else node


def _has_changed(history: NodeHistory, definition: ResourceDefinition, given: RuleInput) -> bool:
    monitors = (monitor.element for monitor in history.record.monitors)
    return bool(history.record.change) or any(is_monitored_differently(entry, definition, given) for entry in monitors)
