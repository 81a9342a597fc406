import json

import pytest

from tests.support.cibs import cib, clone, primitive
from tests.support.commands import ROOT, run

CIB, SERVICES = ROOT / "examples/standby.xml", ROOT / "examples/services.toml"
FENCING, NOON = ROOT / "examples/fencing.xml", ("--now", "2030-01-31T12:00:00Z")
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


@pytest.mark.parametrize(("zone", "is_banned"), [("UTC", False), ("UTC-2", True)])
def test_now_is_local_time(zone, is_banned):
    done = run("htools", "clones", FENCING, "--now", "2030-01-31 19:00:00", env={"TZ": zone})
    assert ("cli-ban-wiki-on-node3" in done.stdout) == is_banned


def test_a_bad_time_is_a_usage_error():
    done = run("htools", "clones", FENCING, "--now", "noon")
    assert (done.returncode, done.stderr.count("\n"), "not 'noon'" in done.stderr) == (2, 1, True)


def test_the_graph_shows_fencing_and_migration():
    dot = run("htools", "clones", FENCING, *NOON, "--dot").stdout
    assert '[label="fence node1 (reboot)", shape=octagon' in dot
    assert '[label="migrate_to wiki on node3 (to node2)", shape=box, color=blue]' in dot


def test_the_page_has_the_grid_the_reasons_and_the_order(tmp_path):
    assert "Actions, in order" in run("htools", "clones", FENCING, *NOON, "--html", tmp_path / "plan.html").stdout
    page = (tmp_path / "plan.html").read_text()
    assert '<th>mail</th><td class="leaves">started → none</td><td></td><td class="arrives">none → started' in page
    assert "the only node left; node1 is unclean" in page
    assert "<th>6</th><td>start mail on node3</td><td>1-2, 5</td>" in page


def test_names_stay_text_in_the_page_and_warnings_go_to_stderr():
    done = run("htools", "clones", "-", "--html", "-", stdin=cib(primitive("&lt;i>"), **{"&lt;b>": 1}))
    assert ("<i>" in done.stdout, "<b>" in done.stdout, "start &lt;i&gt; on n1" in done.stdout) == (False, False, True)
    assert done.stderr == "Warning: the unknown cluster option '<b>' is ignored\n"


def test_the_page_does_not_overwrite_the_input(tmp_path):
    (tmp_path / "cib.xml").write_text(cib())
    assert run("htools", "clones", tmp_path / "cib.xml", "--html", tmp_path / "cib.xml").returncode == 1
    assert (tmp_path / "cib.xml").read_text() == cib()


def test_services_have_a_page_too():
    assert "the allocator&#x27;s choice" in run("htools", "clones", SERVICES, *ON_RACKS, "--html", "-").stdout


def test_the_page_shows_a_migration_as_one(tmp_path):
    (tmp_path / "n.csv").write_text("name,cpus,memory,rack\na,8,68g,1\nb,8,68g,1\nc,8,68g,2\n")
    replicas = "".join(f"db-{at},1,4g,{node},htools:clone:db\n" for at, node in enumerate("ab", 1))
    (tmp_path / "i.csv").write_text(f"name,vcpus,memory,node,tags\n{replicas}")
    service = (
        'name = "db"\ncount = 2\nmax-per = { rack = 1 }\ntemplate = "diskless"\nmemory-mib = 4096\nvcpus = 1\nos = "x"'
    )
    done = run(
        "htools",
        "clones",
        "-",
        "--cluster",
        "n.csv",
        "i.csv",
        "--html=-",
        stdin=f"[[service]]\n{service}",
        cwd=tmp_path,
    )
    assert "live-migrate db-2 from b to c" in done.stdout
    assert (done.stdout.count("(migration)"), "stop" in done.stdout) == (2, False)
