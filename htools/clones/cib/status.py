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
from htools.clones.cib.document import flag, integer, required, score, seconds, unsupported
from htools.clones.cib.history import HistoryContext, ResourceState, read_history
from htools.clones.cib.rules import RuleInput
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
from htools.clones.scores import INFINITY, Table, clamp
from htools.model.values import replace


class NodeHistory(Struct, frozen=True):
    """One history. `name` is as the node has it, perhaps with an instance number, and `resource` is without."""

    node: str
    name: str
    resource: str
    record: ResourceState


# The histories of each instance, by its number.
Numbered: TypeAlias = Mapping[int, Sequence[NodeHistory]]


def split_number(name: str, configured: Container[str] = ()) -> tuple[str, int | None]:
    parts = re.fullmatch(r"(.+):([0-9]{1,9})", name)
    return (parts[1], int(parts[2])) if parts and name not in configured else (name, None)


def number_histories(clone: Clone, histories: Sequence[NodeHistory], written_off: Container[NodeHistory]) -> Numbered:
    """Numbers from `clone-max` on are those of orphans."""
    return _by_own_numbers(clone, histories) if clone.unique else _afresh(clone, histories, written_off)


def _by_own_numbers(clone: Clone, histories: Sequence[NodeHistory]) -> Numbered:
    numbered: defaultdict[int, list[NodeHistory]] = defaultdict(list)
    numbers = [split_number(history.name)[1] for history in histories]
    # A history with no number dates from when the clone was anonymous.
    spare = count(max([clone.total_max, *(number + 1 for number in numbers if number is not None)]))
    for history, number in zip(histories, numbers, strict=True):
        numbered[next(spare) if number is None else number].append(history)
    return numbered


def _afresh(clone: Clone, histories: Sequence[NodeHistory], written_off: Container[NodeHistory]) -> Numbered:
    """A node's histories go to the instance already active there, or else to the lowest that is not yet active."""
    numbered: defaultdict[int, list[NodeHistory]] = defaultdict(list)
    residents: dict[str, int] = {}
    running: set[tuple[str, str]] = set()
    spare = count(clone.total_max)
    for history in histories:
        node, is_active = history.node, history.record.is_active
        if history in written_off:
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


def _account(owners: Mapping[str, Resource], name: str) -> str:
    """The name under which a history's failures are counted. Only a unique instance has a count of its own."""
    resource = split_number(name, owners)[0]
    owner = owners.get(resource)
    return name if isinstance(owner, Clone) and owner.unique else resource


def fail_counts(host: Node, owners: Mapping[str, Resource]) -> Mapping[str, FailCount]:
    """The node's fail counts by account, each summed over the operations."""
    found: dict[str, FailCount] = {}
    for attribute, value in host.attributes.items():
        if parts := re.match(r"(fail-count|last-failure)-([^#]+)", attribute):
            account = _account(owners, parts[2])
            known = found.get(account, FailCount())
            if parts[1] == "fail-count":
                found[account] = replace(known, count=clamp(known.count + score(value)))
            else:
                found[account] = replace(known, latest=max(known.latest, integer(value)))
    return found


def forgiven_until(cluster: CibCluster, definition: ResourceDefinition, failures: FailCount) -> float:
    """Failures on a node expire together, once the last of them is older than the `failure-timeout`."""
    timeout = seconds(definition.meta.get("failure-timeout"))
    cutoff = cluster.now.timestamp() - timeout
    can_expire = timeout > 0 and not any(each.get("on-fail") == "block" for each in definition.operations)
    is_recent = failures.count > 0 and not 0 < failures.latest < cutoff
    return cutoff if can_expire and not is_recent else -math.inf


def _banned(owners: Mapping[str, Resource], name: str) -> str | None:
    """What answers for the failures in a history: the whole clone if it is anonymous, or else the primitive."""
    resource, number = split_number(name, owners)
    owner = owners.get(resource)
    if not isinstance(owner, Clone):
        return resource if owner else None
    if not owner.unique:
        return owner.name
    return f"{resource}:{number}" if number is not None and number < owner.total_max else None


def failure_bans(
    cluster: CibCluster, owners: Mapping[str, Resource], histories: Sequence[NodeHistory]
) -> Iterator[Location]:
    for each in histories:
        if each.record.ban and (banned := _banned(owners, each.name)):
            nodes = [each.node] if each.record.ban == "node" else cluster.nodes
            yield Location(f"failure of {each.resource} on {each.node}", banned, dict.fromkeys(nodes, -INFINITY))


