"""The copies on the master candidates. Each node is a folder, and `gnt-cluster` a stand-in that runs `peer`."""

import contextlib
import errno
import io
import os
import shlex
import shutil
from pathlib import Path

import pytest
from returns.result import Success

from htools.ganeti import peers
from htools.reservations import copies, store
from htools.reservations.cli import main
from htools.reservations.store import adopt, read_history
from tests.support.clusters import cluster, node
from tests.support.commands import run_main
from tests.support.databases import DAMAGE, VERSION_1, kill_a_writer, names_in, nth, write

CLUSTER = cluster([node("a", master=True), node("b"), node("c"), node("down", offline=True), node("regular")])


class Nodes:
    def __init__(self, folder):
        self.folder, self.unreachable, self.cut_short = folder, set(), False
        for name in "abc":
            (folder / name).mkdir()
        self.a, self.b, self.c = (folder / name / "db" for name in "abc")

    def gnt_cluster(self, verb, flag, argument):
        name = flag.removeprefix("--node=")
        there = argument.replace(f"{self.folder}/a/", f"{self.folder}/{name}/")
        if name in self.unreachable:
            return Success(f"------\nnode: {name}\nssh: No route to host\n\nreturn code = 255\n")
        if verb == "copyfile":
            Path(there).write_bytes(Path(argument).read_bytes()[: 5000 if self.cut_short else None])
            return Success("")
        with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.redirect_stderr(output):
            run_main(main, *shlex.split(there.partition("htools reservation ")[2]))
        return Success(f"Welcome\n{output.getvalue()}")

    def pass_(self, force=False):
        answers = copies.ask_candidates(self.a, CLUSTER)
        return copies.catch_up(self.a, answers) + copies.distribute(self.a, answers, force)


@pytest.fixture
def nodes(tmp_path, monkeypatch):
    nodes = Nodes(tmp_path)
    (tmp_path / "candidates").write_text("a\nb\nc\ndown\n")
    monkeypatch.setenv("TZ", "UTC")
    monkeypatch.setattr(peers, "CANDIDATES", tmp_path / "candidates")
    monkeypatch.setattr(peers, "gnt_cluster", nodes.gnt_cluster)
    monkeypatch.setattr(copies, "MAX_AT_ONCE", 1)
    write(nodes.a, nth(0)).unwrap()
    assert nodes.pass_() == []
    return nodes


def test_a_failed_copy_is_reported_and_made_by_the_next_pass(nodes):
    write(nodes.a, nth(1)).unwrap()
    nodes.unreachable = {"b"}
    (fault,) = nodes.pass_()
    assert "on b: ssh: No route to host" in fault and names_in(nodes.c) == ["ann_1", "ann_2"]
    nodes.unreachable = set()
    assert [fault[:19] for fault in copies.copy_faults(nodes.a, CLUSTER)] == ["b has an older copy"]
    assert nodes.pass_() == copies.copy_faults(nodes.a, CLUSTER) == []
    assert store.read_events(nodes.b) == store.read_events(nodes.a) and list(nodes.folder.glob("*/*.sent.*")) == []


def test_a_snapshot_that_is_cut_short_replaces_nothing(nodes):
    write(nodes.a, nth(1)).unwrap()
    nodes.cut_short = True
    assert ["cannot be used" in fault for fault in nodes.pass_()] == [True, True]
    assert names_in(nodes.b) == ["ann_1"]


@pytest.mark.parametrize("lost", [False, True])
def test_a_master_that_missed_a_change_takes_it_in_and_passes_it_on(nodes, lost):
    write(nodes.c, nth(1)).unwrap()
    if lost:
        nodes.a.unlink()
    assert "up to date from c" in nodes.pass_()[-1]
    assert names_in(nodes.a) == names_in(nodes.b) == ["ann_1", "ann_2"]


def test_more_changes_on_the_master_do_not_outvote_one_that_it_lacks(nodes):
    write(nodes.b, f"Name=theirs {nth(1)}").unwrap()
    for number in (2, 3):
        write(nodes.a, nth(number)).unwrap()
    (fault,) = nodes.pass_()
    assert "b has changes" in fault and names_in(nodes.b) == names_in(Path(f"{nodes.a}.from-b")) == ["ann_1", "theirs"]
    assert nodes.pass_(force=True) == [] and names_in(nodes.b) == names_in(nodes.a)
    assert [names_in(kept) for kept in nodes.b.parent.glob("db.superseded.*")] == [["ann_1", "theirs"]]


def test_a_damaged_copy_is_replaced_only_by_force(nodes):
    DAMAGE["one letter"](nodes.b)
    (fault,) = nodes.pass_()
    assert "is damaged" in fault and "--force" in fault
    assert nodes.pass_(force=True) == [] and names_in(nodes.b) == ["ann_1"] and Path(f"{nodes.b}.damaged.1").exists()


def test_an_older_snapshot_that_arrives_late_is_not_taken(nodes):
    _, older = store.read_snapshot(nodes.a).unwrap()
    write(nodes.b, nth(1)).unwrap()
    assert adopt(nodes.b, older, 0o644).unwrap().number == 2 and names_in(nodes.b) == ["ann_1", "ann_2"]


def test_a_version_1_copy_with_a_leftover_journal_takes_the_migrated_file(nodes):
    for path in (nodes.a, nodes.b, nodes.c):
        shutil.copy(VERSION_1, path)
    assert nodes.pass_() == []
    kill_a_writer(nodes.b)
    write(nodes.a, nth(0)).unwrap()
    assert nodes.pass_() == [] and read_history(nodes.b) == read_history(nodes.a) and names_in(nodes.b)[-1] == "ann_4"


def test_candidates_that_cannot_be_listed_are_not_taken_for_none(nodes):
    peers.CANDIDATES.unlink()
    assert "cannot read" in nodes.pass_(force=True)[0]


def test_a_full_disk_leaves_no_file_and_names_the_stale_copies(nodes, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write(nodes.a, nth(1)).unwrap()
    files = sorted(nodes.a.parent.iterdir())
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        faults = nodes.pass_()
        assert "No space left" in write(nodes.a, nth(2)).failure().message
    assert [fault.partition(":")[0][-4:] for fault in faults] == ["on b", "on c"]
    assert all("the master cannot write a snapshot" in fault and "No space left" in fault for fault in faults)
    assert sorted(nodes.a.parent.iterdir()) == files
    assert nodes.pass_() == [] and names_in(nodes.b) == ["ann_1", "ann_2"]
