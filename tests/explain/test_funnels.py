"""Which nodes each rule removed, who came second, and why not on a given node."""

from pytest import approx, raises
from returns.primitives.exceptions import UnwrapFailedError
from returns.result import Failure, Success

from htools.allocator.hooks import Hooks
from htools.model.outcomes import Denied
from htools.model.requests import AllocateSecondary, ChangeGroup, Evacuate, MultiAllocate, Relocate
from htools.model.restriction import Restriction
from tests.support.clusters import GIB, cluster, group, new, node, vm
from tests.support.explain import as_json, as_text, nodes


def removed(document, role="primary", choice=-1):
    side = document["detail"]["choices"][choice]["groups"][0]["funnel"][role]
    return [(cut["rule"], cut["nodes"]) for cut in side["removed"]], side["left"]


def restricting(*restrictions):
    return Hooks(restrict=(lambda *_: restrictions,))


def test_each_node_is_put_down_to_the_first_rule_that_it_breaks():
    hosts = [
        node("off", offline=True),
        node("shut"),
        node("tiny", memory_gib=2, disk_gib=5),
        node("small", memory_gib=3),
        node("thin", disk_gib=5),
        *nodes(3),
    ]
    before = cluster(hosts, [vm("db1", template="rbd", on=["n1"], tags=("svc:db",))], tags=["htools:iextags:svc"])
    hooks = restricting(Restriction(frozenset({"shut", "off"}), "for the test", roles=("primary",)))
    document = as_json(before, new(vm("db2", tags=("svc:db",))), hooks)
    cuts = [("unusable", ["off"]), ("closed", ["shut"]), ("memory", ["small", "tiny"]), ("disk", ["thin"])]
    assert removed(document) == ([*cuts, ("exclusion", ["n1"])], ["n2", "n3"])
    cuts = [("unusable", ["off"]), ("disk", ["tiny", "thin"]), ("memory", ["small"])]
    assert removed(document, "secondary") == (cuts, ["shut", "n1", "n2", "n3"])


def test_a_refusal_gives_the_nearest_misses_with_numbers():
    before = cluster([node(f"n{gib}", memory_gib=gib) for gib in (10, 41, 20, 30)])
    text = as_text(before, new(vm("big", 48, template="rbd")))
    assert "-4 memory needs 48 GiB of memory free; the closest: n41 has 41 GiB n30 has 30 GiB n20 has 20 GiB" in text


def test_a_secondary_is_held_to_its_reserve_for_the_primaries_that_are_left():
    before = cluster(nodes(3), [vm("old", 30, on=["n1", "n2"]), vm("load", 20, template="rbd", on=["n2"])])
    only_n1 = restricting(Restriction(frozenset({"n2", "n3"}), "for the test", roles=("primary",)))
    document = as_json(before, new(vm("new", 20)), only_n1, check_n1=False)
    assert removed(document, "secondary")[0] == [("reserve", ["n2"])]


def test_n1_names_the_failure_and_the_instance_left_over():
    before = cluster(nodes(2), [vm(f"old{at}", 20, template="rbd", on=[f"n{at}"]) for at in (1, 2)])
    (report,) = as_json(before, new(vm("new", 30, template="rbd")))["detail"]["choices"][0]["groups"]
    n1 = report["n+1"]
    assert (n1["ruled_out"], n1["broken_already"]) == (2, False)
    assert (n1["failed_node"], n1["left_over"]) == ("n1", "old1")


def test_n1_says_when_the_group_was_too_full_before():
    crowd = [vm(f"old{at}{each}", 20, template="rbd", on=[f"n{at}"]) for at in (1, 2) for each in "ab"]
    text = as_text(cluster(nodes(2), crowd), new(vm("new", 1, template="rbd")))
    assert "the group is not N+1 even without this instance" in text


def test_the_terms_add_up_and_show_what_decided():
    hosts = [node("n1", tags=("rack:1",)), node("n2", tags=("rack:1",)), node("n3", tags=("rack:2",))]
    before = cluster(hosts, tags=["htools:nlocation:rack"])
    only_n1 = restricting(Restriction(frozenset({"n2", "n3"}), "for the test", roles=("primary",)))
    winner, second = as_json(before, new(vm("new")), only_n1)["detail"]["choices"][0]["contenders"]
    assert (winner["nodes"], winner["terms"]["location"]) == (["n1", "n3"], 0)
    assert (second["nodes"], second["terms"]["location"], second["margin"]) == (["n1", "n2"], 1, "score")
    assert sum(second["terms"].values()) == approx(second["score"]) == winner["score"] + 1


def test_a_node_gets_every_limit_that_it_breaks():
    before = cluster([*nodes(2), node("poor", memory_gib=2, disk_gib=5)])
    roles = as_json(before, new(vm("new", template="plain")), node="poor")["detail"]["node"]["roles"]
    assert roles["primary"]["reasons"] == [
        "poor has 2 GiB of memory free but needs 4 GiB as primary",
        "poor has 5 GiB of disk free but needs 10 GiB as primary",
    ]


