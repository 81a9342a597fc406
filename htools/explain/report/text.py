"""An explanation for people: the verdict and the way out first, then the evidence."""

from collections.abc import Iterable, Iterator
from textwrap import fill

from toolz import groupby

from htools.allocator.report.phrases import counted
from htools.allocator.report.reasons import VERDICTS, warnings_of
from htools.explain.explanation import Detail, Explanation
from htools.explain.report.advice import change_text, result_text
from htools.explain.report.choice_text import choice_lines
from htools.explain.report.words import instance_text, nodes_text, standing_texts, why_left_out, why_not_in_question
from htools.explain.standing import NodeReport
from htools.explain.turns import Turn, is_pinned_by_storage, left_out, names_in
from htools.model.cluster import Cluster
from htools.model.names import listing, printable
from htools.model.outcomes import Batch, Denied, Move, Moves, Step
from htools.model.requests import ChangeGroup, Evacuate, MultiAllocate, Relocate, Request

MAX_LISTED = 10
WIDTH = 120


def explanation_text(explanation: Explanation) -> str:
    answered, detail = explanation.answer, explanation.detail
    several = isinstance(answered.request, MultiAllocate | Evacuate | ChangeGroup)
    remarks = [f"Note: {answered.note}"] if answered.note else []
    remarks += (f"Warning: {warning}" for warning in warnings_of(answered))
    subject = list(_subject_lines(explanation, detail.turn)) if detail else []
    lead_in = ["In full, for one instance (--instance NAME picks another):"] if len(explanation.turns) > 1 else []
    paragraphs = [[*_overview(explanation), *remarks], lead_in + subject] if several else [subject + remarks]
    if detail:
        paragraphs += _detail_paragraphs(explanation, detail)
    return "\n\n".join("\n".join(map(_wrapped, lines)) for lines in paragraphs if lines)


def _wrapped(line: str) -> str:
    """A long line goes on under its last column."""
    indent = " " * (line.rfind("  ", 0, WIDTH // 3) + 4 if "  " in line[: WIDTH // 3] else 2)
    return fill(printable(line), WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)


def _overview(explanation: Explanation) -> Iterator[str]:
    """Each instance of a request that has several, with those that were left out first."""
    turns, request = explanation.turns, explanation.answer.request
    yield _tally(explanation)
    if len(turns) < 2 or isinstance(explanation.answer.outcome, Denied):
        return
    by_reason = groupby(
        lambda turn: why_left_out(explanation.cluster, turn), (turn for turn in turns if not turn.nodes)
    )
    rows = [(f"left out: {_names(alike)}: {reason}", len(alike)) for reason, alike in by_reason.items()]
    rows += ((f"{turn.instance.name}: {', '.join(turn.nodes)}", 1) for turn in turns if turn.nodes)
    yield from (f"  {text}" for text, _ in rows[:MAX_LISTED])
    if unlisted := sum(count for _, count in rows[MAX_LISTED:]):
        yield f"  and {unlisted} more, which --json lists"
    batch = explanation.answer.outcome if isinstance(explanation.answer.outcome, Batch) else Batch((), ())
    if batch.packed:
        yield "An exact packing chose the nodes, since taking the instances in turn leaves out more."
    elif isinstance(explanation.answer.outcome, Moves) and explanation.answer.outcome.for_n1:
        yield "The order and the nodes were chosen for N+1: the best score for every move survives fewer failures."
    elif tuple(turn.instance.name for turn in turns) != names_in(request):
        yield "They were taken largest first, which leaves out fewer than the order of the request."
    if batch.verdict:
        yield f"{VERDICTS[batch.verdict].capitalize()}."


def _names(turns: Iterable[Turn]) -> str:
    return listing(turn.instance.name for turn in turns)


def _tally(explanation: Explanation) -> str:
    answered, total = explanation.answer, len(explanation.turns)
    share = f"{total - len(left_out(explanation.turns))} of {counted(total, 'instance')}"
    if isinstance(answered.outcome, Denied):
        return "The request is refused as a whole."
    if isinstance(answered.request, Evacuate):
        return f"Evacuation ({answered.request.mode}): {share} can move."
    if isinstance(answered.request, ChangeGroup):
        return f"Change of group: {share} can move."
    if answered.success:
        return f"Batch: {share} placed."
    return f"Batch refused: {share} would fit, but without --partial none is placed unless all are."


def _subject_lines(explanation: Explanation, turn: Turn) -> Iterator[str]:
    instance, cluster, answered = turn.instance, explanation.cluster, explanation.answer
    moves = isinstance(answered.request, Relocate | Evacuate | ChangeGroup)
    now = f"; now on {' and '.join(instance.nodes)}" if instance.nodes else ""
    yield f"{instance.name}: {instance_text(instance)}{now}"
    if not turn.nodes:
        yield f"{'Cannot move' if moves else 'Refused'}: {why_left_out(cluster, turn)}."
        return
    verb = "Moves to" if moves else "Placed on" if answered.success else "Would fit on"
    if len(turn.nodes) == 2 and turn.nodes[:1] == instance.nodes[:1]:
        yield f"Gets {turn.nodes[1]} as its secondary; the primary stays."
    else:
        yield f"{verb} {nodes_text(turn.nodes)}, in group {cluster.nodes[turn.nodes[0]].group}."
    if isinstance(turn.fate, Move):
        yield f"Steps: {', then '.join(map(_step_text, turn.fate.steps))}."


def _step_text(step: Step) -> str:
    return f"migrate to {step.node or 'the secondary'}" if step.action == "migrate" else f"mirror onto {step.node}"


def _detail_paragraphs(explanation: Explanation, detail: Detail) -> Iterator[list[str]]:
    if detail.node:
        yield list(_node_lines(explanation.cluster, explanation.answer.request, detail, detail.node))
    if not detail.turn.nodes and not is_pinned_by_storage(detail.turn.fate):
        yield list(_remedy_lines(detail))
    for choice in detail.choices:
        yield from choice_lines(explanation.cluster, detail.turn.instance, choice, detail.node)


def _node_lines(cluster: Cluster, request: Request, detail: Detail, report: NodeReport) -> Iterator[str]:
    if report.choice is None:
        yield why_not_in_question(request, detail.turn, report.node)
    for standing in report.standings:
        yield f"{report.node.name} as {standing.role}:"
        yield from (f"  {text}" for text in standing_texts(cluster, detail.turn.instance, report, standing))


def _remedy_lines(detail: Detail) -> Iterator[str]:
    if not detail.remedies:
        yield "No small change was found that would make it fit."
        return
    yield "Any one of these would help; each was tried:"
    for remedy in detail.remedies:
        first, *others = map(change_text, remedy.changes)
        yield from (f"  - {first}", *(f"    and {text}" for text in others), f"      ({result_text(remedy)})")
