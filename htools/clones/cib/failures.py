"""Fail counts, their expiry, and the nodes from which failures ban a resource."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from htools.clones.cib.definitions import Definitions, ResourceDefinition
from htools.clones.cib.document import integer, score, seconds
from htools.clones.cib.nodes import CibCluster
from htools.clones.cib.numbering import NodeHistory, split_number
from htools.clones.resources import Clone, Resource
from htools.clones.scenario import ClusterNode, Location
from htools.clones.scores import INFINITY, clamp
from htools.model.values import replace


class FailCount(Struct, frozen=True):
    count: int = 0
    latest: int = 0


def _account(owners: Mapping[str, Resource], name: str) -> str:
    """The name under which a history's failures are counted. Only a unique instance has a count of its own."""
    resource = split_number(name, owners)[0]
    owner = owners.get(resource)
    return name if isinstance(owner, Clone) and owner.unique else resource


def fail_counts(host: ClusterNode, owners: Mapping[str, Resource]) -> Mapping[str, FailCount]:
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
