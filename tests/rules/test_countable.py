"""GPUs and the like, which tags make a resource of."""

import pytest

from htools.allocator.answer import allocator_for
from htools.model.options import Options
from htools.model.requests import Evacuate, MultiAllocate
from htools.plans.balance import balance_plan
from htools.plans.plan import Bounds
from htools.plans.repair import repair_plan
from tests.support.clusters import cluster, new, node, vm
from tests.support.findings import found
from tests.support.rules import reply


def hosts(*gpus):
    return [node(f"n{at}", tags=(f"htools:has:gpu:{count}",) * bool(count)) for at, count in enumerate(gpus, 1)]


def user(name, gpus, *on, template="rbd", **fields):
    return vm(name, template=template, on=on, tags=(f"htools:uses:gpu:{gpus}",), **fields)


def test_an_exact_fit_is_allowed_and_one_more_is_refused_by_name():
    site = cluster(hosts(4, 0), [user("old", 2, "n1", status="ADMIN_down")])
    assert reply(site, new(user("new", 2)), check_n1=False).result == ["n1"]
    assert "no node has 3 gpu free (closest: n1 with 2)" in reply(site, new(user("new", 3)), check_n1=False).info


def test_it_binds_in_n1_in_a_batch_on_a_secondary_and_in_a_forced_move():
    taken = cluster(hosts(4, 2, 0), [user("old", 1, "n2"), user("older", 1, "n1")])
    assert "no placement leaves group a N+1" in reply(taken, new(user("new", 2))).info
    assert set(reply(cluster(hosts(0, 2, 0, 2)), new(user("new", 2, template="drbd"))).result) == {"n2", "n4"}
    batch = MultiAllocate(tuple(new(user(name, 2)) for name in "abc"))
    assert not reply(cluster(hosts(2, 2, 0)), batch, check_n1=False).success
    dead = cluster([node("n0", offline=True, tags=("htools:has:gpu:2",)), *hosts(1, 0)], [user("old", 2, "n0")])
    moved, stuck, _ = reply(dead, Evacuate(("old",), "primary-only")).result
    assert (moved, stuck[0][0]) == ([], "old")


def test_an_instance_that_uses_none_keeps_off_the_gpus_while_it_can():
    site = cluster(hosts(0, 8), [vm("ballast", 40, template="rbd", on=["n1"])])
    assert reply(site, new(vm("small", template="rbd")), check_n1=False).result == ["n1"]
    assert reply(site, new(vm("large", 32, template="rbd")), check_n1=False).result == ["n2"]


def test_a_name_that_no_node_has_is_refused_and_not_ignored():
    info = reply(cluster(hosts(0, 0)), new(user("new", 1))).info
    assert "htools:uses:gpu:1 asks for gpu, but no node has a tag htools:has:gpu:N" in info


@pytest.mark.parametrize(
    ("tags", "said"),
    [
        (("htools:uses:gpu",), "write htools:uses:NAME:N"),
        (("htools:uses:memory:4",), "a NAME of your own"),
        (("htools:uses:gpu:1", "htools:uses:gpu:2"), "contradicts htools:uses:gpu:2"),
        (("htools:has:gpu:1",), "it belongs on the node"),
    ],
)
def test_a_bad_tag_refuses_the_request(tags, said):
    assert said in reply(cluster(hosts(4, 4)), new(vm("new", tags=tags))).info


def test_check_lists_a_node_that_is_overdrawn_and_plans_respect_the_count():
    site = cluster(hosts(2, 2, 0), [user("a", 2, "n1"), user("b", 2, "n1")])
    assert found(site, check_n1=False) == [("overcommit", "n1 has 2 gpu free when empty, but its instances take 4")]
    for plan_for in (repair_plan, balance_plan):
        plan = plan_for(allocator_for(site, Options(check_n1=False)), Bounds())
        assert [each.move.nodes for each in plan.moves] == [("n2",)]
