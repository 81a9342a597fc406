"""The `hail` command, as the master and an operator run it."""

import json
import re

import pytest

from tests.support.clusters import Dice, cluster, node, vm
from tests.support.commands import ROOT, run
from tests.support.messages import allocate, ask, message, multi_allocate

EXAMPLE = ROOT / "examples" / "allocate.json"
THREE = [node("n1"), node("n2"), node("n3")]


def test_a_file_a_dash_and_a_pipe_give_one_answer():
    text = EXAMPLE.read_text()
    replies = {
        run("hail", EXAMPLE).stdout,
        run("hail", "-", stdin=text).stdout,
        run("htools", "hail", stdin=text).stdout,
    }
    assert [json.loads(reply)["result"] for reply in replies] == [["node1.example.org", "node4.example.org"]]


def test_flags_go_before_or_after_the_file_and_may_be_abbreviated():
    only = "node7.example.org,node8.example.org"
    for words in ((f"--restrict-allocation-to={only}", EXAMPLE), (EXAMPLE, "--restrict", only)):
        assert set(json.loads(run("hail", *words).stdout)["result"]) == set(only.split(","))


def test_the_flag_overrides_the_requests_own_restriction():
    request = allocate(vm("new", template="rbd"), **{"restrict-to-nodes": ["n1"]})
    assert ask(cluster(THREE), request)["result"] == ["n1"]
    assert ask(cluster(THREE), request, "--restrict-allocation-to=n2")["result"] == ["n2"]


def test_a_refusal_names_the_allowed_node_that_is_drained():
    hosts = [node("n1", drained=True), node("n2", drained=True), node("n3")]
    info = ask(cluster(hosts), allocate(vm("new", template="rbd")), "--restrict-allocation-to=n1")["info"]
    assert "n1 is drained" in info
    assert "n2 is drained" not in info


def test_a_kvm_host_keeps_4_gib_unless_told_otherwise():
    sent = message(cluster(THREE), allocate(vm("new", 62, template="rbd"))) | {"enabled_hypervisors": ["kvm"]}
    replies = [run("hail", *flags, stdin=json.dumps(sent)).stdout for flags in ([], ["--static-kvm-node-memory=0"])]
    assert [json.loads(reply)["success"] for reply in replies] == [False, True]


def test_a_refusal_gives_the_cause_then_ganetis_tally_in_ascii():
    reply = ask(cluster([node("n1", 32), node("nœud", 41)]), allocate(vm("new", 48, template="rbd")))
    assert (reply["success"], reply["result"]) == (False, [])
    assert reply["info"] == (
        "Request failed: no node has 48 GiB of memory free (closest: n\\u0153ud with 41 GiB); "
        "Group a (preferred): No valid allocation solutions, failure reasons: FailMem: 2"
    )


def test_a_warning_also_goes_to_stderr():
    done = run("hail", stdin=json.dumps(message(cluster(THREE[:1]), allocate(vm("new", template="plain")))))
    assert re.fullmatch(r"Warning: .*N\+1.*\n", done.stderr)
    assert json.loads(done.stdout)["info"].endswith(f"; {done.stderr.strip()}")


def test_a_batch_is_all_or_nothing_unless_partial():
    request = multi_allocate(vm("small", template="rbd"), vm("huge", 64, template="rbd"))
    refused = ask(cluster(THREE), request)
    assert (refused["success"], refused["result"]) == (False, [])
    assert "huge" in refused["info"]
    assert ask(cluster(THREE), request, "--partial")["result"] == [[["small", ["n3"]]], ["huge"]]


def test_a_batch_honours_each_group_name():
    request = multi_allocate(vm("one", template="rbd"), vm("two", template="rbd"))
    for entry in request["instances"]:
        entry["group_name"] = "a"
    placed, _ = ask(cluster([*THREE[:2], node("b1", group="b"), node("b2", group="b")]), request)["result"]
    assert placed == [["one", ["n2"]], ["two", ["n1"]]]


@pytest.mark.parametrize("seed", range(3))
def test_the_answer_does_not_depend_on_the_hash_seed(seed):
    dice = Dice(seed, features={"exclusion", "location", "migration", "outages"})
    sent = json.dumps(message(dice.cluster(3), multi_allocate(*(dice.instance(f"new{at}") for at in range(5)))))
    replies = {run("hail", "--partial", stdin=sent, env={"PYTHONHASHSEED": value}).stdout for value in "123"}
    assert [json.loads(reply)["info"][:8] for reply in replies] == ["Request "]


def test_bad_input_is_one_line_and_status_1(tmp_path):
    (tmp_path / "cut.json").write_text(EXAMPLE.read_text()[:999])
    for name, cause in (("cut.json", "truncated"), ("absent.json", "No such file")):
        done = run("hail", tmp_path / name)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
        assert cause in done.stderr


def test_bad_usage_is_status_2():
    assert run("hail", EXAMPLE, "--static-kvm-node-memory=-1").returncode == 2


def test_a_plain_request_imports_no_feature():
    imported = run("hail", EXAMPLE, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "htools.groups" in imported
    assert not re.findall(r"htools\.(?:sets|reservations|clones|live|store)\b|\b(?:rich|sqlite3)\b", imported)


def test_a_plain_request_imports_only_what_it_uses():
    done = run("hail", "examples/allocate.json", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "htools.groups" in imported
    unused = ("moves", "sets", "reservations", "promising", "kernel.dedicated", "kernel.n1.simulation")
    assert imported.isdisjoint({"pathlib", "highspy", *(f"htools.{name}" for name in unused)})