def test_a_node_that_fits_is_told_why_it_lost():
    groups = [group("a"), group("b", alloc_policy="last_resort"), group("c", alloc_policy="unallocable")]
    before = cluster([each for name in "abc" for each in nodes(3, name, group=name)], groups=groups)
    avoiding = restricting(Restriction(frozenset({"a3"}), "maintenance is near", closed=False))

    def why_not(name):
        return as_text(before, new(vm("new", template="rbd")), avoiding, node=name)

    assert "a2 as primary: it was chosen" in why_not("a2")
    assert "but lost: a tie, which goes to the candidate that is later" in why_not("a1")
    assert "but lost: a3 is best avoided: maintenance is near" in why_not("a3")
    assert "but lost: group b is last_resort, and a is preferred" in why_not("b1")
    assert "but lost: group c is unallocable" in why_not("c1")
    assert "b1 was not in question" in as_text(before, new(vm("new"), group="a"), node="b1")


def test_a_batch_is_retraced_in_the_order_that_was_kept():
    before = cluster([node("n1", memory_gib=17), node("n2", memory_gib=33)])
    batch = MultiAllocate((new(vm("small", 16, template="rbd")), new(vm("large", 32, template="rbd"))))
    document = as_json(before, batch, instance="small", check_n1=False)
    assert [each["name"] for each in document["instances"]] == ["large", "small"]
    assert removed(document) == ([("memory", ["n2"])], ["n1"])
    assert "They were taken largest first" in as_text(before, batch, check_n1=False)


def test_an_evacuation_leaves_out_the_nodes_that_it_empties():
    before = cluster(nodes(3), [vm(f"vm{at}", template="rbd", on=[f"n{at}"]) for at in (1, 2)])
    document = as_json(before, Evacuate(("vm1", "vm2"), "all"), instance="vm2")
    assert removed(document) == ([("emptied", ["n1"]), ("current", ["n2"])], ["n3"])


def test_a_failover_has_one_candidate():
    before = cluster(nodes(3), [vm("db", on=["n1", "n2"])])
    text = as_text(before, Evacuate(("db",), "primary-only"), node="n3")
    assert "only its secondary can take over" in text


def test_a_new_secondary_has_no_funnel_of_primaries():
    before = cluster(nodes(3), [vm("db", on=["n1", "n2"]), vm("local", template="plain", on=["n1"])])
    for request, left in ((Relocate("db", 1, ("n2",)), ["n3"]), (AllocateSecondary("local"), ["n2", "n3"])):
        funnel = as_json(before, request)["detail"]["choices"][0]["groups"][0]["funnel"]
        assert {role: side["left"] for role, side in funnel.items()} == {"secondary": left}


def test_a_change_of_group_shows_both_choices():
    before = cluster([*nodes(2), *nodes(2, "b", group="b")], [vm("db", on=["n1", "n2"])])
    choices = as_json(before, ChangeGroup(("db",), ()))["detail"]["choices"]
    assert [(each["purpose"], each["groups"][0]["name"]) for each in choices] == [("choose-group", "b"), ("move", "b")]


def test_what_a_feature_says_is_shown():
    before, request = cluster(nodes(2)), new(vm("new"))
    assert "Refused: no licence is left." in as_text(
        before, request, Hooks(admit=(lambda *_: Failure(Denied("no licence is left")),))
    )
    assert "Warning: licences run short" in as_text(
        before, request, Hooks(admit=(lambda *_: Success(("licences run short",)),))
    )


def test_a_placement_set_is_in_the_funnel_and_in_the_note():
    hosts = [node(f"n{at}", memory_gib=gib, tags=(f"rack:{gib}",)) for at, gib in enumerate((32, 32, 64, 64))]
    text = as_text(cluster(hosts, tags=["htools:pset:rack"]), new(vm("new", template="rbd")), node="n3")
    assert "Note: placed in placement set rack=32" in text
    assert "n3 as primary: it is closed: outside placement set rack=32" in text


def test_a_dedicated_score_shows_lost_allocations():
    before = cluster(nodes(2, exclusive_storage=True, free_spindles=8))
    winner, *_ = as_json(before, new(vm("new", template="plain")))["detail"]["choices"][0]["contenders"]
    assert winner["terms"] == {"lost_allocations_1": winner["score"][0], "disk_left_mib": 990 * GIB}


def test_many_groups_and_reasons_stay_short_in_text_and_whole_in_json():
    hosts = [*nodes(40), *(each for at in range(30) for each in nodes(2, f"g{at}n", group=f"g{at}", memory_gib=2))]
    closures = restricting(*(Restriction(frozenset({f"n{at}"}), f"reason {at}") for at in range(1, 31)))
    arguments = cluster(hosts), new(vm("new")), closures
    assert "-25 closed for 25 other reasons" in as_text(*arguments)
    assert "and 18 more groups" in as_text(*arguments)
    assert len(removed(as_json(*arguments))[0]) == 30
    assert len(as_json(*arguments)["detail"]["choices"][0]["groups"]) == 31


def test_an_offline_primary_is_not_put_down_to_memory():
    hosts = [node("down", memory_gib=0, offline=True), *nodes(2)]
    before = cluster(hosts, [vm("db", template="plain", on=["down"])])
    cuts, _ = removed(as_json(before, AllocateSecondary("db")), "secondary")
    assert cuts == [("current", ["down"]), ("unusable", ["n1", "n2"])]
    assert "-2 not usable down is offline" in as_text(before, AllocateSecondary("db"))


def test_a_name_will_do_without_its_domain_unless_two_share_it():
    before, request = cluster([node("a.east"), node("b.east"), node("b.west")]), new(vm("db.east"))
    assert as_json(before, request, instance="db", node="a") == as_json(before, request, node="a.east")
    with raises(UnwrapFailedError) as caught:
        as_json(before, request, node="b")
    assert "2 nodes called 'b'" in caught.value.halted_container.failure().message
