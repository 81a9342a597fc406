"""An explanation for people: the verdict and the remedies first, then each group's funnel and the scores."""

from collections.abc import Iterator, Mapping, Sequence
from textwrap import fill

from toolz import groupby, valmap

from htools.allocator.report.phrases import counted, reason_text
from htools.allocator.report.reasons import VERDICTS, warnings_of
from htools.explain.choices import Choice, Contender, Cut, Funnel, GroupReport, NodeReport, Side
from htools.explain.explanation import Detail, Explanation
from htools.explain.replay import InstanceResult, is_immovable, left_out, names_in
from htools.explain.report.words import (
    change_text,
    cut_label,
    cut_lines,
    instance_text,
    margin_text,
    n1_lines,
    nodes_text,
    result_text,
    role_texts,
    rule_of,
    score_text,
    term_label,
    why_left_out,
    why_not_in_question,
)
from htools.model.cluster import Cluster
from htools.model.instance import Instance
from htools.model.names import listing, printable
from htools.model.outcomes import Batch, Denied, Move, Moves, Placement, Step
from htools.model.requests import ChangeGroup, Evacuate, MultiAllocate, Relocate, Request
from htools.shell.tables import text_table

MAX_LISTED = 10
WIDTH = 120
MAX_FUNNELS = 3
MAX_GROUP_LINES = 10
MAX_RESTRICTIONS = 5
LABEL_WIDTH = 19


def explanation_text(explanation: Explanation) -> str:
    answered, detail = explanation.answer, explanation.detail
    several = isinstance(answered.request, MultiAllocate | Evacuate | ChangeGroup)
    remarks = [f"Note: {answered.note}"] if answered.note else []
    remarks += (f"Warning: {warning}" for warning in warnings_of(answered))
    subject = list(_subject_lines(explanation, detail.result)) if detail else []
    lead_in = ["In full, for one instance (--instance NAME picks another):"] if len(explanation.results) > 1 else []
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
    results, request = explanation.results, explanation.answer.request
    yield _tally(explanation)
    if len(results) < 2 or isinstance(explanation.answer.outcome, Denied):
        return
    by_reason = groupby(
        lambda result: why_left_out(explanation.cluster, result), (result for result in results if not result.nodes)
    )
    rows = [
        (f"left out: {listing(one.instance.name for one in alike)}: {reason}", len(alike))
        for reason, alike in by_reason.items()
    ]
    rows += ((f"{result.instance.name}: {', '.join(result.nodes)}", 1) for result in results if result.nodes)
    yield from (f"  {text}" for text, _ in rows[:MAX_LISTED])
    if unlisted := sum(count for _, count in rows[MAX_LISTED:]):
        yield f"  and {unlisted} more, which --json lists"
    batch = explanation.answer.outcome if isinstance(explanation.answer.outcome, Batch) else Batch((), ())
    if batch.packed:
        yield "An exact packing chose the nodes, since taking the instances in turn leaves out more."
    elif isinstance(explanation.answer.outcome, Moves) and explanation.answer.outcome.for_n1:
        yield "The order and the nodes were chosen for N+1: the best score for every move survives fewer failures."
    elif tuple(result.instance.name for result in results) != names_in(request):
        yield "They were taken largest first, which leaves out fewer than the order of the request."
    if batch.verdict:
        yield f"{VERDICTS[batch.verdict].capitalize()}."


def _tally(explanation: Explanation) -> str:
    answered, total = explanation.answer, len(explanation.results)
    share = f"{total - len(left_out(explanation.results))} of {counted(total, 'instance')}"
    if isinstance(answered.outcome, Denied):
        return "The request is refused as a whole."
    if isinstance(answered.request, Evacuate):
        return f"Evacuation ({answered.request.mode}): {share} can move."
    if isinstance(answered.request, ChangeGroup):
        return f"Change of group: {share} can move."
    if answered.success:
        return f"Batch: {share} placed."
    return f"Batch refused: {share} would fit, but without --partial none is placed unless all are."


