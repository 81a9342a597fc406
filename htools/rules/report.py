"""The report of `htools sets`: the answer, and a verdict on every set, where `choose` stops at the first that fits."""

from collections.abc import Iterator, Sequence
from math import isinf
from typing import Literal, TypeAlias

from msgspec import Struct
from returns.result import Failure, Result, Success

from htools.allocator.admission import allocations_in
from htools.allocator.answer import Allocator, Answer, admit, answer
from htools.allocator.report.phrases import size
from htools.allocator.report.reasons import warnings_of, why_denied, why_refused
from htools.model.cluster import Cluster
from htools.model.names import printable
from htools.model.outcomes import Batch, Denied, GroupResults
from htools.model.requests import Request
from htools.model.values import BadInput
from htools.rules.set_choice import (
    SetChoice,
    SetRequest,
    Verdict,
    attempt_in,
    choice_text,
    choose,
    refusal_in,
    screened,
    when_empty,
    without_n1,
)
from htools.rules.sets import PlacementSet, group_nodes_of, host_sets, job_of, pool_of
from htools.shell.tables import text_table

# A set that is `busy` would take the request if it were empty; one that is `unfit` would not. One that `has room`
# comes after the chosen set and is within every limit; since it is never reached, it is spared the N+1 check.
SetVerdict: TypeAlias = Literal["chosen", "has room", "busy", "unfit"]


class Review(Struct, frozen=True):
    asked: SetRequest
    choice: SetChoice


def review_sets(allocator: Allocator, request: Request) -> Result[tuple[Answer, Review | None], BadInput]:
    """Answer a request and review its sets. There is no review if it is refused before any set is built."""
    if not allocations_in(request):
        return Failure(BadInput("a set is chosen only for new instances; for a move, use `htools explain`"))
    asked, cluster = SetRequest(allocator.state, allocations_in(request), allocator.options), allocator.state.cluster
    review = admit(allocator, request).map(lambda _: Review(asked, choose(asked, job_of(cluster, asked.requests))))
    return Success((answer(allocator, request), review.value_or(None)))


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
    choice, group_nodes = review.choice, group_nodes_of(review.asked.state)
    summary = choice_text(answer.after.cluster, choice)
    return SetReport(
        order=[candidate.name for candidate in choice.candidates if candidate.name],
        outcome=choice.verdict,
        chosen=choice.subject.name if choice.subject and choice.verdict == "placed" else None,
        reason=_reason(answer, summary),
        placement={allocation.instance.name: allocation.nodes for allocation in answer.allocations if answer.success},
        warnings=[warning for warning in warnings_of(answer) if warning != summary],
        sets=list(_verdicts(answer.after.cluster, review.asked, choice)),
        all_set=_entry(pool_of(group_nodes, choice.job.groups)),
        hosts=list(map(_entry, host_sets(group_nodes, choice.job.groups))),
    )


def _verdicts(cluster: Cluster, asked: SetRequest, choice: SetChoice) -> Iterator[SetEntry]:
    empty, is_reached = when_empty(asked), True
    for candidate, share in zip(choice.candidates, screened(asked, choice.candidates), strict=True):
        if choice.verdict == "placed" and candidate is choice.subject:
            is_reached = False
            yield _entry(candidate, "chosen")
        else:
            yield _try_set(cluster, asked if is_reached and share >= 1 else without_n1(asked), empty, candidate)


def _try_set(cluster: Cluster, asked: SetRequest, empty: SetRequest, candidate: PlacementSet) -> SetEntry:
    now = attempt_in(asked, candidate)
    if now.fits:
        return _entry(candidate, "has room")
    at_best = attempt_in(empty, candidate)
    failed, when = (now, "now") if at_best.fits else (at_best, "even when empty")
    refusal, share = refusal_in(candidate, failed), f"{len(failed.batch.placed)} of {len(asked.requests)}"
    reason = f"takes {share} {when}; for {refusal.instance.name}, {why_refused(cluster, refusal)}"
    return _entry(candidate, "busy" if at_best.fits else "unfit", reason)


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
