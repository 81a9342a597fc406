"""A plan's report as a table for people, a shell script, JSON and one web page."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from htools.allocator.report.phrases import counted, rounded_size
from htools.backend import Commands, Script
from htools.model.names import listing, printable
from htools.plans.report.summary import MoveReport, NodeUse, PlanReport, UndoneReport, by_cause, causes_of
from htools.shell.charts import Line, line_chart
from htools.shell.page import paragraphs, titled_table, web_page
from htools.shell.tables import Row, escape, text_table

NUMERIC = ("#", "Traffic", "Score")
MAX_ENTRIES = 20
MAX_DOTS = 200
JSON_KEYS: tuple[str, ...] = (
    "success",
    "headline",
    "commands",
    "moves",
    "traffic_mib",
    "undone",
    "warnings",
    "placements",
    "refusal",
    "next_steps",
    "nodes",
    "before",
    "after",
)


STYLE = """
@media screen { .table { max-height: 85vh } th { position: sticky; top: 0 } }
.nodes { width: 100% }
.nodes td { vertical-align: middle; white-space: nowrap; padding: .25rem .6rem }
.nodes th { padding: .3rem .6rem }
.nodes td.bars { width: 26%; min-width: 6rem; padding-right: 0 }
.bar { display: flex; height: .55rem; margin: 2px 0; background: #eceff2; overflow: hidden }
.before { background: #a9b7c6 } .after { background: #35597f } .reserve { background: #f0cf9a }
.key { display: inline-block; width: .8rem; height: .55rem; margin: 0 .3rem }
.same { color: #6a7683 }
.bar, .key { print-color-adjust: exact }
td:nth-child(-n+4):not(:last-child) { white-space: nowrap }
table:not(.nodes) td:last-child:not(.number) { min-width: 16rem }
.prose td { white-space: normal !important }
pre { background: #f4f6f8; padding: .6rem .8rem; overflow-x: auto }
summary { margin-top: 2rem; font-weight: bold; cursor: pointer }
"""
KEY = (
    '<p>The share in use<i class="key before"></i>before and<i class="key after"></i>after, with the memory that is'
    '<i class="key reserve"></i>kept for DRBD failovers.</p>'
)


class Views(NamedTuple):
    """The forms in which a report is shown."""

    text: Callable[[PlanReport], str]
    script: Callable[[PlanReport, Commands], str]
    page: Callable[[PlanReport], str]
    json: Callable[[PlanReport], dict[str, object]]
    # What goes to stderr beside a script whose comments nobody will see.
    asides: Callable[[PlanReport], Sequence[str]] = lambda _: ()


def stuck_and_warnings(report: PlanReport) -> list[str]:
    return [*(f"{undone.problem}: {undone.why}" for undone in by_cause(report.undone)), *report.warnings]


def plan_text(report: PlanReport) -> str:
    return as_text(
        text_table(move_rows(report.moves), NUMERIC),
        [f"{report.headline}.", *summary_lines(report)],
        ["Left undone:", *at_most([_undone_lines(*cause) for cause in causes_of(report.undone)], "  ")]
        if report.undone
        else [],
        warning_lines(report),
        closing_lines(report),
    )


def closing_lines(report: PlanReport) -> list[str]:
    ending = ":" if report.next_steps else "."
    return [report.closing + ending, *(f"  {line}" for line in report.next_steps)] if report.closing else []


def as_text(*blocks: Sequence[str]) -> str:
    """Join paragraphs of lines, leaving out the empty ones."""
    return "\n\n".join("\n".join(map(printable, lines)) for lines in blocks if lines)


def json_with(keys: Sequence[str], report: PlanReport) -> dict[str, object]:
    return {key: getattr(report, key) for key in keys}


def at_most(entries: Sequence[Sequence[str]], lead: str) -> list[str]:
    """Give the lines of the first entries, and a line that starts with `lead` and counts the others."""
    lines, more = [line for entry in entries[:MAX_ENTRIES] for line in entry], len(entries) - MAX_ENTRIES
    return [*lines, f"{lead}and {more} more, which --json lists"] if more > 0 else lines


def _undone_lines(problems: Sequence[str], left: UndoneReport) -> list[str]:
    lines = [*(f"  {problem}" for problem in problems), f"    Cause: {left.why}"] if problems else [f"  {left.why}"]
    return [*lines, f"    Next: {left.next_step}"] if left.next_step else lines


def plan_script(report: PlanReport, commands: Commands) -> str:
    comments = (
        f"{report.headline}.",
        *summary_lines(report),
        *(f"Left undone: {undone.text}." for undone in by_cause(report.undone)),
        *warning_lines(report),
        *closing_lines(report),
    )
    left = [undone.problem or undone.why for undone in report.undone] or [report.headline]
    moves = tuple((f"{move.instance}: {move.reason}", move.steps) for move in report.moves)
    failure = None if report.success else f"The goal is not reached: {listing(left, 3)}"
    return commands.script(Script(comments, moves, failure, report.clear if report.success else None))


def warning_lines(report: PlanReport) -> list[str]:
    return [f"Warning: {warning}." for warning in report.warnings]


def summary_lines(report: PlanReport) -> Iterator[str]:
    """Yield what follows the headline."""
    if report.refusal:
        yield f"The allocator says: {report.refusal}."
    for name, nodes in report.placements.items():
        yield f"The allocator would put {name} on {listing(nodes)}."
    before, after = report.before, report.after
    if report.moves:
        violations = f"{len(before.violations)} before, {len(after.violations)} after"
        yield f"Score: {before.score:.3f} before, {after.score:.3f} after. Violations: {violations}."
    else:
        yield f"The score is {before.score:.3f}, with {counted(len(before.violations), 'violation')}."


def move_rows(moves: Sequence[MoveReport]) -> list[Row]:
    """Make a row a move. As in Ganeti, nodes are primary:secondary, and a domain that all share is left off."""
    of_nodes = shared_domain(node for move in moves for node in (*move.old_nodes, *move.new_nodes))
    of_instances, several_groups = shared_domain(move.instance for move in moves), len({m.group for m in moves}) > 1
    return [
        {"#": number, "Instance": move.instance.removesuffix(of_instances)}
        | ({"Group": move.group} if several_groups else {})
        | {
            "From": ":".join(node.removesuffix(of_nodes) for node in move.old_nodes),
            "To": ":".join(node.removesuffix(of_nodes) for node in move.new_nodes),
            "Traffic": rounded_size(move.traffic_mib),
            "Score": f"{move.score:.3f}",
            "Why": move.reason,
        }
        for number, move in enumerate(moves, 1)
    ]


def shared_domain(names: Iterable[str]) -> str:
    domains = {name[1:].partition(".")[2] for name in names}
    return f".{domains.pop()}" if len(domains) == 1 and all(domains) else ""


def plan_page(report: PlanReport, sections: Iterable[str] = ()) -> str:
    """Make the page, which has no script. `sections` are markup, for what only one goal has."""
    undone = [
        {"Problem": left.problem, "Cause": left.why, "Next step": left.next_step} for left in by_cause(report.undone)
    ]
    parts = [
        *paragraphs(summary_lines(report), report.warnings),
        _prose(titled_table("Left undone", _without_empty_columns(undone))),
        f"<pre>{_lines(closing_lines(report))}</pre>" * bool(report.closing),
        *sections,
        _gain_chart(report.moves) if report.moves else "",
        titled_table("Moves", move_rows(report.moves), NUMERIC),
        titled_table("Violations after", [{"Violation": violation.text} for violation in report.after.violations]),
        titled_table("Violations before", [{"Violation": violation.text} for violation in report.before.violations]),
        *_node_table(report),
        titled_table("What was assumed of the lists", [{"Assumption": assumed} for assumed in report.assumed]),
        f"<details><summary>Commands</summary><pre>{_lines(report.commands)}</pre></details>" * bool(report.commands),
    ]
    return web_page("Plan", report.headline, filter(None, parts), STYLE)


def _gain_chart(moves: Sequence[MoveReport]) -> str:
    traffic = [0, *accumulate(move.traffic_mib for move in moves)]
    gains = [0.0, *accumulate(move.gain for move in moves)]
    unit, unit_mib = ("TiB", 2**20) if traffic[-1] >= 2**21 else ("GiB", 2**10)
    notes = {
        number: f"{number}. {move.instance}: {gains[number]:.3f} for {rounded_size(traffic[number])}"
        for number, move in enumerate(moves if len(moves) <= MAX_DOTS else (), 1)
    }
    line = Line("", [(mib / unit_mib, gain) for mib, gain in zip(traffic, gains, strict=True)], notes)
    return line_chart("Gain against traffic", {"": [line]}, f"traffic so far, {unit}", "fall in score")


def _prose(table: str) -> str:
    return table and f'<div class="prose">{table}</div>'


def _lines(lines: Iterable[str]) -> str:
    return "\n".join(map(escape, lines))


def _without_empty_columns(rows: Sequence[Row]) -> list[Row]:
    filled = {head for row in rows for head, cell in row.items() if cell}
    return [{head: cell for head, cell in row.items() if head in filled} for row in rows]


def _node_table(report: PlanReport) -> Iterator[str]:
    yield f'<h2>Nodes, before and after</h2>{KEY}<div class="table"><table class="nodes">'
    yield '<tr><th>Node</th><th>Group</th><th class="number">Primaries</th>'
    yield '<th colspan="2">Memory</th><th colspan="2">Disk</th></tr>'
    for name, label in sorted(report.nodes.items(), key=lambda entry: entry[1].group):
        before, after = report.before.nodes[name], report.after.nodes[name]
        state = "" if label.state == "online" else f" <b>{label.state}</b>"
        yield f"<tr><td>{escape(name)}{state}</td><td>{escape(label.group)}</td>"
        yield _change(str(before.primaries), str(after.primaries))
        yield _bars(_memory(before), _memory(after)) + _bars(_disk(before), _disk(after)) + "</tr>"
    yield "</table></div>"


def _memory(use: NodeUse) -> tuple[float, float] | None:
    """Give the shares that are in use and in reserve; or None if the node reports no figures."""
    return (1 - use.free_memory_mib / use.memory_mib, use.reserve_mib / use.memory_mib) if use.memory_mib else None


def _disk(use: NodeUse) -> tuple[float, float] | None:
    return (1 - use.free_disk_mib / use.disk_mib, 0) if use.disk_mib else None


def _bars(before: tuple[float, float] | None, after: tuple[float, float] | None) -> str:
    if before is None or after is None:
        return '<td colspan="2" class="same">none reported</td>'
    bars = (
        f'<div class="bar"><i class="{when}" style="width:{max(0, used):.1%}"></i>'
        f'<i class="reserve" style="width:{max(0, reserve):.1%}"></i></div>'
        for when, (used, reserve) in (("before", before), ("after", after))
    )
    return f'<td class="bars">{"".join(bars)}</td>' + _change(f"{before[0]:.0%}", f"{after[0]:.0%}")


def _change(before: str, after: str) -> str:
    return (
        f'<td class="number same">{before}</td>' if before == after else f'<td class="number">{before} → {after}</td>'
    )


MOVE_VIEWS = Views(plan_text, plan_script, plan_page, partial(json_with, JSON_KEYS))