def _subject_lines(explanation: Explanation, result: InstanceResult) -> Iterator[str]:
    instance, cluster, answered = result.instance, explanation.cluster, explanation.answer
    moves = isinstance(answered.request, Relocate | Evacuate | ChangeGroup)
    now = f"; now on {' and '.join(instance.nodes)}" if instance.nodes else ""
    yield f"{instance.name}: {instance_text(instance)}{now}"
    if not result.nodes:
        yield f"{'Cannot move' if moves else 'Refused'}: {why_left_out(cluster, result)}."
        return
    verb = "Moves to" if moves else "Placed on" if answered.success else "Would fit on"
    if len(result.nodes) == 2 and result.nodes[:1] == instance.nodes[:1]:
        yield f"Gets {result.nodes[1]} as its secondary; the primary stays."
    else:
        yield f"{verb} {nodes_text(result.nodes)}, in group {cluster.nodes[result.nodes[0]].group}."
    if isinstance(result.outcome, Move):
        yield f"Steps: {', then '.join(map(_step_text, result.outcome.steps))}."


def _step_text(step: Step) -> str:
    return f"migrate to {step.node or 'the secondary'}" if step.action == "migrate" else f"mirror onto {step.node}"


def _detail_paragraphs(explanation: Explanation, detail: Detail) -> Iterator[list[str]]:
    if detail.node:
        yield list(_node_lines(explanation.cluster, explanation.answer.request, detail, detail.node))
    if not detail.result.nodes and not is_immovable(detail.result.outcome):
        yield list(_remedy_lines(detail))
    for choice in detail.choices:
        yield from _choice_paragraphs(explanation.cluster, detail.result.instance, choice, detail.node)


def _node_lines(cluster: Cluster, request: Request, detail: Detail, report: NodeReport) -> Iterator[str]:
    if report.choice is None:
        yield why_not_in_question(request, detail.result, report.node)
    for in_role in report.roles:
        yield f"{report.node.name} as {in_role.role}:"
        yield from (f"  {text}" for text in role_texts(cluster, detail.result.instance, report, in_role))


def _remedy_lines(detail: Detail) -> Iterator[str]:
    if not detail.remedies:
        yield "No small change was found that would make it fit."
        return
    yield "Any one of these would help; each was tried:"
    for remedy in detail.remedies:
        first, *others = map(change_text, remedy.changes)
        yield from (f"  - {first}", *(f"    and {text}" for text in others), f"      ({result_text(remedy)})")


def _choice_paragraphs(
    cluster: Cluster, instance: Instance, choice: Choice, node: NodeReport | None
) -> Iterator[list[str]]:
    chooses_group = choice.decision.purpose == "choose-group"
    if chooses_group and choice.groups:
        yield ["The group is the one that a new instance of this size would go to:"]
    for report in choice.groups[:MAX_FUNNELS]:
        yield list(_funnel_lines(cluster, instance, report, choice.winner))
    others = choice.groups[MAX_FUNNELS:]
    lines = [f"{_title(report.funnel)}: {_summary(report, choice.winner)}" for report in others[:MAX_GROUP_LINES]]
    if len(others) > MAX_GROUP_LINES:
        lines.append(f"and {counted(len(others) - MAX_GROUP_LINES, 'more group')}, which --json lists")
    yield lines
    if choice.winner and chooses_group:
        yield [f"The nodes are then chosen within group {choice.winner.group.name}:"]
    elif choice.winner:
        asked_about = [role.best for role in node.roles if role.best] if node and node.choice is choice else []
        shown = {contender.placement.nodes: contender for contender in (*choice.contenders, *asked_about)}
        yield from _score_paragraphs(choice, list(shown.values()))


def _title(funnel: Funnel) -> str:
    return f"Group {funnel.group.name} ({funnel.group.alloc_policy}), {counted(funnel.node_count, 'node')}"


def _summary(report: GroupReport, winner: Placement | None) -> str:
    if report.best:
        return f"has a place, but {margin_text(report.best, winner)}"
    if report.funnel.n1_miss:
        return "no placement leaves it N+1"
    emptied = next((side for side in report.funnel.sides if not side.left), None)
    if emptied is None or not emptied.cuts:
        return "too few nodes are left"
    removed = valmap(_node_count, groupby(cut_label, emptied.cuts))
    return f"no {emptied.role} ({', '.join(f'{label}: {count}' for label, count in removed.items())})"


def _node_count(cuts: Sequence[Cut]) -> int:
    return sum(len(cut.nodes) for cut in cuts)


