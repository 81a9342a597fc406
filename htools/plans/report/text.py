"""A plan's report as a table for people, and as a shell script."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from htools.allocator.report.phrases import counted, rounded_size
from htools.ganeti.script import MOVE_FUNCTIONS, comment, goal_checks, guarded_lines, script_lines
from htools.model.names import listing, printable
from htools.plans.report.summary import MoveReport, PlanReport, UndoneReport
from htools.shell.tables import Row, text_table

NUMERIC = ("#", "Traffic", "Score")
MAX_UNDONE = 20


def plan_text(report: PlanReport) -> str:
    paragraphs = (
        text_table(move_rows(report.moves), NUMERIC),
        [f"{report.headline}.", *sentences(report)],
        ["Left undone:", *_undone_lines(report.undone)] if report.undone else [],
        [f"Warning: {warning}." for warning in report.warnings],
    )
    return "\n\n".join("\n".join(map(printable, lines)) for lines in paragraphs if lines)


def _undone_lines(undone: Sequence[UndoneReport]) -> Iterator[str]:
    for each in undone[:MAX_UNDONE]:
        yield from (f"  {each.problem}", f"    Cause: {each.why}") if each.problem else (f"  {each.why}",)
        yield from (f"    Next: {each.next_step}",) if each.next_step else ()
    if len(undone) > MAX_UNDONE:
        yield f"  and {len(undone) - MAX_UNDONE} more, which --json lists"


def plan_script(report: PlanReport) -> str:
    remarks = [
        f"{report.headline}.",
        *sentences(report),
        *(f"Left undone: {each.text}." for each in report.undone),
        *(f"Warning: {warning}." for warning in report.warnings),
    ]
    undone = None if report.success else f"The goal is not reached: {listing(_left(report), 3)}"
    return "\n".join((*map(comment, remarks), *script_lines(list(_script_body(report.moves)), undone)))


def _script_body(moves: Sequence[MoveReport]) -> Iterator[str]:
    if not moves:
        return
    steps = [step for move in moves for step in move.steps]
    lines = iter(guarded_lines(steps))
    yield from (MOVE_FUNCTIONS, "")
    for move in moves:
        yield from (comment(f"{move.instance}: {move.reason}"), *islice(lines, len(move.steps)))
    yield from ("", *goal_checks(steps))


def sentences(report: PlanReport) -> Iterator[str]:
    """What follows the headline."""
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
    """As in Ganeti's reports, nodes are primary:secondary, and a domain that all the names share is left off."""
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


def _left(report: PlanReport) -> list[str]:
    return [each.problem or each.why for each in report.undone] or [report.headline]
