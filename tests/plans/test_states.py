"""What each status of an instance allows, in `check` and in the plans."""

import json
from typing import get_args

import pytest

from htools.model.instance import Status
from htools.model.status import MEANINGS
from tests.support.commands import run
from tests.support.luxi import LIVE, NODE, TABLES, as_master, master
from tests.support.master import MockMaster, instance_row, serving


def asked(rows, *words, nodes="abc", **changes):
    mock = MockMaster(nodes, rows)
    for name, change in changes.items():
        mock.nodes[name] |= change
    with serving(mock):
        return json.loads(run("htools", *words, f"-L{mock.path}", "--json").stdout)


def test_every_status_has_a_meaning():
    assert MEANINGS.keys() == set(get_args(Status))


def test_check_lists_an_instance_on_the_wrong_node_and_repair_names_the_cure():
    rows = [instance_row("shop", "ab", status="ERROR_wrongnode")]
    assert [(each["kind"], each["instances"]) for each in asked(rows, "check")["findings"]] == [
        ("wrong-node", ["shop"])
    ]
    plan = asked(rows, "repair")
    assert (plan["success"], plan["commands"]) == (False, [])
    assert "migrate --cleanup" in plan["undone"][0]["next_step"]


@pytest.mark.parametrize(
    ("nodes", "fields", "moves"),
    [
        ("a", {}, True),
        ("a", {"status": "ERROR_nodedown"}, False),
        ("ab", {"status": "ERROR_wrongnode"}, False),
        ("a", {"be/always_failover": True}, False),
        ("a", {"be/always_failover": True, "status": "ADMIN_down", "oper_state": False}, True),
    ],
)
def test_balance_moves_nothing_that_it_might_reboot(nodes, fields, moves):
    assert bool(asked([instance_row("web", nodes, **fields)], "balance", a={"drained": True})["commands"]) == moves


@pytest.mark.parametrize(("taken_gib", "moves"), [(20, True), (50, False)])
def test_a_crashed_instance_needs_its_memory_on_the_target(taken_gib, moves):
    crashed = instance_row("db", "a", status="ERROR_down", oper_state=False, **{"be/maxmem": 30 << 10})
    rows = [crashed, instance_row("big", "b", **{"be/maxmem": taken_gib << 10})]
    plan = asked(rows, "balance", "--no-capacity-checks", nodes="ab", a={"drained": True})
    assert any(command.endswith(" db") for command in plan["commands"]) == moves


def test_a_node_that_has_stopped_answering_is_critical():
    tables = TABLES | {"node": [NODE | {"name": "a"}, NODE | LIVE | {"name": "b"}]}
    with master(lambda question: as_master(question, tables)) as path:
        done = run("htools", "check", f"-L{path}", "--format", "nagios")
    assert done.returncode == 2
    assert done.stdout.startswith("HTOOLS CRITICAL")
    assert "node 'a' does not answer" in done.stdout
