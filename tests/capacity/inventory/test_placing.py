"""Placing a list, from Python and with `htools place`."""

import csv
import json
import pickle

import pytest

import htools
from htools.allocator.answer import allocator_for
from htools.allocator.batch import try_batch
from htools.capacity.demand import request_for
from htools.capacity.inventory.placing import all_at_once
from htools.model.options import Options
from htools.model.values import replace
from tests.support.commands import ROOT, run


def nodes(count, **columns):
    return [{"name": f"n{at}", "cpus": 8, "memory": "56g"} | columns for at in range(1, count + 1)]


def vms(*gibs, **columns):
    return [{"name": f"vm{at}", "vcpus": 1, "memory": f"{gib}g"} | columns for at, gib in enumerate(gibs, 1)]


def test_it_places_as_hail_would_one_by_one():
    cluster = grown = htools.from_records(nodes(3, disk="1t"))
    found = htools.place(cluster, vms(16, 8, 4, disk="10g", template="drbd"))
    for name, gib in (("vm1", 16), ("vm2", 8), ("vm3", 4)):
        placed = htools.allocate(grown, htools.size(memory=f"{gib}g", disk="10g", spindles=0), name).unwrap()
        assert found.placed[name] == placed.nodes
        grown = placed.cluster
    assert found.cluster == grown
    assert pickle.loads(pickle.dumps(found)) == found


def test_packing_fits_what_the_order_of_the_list_does_not():
    cluster, wanted = htools.from_records(nodes(2)), vms(8, 8, 48)
    in_turn = htools.place(cluster, wanted, check_n1=False)
    assert list(in_turn.left_out) == ["vm3"]
    assert "48 GiB of memory free" in in_turn.left_out["vm3"]
    assert htools.place(cluster, wanted, pack=True, check_n1=False).left_out == {}


@pytest.mark.parametrize("pack", [False, True])
def test_each_instance_left_out_has_its_own_reason(pack):
    wanted = [*vms(99, 1), {"name": "odd", "vcpus": 1, "memory": "1g", "tags": "htools:require:"}]
    found = htools.place(htools.from_records(nodes(2)), wanted, pack=pack)
    assert list(found.placed) == ["vm2"]
    assert "99 GiB" in found.left_out["vm1"]
    assert "htools:require:" in found.left_out["odd"]
    assert list(htools.place(htools.from_records(nodes(2)), vms(99), pack=pack).left_out) == ["vm1"]


@pytest.mark.parametrize("pack", [False, True])
def test_a_further_numeric_column_is_a_resource(pack):
    hosts = [*nodes(2, gpu=2), {"name": "bare", "cpus": 8, "memory": "56g"}]
    found = htools.place(htools.from_records(hosts), vms(1, 1, 1, gpu=2), pack=pack, check_n1=False)
    assert sorted(found.placed.values()) == [("n1",), ("n2",)]
    assert ["gpu" in reason for reason in found.left_out.values()] == [True]
    assert [row["free_gpu"] for row in found.node_rows()] == [0, 0, 0]
    assert htools.nodes_to_buy(found.cluster, found.unmet, 1, check_n1=False).nodes == 1
    assert list(htools.place(htools.from_records(nodes(2, gpu=0)), vms(1, gpu=1), pack=pack).left_out) == ["vm1"]


def test_an_instance_with_a_node_stays_there_even_if_it_is_too_large():
    found = htools.place(htools.from_records(nodes(2)), vms(1) + vms(60, name="old", node="n2"), check_n1=False)
    assert found.placed == {"vm1": ("n1",), "old": ("n2",)}
    assert "the instances on n2 take more memory than is there" in found.warnings


def test_groups_and_tags_bind():
    hosts = [*nodes(2), {"name": "far", "cpus": 8, "memory": "999g", "group": "annex"}]
    cluster = htools.from_records(hosts, cluster_tags="htools:iextags:svc")
    found = htools.place(cluster, vms(1, 1, 1, tags="svc:dns; a", group="default"), check_n1=False)
    assert (sorted(found.placed.values()), list(found.left_out)) == ([("n1",), ("n2",)], ["vm3"])


@pytest.mark.parametrize(
    ("columns", "error"),
    [
        ({"node": "n9"}, "record 1, column node: the cluster has no node 'n9'; the nodes are n1 and n2"),
        ({"group": "x"}, "column group: unknown group 'x'; there is only default"),
        ({"template": "drdb"}, "column template: unknown template 'drdb'"),
        ({"template": "plain"}, "needs a disk"),
        ({"template": "drbd", "disk": "1g", "node": "n1"}, "has a node and another as its secondary"),
        ({"node": "n1", "secondary": "n2"}, "has a node and no secondary"),
        ({"name": "old"}, "already has an instance called 'old'"),
    ],
)
def test_a_row_that_makes_no_sense(columns, error):
    cluster = htools.from_records(nodes(2, disk="1t"), vms(1, name="old", node="n1", disk=0))
    with pytest.raises(htools.InputError, match=error):
        htools.place(cluster, vms(1, **columns))


