"""Joining the configured resources with their histories: what runs where, and where failures have banned it."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence, Set

from msgspec import Struct
from toolz import groupby

from htools.clones.resources import Clone, Group, Instance, Primitive, Resource, numbered, primitives
from htools.clones.scenario import Location, Node
from htools.clones.scores import INFINITY, Table, clamp
from htools.formats.cib.definitions import Configured, Definition, Definitions
from htools.formats.cib.document import flag, integer, required, score, seconds, unsupported
from htools.formats.cib.history import Terms, read_history, refuse_lost_migrations
from htools.formats.cib.nodes import Host, Site
from htools.formats.cib.numbering import Sighting, number_sightings, split_number
from htools.model.values import replace

_REMOVED = Definition((None, None, None), {}, {}, (), {})


class Failures(Struct, frozen=True):
    count: int = 0
    latest: int = 0


class Status(Struct, frozen=True):
    nodes: tuple[Node, ...]
    resources: tuple[Resource, ...]
    bans: tuple[Location, ...]


class Evidence(Struct, frozen=True):
    site: Site
    definitions: Definitions
    hosts: Mapping[str, Host]
    # The `master-` attributes, by the name that follows and then by node.
    promotion_scores: Mapping[str, Table]


def read_status(site: Site, configured: Sequence[Configured], definitions: Definitions) -> Status:
    refuse_lost_migrations(site.hosts)
    parts = {part.resource: part for each in configured for part in primitives(each.template)}
    owners = {part.resource: each.resource for each in configured for part in primitives(each.template)}
    failures = {host.name: _failures(host, owners) for host in site.hosts}
    sightings = [
        each for host in site.hosts for each in _sightings(site, host, failures[host.name], definitions, parts)
    ]
    evidence = Evidence(site, definitions, {host.name: host for host in site.hosts}, _promotion_scores(site))

    by_owner = groupby(lambda each: owners[each.resource].name if each.resource in owners else None, sightings)
    resources = [_with_histories(evidence, each, by_owner.get(each.resource.name, [])) for each in configured]
    resources += _removed(evidence, by_owner.get(None, []))
    bans = [*_failure_bans(site, owners, sightings), *_threshold_bans(evidence, owners, failures, sightings)]
    resting = {each.node for each in sightings if each.record.policy == "standby"}
    nodes = (Node(host.name, "standby" if host.name in resting else host.state) for host in site.hosts)
    return Status(tuple(nodes), tuple(resources), tuple(bans))


def _account(owners: Mapping[str, Resource], name: str) -> str:
    """The name under which a history's failures are counted. Only a unique instance has a count of its own."""
    resource = name if name in owners else split_number(name)[0]
    owner = owners.get(resource)
    return name if isinstance(owner, Clone) and owner.unique else resource


def _failures(host: Host, owners: Mapping[str, Resource]) -> Mapping[str, Failures]:
    """The node's fail counts by account, each summed over the operations."""
    found: dict[str, Failures] = {}
    for attribute, value in host.attributes.items():
        if parts := re.match(r"(fail-count|last-failure)-([^#]+)", attribute):
            account = _account(owners, parts[2])
            known = found.get(account, Failures())
            if parts[1] == "fail-count":
                found[account] = replace(known, count=clamp(known.count + score(value)))
            else:
                found[account] = replace(known, latest=max(known.latest, integer(value)))
    return found


def _forgiven_until(site: Site, definition: Definition, failures: Failures) -> float:
    """Failures on a node expire together, once the last of them is older than the `failure-timeout`."""
    timeout = seconds(definition.meta.get("failure-timeout"))
    can_expire = timeout > 0 and not any(each.get("on-fail") == "block" for each in definition.operations)
    is_recent = failures.count > 0 and not 0 < failures.latest < site.now - timeout
    return site.now - timeout if can_expire and not is_recent else -math.inf


def _sightings(
    site: Site, host: Host, failures: Mapping[str, Failures], definitions: Definitions, parts: Mapping[str, Primitive]
) -> Iterator[Sighting]:
    for history in host.histories:
        name = required(history, "id")
        resource = name if name in parts else split_number(name)[0]
        definition = definitions.get(resource, _REMOVED)
        managed = parts[resource].managed if resource in parts else site.manages
        forgiven_until = _forgiven_until(site, definition, failures.get(name) or failures.get(resource, Failures()))
        record = read_history(history, Terms(definition, managed, site.fences, forgiven_until))
        if managed and (record.policy == "fence" or (record.is_active and host.state == "offline")):
            raise unsupported("fencing", f"{name} cannot be stopped on {host.name} without it")
        if record.role is not None:
            yield Sighting(host.name, name, resource, record)


def _promotion_scores(site: Site) -> Mapping[str, Table]:
    found: dict[str, dict[str, int]] = {}
    for host in site.hosts:
        for attribute, value in host.attributes.items():
            if attribute.startswith("master-"):
                found.setdefault(attribute.removeprefix("master-"), {})[host.name] = score(value)
    return found


