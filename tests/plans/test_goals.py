"""Each goal on clusters whose right plan is known, with the rules that only this project has."""

import pytest

from htools.allocator.answer import allocator_for
from htools.allocator.hooks import NO_HOOKS
from htools.backend import operations
from htools.ganeti.commands import command_line
from htools.model.options import Options
from htools.plans.balance import balance_plan
from htools.plans.hbal import HbalFlags, hbal_plan
from htools.plans.plan import Bounds, MakesWay
from htools.plans.repair import repair_plan
from htools.plans.room import room_plan
from htools.reservations.cluster.hooks import reservation_hooks
from tests.support.clusters import GIB, cluster, new, node, shared_on, vm
from tests.support.explain import nodes
from tests.support.reservations import DURING, TEAM, reserved_on
from tests.support.rules import DB, SSD, disks, racks


def pile(count, on="n1", **fields):
    return [shared_on(f"{on}-{at}", on, **fields) for at in range(count)]


def ready(site, hooks=NO_HOOKS, **options):
    return allocator_for(site, Options(**options), hooks)


def homes(plan):
    return {each.move.instance.name: each.move.nodes for each in plan.moves}


def commands(plan):
    site = plan.before.cluster
    return [
        line for each in plan.moves for line in map(command_line, operations(site, each.move.instance, each.move.steps))
    ]


def obstacles(plan):
    return [each.obstacle for each in plan.undone]


def as_hbal(allocator, bounds):
    return hbal_plan(allocator, Bounds(groups=("a",)), HbalFlags())


@pytest.mark.parametrize("plan_for", [balance_plan, as_hbal])
def test_no_instance_leaves_its_placement_set(plan_for):
    free, kept = (cluster(racks("aabb"), pile(8), tags=tags) for tags in ([], ["htools:pset:rack"]))
    assert set(homes(plan_for(ready(free), Bounds())).values()) == {("n2",), ("n3",), ("n4",)}
    assert set(homes(plan_for(ready(kept), Bounds())).values()) == {("n2",)}


@pytest.mark.parametrize("plan_for", [balance_plan, as_hbal])
def test_no_outsider_goes_to_reserved_nodes(plan_for):
    site = cluster(nodes(4), pile(8))
    hooks = reservation_hooks(reserved_on(site, [f"{TEAM} Nodes=n[3-4]"], DURING))
    assert set(homes(plan_for(ready(site, hooks), Bounds())).values()) == {("n2",)}


def test_repair_clears_reserved_nodes_and_reunites_a_family():
    family = [
        shared_on("first", "n1", tags=("htools:pset:rack",)),
        shared_on("second", "n3", tags=("htools:pset-with:first",)),
    ]
    site = cluster(racks("aabb"), [*family, shared_on("outsider", "n4")])
    plan = repair_plan(ready(site, reservation_hooks(reserved_on(site, [f"{TEAM} Nodes=n4"], DURING))), Bounds())
    assert plan.success
    assert homes(plan).keys() == {"second", "outsider"}
    assert homes(plan)["second"] in {("n1",), ("n2",)}


def test_a_budget_is_kept_and_goes_to_the_group_that_gains_most():
    hosts = [*nodes(2), node("b1", group="b"), node("b2", group="b")]
    allocator = ready(cluster(hosts, [*pile(2), *pile(8, "b1")]), check_n1=False)
    by_moves, by_traffic = (
        balance_plan(allocator, each) for each in (Bounds(max_moves=3), Bounds(max_traffic_mib=9 * GIB))
    )
    assert [each.move.group for each in by_moves.moves].count("b") >= 2
    assert (len(by_moves.moves), len(by_traffic.moves)) == (3, 2)
    assert obstacles(by_moves) == obstacles(by_traffic) == ["budget"]


def test_what_is_excluded_or_not_auto_balanced_stays_and_the_reason_is_given():
    site = cluster(nodes(3), [shared_on("named", "n1"), *pile(3, auto_balance=False)])
    plan = balance_plan(ready(site), Bounds(fixed=frozenset({"named"})))
    assert (plan.moves, obstacles(plan)) == ((), ["fixed"])
    assert obstacles(balance_plan(ready(cluster(nodes(1), pile(2))), Bounds())) == ["one-node"]
    assert obstacles(balance_plan(ready(cluster(nodes(2))), Bounds())) == []


