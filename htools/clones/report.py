"""A clone plan as a table, as JSON, as a Graphviz graph and as one self-contained web page."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from msgspec.structs import asdict
from toolz import dissoc, groupby

from htools.allocator.report.phrases import counted
from htools.clones.plan import Action, Outcome, Place, Plan
from htools.clones.scenario import Cause, Kind, Role
from htools.clones.scores import INFINITY
from htools.shell.page import web_page
from htools.shell.tables import align, escape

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


def outcome_table(outcomes: Iterable[Outcome], describe: CauseText) -> list[str]:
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
    lines = outcome_table(plan.outcomes, cause_text) + ([] if steps else ["", "Nothing to do."])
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


_STYLE = """
body { max-width: 70rem }
@media screen { .scroll { overflow: auto; max-height: 85vh } th { position: sticky; white-space: nowrap } }
 thead th { top: 0; z-index: 1 } tbody th { left: 0 }
.grid td { white-space: nowrap; border-left: 1px solid #e3e6ea }
.arrives { background: #dcf3e0 } .leaves { background: #fbe0dd } .changes { background: #fdf0c8 }
"""


class Changes(NamedTuple):
    """What a script does, in order, and the instances that it migrates live."""

    steps: Sequence[str]
    migrated: Container[str]


def plan_page(plan: Plan, describe: CauseText, changes: Changes | None = None) -> str:
    """Make the page. `changes`, which are made one after another, take the place of the scheduler's actions."""
    steps = list(
        _step_rows(plan) if changes is None else (_row((str(at), text)) for at, text in enumerate(changes.steps, 1))
    )
    heads = ("Step", "Action", "Waits for") if changes is None else ("Step", "Action")
    migrated = {action.instance for action in plan.actions if action.task == "migrate_to"}
    headline = f"Plan: {counted(len(steps), 'action')}" if steps else "Plan: nothing to do"
    reasons = ((outcome.instance, reason_of(outcome, describe)) for outcome in plan.outcomes)
    parts = [
        *_notes("Warnings", plan.warnings),
        *_notes("Fencing", fencing_lines(plan)),
        *_notes("Blocked", blocked_lines(plan)),
        "<h2>Before → after</h2>",
        _grid(plan, migrated if changes is None else changes.migrated),
        "<h2>Reasons</h2>",
        _table("reasons", ("Instance", "Reason"), map(_row, reasons)),
    ]
    if steps:
        parts += ["<h2>Actions, in order</h2>", _table("actions", heads, steps)]
    return web_page("htools clones", headline, parts, _STYLE)


def _notes(title: str, lines: Sequence[str]) -> list[str]:
    return [f"<h2>{title}</h2>", *(f'<p class="warning">{escape(line)}</p>' for line in lines)] if lines else []


def _table(kind: str, heads: Iterable[str], rows: Iterable[str]) -> str:
    head, body = "".join(f"<th>{escape(name)}</th>" for name in heads), "\n".join(rows)
    return (
        f'<div class="scroll"><table class="{kind}"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'
    )


def _row(cells: Sequence[str]) -> str:
    return f"<tr><th>{escape(cells[0])}</th>{''.join(f'<td>{escape(cell)}</td>' for cell in cells[1:])}</tr>"


def _grid(plan: Plan, migrated: Container[str]) -> str:
    """A row for each resource, and a column for each node on which anything runs or is fenced."""
    fenced = {fenced.node for fenced in plan.fencing if fenced.action != "on"}
    used = {place.node for outcome in plan.outcomes for place in (*outcome.before, *outcome.after)}
    nodes = sorted(used | fenced, key=lambda name: (len(name), name))
    rows = (
        _grid_row(name, own, nodes, migrated)
        for name, own in groupby(lambda outcome: outcome.resource, plan.outcomes).items()
    )
    return _table("grid", ("Resource", *(f"{node} (fenced)" if node in fenced else node for node in nodes)), rows)


def _grid_row(resource: str, outcomes: Sequence[Outcome], nodes: Sequence[str], migrated: Container[str]) -> str:
    before = groupby(lambda place: place.node, (place for outcome in outcomes for place in outcome.before))
    after = groupby(lambda place: place.node, (place for outcome in outcomes for place in outcome.after))
    moved = [outcome for outcome in outcomes if outcome.instance in migrated]
    live, cells = {place.node for outcome in moved for place in (*outcome.before, *outcome.after)}, []
    for node in nodes:
        old, new = (_roles(Counter(place.role for place in side.get(node, ()))) for side in (before, after))
        kind = "arrives" if not old else "changes" if new else "leaves"
        change = f"{old or 'none'} → {new or 'none'}" + " (migration)" * (node in live)
        cells.append(f"<td>{old}</td>" if old == new else f'<td class="{kind}">{change}</td>')
    return f"<tr><th>{escape(resource)}</th>{''.join(cells)}</tr>"


def _roles(counts: Mapping[Role, int]) -> str:
    return ", ".join(
        role.lower() if count == 1 else f"{count} {role.lower()}" for role, count in sorted(counts.items())
    )


def _step_rows(plan: Plan) -> Iterator[str]:
    """Milestones are left out: a step waits for the steps behind them."""
    behind: dict[int, frozenset[int]] = {}
    number = 0
    for action in plan.actions:
        awaited = frozenset[int]().union(*(behind[earlier] for earlier in action.after))
        if action.node:
            number += 1
            yield _row((str(number), label(action), _ranges(sorted(awaited))))
        behind[action.id] = frozenset({number}) if action.node else awaited


def _ranges(numbers: Sequence[int]) -> str:
    """As in 1-4, 7."""
    runs = groupby(lambda pair: pair[1] - pair[0], enumerate(numbers)).values()
    return ", ".join(f"{run[0][1]}-{run[-1][1]}" if len(run) > 1 else str(run[0][1]) for run in runs)
