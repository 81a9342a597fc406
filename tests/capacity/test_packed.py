"""Packed counts, the least purchase, and countable resources."""

import csv
import json
from functools import partial

import pytest

import htools
from htools.allocator.answer import allocator_for
from htools.capacity import purchase
from htools.capacity.results import survival_of
from htools.capacity.scenario import lose_nodes
from htools.model.options import Options
from tests.support.clusters import cluster, node, vm
from tests.support.commands import ROOT, run

THREE = htools.new_cluster(3, memory="64g", disk="4t", cpus=64)
SMALL, LARGE = htools.size(memory="4g", disk="10g"), htools.size(memory="24g", disk="10g")
WITH_GPUS = htools.add_nodes(htools.new_cluster(6, memory="128g", disk="2t", cpus=32), 3, resources={"gpu": 4})


def capacity(*words):
    return run("htools", "capacity", "examples/datacenter.data", *words)


def test_the_command_gives_a_packed_count_beside_the_greedy_one():
    sizes = "--size=name=web,memory=8g,vcpus=2,disk=50g,weight=4", "--size=name=db,memory=32g,vcpus=8,disk=300g"
    report = json.loads(capacity(*sizes, "--pack", "--json").stdout)
    assert (report["one_by_one"], report["count"], report["bound"]) == (64, 76, 76)
    assert sum(each["size"] == "db" and len(each["nodes"]) == 2 for each in report["placement"]) == 15
    assert sum(each["count"] for each in report["groups"]) == len(report["placement"]) == 76


def test_a_packing_keeps_the_group_n_plus_1():
    site = htools.new_cluster(4, memory="56g", disk="1t", cpus=32)
    mix = {htools.size(memory=f"{gib}g", disk="10g", template="plain"): 1 for gib in (8, 16)}
    packed = htools.capacity(site, mix, pack=True)
    assert packed.one_by_one < packed.count == packed.bound < htools.capacity(site, mix, check_n1=False).count
    assert {row["name"] for row in packed.placement()} == set(packed.cluster.instances)


def test_the_order_of_a_mix_does_not_matter():
    site = htools.add_nodes(THREE, 3, memory="32g")
    one, other = htools.capacity(site, {SMALL: 6, LARGE: 1}), htools.capacity(site, {LARGE: 1, SMALL: 6})
    assert one.cluster == other.cluster


def test_a_purchase_is_the_least_though_more_nodes_may_hold_fewer():
    mix = {SMALL: 6, LARGE: 1}
    counts = [htools.capacity(htools.add_nodes(THREE, added, memory="32g"), mix).count for added in range(10)]
    assert counts != sorted(counts)
    for need in sorted(set(counts)):
        bought = htools.nodes_to_buy(THREE, mix, need, memory="32g")
        assert (bought.nodes, bought.at_least) == (next(at for at, n in enumerate(counts) if n >= need), None)


def test_a_purchase_says_when_it_did_not_try_every_smaller_number(monkeypatch):
    mix = {SMALL: 6, LARGE: 1}
    least = htools.nodes_to_buy(THREE, mix, 26, memory="32g").nodes
    monkeypatch.setattr(purchase, "MAX_TO_MAKE_SURE", 0)
    bought = htools.nodes_to_buy(THREE, mix, 26, memory="32g")
    assert bought.rows()[0]["at_least"] <= least <= bought.nodes


def test_survival_warns_if_only_a_packing_restarts_so_many():
    running = [vm(f"vm{at}", gib, template="rbd", on=["dead"]) for at, gib in enumerate((16, 16, 16, 24, 24, 50))]
    site = cluster([node("dead", 192), node("a", 52), node("b", 52)], running)
    survival = survival_of(
        lose_nodes(partial(allocator_for, options=Options(check_n1=False)), site, frozenset({"dead"}))
    )
    assert (survival.lost, len(survival.restarted)) == (("vm5",), 5)
    assert "an evacuation by hail would leave" in survival.warnings[0]


@pytest.mark.parametrize(
    ("memory", "check_n1", "count", "limit", "left"),
    [("8g", False, 6, "gpu", 0), ("8g", True, 4, "gpu", 4), ("64g", False, 3, "memory", 6)],
)
def test_a_countable_resource_limits_a_count(memory, check_n1, count, limit, left):
    size = htools.size(memory=memory, disk="10g", template="rbd", resources={"gpu": 2})
    room = htools.capacity(WITH_GPUS, size, check_n1=check_n1)
    assert (room.count, room.limit, room.unusable["gpu"]) == (count, limit, left)
    assert sum(row["gpu"] for row in room.node_rows()) == 12


def test_a_purchase_is_of_nodes_that_have_the_resource():
    size = htools.size(memory="8g", disk="10g", template="rbd", resources={"gpu": 2})
    bought = htools.nodes_to_buy(WITH_GPUS, size, 12)
    assert (bought.nodes, bought.hardware) == (4, "128 GiB / 32 CPUs / 2048 GiB / 4 gpu in group default")
    assert htools.nodes_to_buy(WITH_GPUS, size, 12, resources={"gpu": 8}).nodes == 3


def test_scenarios_with_and_without_a_resource_share_their_columns(tmp_path):
    words = "--size=memory=8g,disk=50g,gpu=2", "--node=gpu=8", "--add-nodes=3"
    rows = list(csv.DictReader(capacity(*words, "--csv").stdout.splitlines()))
    assert [(row["total_count"], row["unusable_gpu"]) for row in rows] == [("0", ""), ("0", ""), ("8", "8"), ("8", "0")]
    assert "gpu left" in capacity(*words, "--pack", "--html", tmp_path / "page.html").stdout
    assert "gpu left" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("words", [",gpu=2", ",cpu=2", " --need=1 --node=cores=8"])
def test_a_key_that_is_no_resource_is_an_error(words):
    done = capacity(*f"--size=memory=8g,disk=50g{words}".split())
    assert (done.returncode, "unknown key" in done.stderr) == (1, True)


def test_explain_takes_no_misspelt_key_for_a_resource():
    done = run("htools", "explain", ROOT / "examples/datacenter.data", "--size=memory=8g,disk=50g,gpu=2")
    assert (done.returncode, "there are no resources" in done.stderr) == (1, True)


@pytest.mark.parametrize("resources", [{"memory": 1}, {"a:b": 1}, {"gpu": -1}, {"gpu": 1.5}, {2: 1}, ["gpu"]])
def test_bad_resources_are_refused(resources):
    with pytest.raises(htools.InputError):
        htools.size(memory="8g", disk="10g", resources=resources)
