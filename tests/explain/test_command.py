"""`htools explain`, run as a user runs it."""

import json

import pytest

from tests.support.clusters import cluster, node, vm
from tests.support.commands import run
from tests.support.explain import nodes
from tests.support.messages import allocate, ask, message


def explain(before, request, *flags):
    return run("htools", "explain", *flags, stdin=json.dumps(message(before, request)))


def test_it_gives_the_reply_of_hail_under_the_same_flags():
    before, request, flag = cluster(nodes(3)), allocate(vm("new")), "--restrict-allocation-to=n1"
    done = explain(before, request, "--json", flag)
    document = json.loads(done.stdout)
    assert (done.returncode, document["success"]) == (0, False)
    assert document["reply"] == ask(before, request, flag)
    assert document["detail"]["remedies"][0]["changes"] == [{"kind": "flag", "flag": "--restrict-allocation-to"}]


def test_a_suggested_size_is_the_most_that_hail_places():
    before = cluster([node("n1", memory_gib=42), node("n2", memory_gib=60)])
    remedy, *_ = json.loads(explain(before, allocate(vm("big", 48)), "--json").stdout)["detail"]["remedies"]
    gib = remedy["changes"][0]["value"] // 1024
    assert ask(before, allocate(vm("big", gib)))["result"] == remedy["nodes"]
    assert not ask(before, allocate(vm("big", gib + 1)))["success"]


@pytest.mark.parametrize(
    ("flag", "error"),
    [
        ("--node=n9", "the cluster has no node 'n9'; the nodes are n1 and n2"),
        ("--instance=other", "the request has no instance 'other'; there is only new"),
    ],
)
def test_an_unknown_name(flag, error):
    done = explain(cluster(nodes(2)), allocate(vm("new")), flag)
    assert (done.returncode, done.stdout, done.stderr) == (1, "", f"Error: {error}\n")


def test_names_cannot_steer_the_terminal():
    done = explain(cluster([node("n\x1b[2J"), node("nœud")]), allocate(vm("new\n")))
    assert "\x1b" not in done.stdout
    assert done.stdout.startswith("new\\n: drbd")
    assert "nœud" in done.stdout


def test_a_recorded_request_warns_if_it_was_answered_under_other_flags(tmp_path):
    flag = "--restrict-allocation-to=n1,n2"
    ask(cluster(nodes(3)), allocate(vm("new")), f"--record={tmp_path}", flag)
    (recorded,) = tmp_path.glob("*.request.json")
    assert run("htools", "explain", recorded, flag).stderr == ""
    done = run("htools", "explain", recorded)
    assert done.returncode == 0
    assert "hail answered otherwise at the time" in done.stderr
    assert flag in done.stderr


def test_a_restriction_to_an_unknown_node_names_it():
    done = explain(cluster(nodes(2)), allocate(vm("new")), "--restrict-allocation-to=n1,m2")
    assert "no node has the full name 'm2'" in " ".join(done.stdout.split())


def test_several_files_are_explained_in_turn_and_a_bad_one_hides_no_other(tmp_path):
    files = [tmp_path / name for name in ("first", "bad", "last")]
    for file in files:
        file.write_text("{" if file.name == "bad" else json.dumps(message(cluster(nodes(2)), allocate(vm(file.name)))))
    done = run("htools", "explain", *files)
    assert f"==> {files[0]} <==\nfirst: drbd" in done.stdout
    assert f"==> {files[2]} <==\nlast: drbd" in done.stdout
    assert (done.returncode, done.stderr.startswith(f"{files[1]}: Error: ")) == (1, True)
    documents = json.loads(run("htools", "explain", "--json", *files).stdout)
    assert [each["file"] for each in documents] == [str(files[0]), str(files[2])]
