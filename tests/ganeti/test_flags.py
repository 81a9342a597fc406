import json

import pytest

from htools.ganeti.dump import write_dump
from htools.ganeti.formats import read_cluster
from htools.ganeti.node_table import FIELDS
from tests.support.clusters import Dice, cluster, node, vm
from tests.support.commands import run
from tests.support.ganeti import needs_ganeti, theirs
from tests.support.messages import allocate, message

SMALL = cluster(
    [node("a.example.org"), node("b.example.org", 32)], [vm("old.example.org", on=("a.example.org", "b.example.org"))]
)
NEW = allocate(vm("new.example.org", 8, template="rbd"))


@pytest.fixture
def request_file(tmp_path):
    path = tmp_path / "request.json"
    path.write_text(json.dumps(message(SMALL, NEW) | {"enabled_hypervisors": ["kvm"]}))
    return path


@pytest.mark.parametrize("flag", ["-p", "--print-nodes", "--print", "-vp"])
def test_a_bare_flag_leaves_the_next_word_alone(flag, request_file):
    done = run("hail", flag, request_file)
    assert json.loads(done.stdout)["success"]
    assert "Initial cluster status:\n F Name t_mem" in done.stderr


def test_chosen_fields_are_printed_before_and_after(request_file):
    assert run("hail", "-pname,imem,scnt", request_file).stderr == (
        "\nInitial cluster status:\n Name i_mem scnt\n a     4096    0\n b        0    1\n\n"
        "\nFinal cluster status:\n Name i_mem scnt\n a     4096    0\n b     8192    1\n\n"
    )


def test_the_cluster_is_saved_before_and_after(request_file, tmp_path):
    assert run("hail", request_file, "-S", tmp_path / "saved").returncode == 0
    before, after = (
        read_cluster((tmp_path / f"saved.{when}-ialloc").read_bytes()).unwrap() for when in ("pre", "post")
    )
    assert set(after.cluster.instances) - set(before.cluster.instances) == {"new.example.org"}
    failed = run("hail", request_file, "-S", tmp_path / "missing" / "saved")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert failed.stderr.startswith("Error: cannot write")


def test_a_dump_replaces_the_cluster_and_keeps_its_own_host_memory(request_file, tmp_path):
    dump = tmp_path / "other.data"
    dump.write_text(write_dump(cluster([node("x", host_memory_mib=512), node("y", 16)])).unwrap())
    done = run("hail", request_file, "-t", dump, "-pname,nmem", "--static-kvm-node-memory=2048")
    assert json.loads(done.stdout)["result"] == ["x"]
    assert " x      512\n y        0\n" in done.stderr


def test_a_simulation_replaces_the_cluster(request_file):
    done = run("hail", request_file, "--simu=u,2,1t,64g,8", "--simu", "p,2,1t,64g,8")
    assert json.loads(done.stdout)["result"] == ["node-02-002"]
    assert run("hail", request_file, "--simulate=p,2,1t,64g,8", "-t", request_file).returncode == 2


def test_ignore_dynu_makes_the_instances_of_a_dump_idle(request_file, tmp_path):
    dump = tmp_path / "other.data"
    dump.write_text(write_dump(SMALL).unwrap())
    assert " 1.000" not in run("hail", request_file, "-t", dump, "--ignore-dynu", "-pcload").stderr.split("Final")[0]


def test_each_v_says_more(request_file):
    once, twice = (run("hail", flag, request_file).stderr for flag in ("-v", "-vv"))
    assert "Received request" in once and "old.example.org" not in once
    assert "Received cluster data" in twice and "old.example.org" in twice


def test_completions_are_in_ganetis_form():
    lines = run("hail", "--help-completion").stdout.splitlines()
    assert {"-t,--text-data file", "--mond choices=yes,no", "--record dir", "-p,--print-nodes none"} <= set(lines)
    assert lines[-1] == "file 1 1"


@needs_ganeti
def test_the_table_of_nodes_is_ganetis():
    sent = json.dumps(message(Dice(3, {"exclusion", "stopped"}).cluster(), NEW))
    flags = ("-", f"-p{','.join(field for field in FIELDS if field != 'peermap')},nonsense")
    ours, ganetis = run("hail", *flags, stdin=sent).stderr, theirs("hail", *flags, stdin=sent).stderr
    assert ours.split("Final")[0] == ganetis.split("Final")[0]
