"""Relocation, evacuation, group change and a new secondary, through the real command."""

from tests.support.clusters import cluster, node, vm, with_node
from tests.support.messages import ask, evacuate, relocate

FOUR = [node(f"n{at}") for at in (1, 2, 3, 4)]


def steps(job):
    return [(op["OP_ID"].removeprefix("OP_INSTANCE_"), op.get("remote_node") or op.get("target_node")) for op in job]


def test_relocating_replaces_a_secondary_or_moves_a_shared_primary():
    hosted = cluster(FOUR, [vm("mirrored", on=["n1", "n2"]), vm("shared", template="rbd", on=["n4"])])
    assert ask(hosted, relocate("mirrored", "n2"))["result"] == ["n3"]
    assert ask(hosted, relocate("shared", "n4"))["result"] == ["n3"]


def test_a_local_instance_cannot_be_relocated():
    reply = ask(cluster(FOUR, [vm("local", template="plain", on=["n1"])]), relocate("local", "n1"))
    assert (reply["success"], reply["result"]) == (False, [])
    assert "Can't relocate non-mirrored instances" in reply["info"]


def test_each_evacuation_mode_has_its_own_steps():
    hosted = cluster(FOUR, [vm("db", on=["n1", "n2"])])
    results = {mode: ask(hosted, evacuate(mode, "db"))["result"] for mode in ("primary-only", "secondary-only", "all")}
    assert {mode: (moved[0][2], steps(jobs[0])) for mode, (moved, _, jobs) in results.items()} == {
        "primary-only": (["n2", "n1"], [("MIGRATE", None)]),
        "secondary-only": (["n1", "n4"], [("REPLACE_DISKS", "n4")]),
        "all": (["n4", "n3"], [("REPLACE_DISKS", "n4"), ("MIGRATE", None), ("REPLACE_DISKS", "n3")]),
    }


def test_leaving_an_offline_primary_starts_with_a_failover():
    hosted = cluster(with_node(FOUR, "n1", offline=True), [vm("db", on=["n1", "n2"])])
    _, _, (job,) = ask(hosted, evacuate("all", "db"))["result"]
    assert [action for action, _ in steps(job)] == ["MIGRATE", "REPLACE_DISKS", "MIGRATE", "REPLACE_DISKS"]


def test_a_forthcoming_instance_fails_over_cold():
    hosted = cluster(FOUR, [vm("soon", template="rbd", on=["n1"], forthcoming=True)])
    assert steps(ask(hosted, evacuate("primary-only", "soon"))["result"][2][0]) == [("FAILOVER", "n4")]


def test_nothing_fails_over_to_a_drained_secondary():
    hosted = cluster(with_node(FOUR, "n2", drained=True), [vm("db", on=["n1", "n2"])])
    moved, [(name, reason)], jobs = ask(hosted, evacuate("primary-only", "db"))["result"]
    assert (moved, name, jobs) == ([], "db", [])
    assert "n2 is drained" in reason


def test_an_exclusion_tag_stops_a_move_unless_it_is_forced_and_then_warns():
    twins = [vm(f"db{at}", template="rbd", on=[f"n{at}"], tags=("svc:db",)) for at in (1, 2)]
    request, tags = evacuate("primary-only", "db1"), ["htools:iextags:svc"]
    _, [(_, reason)], _ = ask(cluster(FOUR[:2], twins, tags=tags), request)["result"]
    assert all(word in reason for word in ("db2", "svc:db", "FailTags"))
    forced = ask(cluster(with_node(FOUR[:2], "n1", drained=True), twins, tags=tags), request)
    assert forced["result"][0] == [["db1", "a", ["n2"]]]
    assert "svc:db" in forced["info"].partition("; Warning: ")[2]


def test_a_forced_move_warns_of_a_secondary_that_is_short_of_memory():
    hosts = [node("n1"), node("n2", drained=True), node("n3", 8)]
    reply = ask(cluster(hosts, [vm("db", 16, on=["n1", "n2"])]), relocate("db", "n2"))
    assert reply["result"] == ["n3"]
    assert "n3" in reply["info"].partition("; Warning: ")[2]


def test_an_evacuation_that_strands_one_in_the_order_given_is_tried_largest_first():
    hosts = [node("n1"), node("n2", 33), node("n3", 17)]
    hosted = cluster(hosts, [vm(name, gib, template="rbd", on=["n1"]) for name, gib in (("small", 16), ("large", 32))])
    moved, failed, _ = ask(hosted, evacuate("primary-only", "small", "large"))["result"]
    assert (moved, failed) == ([["large", "a", ["n2"]], ["small", "a", ["n3"]]], [])


def test_a_group_change_takes_the_target_by_uuid_or_name():
    hosts = [node(f"{name}{at}", group=name) for name in "abc" for at in (1, 2)]
    hosted = cluster(hosts, [vm("db", on=["a1", "a2"])])
    for target, chosen in ((["uuid-b"], "b"), (["b"], "b"), ([], "c")):
        moved, _, _ = ask(hosted, {"type": "change-group", "instances": ["db"], "target_groups": target})["result"]
        assert moved == [["db", chosen, [f"{chosen}2", f"{chosen}1"]]]


def test_a_new_secondary_is_one_name_and_is_given_once():
    hosted = cluster(FOUR, [vm("local", template="plain", on=["n4"]), vm("db", on=["n3", "n2"])])
    assert ask(hosted, {"type": "allocate-secondary", "name": "local"})["result"] == "n1"
    assert "already has a secondary" in ask(hosted, {"type": "allocate-secondary", "name": "db"})["info"]
