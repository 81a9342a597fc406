"""`htools sets` and `hail`, run as a user runs them."""

import json

import pytest

from tests.support.clusters import cluster, vm
from tests.support.commands import run
from tests.support.messages import allocate, message, multi_allocate
from tests.support.rules import BY_RACK, guests, racks


def test_the_report_and_hail_agree_on_the_example():
    report = json.loads(run("htools", "sets", "examples/one-switch.json", "--json").stdout)
    reply = json.loads(run("hail", "examples/one-switch.json").stdout)
    assert report["order"] == ["switch=sw1", "switch=sw3", "switch=sw2"]
    assert (report["outcome"], report["chosen"]) == ("placed", "switch=sw3")
    assert "placed in placement set switch=sw3" in reply["info"]
    assert dict(reply["result"][0]) == report["placement"]


def test_it_takes_the_flags_of_hail():
    done = run("htools", "sets", "examples/one-switch.json", "--restrict-allocation-to=node4,node5,node6")
    assert "Placed in placement set switch=sw2" in done.stdout
    assert "not in --restrict-allocation-to" in done.stdout


def test_hail_warns_when_a_request_spans():
    asked = message(cluster(racks("abc"), tags=BY_RACK), multi_allocate(*guests(2, 40)))
    done = run("hail", stdin=json.dumps(asked))
    assert json.loads(done.stdout)["success"]
    assert done.stderr.startswith("Warning: the request spans placement sets")


def test_a_move_is_one_clear_error():
    asked = message(cluster(racks("ab")), {"type": "node-evacuate", "instances": [], "evac_mode": "all"})
    done = run("htools", "sets", "-", stdin=json.dumps(asked))
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("Error: a set is chosen only for new instances")


@pytest.mark.parametrize(
    ("tag", "imported"),
    [("service:db", False), ("htools:clone:db", False), ("htools:pset:rack", True)],
)
def test_hail_imports_the_sets_only_when_their_tag_is_met(tag, imported):
    bystander = vm("old", on=["n1", "n2"], tags=("htools:clone:web", "htools:pset:rack"))
    site = cluster(racks("aab"), [bystander], tags=["htools:iextags:service", "htools:clonemax:web:rack:1"])
    asked = json.dumps(message(site, allocate(vm("x", tags=(tag,)))))
    trace = run("hail", stdin=asked, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert ("htools.rules.sets" in trace) == imported


def test_explain_shows_the_set_and_the_rule():
    assert "outside placement set switch=sw3" in run("htools", "explain", "examples/one-switch.json").stdout
    assert "no more in rack:b beside db2" in run("htools", "explain", "examples/one-a-rack.json").stdout


@pytest.mark.parametrize(
    ("tag", "count", "limit"),
    [("htools:clone:db", 1, "rules"), ("htools:pset-with:db1", 6, "rules"), ("htools:pset:rack", 35, "memory")],
)
def test_capacity_keeps_to_rules_and_sets_and_blames_them_only_if_they_are_the_limit(tag, count, limit):
    size = f"memory=16g,vcpus=2,disk=20g,template=rbd,tag={tag},tag=htools:pset:rack"
    report = json.loads(run("htools", "capacity", "examples/one-a-rack.json", "--size", size, "--json").stdout)
    assert (report["count"], report["limit"]) == (count, limit)
