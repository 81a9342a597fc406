"""The sentences of an explanation, which its text and its JSON share."""

from toolz import unique

from htools.allocator.report.phrases import (
    condition,
    counted,
    has_amounts,
    missing_networks,
    need_and_room,
    reason_text,
    refusal_clause,
    size,
    wanted,
)
from htools.allocator.report.reasons import why_denied, why_refused, why_stuck
from htools.explain.contenders import Contender
from htools.explain.funnel import Cut, Funnel
from htools.explain.standing import NodeReport, Standing
from htools.explain.turns import Turn, is_pinned_by_storage
from htools.model.cluster import Cluster, Node
from htools.model.instance import Instance
from htools.model.names import listing
from htools.model.outcomes import Denied, GroupResults, Placement, Score, Stuck
from htools.model.refusals import NodeRefusal
from htools.model.requests import Allocate, AllocateSecondary, ChangeGroup, Evacuate, MultiAllocate, Relocate, Request

NEAREST_MISSES = 3

REQUEST_TYPES: dict[type[Request], str] = {
    Allocate: "allocate",
    MultiAllocate: "multi-allocate",
    AllocateSecondary: "allocate-secondary",
    Relocate: "relocate",
    Evacuate: "node-evacuate",
    ChangeGroup: "change-group",
}
RULE_LABELS: dict[str, str] = {
    "failover": "not its secondary",
    "unusable": "not usable",
    "current": "its current node",
    "emptied": "being emptied",
    "policy": "instance policy",
    "exclusion": "exclusion tag",
    "migration": "migration tags",
    "unmirrored": "disk template",
}
TERM_LABELS = {
    "storage": "free disk",
    "memory": "free memory",
    "vcpus": "vCPU ratio",
    "cpu_load": "CPU load",
    "reserved_memory": "failover reserve",
    "reserved_memory_total": "sum of failover reserves",
    "short_of_reserve": "instances on nodes short of reserve",
    "exclusion": "exclusion tags shared on a node",
    "location": "shared or missed locations",
    "location_exclusion": "exclusion tags shared in a location",
    "offline_instances": "instances on offline or drained nodes",
    "offline_primaries": "primaries on offline or drained nodes",
    "disk_left_mib": "disk left free, in MiB",
}


def instance_text(instance: Instance) -> str:
    disk = [f"{size(sum(disk.size_mib for disk in instance.disks))} of disk"] if instance.disks else []
    sizes = [f"{size(instance.memory_mib)} of memory", counted(instance.vcpus, "vCPU"), *disk]
    return ", ".join([instance.template, *sizes])


def nodes_text(nodes: tuple[str, ...]) -> str:
    return f"{nodes[0]} (primary) and {nodes[1]} (secondary)" if len(nodes) == 2 else nodes[0]


def why_left_out(cluster: Cluster, turn: Turn) -> str | None:
    """In hail's own words."""
    match turn.fate:
        case Denied() as denied:
            return why_denied(cluster, denied)
        case GroupResults() as group_results:
            return why_refused(cluster, group_results)
        case Stuck() as stuck:
            return why_stuck(cluster, stuck)
    return None


def rule_of(cut: Cut) -> str:
    return cut.refusals[0].rule if cut.refusals else cut.cause


def cut_label(cut: Cut) -> str:
    unit = cut.refusals[0].unit if cut.refusals else None
    return (unit.label if unit else RULE_LABELS.get(rule_of(cut))) or rule_of(cut)


def cut_lines(cluster: Cluster, instance: Instance, cut: Cut) -> list[str]:
    """Which nodes, and for a limit by how much the nearest missed it."""
    if cut.refusals:
        return _limit_lines(cluster, instance, cut)
    if cut.cause == "network":
        group = cluster.groups[cluster.nodes[cut.nodes[0]].group]
        return [f"group {group.name} is not connected to {missing_networks(group, instance)}"]
    if cut.cause == "unusable":
        return [listing((f"{name} is {condition(cluster.nodes[name])}" for name in cut.nodes), NEAREST_MISSES)]
    return [*filter(None, [reason_text(cut.reason)]), listing(cut.nodes, NEAREST_MISSES)]


def n1_lines(cluster: Cluster, instance: Instance, funnel: Funnel, refusal: NodeRefusal) -> list[str]:
    # The instance left over may be an earlier one of the same batch, which the cluster does not have yet.
    left_over = instance if refusal.instance == instance.name else cluster.instances.get(refusal.instance)
    premise = "with the best score for every move" if funnel.is_move else f"with {refusal.node} as primary"
    return [
        f"{premise}: {refusal_clause(cluster, instance, refusal)}",
        *([f"{left_over.name} is {instance_text(left_over)}"] if left_over else []),
        *(["the group is not N+1 even without this instance"] if funnel.n1_broken_already else []),
    ]