def _funnel_lines(cluster: Cluster, instance: Instance, report: GroupReport, winner: Placement | None) -> Iterator[str]:
    funnel = report.funnel
    yield _title(funnel)
    sides = {side.role: list(_side_lines(cluster, instance, side)) for side in _relevant_sides(funnel)}
    if len(sides) == 2 and sides["primary"] == sides["secondary"]:
        yield from ("  as primary or secondary", *sides["primary"])
    else:
        yield from (line for role, lines in sides.items() for line in (f"  as {role}", *lines))
    if len(funnel.sides) == 2 and all(side.left for side in funnel.sides):
        yield f"  {_pairs_text(funnel)}"
    if funnel.n1_miss:
        which = counted(funnel.n1_miss.count, "better candidate") if report.best else "every candidate"
        yield f"  N+1 rules out {which}"
        yield from (f"    {line}" for line in n1_lines(cluster, instance, funnel, funnel.n1_miss.nearest))
    if report.best:
        placement = report.best.placement
        yield f"  best: {', '.join(placement.nodes)} ({score_text(placement.score)})"
        if report.best.margin != "won":
            yield f"  not chosen: {margin_text(report.best, winner)}"


def _relevant_sides(funnel: Funnel) -> Sequence[Side]:
    """The policy is tried on primaries alone, and once it has removed them all the secondaries are beside the point."""
    first = funnel.sides[0]
    return [first] if not first.left and any(rule_of(cut) == "policy" for cut in first.cuts) else funnel.sides


def _pairs_text(funnel: Funnel) -> str:
    if funnel.candidates:
        return f"{counted(funnel.candidates, 'pair')} within every limit"
    return "no pair: the primary and the secondary must be two nodes"


def _side_lines(cluster: Cluster, instance: Instance, side: Side) -> Iterator[str]:
    # A feature may close each node for a reason of its own, and they must not crowd out the limits.
    closures = [cut for cut in side.cuts if cut.cause == "closed"]
    folded = closures[MAX_RESTRICTIONS:]
    for cut in side.cuts:
        if cut not in folded:
            yield from _rows(-len(cut.nodes), cut_label(cut), *cut_lines(cluster, instance, cut))
        elif cut is folded[0]:
            others = f"for {counted(len(folded), 'other reason')}, which --json lists"
            yield from _rows(-_node_count(folded), "closed", others)
    yield from _rows(len(side.left), "left", listing(side.left, 3) if side.left else "")
    for restriction in side.avoided[:MAX_RESTRICTIONS]:
        names = listing(sorted(restriction.nodes), 3)
        yield from _rows(len(restriction.nodes), "of them avoided", reason_text(restriction.reason), names)


def _rows(count: int, label: str, first: str, *more: str) -> list[str]:
    head = f"{count:>7}  {label:{LABEL_WIDTH}}"
    return [f"{head}{first}".rstrip(), *(" " * len(head) + text for text in more)]


def _score_paragraphs(choice: Choice, contenders: Sequence[Contender]) -> Iterator[list[str]]:
    letters = [chr(ord("A") + number) for number in range(len(contenders))]
    yield ["Leading candidates:"] + [
        f"  {letter}  {', '.join(contender.placement.nodes)}: {margin_text(contender, choice.winner)}"
        for letter, contender in zip(letters, contenders, strict=True)
    ]
    before = {"without it": choice.terms_before} if choice.terms_before else {}
    columns = before | {letter: contender.terms for letter, contender in zip(letters, contenders, strict=True)}
    heads = ["Score (lower is better)", *columns]
    rows = _score_rows(list(columns.values()), summed=bool(before))
    yield text_table([dict(zip(heads, row, strict=True)) for row in rows], numeric=columns)


def _score_rows(columns: Sequence[Mapping[str, float]], summed: bool) -> Iterator[list[str]]:
    """Terms that are zero throughout are left out of a sum."""
    for term in dict.fromkeys(term for terms in columns for term in terms):
        cells = [f"{terms[term]:.{6 if summed else 0}f}" if term in terms else "-" for terms in columns]
        if not summed or any(map(float, cells)):
            yield [f"  {term_label(term)}", *cells]
    if summed:
        yield ["  total", *(f"{sum(terms.values()):.6f}" for terms in columns)]
