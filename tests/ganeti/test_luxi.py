"""-L, against a stand-in master on a socket of the test's own."""

import pytest

from htools.ganeti.luxi import live_cluster
from htools.model.cluster import network_uuids
from htools.model.instance import Disk
from tests.support.clusters import ROOMY
from tests.support.commands import run
from tests.support.luxi import INSTANCE, NODE, TABLES, as_master, master


def test_the_live_cluster_is_read():
    with master() as path:
        cluster = live_cluster(path, 4096).unwrap()
    a, b, c = (cluster.nodes[name] for name in "abc")
    assert (a.free_memory_mib, a.host_memory_mib, a.total_spindles, a.group) == (56320, 4096, 8, "main")
    assert (a.master, b.master, c.offline, c.total_memory_mib) == (False, True, True, 0)
    assert [(each.nodes, each.disks) for each in cluster.instances.values()] == [(("a", "b"), (Disk(10240),))]
    assert (cluster.tags, cluster.policy) == (("gold",), ROOMY)


def test_networks_are_read_and_known_by_name():
    with master() as path:
        cluster = live_cluster(path, 0).unwrap()
    assert cluster.groups["main"].networks == cluster.instances["web"].networks == ("n1",)
    assert network_uuids(cluster) == {"front": "n1", "n1": "n1", "spare": "n2", "n2": "n2"}


@pytest.mark.parametrize(
    ("status", "admin_state", "read"),
    [
        ("ERROR_nodeoffline", "up", "ERROR_nodeoffline"),
        ("ERROR_nodeoffline", "down", "ADMIN_down"),
        ("ERROR_nodeoffline", "offline", "ADMIN_offline"),
        ("ERROR_nodedown", "down", "ERROR_nodedown"),
        ("ERROR_up", "down", "ERROR_up"),
    ],
)
def test_an_instance_on_a_dead_node_is_stopped_only_if_it_was_shut_down(status, admin_state, read):
    lost = INSTANCE | {"name": "web", "status": status, "admin_state": admin_state, "pnode": "c", "snodes": ["b"]}
    with master(lambda asked: as_master(asked, TABLES | {"instance": [lost]})) as path:
        assert live_cluster(path, 0).unwrap().instances["web"].status == read


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (None, "no answer within 0.2 s"),
        (lambda _: None, "hung up"),
        (lambda _: "HTTP/1.1 400", "not that of a Ganeti master"),
        (lambda _: {"success": False, "result": "too busy"}, "the master refused the query: too busy"),
        (lambda asked: as_master(asked, TABLES | {"node": [NODE | {"name": "a"}]}), "node 'a' does not answer"),
    ],
)
def test_a_master_that_gives_no_cluster_is_a_clear_error(answer, cause):
    with master(answer) as path:
        assert cause in live_cluster(path, 0, first_answer_s=0.2 if answer is None else 10).failure().message


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        (["hspace", "-l1", "--machine-readable"], "HTS_CLUSTER_NODES=3"),
        (["check"], "3 nodes"),
        (["capacity", "--size", "memory=8g,vcpus=2,disk=50g,template=drbd", "--json"], '"count"'),
        (["clones", "examples/services.toml", "--json"], '"placement"'),
        (
            [
                "reservation",
                "create",
                "Name=x",
                "StartTime=now+1days",
                "Duration=10",
                "Users=ann",
                "NodeCnt=1",
                "Flags=IGNORE_JOBS",
            ],
            "created",
        ),
    ],
    ids=lambda each: each[0] if isinstance(each, list) else "",
)
def test_every_command_that_takes_a_cluster_takes_the_live_one(words, shown, tmp_path):
    state = ["--state", tmp_path / "reservations.db"] if words[0] == "reservation" else []
    with master() as path:
        done = run("htools", *words, *state, f"-L{path}")
    assert shown in done.stdout, done.stderr


def test_a_missing_socket_is_one_line(tmp_path):
    done = run("htools", "check", f"--luxi={tmp_path}/query")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert f"cannot read the cluster from {tmp_path}/query: No such file" in done.stderr


def test_a_file_and_the_live_cluster_do_not_go_together(tmp_path):
    assert run("htools", "check", f"-L{tmp_path}/query", "examples/allocate.json").returncode == 2
