"""A roll's script, run by a shell against stand-ins that print what Ganeti's commands print."""

import os
import re
import subprocess

import pytest

import htools
from tests.clusters import cluster, node, vm

GOOD = "/dev/drbd0 (147:0) in sync, status ok"
STAND_IN = """#!/bin/sh
echo "${0##*/} $*" >>calls
case "${0##*/} $*" in
    "gnt-instance info"*) cat info ;;
    "gnt-instance list"*always_failover) cat always_failover ;;
    "gnt-instance list"*) cat running ;;
    "gnt-node list"*) cat bootids ;;
    hook*) [ ! -f after_hook ] || sh after_hook ;;
esac
"""


def info(secondary):
    halves = [f"on primary: {GOOD}", *([f"on secondary: {secondary}"] if secondary else [])]
    return "\n      ".join(("    - disk/0: drbd, size 1.0G", *halves, "  on primary: /dev/vg/lv (253:1)\n"))


@pytest.fixture
def master(tmp_path):
    place = cluster([node("n0", master=True), node("n1")], [vm("$(db)", on=["n1", "n0"])])
    files = {"roll.sh": htools.roll(place).script(), "info": info(GOOD), "bootids": "dd87966d\n", "calls": ""}
    for name, text in (files | {"running": "n1 other N\n", "always_failover": "$(db) N\nother Y\n"}).items():
        (tmp_path / name).write_text(text)
    for name in ("gnt-instance", "gnt-node", "gnt-cluster", "hook"):
        (tmp_path / name).write_text(STAND_IN)
        (tmp_path / name).chmod(0o755)
    return tmp_path


def roll(master, *words):
    """Its result, and the commands that changed something."""
    environment = os.environ | {"PATH": f"{master}:{os.environ['PATH']}", "ROLL_PATIENCE": "0"}
    done = subprocess.run(["sh", "roll.sh", *words], cwd=master, env=environment, capture_output=True, text=True)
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
        ("bootids", "(nodata)\n", 2),
    ],
)
def test_it_stops_until_the_nodes_are_back_and_in_sync_and_then_goes_on(master, name, text, calls_made):
    good = (master / name).read_text()
    (master / "bad").write_text(text)
    (master / "after_hook").write_text(f"mv bad {name}; rm after_hook")
    done, calls = roll(master, "hook", "-v")
    assert (done.returncode, calls) == (1, WHOLE[:calls_made])
    (master / name).write_text(good)
    done, calls = roll(master, *re.findall(r"--from \d+", done.stderr)[-1].split(), "hook", "-v")
    assert (done.returncode, calls) == (0, WHOLE)


@pytest.mark.parametrize(
    ("name", "text", "calls_made"),
    [
        ("running", "n1 newcomer Y\n", 1),
        ("running", "n1 newcomer (nodata)\n", 1),
        ("info", info(None), 1),
        ("always_failover", "$(db) Y\n", 0),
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
