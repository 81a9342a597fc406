"""The reasons in a clone plan, in words."""

from collections.abc import Mapping

from htools.clones.causes import Cause, Kind
from htools.clones.scores import INFINITY

_SENTENCES: Mapping[Kind, str] = {
    "current": "already there",
    "only-node": "the only node left",
    "best-score": "best score ({number})",
    "tie": "first of the nodes that score {number}",
    "unmanaged": "unmanaged",
    "outscored": "{node} scores only {number}",
    "unavailable": "{node} is {subject}",
    "location": "{subject} keeps it off {node} ({number})",
    "opt-in": "no location admits it",
    "colocation": "held back by colocation {subject} ({number})",
    "dependent": "{subject} must be with it and could not",
    "total-max": "the clone is at its limit of {number}",
    "node-max": "nodes are at their limit of {number}",
    "orphan": "not in the configuration",
    "target-role": "its target role is Stopped",
    "no-room": "there is no room",
    "capacity": "too little free {subject}",
    "joint-capacity": "too little free {subject} for it and all that must be with it",
    "rank": "promoted with rank {number}",
    "promoted-later": "the next plan will promote it again",
    "placement": "its place has changed",
    "failure": "recovering from a failure",
    "parameters": "its parameters have changed",
    "multiple-active": "active on several nodes",
    "unknown-state": "its state there is unknown",
    "order": "because of order {subject}",
    "group": "follows {subject} in its group",
    "no-partner": "no instance of {subject} on its node",
    "too-few": "order {subject} needs {number} able to run first",
    "no-quorum": "the cluster has no quorum",
    "unprobed": "it cannot be probed on {node} yet",
    "blocked": "{subject} is blocked until an operator cleans it up",
    "nowhere": "{subject} has nowhere to run",
    "loop": "it waits on a loop of orders",
    "pending": "its start is under way",
    "migration": "migrates live",
    "no-migration": "cannot migrate live, because {subject} stops",
    "aborted-migration": "its migration to {node} is given up",
    "dangling": "a stop cleans up after its migration from {node}",
    "unfenced": "{node} is unfenced",
    "fenced": "{node} is fenced",
    "unseen": "the cluster has not seen it",
    "lost": "it has left the cluster unexpectedly",
    "controller-lost": "Pacemaker has stopped there unexpectedly",
    "rejected": "its state of joining is {subject}",
    "terminate": "its terminate attribute asks for it",
    "pending-timeout": "it has not joined within node-pending-timeout",
    "failed-action": "the {subject} failed there",
    "still-active": "it is offline, and {subject} is thought to run there",
    "never-unfenced": "it has not been unfenced since it joined",
    "device-changed": "the definition of {subject} has changed",
    "no-device": "there is no fence device",
    "nothing-managed": "no resource is managed",
}


def in_words(cause: Cause) -> str:
    infinite = {INFINITY: "INFINITY", -INFINITY: "-INFINITY"}
    is_mode = cause.kind == "unavailable" and cause.subject in ("standby", "maintenance")
    subject = f"in {cause.subject}" if is_mode else cause.subject
    number = infinite.get(cause.number, cause.number)
    return _SENTENCES[cause.kind].format(subject=subject, number=number, node=cause.node)
