"""Batches that fit only in a clever order, and what a refusal says."""

import json
import subprocess
import sys

import pytest

from htools.allocator.answer import allocator_for, answer
from htools.allocator.hooks import NO_HOOKS, Hooks
from htools.ganeti.iallocator.reply import reply_to
from htools.model.options import Options
from htools.model.requests import Allocate, MultiAllocate
from htools.model.restriction import Restriction
from htools.model.rule import Rule
from tests.support.clusters import cluster, group, node, vm
from tests.support.commands import run
from tests.support.messages import instance_entry, message

TWO = cluster([node("a", 52), node("b", 52)])
TIGHT = (16, 16, 16, 24, 24)


def batch(sizes=TIGHT, template="rbd", **fields):
    instances = (vm(f"new{at}", gib, template=template, **fields) for at, gib in enumerate(sizes))
    return MultiAllocate(tuple(Allocate(each, each.node_count) for each in instances))


def asked(site, request, hooks=NO_HOOKS, **options):
    return answer(allocator_for(site, Options(**{"check_n1": False} | options), hooks), request)


def loads(answered):
    """The GiB of each new primary, by node."""
    found = {}
    for each in answered.outcome.placed:
        found.setdefault(each.nodes[0], []).append(each.instance.memory_mib // 1024)
    return found


def sent(sizes):
    entries = [
        instance_entry(each.instance) | {"name": each.instance.name, "required_nodes": 1}
        for each in batch(sizes).allocations
    ]
    return json.dumps(message(TWO) | {"request": {"type": "multi-allocate", "instances": entries}})


def test_hail_places_a_tight_batch_the_same_each_time_and_the_solver_prints_nothing():
    first, second = (
        run("hail", "-", "--no-capacity-checks", stdin=sent(TIGHT), env={"PYTHONHASHSEED": seed}) for seed in "12"
    )
    assert (first.stdout, first.stderr) == (second.stdout, "")
    homes = [nodes for _, nodes in json.loads(first.stdout)["result"][0]]
    assert homes[0] == homes[1] == homes[2] != homes[3] == homes[4]


def test_explain_says_that_a_packing_chose():
    assert "An exact packing chose" in run("htools", "explain", "-", "--no-capacity-checks", stdin=sent(TIGHT)).stdout


@pytest.mark.parametrize(
    ("sizes", "is_loaded"), [((16, 16), False), ((40, 40, 40), False), (TIGHT, False), ((30, 30, 22), True)]
)
def test_the_solver_is_loaded_only_for_a_proof(sizes, is_loaded):
    code = (
        "import sys; from tests.packing.test_batches import *; "
        f"asked(TWO, batch({sizes})); print('highspy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == f"{is_loaded}\n"


@pytest.mark.parametrize(("sizes", "check_n1"), [((40, 40, 40), False), ((30, 30, 22), False), (TIGHT, True)])
def test_a_refusal_says_that_no_placement_exists(sizes, check_n1):
    reply = reply_to(asked(TWO, batch(sizes), check_n1=check_n1))
    assert not reply.success
    assert "; no placement exists for the whole batch; Group a" in reply.info


def test_a_search_that_runs_out_proves_nothing(monkeypatch):
    monkeypatch.setattr("htools.packing.model.MAX_PLACES", 0)
    reply = reply_to(asked(TWO, batch((30, 30, 22)), search_steps=1))
    assert not reply.success
    assert "none was found in time" in reply.info


def test_a_partial_batch_gets_as_many_as_fit():
    answered = asked(TWO, batch((50, *TIGHT)), partial=True)
    assert [each.instance.name for each in answered.outcome.refused] == ["new0"]
    assert answered.outcome.verdict == "impossible"


def test_exclusion_tags_and_replica_limits_are_part_of_the_proof():
    for site_tag, tag in ("htools:iextags:service", "service:db"), ("htools:clonemax:db:node:2", "htools:clone:db"):
        site = cluster([node("a", 200), node("b", 200)], tags=[site_tag])
        assert asked(site, batch(tags=(tag,))).outcome.verdict == "impossible"


def test_a_countable_resource_is_packed_like_any_other():
    site = cluster([node(name, tags=("htools:has:gpu:6",)) for name in "ab"])
    instances = [vm(f"new{at}", template="rbd", tags=(f"htools:uses:gpu:{n}",)) for at, n in enumerate((2, 2, 2, 3, 3))]
    answered = asked(site, MultiAllocate(tuple(Allocate(each, 1) for each in instances)))
    assert sorted(map(len, loads(answered).values())) == [2, 3]


def test_a_rule_that_the_model_does_not_know_still_binds():
    def two_on_a(tag_index, _):
        if sum(each.nodes == ("a",) for each in tag_index.cluster.instances.values()) >= 2:
            yield Restriction(frozenset("a"), "full")

    for site in TWO, cluster([node("b", 52), node("a", 52)]):
        answered = asked(site, batch(), Hooks(rules=(Rule("two", two_on_a),)))
        assert loads(answered) == {"a": [24, 24], "b": [16, 16, 16]}


def test_an_unallocable_group_is_not_packed():
    groups = [group("a"), group("b", alloc_policy="unallocable")]
    site = cluster([node("a", 52), node("b", 52, group="b")], groups=groups)
    assert asked(site, batch()).outcome.verdict == "impossible"


def test_a_batch_is_packed_into_one_placement_set():
    nodes = [node(name, 52, tags=(f"rack:{rack}",)) for name, rack in ("a1", "b1", "c2")]
    answered = asked(cluster(nodes, tags=["htools:pset-nospan"]), batch(tags=("htools:pset:rack",)))
    assert (answered.success, sorted(loads(answered))) == (True, ["a", "b"])


def test_many_nodes_are_each_filled_to_the_brim():
    answered = asked(cluster([node(f"n{at}", 52) for at in range(12)]), batch(TIGHT * 6))
    assert answered.outcome.packed
    assert list(map(sum, loads(answered).values())) == [48] * 12