def term_label(term: str) -> str:
    if term.startswith("lost_allocations_"):
        return f"allocations lost, size {term.removeprefix('lost_allocations_')}"
    share = term.removesuffix("_spread").removesuffix("_planned")
    label = TERM_LABELS.get(share, share.replace("_", " "))
    if not term.endswith("_spread"):
        return label
    return f"spread of {label}{', planned' if '_planned' in term else ''}"


def score_text(score: Score) -> str:
    if isinstance(score, tuple):
        return f"allocations lost {'/'.join(map(str, score[:-1]))}, disk left {size(score[-1])}"
    return f"score {score:.6f}"


def margin_text(contender: Contender, winner: Placement | None) -> str:
    placement, group = contender.placement, contender.placement.group
    if winner is None or contender.margin == "unallocable":
        return f"group {group.name} is unallocable"
    match contender.margin:
        case "won":
            return "chosen"
        case "policy":
            return f"group {group.name} is {group.alloc_policy}, and {winner.group.name} is {winner.group.alloc_policy}"
        case "avoided":
            steering = ((sorted(each.nodes), reason_text(each.reason)) for each in placement.avoided if each.steers)
            return "; ".join(f"{listing(nodes)} is best avoided: {reason}" for nodes, reason in steering)
        case "n+1":
            return "it ranks higher, but no way was found to keep as much of N+1 with it"
        case "tie":
            return "a tie, which goes to the candidate that is later in the input"
    if isinstance(placement.score, tuple) or isinstance(winner.score, tuple):
        return "it loses more allocations, or as many and leaves more disk unused"
    return f"its score is worse by {placement.score - winner.score:.2g}"


def standing_texts(cluster: Cluster, instance: Instance, report: NodeReport, standing: Standing) -> list[str]:
    """All that counts against a node in one role, or else how it fares."""
    if standing.cuts:
        cuts = unique(standing.cuts, key=_grievance)
        return [_objection(cluster, instance, cut) for cut in cuts]
    if standing.n1_refusal:
        return [f"it fits, but not N+1: {refusal_clause(cluster, instance, standing.n1_refusal)}"]
    if standing.best is None:
        return [f"no other node can be the {'secondary' if standing.role == 'primary' else 'primary'} beside it"]
    placement, winner = standing.best.placement, report.choice.winner if report.choice else None
    if standing.best.margin == "won":
        return ["it was chosen"]
    partner = "".join(f", best with {name}" for name in placement.nodes if name != report.node.name)
    return [f"it fits{partner} ({score_text(placement.score)}), but lost: {margin_text(standing.best, winner)}"]


def why_not_in_question(request: Request, turn: Turn, node: Node) -> str:
    if isinstance(turn.fate, Denied):
        return f"{node.name} is not judged on its own, since the request is refused as a whole."
    if is_pinned_by_storage(turn.fate):
        cause = "the disk template rules the move out"
    elif isinstance(request, ChangeGroup):
        cause = f"its group {node.group} is not one to move to"
    elif isinstance(request, Allocate | MultiAllocate):
        cause = f"it is in group {node.group}, and the search was confined to another"
    else:
        cause = f"it is in group {node.group}, and this request keeps an instance in its own group"
    return f"{node.name} was not in question: {cause}."


def _limit_lines(cluster: Cluster, instance: Instance, cut: Cut) -> list[str]:
    nearest = cut.refusals[:NEAREST_MISSES]
    if nearest[0].rule == "migration" and len(nearest) > 1 and nearest[0].node == cut.nodes[0]:
        return [f"no move from {nearest[0].source} is allowed to {listing(cut.nodes, NEAREST_MISSES)}"]
    # The refusal may be about the node that has the other role, and then it is the same for all.
    if nearest[0].node != cut.nodes[0] or not has_amounts(nearest[0]):
        return list(unique(refusal_clause(cluster, instance, each) for each in nearest))
    closest = "; the closest:" if len(cut.nodes) > len(nearest) else ""
    return [f"needs {wanted(nearest[0])}{closest}", *(f"{each.node} has {need_and_room(each)[1]}" for each in nearest)]


def _grievance(cut: Cut) -> tuple[str, str]:
    """A node that lacks memory now also lacks its reserve, and memory once everything planned runs. Once is enough."""
    return "memory" if rule_of(cut) == "reserve" else rule_of(cut), reason_text(cut.reason)


def _objection(cluster: Cluster, instance: Instance, cut: Cut) -> str:
    if cut.refusals:
        return refusal_clause(cluster, instance, cut.refusals[0])
    objections = {
        "failover": "only its secondary can take over a DRBD instance's primary role",
        "current": f"{instance.name} is on it already",
        "emptied": "this request is emptying it",
        "closed": f"it is closed: {reason_text(cut.reason)}",
    }
    return objections.get(cut.cause) or cut_lines(cluster, instance, cut)[0]
