"""Joining the configured resources with their histories: what runs where, and where failures have banned it."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from toolz import groupby

from htools.clones.resources import Clone, Instance, Primitive, Resource, ResourceGroup, numbered, primitives
from htools.clones.scenario import CloneScenario, ClusterNode, Location
from htools.clones.scores import INFINITY, Table, clamp
from htools.formats.cib.definitions import Configured, Definitions, ResourceDefinition
from htools.formats.cib.document import flag, integer, required, score, seconds, unsupported
from htools.formats.cib.history import HistoryContext, read_history, refuse_lost_migrations
from htools.formats.cib.nodes import CibCluster, CibNode
from htools.formats.cib.numbering import NodeHistory, number_histories, split_number
from htools.model.values import replace

_REMOVED = ResourceDefinition((None, None, None), {}, {}, (), {})


class FailCount(Struct, frozen=True):
    count: int = 0
    latest: int = 0


class StatusContext(Struct, frozen=True):
    cluster: CibCluster
    definitions: Definitions
    # Each configured primitive, and the top-level resource that it is part of.
    parts: Mapping[str, Primitive]
    owners: Mapping[str, Resource]
    # The `master-` attributes, by the name that follows and then by node.
    promotion_scores: Mapping[str, Table]


def read_status(cluster: CibCluster, configured: Sequence[Configured], definitions: Definitions) -> CloneScenario:
    """The scenario, with no constraints but the bans that failures have earned."""
    refuse_lost_migrations(cluster.nodes)
    parts = {part.resource: part for each in configured for part in primitives(each.template)}
    owners = {part.resource: each.resource for each in configured for part in primitives(each.template)}
    context = StatusContext(cluster, definitions, parts, owners, _promotion_scores(cluster))
    histories = [each for host in cluster.nodes.values() for each in _histories(context, host)]

    by_owner = groupby(lambda each: owners[each.resource].name if each.resource in owners else None, histories)
    resources = [_with_histories(context, each, by_owner.get(each.resource.name, [])) for each in configured]
    resources += _removed(context, by_owner.get(None, []))
    bans = (*_failure_bans(context, histories), *_threshold_bans(context, histories))
    resting = {each.node for each in histories if each.record.policy == "standby"}
    nodes = (ClusterNode(name, "standby" if name in resting else host.state) for name, host in cluster.nodes.items())
    return CloneScenario(tuple(nodes), tuple(resources), bans)


def _account(owners: Mapping[str, Resource], name: str) -> str:
    """The name under which a history's failures are counted. Only a unique instance has a count of its own."""
    resource = split_number(name, owners)[0]
    owner = owners.get(resource)
    return name if isinstance(owner, Clone) and owner.unique else resource


def _failures(host: CibNode, owners: Mapping[str, Resource]) -> Mapping[str, FailCount]:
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


def _forgiven_until(cluster: CibCluster, definition: ResourceDefinition, failures: FailCount) -> float:
    """Failures on a node expire together, once the last of them is older than the `failure-timeout`."""
    timeout = seconds(definition.meta.get("failure-timeout"))
    can_expire = timeout > 0 and not any(each.get("on-fail") == "block" for each in definition.operations)
    is_recent = failures.count > 0 and not 0 < failures.latest < cluster.now - timeout
    return cluster.now - timeout if can_expire and not is_recent else -math.inf


def _histories(context: StatusContext, host: CibNode) -> Iterator[NodeHistory]:
    cluster, parts, failures = context.cluster, context.parts, _failures(host, context.owners)
    for history in host.histories:
        name = required(history, "id")
        resource = split_number(name, parts)[0]
        definition = context.definitions.get(resource, _REMOVED)
        managed = parts[resource].managed if resource in parts else cluster.manages
        forgiven_until = _forgiven_until(cluster, definition, failures.get(name) or failures.get(resource, FailCount()))
        record = read_history(history, HistoryContext(definition, managed, cluster.fences, forgiven_until))
        if managed and (record.policy == "fence" or (record.is_active and host.state == "offline")):
            raise unsupported("fencing", f"{name} cannot be stopped on {host.name} without it")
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
    by_number = number_histories(clone, histories)
    instances = dict(enumerate(clone.instances))
    instances |= {number: numbered(configured.template, number, orphan=True) for number in by_number - instances.keys()}
    filled = (_fill(context, instances[number], by_number.get(number, ()), clone) for number in sorted(instances))
    return replace(clone, instances=tuple(filled))


