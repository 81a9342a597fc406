"""`htools check` on clusters with one known fault each."""

import json

from htools.check.report import check_text
from htools.model.violation import Violation
from tests.support.clusters import cluster, node, vm
from tests.support.commands import run
from tests.support.explain import nodes
from tests.support.findings import found
from tests.support.messages import message


def test_a_sound_cluster():
    assert found(cluster(nodes(3), [vm("db", on=["n1", "n2"]), vm("web", template="rbd", on=["n3"])])) == []


def test_a_dead_secondary_strands_its_instance():
    hosts = [*nodes(2), node("dead", memory_gib=0, offline=True)]
    before = cluster(hosts, [vm("db", on=["n1", "dead"])])
    assert found(before) == [
        ("n+1", "if n1 failed, db would have nowhere to go"),
        ("stranded", "db on n1: its secondary dead is offline"),
    ]
    assert found(before, check_n1=False) == []


def test_a_full_group_has_no_stranded_instance():
    crowd = [vm(f"{each}{at}", 20, template="rbd", on=[f"n{at}"]) for at in (1, 2) for each in "ab"]
    assert found(cluster(nodes(2), crowd)) == [
        ("n+1", "if n1 failed, a1 would have nowhere to go"),
        ("n+1", "if n2 failed, a2 would have nowhere to go"),
    ]


def test_an_instance_too_large_for_any_other_node():
    before = cluster([node("n1"), node("n2", disk_gib=800)], [vm("fat", 4, 900, "plain", on=["n1"])])
    reason = "no eligible node in its group has 900 GiB of disk free (closest: n2 with 800 GiB)"
    assert ("stranded", f"fat on n1: {reason}") in found(before)


def test_a_stopped_instance_counts_against_the_reserve():
    instances = [vm("cold", 40, on=["n1", "n2"], status="ADMIN_down"), vm("hot", 30, on=["n2", "n3"])]
    assert found(cluster(nodes(3), instances)) == [
        ("reserve", "n2 has 34 GiB of memory free but needs 40 GiB to take over from a peer")
    ]


def test_a_lone_node_is_one_finding():
    before = cluster(nodes(1), [vm(name, template="plain", on=["n1"]) for name in "ab"])
    assert [kind for kind, _ in found(before)] == ["lone-node"]


def test_instances_on_an_offline_node():
    before = cluster([*nodes(2), node("dead", offline=True)], [vm("web", template="rbd", on=["dead"])])
    assert found(before) == [("offline", "dead is offline, and is the primary of web")]


def test_the_text_is_short_and_cannot_steer_the_terminal():
    findings = [Violation(kind="new kind", reason=f"fault \x1b[2J{number}") for number in range(25)]
    lines = check_text(cluster(nodes(2)), findings).splitlines()
    assert lines[:2] == ["New kind:", "  fault \\x1b[2J0"]
    assert lines[-3:] == ["  and 5 more, which --json lists", "", "25 problems found in 2 nodes and 0 instances."]


def test_the_command_reports_broken_exclusion_tags():
    twins = [vm(name, on=["n1", "n2"], tags=("svc:db",)) for name in ("db1", "db2")]
    sound, broken = (cluster(nodes(2), twins, tags=tags) for tags in ([], ["htools:iextags:svc"]))
    done = run("htools", "check", "-", stdin=json.dumps(message(sound)))
    assert (done.returncode, done.stdout) == (0, "No problems found in 2 nodes and 2 instances.\n")
    done = run("htools", "check", "-", "--json", stdin=json.dumps(message(broken)))
    text = "n1 runs db1 and db2, which share the exclusion tag svc:db"
    finding = {"kind": "exclusion", "nodes": ["n1"], "instances": ["db1", "db2"], "text": text}
    assert (done.returncode, json.loads(done.stdout)) == (1, {"ok": False, "findings": [finding], "advice": []})