def _with_histories(evidence: Evidence, configured: Configured, sightings: Sequence[Sighting]) -> Resource:
    clone = configured.resource
    if not isinstance(clone, Clone):
        return _fill(evidence, clone, sightings, None)
    by_number = number_sightings(clone, sightings)
    instances = dict(enumerate(clone.instances))
    instances |= {number: numbered(configured.template, number, orphan=True) for number in by_number - instances.keys()}
    filled = (_fill(evidence, instances[number], by_number.get(number, ()), clone) for number in sorted(instances))
    return replace(clone, instances=tuple(filled))


def _fill(evidence: Evidence, instance: Instance, sightings: Sequence[Sighting], clone: Clone | None) -> Instance:
    by_resource = groupby(lambda each: each.resource, sightings)

    def fill(part: Primitive) -> Primitive:
        own = by_resource.get(part.resource, [])
        if clone and clone.promotable:
            part = replace(part, promotion_scores=_scores_of(evidence, part, own, clone))
        return _with_state(evidence, part, own)

    if not isinstance(instance, Group):
        return fill(instance)
    members = tuple(map(fill, instance.members))
    if any(each.remedy == "block" and len(each.running_on) > 1 for each in members):
        members = tuple(replace(each, remedy="block", managed=False) for each in members)
    return replace(instance, members=members)


def _scores_of(evidence: Evidence, part: Primitive, sightings: Sequence[Sighting], clone: Clone) -> Table:
    """Old clusters number the attributes of anonymous instances too, as they do their histories."""
    scores = evidence.promotion_scores
    if clone.unique:
        return scores.get(part.name, {})
    name = next((each.name for each in sightings if each.record.is_active), part.name)
    shared = scores.get(part.resource, {})
    return {**shared, **scores[name]} if name != part.resource and name in scores else shared


def _with_state(evidence: Evidence, part: Primitive, sightings: Sequence[Sighting]) -> Primitive:
    active = [each for each in sightings if each.record.is_active]
    part = replace(part, known_on=frozenset(each.node for each in sightings))
    if not active:
        return part
    hosts = [evidence.hosts[each.node] for each in active]
    policies = {each.record.policy for each in active} - {None}
    changes = {each.record.change for each, host in zip(active, hosts, strict=True) if host.state == "online"}
    part = replace(
        part,
        running_on=tuple(dict.fromkeys(host.name for host in hosts)),
        promoted=any(each.record.role == "Promoted" for each in active),
        managed=part.managed and not any(host.state == "maintenance" for host in hosts),
        failed=bool(policies),
    )
    # A failed promotion is not tried again in the same plan.
    if part.ceiling == "Promoted" and any(each.record.failed_operation == ("promote", 0) for each in active):
        part = replace(part, ceiling="Unpromoted")
    on_many = evidence.definitions.get(part.resource, _REMOVED).meta.get("multiple-active")
    return _with_remedy(part, policies, changes, on_many if len(part.running_on) > 1 else None)


def _with_remedy(
    part: Primitive, policies: Set[str | None], changes: Set[str | None], on_many: str | None
) -> Primitive:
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


def _removed(evidence: Evidence, sightings: Sequence[Sighting]) -> Iterator[Primitive]:
    """Resources that still run, though the configuration no longer has them."""
    managed = evidence.site.manages and flag(evidence.site.options.get("stop-orphan-resources"), default=True)
    for name, own in groupby(lambda each: each.name, sightings).items():
        part = _with_state(evidence, Primitive(name, own[0].resource, managed=managed, orphan=True), own)
        if part.running_on:
            yield replace(part, remedy="block" if part.remedy == "block" else None)


def _banned(owners: Mapping[str, Resource], name: str) -> str | None:
    """What answers for the failures in a history: the whole clone if it is anonymous, or else the primitive."""
    resource, number = (name, None) if name in owners else split_number(name)
    owner = owners.get(resource)
    if not isinstance(owner, Clone):
        return resource if owner else None
    if not owner.unique:
        return owner.name
    return f"{resource}:{number}" if number is not None and number < owner.total_max else None


def _failure_bans(site: Site, owners: Mapping[str, Resource], sightings: Sequence[Sighting]) -> Iterator[Location]:
    for each in sightings:
        if each.record.ban and (banned := _banned(owners, each.name)):
            nodes = [each.node] if each.record.ban == "node" else [host.name for host in site.hosts]
            yield Location(f"failure of {each.resource} on {each.node}", banned, dict.fromkeys(nodes, -INFINITY))


def _threshold_bans(
    evidence: Evidence,
    owners: Mapping[str, Resource],
    failures: Mapping[str, Mapping[str, Failures]],
    sightings: Sequence[Sighting],
) -> Iterator[Location]:
    cleared = {(each.node, _account(owners, each.name)) for each in sightings if each.record.is_excused}
    for node, by_account in failures.items():
        for account, known in by_account.items():
            definition = evidence.definitions.get(split_number(account)[0], _REMOVED)
            threshold = score(definition.meta.get("migration-threshold", "INFINITY"))
            is_forgiven = (node, account) in cleared or _forgiven_until(evidence.site, definition, known) > -math.inf
            if 0 < threshold <= known.count and not is_forgiven and (banned := _banned(owners, account)):
                yield Location(f"migration-threshold of {account}", banned, {node: -INFINITY})
