"""Instances that stay with one another, and in their set when they move."""

from htools.model.requests import AllocateSecondary, ChangeGroup, Evacuate, Relocate
from tests.support.clusters import cluster, node, vm
from tests.support.rules import BY_RACK, ballast, broken, guests, listed, racks, reply, resident, sets

WITH_FIRST = ("htools:pset-with:first",)


def first(on, gib=4, tags=tuple(BY_RACK)):
    return vm("first", gib, template="rbd", on=[on], tags=tags)


def second(on):
    return vm("second", template="rbd", on=[on], tags=WITH_FIRST)


def test_a_later_instance_takes_the_keys_and_the_set_of_the_first():
    report = sets(cluster(racks("abb"), [first("n2")]), guests(1, tags=WITH_FIRST))
    assert (report.order, report.chosen) == (["rack=b"], "rack=b")


def test_it_waits_for_its_family_though_another_set_has_room():
    report = sets(cluster(racks("ab"), [first("n2", 40)]), guests(1, 40, tags=WITH_FIRST))
    assert report.outcome == "wait"
    assert "or drop htools:pset-with:first" in report.reason


def test_it_never_spans_away_from_its_family():
    report = sets(cluster(racks("aab"), [first("n3")]), guests(2, 40, tags=WITH_FIRST))
    assert report.outcome == "never"
    assert "htools:pset-with:first allows no other set" in report.reason


def test_of_the_first_one_s_sets_it_takes_the_one_that_the_family_shares():
    nodes = [node("n1", tags=("rack:a", "row:x")), node("n2", tags=("rack:b", "row:x")), node("n3", tags=("rack:a",))]
    site = cluster(nodes, [first("n1", tags=(*BY_RACK, "htools:pset:row")), second("n2")])
    assert sets(site, guests(1, tags=WITH_FIRST)).order == ["row=x"]


def test_the_first_may_name_itself_or_come_in_the_same_batch():
    family = [vm(name, template="rbd", tags=WITH_FIRST) for name in ("first", "second")]
    assert sets(cluster(racks("ab"), tags=BY_RACK), family).chosen == "rack=a"


def test_an_unknown_instance_or_a_missing_key_is_named():
    asked = guests(1, tags=WITH_FIRST)
    assert "htools:pset-with:first on instance new0 names no instance" in sets(cluster(racks("a")), asked).reason
    assert "add htools:pset:KEY" in sets(cluster(racks("a"), [first("n1", tags=())]), asked).reason


def test_an_instance_whose_first_is_gone_still_moves_and_is_listed():
    site = cluster(racks("aab"), [second("n1"), ballast("n2")], tags=BY_RACK)
    assert reply(site, Relocate("second", 1, ("n1",))).result == ["n2"]
    assert listed(site) == list(WITH_FIRST)


def test_a_move_stays_in_the_set_against_the_score():
    moved = reply(cluster(racks("aab"), [first("n1"), ballast("n2")]), Relocate("first", 1, ("n1",)))
    assert moved.result == ["n2"]
    assert "Warning" not in moved.info


def test_a_move_leaves_a_full_set_with_a_warning():
    site = cluster(racks("aab"), [first("n1"), resident("n2", 62)], tags=["htools:pset-nospan"])
    moved = reply(site, Evacuate(("first",), "all"))
    assert moved.result[0] == [["first", "a", ["n3"]]]
    assert "Warning: first goes to n3 for want of a better place: outside its placement set rack=a" in moved.info


def test_a_move_out_of_a_full_leaf_stays_under_its_spine():
    tags = [("leaf1", "east"), ("leaf2", "east"), ("leaf3", "west")]
    nodes = [node(f"n{at}", tags=tuple(f"rack:{value}" for value in values)) for at, values in enumerate(tags, 1)]
    assert reply(cluster(nodes, [first("n1"), ballast("n2")]), Relocate("first", 1, ("n1",))).result == ["n2"]


def test_a_move_brings_a_stray_back_to_its_family():
    site = cluster(racks("aab"), [first("n3"), second("n1"), ballast("n3")])
    assert broken(site) == ["second has the tag htools:pset-with:first, but n1 and n3 share no placement set"]
    assert reply(site, Relocate("second", 1, ("n1",))).result == ["n3"]


def test_a_family_changes_group_together():
    nodes = [*racks("aa"), *(node(f"b{at}", group="b", tags=(f"rack:{at % 2}",)) for at in range(4))]
    site = cluster(nodes, [first("n1"), second("n2")])
    moved, _, _ = reply(site, ChangeGroup(("first", "second"), ())).result
    assert len(moved) == 2
    assert len({site.nodes[nodes[0]].tags for _, _, nodes in moved}) == 1


def test_mirrors_come_and_go_without_regard_to_sets():
    instances = [vm("pair", on=["n1", "n2"]), vm("lone", template="plain", on=["n1"])]
    site = cluster(racks("abc"), instances, tags=BY_RACK)
    for request in (Relocate("pair", 1, ("n2",)), AllocateSecondary("lone")):
        answered = reply(site, request, check_n1=False)
        assert answered.success
        assert "Warning" not in answered.info


def test_an_anchor_may_be_named_without_its_domain_if_that_is_unambiguous():
    def anchor(name, on):
        return vm(name, template="rbd", on=[on], tags=tuple(BY_RACK))

    one, twin = anchor("first.example.org", "n2"), anchor("first.lab.example.org", "n1")
    assert sets(cluster(racks("abb"), [one]), guests(1, tags=WITH_FIRST)).chosen == "rack=b"
    assert (
        "could mean first.example.org and"
        in sets(cluster(racks("abb"), [one, twin]), guests(1, tags=WITH_FIRST)).reason
    )
    assert "names no instance" in sets(cluster(racks("abb"), [one]), guests(1, tags=("htools:pset-with:fir",))).reason
