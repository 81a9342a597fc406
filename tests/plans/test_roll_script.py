"""The scripts of `roll` and `vacate`, run by a shell against stand-ins that print what Ganeti's commands print."""

import os
import re
import subprocess

import pytest

import htools
from tests.support.clusters import cluster, node, vm
from tests.support.reservations import vacated

GOOD = "/dev/drbd0 (147:0) in sync, status ok"
# The cluster is in files: `nodes` has the one instance's primary and secondary, and `others` any further rows.
STAND_IN = """#!/bin/sh
echo "${0##*/} $*" >>calls
case "${0##*/} $*" in
    "gnt-instance info"*) cat info ;;
    "gnt-instance list"*name,be/always_failover*) echo "db $(cat always_failover)" ;;
    "gnt-instance list"*status,be/always_failover*) echo "running:$(cat always_failover):$(cat nodes)" ;;
    "gnt-instance list"*) echo "running:$(cat nodes):db"; cat others ;;
    "gnt-instance migrate"*) IFS=: read -r primary secondary <nodes; echo "$secondary:$primary" >nodes ;;
    "gnt-node list"*) for node; do :; done; echo "$node $(cat boot_id)" ;;
    "gnt-cluster verify") cat verify ;;
    hook*) echo "boot-$2" >boot_id; [ ! -f after_hook ] || sh after_hook ;;
esac
"""
PLACE = cluster([node("n0", master=True), node("n1")], [vm("$(db)", on=["n1", "n0"])])


def info(secondary):
    halves = [f"on primary: {GOOD}", *([f"on secondary: {secondary}"] if secondary else [])]
    return "\n      ".join(("    - disk/0: drbd, size 1.0G", *halves, "  on primary: /dev/vg/lv (253:1)\n"))


@pytest.fixture
def master(tmp_path):
    files = {"roll.sh": htools.roll(PLACE).script(), "info": info(GOOD), "boot_id": "first", "nodes": "n1:n0\n"}
    files |= {"others": "ADMIN_down:n1::idle\n", "always_failover": "N", "calls": "", "verify": ""}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    for name in ("gnt-instance", "gnt-node", "gnt-cluster", "hook"):
        (tmp_path / name).write_text(STAND_IN)
        (tmp_path / name).chmod(0o755)
    return tmp_path


def roll(master, *words, script="roll.sh"):
    """Its result, and the commands that changed something."""
    environment = os.environ | {"PATH": f"{master}:{os.environ['PATH']}", "ROLL_PATIENCE": "0"}
    done = subprocess.run(["sh", script, *words], cwd=master, env=environment, capture_output=True, text=True)
    return done, [line for line in (master / "calls").read_text().splitlines() if not re.search(" (list|info) ", line)]


OUT, HOME = (f"gnt-instance migrate -f --no-runtime-changes -n {name} $(db)" for name in ("n0", "n1"))
WHOLE = [OUT, "hook -v n1", "gnt-cluster verify-disks", HOME, "hook -v n0", "gnt-cluster verify-disks"]


def test_it_calls_the_command_for_each_wave_and_says_what_to_do_for_the_master(master):
    done, calls = roll(master, "hook", "-v")
    assert (done.returncode, calls) == (0, WHOLE) and "n0 is the master" in done.stderr


@pytest.mark.parametrize(
    ("name", "text", "calls_made"),
    [
        ("info", info(None), 3),
        ("info", info("/dev/drbd0 (147:0) *RECOVERING* 12.50%, ETA 30s, status *DEGRADED*"), 3),
        ("info", info("/dev/drbd0 (147:0) in sync, status *DEGRADED*"), 3),
        ("boot_id", "(nodata)", 2),
        ("boot_id", "(unavail)", 2),
        ("boot_id", "first", 2),
    ],
)
def test_it_stops_until_the_nodes_are_back_and_in_sync_and_then_goes_on(master, name, text, calls_made):
    good = info(GOOD) if name == "info" else "second"
    (master / "bad").write_text(text)
    (master / "after_hook").write_text(f"mv bad {name}; rm after_hook")
    done, calls = roll(master, "hook", "-v")
    assert (done.returncode, calls) == (1, WHOLE[:calls_made])
    (master / name).write_text(good)
    done, calls = roll(master, *re.findall(r"--from \d+", done.stderr)[-1].split(), "hook", "-v")
    # Going on from the wait for sync activates the mirrors again.
    assert (done.returncode, calls) == (0, WHOLE[:calls_made] + WHOLE[2:])


@pytest.mark.parametrize(
    ("name", "text", "calls_made"),
    [
        ("others", "running:n1::newcomer\n", 1),
        ("others", "ERROR_nodedown:n1::newcomer\n", 1),
        ("others", "ERROR_wrongnode:n0:n1:astray\n", 1),
        ("info", info(None), 0),
        ("always_failover", "Y", 0),
    ],
)
def test_it_calls_no_command_that_would_stop_an_instance(master, name, text, calls_made):
    (master / name).write_text(text)
    done, calls = roll(master, "hook", "-v")
    assert (done.returncode, calls) == (1, WHOLE[:calls_made])


@pytest.mark.parametrize("words", [(), ("missing",), ("--from", "x", "hook"), ("--from", "99", "hook")])
def test_bad_usage_moves_nothing(master, words):
    done, calls = roll(master, *words)
    assert (done.returncode, calls) == (2, [])


def vacate(master):
    report = vacated(PLACE, "Nodes=n1", migrate_only=True)
    (master / "vacate.sh").write_text(report.script)
    return roll(master, script="vacate.sh")


def test_a_second_run_of_vacate_moves_nothing_back(master):
    assert [(done.returncode, calls) for done, calls in (vacate(master), vacate(master))] == [(0, [OUT])] * 2


@pytest.mark.parametrize(
    ("row", "verified", "status"),
    [
        ("running:n1::late", "", 1),
        ("running:n11::late", "", 0),
        ("ERROR_down:n0::late", "", 0),
        ("ERROR_down:n0::late", "  - ERROR: instance late: instance should not run on node n1", 1),
    ],
)
def test_vacate_fails_if_its_node_is_not_clear_at_the_end(master, row, verified, status):
    (master / "others").write_text(f"{row}\n")
    (master / "verify").write_text(f"{verified}\n")
    done, _ = vacate(master)
    assert done.returncode == status and ("late" in done.stderr) == bool(status)
