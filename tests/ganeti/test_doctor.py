"""Doctor's verdicts. `.ci/package-check` runs it on a real master."""

import pytest
from returns.result import Failure, Success

from htools import __version__
from htools.ganeti.plugin.doctor import of_default, of_launcher, of_parameters, of_records, of_reservations
from htools.ganeti.plugin.installation import AllocatorSettings, Launcher, launcher_on
from htools.ganeti.plugin.launcher import ENTRY_MODULE, START_HAIL
from htools.model.values import BadInput
from tests.support.commands import run

LOCAL, PACKAGED = "/usr/local/lib/ganeti/iallocators/pyhail", "/usr/lib/ganeti/iallocators/pyhail"
LINE, VERSION = f"exec python -c '{START_HAIL}' --mond \"$@\"", f"hail (htools) version {__version__}"
REWRITE = "ssh n2 htools install-plugin pyhail -- --mond"


@pytest.mark.parametrize(
    ("found", "state", "text", "command"),
    [
        (Success(Launcher(LOCAL, LINE, VERSION)), "ok", __version__, ""),
        (Success(Launcher("", "", "")), "FAULT", "there is no pyhail", "ssh n2 "),
        (Success(Launcher(LOCAL, "", "")), "FAULT", "another program", "ssh n2 mv"),
        (Success(Launcher(LOCAL, LINE, "python: not found")), "FAULT", "python: not found", REWRITE),
        (Success(Launcher(PACKAGED, LINE, "hail (htools) version 0.1")), "FAULT", "version 0.1", "apt install"),
        (Success(Launcher(PACKAGED, LINE.replace("--mond", ""), VERSION)), "FAULT", "has no flags", REWRITE),
        (Failure(BadInput("No route to host")), "FAULT", "No route to host", "gnt-cluster verify"),
    ],
)
def test_launchers(found, state, text, command):
    diagnosis = of_launcher("n2", found, "pyhail", ["--mond"])
    assert (diagnosis.state, text in diagnosis.text, command in diagnosis.command) == (state, True, True)


def test_a_node_is_asked_for_the_first_launcher_that_it_has(tmp_path, monkeypatch):
    run("htools", "install-plugin", "--folder", tmp_path, "--", "--mond")
    (tmp_path / "gnt-cluster").write_text('#!/bin/sh\nsh -c "$4" | sed "s/^/n1: /"; echo "n2: No route to host"\n')
    (tmp_path / "gnt-cluster").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")
    places = [tmp_path / "none", tmp_path / "pyhail", tmp_path / "gnt-cluster"]
    found = {node: launcher_on(node, places, ENTRY_MODULE) for node in ("n1", "n2")}
    assert of_launcher("n1", found["n1"], "pyhail", ["--mond"]).state == "ok"
    assert found["n2"] == Failure(BadInput("No route to host"))


def test_the_command_for_bad_parameters_keeps_the_good_ones():
    parameters = {
        "mond": True,
        "bogus": "1",
        "record": "/r",
        "no-capacity-checks": None,
        "restrict-allocation-to": "a,b",
    }
    diagnoses = list(of_parameters(parameters))
    assert [each.state for each in diagnoses] == ["FAULT", "FAULT", "note"]
    assert diagnoses[0].command.endswith(r"-params='-no-capacity-checks,restrict-allocation-to=a\,b'")


def test_a_default_that_does_not_exist_is_a_fault():
    assert [of_default(name, "pyhail").state for name in ("pyhail", "", "no-such")] == ["ok", "note", "FAULT"]


def test_a_tagged_cluster_needs_a_readable_database(tmp_path):
    def state(*tags):
        settings = AllocatorSettings("n1", tags, "pyhail")
        return next(of_reservations(tmp_path / "db", settings, Failure(BadInput("unread")), has_peers=True)).state

    assert (state(), state("htools:reservations")) == ("ok", "FAULT")
    (tmp_path / "db").write_text("not a database, though long enough to have a header")
    assert state("htools:reservations") == "FAULT"


def test_records_need_a_folder_that_can_be_made(tmp_path):
    (tmp_path / "file").touch()
    folders = (tmp_path / "new/folder", tmp_path / "file/folder", None)
    assert [of_records(folder, "pyhail", []).state for folder in folders] == ["ok", "FAULT", "note"]


def test_without_a_master_it_says_so_and_fails(tmp_path):
    done = run("htools", "doctor", f"-L{tmp_path}/none")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "1 fault found.")
    assert done.stdout.startswith("FAULT socket: cannot read")
