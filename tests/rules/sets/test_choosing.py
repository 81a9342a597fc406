"""Which sets there are, in which order, and which one a request gets."""

import pytest

from htools.model.restriction import Restriction
from tests.support.clusters import GIB, cluster, group, node, vm
from tests.support.rules import BY_RACK, guests, racks, resident, sets


def primaries(report):
    return {nodes[0] for nodes in report.placement.values()}


def test_each_of_the_four_sort_keys_decides_one_step():
    nodes = [
        node(name, gib, cpus=cpus, tags=(f"rack:{name}",))
        for name, gib, cpus in zip("abcde", (32, 32, 32, 16, 64), (8, 8, 8, 8, 2), strict=True)
    ]
    site = cluster(nodes, [resident("a", 8), resident("b", 24), resident("c", 2, vcpus=4)], tags=BY_RACK)
    assert sets(site, guests(1)).order == ["rack=e", "rack=d", "rack=c", "rack=b", "rack=a"]


def test_a_full_tie_keeps_the_order_of_keys_and_nodes():
    nodes = [node("n1", tags=("row:z", "rack:y")), node("n2", tags=("row:a", "rack:b"))]
    site = cluster(nodes, tags=["htools:pset:row", *BY_RACK])
    assert sets(site, guests(1)).order == ["rack=y", "rack=b", "row=z", "row=a"]


def test_a_drained_node_counts_in_the_totals_and_offers_nothing():
    site = cluster([*racks("a"), node("n2", drained=True, tags=("rack:a",))], tags=BY_RACK)
    (only,) = sets(site, guests(1)).sets
    assert (only.total_cpus, only.total_memory_mib) == (32, 128 * GIB)
    assert (only.free_vcpus, only.free_memory_mib) == (64, 64 * GIB)


def test_a_leaf_is_tried_before_the_spine():
    nodes = [node(f"n{at}", tags=(f"switch:leaf{at // 2}", "switch:spine")) for at in range(4)]
    site = cluster(nodes, tags=["htools:pset:switch", "htools:pset-nospan"])
    assert sets(site, guests(2, 40)).chosen == "switch=leaf0"
    assert sets(site, guests(3, 40)).chosen == "switch=spine"


def test_the_rest_set_is_built_unless_sets_are_explicit():
    assert sets(cluster(racks("aa-"), tags=BY_RACK), guests(1)).order == ['rack=""', "rack=a"]
    assert sets(cluster(racks("aa-"), tags=[*BY_RACK, "htools:pset-explicit"]), guests(1)).order == ["rack=a"]


def test_the_nearest_level_with_keys_replaces_the_others():
    nodes = [node("n1", tags=("rack:a", "row:r", "pdu:p"))]
    site = cluster(nodes, groups=[group("a", tags=("htools:pset:row",))], tags=BY_RACK)
    assert sets(site, guests(1)).order == ["row=r"]
    assert sets(site, guests(1, tags=("htools:pset:pdu",))).order == ["pdu=p"]


def test_an_instance_in_a_reservation_uses_only_its_own_keys():
    site, member = cluster(racks("ab"), tags=BY_RACK), "htools:reservation:team"
    assert sets(site, guests(1, tags=(member,))).order == []
    assert sets(site, guests(1, tags=(member, *BY_RACK))).chosen == "rack=a"


def test_allocation_policy_comes_before_size():
    policies = {"a": "last_resort", "b": "preferred", "c": "unallocable"}
    nodes = [
        node(name, cpus=cpus, group=name, tags=(f"rack:{name}",)) for name, cpus in zip("abc", (4, 8, 2), strict=True)
    ]
    site = cluster(nodes, groups=[group(name, alloc_policy=each) for name, each in policies.items()], tags=BY_RACK)
    assert sets(site, guests(1)).order == ["rack=b", "rack=a"]
    assert sets(site, guests(1), named_group="c").chosen == "rack=c"


def test_a_group_without_keys_is_tried_whole_after_the_sets():
    nodes = [*racks("ab"), node("b1", group="b"), node("b2", group="b")]
    site = cluster(nodes, groups=[group("a", tags=tuple(BY_RACK)), group("b")])
    assert sets(site, guests(1, 40)).chosen == "rack=a"
    whole = sets(site, guests(2, 40))
    assert (whole.outcome, whole.chosen, primaries(whole)) == ("placed", None, {"b1", "b2"})


def test_a_set_confines_only_the_primaries():
    report = sets(cluster(racks("abb"), tags=BY_RACK), guests(2, template="drbd"))
    assert (report.chosen, primaries(report)) == ("rack=a", {"n1"})


def test_a_set_that_would_break_n1_is_passed_over():
    """From n1, whose migration tag no other node has, an instance could never leave."""
    nodes = [node("n1", tags=("rack:a", "hv:new")), *racks("-bb")[1:]]
    site = cluster(nodes, tags=[*BY_RACK, "htools:migration:hv"])
    assert sets(site, guests(2), check_n1=False).chosen == "rack=a"
    guarded = sets(site, guests(2), check_n1=True)
    assert guarded.chosen == "rack=b"
    assert "N+1" in guarded.sets[0].reason


