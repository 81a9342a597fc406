"""What must hold of every explanation, whatever the request."""

import msgspec
from pytest import approx

from htools.allocator.answer import answer
from htools.explain.changes import Scenario, with_changes
from htools.explain.choices import report_on
from htools.explain.explanation import explain
from htools.explain.replay import left_out, results_of
from htools.explain.report.document import explanation_json
from htools.explain.report.text import explanation_text
from htools.ganeti.iallocator.reply import reply_to
from htools.model.outcomes import Allocation, NoFit, Placement


def checked_explanation(allocator, request, node, instance=None):
    explanation = explain(allocator, request, instance, node).unwrap()
    assert explanation_text(explanation)
    document = msgspec.json.decode(msgspec.json.encode(explanation_json(explanation)))
    assert document["reply"] == msgspec.json.decode(msgspec.json.encode(reply_to(answer(allocator, request))))
    if detail := explanation.detail:
        for choice in detail.choices:
            assert_funnels_agree_with_the_allocator(choice)
            assert_the_winner_leads(choice)
        assert_the_last_choice_is_the_answer(detail)
        assert_each_node_stands_as_the_funnel_says(explanation.cluster, detail)
        assert_remedies_work(Scenario(allocator, request), detail)
    return explanation


def assert_funnels_agree_with_the_allocator(choice):
    reports = {report.funnel.group.name: report for report in choice.groups}
    assert len(reports) == len(choice.decision.replays)
    for replay in choice.decision.replays:
        report = reports[replay.group.name]
        funnel, result = report.funnel, replay.result
        for side in funnel.sides:
            accounted = [*side.left, *(name for cut in side.cuts for name in cut.nodes)]
            assert len(accounted) == len(set(accounted)) == funnel.node_count
            assert side.left or not funnel.candidates
        if len(funnel.sides) == 1 and funnel.candidates:
            assert funnel.candidates == len(funnel.sides[0].left)
        ruled_out = funnel.n1_miss.count if funnel.n1_miss else 0
        if isinstance(result, Placement):
            assert funnel.candidates == result.successes + ruled_out
            assert report.best.placement.nodes == result.nodes
        elif isinstance(result, NoFit):
            assert (funnel.candidates, report.best) == (ruled_out, None)


def assert_the_winner_leads(choice):
    assert [each.margin == "won" for each in choice.contenders] == [at == 0 for at in range(len(choice.contenders))]
    for each in choice.contenders:
        if isinstance(each.placement.score, float):
            assert sum(each.terms.values()) == approx(each.placement.score, abs=1e-6)
        assert_no_better(each, choice.winner)


def assert_no_better(contender, winner):
    if contender.margin == "score" and isinstance(winner.score, float):
        assert contender.placement.score > winner.score


def assert_the_last_choice_is_the_answer(detail):
    result, winner = detail.result, detail.choices[-1].winner if detail.choices else None
    assert (winner.nodes if winner else ()) == result.nodes
    if isinstance(result.outcome, Allocation):
        assert winner.score == approx(result.outcome.placement.score)
    if detail.choices and not result.nodes and detail.choices[-1].decision.purpose == "move":
        assert not detail.choices[-1].groups[0].funnel.candidates


def assert_each_node_stands_as_the_funnel_says(cluster, detail):
    for node in cluster.nodes.values():
        report = report_on(node, detail.choices)
        if report.choice is None:
            continue
        (group,) = [each for each in report.choice.groups if each.funnel.group.name == node.group]
        for side, in_role in zip(group.funnel.sides, report.roles, strict=True):
            assert bool(in_role.cuts) == (node.name not in side.left)
            chosen = dict(zip(("primary", "secondary"), report.choice.decision.chosen, strict=False)).get(side.role)
            assert (in_role.best is not None and in_role.best.margin == "won") == (chosen == node.name)
            if in_role.best:
                assert group.best
                assert_no_better(in_role.best, report.choice.winner)


def assert_remedies_work(scenario, detail):
    assert not (detail.result.nodes and detail.remedies)
    for remedy in detail.remedies:
        changed = with_changes(scenario, remedy.changes)
        answered = answer(changed.allocator, changed.request)
        results = results_of(answered)
        assert {result.instance.name: result.nodes for result in results}[detail.result.instance.name] == remedy.nodes
        assert left_out(results) == remedy.left_out
        assert remedy.nodes or answered.success
