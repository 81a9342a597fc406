"""An answer as the reply that Ganeti's master expects, with Ganeti's own wording, which scripts parse."""

from msgspec import Struct
from returns.pipeline import is_successful

from htools.allocator.answer import Answer
from htools.allocator.report.reasons import VERDICTS, warnings_of, why_denied, why_refused, why_stuck
from htools.model.cluster import Cluster
from htools.model.instance import Instance
from htools.model.names import listing
from htools.model.outcomes import (
    Allocation,
    Batch,
    Denied,
    GroupResult,
    GroupResults,
    Moves,
    NoFit,
    Placement,
    Step,
    Stuck,
)
from htools.model.refusals import FailStats, fail_mode, failure_counts
from htools.model.requests import AllocateSecondary, MultiAllocate, Relocate

MAX_LEFT_OUT = 50


class Reply(Struct, frozen=True):
    success: bool
    info: str
    result: object


def reply_to(answer: Answer) -> Reply:
    text, result = _wording_and_result(answer)
    info = f"Request {'successful' if answer.success else 'failed'}: {_with_notes(answer, text)}"
    return Reply(answer.success, as_ascii(info), result if answer.success else [])


def reply_text(answer: Answer) -> str:
    """Give the reply's `info`, without its verdict."""
    return _with_notes(answer, _wording_and_result(answer)[0])


def _with_notes(answer: Answer, text: str) -> str:
    parts = [text, *filter(None, [answer.note]), *(f"Warning: {warning}" for warning in warnings_of(answer))]
    return "; ".join(parts)


def as_ascii(text: str) -> str:
    """Escape what is not ASCII, which crashes Ganeti's client."""
    return text.encode("ascii", "backslashreplace").decode()


def _wording_and_result(answer: Answer) -> tuple[str, object]:
    cluster, request = answer.after.cluster, answer.request
    match outcome := answer.outcome:
        case Denied():
            return why_denied(cluster, outcome), []
        case GroupResults() if isinstance(request, AllocateSecondary):
            return f"{why_refused(cluster, outcome)}; {describe_solution(outcome.no_fits[0])}", []
        case GroupResults():
            return _refusal(cluster, outcome), []
        case Allocation() if isinstance(request, AllocateSecondary):
            return describe_solution(outcome.placement), outcome.placement.nodes[1]
        case Allocation():
            selected = "" if outcome.group_results.named_group else f"Selected group: {outcome.placement.group.name}, "
            return selected + describe_groups(outcome.group_results), list(outcome.placement.nodes)
        case Batch():
            return _batch_text(answer, outcome), _batch_result(answer, outcome)
        case Moves() if isinstance(request, Relocate):
            if outcome.stuck:
                return f"{request.instance} cannot move: {_stuck_reason(cluster, outcome.stuck[0])}", []
            return "success", [outcome.moved[0].steps[0].node]
        case Moves():
            counts = f"{len(outcome.stuck)} instances failed to move and {len(outcome.moved)} were moved successfully"
            return counts, _moves_result(cluster, outcome)


def _refusal(cluster: Cluster, group_results: GroupResults, verdict: str = "") -> str:
    return "; ".join(filter(None, [why_refused(cluster, group_results), verdict, describe_groups(group_results)]))


def _batch_text(answer: Answer, batch: Batch) -> str:
    counts = f"{len(batch.refused)} instances failed to allocate and {len(batch.placed)} were allocated successfully"
    if not batch.refused:
        return counts
    first, cluster, verdict = batch.refused[0], answer.after.cluster, VERDICTS[batch.verdict]
    names = listing((group_results.instance.name for group_results in batch.refused), MAX_LEFT_OUT)
    total = len(batch.refused) + len(batch.placed)
    left_out = f"{names} ({len(batch.refused)} of {total}) did not fit. For {first.instance.name}, "
    if answer.success:
        return "; ".join(filter(None, [counts, f"Warning: {left_out}{why_refused(cluster, first)}", verdict]))
    return left_out + _refusal(cluster, first, verdict)