def test_a_saved_cluster_loads_and_gives_the_same_answers(tmp_path):
    cluster = htools.from_records(nodes(3, disk="1t", gpu=2), vms(8, disk="9g", gpu=1, node="n1"), vcpu_ratio=1.5)
    htools.save(cluster, tmp_path / "saved")
    loaded, size = htools.load(tmp_path / "saved"), htools.size(memory="4g", disk="9g", tags="htools:uses:gpu:1")
    assert loaded == replace(cluster, is_inventory=False)
    assert htools.capacity(loaded, size).rows() == htools.capacity(cluster, size).rows()
    with pytest.raises(htools.InputError, match="no way to write"):
        htools.save(htools.from_records(nodes(1, name="a|b")), tmp_path / "saved")
    assert htools.load(tmp_path / "saved") == loaded
    assert [path.name for path in tmp_path.iterdir()] == ["saved"]


def test_the_command_reads_its_own_csv_back(tmp_path):
    (tmp_path / "n.csv").write_text("name;cpus;memory;gpu;year\na;2;16 GiB;1;2019\nb;2;16 GiB;1;2021\n")
    wanted = "name,vcpus,memory,gpu,cost\nx,2,15g,1,5\ny,2,15g,0,5\nz,1,512,0,5\n"
    command = ["htools", "place", tmp_path / "n.csv", "-", "--vcpu-ratio=1", "--host-memory=0", "--no-capacity-checks"]
    first = run(*command, "--csv", stdin=wanted)
    rows = list(csv.DictReader(first.stdout.splitlines()))
    assert [row["fate"] for row in rows] == ["placed", "placed", "left out"]
    assert (
        first.stderr == f"Warning: {tmp_path}/n.csv: column year is ignored\nWarning: stdin: column cost is ignored\n"
    )
    report = json.loads(run(*command, "--json", stdin=first.stdout).stdout)
    assert report["placed"] == {row["name"]: [row["node"]] for row in rows[:2]}
    assert (report["resources"], "vCPU" in report["left_out"]["z"]) == (["gpu"], True)
    done = run(*command, stdin=wanted.replace("15g,1", "lots,1"))
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert done.stderr.startswith("Error: stdin, row 2, column memory: 'lots' is not a size")


def test_the_example_goes_from_a_csv_to_a_purchase(tmp_path):
    done = run("python", ROOT / "examples/inventory_purchase.py", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert "Buy 2 more of 256 GiB" in done.stdout


def test_a_batch_is_tried_again_with_the_most_gpus_first():
    cluster, wanted = htools.from_records(nodes(2, gpu=2)), [("8g", 1), ("8g", 1), ("1g", 2)]
    sizes = [htools.size(memory=gib, template="diskless", tags=f"htools:uses:gpu:{gpus}") for gib, gpus in wanted]
    requests = [request_for(size, f"vm{at}") for at, size in enumerate(sizes)]
    _, batch = try_batch(allocator_for(cluster, Options()).state, requests, Options(check_n1=False))
    assert (batch.order, batch.refused) == (("vm2", "vm0", "vm1"), ())


def test_packing_never_places_fewer_than_the_order_of_the_list():
    allocator = allocator_for(htools.from_records(nodes(1)), Options(check_n1=False, search_steps=0))
    requests = [request_for(htools.size(memory=f"{gib}g", template="diskless"), f"vm{gib}") for gib in (10, 20, 50)]
    *_, last = all_at_once(allocator, requests)
    assert sorted(last.after.cluster.instances) == ["vm10", "vm20"]


def test_a_list_goes_on_a_cluster_with_ganetis_policy():
    cluster = htools.load(ROOT / "examples/datacenter.data")
    found = htools.place(cluster, vms(8, disk="50g", template="drbd"))
    assert found.placed == {"vm1": htools.allocate(cluster, htools.size(memory="8g", disk="50g")).unwrap().nodes}


def test_saving_names_the_folder_that_is_missing(tmp_path):
    with pytest.raises(FileNotFoundError, match="nope'"):
        htools.save(htools.from_records(nodes(1)), tmp_path / "nope/saved.data")


@pytest.mark.parametrize("note", ["", "-", "n/a"])
def test_remarks_in_both_lists_are_no_resource(tmp_path, note):
    (tmp_path / "n.csv").write_text(f"name,cpus,memory,Notes\na,8,64g,{note}\nb,8,64g,{note}\n")
    (tmp_path / "i.csv").write_text("name,vcpus,memory,Notes\nvm,1,8g,ask Ann\n")
    found = json.loads(run("htools", "place", tmp_path / "n.csv", tmp_path / "i.csv", "--json").stdout)
    assert (list(found["placed"]), found["resources"]) == (["vm"], [])
    cluster = htools.from_records(nodes(2, notes=""))
    assert htools.place(cluster, tmp_path / "i.csv").warnings == (f"{tmp_path}/i.csv: column Notes is ignored",)


def test_lists_need_no_reservation_database_whatever_the_cluster_tags():
    lists = ROOT / "examples/nodes.csv", ROOT / "examples/instances.csv"
    done = run("htools", "place", *lists, "--cluster-tag", "htools:reservations")
    assert (done.returncode, "6 of 9 instances placed" in done.stdout) == (0, True)
