"""--apply against a stand-in master."""

import io
import json
import os
import pty
import signal
import subprocess
import sys
import syslog
from contextlib import contextmanager

import pytest

from htools.check import cli as check
from htools.ganeti.hbal import cli as hbal
from htools.plans import executor
from htools.plans.cli.goals import BALANCE, MAKE_ROOM, REPAIR
from tests.support.commands import BIN, run, run_main
from tests.support.master import HangUpError, MockMaster, instance_row, serving


@pytest.fixture
def master():
    """`balance` moves three of the four off a, one after another."""
    with serving(MockMaster("abcd", [instance_row(name, "a") for name in "wxyz"])) as master:
        yield master


@pytest.fixture
def applied(capsys, monkeypatch):
    monkeypatch.setattr(executor, "TIMEOUT_S", 0.2)

    def apply(master, *words, command=BALANCE):
        status = run_main(command.main, f"-L{master.path}", "--apply", "--yes", "--json", *words)
        printed = capsys.readouterr()
        report = json.loads(printed.out)
        assert report["success"] == (status == 0)
        return report["applied"] | {"status": status, "said": printed.err, "commands": report["commands"]}

    return apply


def fates(account):
    return [job["fate"] for job in account["jobs"]]


def hang_up_on(method, times=1):
    left = [times]

    def hook(question):
        if question["method"] == method and left[0]:
            left[0] -= 1
            raise HangUpError

    return hook


@contextmanager
def started(master, *words, stdin=subprocess.DEVNULL):
    command = [BIN / "htools", "balance", f"-L{master.path}", "--apply", *words]
    with subprocess.Popen(command, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(process, words):
    assert any(words in line for line in iter(process.stdout.readline, ""))


def test_a_plan_is_carried_out_and_a_second_run_sends_nothing(master, applied):
    account = applied(master)
    assert (account["status"], fates(account)) == (0, ["done"] * 3)
    assert [command for job in account["jobs"] for command in job["commands"]] == account["commands"]
    assert sorted(master.homes().values()) == list("abcd")
    assert [job["ops"][0]["reason"][0][:2] for job in master.jobs] == [["htools", "balance"]] * 3
    assert (applied(master)["jobs"], len(master.jobs)) == ([], 3)


def test_moves_that_share_no_node_are_sent_before_either_is_waited_for(applied):
    rows = [instance_row(name, on) for name, on in zip("wxyz", "aabb", strict=True)]
    with serving(MockMaster("abcd", rows)) as master:
        assert fates(applied(master)) == ["done"] * 2
        assert "SubmitJob SubmitJob" in " ".join(question["method"] for question in master.asked)


def test_a_failed_job_stops_the_plan_with_an_account(master, applied):
    master.after_job = lambda _: master.failing.update((name, 0) for name in "wxyz")
    account = applied(master)
    assert (account["status"], account["ending"], fates(account)) == (1, "failed", ["done", "failed", "not-sent"])
    assert len(master.jobs) == 2
    assert all(words in account["said"] for words in ("1 move done:", "the link is down", "1 move not sent:"))


def test_a_job_that_fails_halfway_says_how_far_it_got(applied):
    tagged = instance_row("x", "ab", tags=["htools:require:ssd"])
    with serving(MockMaster("abcd", [tagged])) as master:
        master.nodes["b"]["tags"] = master.nodes["c"]["tags"] = ["ssd"]
        master.failing = {("x", 1)}
        account = applied(master, command=REPAIR)
    assert (fates(account), master.homes()) == (["failed"], {"x": "ba"})
    assert "(1 of 2 steps done): the link is down" in account["said"]


def test_hbal_migrates_off_a_node_that_it_was_only_told_is_offline(master):
    assert run_main(hbal.main, f"-L{master.path}", "-X", "-O", "a", "--priority", "low") == 0
    assert "a" not in master.homes().values()
    assert {(op["OP_ID"], op["priority"]) for job in master.jobs for op in job["ops"]} == {("OP_INSTANCE_MIGRATE", 10)}


@pytest.mark.parametrize("uuid", ["0", "9"])
def test_the_order_of_the_uuids_calls_for_no_move(applied, uuid):
    """If b fails, Ganeti's order finds `large` a home only if it is the last, and so leaves first."""
    homes = {"p": "a24", "q": "c24", "r": "d24", "s": "d8", "large": "b24", "t": "b8", "u": "b8", "v": "b8"}
    rows = [
        instance_row(name, home[0], uuid=uuid if name == "large" else f"5{name}", **{"be/maxmem": int(home[1:]) << 10})
        for name, home in homes.items()
    ]
    with serving(MockMaster("abcd", rows)) as master:
        account = applied(master, "--size", "memory=32g,vcpus=1,disk=1g,template=rbd", command=MAKE_ROOM)
    assert (account["status"], master.jobs) == (0, [])


def test_a_refused_job_is_not_offered_again(master, applied):
    master.refusal = "Queue drained"
    account = applied(master)
    assert fates(account) == ["failed", "not-sent", "not-sent"]
    assert account["jobs"][0]["error"] == "the master refused it: Queue drained"
    assert [question["method"] for question in master.asked].count("SubmitJob") == 1


def drain(master):
    for name in "bcd":
        master.nodes[name]["drained"] = True


def remove(master):
    master.instances = {name: row for name, row in master.instances.items() if row["pnode"] != "a"}


def set_all(**fields):
    return lambda master: [row.update(fields) for row in master.instances.values()]


def silence(master):
    del master.nodes["d"]["mtotal"]
    master.tables = lambda: {"group": [], "network": [], "instance": [], "node": [master.nodes["d"]]}


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (drain, "is drained"),
        (remove, "it is gone"),
        (set_all(status="ADMIN_down", oper_state=False), "its status is ADMIN_down, not running"),
        (set_all(**{"be/always_failover": True}), "cannot move as planned"),
        (silence, "node 'd' does not answer"),
    ],
)
def test_nothing_more_is_sent_once_the_cluster_has_changed(master, applied, change, why):
    master.after_job = lambda _: change(master)
    account = applied(master)
    assert (account["status"], fates(account), len(master.jobs)) == (1, ["done", "not-sent", "not-sent"], 1)
    assert why in account["why"]


