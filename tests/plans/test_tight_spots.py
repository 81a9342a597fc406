"""Clusters on which a goal cannot have everything: what it still does, and what it says."""

import pytest

import htools
from tests.support.clusters import beside_a_standby, cluster, node, shared_on, vm
from tests.support.commands import run
from tests.support.rules import DB, SSD

NEWER, ONE_WAY = ("hv:new",), ["htools:migration:hv", "htools:iextags:service"]
DNS = ("service:dns",)


def test_repair_saves_a_stranded_instance_though_the_failure_stays_unsurvivable():
    hosts = [node("n1", tags=NEWER), node("n2"), node("n3", tags=NEWER)]
    site = cluster(hosts, [vm(name, on=["n1", "n2"]) for name in ("saved", "pinned")], tags=ONE_WAY)
    plan = htools.repair(site, exclude=["pinned"])
    assert plan.commands == ("gnt-instance replace-disks -n n3 saved",)
    assert not plan.success and not any("saved" in each for each in plan.violations_after)


def test_on_a_node_whose_failure_is_unsurvivable_no_plan_strands_more():
    guests = [shared_on("old", "n1"), *(shared_on(f"dns{at}", "n2", tags=DNS) for at in range(2))]
    site = cluster([node("n1", tags=NEWER), node("n2")], guests, tags=ONE_WAY)
    assert htools.repair(site).commands == ()
    assert htools.balance(site).commands == ()


def test_a_rescue_that_strands_an_instance_is_made_and_warns():
    hosts = [node("n1", tags=NEWER), node("n2", 8), node("dead", offline=True)]
    plan = htools.repair(cluster(hosts, [shared_on("old", "n1"), shared_on("web", "dead", 16)], tags=ONE_WAY))
    assert plan.commands[0].endswith("-n n1 web")
    assert any("strands one more instance" in warning and "web" in warning for warning in plan.warnings)


@pytest.mark.parametrize("goal", [htools.repair, htools.balance])
def test_a_rescue_takes_the_memory_of_a_stopped_instance_only_if_it_must_and_names_it(goal):
    others = ["standby", "busy", "tiny0", "tiny1", "tiny2"]
    spared, squeezed = (goal(beside_a_standby(busy_gib), exclude=others) for busy_gib in (30, 50))
    assert [command.split()[-2] for command in (*spared.commands, *squeezed.commands)] == ["n2", "n1"]
    assert not any("standby" in warning for warning in spared.warnings)
    assert "the move of web leaves n1 too little memory to start standby" in squeezed.warnings


def test_an_instance_with_both_copies_dead_is_not_told_to_find_a_node():
    hosts = [node("n1"), node("n2"), node("d1", offline=True), node("d2", offline=True)]
    assert "bring d1 or d2 back" in str(htools.repair(cluster(hosts, [vm("db", on=["d1", "d2"])])))


def test_room_is_made_by_taking_a_replica_out_of_a_rack():
    hosts = [node("n1", tags=("rack:a", "disk:ssd")), node("n2", tags=("rack:a",)), node("n3", tags=("rack:b",))]
    site = cluster(hosts, [shared_on("db1", "n2", tags=DB)], tags=["htools:clonemax:db:rack:1"])
    plan = htools.make_room(site, htools.size(memory="4g", disk="1g", template="rbd", tags=[*DB, *SSD]))
    assert (plan.commands, plan.placements) == (
        ("gnt-instance migrate -f --no-runtime-changes -n n3 db1",),
        {"new1": ("n1",)},
    )


def test_what_would_never_fit_is_told_the_lasting_cause():
    site = cluster([node("n1", 32), node("n2", 48)], [shared_on("web", "n2", 40)])
    (undone,) = htools.make_room(site, htools.size(memory="56g", disk="1g", template="rbd")).undone
    assert "even if every node were empty" in undone and "n2 with 48 GiB" in undone


@pytest.mark.parametrize("choice", ["nodes", "node_tags"])
def test_an_empty_choice_of_nodes_does_not_roll_them_all(choice):
    with pytest.raises(htools.InputError, match="is empty"):
        htools.roll(cluster([node("n1"), node("n2")]), **{choice: []})
    done = run("htools", "roll", "examples/drifted.data", f"--{choice.replace('_', '-')}=", "--script")
    assert done.returncode == 1 and not done.stdout and "is empty" in done.stderr


def test_balance_leaves_a_stopped_instance_its_memory_beside_what_the_host_keeps():
    hosts = [node("n1", tags=("htools:hostmem:16384",)), node("n2", 256), node("n3", 256)]
    guests = [shared_on("standby", "n1", 44, status="ADMIN_down"), *(shared_on(f"web{at}", "n2", 8) for at in range(9))]
    commands = htools.balance(cluster(hosts, guests), exclude=["standby"]).commands
    assert commands and not any("-n n1" in command for command in commands)
