"""The report of `htools sets`: as JSON, and as text."""

from collections.abc import Iterator, Sequence
from math import isinf

from msgspec import Struct

from htools.allocator.answer import Answer
from htools.allocator.report.phrases import size
from htools.allocator.report.reasons import warnings_of, why_denied, why_refused
from htools.model.cluster import Cluster
from htools.model.names import printable
from htools.model.outcomes import Batch, Denied, GroupResults
from htools.rules.sets.building import PlacementSet
from htools.rules.sets.choosing import Verdict
from htools.rules.sets.hooks import choice_text
from htools.rules.sets.review import Review, SetVerdict, TriedSet
from htools.shell.tables import text_table

HEADINGS = ("Set", "Group", "Nodes", "CPUs", "Memory", "Free vCPUs", "Free memory", "Verdict")


class SetEntry(Struct, frozen=True, omit_defaults=True):
    """`name` is None for whole groups, and `free_vcpus` under a policy with no vCPU ratio."""

    name: str | None
    groups: list[str]
    nodes: tuple[str, ...]
    total_cpus: int
    total_memory_mib: int
    free_vcpus: int | None
    free_memory_mib: int
    verdict: SetVerdict | None = None
    reason: str | None = None


class SetReport(Struct, frozen=True):
    order: list[str]
    outcome: Verdict
    chosen: str | None
    reason: str
    placement: dict[str, tuple[str, ...]]
    warnings: list[str]
    sets: list[SetEntry]
    all_set: SetEntry | None
    hosts: list[SetEntry]


def set_report(reviewed: tuple[Answer, Review | None]) -> SetReport:
    answer, review = reviewed
    if review is None:
        return SetReport([], "never", None, _reason(answer, ""), {}, [], [], None, [])
    choice, asked = review.choice, len(review.choice.job.requests)
    summary = choice_text(answer.after.cluster, choice)
    return SetReport(
        order=[candidate.name for candidate in choice.candidates if candidate.name],
        outcome=choice.verdict,
        chosen=choice.subject.name if choice.subject and choice.verdict == "placed" else None,
        reason=_reason(answer, summary),
        placement={allocation.instance.name: allocation.nodes for allocation in answer.allocations if answer.success},
        warnings=[warning for warning in warnings_of(answer) if warning != summary],
        sets=[
            _entry(tried.candidate, tried.verdict, _why_not(answer.after.cluster, tried, asked))
            for tried in review.sets
        ],
        all_set=_entry(review.all_set),
        hosts=[_entry(host) for host in review.hosts],
    )


def report_text(report: SetReport) -> str:
    return "\n\n".join("\n".join(map(printable, lines)) for lines in _paragraphs(report) if lines)


def _entry(candidate: PlacementSet, verdict: SetVerdict | None = None, reason: str | None = None) -> SetEntry:
    figures = candidate.size
    return SetEntry(
        name=candidate.name,
        groups=[group.name for group in candidate.groups],
        nodes=candidate.nodes,
        total_cpus=figures.total_cpus,
        total_memory_mib=figures.total_memory_mib,
        free_vcpus=None if isinf(figures.free_vcpus) else int(figures.free_vcpus),
        free_memory_mib=figures.free_memory_mib,
        verdict=verdict,
        reason=reason,
    )


def _why_not(cluster: Cluster, tried: TriedSet, asked: int) -> str | None:
    if tried.refusal is None:
        return None
    when = "now" if tried.verdict == "busy" else "even when empty"
    why = why_refused(cluster, tried.refusal)
    return f"takes {tried.placed} of {asked} {when}; for {tried.refusal.instance.name}, {why}"


def _reason(answer: Answer, summary: str) -> str:
    cluster, outcome = answer.after.cluster, answer.outcome
    if isinstance(outcome, Denied):
        return why_denied(cluster, outcome)
    refused = outcome.refused if isinstance(outcome, Batch) else (outcome,) if isinstance(outcome, GroupResults) else ()
    return f"{summary}. For {refused[0].instance.name}, {why_refused(cluster, refused[0])}" if refused else summary


def _paragraphs(report: SetReport) -> Iterator[list[str]]:
    if report.all_set:
        yield _table(HEADINGS, [*(_row(entry, "(no keys)") for entry in report.sets), _row(report.all_set, "(all)")])
    if report.hosts:
        yield _table(("Host", *HEADINGS[1:-1], ""), [_row(host, "") for host in report.hosts])
    yield [
        f"{entry.name or '(no keys)'} of {','.join(entry.groups)} {entry.reason}"
        for entry in report.sets
        if entry.reason
    ]
    yield [
        f"Outcome: {report.outcome}",
        report.reason[:1].upper() + report.reason[1:],
        *(f"  {name} on {', mirrored on '.join(nodes)}" for name, nodes in report.placement.items()),
        *(f"Warning: {warning}" for warning in report.warnings),
    ]


def _row(entry: SetEntry, if_nameless: str) -> tuple[str, ...]:
    return (
        entry.name or if_nameless,
        ",".join(entry.groups),
        str(len(entry.nodes)),
        str(entry.total_cpus),
        size(entry.total_memory_mib),
        "unlimited" if entry.free_vcpus is None else str(entry.free_vcpus),
        size(entry.free_memory_mib),
        entry.verdict or "",
    )


def _table(headings: Sequence[str], rows: Sequence[tuple[str, ...]]) -> list[str]:
    return text_table([dict(zip(headings, row, strict=True)) for row in rows], numeric=HEADINGS[2:-1])
