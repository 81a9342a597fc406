"""The public API, as a planner uses it."""

import json
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from datetime import date

import pytest
from returns.pipeline import is_successful

import htools
from htools.model.cluster import Network
from htools.model.values import replace
from tests.support.clusters import ROOMY, cluster, group, node, vm
from tests.support.commands import ROOT
from tests.support.messages import message

WEB = htools.size(memory="8g", disk="10g", name="web")
FOUR = htools.new_cluster(4, memory="68g", disk="1t", cpus=32)


def test_importing_the_package_loads_nothing_else():
    probe = "import htools, sys; print(sorted(name for name in sys.modules if name.startswith(('htools', 'numpy'))))"
    loaded = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=True).stdout
    assert loaded.strip() == "['htools', 'htools.version']"


def test_every_public_name_exists_is_in_the_manual_and_no_other_leaks():
    manual = (ROOT / "docs/library.md").read_text()
    for name in set(htools.__all__) - {"__version__"}:
        assert getattr(htools, name).__doc__
        assert f"`{name}" in manual
    assert dir(htools) == sorted(htools.__all__)
    assert not hasattr(htools, "allocator_for")


def test_load_reads_a_message_as_windows_saves_it(tmp_path):
    original = cluster([node("nöde"), node("b")], [vm("vm", on=("nöde", "b"))])
    path = tmp_path / "cluster.json"
    path.write_text(json.dumps(message(original), indent=1, ensure_ascii=False), "utf-8-sig", newline="\r\n")
    assert htools.load(path).instances == original.instances
    path.write_text("{")
    with pytest.raises(htools.InputError):
        htools.load(path)


def test_allocate_gives_a_new_cluster_or_the_reason():
    placed = htools.allocate(FOUR, WEB, "www").unwrap()
    assert placed.cluster.instances["www"].nodes == placed.nodes == ("node4", "node3")
    assert placed.cluster.instances["www"].disk_mib == 10240 + 128
    assert not FOUR.instances
    refused = htools.allocate(FOUR, htools.size(memory="100g", disk="1g"))
    assert not is_successful(refused)
    assert "100 GiB of memory free" in refused.failure().reason


def test_scoring_each_group_on_its_own_can_choose_another_group():
    lopsided = [vm(f"vm{at}", 8, template="rbd", on=[host]) for at, host in enumerate(("b1", "b1", "b2"))]
    two = cluster([node(name, group=name[0]) for name in ("a1", "a2", "b1", "b2")], lopsided)
    shared = replace(WEB, template="rbd")
    assert htools.allocate(two, shared).unwrap().group == "a"
    evened_out = htools.allocate(two, shared, score="group").unwrap()
    assert (evened_out.nodes, evened_out.score) == (("b2",), pytest.approx(0, abs=1e-6))


def test_the_greedy_count_may_fall_short_of_the_bound():
    capacity = htools.capacity(FOUR, WEB)
    assert (capacity.count, capacity.bound, capacity.limit) == (20, 21, "memory")
    assert capacity.unusable == {"memory_mib": (256 - 160) * 1024, "disk_mib": 4 * 2**20 - 40 * 10368, "vcpus": 492}
    assert htools.capacity(capacity.cluster, WEB).count == 0


@pytest.mark.parametrize(
    ("nodes", "size", "count", "limit"),
    [
        ({"disk": 103424}, {"memory": "1g"}, 9, "disk"),
        ({"cpus": 2}, {"memory": "1g", "vcpus": 4}, 4, "vcpus"),
        ({"spindles": 1}, {"memory": "1g"}, 32, "spindles"),
        ({}, {"memory": "8g", "template": "rbd"}, 7, "memory"),
        ({"disk": "55g"}, {"memory": "1g", "template": "plain"}, 5, "disk"),
        ({"cluster_tags": "htools:iextags:svc"}, {"memory": "1g", "tags": "svc:dns"}, 2, "exclusion"),
        ({}, {"memory": "1g", "tags": "htools:require:ssd"}, 0, "rules"),
    ],
)
def test_the_limit_that_ends_a_count_on_two_nodes(nodes, size, count, limit):
    two = htools.new_cluster(2, **{"memory": "68g", "disk": "1t", "cpus": 32} | nodes)
    capacity = htools.capacity(two, htools.size(disk="10g", **size))
    assert (capacity.count, capacity.bound, capacity.limit) == (count, count, limit)