def test_the_reservations_and_the_clock_are_read_again(master, applied, tmp_path):
    database, live = tmp_path / "reservations.db", f"-L{master.path}"
    words = "Name=m", "StartTime=now", "Duration=60", "Users=ann", "Nodes=b,c,d", "Flags=IGNORE_JOBS"
    create = "htools", "reservation", "create", "--state", database, live
    run(*create, "Name=far", "StartTime=now+52weeks", "Duration=60", "Users=ann", "Nodes=a", "Flags=IGNORE_JOBS")
    master.after_job = lambda _: run(*create, *words)
    account = applied(master, "--reservations", database, "--now", "now+2days")
    assert fates(account) == ["done", "not-sent", "not-sent"]
    assert "reservation m" in account["why"]


def test_a_job_whose_reply_was_lost_is_found_and_not_sent_again(master, applied):
    master.after = hang_up_on("SubmitJob")
    assert fates(applied(master)) == ["done"] * 3
    assert len(master.jobs) == 3


def test_a_job_that_may_not_have_arrived_is_not_sent_again(master, applied):
    master.before = hang_up_on("SubmitJob")
    account = applied(master)
    assert (account["ending"], fates(account), master.jobs) == ("lost", ["unknown", "not-sent", "not-sent"], [])


@pytest.mark.parametrize(("times", "expected"), [(2, ["done"] * 3), (-1, ["running", "not-sent", "not-sent"])])
def test_a_master_that_is_away_is_waited_for_but_not_for_ever(master, applied, times, expected):
    away = hang_up_on("QueryJobs", times)
    master.before = lambda question: master.jobs and away(question)
    assert fates(applied(master)) == expected


def test_an_instance_that_a_migration_would_reboot_stays(master, applied):
    set_all(**{"be/always_failover": True})(master)
    assert (applied(master)["commands"], master.jobs) == ([], [])


def test_an_instance_that_runs_against_all_reports_is_not_failed_over(master, applied):
    set_all(status="ADMIN_down")(master)
    assert (applied(master)["ending"], master.jobs) == ("declined", [])


def test_a_job_that_comes_while_the_cluster_is_read_has_it_read_again(master, applied):
    def start_one(question):
        if question["method"] == "QueryClusterInfo" and len(master.jobs) == 1:
            master.holding = True
            master.queue([{"OP_ID": "OP_INSTANCE_MIGRATE", "instance_name": master.sent()[0], "target_node": "a"}])
        elif question["method"] == "QueryJobs" and master.holding:
            master.holding, master.after_job = False, lambda _: drain(master)

    master.after = start_one
    assert fates(applied(master)) == ["done", "not-sent", "not-sent"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["examples/allocate.json", "--yes"], "only with -L"),
        (["--rapi", "https://127.0.0.1:1", "--yes"], "only with -L"),
        (["-L{}"], "no terminal"),
        (["-L{}", "--yes", "--script"], "either --script or --apply"),
    ],
)
def test_it_refuses_before_it_reads_anything(master, words, message, capsys, monkeypatch):
    monkeypatch.setattr(os, "isatty", lambda _: False)
    assert run_main(BALANCE.main, "--apply", *(word.format(master.path) for word in words)) != 0
    assert message in capsys.readouterr().err
    assert master.asked == []


