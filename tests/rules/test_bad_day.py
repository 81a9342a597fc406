"""A dead node, and tags or ratios that would otherwise pass in silence."""

import pytest

from htools.allocator.answer import allocator_for, answer
from htools.allocator.report.reasons import warnings_of
from htools.model.options import Options
from htools.model.requests import Allocate, Evacuate
from tests.support.clusters import cluster, node, vm
from tests.support.findings import found

ONE_A_NODE = ["htools:clonemax:db:node:1"]


def evacuation_of(tags, **condition):
    replicas = [vm(f"db{at}", template="rbd", on=[f"n{at}"], tags=("htools:clone:db", *tags)) for at in (1, 2)]
    site = cluster([node("n1", tags=("disk:ssd",), **condition), node("n2")], replicas, tags=ONE_A_NODE)
    return answer(allocator_for(site, Options()), Evacuate(("db1",), "primary-only"))


def test_a_replica_limit_yields_off_a_dead_node_with_a_warning():
    answered = evacuation_of((), offline=True)
    assert [move.nodes for move in answered.outcome.moved] == [("n2",)]
    assert "htools:clonemax:db:node:1 allows no more in n2 beside db2" in warnings_of(answered)[0]


@pytest.mark.parametrize(
    ("tags", "condition"), [((), {"drained": True}), ((), {}), (("htools:require:disk:ssd",), {"offline": True})]
)
def test_it_holds_off_a_live_node_and_a_requirement_always_does(tags, condition):
    assert not evacuation_of(tags, **condition).outcome.moved


@pytest.mark.parametrize(
    ("on_node", "on_instance", "said"),
    [
        (
            "Rack:b",
            "",
            "n1 is not read by htools:nlocation:rack, since letter case counts: write rack:b",
        ),
        ("", "Service:web", "write service:web"),
        ("", "htools:reqire:disk:ssd", "means nothing; the nearest of the"),
        ("", "HTOOLS:clone:db", "begin it with htools:"),
        ("htools:iextags:service", "", "is misplaced: it belongs on the cluster"),
    ],
)
def test_a_tag_without_effect_is_listed_and_warned_of(on_node, on_instance, said):
    hosts, keys = [node("n1", tags=(on_node,)), node("n2")], ["htools:nlocation:rack", "htools:iextags:service"]
    ((kind, text),) = found(cluster(hosts, [vm("old", on=["n1", "n2"], tags=(on_instance,))], tags=keys))
    assert kind == "tag"
    assert said in text
    answered = answer(allocator_for(cluster(hosts, tags=keys), Options()), Allocate(vm("new", tags=(on_instance,)), 2))
    assert said in warnings_of(answered)[0]


def test_ganetis_own_tags_and_unrelated_ones_are_no_findings():
    hosts = [node("n1", tags=("Owner:ann", "htools:standby:auto", "rack:a")), node("n2", tags=("htools",))]
    assert found(cluster(hosts, tags=["htools:nlocation:rack", "htools:migration:hv"])) == []


def test_nodes_over_a_ratio_are_listed():
    hosts = [node("n1", cpus=4), node("n2", total_spindles=1), node("n3")]
    guests = [vm("a", template="rbd", vcpus=24, on=["n1"]), vm("b", on=["n3", "n2"], spindle_use=48)]
    assert sorted(text for kind, text in found(cluster(hosts, guests)) if kind == "overcommit") == [
        "n1 has 16 vCPUs left under the policy's vCPU ratio when empty, but its instances take 24",
        "n2 has 32 units of spindle use left under the policy's spindle ratio when empty, but its instances take 48",
    ]
