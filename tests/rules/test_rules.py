"""Each rule, in each type of request."""

import pytest

from htools.model.requests import AllocateSecondary, ChangeGroup, Evacuate, MultiAllocate, Relocate
from tests.support.clusters import GIB, cluster, new, node, vm
from tests.support.messages import allocate, ask
from tests.support.rules import DB, SSD, ballast, broken, disks, racks, reply

ONE_A_RACK = ["htools:clonemax:db:rack:1"]


def replica(name, *on, template="rbd", **fields):
    return vm(name, template=template, on=on, tags=DB, **fields)


def test_a_required_tag_beats_the_score_for_both_roles():
    site = cluster(disks("sshh"), [ballast("n1"), ballast("n2")])
    assert set(reply(site, new(vm("x"))).result) == {"n3", "n4"}
    assert set(reply(site, new(vm("x", tags=SSD))).result) == {"n1", "n2"}


def test_every_required_tag_must_be_there():
    site = cluster([node("n1", tags=("disk:ssd", "gpu")), node("n2", tags=("disk:ssd",)), node("n3", tags=("gpu",))])
    assert reply(site, new(vm("x", template="rbd", tags=(*SSD, "htools:require:gpu")))).result == ["n1"]


@pytest.mark.parametrize("options", [{}, {"ignore_soft_errors": True, "check_n1": False}])
def test_a_refusal_names_the_required_tag(options):
    refused = reply(cluster(disks("shh")), new(vm("x", tags=SSD)), **options)
    assert not refused.success
    assert "n2 and n3 are closed: htools:require:disk:ssd asks for nodes tagged disk:ssd" in refused.info


def test_moves_and_new_mirrors_keep_to_a_required_tag():
    residents = [vm("pair", on=["n1", "n2"], tags=SSD), vm("lone", template="plain", on=["n1"], tags=SSD)]
    site = cluster(disks("sssh"), [*residents, ballast("n2"), ballast("n3")])
    assert reply(site, Relocate("pair", 1, ("n2",))).result == ["n3"]
    assert reply(site, AllocateSecondary("lone")).result in ("n2", "n3")


def test_a_change_of_group_goes_to_the_group_that_has_the_tag():
    nodes = [*disks("ss"), node("b1", group="b"), node("b2", group="b")]
    nodes += [node(name, group="c", tags=("disk:ssd",)) for name in ("c1", "c2")]
    site = cluster(nodes, [vm("x", template="rbd", on=["n1"], tags=SSD), ballast("c1")])
    assert reply(site, ChangeGroup(("x",), ())).result[0] == [["x", "c", ["c2"]]]


def test_an_instance_on_a_wrong_node_returns_if_it_can_and_is_not_trapped_if_it_cannot():
    stray, request = vm("x", template="rbd", on=["n1"], tags=SSD), Relocate("x", 1, ("n1",))
    assert reply(cluster(disks("hsh"), [stray, ballast("n2")]), request).result == ["n2"]
    moved = reply(cluster(disks("hh"), [stray]), request)
    assert moved.result == ["n2"]
    assert "Warning: x goes to n2 for want of a better place: htools:require:disk:ssd" in moved.info


def test_a_failover_onto_a_wrong_mirror_would_make_it_worse():
    site = cluster(disks("sh"), [vm("x", on=["n1", "n2"], tags=SSD)])
    moved, stuck, _ = reply(site, Evacuate(("x",), "primary-only")).result
    assert not moved
    assert "htools:require:disk:ssd" in stuck[0][1]
    assert broken(site) == ["x has the tag htools:require:disk:ssd, but its secondary n2 is not tagged disk:ssd"]


def test_host_memory_takes_the_place_of_the_cluster_wide_figure():
    def fits(*tags):
        nodes = [node("n1", 8, host_memory_mib=4 * GIB, tags=tags)]
        return [gib for gib in range(1, 8) if reply(cluster(nodes), new(vm("x", gib, template="rbd"))).success]

    assert fits() == [1, 2, 3]
    assert fits("htools:hostmem:1024") == [1, 2, 3, 4, 5, 6]
    assert fits("htools:hostmem:6144") == [1]
    assert fits("htools:hostmem:999999") == []


def test_host_memory_holds_in_a_move_and_is_checked():
    nodes = [node("n1"), node("n2", tags=("htools:hostmem:62000",))]
    assert not reply(cluster(nodes, [vm("x", template="rbd", on=["n1"])]), Relocate("x", 1, ("n1",))).success
    assert broken(cluster(nodes, [vm("x", template="rbd", on=["n2"])])) == [
        "n2 has the tag htools:hostmem:62000, but only 61440 MiB is left for the host"
    ]


