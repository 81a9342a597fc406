"""Balance by size: what it evens out, what it finds not worth moving, and the way that each instance takes."""

import json
from collections import Counter

import pytest

import htools
from htools.ganeti.dump import write_dump
from tests.support.clusters import GIB, cluster, node, vm
from tests.support.commands import run


def primaries(site):
    return Counter(instance.nodes[0] for instance in site.instances.values())


def mixed_hardware(on_small, on_large):
    hosts = [node("small1", 32), node("small2", 32), node("large1", 128), node("large2", 128)]
    counts = {host.name: on_small if "small" in host.name else on_large for host in hosts}
    guests = [
        vm(f"{name}-{at}", 4, on=[name], template="rbd", vcpus=0) for name in counts for at in range(counts[name])
    ]
    return cluster(hosts, guests)


def grown():
    """Three nodes of mirrored instances in several sizes, and two empty ones."""
    hosts = [*(node(f"n{at}") for at in range(3)), node("new1"), node("new2")]
    pairs = [(f"n{at % 3}", f"n{(at + 1 + at // 9) % 3}") for at in range(18)]
    return cluster(hosts, [vm(f"db{at}", 1 + at % 4, on=pair) for at, pair in enumerate(pairs)])


def planned(tmp_path, site, *flags):
    (tmp_path / "dump").write_text(write_dump(site).unwrap())
    return json.loads(run("htools", "balance", tmp_path / "dump", "--json", *flags).stdout)


def test_nodes_are_filled_by_their_size_and_not_by_heads():
    assert htools.balance(mixed_hardware(2, 8)).commands == ()
    after = primaries(htools.balance(mixed_hardware(5, 5)).cluster)
    assert after == {"small1": 2, "small2": 2, "large1": 8, "large2": 8}


def test_a_gain_that_is_not_worth_its_traffic_is_left():
    """Moving the 8 GiB instance narrows the gap between the nodes: from 16 GiB to nothing, or from 9 GiB to 7."""

    def commands(extra_gib):
        stay = vm("a", extra_gib, on=["n1"], template="rbd", vcpus=0)
        site = cluster([node("n1"), node("n2")], [stay, vm("web", 8, on=["n1"], template="rbd", vcpus=0)])
        return htools.balance(site, exclude=["a"]).commands

    assert (len(commands(8)), len(commands(1))) == (1, 0)


@pytest.mark.parametrize("drained", [False, True])
def test_each_instance_moves_once_and_a_second_run_plans_nothing(drained):
    site = htools.drain(grown(), "n0", max_moves=0).cluster if drained else grown()
    plan = htools.balance(site)
    moved = [row["instance"] for row in plan.rows()]
    assert plan.success and len(moved) == len(set(moved)) > 4
    for name in moved:
        new = set(plan.cluster.instances[name].nodes) - set(site.instances[name].nodes)
        assert sum("replace-disks" in line and line.endswith(f" {name}") for line in plan.commands) == len(new)
    assert htools.balance(plan.cluster).commands == ()
    assert htools.balance(site).commands == plan.commands


def test_without_disk_moves_instances_only_migrate(tmp_path):
    site = cluster([node(f"n{at}") for at in range(3)], [vm(f"db{at}", on=["n0", "n1"]) for at in range(6)])
    assert any("replace-disks" in line for line in htools.balance(site).commands)
    commands = htools.balance(site, disk_moves=False).commands
    assert [line.split()[1] for line in commands] == ["migrate"] * 3
    assert planned(tmp_path, site, "--no-disk-moves")["commands"] == list(commands)


def test_measured_load_counts_for_each_cpu_and_only_where_it_is_given(tmp_path):
    hosts = [node("few", 512, cpus=8), node("many", 512, cpus=24)]
    site = cluster(hosts, [vm(f"web{at}", 1, on=[hosts[at % 2].name], template="rbd", vcpus=0) for at in range(16)])
    (tmp_path / "loads").write_text("".join(f"web{at} 2 0 0 0\n" for at in (0, 2, 4, 6)))
    assert planned(tmp_path, site)["commands"] == []
    moves = planned(tmp_path, site, f"-U{tmp_path}/loads")["moves"]
    assert sum(move["instance"] in ("web0", "web2", "web4", "web6") for move in moves) == 3
    assert planned(tmp_path, site, f"-U{tmp_path}/loads", "--ignore-dynu")["commands"] == []


def test_min_disk_keeps_room_on_a_node_that_gains_a_disk(tmp_path):
    def least_free_gib(plan):
        return min(plan["after"]["nodes"][name]["free_disk_mib"] for name in ("new1", "new2")) / GIB

    total_gib = grown().nodes["new1"].total_disk_mib / GIB
    free_gib = least_free_gib(planned(tmp_path, grown()))
    share = round((free_gib + total_gib) / 2 / total_gib, 3)
    kept = planned(tmp_path, grown(), f"--min-disk={share}")
    assert share * total_gib <= least_free_gib(kept) < total_gib
    assert list(htools.balance(grown(), min_disk=share).commands) == kept["commands"]
    with pytest.raises(htools.InputError, match="not between 0 and 1"):
        htools.repair(grown(), min_disk=1.5)
