"""A clone plan as a table for people, as JSON, and as a Graphviz graph."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from msgspec.structs import asdict
from toolz import dissoc

from htools.clones.plan import Action, Outcome, Place, Plan
from htools.clones.scenario import Cause, Kind
from htools.clones.scores import INFINITY
from htools.shell.tables import align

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

CauseText: TypeAlias = Callable[[Cause], str]

_LOOKS = {
    "fence": "shape=octagon, color=red",
    **dict.fromkeys(("implied-stop", "implied-demote"), "shape=box, style=dotted"),
    **dict.fromkeys(("migrate_to", "migrate_from"), "shape=box, color=blue"),
}


def cause_text(cause: Cause) -> str:
    """Format a cause as a phrase."""
    infinite = {INFINITY: "INFINITY", -INFINITY: "-INFINITY"}
    is_mode = cause.kind == "unavailable" and cause.subject in ("standby", "maintenance")
    subject = f"in {cause.subject}" if is_mode else cause.subject
    number = infinite.get(cause.number, cause.number)
    return _SENTENCES[cause.kind].format(subject=subject, number=number, node=cause.node)


def plan_json(plan: Plan, describe: CauseText = cause_text) -> dict[str, object]:
    placement: dict[str, list[Place]] = {}
    for outcome in plan.outcomes:
        placement.setdefault(outcome.resource, []).extend(outcome.after)
    return {
        "placement": {name: sorted(places, key=_place) for name, places in placement.items()},
        "instances": [_outcome_json(outcome, describe) for outcome in plan.outcomes],
        "actions": plan.actions,
        "blocked": [asdict(blocked) | {"reason": cause_text(blocked.reason)} for blocked in plan.blocked],
        "fencing": [asdict(fenced) | {"reason": cause_text(fenced.reason)} for fenced in plan.fencing],
        "warnings": plan.warnings,
    }


def _outcome_json(outcome: Outcome, describe: CauseText) -> dict[str, object]:
    return dissoc(asdict(outcome), "reasons") | {"reason": reason_of(outcome, describe)}


def reason_of(outcome: Outcome, describe: CauseText) -> str:
    return "; ".join(map(describe, outcome.reasons))


def outcome_table(outcomes: Iterable[Outcome], describe: CauseText = cause_text) -> list[str]:
    rows = [
        (outcome.instance, _places(outcome.before), _places(outcome.after), reason_of(outcome, describe))
        for outcome in outcomes
    ]
    return align([("INSTANCE", "BEFORE", "AFTER", "REASON"), *rows])


def blocked_lines(plan: Plan) -> list[str]:
    return [
        f"{_step(blocked.task, blocked.instance, blocked.node)}: {cause_text(blocked.reason)}"
        for blocked in plan.blocked
    ]


def fencing_lines(plan: Plan) -> list[str]:
    return [f"{_fence(fenced.node, fenced.action)}: {cause_text(fenced.reason)}" for fenced in plan.fencing]


def plan_text(plan: Plan) -> str:
    """Format the outcomes as a table, then the actions. Milestones are left to the JSON and the graph."""
    steps = [label(action) for action in plan.actions if action.node]
    sections = {"Fencing:": fencing_lines(plan), "Actions, in order:": steps, "Blocked:": blocked_lines(plan)}
    lines = outcome_table(plan.outcomes) + ([] if steps else ["", "Nothing to do."])
    for title, own in sections.items():
        lines += ["", title, *(f"  {line}" for line in own)] if own else []
    return "\n".join(lines)


def _places(places: Sequence[Place]) -> str:
    return ", ".join(map(_place, places)) or "-"


def _place(place: Place) -> str:
    return f"{place.node} (promoted)" if place.role == "Promoted" else place.node


def label(action: Action) -> str:
    meta, step = action.meta or {}, _step(action.task.removeprefix("implied-"), action.instance, action.node)
    match action.task:
        case "fence":
            return _fence(action.node, meta["action"])
        case "notify":
            return f"{step} ({meta['CRM_meta_notify_type']}-{meta['CRM_meta_notify_operation']})"
        case "migrate_to":
            return f"{step} (to {meta['CRM_meta_migrate_target']})"
        case "migrate_from":
            return f"{step} (from {meta['CRM_meta_migrate_source']})"
        case "implied-stop" | "implied-demote":
            return f"{step} (implied by fencing)"
    return step


def _step(task: str, instance: str, node: str | None) -> str:
    return f"{task} {instance} on {node}" if instance and node else f"{task} {instance or node}"


def _fence(node: str | None, action: str) -> str:
    return f"unfence {node}" if action == "on" else f"fence {node} ({action})"


def plan_dot(plan: Plan) -> str:
    """Format the actions as a Graphviz graph."""
    return "\n".join(["digraph plan {", *(f"  {statement};" for statement in _statements(plan)), "}"])


def _statements(plan: Plan) -> Iterator[str]:
    for action in plan.actions:
        look = _LOOKS.get(action.task, "shape=box" if action.node else "shape=ellipse")
        yield f"{action.id} [label={_quoted(label(action))}, {look}]"
        yield from (f"{earlier} -> {action.id}" for earlier in action.after)
    for number, line in enumerate(blocked_lines(plan), 1):
        yield f"blocked{number} [label={_quoted(line)}, shape=box, style=dashed, color=red]"


def _quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
    return f'"{escaped}"'