def test_a_limit_on_replicas_holds_in_a_count():
    limited = htools.new_cluster(4, memory="68g", disk="1t", cpus=32, cluster_tags="htools:clonemax:db:node:1")
    capacity = htools.capacity(limited, htools.size(memory="1g", disk="1g", tags="htools:clone:db"))
    assert (capacity.count, capacity.limit) == (4, "rules")


def test_each_group_has_its_own_count_limit_and_reason():
    nodes = [node(f"{name}{at}", group=name, disk_gib=35 if name == "b" else 999) for name in "abcd" for at in (1, 2)]
    strict = replace(ROOMY, templates=("plain",))
    groups = [group("a"), group("b"), group("c", alloc_policy="unallocable"), group("d", policy=strict)]
    capacity = htools.capacity(cluster(nodes, groups=groups), WEB)
    rows = capacity.rows()
    assert [(row["count"], row["limit"]) for row in rows] == [
        (7, "memory"),
        (3, "disk"),
        (0, "unallocable"),
        (0, "policy"),
    ]
    assert "of disk free" in rows[1]["reason"]
    assert (capacity.bound, capacity.limit) == (10, "memory")
    assert capacity.reason == f"in group a, {rows[0]['reason']}"
    assert htools.capacity(cluster(nodes, groups=groups), replace(WEB, group="c")).by_group == {
        "a": 0,
        "b": 0,
        "c": 7,
        "d": 0,
    }


def test_a_mix_keeps_its_proportions_to_the_end():
    database = htools.size(memory="16g", disk=["20g", "40g"], name="database")
    capacity = htools.capacity(htools.add_nodes(FOUR, 4), {WEB: 0.75, database: 0.25})
    assert 0 <= capacity.by_size["web"] - 3 * capacity.by_size["database"] <= 3 < capacity.by_size["database"]
    assert capacity.reason.startswith("for the next ")
    assert capacity.count <= capacity.bound <= 7 * 64 // 10 + 2


def test_old_damage_is_counted_around_and_named():
    damaged = cluster([node("a"), node("b"), node("c", 0, 0, offline=True)], [vm("orphan", on=("a", "c"))])
    capacity = htools.capacity(damaged, WEB)
    assert capacity.count > 0
    assert ["orphan" in warning for warning in capacity.warnings] == [True]


def test_no_vcpu_ratio_means_no_vcpu_figure():
    unlimited = cluster([node("a"), node("b")], groups=[group("a", policy=replace(ROOMY, vcpu_ratio=-1.0))])
    assert htools.capacity(unlimited, WEB).unusable["vcpus"] is None


def test_added_nodes_are_empty_and_like_the_first_but_for_what_is_given():
    full = htools.capacity(htools.new_cluster(2, memory="68g", disk="1t", cpus=32, tags="hv:new"), WEB).cluster
    grown = htools.add_nodes(htools.add_nodes(full, 1), 2, memory="132g", group="second", tags=())
    twin, large = grown.nodes["node3"], grown.nodes["node5"]
    assert (twin.free_memory_mib, twin.free_disk_mib, twin.tags) == (65536, 2**20, ("hv:new",))
    assert (large.free_memory_mib, large.total_cpus, large.group, large.tags) == (131072, 32, "second", ())
    assert htools.capacity(grown, WEB).by_group["second"] == 15