def threshold_bans(
    cluster: CibCluster, definitions: Definitions, owners: Mapping[str, Resource], histories: Sequence[NodeHistory]
) -> Iterator[Location]:
    cleared = {(each.node, _account(owners, each.name)) for each in histories if each.record.is_excused}
    for node, host in cluster.nodes.items():
        for account, known in fail_counts(host, owners).items():
            definition = definitions.get(split_number(account)[0], ResourceDefinition())
            threshold = score(definition.meta.get("migration-threshold", "INFINITY"))
            is_forgiven = (node, account) in cleared or forgiven_until(cluster, definition, known) > -math.inf
            if 0 < threshold <= known.count and not is_forgiven and (banned := _banned(owners, account)):
                yield Location(f"migration-threshold of {account}", banned, {node: -INFINITY})


def with_unfencing(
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


_REMOVED = ResourceDefinition()


class StatusContext(Struct, frozen=True):
    cluster: CibCluster
    definitions: Definitions
    # Each configured primitive, and the top-level resource that it is part of.
    parts: Mapping[str, Primitive]
    owners: Mapping[str, Resource]
    # The `master-` attributes, by the name that follows and then by node.
    promotion_scores: Mapping[str, Table]


def read_status(cluster: CibCluster, configured: Sequence[Configured], definitions: Definitions) -> Scenario:
    """The scenario, with no constraints but the bans that failures have earned."""
    parts = {part.resource: part for each in configured for part in primitives(each.template)}
    owners = {part.resource: each.resource for each in configured for part in primitives(each.template)}
    context = StatusContext(cluster, definitions, parts, owners, _promotion_scores(cluster))
    reports = [_with_verdict(context, host, _histories(context, host)) for host in cluster.nodes.values()]
    histories = [each for _, own in reports for each in own]
    context = replace(context, cluster=replace(cluster, nodes={node.name: node for node, _ in reports}))

    by_owner = groupby(lambda each: owners[each.resource].name if each.resource in owners else None, histories)
    resources = [_with_histories(context, each, by_owner.get(each.resource.name, [])) for each in configured]
    resources += _removed(context, by_owner.get(None, []))
    bans = (*failure_bans(cluster, owners, histories), *threshold_bans(cluster, definitions, owners, histories))
    devices = [part for each in configured for part in primitives(each.resource) if part.is_fence_device]
    nodes = (with_unfencing(cluster, definitions, devices, node, own) for node, own in reports)
    return Scenario(tuple(nodes), tuple(resources), bans)


def _with_verdict(
    context: StatusContext, node: Node, histories: Iterable[NodeHistory]
) -> tuple[Node, Sequence[NodeHistory]]:
    """What the node's histories mean for the node itself. Once it is unclean, fencing settles all further failures."""
    heeded = []
    for each in histories:
        record, part = each.record, context.parts.get(each.resource)
        is_managed = (part.managed if part else context.cluster.manages) and not _in_maintenance(node)
        if node.state == "offline" and record.is_active and is_managed and not node.unclean:
            node = replace(node, unclean=Cause("still-active", each.resource))
        if node.unclean:
            record = replace(record, policy=None)
        elif record.policy == "fence" and record.failed_operation:
            node = replace(node, unclean=Cause("failed-action", f"{record.failed_operation[0]} of {each.resource}"))
        elif record.policy == "standby" and node.state == "online":
            node = replace(node, state="standby")
        heeded.append(replace(each, record=record))
    return node, heeded


def _in_maintenance(node: Node) -> bool:
    return flag(node.attributes.get("maintenance"))


def _histories(context: StatusContext, host: Node) -> Iterator[NodeHistory]:
    cluster, parts, failures = context.cluster, context.parts, fail_counts(host, context.owners)
    for history in cluster.histories[host.name]:
        name = required(history, "id")
        resource = split_number(name, parts)[0]
        definition = context.definitions.get(resource, _REMOVED)
        managed = parts[resource].managed if resource in parts else cluster.manages
        expiry = forgiven_until(cluster, definition, failures.get(name) or failures.get(resource, FailCount()))
        record = read_history(history, HistoryContext(cluster, host.name, name, definition, managed, expiry))
        if record.role is not None:
            yield NodeHistory(host.name, name, resource, record)


def _promotion_scores(cluster: CibCluster) -> Mapping[str, Table]:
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
    by_number = number_histories(clone, histories, _written_off(context, clone, histories))
    instances = dict(enumerate(clone.instances))
    instances |= {number: numbered(configured.template, number, orphan=True) for number in by_number - instances.keys()}
    filled = (_fill(context, instances[number], by_number.get(number, ()), clone) for number in sorted(instances))
    return replace(clone, instances=tuple(filled))


def _written_off(context: StatusContext, clone: Clone, histories: Sequence[NodeHistory]) -> set[NodeHistory]:
    """Copies on lost nodes that need no fencing. They take up no instance number, unless each node has its own."""
    nodes = context.cluster.nodes
    if clone.total_max == len(nodes):
        return set()
    lost = (each for each in histories if nodes[each.node].unclean or nodes[each.node].state == "offline")
    return {each for each in lost if not context.parts[each.resource].needs_fencing}


def _fill(
    context: StatusContext, instance: Instance, histories: Sequence[NodeHistory], clone: Clone | None
) -> Instance:
    by_resource = groupby(lambda each: each.resource, histories)

    def fill(part: Primitive) -> Primitive:
        own = by_resource.get(part.resource, [])
        if clone and clone.promotable:
            part = replace(part, promotion_scores=_scores_of(context, part, own, clone))
        return _with_state(context, part, own)

    if not isinstance(instance, Group):
        return fill(instance)
    members = tuple(map(fill, instance.members))
    if any(each.remedy == "block" and len(each.running_on) > 1 for each in members):
        members = tuple(replace(each, remedy="block", managed=False) for each in members)
    return replace(instance, members=members)


def _scores_of(context: StatusContext, part: Primitive, histories: Sequence[NodeHistory], clone: Clone) -> Table:
    """Old clusters number the attributes of anonymous instances too, as they do their histories."""
    scores = context.promotion_scores
    if clone.unique:
        return scores.get(part.name, {})
    name = next((each.name for each in histories if each.record.is_active), part.name)
    shared = scores.get(part.resource, {})
    return {**shared, **scores[name]} if name != part.resource and name in scores else shared


def _with_state(context: StatusContext, part: Primitive, histories: Sequence[NodeHistory]) -> Primitive:
    nodes = context.cluster.nodes
    active = [each for each in histories if each.record.is_active]
    running_on = _running_on(context, part, histories)
    part = replace(
        part,
        known_on=frozenset(each.node for each in histories),
        dangling_on=tuple(filter(None, (each.record.migration.dangling_on for each in histories))),
    )
    if not running_on:
        return part
    policies = {each.record.policy for each in active} - {None}
    policies |= {"restart" for each in histories if each.record.migration.has_failed}
    watched = (each for each in active if nodes[each.node].state == "online" and not nodes[each.node].unclean)
    changes = {each.record.change for each in watched}
    part = replace(
        part,
        running_on=running_on,
        promoted=any(each.record.role == "Promoted" for each in active),
        managed=part.managed and not any(_in_maintenance(nodes[node]) for node in running_on),
        failed=bool(policies),
        start_pending=any(each.record.start_pending for each in active),
    )
    if not active and not any(each.record.migration.is_partial for each in histories):
        return replace(part, remedy="start")
    for each in (each for each in histories if each.record.migration.is_partial):
        target = each.record.migration.also_on
        if set(running_on) == {each.node, target} and target:
            part = replace(part, running_on=(each.node, target), migrating_to=target)
        else:
            part, policies = replace(part, allow_migrate=False), {*policies, "restart"}
    # A failed promotion is not tried again in the same plan.
    if part.ceiling == "Promoted" and any(each.record.failed_operation == ("promote", 0) for each in active):
        part = replace(part, ceiling="Unpromoted")
    meta = context.definitions.get(part.resource, _REMOVED).meta
    counted = [node for node in running_on if part.needs_fencing or not nodes[node].unclean]
    return _with_remedy(part, policies, changes, meta.get("multiple-active") if len(counted) > 1 else None)


def _running_on(context: StatusContext, part: Primitive, histories: Sequence[NodeHistory]) -> tuple[str, ...]:
    """The first counts as its current node. For what needs no fencing, that is a clean one if there is any."""
    found = ((each.record.migration.also_on, each.node if each.record.is_active else None) for each in histories)
    nodes = unique(node for node in concat(found) if node)
    return tuple(sorted(nodes, key=lambda node: not part.needs_fencing and bool(context.cluster.nodes[node].unclean)))


def _with_remedy(
    part: Primitive, policies: Set[str | None], changes: Set[str | None], on_many: str | None
) -> Primitive:
    if on_many == "stop_unexpected":
        raise unsupported("multiple-active=stop_unexpected", f"{part.name} is active on several nodes")
    if "block" in policies or on_many == "block":
        return replace(part, remedy="block", managed=False)
    if on_many == "stop_only":
        return replace(part, ceiling="Stopped")
    if policies - {"demote"} or "restart" in changes or ("reload" in changes and part.start_pending):
        return replace(part, remedy="restart")
    if policies:
        return replace(part, remedy="demote")
    return replace(part, remedy="reload") if "reload" in changes else part


def _removed(context: StatusContext, histories: Sequence[NodeHistory]) -> Iterator[Primitive]:
    """Resources that still run, though the configuration no longer has them."""
    managed = context.cluster.manages and flag(context.cluster.options.get("stop-removed-resources"), default=True)
    for name, own in groupby(lambda each: each.name, histories).items():
        part = replace(read_primitive(name, _REMOVED, context.cluster), resource=own[0].resource)
        part = _with_state(context, replace(part, managed=managed, orphan=True), own)
        if part.running_on:
            yield replace(part, remedy="block" if part.remedy == "block" else None)
