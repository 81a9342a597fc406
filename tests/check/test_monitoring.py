"""`check --format`, and the alert rules."""

import json
import shutil
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from htools.check import cli as check
from tests.support.clusters import cluster, group, node, vm
from tests.support.commands import ROOT, run, run_main
from tests.support.messages import message

needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="needs prometheus")
NODES = [node("n1"), node("n2"), node("n3")]
HEALTHY = cluster(NODES, [vm("web", on=("n1", "n2"))])
MISPLACED = cluster(NODES, [vm("web", on=("n1", "n2"), tags=("htools:require:disk:ssd",))])
EXPOSED = cluster(
    [*NODES, node("n|4", group="b'|\"="), node("n5", memory_gib=2, group="b'|\"=")],
    [vm("web", template="sharedfile", on=("n|4",))],
    groups=[group("a"), group("b'|\"=")],
)


@pytest.fixture
def checked(tmp_path, capsys):
    def check_it(site, *flags):
        (tmp_path / "cluster.json").write_text(json.dumps(message(site)))
        return run_main(check.main, tmp_path / "cluster.json", *flags), capsys.readouterr().out

    return check_it


def samples(text):
    families = text_string_to_metric_families(text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


@pytest.mark.parametrize(
    ("site", "flags", "status", "opening"),
    [
        (HEALTHY, [], 0, "HTOOLS OK - No problems"),
        (MISPLACED, [], 1, "HTOOLS WARNING - 2 problems"),
        (EXPOSED, [], 2, "HTOOLS CRITICAL - 2 problems"),
        (HEALTHY, ["--bogus"], 3, "HTOOLS UNKNOWN - unrecognized arguments: --bogus"),
        (HEALTHY, ["--size", "memory=much"], 3, "HTOOLS UNKNOWN - memory"),
        (HEALTHY, ["--output"], 3, "HTOOLS UNKNOWN - argument --output"),
        (HEALTHY, ["--group", "c"], 3, "HTOOLS UNKNOWN - there is no group 'c'"),
        (EXPOSED, ["--group", "a"], 0, "HTOOLS OK - No problems found in 3 nodes and 0 instances"),
        (HEALTHY, ["-L"], 3, "HTOOLS UNKNOWN - give either"),
    ],
)
def test_the_plugin_gives_one_line_and_its_status(checked, site, flags, status, opening):
    given, line = checked(site, "--format", "nagios", *flags)
    assert (given, line[: len(opening)], line.count("\n"), line.count("|")) == (status, opening, 1, status != 3)


def test_help_is_no_failure_of_the_check(checked):
    status, text = checked(HEALTHY, "--format", "nagios", "--help")
    assert (status, text[:6]) == (0, "usage:")


def test_only_the_groups_given_are_checked(checked):
    assert checked(EXPOSED, "--group", "a") == (0, "No problems found in 3 nodes and 0 instances.\n")
    assert checked(EXPOSED, "--json", "--group", EXPOSED.nodes["n5"].group) == checked(EXPOSED, "--json")
    _, text = checked(EXPOSED, "--format", "prometheus", "--group", "a", "--size", "name=web,memory=8g,disk=10g")
    assert samples(text)["htools_room_instances", "a", "web"] > 0
    assert {key[1] for key in samples(text) if key[0].startswith(("htools_group", "htools_room"))} == {"a"}


def test_a_crash_is_unknown_and_no_warning(checked, monkeypatch):
    monkeypatch.setattr(check, "inspector_from", lambda *_: 1 / 0)
    assert checked(HEALTHY, "--format", "nagios")[0] == 3


def test_series_stay_at_zero_and_count_the_findings(checked):
    (status, healthy), (_, exposed) = (checked(site, "--format", "prometheus") for site in (HEALTHY, EXPOSED))
    before, after = (
        {k: v for k, v in samples(each).items() if k[0] == "htools_findings"} for each in (healthy, exposed)
    )
    assert (status, set(before.values())) == (0, {0})
    assert after == before | {("htools_findings", "n+1", "critical"): 1, ("htools_findings", "stranded", "critical"): 1}
    assert [samples(exposed)["htools_group_redundant", name] for name in ("a", "b'|\"=")] == [1, 0]


def test_what_was_not_simulated_is_not_called_healthy(checked):
    _, text = checked(EXPOSED, "--format", "prometheus", "--no-capacity-checks")
    assert not [key for key in samples(text) if key[0] == "htools_group_redundant" or "n+1" in key]


def test_room_is_what_capacity_counts(checked, tmp_path):
    size = "name=web,memory=8g,disk=10g"
    _, text = checked(
        HEALTHY, "--format", "prometheus", "--size", size, "--size", "name=x,memory=1g,disk=1g,group=gone"
    )
    counted = json.loads(run("htools", "capacity", tmp_path / "cluster.json", "--size", size, "--json").stdout)["count"]
    assert samples(text)["htools_room_instances", "a", "web"] == counted > 0
    assert samples(text)["htools_room_instances", "a", "x"] == 0


def test_a_failed_read_replaces_the_healthy_file(checked, tmp_path):
    output = tmp_path / "htools.prom"
    assert checked(HEALTHY, "--format", "prometheus", "--output", output) == (0, "")
    with output.open() as being_read:
        done = run("htools", "check", f"-L{tmp_path}/none", "--format", "prometheus", "--output", output)
        assert samples(being_read.read())["htools_check_success",] == 1
    assert (done.returncode, done.stderr.count("\n"), output.stat().st_mode & 0o777) == (1, 1, 0o644)
    failed = samples(output.read_text())
    assert (failed["htools_check_success",], len(failed)) == (0, 2)
    assert {path.name for path in tmp_path.iterdir()} == {"cluster.json", "htools.prom"}


def test_no_other_kind_of_file_is_replaced(checked, tmp_path):
    assert checked(HEALTHY, "--format", "prometheus", "--output", tmp_path / "cluster.json")[0] == 2
    assert "nodes" in json.loads((tmp_path / "cluster.json").read_text())


@needs_promtool
def test_promtool_accepts_the_metrics(checked):
    _, text = checked(EXPOSED, "--format", "prometheus", "--size", "memory=8g,disk=10g")
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)


