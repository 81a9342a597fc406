import json

import pytest

from tests.clones.cibs import cib, clone, primitive
from tests.commands import ROOT, run

CIB, SERVICES = ROOT / "examples/standby.xml", ROOT / "examples/services.toml"
ON_RACKS = ("--cluster", "examples/racks.json")


def test_json_has_the_placement_and_the_graph():
    report = json.loads(run("htools", "clones", CIB, "--json").stdout)
    assert report["placement"]["db"] == [{"node": "node2", "role": "Unpromoted"}, {"node": "node3", "role": "Promoted"}]
    by_id = {action["id"]: action for action in report["actions"]}
    start = next(action for action in by_id.values() if action["task"] == "start")
    assert (start["resource"], start["node"]) == ("address", "node3")
    awaited = [(by_id[each]["task"], by_id[each]["resource"], by_id[each]["node"]) for each in start["after"]]
    assert ("promoted", "db-clone", None) in awaited


def test_blocked_actions_are_in_every_report():
    text = cib(primitive("a", target_role="Stopped") + primitive("b"), '<rsc_order id="o" first="a" then="b"/>')
    for flags in ([], ["--dot"]):
        assert "start b on n1: because of order o" in run("htools", "clones", "-", *flags, stdin=text).stdout
    assert json.loads(run("htools", "clones", "-", "--json", stdin=text).stdout)["blocked"] == [
        {"task": "start", "resource": "b", "instance": "b", "node": "n1", "reason": "because of order o"}
    ]


def test_names_stay_text_in_the_graph():
    dot = run("htools", "clones", "-", "--dot", stdin=cib(clone("é&quot;\\", clone_max=1))).stdout
    assert '2 [label="start é\\"\\\\:0 on n1", shape=box];\n  1 -> 2;' in dot


def test_a_cib_is_planned_without_numpy():
    imports = run("htools", "clones", CIB, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "msgspec" in imports
    assert "numpy" not in imports


@pytest.mark.parametrize(("source", "flags"), [(CIB, ()), (SERVICES, ON_RACKS)], ids=["cib", "toml"])
def test_a_file_as_an_editor_saves_it_gives_the_same_plan(tmp_path, source, flags):
    text = source.read_text().replace("= 4096", "= 4096.0").replace("\n", "\r\n\r\n")
    (tmp_path / "saved").write_text("\r\n" + text, encoding="utf-8-sig")
    clean = run("htools", "clones", source, *flags)
    assert (clean.returncode, clean.stdout) == (0, run("htools", "clones", tmp_path / "saved", *flags).stdout)


@pytest.mark.parametrize(
    ("data", "flags", "words"),
    [
        (b"<cib>", (), "malformed XML"),
        (b"# caf\xe9", ON_RACKS, "not UTF-8"),
        (b"\n" * (2 << 20), ON_RACKS, "larger than the limit of 1 MiB"),
    ],
    ids=["xml", "encoding", "size"],
)
def test_bad_input_is_one_line_and_exit_1(tmp_path, data, flags, words):
    (tmp_path / "input").write_bytes(data)
    done = run("htools", "clones", tmp_path / "input", *flags)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert words in done.stderr


def test_services_need_a_cluster():
    assert "--cluster" in run("htools", "clones", SERVICES).stderr


def test_the_allocators_flags_apply():
    done = run("htools", "clones", SERVICES, *ON_RACKS, "--restrict-allocation-to=node1,node2", "--json")
    assert {place["node"] for place in json.loads(done.stdout)["placement"]["cache"]} == {"node1", "node2"}


def cache_nodes(spec, *flags):
    done = run("htools", "clones", "-", *ON_RACKS, "--json", *flags, stdin=spec)
    return {place["node"] for place in json.loads(done.stdout)["placement"]["cache"]}


def test_replicas_obey_the_rules_in_their_tags():
    assert cache_nodes(SERVICES.read_text() + 'tags = ["htools:require:rack:b"]') == {"node3", "node4"}


def test_replicas_keep_off_reserved_nodes(tmp_path):
    state, now = tmp_path / "reservations.db", ("--now", "2030-01-01T12:00:00")
    free = cache_nodes(SERVICES.read_text())
    words = ("Reservation=held", "StartTime=now", "Duration=60", "Users=ann", "Flags=IGNORE_JOBS")
    made = run("htools", "reservation", "create", "--state", state, *ON_RACKS, *now, *words, f"Nodes={','.join(free)}")
    assert made.returncode == 0, made.stderr
    elsewhere = cache_nodes(SERVICES.read_text(), "--reservations", state, *now)
    assert len(elsewhere) == 2
    assert elsewhere.isdisjoint(free)
