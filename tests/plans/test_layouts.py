"""Plans that greedy order misses, growing an instance, and moves between groups."""

import json
from collections import Counter

import pytest

import htools
from htools.ganeti.dump import write_dump
from htools.plans.cli.goals import MAKE_ROOM
from tests.support.clusters import GIB, cluster, node, shared, vm
from tests.support.commands import run_main
from tests.support.findings import found


def rbd(gib):
    return htools.size(memory=f"{gib}g", disk="10g", template="rbd")


def test_an_instance_makes_way_for_the_one_that_makes_room():
    guests = [shared("w", 12, "a"), shared("x", 6, "b"), shared("y", 10, "c")]
    plan = htools.make_room(cluster([node("a", 21), node("b", 13), node("c", 17)], guests), rbd(20), check_n1=False)
    assert [(row["instance"], row["primary"]) for row in plan.rows()] == [("x", "c"), ("w", "b")]


def test_a_search_that_rules_out_every_layout_says_so():
    site = cluster([node(name, 21) for name in "abc"], [shared(f"on-{name}", 12, name) for name in "abc"])
    plan = htools.make_room(site, rbd(12), check_n1=False)
    assert not plan.success and plan.undone[0].startswith("no layout of the instances that may move would do")


def test_a_repair_clears_the_only_node_that_will_do():
    nodes = [node("a", 33, tags=("ssd",)), node("b", 33), node("c", 17, tags=("ssd",))]
    guests = [shared("x", 16, "a"), shared("y", 20, "b", tags=("htools:require:ssd",))]
    plan = htools.repair(cluster(nodes, guests), check_n1=False)
    assert plan.success and [(row["instance"], row["primary"]) for row in plan.rows()] == [("x", "c"), ("y", "a")]


@pytest.mark.parametrize(
    ("tag", "rule"), [("service:web", "htools:iextags:service"), ("htools:clone:web", "htools:clonemax:web:node:1")]
)
@pytest.mark.parametrize(("start", "moves"), [("aaaaaaa", 4), ("aaabbbb", 2), ("aaaaabc", 2), ("aaabbcc", 0)])
def test_surplus_replicas_are_spread_evenly(tag, rule, start, moves):
    guests = [shared(f"web{at}", 2, on, tags=(tag,)) for at, on in enumerate(start)]
    plan = htools.repair(cluster([node(name) for name in "abc"], guests, tags=[rule]))
    spread = sorted(Counter(instance.nodes for instance in plan.cluster.instances.values()).values())
    assert (spread, len(plan.rows()), plan.success) == ([2, 2, 3], moves, False)


def test_many_instances_are_rescued_off_an_offline_node():
    guests = [vm(f"vm{at}", 1, on=["dead", "abc"[at % 3]]) for at in range(66)]
    plan = htools.repair(cluster([node("dead", offline=True), *(node(name) for name in "abc")], guests))
    assert plan.success and not found(plan.cluster)


@pytest.fixture
def grow(tmp_path, capsys):
    guests = [vm("db", 16, on="ab"), vm("w1", 16, on="ac"), vm("w2", 16, on="ac")]
    (path := tmp_path / "cluster.data").write_text(write_dump(cluster([node(n, 60) for n in "abc"], guests)).unwrap())

    def ask(figures):
        status, printed = run_main(MAKE_ROOM.main, path, "--json", "--grow", figures), capsys.readouterr()
        return status, json.loads(printed.out) if printed.out else printed.err

    return ask


def test_an_instance_grows_where_it_is_and_the_commands_are_only_printed(grow):
    status, plan = grow("name=db,memory=20g,vcpus=2,disk=20g")
    assert (status, plan["commands"]) == (0, [])
    assert plan["next_steps"] == [
        f"gnt-instance modify -B memory={20 * GIB},vcpus=2 db",
        f"gnt-instance grow-disk --absolute db 0 {20 * GIB}",
    ]


def test_an_instance_grows_after_the_fewest_moves_or_not_at_all(grow):
    assert len(grow("name=db,memory=40g")[1]["moves"]) == 1
    status, plan = grow("name=db,memory=61g")
    assert (status, plan["undone"][0]["obstacle"], plan["next_steps"]) == (1, "too-large", [])


@pytest.mark.parametrize(
    ("figures", "fault"),
    [
        ("name=dv,memory=20g", "no instance 'dv'; the instances are db"),
        ("memory=20g", "give the instance"),
        ("name=db,disk=1g", "cannot shrink"),
        ("name=db,template=rbd", "cannot change template"),
        ("name=db,gpu=1", "htools:has:gpu:N"),
    ],
)
def test_a_size_that_cannot_be_meant_is_refused(grow, figures, fault):
    status, error = grow(figures)
    assert status == 1 and fault in error


def full_row():
    guests = [vm(f"{one}-{other}", 26, on=[one, other]) for one in "abc" for other in "abc" if one != other]
    return cluster([*(node(name) for name in "abc"), *(node(name, group="annex") for name in "xyz")], guests)


def test_a_full_group_is_pointed_to_an_empty_one_before_it_is_told_to_buy():
    plan = htools.repair(full_row())
    assert not plan.commands and plan.undone[0].index("--to-group annex") < plan.undone[0].index("add nodes")
    assert str(plan).count("too full") == 1


def test_repair_balance_and_make_room_use_another_group():
    repaired = htools.repair(full_row(), to_groups=["annex"])
    assert repaired.success and len(repaired.rows()) == 2
    balanced = htools.balance(full_row(), to_groups=["annex"])
    assert {row["primaries_after"] for row in balanced.node_rows()} == {1} and not found(balanced.cluster)
    assert htools.make_room(full_row(), rbd(8), groups=["a"], to_groups=["annex"]).placements["new1"][0] in "abc"
