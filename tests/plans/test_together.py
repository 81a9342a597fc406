"""Plans on clusters that use several features at once."""

import json

import pytest

import htools
from htools.capacity import cli as capacity
from htools.check import cli as check
from htools.plans.cli.goals import DRAIN
from htools.reservations import cli as reservation
from tests.support.clusters import cluster, node, shared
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