def test_a_ratio_changes_in_one_group_or_in_all():
    two = htools.add_nodes(FOUR, 2, group="second")
    hungry = htools.size(memory="1g", vcpus=64, disk="1g")
    assert htools.capacity(htools.set_ratios(two, vcpu=2), hungry).by_group == {"default": 4, "second": 2}
    assert htools.capacity(htools.set_ratios(two, vcpu=8, group="second"), hungry).by_group == {
        "default": 8,
        "second": 8,
    }


def racks(*instances):
    return cluster([node(f"n{at}.example.org", tags=(f"rack:{(at + 1) // 2}",)) for at in (1, 2, 3, 4)], instances)


def hosts(*numbers):
    return tuple(f"n{number}.example.org" for number in numbers)


def test_what_survives_a_rack_and_why_the_rest_does_not():
    before = racks(
        vm("both", on=hosts(1, 2)),
        vm("half", on=hosts(1, 3)),
        vm("mirror", on=hosts(3, 2)),
        vm("local", template="plain", on=hosts(2)),
        vm("shared", template="rbd", on=hosts(2)),
        vm("elsewhere", on=hosts(3, 4)),
    )
    survival = htools.survival(before, "rack:1")
    assert (survival.lost, survival.restarted, survival.unmirrored) == (("both", "local"), ("half", "shared"), ())
    rows = {row["instance"]: row for row in survival.rows()}
    assert (rows["mirror"]["fate"], rows["mirror"]["secondary"]) == ("remirrored", "n4.example.org")
    assert rows["both"]["reason"] == "both its copies were on n1.example.org and n2.example.org"
    assert "elsewhere" not in rows
    assert htools.lose(before, "n1", "n2.example.org") == survival.cluster


def test_failovers_come_first_and_what_finds_no_room_is_lost():
    tight = cluster(
        [node("a"), node("b")],
        [vm("shared", 40, template="rbd", on=["a"]), vm("db", 20, on="ab"), vm("own", 30, template="rbd", on="b")],
    )
    survival = htools.survival(tight, "a")
    assert (survival.lost, survival.restarted, survival.unmirrored) == (("shared",), ("db",), ("db",))
    assert "40 GiB of memory free" in survival.rows()[0]["reason"]


def test_losing_the_second_node_of_an_unmirrored_instance_loses_it():
    alone = htools.lose(cluster([node("n1"), node("n2")], [vm("db", on=("n1", "n2"))]), "n2")
    assert htools.survival(alone, "n1").lost == ("db",)


def test_nothing_fits_when_every_node_is_lost():
    capacity = htools.capacity(htools.lose(FOUR, "default"), WEB)
    assert (capacity.count, capacity.bound, capacity.limit) == (0, 0, "nodes")


@pytest.mark.parametrize("count", [1, 20, 21, 50])
def test_the_nodes_bought_hold_the_demand_and_one_less_would_not(count):
    purchase = htools.nodes_to_buy(FOUR, WEB, count)
    assert htools.capacity(purchase.cluster, WEB).count >= count
    assert len(purchase.cluster.nodes) == 4 + purchase.nodes
    assert purchase.nodes == 0 or htools.capacity(htools.add_nodes(FOUR, purchase.nodes - 1), WEB).count < count


def test_a_demand_that_no_such_node_can_meet_says_why():
    huge = htools.size(memory="100g", disk="10g")
    purchase = htools.nodes_to_buy(FOUR, huge, 3)
    assert (purchase.nodes, purchase.cluster) == (None, FOUR)
    assert "100 GiB of memory free" in purchase.reason
    assert htools.nodes_to_buy(FOUR, huge, 3, memory="512g").nodes == 2


def test_the_date_on_which_it_is_full():
    capacity, start = htools.capacity(FOUR, WEB), date(2027, 1, 1)
    assert capacity.full_on(10, start) == date(2027, 1, 15)
    assert capacity.full_on(0.1, start) == date(2030, 11, 1)
    for growth in (0, -1, float("nan"), 1e-12):
        with pytest.raises(htools.InputError):
            capacity.full_on(growth, start)