def _fill(
    context: StatusContext, instance: Instance, histories: Sequence[NodeHistory], clone: Clone | None
) -> Instance:
    by_resource = groupby(lambda each: each.resource, histories)

    def fill(part: Primitive) -> Primitive:
        own = by_resource.get(part.resource, [])
        if clone and clone.promotable:
            part = replace(part, promotion_scores=_scores_of(context, part, own, clone))
        return _with_state(context, part, own)

    if not isinstance(instance, ResourceGroup):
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
    active = [each for each in histories if each.record.is_active]
    part = replace(part, known_on=frozenset(each.node for each in histories))
    if not active:
        return part
    nodes = [context.cluster.nodes[each.node] for each in active]
    policies = {each.record.policy for each in active} - {None}
    changes = {each.record.change for each, host in zip(active, nodes, strict=True) if host.state == "online"}
    part = replace(
        part,
        running_on=tuple(dict.fromkeys(host.name for host in nodes)),
        promoted=any(each.record.role == "Promoted" for each in active),
        managed=part.managed and not any(host.state == "maintenance" for host in nodes),
        failed=bool(policies),
    )
    # A failed promotion is not tried again in the same plan.
    if part.ceiling == "Promoted" and any(each.record.failed_operation == ("promote", 0) for each in active):
        part = replace(part, ceiling="Unpromoted")
    meta = context.definitions.get(part.resource, _REMOVED).meta
    on_many = meta.get("multiple-active") if len(part.running_on) > 1 else None
    if on_many == "stop_unexpected":
        raise unsupported("multiple-active=stop_unexpected", f"{part.name} is active on several nodes")
    if "block" in policies or on_many == "block":
        return replace(part, remedy="block", managed=False)
    if on_many == "stop_only":
        return replace(part, ceiling="Stopped")
    if policies - {"demote"} or "restart" in changes:
        return replace(part, remedy="restart")
    if policies:
        return replace(part, remedy="demote")
    return replace(part, remedy="reload") if "reload" in changes else part


def _removed(context: StatusContext, histories: Sequence[NodeHistory]) -> Iterator[Primitive]:
    """Resources that still run, though the configuration no longer has them."""
    managed = context.cluster.manages and flag(context.cluster.options.get("stop-orphan-resources"), default=True)
    for name, own in groupby(lambda each: each.name, histories).items():
        part = _with_state(context, Primitive(name, own[0].resource, managed=managed, orphan=True), own)
        if part.running_on:
            yield replace(part, remedy="block" if part.remedy == "block" else None)


def _banned(owners: Mapping[str, Resource], name: str) -> str | None:
    """What answers for the failures in a history: the whole clone if it is anonymous, or else the primitive."""
    resource, number = split_number(name, owners)
    owner = owners.get(resource)
    if not isinstance(owner, Clone):
        return resource if owner else None
    if not owner.unique:
        return owner.name
    return f"{resource}:{number}" if number is not None and number < owner.total_max else None


def _failure_bans(context: StatusContext, histories: Sequence[NodeHistory]) -> Iterator[Location]:
    for each in histories:
        if each.record.ban and (banned := _banned(context.owners, each.name)):
            nodes = [each.node] if each.record.ban == "node" else context.cluster.nodes
            yield Location(f"failure of {each.resource} on {each.node}", banned, dict.fromkeys(nodes, -INFINITY))


def _threshold_bans(context: StatusContext, histories: Sequence[NodeHistory]) -> Iterator[Location]:
    owners = context.owners
    cleared = {(each.node, _account(owners, each.name)) for each in histories if each.record.is_excused}
    for node, host in context.cluster.nodes.items():
        for account, known in _failures(host, owners).items():
            definition = context.definitions.get(split_number(account)[0], _REMOVED)
            threshold = score(definition.meta.get("migration-threshold", "INFINITY"))
            is_forgiven = (node, account) in cleared or _forgiven_until(context.cluster, definition, known) > -math.inf
            if 0 < threshold <= known.count and not is_forgiven and (banned := _banned(owners, account)):
                yield Location(f"migration-threshold of {account}", banned, {node: -INFINITY})
