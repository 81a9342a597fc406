"""The library plans under the reservations that it is given, and not without those that it lacks."""

import json
import pickle
from datetime import UTC, datetime

import pytest

import htools
from tests.support.commands import run

WEB = htools.size(memory="8g", disk="1g", template="rbd")
DURING, AFTER = "2041-03-05T12:00+00:00", datetime(2041, 4, 1, tzinfo=UTC)
NEW = [{"name": f"new{number}", "memory": "8g", "vcpus": 1, "disk": "1g", "template": "rbd"} for number in range(4)]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Four instances on node1 of three. node3 is reserved for a day."""
    path, database = (folder := tmp_path_factory.mktemp("reserved")) / "cluster.data", folder / "db"
    nodes = [{"name": f"node{number}", "memory": "68g", "cpus": 16, "disk": "1t"} for number in (1, 2, 3)]
    running = [row | {"name": f"old{at}", "node": "node1"} for at, row in enumerate(NEW)]
    htools.save(htools.from_records(nodes, running, cluster_tags=["htools:reservations"]), path)
    words = ["ReservationName=ml", "StartTime=2041-03-05T00:00+00:00", "Duration=1-0", "Users=ann", "Nodes=node3"]
    assert run("htools", "reservation", "create", "--cluster", path, "--state", database, *words).returncode == 0
    return path, database


@pytest.fixture
def reserved(files):
    return htools.load(files[0], reservations=files[1], now=DURING)


def hosts(cluster):
    return {each.nodes[0] for each in cluster.instances.values()}


QUESTIONS = {
    "allocate": lambda cluster: htools.allocate(cluster, WEB).unwrap().cluster,
    "capacity": lambda cluster: htools.capacity(cluster, WEB).cluster,
    "packed": lambda cluster: htools.capacity(cluster, WEB, pack=True).cluster,
    "place": lambda cluster: htools.place(cluster, NEW).cluster,
    "balance": lambda cluster: htools.balance(cluster).cluster,
}


@pytest.mark.parametrize("ask", QUESTIONS.values(), ids=QUESTIONS)
def test_outsiders_are_kept_off_reserved_nodes_while_that_lasts(files, reserved, ask):
    assert hosts(ask(reserved)) == {"node1", "node2"}
    assert "node3" in hosts(ask(htools.set_reservations(reserved, files[1], now=AFTER)))
    assert "node3" in hosts(ask(htools.load(files[0], no_reservations=True)))


@pytest.mark.parametrize(
    "ask",
    [
        *QUESTIONS.values(),
        htools.repair,
        htools.roll,
        lambda cluster: htools.make_room(cluster, WEB),
        lambda cluster: htools.lose(cluster, "node1"),
        lambda cluster: htools.nodes_to_buy(cluster, WEB, 1),
    ],
)
def test_a_tagged_cluster_is_not_planned_without_them(files, ask):
    with pytest.raises(htools.InputError, match="reservations were not given"):
        ask(htools.load(files[0]))


def test_they_survive_what_ifs_results_and_pickling(reserved):
    changed = htools.lose(htools.set_ratios(htools.add_nodes(reserved, 2), vcpu=8), "node2")
    later = pickle.loads(pickle.dumps(htools.balance(htools.place(changed, NEW).cluster))).cluster
    assert hosts(htools.capacity(later, WEB).cluster) == {"node1", "node4", "node5"}


def test_the_count_is_the_commands(files, reserved):
    flags = ["--size=memory=8g,disk=1g,template=rbd", f"--reservations={files[1]}", f"--at={DURING}", "--json"]
    assert (
        json.loads(run("htools", "capacity", files[0], *flags).stdout)["count"] == htools.capacity(reserved, WEB).count
    )


def test_repair_moves_outsiders_off_and_a_member_goes_there(files, reserved):
    spread = htools.balance(htools.set_reservations(reserved, None)).cluster
    plan = htools.repair(htools.set_reservations(spread, files[1], now=DURING))
    assert (plan.success, "node3" in hosts(spread), "node3" in hosts(plan.cluster)) == (True, True, False)
    member = htools.size(memory="8g", template="rbd", disk="1g", tags=["htools:reservation:ml", "htools:user:ann"])
    assert htools.allocate(reserved, member).unwrap().nodes == ("node3",)


def test_licences_are_counted_with_no_database():
    cluster = htools.new_cluster(3, memory="64g", disk="1t", cpus=16, cluster_tags=["htools:license:cad:2"])
    assert htools.capacity(cluster, htools.size(memory="1g", disk="1g", tags=["htools:license:cad:1"])).count == 2


def test_mistakes_are_input_errors(files):
    path, database = files
    for more, cause in [
        ({"reservations": f"{database}.typo"}, "no reservation database"),
        ({"reservations": path}, "damaged"),
        ({"reservations": database, "now": "soon"}, "soon"),
        ({"reservations": database, "no_reservations": True}, "not both"),
        ({"now": DURING}, "give reservations"),
    ]:
        with pytest.raises(htools.InputError, match=cause):
            htools.load(path, **more)


@pytest.mark.parametrize("command", ["repair", "balance", "roll", "hbal -t", "capacity --size=memory=1g,disk=1g"])
def test_no_command_plans_without_the_database(files, command):
    done = run("htools", *command.split(), files[0], f"--reservations={files[1]}.typo")
    assert (done.returncode, "is missing" in done.stderr) == (1, True)


def test_hspace_says_that_it_leaves_them_out(files):
    assert (
        "counts their nodes as free"
        in run("htools", "hspace", "-t", files[0], "--disk-template=rbd", "--tiered-alloc=1g,1g,1", "-l1").stderr
    )
