"""The sentences of an explanation, which its text and its JSON share."""

from toolz import unique

from htools.allocator.report.phrases import (
    condition,
    counted,
    has_amounts,
    missing_networks,
    need_and_room,
    policy_amount,
    reason_text,
    refusal_clause,
    size,
    wanted,
)
from htools.allocator.report.reasons import why_denied, why_refused, why_stuck
from htools.explain import changes
from htools.explain.choices import Contender, Cut, Funnel, NodeReport, RoleReport
from htools.explain.remedies import Remedy
from htools.explain.replay import InstanceResult, is_immovable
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
    "domain": "failure domain",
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


def why_left_out(cluster: Cluster, result: InstanceResult) -> str | None:
    """Say in hail's own words why an instance was left out, if it was."""
    match result.outcome:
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
            steering = (
                (sorted(restriction.nodes), reason_text(restriction.reason))
                for restriction in placement.avoided
                if restriction.steers
            )
            return "; ".join(f"{listing(nodes)} is best avoided: {reason}" for nodes, reason in steering)
        case "n+1":
            return "it ranks higher, but no way was found to keep as much of N+1 with it"
        case "tie":
            return "a tie, which goes to the candidate that is later in the input"
    if isinstance(placement.score, tuple) or isinstance(winner.score, tuple):
        return "it loses more allocations, or as many and leaves more disk unused"
    return f"its score is worse by {placement.score - winner.score:.2g}"


def role_texts(cluster: Cluster, instance: Instance, report: NodeReport, in_role: RoleReport) -> list[str]:
    """All that counts against a node in one role, or else how it fares."""
    if in_role.cuts:
        cuts = unique(in_role.cuts, key=_cause)
        return [_cut_text(cluster, instance, cut) for cut in cuts]
    if in_role.n1_refusal:
        return [f"it fits, but not N+1: {refusal_clause(cluster, instance, in_role.n1_refusal)}"]
    if in_role.best is None:
        return [f"no other node can be the {'secondary' if in_role.role == 'primary' else 'primary'} beside it"]
    placement, winner = in_role.best.placement, report.choice.winner if report.choice else None
    if in_role.best.margin == "won":
        return ["it was chosen"]
    partner = "".join(f", best with {name}" for name in placement.nodes if name != report.node.name)
    return [f"it fits{partner} ({score_text(placement.score)}), but lost: {margin_text(in_role.best, winner)}"]


def why_not_in_question(request: Request, result: InstanceResult, node: Node) -> str:
    if isinstance(result.outcome, Denied):
        return f"{node.name} is not judged on its own, since the request is refused as a whole."
    if is_immovable(result.outcome):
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
        return list(unique(refusal_clause(cluster, instance, refusal) for refusal in nearest))
    closest = "; the closest:" if len(cut.nodes) > len(nearest) else ""
    return [
        f"needs {wanted(nearest[0])}{closest}",
        *(f"{refusal.node} has {need_and_room(refusal)[1]}" for refusal in nearest),
    ]


def _cause(cut: Cut) -> tuple[str, str]:
    """A node that lacks memory now also lacks its reserve, and memory once everything planned runs. Once is enough."""
    return "memory" if rule_of(cut) == "reserve" else rule_of(cut), reason_text(cut.reason)


def _cut_text(cluster: Cluster, instance: Instance, cut: Cut) -> str:
    if cut.refusals:
        return refusal_clause(cluster, instance, cut.refusals[0])
    objections = {
        "failover": "only its secondary can take over a DRBD instance's primary role",
        "current": f"{instance.name} is on it already",
        "emptied": "this request is emptying it",
        "closed": f"it is closed: {reason_text(cut.reason)}",
    }
    return objections.get(cut.cause) or cut_lines(cluster, instance, cut)[0]


FLAG_ADVICE = {
    "--ignore-soft-errors": "give --ignore-soft-errors, which lets only memory, disk and spindles stop it",
    "--no-capacity-checks": "give --no-capacity-checks, and accept that the group is not N+1",
    "--partial": "give --partial, so that the rest of the batch goes ahead",
    "--restrict-allocation-to": "leave out --restrict-allocation-to",
}


def remedy_text(remedy: Remedy) -> str:
    return ", and ".join(map(change_text, remedy.changes))


def result_text(remedy: Remedy) -> str:
    """What the allocation with the changes gave."""
    goes = [f"it then goes to {nodes_text(remedy.nodes)}"] if remedy.nodes else []
    verb = "is" if len(remedy.left_out) == 1 else "are"
    stays = [f"{listing(remedy.left_out, 3)} {verb} still left out"] if remedy.left_out else []
    moves = any(isinstance(change, changes.MoveInstance) for change in remedy.changes)
    return "; ".join(goes + stays + ["see `htools make-room`"] * moves)


def change_text(change: changes.Change) -> str:
    if isinstance(change, changes.GroupChange):
        return _group_change_text(change)
    if isinstance(change, changes.NodeChange):
        return _node_change_text(change)
    match change:
        case changes.Resize():
            return f"ask for at {change.bound} {policy_amount(change.measure, change.value)}"
        case changes.UseTemplate():
            return f"use the disk template {change.template}"
        case changes.DropTag():
            return f"remove the tag {change.tag} from {listing(change.instances, 3)}"
        case changes.DropClusterTag():
            return f"remove the cluster's tag {change.tag}"
        case changes.AddClusterTag():
            return f"tag the cluster {change.tag}, if that is safe"
        case changes.MoveInstance():
            return f"move {change.instance} to {nodes_text(change.nodes)}"
        case changes.DropConstraint():
            return f"leave out the request's {change.wish}"
    return FLAG_ADVICE[change.flag]


def _node_change_text(change: changes.NodeChange) -> str:
    match change:
        case changes.Undrain():
            return f"undrain {change.node}"
        case changes.Enlarge(supply="spindles"):
            return f"give {change.node} {counted(change.amount, 'more free spindle')}"
        case changes.Enlarge():
            more = size(change.amount) if change.in_mib else change.amount
            return f"give {change.node} {more} more free {change.supply}"
    return f"add {counted(change.count, 'empty node')} like {change.like} to its group"


def _group_change_text(change: changes.GroupChange) -> str:
    match change:
        case changes.SetRatio():
            return f"raise the {change.ratio} of group {change.group} to {change.value:.10g}"
        case changes.WidenPolicy():
            bound = "maximum" if change.bound == "most" else "minimum"
            value = policy_amount(change.measure, change.value)
            return f"set the {bound} in the instance policy of group {change.group} to {value}"
        case changes.AllowTemplate():
            return f"allow the template {change.template} in the instance policy of group {change.group}"
        case changes.Connect():
            return f"connect group {change.group} to network {listing(change.networks)}"
    return f"set the allocation policy of group {change.group} to last_resort"
