"""From a request to its answer, with the reasons for one of its instances in full."""

from collections.abc import Collection, Sequence
from itertools import takewhile

from msgspec import Struct
from returns.result import Result, Success

from htools.allocator.answer import Allocator, Answer, answer
from htools.explain.changes import Scenario
from htools.explain.choices import Choice, NodeReport, choice_in, report_on
from htools.explain.remedies import Remedy, remedies_for
from htools.explain.replay import InstanceResult, decisions_of, is_immovable, names_in, results_of, state_after
from htools.model.cluster import Cluster, Group, in_order
from htools.model.names import full_name
from htools.model.outcomes import Denied
from htools.model.requests import Request
from htools.model.values import BadInput


class Detail(Struct, frozen=True):
    """All about one instance."""

    result: InstanceResult
    choices: tuple[Choice, ...]
    remedies: tuple[Remedy, ...]
    node: NodeReport | None


class Explanation(Struct, frozen=True):
    """`cluster` is as it was before the request. There is no `detail` if the request names no instance."""

    cluster: Cluster
    answer: Answer
    results: tuple[InstanceResult, ...]
    detail: Detail | None


def explain(
    allocator: Allocator, request: Request, instance: str | None = None, node: str | None = None
) -> Result[Explanation, BadInput]:
    """Answer a request and explain it: in full for `instance`, or the first that was left out, or else the first."""
    return Result.do(
        _explanation(allocator, request, instance_name, node_name)
        for instance_name in _meant(instance, names_in(request), "the request", "instance")
        for node_name in _meant(node, allocator.state.cluster.nodes, "the cluster", "node")
    )


def _meant(name: str | None, known: Collection[str], owner: str, kind: str) -> Result[str | None, BadInput]:
    return Success(None) if name is None else full_name(kind, name, known, owner)


def _explanation(allocator: Allocator, request: Request, instance: str | None, node: str | None) -> Explanation:
    answered = answer(allocator, request)
    results = results_of(answered)
    subject = min(
        (result for result in results if instance in (None, result.instance.name)), key=_priority, default=None
    )
    detail = _detail(Scenario(allocator, request), results, subject, node) if subject else None
    return Explanation(allocator.state.cluster, answered, tuple(results), detail)


def _priority(result: InstanceResult) -> tuple[bool, bool, bool]:
    outcome = result.outcome
    is_blamed = (
        isinstance(outcome, Denied)
        and outcome.group_results is not None
        and outcome.group_results.instance.name == result.instance.name
    )
    return bool(result.nodes), is_immovable(outcome), not is_blamed


def _detail(scenario: Scenario, results: Sequence[InstanceResult], subject: InstanceResult, node: str | None) -> Detail:
    allocator, cluster = scenario.allocator, scenario.allocator.state.cluster
    state = state_after(allocator.state, takewhile(lambda result: result is not subject, results))
    choices = tuple(map(choice_in, decisions_of(allocator, scenario.request, state, subject)))
    remedies = []
    if not subject.nodes and not is_immovable(subject.outcome):
        groups = in_order(cluster.groups) if isinstance(subject.outcome, Denied) else _groups_tried(choices)
        remedies = remedies_for(scenario, results, subject.instance, groups)
    return Detail(subject, choices, tuple(remedies), None if node is None else report_on(cluster.nodes[node], choices))


def _groups_tried(choices: Sequence[Choice]) -> list[Group]:
    return [report.funnel.group for choice in choices[-1:] for report in choice.groups]