@pytest.mark.parametrize(("typed", "status", "jobs"), [(b"yes\n", 0, 3), (b"\n", 1, 0)])
def test_it_shows_the_plan_and_asks(master, typed, status, jobs):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, typed)
    with started(master, stdin=terminal) as process:
        shown, question, _ = process.communicate(timeout=60)[0].partition("Carry out 3 moves? [y/N]")
    os.close(keyboard)
    os.close(terminal)
    assert (process.returncode, len(master.jobs), bool(question), "3 moves" in shown) == (status, jobs, True, True)


@pytest.mark.parametrize(("again", "said"), [(False, "1 move done:"), (True, "1 move left running:")])
def test_a_first_ctrl_c_lets_running_jobs_finish_and_a_second_leaves_them(master, again, said):
    master.holding = True
    with started(master, "--yes") as process:
        read_until(process, "sent job 1")
        process.send_signal(signal.SIGINT)
        read_until(process, "Nothing more will be sent")
        if again:
            process.send_signal(signal.SIGINT)
        else:
            master.holding = False
        assert said in process.stdout.read()
        assert (process.wait(), len(master.jobs)) == (130, 1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_cancels_the_job_that_has_not_started_and_leaves_an_account(master, number):
    master.paused = True
    with started(master, "--yes") as process:
        read_until(process, "sent job 1")
        process.send_signal(number)
        assert "1 move canceled:" in process.stdout.read()
        assert (process.wait(), [job["status"] for job in master.jobs]) == (130, ["canceled"])


def test_a_failure_cancels_the_job_beside_it_that_has_not_started(applied):
    rows = [instance_row(name, on) for name, on in zip("wxyz", "aabb", strict=True)]
    with serving(MockMaster("abcd", rows)) as master:
        master.failing = {(name, 0) for name in "wxyz"}
        master.after = lambda _: setattr(master, "paused", bool(master.jobs))
        assert fates(applied(master)) == ["failed", "canceled"]


def test_a_job_that_is_overtaken_in_the_queue_is_cancelled_checked_and_sent_again(master, applied):
    def overtake(question):
        if question["method"] == "SubmitJob" and len(master.jobs) == 1:
            master.queue([{"OP_ID": "OP_INSTANCE_STARTUP", "instance_name": "z"}])
        master.paused &= question["method"] != "CancelJob"

    master.paused, master.after = True, overtake
    account = applied(master)
    assert (account["status"], [job["job_id"] for job in account["jobs"]]) == (0, [3, 4, 5])
    assert master.jobs[0]["status"] == "canceled"


@pytest.mark.parametrize(("paused", "fate"), [(True, "canceled"), (False, "done")])
def test_an_instance_that_is_started_before_its_failover_is_spared_or_else_named(master, applied, paused, fate):
    set_all(status="ADMIN_down", oper_state=False)(master)
    master.paused = paused
    master.after = lambda _: (
        master.jobs and master.instances[master.sent()[0]].update(status="running", oper_state=True)
    )
    account = applied(master)
    assert (account["ending"], fates(account)[0], len(master.jobs)) == ("changed", fate, 1)


@pytest.fixture
def misplaced():
    """`repair` moves each to b or c, one after another."""
    rows = [instance_row(name, "a", tags=["htools:require:ssd"]) for name in "xyz"]
    with serving(MockMaster("abc", rows)) as master:
        master.nodes["b"]["tags"] = master.nodes["c"]["tags"] = ["ssd"]
        yield master


def test_an_instance_that_its_tags_pin_fails_neither_repair_nor_check(misplaced, applied, capsys):
    misplaced.nodes["c"]["tags"] = []
    assert applied(misplaced, command=REPAIR)["status"] == run_main(check.main, f"-L{misplaced.path}") == 0
    assert "pin to one node" in capsys.readouterr().out


def test_repair_goes_on_after_a_failed_job(misplaced, applied):
    misplaced.before = lambda _: misplaced.jobs and misplaced.failing.add((misplaced.sent()[0], 0))
    account = applied(misplaced, command=REPAIR)
    assert (account["status"], account["ending"], fates(account)) == (1, "failed", ["failed", "done", "done"])


def test_repair_leaves_out_the_move_that_counted_on_the_failed_one(applied):
    def row(name, on, gib, *tags):
        return instance_row(name, on, tags=list(tags), **{"be/maxmem": gib << 10})

    rows = [row("big", "a", 32, "htools:require:ssd"), row("lodger", "b", 32), row("z", "d", 1, "htools:require:gpu")]
    with serving(MockMaster("abcd", rows)) as master:
        master.nodes["b"]["tags"], master.nodes["a"]["tags"] = ["ssd"], ["gpu"]
        master.failing = {("lodger", 0)}
        account = applied(master, "--no-capacity-checks", command=REPAIR)
    jobs = {job["instance"]: job for job in account["jobs"]}
    assert [jobs[name]["fate"] for name in ("lodger", "big", "z")] == ["failed", "not-sent", "done"]
    assert "cannot move as planned" in jobs["big"]["error"]


def test_repair_stops_once_somebody_cancels_one_of_its_jobs(misplaced, applied):
    misplaced.after = lambda _: misplaced.jobs and misplaced.jobs[0].update(status="canceled")
    assert fates(applied(misplaced, command=REPAIR)) == ["failed", "not-sent", "not-sent"]


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda master: master.nodes["b"].update(tags=[]), "ssd"),
        (lambda master: master.instances["x"].update(pnode="a"), "x is on a, not on"),
        (lambda master: master.instances["x"].update(status="ERROR_down", oper_state=False), "x should be running"),
    ],
)
def test_it_is_not_done_unless_the_goal_holds_at_the_end(misplaced, applied, change, why):
    misplaced.after_job = lambda job: job["id"] == 3 and change(misplaced)
    account = applied(misplaced, command=REPAIR)
    assert (account["status"], account["ending"], fates(account)) == (1, "unmet", ["done"] * 3)
    assert why in account["why"]
    assert "Done" not in account["said"]


