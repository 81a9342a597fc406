"""Under htools:tolerate:KEY, the nodes that share a tag fail together."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import htools
from htools.allocator.answer import allocator_for, answer
from htools.kernel.columns import columns_of
from htools.model.options import Options
from htools.model.values import replace
from tests.support import strategies
from tests.support.clusters import cluster, group, new, node, shared, vm
from tests.support.columns import as_values
from tests.support.commands import run
from tests.support.exhaustive import RACKS, tight_clusters, unsurvivable
from tests.support.findings import found
from tests.support.messages import allocate, ask, evacuate, message

WEB = htools.size(memory="7g", disk="10g", template="rbd")
DB = htools.size(memory="7g", disk="10g")


def racked(instances=(), racks="aabbcc", tags=(RACKS,), **changes):
    nodes = [node(f"n{at}", 64, tags=(f"rack:{rack}",), **changes.get(f"n{at}", {})) for at, rack in enumerate(racks)]
    return cluster(nodes, instances, tags=tags)


def racks_of(place, nodes):
    return [place.nodes[name].tags[0] for name in nodes]


@settings(max_examples=40)
@given(tight_clusters(racks=True), st.sampled_from((2, 10, 20)))
def test_hail_places_exactly_what_leaves_every_rack_survivable(place, size):
    if not unsurvivable(place):
        options = [cluster(list(place.nodes.values()), [shared("new", size, name)]) for name in sorted(place.nodes)]
        grown = [
            replace(place, nodes=option.nodes, instances=place.instances + option.instances)
            for option in options
            if all(host.free_memory_mib > 0 for host in option.nodes.values())
        ]
        homes = [option.instances["new"].nodes for option in grown if not unsurvivable(option)]
        answered = answer(allocator_for(place, Options()), new(vm("new", size, template="rbd")))
        if homes:
            assert answered.outcome.nodes in homes
        else:
            assert not answered.success or answered.outcome.placement.lone_node


@settings(max_examples=20)
@given(strategies.clusters(), strategies.instances())
def test_carried_columns_equal_those_built_afresh(place, instance):
    after = answer(allocator_for(replace(place, tags=(*place.tags, RACKS)), Options()), new(instance)).after
    assert as_values(after.columns) == as_values(columns_of(after.cluster, ()))


def test_check_names_the_rack_and_its_instances():
    full = [shared(f"vm{at}", 40, f"n{at}") for at in range(2)] + [shared(f"x{at}", 30, f"n{at}") for at in range(3, 6)]
    assert found(racked(full, tags=())) == []
    assert found(racked(full))[0] == ("n+1", "if rack:a failed, vm1 would have nowhere to go")


def test_the_reserve_covers_all_the_peers_in_a_rack():
    mirrors = [vm("one", 40, on=("n0", "n2")), vm("two", 40, on=("n1", "n2"))]
    assert found(racked(mirrors, tags=())) == []
    assert ("reserve", "n2 has 64 GiB of memory free but needs 80 GiB to take over from a peer") in found(
        racked(mirrors)
    )


@pytest.mark.parametrize("flags", [(), ("--no-capacity-checks",), ("--ignore-soft-errors", "--no-capacity-checks")])
def test_no_mirror_lies_in_one_rack(flags):
    reply = ask(racked(), allocate(vm("db")), "--restrict-allocation-to=n0,n1", *flags)
    assert "is in rack:a with the primary, and would fail with it" in reply["info"]
    assert len(set(racks_of(racked(), ask(racked(), allocate(vm("db")), *flags)["result"]))) == 2


def test_a_mirror_in_one_rack_is_listed_blocks_nothing_and_is_repaired():
    place = racked([vm("db", on=("n0", "n1"))])
    assert ("stranded", "db on n0: its secondary n1 is in rack:a too") in found(place)
    assert "db already could not leave" in htools.allocate(place, WEB).unwrap().warnings[0]
    plan = htools.repair(place)
    assert plan.success
    assert len(set(racks_of(place, plan.cluster.instances["db"].nodes))) == 2


def test_off_a_dead_node_a_mirror_in_one_rack_is_better_than_none():
    place = racked([vm("db", on=("n0", "n2"))], "aab", n2={"offline": True})
    reply = ask(place, evacuate("secondary-only", "db"))
    assert reply["result"][0] == [["db", "a", ["n0", "n1"]]]
    assert "the move of db is forced: n1 is in rack:a with the primary" in reply["info"]


def test_a_group_with_one_rack_is_treated_as_one_with_one_node():
    place = racked([shared("old", 4, "n0")], "aa")
    assert found(place) == [
        ("lone-node", "rack:a is the only usable failure domain of group a; its failure would take old down")
    ]
    warning = "group a has only one usable failure domain, so it cannot be N+1"
    assert htools.allocate(place, WEB).unwrap().warnings == (warning,)


def test_a_group_s_tag_takes_the_place_of_the_cluster_s():
    nodes = [node(f"n{at}", tags=(f"rack:{at // 2}", f"row:{at % 2}")) for at in range(4)]
    place = cluster(nodes, [vm("db", on=("n0", "n1"))], [group("a", tags=("htools:tolerate:row",))], [RACKS])
    assert found(place) == []


@pytest.mark.parametrize(("size", "count"), [(WEB, 36), (DB, 36)])
def test_capacity_counts_what_survives_any_rack(size, count):
    room = htools.capacity(racked(tags=()), size, tolerate="rack", pack=True)
    assert room.count == room.bound == count
    assert not unsurvivable(room.cluster)


def test_exclusive_storage_does_not_lift_the_tag():
    exclusive = {f"n{at}": {"exclusive_storage": True} for at in range(6)}
    assert htools.capacity(racked(**exclusive), WEB).count == 36


def test_new_nodes_are_spread_over_the_racks():
    bought = htools.nodes_to_buy(racked(tags=()), WEB, 54, tolerate="rack")
    assert bought.nodes == 3
    assert ": 1 in rack:a, 1 in rack:b and 1 in rack:c" in bought.hardware


def test_a_roll_takes_a_rack_in_a_wave():
    guests = [vm(f"db{at}", on=(f"n{at}", f"n{(at + 3) % 9}")) for at in range(9)]
    waves = htools.roll(racked(guests, "aaabbbccc"), max_wave=3).waves
    assert sorted(tuple(wave.nodes) for wave in waves) == [("n0", "n1", "n2"), ("n3", "n4", "n5"), ("n6", "n7", "n8")]


def test_the_flag_asks_the_same_as_the_tag():
    text = json.dumps(message(racked([vm("db", on=("n0", "n1"))], tags=())))
    assert run("htools", "check", "-", stdin=text).returncode == 0
    assert "if rack:a failed, db would" in run("htools", "check", "-", "--tolerate=rack", stdin=text).stdout
    slip = run("htools", "check", "-", "--tolerate=rakc", stdin=text)
    assert slip.returncode
    assert "cannot tolerate 'rakc': no node has a tag rakc:VALUE" in slip.stderr


@pytest.mark.parametrize(
    ("tags", "node_tags", "fault"),
    [
        (["htools:tolerate"], (), "the tag htools:tolerate on group a is malformed"),
        ([RACKS, "htools:tolerate:row"], ("row:1",), "contradicts htools:tolerate:row"),
        ([RACKS], ("rack:z",), "the tag rack:0 on node a0 contradicts rack:z"),
    ],
)
def test_a_bad_tag_is_named_and_refuses_only_its_own_group(tags, node_tags, fault):
    nodes = [node(f"{name}{at}", group=name, tags=(f"rack:{at}",)) for name in "ab" for at in range(2)]
    nodes[0] = replace(nodes[0], tags=(*nodes[0].tags, *node_tags))
    place = cluster(nodes, groups=[group("a", tags=tuple(tags)), group("b")])
    assert any(kind == "tag" and fault in text for kind, text in found(place))
    assert fault in ask(place, allocate(vm("new"), group_name="a"))["info"]
    assert ask(place, allocate(vm("new"), group_name="b"))["success"]


def test_a_key_that_no_node_has_refuses_nothing():
    place = racked(tags=["htools:tolerate:row"])
    fault = "the tag htools:tolerate:row on the cluster has no effect, since no node has a tag row:VALUE"
    assert found(place) == [("tag", fault)]
    assert ask(place, allocate(vm("new")))["info"].endswith(f"Warning: {fault}")


def test_repair_leaves_a_group_with_one_rack_as_it_is():
    plan = htools.repair(racked([shared(f"vm{at}", 4, "n0") for at in range(3)], "aaa"))
    assert (plan.success, plan.commands) == (False, ())
    assert "add a node in another failure domain" in plan.undone[0]
