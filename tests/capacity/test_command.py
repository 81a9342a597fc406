"""`htools capacity` and the example scripts, run as a user runs them."""

import csv
import json
import os
import pty
import re
import subprocess
from xml.etree import ElementTree

import pytest

import htools
from htools.capacity.cli import main
from tests.support.clusters import cluster, node, vm
from tests.support.commands import BIN, ROOT, run, run_main
from tests.support.messages import message

DATACENTER = ROOT / "examples/datacenter.data"
WEB = "memory=8g,vcpus=2,disk=50g"


def racks():
    nodes = [node(f"n{at}", tags=(f"rack:{(at + 1) // 2}",)) for at in (1, 2, 3, 4)]
    return json.dumps(message(cluster(nodes, [vm("both", on=("n1", "n2")), vm("half", on=("n1", "n3"))])))


@pytest.fixture
def report_on(tmp_path, capsys):
    def report(text, *flags):
        (tmp_path / "cluster").write_text(text)
        status = run_main(main, tmp_path / "cluster", "--json", *flags)
        printed = capsys.readouterr()
        assert (status, printed.err) == (0, "")
        return json.loads(printed.out)

    return report


def test_the_command_counts_as_the_library_does(report_on):
    flags = f"--size {WEB} --add-nodes 1 --node memory=512g,tag=rack:5 --lose rack:2 --vcpu-ratio 1.5".split()
    report = report_on(DATACENTER.read_text(), *flags)
    grown = htools.set_ratios(htools.add_nodes(htools.load(DATACENTER), 1, memory="512g", tags="rack:5"), vcpu=1.5)
    survival = htools.survival(grown, "rack:2")
    capacity = htools.capacity(survival.cluster, htools.size(memory="8g", vcpus=2, disk="50g"))
    assert (report["count"], report["bound"], report["limit"]) == (capacity.count, capacity.bound, capacity.limit)
    assert (report["groups"], report["nodes"]) == (capacity.rows(), capacity.node_rows())
    assert (report["lost"], report["instances"]) == (["build3", "build4"], survival.rows())


def test_a_loss_spares_the_nodes_that_are_added_with_the_same_tag(report_on):
    report = report_on(racks(), "--size", WEB, "--add-nodes", "2", "--lose", "rack:1")
    assert (report["lost"], report["restarted"]) == (["both"], ["half"])
    assert [row["node"] for row in report["nodes"] if row["state"] == "online"] == ["n3", "n4", "node1", "node2"]


def test_every_scenario_gets_every_question(report_on):
    flags = ["--size", WEB, "--compare", "add-nodes=2", "--need", "30", "--growth", "7", "--now", "2027-01-01"]
    today, grown = report_on(racks(), *flags)["scenarios"]
    assert (today["scenario"], grown["scenario"]) == ("as it is", "add 2 nodes")
    assert today["count"] < 30 <= grown["count"]
    assert (today["buy"]["nodes"], grown["buy"]["nodes"]) == (2, 0)
    assert today["full_on"] == f"2027-01-{1 + today['count']}"


def test_what_is_added_or_bought_suits_the_size_and_outlasts_a_loss(report_on):
    site = json.dumps(message(cluster([node("a1"), node("b1", 96, group="b"), node("b2", group="b")])))
    flags = ["--size", "memory=30g,disk=1g,group=b", "--lose", "b1", "--compare", "add-nodes=1", "--need", "4"]
    scenarios = report_on(site, *flags)["scenarios"]
    assert [each["scenario"] for each in scenarios] == ["as it is", "lose b1", "add 1 node (in b)"]
    assert {each["buy"]["hardware"] for each in scenarios} == {"96 GiB / 16 CPUs / 1000 GiB in group b"}
    assert all(each["buy"]["nodes"] is not None for each in scenarios)


def test_tags_on_the_size_and_the_flags_of_hail_hold(report_on):
    one_node = report_on(racks(), "--size", f"{WEB},tag=htools:require:rack:2", "--restrict-allocation-to", "n1,n2,n3")
    assert one_node["count"] == 0
    confined = report_on(
        racks(), "--size", "memory=8g,disk=1g,template=rbd,tag=htools:require:rack:2", "--no-capacity-checks"
    )
    assert confined["count"] == confined["bound"] == 14


@pytest.mark.parametrize("groups", ["b", "bc"])
@pytest.mark.parametrize("packed", [[], ["--pack"]])
def test_only_the_groups_given_are_counted_and_bought_for(report_on, groups, packed):
    site = json.dumps(message(cluster([node(f"{name}{at}", group=name) for name in "abc" for at in (1, 2)])))
    whole = report_on(site, "--size", WEB)
    part = report_on(site, "--size", WEB, "--need", "20", *packed, *(f"--group={name}" for name in groups))
    assert part["groups"][0]["count"] == whole["groups"][1]["count"] > 0
    assert part["count"] == whole["count"] // 3 * len(groups) <= part["bound"] < whole["count"]
    assert {row["group"] for row in part["groups"]} == {row["group"] for row in part["nodes"]} == set(groups)
    assert (part["limit"], part["buy"]["hardware"][-10:]) == ("memory", "in group b")
    assert part["buy"]["nodes"] > 0 == report_on(site, "--size", WEB, "--need", "20")["buy"]["nodes"]


def test_a_chart_of_many_nodes_has_no_labels_and_stays_small(report_on, tmp_path):
    site = json.dumps(message(cluster([node(f"host{at}") for at in range(200)])))
    report_on(site, "--size", "memory=60g,disk=1g,template=plain", "--html", tmp_path / "page.html")
    nodes = re.findall("(?s)<svg.*?</svg>", (tmp_path / "page.html").read_text())[-1]
    assert ("host" in nodes, nodes.count("<path"), len(nodes) < 30_000) == (False, 10, True)


