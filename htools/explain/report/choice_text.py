"""One choice for people: a funnel for each group, and a table of the leading candidates' scores."""

from collections.abc import Iterator, Mapping, Sequence

from toolz import groupby, valmap

from htools.allocator.report.phrases import counted, reason_text
from htools.explain.choices import Choice, GroupReport
from htools.explain.contenders import Contender
from htools.explain.funnel import Cut, Funnel, Side
from htools.explain.report.words import cut_label, cut_lines, margin_text, n1_lines, rule_of, score_text, term_label
from htools.explain.standing import NodeReport
from htools.model.cluster import Cluster
from htools.model.instance import Instance
from htools.model.names import listing
from htools.model.outcomes import Placement

MAX_FUNNELS = 3
MAX_GROUP_LINES = 10
MAX_RESTRICTIONS = 5
LABEL_WIDTH = 19


def choice_lines(cluster: Cluster, instance: Instance, choice: Choice, node: NodeReport | None) -> Iterator[list[str]]:
    """As paragraphs."""
    reports = choice.groups
    if choice.decision.purpose == "choose-group":
        if reports:
            yield ["The group is the one that a new instance of this size would go to:"]
        yield from _group_paragraphs(cluster, instance, reports, choice.winner)
        if choice.winner:
            yield [f"The nodes are then chosen within group {choice.winner.group.name}:"]
        return
    yield from _group_paragraphs(cluster, instance, reports, choice.winner)
    if choice.contenders:
        asked_about = [each.best for each in node.standings if each.best] if node and node.choice is choice else []
        shown = {each.placement.nodes: each for each in (*choice.contenders, *asked_about)}
        yield from _score_paragraphs(choice, list(shown.values()))


def _group_paragraphs(
    cluster: Cluster, instance: Instance, reports: Sequence[GroupReport], winner: Placement | None
) -> Iterator[list[str]]:
    for report in reports[:MAX_FUNNELS]:
        yield list(_funnel_lines(cluster, instance, report, winner))
    others = reports[MAX_FUNNELS:]
    lines = [f"{_title(report.funnel)}: {_gist(report, winner)}" for report in others[:MAX_GROUP_LINES]]
    if len(others) > MAX_GROUP_LINES:
        lines.append(f"and {counted(len(others) - MAX_GROUP_LINES, 'more group')}, which --json lists")
    yield lines


def _title(funnel: Funnel) -> str:
    return f"Group {funnel.group.name} ({funnel.group.alloc_policy}), {counted(funnel.node_count, 'node')}"


def _gist(report: GroupReport, winner: Placement | None) -> str:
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
    sides = {side.role: list(_side_lines(cluster, instance, side)) for side in _telling_sides(funnel)}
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


def _telling_sides(funnel: Funnel) -> Sequence[Side]:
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
        f"  {letter}  {', '.join(each.placement.nodes)}: {margin_text(each, choice.winner)}"
        for letter, each in zip(letters, contenders, strict=True)
    ]
    before = {"without it": choice.terms_before} if choice.terms_before else {}
    columns = before | {letter: each.terms for letter, each in zip(letters, contenders, strict=True)}
    yield _aligned([["Score (lower is better)", *columns], *_score_rows(list(columns.values()), summed=bool(before))])


def _score_rows(columns: Sequence[Mapping[str, float]], summed: bool) -> Iterator[list[str]]:
    """Terms that are zero throughout are left out of a sum."""
    for term in dict.fromkeys(term for terms in columns for term in terms):
        cells = [f"{terms[term]:.{6 if summed else 0}f}" if term in terms else "-" for terms in columns]
        if not summed or any(map(float, cells)):
            yield [f"  {term_label(term)}", *cells]
    if summed:
        yield ["  total", *(f"{sum(terms.values()):.6f}" for terms in columns)]


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([label.ljust(first), *map(str.rjust, cells, widths)]) for label, *cells in rows]
