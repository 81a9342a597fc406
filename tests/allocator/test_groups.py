"""Where one instance, or a batch, goes."""

import pytest
from returns.pipeline import is_successful

from htools.allocator.batch import try_batch
from htools.allocator.search import search_for
from htools.groups import try_mg_alloc
from htools.kernel.state import state_of
from htools.model.cluster import with_free, with_total
from htools.model.options import Options
from htools.model.policy import Policy, Spec, SpecRange
from htools.model.requests import Allocate
from htools.model.restriction import Restriction
from htools.model.values import replace
from tests.support.clusters import GIB, ROOMY, cluster, group, node, vm

TWO_GROUPS = [node("a1"), node("a2"), node("b1", group="b"), node("b2", group="b")]
THREE = [node("n1"), node("n2"), node("n3")]


def allocate(on, instance, group=None, **options):
    return try_mg_alloc(search_for(state_of(on), Allocate(instance, instance.node_count, group), Options(**options)))


def placed(on, instance, group=None, **options):
    return allocate(on, instance, group, **options).unwrap().placement


def nearest_misses(on, instance, **options):
    return [
        stats.nearest
        for each in allocate(on, instance, **options).failure().results
        for stats in each.failure().fail_stats
    ]


def restricting(*restrictions):
    return (lambda _cluster, _instance: restrictions,)


def test_the_emptier_nodes_win():
    busy = cluster(THREE, [vm("old", 16, 200, "plain", on=["n3"])])
    assert set(placed(busy, vm("new")).nodes) == {"n1", "n2"}


def test_a_tie_goes_to_the_later_group_then_primary_then_secondary():
    assert placed(cluster(TWO_GROUPS), vm("new")).nodes == ("b2", "b1")
    assert placed(cluster(THREE), vm("new")).nodes == ("n3", "n2")


@pytest.mark.parametrize("policy", ["last_resort", "unallocable"])
def test_a_preferred_group_wins_whatever_the_score(policy):
    lopsided = cluster(TWO_GROUPS, [vm("old", 8, on=["a1", "a2"])], [group("a"), group("b", alloc_policy=policy)])
    assert placed(lopsided, vm("new")).group.name == "a"
    assert placed(lopsided, vm("new"), group="b").group.name == "b"


def test_an_unallocable_group_is_not_even_a_last_resort():
    assert not is_successful(allocate(cluster(THREE, groups=[group("a", alloc_policy="unallocable")]), vm("new")))


def test_a_group_without_the_network_is_dropped():
    wired = cluster(TWO_GROUPS, groups=[group("a", networks=("net",)), group("b")])
    allocation = allocate(wired, vm("new", networks=("net",))).unwrap()
    assert allocation.placement.group.name == "a"
    assert allocation.group_results.results[1].failure().cause == "network"


def test_scoring_each_group_alone_ignores_the_other_groups():
    uneven = cluster(TWO_GROUPS, [vm("old", 8, template="rbd", on=["a1"])])
    new = vm("new", 8, template="rbd")
    alone = placed(uneven, new, score_per_group=True)
    assert (alone.nodes, alone.score) == (("a2",), pytest.approx(0, abs=1e-7))
    assert placed(uneven, new).score > 1


def test_an_exact_fit_is_refused_with_the_numbers():
    (stats,) = nearest_misses(cluster([node("n1", 32), node("n2", 48)]), vm("new", 48, template="rbd"))
    assert (stats.rule, stats.node, stats.need, stats.room) == ("memory", "n2", 48 * GIB, 48 * GIB)


def test_a_stopped_instance_leaves_its_memory_only_to_a_forced_placement():
    resting = cluster([node("n1")], [vm("old", 60, template="rbd", on=["n1"], status="ADMIN_down")])
    (stats,) = nearest_misses(resting, vm("new", 8, template="rbd"), check_n1=False)
    assert (stats.rule, stats.planned, stats.room) == ("memory", True, 4 * GIB)
    assert placed(resting, vm("new", 8, template="rbd"), check_n1=False, ignore_soft_errors=True).nodes == ("n1",)


def test_any_one_range_of_the_policy_will_do():
    small = SpecRange(Spec(GIB, 1, GIB, 1, 0, 0), Spec(2 * GIB, 2, 100 * GIB, 1, 1, 1))
    large = SpecRange(Spec(16 * GIB, 1, GIB, 1, 0, 0), Spec(32 * GIB, 2, 100 * GIB, 1, 1, 1))
    tiers = cluster(THREE, groups=[group("a", policy=Policy(ranges=(small, large)))])
    assert [is_successful(allocate(tiers, vm("new", gib))) for gib in (2, 8, 16)] == [True, False, True]


def test_the_vcpu_limit_does_not_suffer_from_rounding():
    wide = cluster(
        [node("n1", cpus=10), node("n2", cpus=10)], groups=[group("a", policy=replace(ROOMY, vcpu_ratio=2.3))]
    )
    assert [is_successful(allocate(wide, vm("new", vcpus=vcpus))) for vcpus in (23, 24)] == [True, False]


