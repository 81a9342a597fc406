import pytest

from tests.support.cibs import STARTED, cib, clone, colocation, node, pairs, planned, prefer, primitive
from tests.support.scenarios import homes, waits_for

SIZES = ({"cpu": 4}, {"cpu": 6})


def sized(name, cpu, **meta):
    return primitive(name, pairs("utilization", {"cpu": cpu}), **meta)


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [("default", "n1 n2 n1"), ("utilization", "n1 n2 n2"), ("balanced", "n2 n1 n2"), ("minimal", "n1 n1 n2")],
)
def test_strategies(strategy, expected):
    plan = planned(cib(sized("a", 2) + sized("b", 2) + sized("c", 3), capacities=SIZES, placement_strategy=strategy))
    assert [where for name in "abc" for where in homes(plan, name)] == expected.split()


@pytest.mark.parametrize(
    ("resources", "constraints"),
    [
        (f'<group id="g">{sized("a", 2)}{sized("b", 3)}</group>', ""),
        (sized("a", 2) + sized("b", 3), colocation("b", "a")),
        (clone("a", sized("a", 2), clone_max=1) + sized("b", 3), colocation("b", "a-clone")),
    ],
    ids=["group", "colocation", "clone"],
)
def test_room_is_found_for_all_that_must_be_together(resources, constraints):
    plan = planned(cib(resources, constraints, capacities=SIZES, placement_strategy="utilization"))
    assert homes(plan, "a") == homes(plan, "b") == ["n2"]


def test_priority_takes_the_room_once_it_is_free():
    resources = sized("a", 5) + sized("b", 5, priority=1)
    plan = planned(cib(resources, n2=node({"a": STARTED}), capacities=SIZES, placement_strategy="utilization"))
    assert waits_for(plan, "start b n2", "stop a n2")
    assert [(cause.kind, cause.subject) for cause in plan.outcomes[0].reasons] == [("capacity", "cpu")]


def test_two_migrations_can_swap_places():
    resources = sized("a", 4, allow_migrate="true") + sized("b", 4, allow_migrate="true")
    nodes = node({"a": STARTED}), node({"b": STARTED})
    locations = prefer("a", "n2") + prefer("b", "n1")
    plan = planned(cib(resources, locations, *nodes, capacities=SIZES, placement_strategy="utilization"))
    assert plan.blocked == ()
    assert waits_for(plan, "migrate_to b n2", "stop a n1")


@pytest.mark.parametrize(
    ("strategy", "colour", "options", "expected"),
    [
        ("none", "red", {}, "n1"),
        ("migrate-on-red", "red", {}, "n2"),
        ("migrate-on-red", "yellow", {}, "n1"),
        ("only-green", "yellow", {}, "n2"),
        ("progressive", "yellow", {"node_health_yellow": -150}, "n2"),
        ("progressive", "-150", {"node_health_base": 60}, "n1"),
        ("custom", "red", {"node_health_red": 0}, "n1"),
    ],
)
def test_health(strategy, colour, options, expected):
    ailing = node(**{"#health-disk": colour, "#health-cpu": "green", "#health-bonus": 0})
    healthy = node(**{"#health-disk": -options.get("node_health_base", 0)})
    text = cib(primitive("a"), prefer("a", "n1"), ailing, healthy, node_health_strategy=strategy, **options)
    assert homes(planned(text), "a") == [expected]


def test_a_resource_can_be_exempt_from_health():
    resources = clone("a", allow_unhealthy_nodes="true") + clone("b")
    plan = planned(cib(resources, n1=node(**{"#health": "red"}), node_health_strategy="migrate-on-red"))
    assert (homes(plan, "a"), homes(plan, "b")) == (["n1", "n2"], ["n2"])


@pytest.mark.parametrize(
    ("rack", "score", "expected"), [("X", "INFINITY", ["n2"]), ("y", "INFINITY", []), ("x", "-INFINITY", [])]
)
def test_colocation_by_attribute(rack, score, expected):
    constraints = prefer("a", "n2", "-INFINITY") + prefer("b", "n1", "-INFINITY")
    constraints += colocation("b", "a", score, 'node-attribute="rack"')
    plan = planned(cib(primitive("a") + primitive("b"), constraints, node(rack="x"), node(rack=rack)))
    assert homes(plan, "b") == expected


@pytest.mark.parametrize(("score", "expected"), [(5, "n1"), (50, "n2")])
def test_a_finite_colocation_weighs_against_the_promotion_score(score, expected):
    constraints = prefer("b", "n2", 1000) + colocation("a-clone", "b", score, 'rsc-role="Promoted"')
    text = cib(clone("a", promotable="true") + primitive("b"), constraints, node(master_a=20), node(master_a=10))
    assert homes(planned(text), "a", "Promoted") == [expected]