@needs_promtool
def test_each_alert_fires_on_what_the_command_writes(checked, tmp_path):
    def case(text, fresh, *alerts):
        lines = [line.rpartition(" ") for line in text.splitlines() if not line.startswith("#")]
        clock = "0+60x130" if fresh else "0x130"
        series = [
            {"series": name, "values": clock if "timestamp" in name else f"{value}x130"} for name, _, value in lines
        ]
        expected = [{"labels": f'{{alertname="Htools{name}"}}', "value": 1} for name in alerts]
        firing = {"expr": 'group by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "2h"}
        return {"interval": "1m", "input_series": series, "promql_expr_test": [firing | {"exp_samples": expected}]}

    def metrics(site, *flags):
        return checked(site, "--format", "prometheus", *flags)[1]

    cases = [
        case(metrics(HEALTHY, "--size", "memory=8g,disk=1g"), True),
        case(metrics(HEALTHY), False, "MetricsStale"),
        case(metrics(HEALTHY, "--size", "memory=65g,disk=1g"), True, "NoRoom"),
        case(metrics(MISPLACED), True, "Findings"),
        case(metrics(EXPOSED), True, "CriticalFindings"),
        case(run("htools", "check", tmp_path / "none", "--format", "prometheus").stdout, True, "CheckFailed"),
        case("", True, "MetricsMissing"),
    ]
    (tmp_path / "cases.yml").write_text(json.dumps({"rule_files": [str(ROOT / "examples/alerts.yml")], "tests": cases}))
    subprocess.run(["promtool", "test", "rules", tmp_path / "cases.yml"], check=True)
