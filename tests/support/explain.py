"""Explaining a request on a hand-built cluster."""

import msgspec

from htools.allocator.answer import allocator_for
from htools.allocator.hooks import NO_HOOKS
from htools.explain.explanation import explain
from htools.explain.report.document import explanation_json
from htools.explain.report.text import explanation_text
from htools.model.options import Options
from tests.support.clusters import node


def nodes(count, prefix="n", **fields):
    return [node(f"{prefix}{number}", **fields) for number in range(1, count + 1)]


def explained(cluster, request, hooks=NO_HOOKS, instance=None, node=None, **options):
    return explain(allocator_for(cluster, Options(**options), hooks), request, instance, node).unwrap()


def as_json(*arguments, **more):
    return msgspec.json.decode(msgspec.json.encode(explanation_json(explained(*arguments, **more))))


def as_text(*arguments, **more):
    """On one line, so that a test does not depend on where lines wrap."""
    return " ".join(explanation_text(explained(*arguments, **more)).split())