def test_a_batch_of_replicas_takes_a_rack_each():
    site = cluster(racks("aaaabc"), [ballast("n5"), ballast("n6")], tags=ONE_A_RACK)
    placed, _ = reply(site, MultiAllocate(tuple(new(replica(f"db{at}")) for at in range(3)))).result
    assert sorted(site.nodes[nodes[0]].tags for _, nodes in placed) == [("rack:a",), ("rack:b",), ("rack:c",)]


def test_a_refusal_names_the_limit_and_the_replicas_in_the_way():
    site = cluster(racks("aab"), [replica("db1", "n1"), replica("db2", "n3", status="ADMIN_down")], tags=ONE_A_RACK)
    refused = ask(site, allocate(replica("db3")))
    assert not refused["success"]
    assert "htools:clonemax:db:rack:1 allows no more in rack:a beside db1" in refused["info"]
    assert "in rack:b beside db2" in refused["info"]


def test_other_clones_and_other_instances_are_not_counted():
    others = [vm("web", template="rbd", on=["n1"], tags=("htools:clone:db2",)), vm("x", template="rbd", on=["n1"])]
    assert reply(cluster(racks("aa"), others, tags=ONE_A_RACK), new(replica("db1"))).success


def test_limits_at_two_levels_both_hold():
    tags = ["htools:clonemax:db:rack:2", "htools:clonemax:db:node:1"]
    batch = MultiAllocate(tuple(new(replica(f"db{at}")) for at in range(5)))
    placed, left_out = reply(cluster(racks("aaab"), tags=tags), batch, partial=True).result
    assert len({nodes[0] for _, nodes in placed}) == len(placed) == 3
    assert len(left_out) == 2


def test_nodes_with_no_rack_are_one_rack_but_nodes_with_no_host_are_a_machine_each():
    nodes, first = racks("--"), replica("db1", "n1")
    refused = reply(cluster(nodes, [first], tags=ONE_A_RACK), new(replica("db2")))
    assert "no more in the nodes with no rack tag beside db1" in refused.info
    assert reply(cluster(nodes, [first], tags=["htools:clonemax:db:host:1"]), new(replica("db2"))).result == ["n2"]


def test_nodes_on_one_machine_are_one_host():
    nodes = [node("n1", tags=("host:big",)), node("n2", tags=("host:big",)), node("n3")]
    site = cluster(nodes, [replica("db1", "n1"), ballast("n3")], tags=["htools:clonemax:db:host:1"])
    assert reply(site, new(replica("db2"))).result == ["n3"]


def test_racks_with_mirrors_are_avoided_and_used_with_a_warning():
    first = replica("db1", "n1", "n2", template="drbd")
    second = new(replica("db2", template="drbd"))
    apart = reply(cluster(racks("abcd"), [first, ballast("n3"), ballast("n4")], tags=ONE_A_RACK), second)
    assert set(apart.result) == {"n3", "n4"}
    assert "Warning" not in apart.info
    tight = reply(cluster(racks("ab"), [first], tags=ONE_A_RACK), second)
    assert tight.result == ["n2", "n1"]
    assert "counting mirrors, htools:clonemax:db:rack:1 is reached in rack:b by db1" in tight.info


def test_a_limit_is_not_forced_off_a_drained_node():
    nodes = [node("n1", drained=True, tags=("rack:a",)), node("n2", tags=("rack:b",))]
    site = cluster(nodes, [replica("db1", "n1"), replica("db2", "n2")], tags=ONE_A_RACK)
    moved, stuck, _ = reply(site, Evacuate(("db1",), "all"), ignore_soft_errors=True).result
    assert not moved
    assert "beside db2" in stuck[0][1]


def test_a_broken_limit_blocks_only_what_would_make_it_worse():
    site = cluster(racks("aaab"), [replica("db1", "n1"), replica("db2", "n1"), replica("db3", "n4")], tags=ONE_A_RACK)
    assert broken(site) == ["htools:clonemax:db:rack:1 allows 1 in rack:a, but db1 and db2 are there"]
    assert reply(site, Relocate("db1", 1, ("n1",))).result[0] in ("n2", "n3")
    assert reply(site, new(vm("other"))).success
    assert not reply(site, Relocate("db3", 1, ("n4",))).success
    assert not reply(site, new(replica("db4"))).success


def test_a_replica_whose_disks_are_recreated_is_not_in_its_own_way():
    assert reply(cluster(racks("aa"), [replica("db1", "n1")], tags=ONE_A_RACK), new(replica("db1"))).success
