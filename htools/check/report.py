"""The findings of `htools check`, for people and as JSON."""

import shlex
from collections.abc import Collection, Iterator, Sequence

from toolz import groupby

from htools.allocator.report.mirrors import mirror_obstacle
from htools.allocator.report.phrases import broken_rule_text, counted, lone_part, loss_clause, need_and_room, supply
from htools.allocator.report.reasons import pinned_clause, why_stranded
from htools.model.cluster import Cluster, in_order, instances_in
from htools.model.names import listing, printable
from htools.model.restriction import Reason
from htools.model.tags import failure_domain
from htools.model.values import replace
from htools.model.violation import Violation

MAX_OF_A_KIND = 20
# A kind that is not here is its own heading.
HEADINGS = {
    "offline": "Instances on offline nodes",
    "n+1": "Nodes whose failure cannot be survived",
    "lone-node": "Groups with one usable node or failure domain",
    "stranded": "Stranded instances, which could not leave a failed node even on their own",
    "pinned": "Instances that their tags pin to one node",
    "reserve": "Nodes short of memory for a DRBD failover",
    "mirror": "Bad DRBD mirrors",
    "resync": "DRBD mirrors that are syncing",
    "wrong-node": "Instances that run on the wrong node",
    "overcommit": "Nodes over a limit",
    "exclusion": "Broken exclusion tags",
    "outsiders": "Outsiders on reserved nodes",
    "rule": "Broken placement rules",
    "tag": "Tags that cannot be followed",
}
BEYOND_MOVES = ("resync", "wrong-node", "tag", "pinned", "lone-node")
REPAIR = "`htools repair`, with the same cluster and flags, plans moves for the problems that moves can solve."


def finding_text(cluster: Cluster, finding: Violation) -> str:
    if isinstance(finding.reason, Reason):
        return broken_rule_text(cluster, finding, finding.reason)
    if finding.reason:
        return finding.reason
    node = cluster.nodes[finding.nodes[0]]
    if finding.kind == "reserve":
        need, room = need_and_room(finding.fail_stats[0].nearest)
        return f"{node.name} has {room} of memory free but needs {need} to take over from a peer"
    if finding.kind == "overcommit":
        excess = finding.fail_stats[0].nearest
        need, room = need_and_room(excess)
        has = f"{room} {supply(replace(excess, planned=False), excess.room)}"
        later = " once the stopped and forthcoming ones run" if excess.planned else ""
        return f"{node.name} has {has} when empty, but its instances take {need}{later}"
    instances = listing(finding.instances)
    match finding.kind:
        case "offline":
            return f"{node.name} is offline, and is the primary of {instances}"
        case "lone-node":
            only = f"{failure_domain(cluster, node) or node.name} is the only {lone_part(cluster, node)}"
            return f"{only} of group {node.group}; its failure would take {instances} down"
        case "stranded":
            instance = cluster.instances[finding.instances[0]]
            return f"{instance.name} on {node.name}: {why_stranded(cluster, instance, finding.fail_stats)}"
        case "pinned":
            return pinned_clause(cluster, instances, node)
        case "mirror" | "resync":
            return "; ".join(mirror_obstacle(cluster, cluster.instances[finding.instances[0]]) or ())
        case "wrong-node":
            return f"{instances} runs on another node than its primary {node.name} (ERROR_wrongnode)"
        case "exclusion":
            return f"{node.name} runs {instances}, which share the exclusion tag {finding.tag}"
    doubt = " (the search for another order of failovers gave up)" if finding.gave_up else ""
    return loss_clause(cluster, node.name, instances) + doubt


def check_json(cluster: Cluster, findings: Sequence[Violation], groups: Collection[str] = ()) -> dict[str, object]:
    entries = [
        {
            "kind": finding.kind,
            "nodes": finding.nodes,
            "instances": finding.instances,
            "text": finding_text(cluster, finding),
        }
        for finding in findings
    ]
    is_ok = all(finding.is_intended for finding in findings)
    return {"ok": is_ok, "findings": entries, "advice": drain_advice(cluster, groups)}


def verdict_text(cluster: Cluster, findings: Sequence[Violation], groups: Collection[str] = ()) -> str:
    nodes = {node.name for node in cluster.nodes.values() if not groups or node.group in groups}
    instances = sum(not groups or not nodes.isdisjoint(instance.nodes) for instance in cluster.instances.values())
    extent = f"{counted(len(nodes), 'node')} and {counted(instances, 'instance')}"
    return f"{counted(len(findings), 'problem') if findings else 'No problems'} found in {extent}."


def check_text(cluster: Cluster, findings: Sequence[Violation], groups: Collection[str] = ()) -> str:
    by_kind = groupby(lambda finding: finding.kind, findings)
    lines = [line for kind, alike in by_kind.items() for line in _section(cluster, kind, alike)]
    advice = [REPAIR] if any(finding.kind not in BEYOND_MOVES and finding.nodes for finding in findings) else []
    return "\n".join(
        map(
            printable,
            [
                *lines,
                *advice,
                *(f"{line}." for line in drain_advice(cluster, groups)),
                verdict_text(cluster, findings, groups),
            ],
        )
    )


def drain_advice(cluster: Cluster, groups: Collection[str] = ()) -> list[str]:
    """Point to `drain` for the drained nodes that still have instances. A text dump marks those as offline."""
    hosts = (node for node in in_order(cluster.nodes) if not groups or node.group in groups)
    drained = [node.name for node in hosts if node.still_running or (node.drained and not node.offline)]
    occupied = {node for instance in instances_in(cluster) for node in instance.nodes} if drained else set()
    if not (names := [name for name in drained if name in occupied]):
        return []
    has = "is drained but still has" if len(names) == 1 else "are drained but still have"
    return [
        f"{listing(names)} {has} instances; `htools drain --nodes {shlex.quote(','.join(names))}` plans their moves"
    ]


def _section(cluster: Cluster, kind: str, findings: Sequence[Violation]) -> Iterator[str]:
    yield f"{HEADINGS.get(kind, kind.capitalize())}:"
    yield from (f"  {finding_text(cluster, finding)}" for finding in findings[:MAX_OF_A_KIND])
    if len(findings) > MAX_OF_A_KIND:
        yield f"  and {len(findings) - MAX_OF_A_KIND} more, which --json lists"
    yield ""