def test_off_a_dead_node_all_fail_over_before_any_disk_is_copied():
    guests = [vm("db1", on=["dead", "n1"]), vm("db2", on=["dead", "n2"]), shared_on("web", "dead")]
    plan = repair_plan(ready(cluster([node("dead", offline=True), *nodes(3)], guests)), Bounds())
    assert plan.success
    assert [line.split()[1] for line in commands(plan)] == ["failover"] * 3 + ["replace-disks"] * 2


def test_a_replica_limit_yields_to_a_dead_node_only_when_it_must():
    def moved(*others):
        replicas = [shared_on("db1", "dead", tags=DB), shared_on("db2", "n1", tags=DB)]
        site = cluster([node("dead", offline=True), *others], replicas, tags=["htools:clonemax:db:node:1"])
        (only,) = repair_plan(ready(site, check_n1=False), Bounds()).moves
        return only.move.nodes, any(each.is_binding for each in only.move.avoided)

    assert moved(node("n1", 256), node("n2", 16)) == (("n2",), False)
    assert moved(node("n1")) == (("n1",), True)


def test_repair_clears_a_node_first_and_names_what_it_cannot_repair():
    guests = [
        shared_on("fast", "n2", 32, tags=SSD),
        shared_on("filler", "n1", 40),
        vm("local", template="plain", on=["n3"], tags=SSD),
    ]
    plan = repair_plan(ready(cluster(disks("s--"), guests), check_n1=False), Bounds())
    assert list(homes(plan).items()) == [("filler", ("n3",)), ("fast", ("n1",))]
    assert plan.moves[0].purpose == MakesWay("n1", "fast")
    assert [(each.obstacle, each.stuck.cause) for each in plan.undone] == [("stuck", "immovable")]


def test_repair_makes_a_failover_target_for_a_stranded_instance():
    guests = [shared_on("large", "n1", 40), *(each for at in "234" for each in pile(4, f"n{at}", memory_gib=8))]
    plan = repair_plan(ready(cluster(nodes(4), guests)), Bounds())
    assert plan.success
    assert len(plan.moves) == 2


@pytest.mark.parametrize(
    ("count", "hosted", "gib", "obstacle"), [(4, 1, 64, "too-large"), (1, 4, 40, "one-node"), (3, 5, 40, "too-full")]
)
def test_a_hopeless_request_gets_its_reason(count, hosted, gib, obstacle):
    site = cluster(nodes(count), [each for at in range(1, count + 1) for each in pile(hosted, f"n{at}", memory_gib=8)])
    plan = room_plan(ready(site), Bounds(), [new(vm("new", gib, template="rbd"))])
    assert (plan.success, plan.moves, obstacles(plan)) == (False, (), [obstacle])


def test_room_for_two_at_once_and_for_a_mirrored_one():
    site = cluster(nodes(8), [each for at in range(1, 9) for each in pile(3, f"n{at}", memory_gib=8)])
    two = room_plan(ready(site, check_n1=False), Bounds(), [new(vm(name, 44, template="rbd")) for name in "ab"])
    mirrored = room_plan(ready(site), Bounds(), [new(vm("db", 44))])
    assert (two.success, len(two.moves), mirrored.success, len(mirrored.moves)) == (True, 2, True, 2)
    assert two.after.cluster.instances.keys() == site.instances.keys()


def test_an_instance_that_has_crashed_is_failed_over_once_at_most():
    crashed = [vm(f"db{at}", on=["n1", "n2"], status="ERROR_down") for at in range(12)]
    for plan_for in (balance_plan, as_hbal):
        failed_over = [
            line.split()[-1]
            for line in commands(plan_for(ready(cluster(nodes(5), crashed)), Bounds()))
            if "failover" in line
        ]
        assert len(failed_over) == len(set(failed_over)) > 0


def test_an_instance_that_lies_in_two_groups_stays_and_counts_in_both():
    hosts = [*nodes(2), node("b1", group="b"), node("b2", group="b")]
    site = cluster(hosts, [vm("split", 32, on=["n1", "b1"]), *pile(2), *pile(4, "b1")])
    plan = balance_plan(ready(site, check_n1=False), Bounds())
    assert sorted(homes(plan).values()) == [("b2",), ("b2",), ("n2",), ("n2",)]