def test_names_stay_text_in_every_form(tmp_path):
    group, size = "=1+1,<script>[red]$x^$", "name=[/b]\x1b[2J<i>é,memory=16g,disk=1g"
    odd = json.dumps(message(cluster([node("_a", group=group), node("节点", group=group)])))
    page = tmp_path / "report.html"
    tables = run("htools", "capacity", "-", "--size", size, "--compare", "lose=_a", "--html", page, stdin=odd)
    assert (tables.returncode, tables.stderr) == (0, "")
    assert group in tables.stdout
    assert r"[/b]\x1b[2J<i>é" in tables.stdout

    html = page.read_text("utf-8")
    assert "&lt;script&gt;" in html
    assert not re.search(r'<script|<i>|href=|src="(?!data:)', html)
    charts = [ElementTree.fromstring(figure) for figure in re.findall("(?s)<figure.*?</figure>", html)]
    texts = [" ".join(chart.itertext()) for chart in charts]
    assert len(texts) == 3
    assert "lose _a" in texts[0]
    assert "<script>" in texts[1]
    assert "节点" in texts[2]

    (row,) = csv.DictReader(run("htools", "capacity", "-", "--size", size, "--csv", stdin=odd).stdout.splitlines())
    assert (row["group"], row["count"], row["limit"]) == (f"'{group}", "3", "memory")


def test_a_date_needs_no_named_time_zone():
    flags = ["--size", WEB, "--growth", "1", "--now", "2027-01-01"]
    done = run("htools", "capacity", "-", *flags, stdin=racks(), env={"TZ": "CET-1"})
    assert "it is full on 2027-" in done.stdout


def test_a_terminal_gets_a_progress_bar_and_the_json_stays_clean():
    screen, terminal = pty.openpty()
    command = [BIN / "htools", "capacity", DATACENTER, "--size", "memory=32g,disk=1g", "--json"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"}
    ) as counting:
        report = json.load(counting.stdout)
    shown = os.read(screen, 1 << 16).decode(errors="replace")
    os.close(screen)
    os.close(terminal)
    assert report["count"] > 0
    assert re.search(r"as it is.*%", shown)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--size memory=0,disk=1g", "memory must be more than zero"),
        ("--size memory=128g,disk=1g", "outside the policy: .* at most 64 GiB of memory"),
        ("--size memory=1g,disk=1g,template=file", "allows the templates"),
        ("--size memory=1g,disk=1g,name=caf\udce9", "not text in this locale"),
        ("--size 8g", "unknown key '8g'"),
        ("--size disk=1g", "memory is missing"),
        ("--size memory=1g,memory=2g", "given twice"),
        ("--size memory=1g,disk=", "disk has no value"),
        ("--size memory=1g,disk=1g,group=nowhere", "no group 'nowhere'"),
        ("--size memory=1g,disk=1g,weight=nan", "the weight of"),
        (f"--size {WEB} --size {WEB}", "a name of its own"),
        (f"--size {WEB} --lose rack:9", "cannot lose 'rack:9'"),
        (f"--size {WEB} --compare add-nodes=many", "not a whole number"),
        (f"--size {WEB} --add-nodes 99999999", "more than the limit"),
        (f"--size {WEB} --group nowhere", "no group 'nowhere'"),
        (f"--size {WEB},group=main --group annex", "asks for group main, which --group leaves out"),
        (f"--size {WEB} --reservations no/such.db", "no reservation database"),
        (f"--size {WEB} --growth 0", "--growth"),
        (f"--size {WEB} --html no/such/folder.html", "there is no folder"),
        (f"--size {WEB} --html .", "it is a folder"),
        (f"--size {WEB} --html {{cluster}}", "would overwrite"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, capsys, flags, cause):
    copy = tmp_path / "cluster.data"
    copy.write_bytes(DATACENTER.read_bytes())
    assert run_main(main, copy, *(word.format(cluster=copy) for word in flags.split())) == 1
    assert re.fullmatch(f"Error: .*{cause}.*\n", capsys.readouterr().err)
    assert copy.read_bytes() == DATACENTER.read_bytes()


@pytest.mark.parametrize("flags", ["--node memory=512g", "--compare memory=512g", "--json --csv"])
def test_flags_that_would_be_ignored_are_bad_usage(flags):
    assert run_main(main, DATACENTER, "--size", WEB, *flags.split()) == 2


@pytest.mark.parametrize(
    ("script", "finding"),
    [
        ("rack_failures", "rack:2: room for 54 more afterwards; lost: build3, build4"),
        ("next_purchase", "The year needs 4 nodes of 512 GiB"),
        ("node_shapes", " 6 nodes: 72 instances (at best 75)"),
    ],
)
def test_an_example_answers_its_question(tmp_path, script, finding):
    done = run("python", ROOT / f"examples/{script}.py", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert finding in done.stdout


def test_control_characters_are_visible_in_every_output(tmp_path):
    hosts = [node(f"n{at}\x1b[2J", group="g\x07") for at in (1, 2)]
    page = tmp_path / "out.html"
    flags = ["--size", f"{WEB},name=w\x1b", "--lose", hosts[0].name, "--html", page]
    site = json.dumps(message(cluster(hosts)))
    tables = run("htools", "capacity", "-", *flags, stdin=site).stdout
    rows = run("htools", "capacity", "-", *flags[:-2], "--csv", stdin=site).stdout
    for text in (tables, rows, page.read_text()):
        assert ("\\x1b[2J" in text, "\x1b" in text, "\x07" in text) == (True, False, False)