def test_results_pickle_give_plain_rows_and_keep_names_as_text():
    odd = htools.new_cluster(3, memory="32g", disk="1t", cpus=8, group="<b>")
    capacity = htools.capacity(odd, WEB)
    survival, swept = htools.survival(capacity.cluster, "node1"), htools.sweep({"<b>": odd}, WEB)
    for result in (capacity, survival, swept, htools.nodes_to_buy(odd, WEB, 9)):
        assert pickle.loads(pickle.dumps(result)) == result
        assert json.loads(json.dumps(result.rows())) == result.rows() != []
    assert "<td>&lt;b&gt;</td>" in capacity._repr_html_()
    assert "<td>&lt;b&gt;</td>" in swept._repr_html_()
    capacity.rows()[0]["count"] = -1
    assert capacity.rows()[0]["count"] == capacity.count


def test_a_process_pool_gives_what_a_plain_sweep_gives():
    scenarios = {added: htools.add_nodes(FOUR, added) for added in (2, 0, 1)}
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        spread = htools.sweep(scenarios, WEB, pool)
        with pytest.raises(htools.InputError, match="no group 'nowhere'"):
            htools.sweep(scenarios, replace(WEB, group="nowhere"), pool)
    assert spread == htools.sweep(scenarios, WEB)
    assert [(row["scenario"], row["bound"]) for row in spread.rows()] == [(2, 35), (0, 21), (1, 28)]


STRICT = cluster([node("a"), node("b"), node("dead", 0, 0, offline=True)])


@pytest.mark.parametrize(
    ("ask", "cause"),
    [
        (lambda: htools.size(memory=0, disk="1g"), "memory must be more than zero"),
        (lambda: htools.size(memory="1g", vcpus=0, disk="1g"), "vcpus must be more than zero"),
        (lambda: htools.size(memory="1g", disk="0g"), "disk must be more than zero"),
        (lambda: htools.size(memory="-1g", disk="1g"), "not a size"),
        (lambda: htools.size(memory="1g"), "needs a disk"),
        (lambda: htools.size(memory="1g", disk="1g", template="diskless"), "has no disk"),
        (lambda: htools.size(memory="1g", disk="1g", template="zfs"), "unknown template 'zfs'"),
        (lambda: htools.capacity(STRICT, htools.size(memory="8m", disk="1g")), "at least 128 MiB of memory, not 8 MiB"),
        (lambda: htools.capacity(STRICT, {WEB: 99, htools.size(memory="65g", disk="1g"): 1}), "at most 64 GiB"),
        (lambda: htools.capacity(cluster([node("a", disk_gib=0)]), WEB), "no node reports any"),
        (lambda: htools.capacity(cluster([], groups=[group("a")]), replace(WEB, group="a")), "has no nodes"),
        (lambda: htools.capacity(FOUR, {}), "the mix is empty"),
        (lambda: htools.capacity(FOUR, {WEB: 0}), "the weight of web"),
        (lambda: htools.capacity(FOUR, {WEB: 1, replace(WEB, vcpus=2): 1}), "a name of its own"),
        (lambda: htools.capacity(FOUR, "8g"), "htools.size"),
        (lambda: htools.capacity(FOUR, [WEB]), "htools.size"),
        (lambda: htools.capacity(FOUR, WEB, score="rack"), "'cluster' or 'group'"),
        (
            lambda: htools.capacity(
                htools.add_nodes(htools.set_ratios(FOUR, vcpu=1e6), 4), htools.size(memory="1m", template="diskless")
            ),
            "the limit for a count",
        ),
        (lambda: htools.allocate(htools.allocate(FOUR, WEB).unwrap().cluster, WEB, "new1"), "already has"),
        (lambda: htools.new_cluster(2, memory="4g", disk="1t", cpus=4), "that its host keeps"),
        (lambda: htools.add_nodes(FOUR, -1), "not a whole number"),
        (lambda: htools.add_nodes(FOUR, 10**9), "more than the limit"),
        (lambda: htools.add_nodes(FOUR, 1, like="node9"), "no node 'node9'; the nodes are node1, node2"),
        (lambda: htools.add_nodes(STRICT, 1, like="dead"), "hardware is unknown"),
        (lambda: htools.set_ratios(FOUR, vcpu=0), "vCPU ratio"),
        (lambda: htools.set_ratios(FOUR, vcpu=2, group="x"), "there is only default"),
        (lambda: htools.lose(FOUR, "rack:9"), "cannot lose 'rack:9'.*the targets are default, node1"),
        (lambda: htools.lose(FOUR, [1, 2]), "a name is text, not 1"),
        (lambda: htools.set_ratios(FOUR, spindle=1e-320), "less than the limit of 9.09"),
        (lambda: htools.size(memory=1.5, disk="1g"), "a fraction with no unit"),
        (lambda: htools.capacity(FOUR, replace(WEB, networks=("lan",))), "unknown network 'lan'"),
        (lambda: htools.nodes_to_buy(FOUR, WEB, 10**7), "more than the limit"),
    ],
)
def test_a_question_that_makes_no_sense_says_why(ask, cause):
    with pytest.raises(htools.InputError, match=cause):
        ask()


