"""A suggested change in words."""

from htools.allocator.report.phrases import counted, policy_amount, size
from htools.explain import changes
from htools.explain.remedies import Remedy
from htools.explain.report.words import nodes_text
from htools.model.names import listing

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
        case changes.DropWish():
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
