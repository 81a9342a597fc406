"""From a request to its answer, with the reasons for one of its instances in full."""

from collections.abc import Collection, Sequence
from itertools import takewhile

from msgspec import Struct
from returns.result import Result, Success

from htools.allocator.answer import Allocator, Answer, answer
from htools.explain.changes import Scenario
from htools.explain.choices import Choice, choice_in
from htools.explain.remedies import Remedy, remedies_for
from htools.explain.replay import decisions_of
from htools.explain.standing import NodeReport, report_on
from htools.explain.turns import Turn, is_pinned_by_storage, names_in, state_after, turns_of
from htools.model.cluster import Cluster, Group, in_order
from htools.model.names import full_name
from htools.model.outcomes import Denied
from htools.model.requests import Request
from htools.model.values import BadInput


class Detail(Struct, frozen=True):
    """All about one instance."""

    turn: Turn
    choices: tuple[Choice, ...]
    remedies: tuple[Remedy, ...]
    node: NodeReport | None


class Explanation(Struct, frozen=True):
    """`cluster` is as it was before the request. There is no `detail` if the request names no instance."""

    cluster: Cluster
    answer: Answer
    turns: tuple[Turn, ...]
    detail: Detail | None


def explain(
    allocator: Allocator, request: Request, instance: str | None = None, node: str | None = None
) -> Result[Explanation, BadInput]:
    """Unless `instance` names one, the detail is about the first that was left out, or else the first of all."""
    return Result.do(
        _explanation(allocator, request, instance_name, node_name)
        for instance_name in _meant(instance, names_in(request), "the request", "instance")
        for node_name in _meant(node, allocator.state.cluster.nodes, "the cluster", "node")
    )


def _meant(name: str | None, known: Collection[str], owner: str, kind: str) -> Result[str | None, BadInput]:
    return Success(None) if name is None else full_name(kind, name, known, owner)


def _explanation(allocator: Allocator, request: Request, instance: str | None, node: str | None) -> Explanation:
    answered = answer(allocator, request)
    turns = turns_of(answered)
    subject = min((turn for turn in turns if instance in (None, turn.instance.name)), key=_urgency, default=None)
    detail = _detail(Scenario(allocator, request), turns, subject, node) if subject else None
    return Explanation(allocator.state.cluster, answered, tuple(turns), detail)


def _urgency(turn: Turn) -> tuple[bool, bool, bool]:
    fate = turn.fate
    is_blamed = (
        isinstance(fate, Denied)
        and fate.group_results is not None
        and fate.group_results.instance.name == turn.instance.name
    )
    return bool(turn.nodes), is_pinned_by_storage(fate), not is_blamed


def _detail(scenario: Scenario, turns: Sequence[Turn], subject: Turn, node: str | None) -> Detail:
    allocator, cluster = scenario.allocator, scenario.allocator.state.cluster
    state = state_after(allocator.state, takewhile(lambda turn: turn is not subject, turns))
    choices = tuple(map(choice_in, decisions_of(allocator, scenario.request, state, subject)))
    remedies = []
    if not subject.nodes and not is_pinned_by_storage(subject.fate):
        groups = in_order(cluster.groups) if isinstance(subject.fate, Denied) else _groups_tried(choices)
        remedies = remedies_for(scenario, turns, subject.instance, groups)
    return Detail(subject, choices, tuple(remedies), None if node is None else report_on(cluster.nodes[node], choices))


def _groups_tried(choices: Sequence[Choice]) -> list[Group]:
    return [report.funnel.group for choice in choices[-1:] for report in choice.groups]
