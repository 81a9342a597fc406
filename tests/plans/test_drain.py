"""Emptying nodes: `drain`, `consolidate`, and what points to them."""

import json

import pytest

import htools
from htools.check import cli as check
from htools.ganeti.dump import write_dump
from htools.model.values import replace
from htools.plans.cli.goals import CONSOLIDATE, DRAIN
from htools.reservations import cli as reservation
from tests.support.clusters import ROOMY, Dice, cluster, group, node, shared, vm
from tests.support.commands import run, run_main
from tests.support.findings import found
from tests.support.master import MockMaster, instance_row, serving


def homes(plan):
    return {name: instance.nodes for name, instance in plan.cluster.instances.items()}


def verbs(plan):
    return [command.split()[1] for command in plan.commands]


def movers(plan):
    return {row["instance"] for row in plan.rows()}


def mixed():
    guests = [vm("a", 8, on=["n1", "n2"]), vm("b", 8, on=["n2", "n1"]), shared("c", 8, "n1")]
    return cluster([node("n1", tags=("gen:old",)), node("n2"), node("n3")], guests)


def two_rows(guests, **annex):
    nodes = [node("n1"), node("n2"), node("m1", group="annex"), node("m2", group="annex")]
    return cluster(nodes, guests, [group("a", networks=("lan",)), group("annex", **{"networks": ("lan",)} | annex)])


def test_a_drain_takes_primaries_and_mirrors_and_says_how_to_keep_the_node_empty():
    plan = htools.drain(mixed(), "gen:old")
    assert plan.success and not any("n1" in nodes for nodes in homes(plan).values())
    assert verbs(plan) == ["migrate", "migrate", "replace-disks", "replace-disks"]
    assert plan.cluster.nodes["n1"].drained and not found(plan.cluster)
    assert str(plan).endswith("gnt-node modify --drained=yes --auto-promote n1")


def test_migrate_only_copies_no_disk():
    plan = htools.drain(mixed(), "n1", migrate_only=True)
    assert (plan.success, verbs(plan)) == (True, ["migrate", "migrate"])


def test_local_disks_move_only_with_downtime_and_their_cause_is_said_once():
    site = cluster([node(name) for name in "abc"], [vm(name, template="plain", on="a") for name in "xyz"])
    held, moved = htools.drain(site, "a"), htools.drain(site, "a", allow_downtime=True)
    assert (held.success, held.commands, len(held.undone)) == (False, (), 1)
    assert "x, y and z cannot leave" in held.undone[0] and "--allow-downtime" in held.undone[0]
    assert (moved.success, verbs(moved), moved.traffic_mib) == (True, ["move"] * 3, 30 * 1024)
    assert [warning[:11] for warning in moved.warnings] == ["x will stop", "y will stop", "z will stop"]


def test_a_bystander_makes_way_where_no_node_has_room():
    site = cluster([node(name) for name in "abc"], [shared("big", 50, "a"), shared("x", 20, "b"), shared("y", 20, "c")])
    plan = htools.drain(site, "a", check_n1=False)
    assert plan.success and len(plan.rows()) == 2
    assert plan.rows()[0]["reason"].endswith("for big")


def test_the_rest_is_n1_although_spreading_the_load_would_not_be():
    """Only a node that stays empty can take in `big`."""
    guests = [shared("big", 60, "a"), shared("x", 20, "b"), shared("y", 20, "old"), shared("z", 20, "old")]
    plan = htools.drain(cluster([node(name) for name in ("a", "b", "c", "old")], guests), "old")
    assert movers(plan) == {"y", "z"} and not found(plan.cluster) and not plan.warnings


def test_a_drain_that_costs_n1_says_so_and_why():
    site = cluster(
        [node(name) for name in "abc"], [shared(name, 30, on) for name, on in zip("xyz", "abc", strict=True)]
    )
    plan = htools.drain(site, "a")
    assert plan.success and "not N+1" in plan.warnings[0] and "too little room in total" in plan.warnings[1]


def test_a_budget_is_named_as_the_cause():
    plan = htools.drain(mixed(), "n1", max_moves=1)
    assert (plan.success, len(plan.rows())) == (False, 1) and "--max-moves" in plan.undone[0]


def test_a_mirror_changes_group_whole_and_only_when_asked():
    site = two_rows([vm("db", 8, on=["n1", "n2"])])
    within, across = htools.drain(site, "n1"), htools.drain(site, "n1", to_groups=["annex"])
    assert not within.success and "--to-group annex" in within.undone[0]
    assert across.success and sorted(homes(across)["db"]) == ["m1", "m2"]


@pytest.mark.parametrize("annex", [{"networks": ()}, {"policy": replace(ROOMY, templates=("drbd",))}])
def test_a_group_takes_in_nothing_against_its_networks_or_its_policy(annex):
    site = two_rows([shared("x", 40, "n1", networks=("lan",)), shared("y", 40, "n2", networks=("lan",))], **annex)
    assert not htools.drain(site, "n1", to_groups=["annex"]).commands
    assert "--to-group" not in htools.drain(site, "n1").undone[0]


