"""The allocator's steps as public functions: they add up to `allocate`, and a refusal is data."""

import pickle
import sys
from datetime import UTC, datetime

import pytest
from hypothesis import given
from returns.pipeline import flow
from returns.pointfree import bind

import htools
from htools.model.values import replace
from tests.support.clusters import GIB, cluster, group, node, vm
from tests.support.commands import run
from tests.support.strategies import clusters, sizes

WEB = htools.size(memory="8g", disk="10g", template="rbd")


def three_groups(tags=(), **policies):
    """Group a is too small for WEB, b is half full, and c is empty."""
    nodes = [node(f"{name}{at}", 6 if name == "a" else 64, group=name) for name in "abc" for at in (1, 2, 3)]
    groups = [group(name, alloc_policy=policies.get(name, "preferred")) for name in "abc"]
    return cluster(nodes, [vm(f"vm{at}", 24, template="rbd", on=[f"b{at}"]) for at in (1, 2, 3)], groups, tags)


def best_of(groups):
    return flow(groups, htools.try_each_group, htools.filter_results, htools.sort_results, htools.select_best)


@given(clusters(rules=True, sets=True), sizes(rules=True))
def test_the_steps_add_up_to_allocate(site, size):
    assert htools.split_cluster(site, size).bind(best_of) == htools.allocate(site, size)


def test_each_group_can_be_tried_alone():
    site = three_groups()
    small, busy, empty = htools.split_cluster(site, WEB, "www").unwrap()
    assert (small.name, busy.name, empty.alloc_policy) == ("a", "b", "preferred")
    refused, placed = htools.try_group(small).failure(), htools.try_group(busy).unwrap()
    assert (refused.limit, refused.group, refused.need) == ("memory", "a", 8 * GIB)
    assert site.nodes[refused.node].group == "a"
    assert (placed.group, placed.cluster.instances["www"].nodes) == ("b", placed.nodes)
    assert "www" not in site.instances


@pytest.mark.parametrize(("policy", "order"), [("last_resort", ["c", "b"]), ("unallocable", ["c"])])
def test_the_allocation_policy_filters_and_sorts(policy, order):
    results = htools.try_each_group(htools.split_cluster(three_groups(b=policy), WEB).unwrap())
    assert [placed.group for placed in results.placed] == ["b", "c"]
    assert [refused.group for refused in results.refused] == ["a"]
    assert [placed.group for placed in flow(results, htools.filter_results, htools.sort_results).placed] == order


def test_only_the_groups_given_are_tried():
    small, busy, empty = htools.split_cluster(three_groups(c="unallocable"), WEB).unwrap()
    assert best_of([small, busy]).unwrap().group == "b"
    assert best_of([empty]).failure().limit == "unallocable"
    assert htools.try_group(empty).unwrap().group == "c"


def test_groups_come_from_one_split():
    one, other = (htools.split_cluster(three_groups(), WEB).unwrap() for _ in range(2))
    for groups in ([], [one[0], other[1]]):
        with pytest.raises(htools.InputError, match="one call of split_cluster"):
            htools.try_each_group(groups)


def test_a_malformed_tag_refuses_before_any_group_is_tried():
    refused = htools.split_cluster(three_groups(), replace(WEB, tags=("htools:clone",))).failure()
    assert (refused.limit, refused.group) == ("rules", None)
    assert "htools:clone" in refused.reason


def test_a_reservation_closes_its_nodes_in_every_step(tmp_path):
    site, database = (
        htools.new_cluster(3, memory="64g", disk="1t", cpus=16, cluster_tags=["htools:reservations"]),
        tmp_path / "book.db",
    )
    htools.save(site, dump := tmp_path / "site.data")
    words = "ReservationName=team", "Nodes=node3", "Users=ann", "StartTime=2041-03-05T00:00+00:00", "Duration=1-0"
    assert run("htools", "reservation", "create", "--cluster", dump, "--state", database, *words).returncode == 0
    reserved = htools.set_reservations(site, database, now=datetime(2041, 3, 5, 12, tzinfo=UTC))
    unreserved = htools.set_reservations(site, None)
    (free,), (held,) = (htools.split_cluster(asked, WEB).unwrap() for asked in (unreserved, reserved))
    assert htools.try_group(free).unwrap().nodes == ("node3",)
    assert htools.try_group(held).unwrap().nodes == best_of([held]).unwrap().nodes == ("node2",)


def test_allocations_chain_and_end_at_the_first_refusal():
    site, huge = three_groups(), htools.size(memory="64g", disk="1g", template="rbd")
    both = flow(site, htools.allocating(WEB, "one"), bind(htools.allocating(WEB, "two"))).unwrap()
    assert both.cluster.instances.keys() - site.instances.keys() == {"one", "two"}
    stopped = flow(site, htools.allocating(huge), bind(htools.allocating(WEB)))
    assert stopped.failure() == htools.allocate(site, huge).failure()
    assert pickle.loads(pickle.dumps(stopped.failure())) == stopped.failure()


def test_a_refusal_has_the_limit_the_node_and_the_numbers():
    site = cluster([node("n1", 32), node("n2", 48)])
    refused = htools.allocate(site, htools.size(memory="60g", disk="1g", template="plain")).failure()
    assert (refused.limit, refused.node, refused.need) == ("memory", "n2", 60 * GIB)
    assert f"closest: n2 with {refused.room / GIB:g} GiB" in refused.reason


def test_a_refusal_for_n1_names_the_resource_that_would_run_short():
    site = cluster(
        [node("n1", 32), node("n2", 32)], [vm(f"vm{at}", 12, template="rbd", on=[f"n{at}"]) for at in (1, 2)]
    )
    size = htools.size(memory="12g", disk="1g", template="rbd")
    refused = htools.allocate(site, size).failure()
    assert "N+1" in refused.reason
    assert (refused.limit, refused.need) == (htools.capacity(site, size).limit, None) == ("memory", None)
    assert refused.node in site.nodes


def test_the_capacity_package_does_not_hide_the_function():
    assert "htools.capacity" in sys.modules
    assert callable(htools.capacity)