def _batch_result(answer: Answer, batch: Batch) -> object:
    """List the instances in the order of the request, whichever order placed them."""
    asked = answer.request.allocations if isinstance(answer.request, MultiAllocate) else ()
    names = [allocation.instance.name for allocation in asked]
    nodes = {placed.group_results.instance.name: list(placed.placement.nodes) for placed in batch.placed}
    return [[[name, nodes[name]] for name in names if name in nodes], [name for name in names if name not in nodes]]


def _stuck_reason(cluster: Cluster, stuck: Stuck) -> str:
    return as_ascii(f"{why_stuck(cluster, stuck)}; {describe_stuck(stuck)}")


def _moves_result(cluster: Cluster, moves: Moves) -> object:
    return [
        [[move.instance.name, move.group, list(move.nodes)] for move in moves.moved],
        [[stuck.instance.name, _stuck_reason(cluster, stuck)] for stuck in moves.stuck],
        [[_opcode(move.instance, step) for step in move.steps] for move in moves.moved],
    ]


def _opcode(instance: Instance, step: Step) -> dict[str, object]:
    """Give the opcode as Ganeti's hail does. The master knows whether the instance runs, and else fails it over."""
    from htools.ganeti.commands import opcode  # for start-up: an allocation has no jobs

    if step.action == "replace-secondary":
        return opcode("replace-disks", instance.name, step.node)
    if instance.forthcoming:
        return opcode("failover", instance.name, step.node)
    return opcode("migrate", instance.name, step.node) | {"allow_failover": True, "ignore_hvversions": True}


def tally(fail_stats: tuple[FailStats, ...]) -> str:
    return ", ".join(f"{mode}: {count}" for mode, count in failure_counts(fail_stats).items() if count)


def describe_groups(group_results: GroupResults) -> str:
    """Describe each group's result; those that lack a network come first."""
    results = sorted(group_results.results, key=lambda result: group_results.dedicated or not _lacks_network(result))
    return ", ".join(
        _describe_tried(result.unwrap()) if is_successful(result) else _describe_no_fit(group_results, result.failure())
        for result in results
    )


def describe_solution(placement: Placement | NoFit) -> str:
    if isinstance(placement, NoFit):
        return f"No valid allocation solutions, failure reasons: {tally(placement.fail_stats) or 'unknown reasons'}"
    failures = sum(stats.count for stats in placement.fail_stats)
    return (
        f"score: {show_score(placement)}, successes {placement.successes}, "
        f"failures {failures} ({tally(placement.fail_stats)}) for node(s) {'/'.join(placement.nodes)}"
    )


def show_score(placement: Placement) -> str:
    if not isinstance(placement.score, tuple):
        return f"{placement.score:.8f}"
    *lost, disk_mib = placement.score
    return f"([{','.join(map(str, lost))}],{disk_mib})"


def describe_stuck(stuck: Stuck) -> str:
    template = stuck.instance.template
    if stuck.cause == "immovable":
        return f"Instances of type {template} cannot be relocated"
    if stuck.cause == "no-secondary":
        return f"Instances with disk template '{template}' can't execute change secondary"
    if stuck.group_results:
        return describe_groups(stuck.group_results) or "no groups for evacuation"
    if stuck.refusals:
        return "Can't find any good node: " + "".join(
            f" Node {refusal.node} failed: {fail_mode(refusal)};" for refusal in stuck.refusals
        )
    return f"Can't find any good nodes for relocation: {tally(stuck.fail_stats) or 'no nodes available'}"


def _lacks_network(result: GroupResult) -> bool:
    return not is_successful(result) and result.failure().cause == "network"


def _describe_tried(result: Placement | NoFit) -> str:
    return f"Group {result.group.name} ({result.group.alloc_policy}): {describe_solution(result)}"


def _describe_no_fit(group_results: GroupResults, result: NoFit) -> str:
    group = result.group
    if result.cause == "limits":
        return _describe_tried(result)
    error = "No online nodes" if group_results.node_count == 1 else "Not enough online nodes"
    if result.cause == "network":
        not_connected = (
            f"group {group.name} is not connected to a network required by instance {group_results.instance.name}"
        )
        if not (group_results.named_group or group_results.dedicated):
            return not_connected
        error = f"The {not_connected}"
    return error if group_results.named_group else f"Group {group.name}: error {error}"