def test_an_unknown_or_missing_name_is_refused():
    with pytest.raises(htools.InputError, match=r"cannot drain 'n9'.* n1, n2 and n3"):
        htools.drain(mixed(), "n9")
    with pytest.raises(htools.InputError, match="the list is empty"):
        htools.drain(mixed())


def light(**first):
    nodes = [node("a", **first), *(node(name) for name in "bcde")]
    return cluster(
        nodes, [shared(f"on-{name}", gib, name) for name, gib in zip("abcde", (2, 30, 4, 8, 10), strict=True)]
    )


def test_consolidate_frees_the_most_nodes_for_the_least_traffic():
    plan = htools.consolidate(light())
    assert (plan.freed, plan.bound, plan.traffic_mib) == (("a", "c", "d"), 3, 14 * 1024)
    assert not found(plan.cluster)


def test_consolidate_spares_the_master_and_heeds_nodes_and_sizes():
    assert htools.consolidate(light(master=True)).freed == ("c", "d", "e")
    assert htools.consolidate(light(), nodes=["b"]).freed == ("b",)
    roomy = htools.consolidate(light(), htools.size(memory="32g", disk="10g", template="rbd"))
    assert roomy.success and len(roomy.freed) == 2 and not set(roomy.placements["new1"]) & set(roomy.freed)
    assert not htools.consolidate(light(), htools.size(memory="64g", disk="10g", template="rbd")).success


@pytest.mark.parametrize("seed", range(12))
def test_freed_and_drained_nodes_are_empty_and_no_mirror_spans_groups(seed):
    site = Dice(seed).cluster()
    freeing = htools.consolidate(site)
    drained = htools.drain(site, "a0", to_groups=sorted(site.groups), allow_downtime=True)
    for plan, emptied in ((freeing, freeing.freed), (drained, ["a0"] * drained.success)):
        assert set(emptied).isdisjoint(name for nodes in homes(plan).values() for name in nodes)
        assert all(len({site.nodes[name].group for name in nodes}) == 1 for nodes in homes(plan).values())
    assert len(freeing.freed) <= freeing.bound
    assert {kind for kind, _ in found(freeing.cluster)} <= {kind for kind, _ in found(site)}


def test_check_and_repair_point_to_drain(tmp_path, capsys):
    site = mixed()
    site = replace(site, nodes=site.nodes.set("n1", replace(site.nodes["n1"], drained=True)))
    assert "`htools drain --nodes n1`" in htools.repair(site).warnings[-1]
    (path := tmp_path / "cluster.data").write_text(write_dump(site).unwrap())
    run_main(check.main, path)
    assert "n1 is drained but still has instances; `htools drain --nodes n1`" in capsys.readouterr().out


def test_capacity_counts_as_after_the_drain():
    flags = "--size", "memory=8g,disk=50g,template=rbd", "--drain", "node6", "--json"
    report = json.loads(run("htools", "capacity", "examples/drifted.data", *flags).stdout)
    after = htools.drain(htools.load("examples/drifted.data"), "node6").cluster
    assert report["count"] == htools.capacity(after, htools.size(memory="8g", disk="50g", template="rbd")).count
    assert report["count"] < report["scenarios"][0]["count"] and report["drain"].startswith("node6 is empty after")


@pytest.mark.parametrize("words", [("--nodes", "c"), ("vacate", "Nodes=c", "StartTime=now", "Duration=60")])
def test_apply_empties_the_node(words, capsys):
    with serving(MockMaster("abc", [instance_row("x", "cb"), instance_row("y", "c")])) as master:
        main = reservation.main if words[0] == "vacate" else DRAIN.main
        assert run_main(main, *words, f"-L{master.path}", "--apply", "--yes") == 0
    assert "c" not in "".join(master.homes().values())
    assert capsys.readouterr().out.endswith("--auto-promote c\n") == ("--nodes" in words)


def test_apply_fails_if_an_instance_has_come_to_a_freed_node(capsys):
    with serving(MockMaster("abc", [instance_row(name, on) for name, on in zip("xyz", "abc", strict=True)])) as master:
        master.after_job = lambda _: master.instances.update(late=instance_row("late", "c"))
        assert run_main(CONSOLIDATE.main, f"-L{master.path}", "--nodes", "c", "--apply", "--yes") == 1
    assert "late is on c" in capsys.readouterr().err


def test_the_nodes_of_one_group_are_no_reason_to_search_in_another(monkeypatch):
    nodes = [node(f"{name}{at}", group=name) for name in "ab" for at in range(4)]
    mirrors = [vm(f"{name}-db{at}", on=(f"{name}{at}", f"{name}{1 - at}")) for name in "ab" for at in range(2)]
    monkeypatch.delattr("htools.plans.evacuation.rearranged")
    plan = htools.drain(cluster(nodes, mirrors), "a0", "b0")
    assert plan.success
    assert not any("N+1" in warning for warning in plan.warnings)
