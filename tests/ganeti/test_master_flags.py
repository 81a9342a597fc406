"""The commands that predict the master's allocator take the flags that the master gives it."""

import json
from unittest.mock import ANY

import pytest

from htools.explain.cli import main as explain
from htools.ganeti.plugin import launcher
from tests.support.commands import run
from tests.support.luxi import INFO, LIVE, NODE, TABLES, as_master, master

EMPTY = TABLES | {"instance": [], "node": [NODE | LIVE | {"name": name} for name in "abc"]}
SIZE = "--size=name=web,memory=8g,disk=1g,template=rbd"


def master_with(parameters):
    info = {"success": True, "result": INFO | {"default_iallocator": "pyhail", "default_iallocator_params": parameters}}
    return master(lambda asked: info if asked["method"] == "QueryClusterInfo" else as_master(asked, EMPTY))


def asked(parameters, command, *flags):
    with master_with(parameters) as path:
        return run("htools", command, f"-L{path}", SIZE, *flags)


def test_explain_takes_the_parameters_under_its_own_flags():
    only_a = {"restrict-allocation-to": "a"}
    done = asked(only_a, "explain", "--json")
    assert json.loads(done.stdout)["reply"]["result"] == ["a"]
    assert done.stderr == "As the master's allocator: --restrict-allocation-to=a\n"
    overruled = asked(only_a, "explain", "--json", "--restrict-allocation-to=b")
    assert (json.loads(overruled.stdout)["reply"]["result"], overruled.stderr) == (["b"], "")


@pytest.mark.parametrize(("parameters", "chosen"), [({}, "a"), ({"restrict-allocation-to": "b"}, "b")])
def test_the_parameters_come_after_the_launchers_flags(tmp_path, monkeypatch, capsys, parameters, chosen):
    (tmp_path / "pyhail").write_text(f"exec python -c '{launcher.START_HAIL}' --restrict-allocation-to=a \"$@\"")
    monkeypatch.setattr(launcher, "SEARCH_PATH", (tmp_path,))
    with master_with(parameters) as path:
        explain([f"-L{path}", SIZE, "--json"])
    assert json.loads(capsys.readouterr().out)["reply"]["result"] == [chosen]


def test_room_is_counted_and_made_where_the_allocator_may_use_it():
    only_a = {"restrict-allocation-to": "a", "no-capacity-checks": None}
    assert json.loads(asked(only_a, "capacity", "--json").stdout)["count"] == 6
    assert "'room web'=6;" in asked(only_a, "check", "--format=nagios").stdout
    assert json.loads(asked(only_a, "make-room", "--json").stdout)["placements"] == {"web": ["a"]}


def test_a_parameter_that_fails_every_request_is_an_error_but_hides_no_finding():
    done = asked({"colour": "red"}, "explain")
    assert (done.returncode, "--colour=red, which fails every request" in done.stderr) == (1, True)
    done = asked({"colour": "red"}, "check", "--format=nagios")
    assert (done.returncode, "fails every request" in done.stderr) == (0, True)


def test_new_replicas_go_only_where_the_allocator_may_put_them(tmp_path):
    spec = 'name = "db"\ncount = 1\ntemplate = "rbd"\nmemory-mib = 1024\nvcpus = 1\ndisks-mib = [1024]\nos = "x"'
    (tmp_path / "spec.toml").write_text(f"[[service]]\n{spec}")
    for only in "ab":
        with master_with({"restrict-allocation-to": only}) as path:
            assert f" -n {only} " in run("htools", "clones", tmp_path / "spec.toml", f"-L{path}").stdout


def test_when_names_a_node_that_the_allocator_may_use():
    for only in "ab":
        with master_with({"restrict-allocation-to": only}) as path:
            done = run("htools", "reservation", "when", "Duration=60", f"-L{path}", SIZE, "StartTime=now", "--json")
        assert json.loads(done.stdout)["nodes"] == [only]


RESERVE_B = ["reservation", "create", "--no-copy", "Name=ml", "StartTime=now", "Duration=60", "Users=ann", "Nodes=b"]


def reserving_master(parameters, jobs, tags=(), tables=EMPTY):
    def answer(asked):
        if asked["method"] == "SubmitJob":
            jobs.extend(*asked["args"])
            return {"success": True, "result": 7}
        if asked["method"] == "QueryClusterInfo":
            return {"success": True, "result": INFO | {"tags": tags, "default_iallocator_params": parameters}}
        return as_master(asked, tables)

    return master(answer)


@pytest.mark.parametrize("others", [{}, {"colour": "red"}])
def test_live_commands_use_the_allocators_database(tmp_path, others):
    tables = EMPTY | {"instance": TABLES["instance"][:1]}
    with reserving_master({"reservations": f"{tmp_path}/db"} | others, [], tables=tables) as path:
        before = run("htools", "check", f"-L{path}")
        assert (before.returncode, f"no reservation database at {tmp_path}/db" in before.stderr) == (0, True)
        assert run("htools", *RESERVE_B, "Flags=IGNORE_JOBS", f"-L{path}").returncode == 0
        findings = json.loads(run("htools", "check", f"-L{path}", "--json").stdout)["findings"]
    assert (tmp_path / "db").exists() and [finding["kind"] for finding in findings] == ["outsiders"]


@pytest.mark.parametrize(
    ("state", "tags", "is_tagged", "said"),
    [
        ("db", [], True, "gets the tag"),
        ("db", ["htools:reservations"], False, ""),
        # With the tag, the allocator would refuse every request for want of its own database.
        ("other", [], False, "does not heed"),
    ],
)
def test_a_reservation_that_the_allocator_heeds_tags_the_cluster(tmp_path, state, tags, is_tagged, said):
    jobs = []
    with reserving_master({"reservations": f"{tmp_path}/db"}, jobs, tags) as path:
        done = run("htools", *RESERVE_B, f"-L{path}", "--state", tmp_path / state)
    assert (done.returncode, said in done.stderr) == (0, True)
    opcode = {"OP_ID": "OP_TAGS_SET", "kind": "cluster", "tags": ["htools:reservations"], "reason": ANY}
    assert jobs == [opcode] * is_tagged
