"""`balance`, `repair` and `make-room`, run as a user runs them."""

import json
import os
import pty
import subprocess
from contextlib import suppress

import pytest

from htools.cli.entry import main_of
from htools.ganeti.formats import read_cluster
from tests.support.commands import BIN, ROOT, run_main
from tests.support.gnt_instance import Shell

DRIFTED = str(ROOT / "examples/drifted.data")
LARGE = "--size=memory=90g,vcpus=8,disk=100g,template=rbd"


@pytest.fixture
def htools(capsys):
    """In this process, which spares each call the imports."""

    def call(command, *words):
        return run_main(main_of(command), *words), capsys.readouterr().out

    return call


def as_json(htools, *words):
    status, output = htools(*words, "--json")
    plan = json.loads(output)
    assert status == (0 if plan["success"] else 1)
    return plan


def test_check_points_to_repair_which_repairs_what_it_lists(htools):
    assert "`htools repair`" in htools("check", DRIFTED)[1]
    assert "repair" not in htools("check", ROOT / "examples/datacenter.data")[1]
    findings, plan = json.loads(htools("check", DRIFTED, "--json")[1])["findings"], as_json(htools, "repair", DRIFTED)
    assert plan["before"]["violations"] == findings
    assert (plan["success"], plan["after"]["violations"], len(plan["moves"])) == (True, [], 2)
    assert {move["reason"] for move in plan["moves"]} <= {each["text"] for each in findings}


def test_the_figures_of_a_plan_add_up(htools):
    plan = as_json(htools, "balance", DRIFTED)
    moves, before, after = plan["moves"], plan["before"], plan["after"]
    assert plan["commands"] == [command for move in moves for command in move["commands"]]
    assert plan["traffic_mib"] == sum(move["traffic_mib"] for move in moves) > 0
    assert before["score"] - after["score"] == pytest.approx(sum(move["gain"] for move in moves))
    assert after["score"] == pytest.approx(moves[-1]["score"])
    assert after["nodes"]["node2"]["primaries"] < before["nodes"]["node2"]["primaries"] == 8


def test_a_budget_binds_and_is_no_failure_of_balance(htools):
    assert len(as_json(htools, "balance", DRIFTED, "--max-moves=2")["moves"]) == 2
    plan = as_json(htools, "balance", DRIFTED, "--max-traffic=20g")
    assert plan["success"] and 0 < plan["traffic_mib"] <= 20 * 1024
    assert "of 20 GiB of traffic spent" in plan["undone"][0]["why"]
    assert not as_json(htools, "repair", DRIFTED, "--max-moves=1")["success"]


def test_a_script_runs_its_commands_and_fails_if_something_is_left(htools, tmp_path):
    for flags, status in (((), 0), (("--exclude-instances", "dns1,dns2"), 1)):
        script = htools("repair", DRIFTED, "--script", *flags)[1]
        done = Shell(tmp_path, read_cluster((ROOT / DRIFTED).read_bytes()).unwrap().cluster).run(script)
        assert done.commands == as_json(htools, "repair", DRIFTED, *flags)["commands"] != []
        assert done.commands == [line for line in script.splitlines() if line.startswith("gnt-instance")]
        assert (done.status, "service:dns" in done.stderr) == (status, bool(status))


def test_make_room_takes_sizes_or_the_request(htools):
    plan = as_json(htools, "make-room", DRIFTED, LARGE, "--size=memory=4g,disk=10g,name=tiny")
    assert plan["moves"] and set(plan["placements"]) == {"new1", "tiny"}
    plan = as_json(htools, "make-room", ROOT / "examples/too-large.json")
    assert (len(plan["moves"]), list(plan["placements"])) == (1, ["warehouse.example.org"])
    assert as_json(htools, "make-room", ROOT / "examples/allocate.json")["headline"].endswith("already")


def test_a_refused_make_room_gives_the_allocators_reason(htools):
    status, output = htools("make-room", DRIFTED, "--size=memory=200g,disk=10g")
    assert status == 1
    assert "allows at most 128 GiB of memory, not 200 GiB" in output


def test_a_plan_keeps_off_reserved_nodes(htools, tmp_path):
    database, now = tmp_path / "r.db", "--now=2027-01-01T00:00:00"
    words = ("ReservationName=team", "Users=ann", "Nodes=node5", "StartTime=now", "Duration=1-0", "Flags=IGNORE_JOBS")
    assert htools("reservation", "create", *words, f"--cluster={DRIFTED}", "--state", database, now)[0] == 0
    plan = as_json(htools, "repair", DRIFTED, "--reservations", database, now)
    assert "outsiders" in {each["kind"] for each in plan["before"]["violations"]}
    assert "outsiders" not in {each["kind"] for each in plan["after"]["violations"]}
    assert plan["after"]["nodes"]["node5"]["primaries"] == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("balance", "--group=mian"), "there is no group 'mian'; there is only main"),
        (("repair", "--exclude-instances=db1,dsn1"), "no instance 'dsn1'; the nearest of the 25 instances are dns1"),
        (("balance", "--max-traffic=5x"), "unknown unit 'x'"),
        (("balance", "--max-moves=-1"), "is not a whole number"),
        (("balance", f"--html={DRIFTED}"), "would overwrite the cluster's file"),
        (("make-room",), "has no `request`; say what needs room"),
        (("make-room", "--size=memory=1g,disk=1g,group=other"), "there is no group 'other'"),
    ],
)
def test_bad_input_gets_one_line(capsys, words, message):
    assert run_main(main_of(words[0]), *words[1:], DRIFTED) == 1
    output, error = capsys.readouterr()
    assert message in error and error.count("\n") == 1 and not output


def test_a_terminal_is_shown_progress_and_the_output_is_not():
    ours, theirs = pty.openpty()
    words, environment = [BIN / "htools", "balance", DRIFTED, "--json"], os.environ | {"TERM": "xterm"}
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=theirs, env=environment) as process:
        os.close(theirs)
        shown = b""
        # Linux ends a terminal's output with an error.
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
        os.close(ours)
        moves = json.load(process.stdout)["moves"]
    assert f"Planning: {len(moves)} moves so far".encode() in shown