def test_nodes_are_bought_for_the_group_that_the_size_names():
    two_groups = htools.add_nodes(FOUR, 2, group="annex")
    large = htools.size(memory="30g", disk="10g", group="annex")
    purchase = htools.nodes_to_buy(two_groups, large, 4)
    assert purchase.hardware.endswith("in group annex")
    assert htools.capacity(purchase.cluster, large).count >= 4


@pytest.mark.parametrize("kept_mib", [0, 20_000])
def test_a_new_node_keeps_the_host_memory_that_its_tag_states(kept_mib):
    tagged = htools.new_cluster(1, memory="64g", disk="1t", cpus=8, tags=f"htools:hostmem:{kept_mib}")
    rows = htools.capacity(htools.add_nodes(tagged, 1), WEB).node_rows()
    assert [row["free_memory_mib"] for row in rows] == [65536 - kept_mib] * 2


def test_nodes_are_bought_like_one_that_the_size_requires():
    some_ssd = htools.add_nodes(FOUR, 2, tags="disk:ssd")
    large = htools.size(memory="30g", disk="10g", tags="htools:require:disk:ssd")
    assert htools.capacity(some_ssd, large).count < 4
    assert htools.capacity(htools.nodes_to_buy(some_ssd, large, 4).cluster, large).count >= 4


def test_a_network_is_given_by_name_or_uuid_and_never_silently_unknown():
    from_file = cluster([node("a1"), node("a2")], groups=[group("a", networks=("uuid-lan",))])
    live = replace(from_file, networks=(Network(name="lan", uuid="uuid-lan"), Network(name="san", uuid="uuid-san")))
    by_uuid, by_name, unconnected = (replace(WEB, networks=(word,)) for word in ("uuid-lan", "lan", "san"))
    assert htools.capacity(live, by_name).count == htools.capacity(from_file, by_uuid).count == 7
    assert htools.capacity(htools.add_nodes(live, 1), by_name).count > 7
    assert htools.capacity(live, unconnected).limit == "network"
    assert is_successful(htools.allocate(live, by_name))
    assert "'lan'; there is only uuid-lan" in str(htools.allocate(from_file, by_name).failure())


@pytest.mark.parametrize("targets", [["node1", "node2"], {"node2", "node1"}, "node1,node2"])
def test_several_targets_may_come_as_one_argument(targets):
    assert sorted(htools.survival(FOUR, targets).nodes) == ["node1", "node2"]
