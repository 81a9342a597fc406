"""A command loads only its own subject, since start-up is most of its time on a small cluster."""

import json

import pytest

from tests.support.commands import ROOT, run

SUBJECTS = {"capacity", "check", "clones", "explain", "plans", "reservations"}
PROBE = "import sys; from htools.cli.entry import run; s = run(sys.argv[1], sys.argv[2:]); print(s, *sys.modules)"
SIZE = "memory=8g,vcpus=2,disk=50g"


def modules_loaded(*words):
    ran = run("python", "-c", PROBE, *words)
    status, *modules = ran.stdout.splitlines()[-1].split()
    assert status in ("0", "1")
    assert "Error" not in ran.stderr
    return set(modules)


def subjects_in(modules):
    return {name.split(".")[1] for name in modules if name.startswith("htools.")} & SUBJECTS


@pytest.mark.parametrize(
    ("line", "subjects"),
    [
        # The findings of `check` are also the work of the commands that list them.
        ("hail examples/allocate.json", set()),
        ("sets examples/one-switch.json", set()),
        ("hspace --simulate=p,4,2t,128g,16 -l 1", set()),
        ("explain examples/allocate.json", {"explain"}),
        ("check examples/allocate.json", {"check"}),
        ("check examples/allocate.json --format nagios", {"check"}),
        (f"capacity examples/allocate.json --size {SIZE} --json", {"capacity", "check"}),
        ("repair examples/allocate.json", {"plans", "check"}),
    ],
)
def test_a_command_loads_no_other_subject(line, subjects):
    assert subjects_in(modules_loaded(*line.split())) == subjects


def test_hail_loads_nothing_that_only_a_flag_or_a_live_cluster_needs():
    needless = {"htools.backend", "htools.ganeti.dump", "highspy", "pathlib", "rich", "socket", "sqlite3", "ssl"}
    assert not needless & modules_loaded("hail", "examples/allocate.json")


def test_check_loads_the_reservations_for_a_tag_that_names_one(tmp_path):
    message = json.loads((ROOT / "examples/allocate.json").read_text())
    next(iter(message["instances"].values()))["tags"] = ["htools:reservation:gone"]
    (tmp_path / "tagged.json").write_text(json.dumps(message))
    assert "reservations" in subjects_in(modules_loaded("check", tmp_path / "tagged.json"))
