"""Plans on clusters that use several features at once."""

import json

import pytest

import htools
from htools.capacity import cli as capacity
from htools.check import cli as check
from htools.plans.cli.goals import CONSOLIDATE, DRAIN, MAKE_ROOM
from htools.reservations import cli as reservation
from tests.support.clusters import GIB, cluster, node, shared, vm
from tests.support.commands import ROOT, run_main


@pytest.fixture
def ask(tmp_path, capsys):
    def asked(main, site, *words):
        htools.save(site, tmp_path / "cluster.data")
        status, printed = run_main(main, tmp_path / "cluster.data", "--json", *words), capsys.readouterr()
        return status, json.loads(printed.out) if printed.out else printed.err

    return asked


def test_a_memory_ratio_can_be_asked_of_any_command(ask, capsys):
    site = cluster([node(name) for name in "ab"], [shared(name, 40, name, status="ADMIN_down") for name in "ab"])
    assert [ask(DRAIN.main, site, "--nodes=a", f"--memory-ratio={ratio}")[0] for ratio in (1, 1.5)] == [1, 0]
    assert [ask(check.main, site, f"--memory-ratio={ratio}")[1]["ok"] for ratio in (0.5, 1)] == [False, True]
    assert "from 0.001 to 999" in ask(check.main, site, "--memory-ratio=0")[1]
    assert ask(capacity.main, site, "--size=memory=8g,disk=1g", "--memory-ratio=1.5")[0] == 0


def test_a_memory_ratio_lets_no_plan_start_more_than_is_free(ask):
    site = cluster([node(name) for name in "ab"], [shared(name, 40, name) for name in "ab"])
    assert ask(DRAIN.main, site, "--nodes=a", "--memory-ratio=2")[0] == 1


def test_vacate_refuses_a_key_that_no_node_has(capsys):
    window = "Features=rack:4", "StartTime=2041-03-05", "Duration=1-0"
    assert run_main(reservation.main, "vacate", "--cluster", ROOT / "examples/allocate.json", *window, "--tolerate=rak")
    assert "cannot tolerate 'rak'" in capsys.readouterr().err


def test_the_json_of_check_points_to_drain(ask):
    site = cluster([node("a", drained=True), node("b"), node("c")], [shared("web", 4, "a")])
    assert "htools drain --nodes a" in check.check_json(site, [])["advice"][0]


def test_instances_that_change_to_one_group_share_a_warning():
    site = cluster([node("a"), *(node(name, group="annex") for name in "xy")], [shared(name, 4, "a") for name in "vw"])
    assert str(htools.drain(site, "a", to_groups=["annex"])).count("to group annex; a file") == 1


def test_a_stopped_instance_grows_only_if_the_group_is_n1_once_it_runs(ask):
    site = cluster([node("a"), node("b")], [shared("idle", 4, "a", status="ADMIN_down"), shared("busy", 40, "b")])
    assert [ask(MAKE_ROOM.main, site, f"--grow=name=idle,memory={gib}g")[0] for gib in (20, 60)] == [0, 1]


def test_a_disk_grows_in_the_volume_group_that_it_is_in(ask):
    hosts = [node(name, tags=(f"htools:vg:ssd:{20 * GIB}",)) for name in "abc"]
    site = cluster(hosts, [vm("db", on="ab", tags=(f"htools:vg:ssd:{10 * GIB + 128}",)), vm("web", on="bc")])
    assert [ask(MAKE_ROOM.main, site, f"--grow=name=db,disk={gib}g")[0] for gib in (15, 30)] == [0, 1]
    assert "do not put disk 0 of web in ssd" in ask(MAKE_ROOM.main, site, "--grow=name=web,disk=ssd:11g")[1]


def test_no_node_is_freed_while_instances_wait_on_an_offline_one():
    hosts = [*(node(name) for name in "abcd"), node("down", 128, offline=True)]
    site = cluster(hosts, [shared("x", 50, "down"), shared("y", 50, "down"), shared("z", 20, "a")])
    plan = htools.consolidate(site)
    assert not plan.success and not plan.freed and "htools repair" in str(plan)


def test_min_disk_is_named_where_it_refuses_a_disk():
    text = str(htools.drain(cluster([node(name) for name in "abc"], [vm("db", on="ab")]), "b", min_disk=0.999))
    assert "beyond what --min-disk keeps" in text and "forthcoming" not in text


def test_min_disk_does_not_stop_a_migration_to_a_node_that_has_the_disk():
    site = cluster([node(name) for name in "abc"], [vm("db", on="ab")])
    assert htools.drain(site, "a", migrate_only=True, min_disk=0.999).success


def test_min_disk_lets_memory_grow_on_a_node_that_is_short_of_disk(ask):
    guests = [vm("db", on="ab"), vm("store", disk_gib=800, on="ba")]
    site = cluster([node("a"), node("b")], guests)
    assert ask(MAKE_ROOM.main, site, "--grow=name=db,memory=8g", "--min-disk=0.5")[0] == 0
    assert ask(MAKE_ROOM.main, site, "--grow=name=db,disk=20g", "--min-disk=0.5")[0] == 1


def test_consolidate_does_not_pack_the_nodes_that_are_reserved_for_tomorrow(ask, tmp_path, capsys):
    site = cluster([node(name) for name in "abcde"], [shared(f"on-{name}", 8, name) for name in "cde"])
    htools.save(site, tmp_path / "before.data")
    words = "Nodes=a,b", "Users=ann", "StartTime=2041-03-05", "Duration=1-0", f"--cluster={tmp_path}/before.data"
    assert run_main(reservation.main, "create", f"--state={tmp_path}/db", *words) == 0
    capsys.readouterr()
    _, plan = ask(CONSOLIDATE.main, site, f"--reservations={tmp_path}/db", "--now=2041-03-04T12:00")
    assert len(plan["freed"]) == 2 and not any(command.split()[-2] in ("a", "b") for command in plan["commands"])


def test_no_node_is_freed_whose_instance_has_no_other_place():
    hosts = [node("a", tags=("ssd",)), node("b"), node("c")]
    site = cluster(hosts, [shared("db", 8, "a", tags=("htools:require:ssd",))])
    assert not htools.consolidate(site, nodes=["a"], check_n1=False).freed