def test_room_that_is_taken_meanwhile_has_not_been_made(applied):
    rows = [instance_row(name, on, **{"be/maxmem": 20 << 10}) for name, on in zip("xy", "ab", strict=True)]
    with serving(MockMaster("ab", rows)) as master:
        master.after_job = lambda _: [node.update(drained=True) for node in master.nodes.values()]
        size = "memory=48g,vcpus=1,disk=1g,template=rbd"
        account = applied(master, "--size", size, "--no-capacity-checks", command=MAKE_ROOM)
    assert (account["ending"], fates(account)) == ("unmet", ["done"])
    assert "the allocator says" in account["why"]


class FillingDisk(io.StringIO):
    def __init__(self, is_full):
        super().__init__()
        self.is_full = is_full

    def flush(self):
        if self.is_full():
            raise OSError("No space left on device")


def test_a_plan_that_cannot_be_shown_is_not_carried_out(master, monkeypatch):
    monkeypatch.setattr(sys, "stdout", FillingDisk(lambda: True))
    with pytest.raises(OSError, match="No space"):
        BALANCE.main([f"-L{master.path}", "--apply", "--yes"])
    assert master.jobs == []


@pytest.mark.parametrize("full", [["stdout"], ["stdout", "stderr"]])
def test_the_account_goes_elsewhere_once_the_disk_is_full(master, full, monkeypatch, capsys):
    logged = []
    monkeypatch.setattr(syslog, "syslog", lambda _, line: logged.append(line))
    with monkeypatch.context() as patch:
        for stream in full:
            patch.setattr(sys, stream, FillingDisk(lambda: master.jobs))
        BALANCE.main([f"-L{master.path}", "--apply", "--yes"])
    said = "".join(logged) if "stderr" in full else capsys.readouterr().err
    assert all(words in said for words in ("Done: 3 moves.", *(f"for {name} done" for name in master.sent())))


def test_a_second_run_sends_nothing_beside_the_first_and_waits_for_its_jobs_once_that_is_killed(master, applied):
    master.holding = True
    with started(master, "--yes") as first:
        read_until(first, "sent job 1")
        refused = BALANCE.main([f"-L{master.path}", "--apply", "--yes"])
        assert "another run is carrying out a plan" in refused.failure().message
    master.asked.clear()
    with started(master, "--yes") as rerun:
        read_until(rerun, "Waiting for job 1")
        assert {question["method"] for question in master.asked} == {"QueryJobs"}
        master.holding = False
        assert rerun.wait(60) == 0
    assert (len(set(master.sent())), len(master.jobs), sorted(master.homes().values())) == (3, 3, list("abcd"))
