"""A clone plan as a table for people, as JSON, and as a Graphviz graph."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

from msgspec.structs import asdict
from toolz import dissoc

from htools.clones.causes import Cause
from htools.clones.plan import Action, Outcome, Place, Plan
from htools.formats.clones.words import in_words

Wording: TypeAlias = Callable[[Cause], str]


def plan_json(plan: Plan, word: Wording = in_words) -> dict[str, object]:
    placement: dict[str, list[Place]] = {}
    for outcome in plan.outcomes:
        placement.setdefault(outcome.resource, []).extend(outcome.after)
    return {
        "placement": {name: sorted(places, key=_place) for name, places in placement.items()},
        "instances": [_outcome_json(outcome, word) for outcome in plan.outcomes],
        "actions": plan.actions,
        "blocked": [asdict(each) | {"reason": in_words(each.reason)} for each in plan.blocked],
    }


def _outcome_json(outcome: Outcome, word: Wording) -> dict[str, object]:
    return dissoc(asdict(outcome), "reasons") | {"reason": _reason(outcome, word)}


def _reason(outcome: Outcome, word: Wording) -> str:
    return "; ".join(map(word, outcome.reasons))


def outcome_table(outcomes: Iterable[Outcome], word: Wording = in_words) -> list[str]:
    rows = [(each.instance, _places(each.before), _places(each.after), _reason(each, word)) for each in outcomes]
    return _columns([("INSTANCE", "BEFORE", "AFTER", "REASON"), *rows])


def blocked_lines(plan: Plan) -> list[str]:
    return [f"{each.task} {each.instance} on {each.node}: {in_words(each.reason)}" for each in plan.blocked]


def plan_text(plan: Plan) -> str:
    """Milestones are left to the JSON and the graph."""
    steps = [f"  {_label(action)}" for action in plan.actions if action.node]
    lines = [*outcome_table(plan.outcomes), "", *(["Actions, in order:", *steps] if steps else ["Nothing to do."])]
    if plan.blocked:
        lines += ["", "Blocked:", *(f"  {line}" for line in blocked_lines(plan))]
    return "\n".join(lines)


def _places(places: Sequence[Place]) -> str:
    return ", ".join(map(_place, places)) or "-"


def _place(place: Place) -> str:
    return f"{place.node} (promoted)" if place.role == "Promoted" else place.node


def _columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _label(action: Action) -> str:
    label = f"{action.task} {action.instance}" + (f" on {action.node}" if action.node else "")
    if action.task == "notify" and action.meta:
        return f"{label} ({action.meta['CRM_meta_notify_type']}-{action.meta['CRM_meta_notify_operation']})"
    return label


def plan_dot(plan: Plan) -> str:
    return "\n".join(["digraph plan {", *(f"  {statement};" for statement in _statements(plan)), "}"])


def _statements(plan: Plan) -> Iterator[str]:
    for action in plan.actions:
        yield f"{action.id} [label={_quoted(_label(action))}, shape={'box' if action.node else 'ellipse'}]"
        yield from (f"{earlier} -> {action.id}" for earlier in action.after)
    for number, line in enumerate(blocked_lines(plan), 1):
        yield f"blocked{number} [label={_quoted(line)}, shape=box, style=dashed, color=red]"


def _quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
    return f'"{escaped}"'
