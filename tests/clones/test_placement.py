import pytest

from htools.clones import INFINITY, Location, Node, Scenario, bundle, make_plan
from htools.clones.report import plan_json
from htools.clones.scores import add, weigh
from htools.clones.working_set import MAX_CHAIN_LENGTH
from htools.model.values import replace
from tests.support.scenarios import beside, clone, group, homes, nodes, plan, prefers, primitive, steps


def reasons(planned):
    return {each["instance"]: each["reason"] for each in plan_json(planned)["instances"]}


@pytest.mark.parametrize(
    ("left", "right", "total"),
    [(INFINITY, -INFINITY, -INFINITY), (INFINITY, -5, INFINITY), (900_000, 900_000, INFINITY), (3, -5, -2)],
)
def test_sums_with_infinity(left, right, total):
    assert add(left, right) == add(right, left) == total


def test_a_weak_wish_is_not_rounded_away():
    assert weigh(0.0001, [0, 3, 25_000]) == {0: 0, 3: 1, 25_000: 3}


def test_a_better_node_is_filled_without_a_move():
    assert steps(plan(clone("a", 3, on=["n1", "n2"]), prefers("a-clone", n3=100))) == ["start a:2 n3"]


def test_only_as_many_move_as_the_better_node_can_take():
    assert homes(plan(clone("a", 2, on=["n1", "n2"]), prefers("a-clone", n3=100)), "a") == ["n1", "n3"]


def test_a_place_on_the_better_node_is_reserved_for_the_stopped_instance():
    assert steps(plan(clone("a", 2, on=["n2"]), prefers("a-clone", n3=100))) == ["start a:1 n3"]


@pytest.mark.parametrize(("stickiness", "expected"), [(1, ["n1", "n1"]), (0, ["n1", "n2"])])
def test_stickiness_decides_whether_unique_instances_spread(stickiness, expected):
    full_nodes = clone("a", 2, on=["n1", "n1"], stickiness=stickiness, unique=True, node_max=2)
    assert homes(plan(full_nodes, on=nodes(2)), "a") == expected


def test_any_negative_location_on_a_clone_beats_stickiness():
    planned = plan(clone("a", 1, on=["n1"], stickiness=INFINITY), prefers("a-clone", n1=-1))
    assert homes(planned, "a") == ["n2"]


def test_an_opt_in_cluster_uses_only_named_nodes():
    planned = plan(clone("a", 2), prefers("a-clone", n2=0), opt_in=True)
    assert homes(planned, "a") == ["n2"]
    assert "no location admits it" in reasons(planned)["a:1"]


def test_a_primary_goes_where_its_dependent_can_run():
    planned = plan(primitive("disk"), primitive("app"), beside("app", "disk"), prefers("app", n1=-INFINITY, n3=5))
    assert homes(planned, "disk") == homes(planned, "app") == ["n3"]


def test_a_group_follows_the_primary_of_a_later_member():
    members = group("g", primitive("a", "n1"), primitive("b", "n1"))
    planned = plan(primitive("anchor", "n2", stickiness=INFINITY), members, beside("b", "anchor"))
    assert homes(planned, "a") == homes(planned, "b") == ["n2"]


def test_an_interleaved_instance_with_no_partner_stops():
    things = clone("a", 1, on=["n2"]), clone("b", 2, on=["n1", "n2"], interleave=True), beside("b-clone", "a-clone")
    assert steps(plan(*things)) == ["stop b:0 n1"]


def test_a_loop_of_colocations_ends():
    ring = [beside("a", "b"), beside("b", "c"), beside("c", "a")]
    planned = plan(*map(primitive, "abc"), *ring, prefers("b", n2=10))
    assert [homes(planned, name) for name in "abc"] == [["n2"]] * 3


def test_the_best_score_is_promoted_and_no_score_never_is():
    planned = plan(clone("db", 3, scores={"n1": 5, "n2": 50}, promoted_max=3))
    assert homes(planned, "db", "Promoted") == ["n1", "n2"]
    assert homes(plan(clone("db", 3, scores={"n1": 5, "n2": 50})), "db", "Promoted") == ["n2"]


def test_the_promoted_instance_keeps_a_tie():
    assert steps(plan(clone("db", 2, on=["n1", "n2"], leader="n2", scores={"n1": 5, "n2": 5}))) == []


def test_a_dependent_of_the_promoted_role_sways_promotion():
    db = clone("db", 2, on=["n1", "n2"], scores={"n1": 10, "n2": 5})
    planned = plan(db, primitive("ip"), beside("ip", "db-clone", primary_role="Promoted"), prefers("ip", n2=100))
    assert homes(planned, "db", "Promoted") == homes(planned, "ip") == ["n2"]


def test_a_bundle_has_a_count_and_a_count_per_host():
    replicas = [replace(primitive("web"), name=f"web-{number}") for number in range(6)]
    assert homes(plan(bundle("web-bundle", replicas, 5, per_host=2)), "web") == ["n1", "n1", "n2", "n2", "n3"]
    assert homes(plan(bundle("web-bundle", replicas, 5)), "web") == ["n1", "n2", "n3"]


def test_each_instance_has_the_reason_for_its_node():
    planned = plan(clone("a", 3, on=["n1", "n2"]), prefers("a-clone", n4=-INFINITY), on=nodes(4, n2="standby"))
    assert reasons(planned) == {
        "a:0": "already there",
        "a:1": "the only node left; n2 is in standby",
        "a:2": "nodes are at their limit of 1; n2 is in standby; a-clone-location keeps it off n4 (-INFINITY)",
    }


def tangle(count, links):
    names = [f"p{number}" for number in range(count)]
    colocations = tuple(beside(names[later], names[earlier], 10) for later, earlier in links)
    return Scenario(nodes(), tuple(map(primitive, names)), colocations=colocations)


@pytest.mark.parametrize(
    ("scenario", "words"),
    [
        (Scenario((Node("n1"), Node("n1")), ()), "two nodes are named n1"),
        (Scenario(nodes(), (primitive("a"), primitive("a"))), "two resources are named a"),
        (Scenario(nodes(), (primitive("a", "n9"),)), "unknown node n9"),
        (Scenario(nodes(), (group("g"),)), "group g is empty"),
        (Scenario(nodes(), (), (Location("here", "ghost", {}),)), "here names the unknown resource ghost"),
        (Scenario(nodes(), (group("g", *(primitive(f"p{at}") for at in range(101))),)), "more members than"),
        (Scenario(nodes(), (clone("a", 501, notify=True),)), "notifies more instances than the limit of 500"),
        (Scenario(nodes(101), (clone("a", 1000, unique=True),)), "101,000 probes are due"),
        (tangle(200, [(at + 1, at) for at in range(199)]), "longer than the limit of 100"),
        (tangle(40, [(later, earlier) for later in range(40) for earlier in range(later)]), "more chains than"),
    ],
)
def test_a_senseless_scenario_is_refused(scenario, words):
    assert words in make_plan(scenario).failure().message


def test_the_longest_chain_that_is_allowed_can_be_planned():
    longest = tangle(MAX_CHAIN_LENGTH, [(at, at + 1) for at in range(MAX_CHAIN_LENGTH - 1)])
    assert len(steps(make_plan(longest).unwrap(), "start")) == MAX_CHAIN_LENGTH
