"""--apply against a stand-in master."""

import json
import os
import pty
import signal
import subprocess
from contextlib import contextmanager

import pytest

from htools.cli import balance, hbal, make_room, repair
from htools.live import executor
from tests.applying.master import HangUpError, MockMaster, instance_row, serving
from tests.commands import BIN, run


@pytest.fixture
def master():
    """`balance` moves three of the four off a, one after another."""
    with serving(MockMaster("abcd", [instance_row(name, "a") for name in "wxyz"])) as master:
        yield master


@pytest.fixture
def applied(capsys, monkeypatch):
    monkeypatch.setattr(executor, "PATIENCE_S", 0.2)

    def apply(master, *words, command=balance):
        status = command.main([f"-L{master.path}", "--apply", "--yes", "--json", *map(str, words)])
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
        account = applied(master, command=repair)
    assert (fates(account), master.homes()) == (["failed"], {"x": "ba"})
    assert "(1 of 2 steps done): the link is down" in account["said"]


def test_hbal_migrates_off_a_node_that_it_was_only_told_is_offline(master):
    assert hbal.main([f"-L{master.path}", "-X", "-O", "a", "--priority", "low"]) == 0
    assert "a" not in master.homes().values()
    assert {(op["OP_ID"], op["priority"]) for job in master.jobs for op in job["ops"]} == {("OP_INSTANCE_MIGRATE", 10)}


@pytest.mark.parametrize(("uuid", "needs_moves"), [("0", True), ("9", False)])
def test_room_is_made_for_the_instances_in_the_order_of_their_uuids(applied, uuid, needs_moves):
    """If b fails, `large` finds a home only if it leaves before the small ones. The last in order leaves first."""
    homes = {"p": "a24", "q": "c24", "r": "d24", "s": "d8", "large": "b24", "t": "b8", "u": "b8", "v": "b8"}
    rows = [
        instance_row(name, home[0], uuid=uuid if name == "large" else f"5{name}", **{"be/maxmem": int(home[1:]) << 10})
        for name, home in homes.items()
    ]
    with serving(MockMaster("abcd", rows)) as master:
        account = applied(master, "--size", "memory=32g,vcpus=1,disk=1g,template=rbd", command=make_room)
    assert (account["status"], bool(master.jobs)) == (0, needs_moves)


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
        (set_all(**{"be/always_failover": True}), "would reboot"),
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
    master.after_job = lambda _: run("htools", "reservation", "create", "--state", database, live, *words)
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


def test_a_reboot_is_not_agreed_to_in_advance(master, applied):
    set_all(**{"be/always_failover": True})(master)
    account = applied(master)
    assert (account["ending"], master.jobs) == ("declined", [])
    assert "would reboot" in account["why"]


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
    with pytest.raises(SystemExit) as refusal:
        balance.main(["--apply", *(word.format(master.path) for word in words)])
    assert message in f"{refusal.value}{capsys.readouterr().err}"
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


def test_a_second_run_sends_nothing_beside_the_first_and_waits_for_its_jobs_once_that_is_killed(master, applied):
    master.holding = True
    with started(master, "--yes") as first:
        read_until(first, "sent job 1")
        with pytest.raises(SystemExit, match="another run is carrying out a plan"):
            applied(master)
    master.asked.clear()
    with started(master, "--yes") as rerun:
        read_until(rerun, "Waiting for job 1")
        assert {question["method"] for question in master.asked} == {"QueryJobs"}
        master.holding = False
        assert rerun.wait(60) == 0
    assert (len(set(master.sent())), len(master.jobs), sorted(master.homes().values())) == (3, 3, list("abcd"))
