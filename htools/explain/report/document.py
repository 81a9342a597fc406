"""An explanation as JSON. Unlike the text, it leaves nothing out."""

from typing import TypeAlias

from htools.allocator.report.phrases import has_amounts, reason_text
from htools.allocator.report.reasons import warnings_of
from htools.explain.choices import Choice, Contender, Cut, Funnel, GroupReport, NodeReport, Side
from htools.explain.explanation import Detail, Explanation
from htools.explain.remedies import Remedy
from htools.explain.report.words import (
    REQUEST_TYPES,
    cut_lines,
    margin_text,
    n1_lines,
    remedy_text,
    role_texts,
    rule_of,
    why_left_out,
    why_not_in_question,
)
from htools.ganeti.iallocator.reply import reply_to
from htools.model.cluster import Cluster
from htools.model.instance import Instance
from htools.model.outcomes import Placement

Json: TypeAlias = dict[str, object]


def explanation_json(explanation: Explanation) -> Json:
    answered, cluster = explanation.answer, explanation.cluster
    return {
        "type": REQUEST_TYPES[type(answered.request)],
        "success": answered.success,
        "reply": reply_to(answered),
        "note": answered.note or None,
        "warnings": warnings_of(answered),
        "instances": [
            {"name": result.instance.name, "nodes": result.nodes, "reason": why_left_out(cluster, result)}
            for result in explanation.results
        ],
        "detail": _detail(explanation, explanation.detail) if explanation.detail else None,
    }


def _detail(explanation: Explanation, detail: Detail) -> Json:
    instance = detail.result.instance
    return {
        "instance": instance.name,
        "choices": [_choice(explanation.cluster, instance, choice) for choice in detail.choices],
        "remedies": list(map(_remedy, detail.remedies)),
        "node": _node(explanation, detail, detail.node) if detail.node else None,
    }


def _choice(cluster: Cluster, instance: Instance, choice: Choice) -> Json:
    return {
        "purpose": choice.decision.purpose,
        "groups": [_group(cluster, instance, report, choice.winner) for report in choice.groups],
        "terms_before": choice.terms_before,
        "contenders": [_contender(contender, choice.winner) for contender in choice.contenders],
    }


def _group(cluster: Cluster, instance: Instance, report: GroupReport, winner: Placement | None) -> Json:
    funnel = report.funnel
    return {
        "name": funnel.group.name,
        "alloc_policy": funnel.group.alloc_policy,
        "nodes": funnel.node_count,
        "funnel": {side.role: _side(cluster, instance, side) for side in funnel.sides},
        "candidates": funnel.candidates,
        "n+1": _n1(cluster, instance, funnel),
        "best": _contender(report.best, winner) if report.best else None,
    }


def _side(cluster: Cluster, instance: Instance, side: Side) -> Json:
    return {
        "removed": [_cut(cluster, instance, cut) for cut in side.cuts],
        "left": side.left,
        "avoided": [
            {"nodes": sorted(restriction.nodes), "reason": reason_text(restriction.reason)}
            for restriction in side.avoided
        ],
    }


def _cut(cluster: Cluster, instance: Instance, cut: Cut) -> Json:
    entry: Json = {"rule": rule_of(cut), "nodes": cut.nodes, "lines": cut_lines(cluster, instance, cut)}
    if cut.refusals and has_amounts(cut.refusals[0]):
        rooms = [refusal.free for refusal in cut.refusals]
        entry |= {"need": cut.refusals[0].need, "room": rooms, "planned": cut.refusals[0].planned}
    return entry


def _n1(cluster: Cluster, instance: Instance, funnel: Funnel) -> Json | None:
    if funnel.n1_miss is None:
        return None
    return {
        "ruled_out": funnel.n1_miss.count,
        "failed_node": funnel.n1_miss.nearest.source,
        "left_over": funnel.n1_miss.nearest.instance,
        "broken_already": funnel.n1_broken_already,
        "lines": n1_lines(cluster, instance, funnel, funnel.n1_miss.nearest),
    }


def _contender(contender: Contender, winner: Placement | None) -> Json:
    return {
        "group": contender.placement.group.name,
        "nodes": contender.placement.nodes,
        "score": contender.placement.score,
        "terms": contender.terms,
        "margin": contender.margin,
        "text": margin_text(contender, winner),
    }


def _remedy(remedy: Remedy) -> Json:
    return {"text": remedy_text(remedy), "changes": remedy.changes, "nodes": remedy.nodes, "left_out": remedy.left_out}


def _node(explanation: Explanation, detail: Detail, report: NodeReport) -> Json:
    cluster, instance = explanation.cluster, detail.result.instance
    roles = {
        in_role.role: {
            "rules": [*dict.fromkeys(map(rule_of, in_role.cuts)), *(["n+1"] if in_role.n1_refusal else [])],
            "reasons": role_texts(cluster, instance, report, in_role),
            "best": _contender(in_role.best, report.choice.winner) if in_role.best and report.choice else None,
        }
        for in_role in report.roles
    }
    aside = None if report.choice else why_not_in_question(explanation.answer.request, detail.result, report.node)
    return {"name": report.node.name, "not_in_question": aside, "roles": roles}
