"""A clone plan as one web page, which needs no other file, no script and no network."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from toolz import groupby

from htools.allocator.report.phrases import counted
from htools.clones.plan import Action, Outcome, Plan
from htools.clones.report.plan import CauseText, blocked_lines, fencing_lines, label, reason_of
from htools.clones.scenario import Role
from htools.shell.page import web_page
from htools.shell.tables import escape

_STYLE = """
body { max-width: 70rem }
.scroll { overflow: auto; max-height: 85vh }
th { position: sticky; white-space: nowrap } thead th { top: 0; z-index: 1 } tbody th { left: 0 }
.grid td { white-space: nowrap; border-left: 1px solid #e3e6ea }
.arrives { background: #dcf3e0 } .leaves { background: #fbe0dd } .changes { background: #fdf0c8 }
"""


def plan_page(plan: Plan, describe: CauseText) -> str:
    steps = [action for action in plan.actions if action.node]
    headline = f"Plan: {counted(len(steps), 'action')}" if steps else "Plan: nothing to do"
    reasons = ((outcome.instance, reason_of(outcome, describe)) for outcome in plan.outcomes)
    parts = [
        *_notes("Warnings", plan.warnings),
        *_notes("Fencing", fencing_lines(plan)),
        *_notes("Blocked", blocked_lines(plan)),
        "<h2>Before → after</h2>",
        _grid(plan),
        "<h2>Reasons</h2>",
        _table("reasons", ("Instance", "Reason"), map(_row, reasons)),
    ]
    if steps:
        parts += ["<h2>Actions, in order</h2>", _table("actions", ("Step", "Action", "Waits for"), _step_rows(plan))]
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


def _grid(plan: Plan) -> str:
    """A row for each resource, and a column for each node on which anything runs or is fenced."""
    fenced = {fenced.node for fenced in plan.fencing if fenced.action != "on"}
    used = {place.node for outcome in plan.outcomes for place in (*outcome.before, *outcome.after)}
    nodes = sorted(used | fenced, key=lambda name: (len(name), name))
    rows = (
        _grid_row(name, own, nodes) for name, own in groupby(lambda outcome: outcome.resource, plan.outcomes).items()
    )
    return _table("grid", ("Resource", *(f"{node} (fenced)" if node in fenced else node for node in nodes)), rows)


def _grid_row(resource: str, outcomes: Sequence[Outcome], nodes: Sequence[str]) -> str:
    sides = (
        [place for outcome in outcomes for place in outcome.before],
        [place for outcome in outcomes for place in outcome.after],
    )
    before, after = (groupby(lambda place: place.node, side) for side in sides)
    cells = []
    for node in nodes:
        old, new = (_roles(Counter(place.role for place in side.get(node, ()))) for side in (before, after))
        kind = "arrives" if not old else "changes" if new else "leaves"
        cells.append(f"<td>{old}</td>" if old == new else f'<td class="{kind}">{old or "none"} → {new or "none"}</td>')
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
        awaited = _awaited(action, behind)
        if action.node:
            number += 1
            yield _row((str(number), label(action), _ranges(sorted(awaited))))
        behind[action.id] = frozenset({number}) if action.node else awaited


def _awaited(action: Action, behind: Mapping[int, frozenset[int]]) -> frozenset[int]:
    return frozenset().union(*(behind[earlier] for earlier in action.after))


def _ranges(numbers: Sequence[int]) -> str:
    """As in 1-4, 7."""
    runs = groupby(lambda pair: pair[1] - pair[0], enumerate(numbers)).values()
    return ", ".join(f"{run[0][1]}-{run[-1][1]}" if len(run) > 1 else str(run[0][1]) for run in runs)