def test_a_set_is_tried_largest_first_too():
    nodes = [node("n1", 33, tags=("rack:a",)), node("n2", 33, tags=("rack:a",))]
    asked = [vm(name, gib, template="rbd") for name, gib in (("s1", 16), ("s2", 16), ("big", 32))]
    assert sets(cluster(nodes, tags=BY_RACK), asked).chosen == "rack=a"


@pytest.mark.parametrize("partial", [False, True])
def test_it_waits_for_the_set_that_is_nearest_to_fitting(partial):
    busy = [resident(name, 40) for name in ("n2", "n3", "n4")]
    report = sets(cluster(racks("abbcc"), busy, tags=BY_RACK), guests(2, 40), partial=partial)
    assert report.outcome == "wait"
    assert [each.verdict for each in report.sets] == ["unfit", "busy", "busy"]
    assert "wait for placement set rack=c" in report.reason
    assert "or drop htools:pset:rack" in report.reason
    assert "(closest: n4 with 24 GiB)" in report.reason


def test_dropping_the_tag_is_not_advised_where_it_would_not_help():
    report = sets(cluster(racks("ab"), [resident("n1", 40), resident("n2", 30)], tags=BY_RACK), guests(1, 40))
    assert report.outcome == "wait"
    assert "rack=b" in report.reason
    assert "drop" not in report.reason


def test_it_does_not_wait_for_a_set_whose_sums_alone_are_enough():
    nodes = [*racks("aaa", memory_gib=32), node("n4", tags=("rack:b",)), node("n5", tags=("rack:c",))]
    report = sets(cluster(nodes, tags=BY_RACK), guests(2, 40))
    assert (report.outcome, primaries(report)) == ("span", {"n4", "n5"})


def test_it_does_not_wait_for_a_node_that_is_down_and_says_so():
    report = sets(cluster([*racks("ab"), node("n3", drained=True, tags=("rack:a",))], tags=BY_RACK), guests(2, 40))
    assert report.outcome == "span"
    assert "not counting n3" in report.reason


@pytest.mark.parametrize(("lasting", "outcome"), [(True, "span"), (False, "wait")])
def test_it_waits_only_for_a_closure_that_will_end(lasting, outcome):
    def held(*_):
        return (Restriction(frozenset({"n1"}), "held", lasting=lasting),)

    assert sets(cluster(racks("aab"), tags=BY_RACK), guests(2, 40), restrict=(held,)).outcome == outcome


def test_without_spanning_it_never_fits_and_the_reason_names_the_tag_and_the_largest_set():
    report = sets(cluster(racks("abb"), tags=[*BY_RACK, "htools:pset-nospan"]), guests(3, 40))
    assert report.outcome == "never"
    assert "htools:pset-nospan forbids spanning" in report.reason
    assert "rack=b" in report.reason


def test_the_all_set_decides_between_wait_and_never():
    site = cluster(racks("ab"), [resident("n1", 40)], tags=BY_RACK)
    assert sets(site, guests(2, 40)).outcome == "wait"
    assert sets(site, guests(3, 40)).outcome == "never"


def test_rules_hold_inside_sets():
    site = cluster(racks("abb"), tags=[*BY_RACK, "htools:clonemax:db:node:1"])
    report = sets(site, guests(2, tags=("htools:clone:db",)))
    assert report.chosen == "rack=b"
    assert "htools:clonemax:db:node:1" in report.sets[0].reason


def test_instances_that_ask_for_different_keys_are_refused():
    report = sets(cluster(racks("aa")), [vm("x", tags=tuple(BY_RACK)), vm("y", tags=("htools:pset:row",))])
    assert report.outcome == "never"
    assert "send them separately" in report.reason


def test_host_sets_show_where_nodes_share_a_machine():
    nodes = [node("n1", tags=("host:big",)), node("n2", tags=("host:big",)), node("n3", tags=("host:small",))]
    report = sets(cluster(nodes), guests(2, 40, tags=("htools:pset:host",)))
    assert [(host.name, host.total_cpus) for host in report.hosts] == [("host=big", 32), ("host=small", 16)]
    assert report.chosen == "host=big"
    assert sets(cluster(nodes[1:]), guests(1)).hosts == []


def test_the_reason_of_a_closed_set_names_only_its_own_nodes():
    site = cluster([node("a1", tags=("rack:a",)), node("b1", tags=("rack:b",))], tags=BY_RACK)
    closed = Restriction(frozenset(site.nodes), "repairs")
    first, _ = sets(site, guests(1), restrict=(lambda *_: (closed,),)).sets
    assert first.reason.endswith("a1 is closed: repairs")


def test_a_set_whose_nodes_are_all_down_says_so():
    site = cluster([node("a1", tags=("rack:a",), drained=True), node("b1", tags=("rack:b",))], tags=BY_RACK)
    down = next(each for each in sets(site, guests(1)).sets if each.name == "rack=a")
    assert down.reason.endswith("a1 is closed: offline or drained")
