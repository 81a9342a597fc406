"""hbal -X against a stand-in master."""

import os
import signal

import pytest

from tests.support.master import MockMaster, instance_row, serving


@pytest.fixture
def master():
    with serving(MockMaster("abcd", [instance_row(name, "a") for name in "wxyz"])) as master:
        yield master


def test_the_moves_are_made_with_no_question(hbal, master):
    assert hbal(None, f"-L{master.path}").status == 0
    assert master.jobs == []
    assert hbal(None, f"-L{master.path}", "-X", "--reason=nightly", "--prio=low").status == 0
    assert sorted(master.homes().values()) == list("abcd")
    opcode = master.jobs[0]["ops"][0]
    assert opcode["priority"] == 10
    assert ["hbal", "nightly"] in [entry[:2] for entry in opcode["reason"]]


def test_only_the_first_set_is_sent_if_so_asked(hbal, master):
    done = hbal(None, f"-L{master.path}", "-X", "--first-job-group")
    assert (done.status, len(done.moves), master.sent()) == (0, 3, ["w"])


def test_the_flags_still_hold_when_the_cluster_is_read_again(hbal, master):
    """Only off a node that is down may the vCPU ratio be broken."""
    assert hbal(None, f"-L{master.path}", "-X", "-Oa", "--max-cpu=0.01").status == 0
    assert "a" not in master.homes().values()
    assert {job["ops"][0]["OP_ID"] for job in master.jobs} == {"OP_INSTANCE_MIGRATE"}


def test_a_failed_job_stops_the_run(hbal, master):
    master.failing = {("x", 0)}
    done = hbal(None, f"-L{master.path}", "-X")
    assert (done.status, master.sent()) == (1, ["w", "x"])
    assert "the link is down" in done.err


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 0), (signal.SIGTERM, 2)])
def test_signals_end_it_as_in_ganeti(hbal, master, number, status):
    master.after_job = lambda _: os.kill(os.getpid(), number)
    assert (hbal(None, f"-L{master.path}", "-X").status, master.sent()) == (status, ["w"])