def test_exclusion_tags_keep_primaries_apart_and_name_the_holder():
    holders = [vm(f"db{at}", template="rbd", on=[f"n{at}"], tags=("svc:db",)) for at in (1, 2, 3)]
    new = vm("new", template="rbd", tags=("svc:db",))
    assert placed(cluster(THREE, holders[1:], tags=["htools:iextags:svc"]), new).nodes == ("n1",)
    (stats,) = nearest_misses(cluster(THREE, holders, tags=["htools:iextags:svc"]), new)
    assert (stats.rule, stats.tag, stats.instance) == ("exclusion", "svc:db", "db1")


def test_a_pair_spans_locations_and_honours_the_desired_one():
    racks = [node("n1", tags=("rack:1",)), node("n2", tags=("rack:2",)), node("n3", tags=("rack:2",))]
    located = cluster(racks, tags=["htools:nlocation:rack", "htools:desiredlocation:rack"])
    assert placed(located, vm("new")).nodes == ("n3", "n1")
    assert placed(located, vm("new", tags=("rack:1",))).nodes == ("n1", "n3")


def test_exclusive_storage_fills_the_fullest_node():
    hosts = [node(name, exclusive_storage=True, free_spindles=8) for name in ("n1", "n2", "n3")]
    placement = placed(cluster(hosts, [vm("old", 4, 500, "plain", on=["n2"])]), vm("new", 4, 10, "plain"))
    assert placement.nodes == ("n2",)
    assert placement.score[-1] == 490 * GIB


def test_n1_refuses_a_group_that_is_too_full_and_names_the_failure():
    full = cluster(THREE, [vm(f"old{at}{half}", 20, template="rbd", on=[f"n{at}"]) for at in "123" for half in "ab"])
    assert is_successful(allocate(full, vm("new", 2, template="rbd")))
    (stats,) = nearest_misses(full, vm("new", 8, template="rbd"))
    assert stats.rule == "n+1"
    assert stats.source in full.nodes
    assert is_successful(allocate(full, vm("new", 8, template="rbd"), check_n1=False))


def test_a_group_that_is_not_n1_does_not_block_another():
    damaged = cluster(TWO_GROUPS, [vm(f"old{at}", 40, template="rbd", on=[f"a{at}"]) for at in (1, 2)])
    placement = placed(damaged, vm("new"))
    assert (placement.group.name, placement.stranded) == ("b", ())


def test_a_stranded_instance_is_overlooked_and_named():
    hosts = [node("n1", disk_gib=2000), node("n2"), node("n3")]
    assert placed(cluster(hosts, [vm("fat", 4, 1010, "plain", on=["n1"])]), vm("new")).stranded == ("fat",)


def test_a_single_node_is_exempt_from_n1():
    assert placed(cluster([node("n1")]), vm("new", template="plain")).lone_node


def test_unknown_disk_is_not_full_disk():
    known = cluster(THREE, [vm("local", template="plain", on=["n1"]), vm("mirrored", on=["n2", "n3"])])
    blind = known.nodes.transform([lambda _: True], lambda host: with_free(with_total(host, disk=0), disk=0))
    assert placed(replace(known, nodes=blind), vm("new", template="rbd")).stranded == ()


def test_a_closed_node_is_never_used_and_an_avoided_one_only_at_need():
    closed = Restriction(frozenset({"n3"}), "closed")
    avoided = Restriction(frozenset({"n2"}), "avoided", closed=False)
    restrict = restricting(closed, avoided)
    assert placed(cluster(THREE), vm("new", template="rbd"), restrict=restrict).nodes == ("n1",)
    pair = placed(cluster(THREE), vm("new"), restrict=restrict)
    assert (set(pair.nodes), pair.avoided) == ({"n1", "n2"}, (avoided,))


def test_a_node_can_be_closed_in_one_role_only():
    restrict = restricting(Restriction(frozenset({"n2", "n3"}), "no primaries", roles=("primary",)))
    assert placed(cluster(THREE), vm("new"), restrict=restrict).nodes == ("n1", "n3")


def test_a_batch_that_fails_in_the_order_given_is_tried_largest_first():
    state = state_of(cluster([node("n1", 17), node("n2", 33)]))
    requests = [Allocate(vm(name, gib, template="rbd"), 1) for name, gib in (("small", 16), ("large", 32))]
    after, batch = try_batch(state, requests, Options(check_n1=False))
    assert not batch.refused
    assert {name: each.nodes for name, each in after.cluster.instances.items()} == {"small": ("n1",), "large": ("n2",)}


def test_n1_in_a_large_group_looks_beyond_the_roomiest_nodes():
    """Only the nodes with the least memory have the disk to rebuild the instance."""
    hosts = [node(f"thin{at}", 128, 100) for at in range(60)] + [node("thick1", 32), node("thick2", 32)]
    wide = cluster(hosts, [vm("old", 4, 400, "plain", on=["thick1"])])
    assert placed(wide, vm("new", 4, 400, "plain")).nodes == ("thick2",)
    assert [stats.rule for stats in nearest_misses(wide, vm("new", 4, 700, "plain"))] == ["disk", "n+1"]
