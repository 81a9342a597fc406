"""The commands that predict the master's allocator take the flags that the master gives it."""

import json

import pytest

from htools.cli import launcher
from htools.cli.explain import main as explain
from tests.commands import run
from tests.dropin.test_luxi import INFO, LIVE, NODE, TABLES, as_master, master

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
