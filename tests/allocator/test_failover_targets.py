"""N+1 counts only on the nodes that could really take an instance, and overlooks only what no room would cure."""

import pytest

import htools
from htools.allocator.answer import allocator_for, answer
from htools.allocator.report.reasons import warnings_of
from htools.check.findings import findings_in
from htools.check.monitoring import PluginStatus, health_of, plugin_output
from htools.check.report import finding_text
from htools.kernel.n1.redundancy import is_never_survivable
from htools.kernel.state import state_of
from htools.model.options import Options
from htools.model.requests import Allocate, MultiAllocate
from tests.support.clusters import cluster, node, vm

SSD = ("htools:require:ssd",)
PINS = [(("ssd",), SSD), (("htools:has:gpu:8",), ("htools:uses:gpu:1",))]


def shared(name, gib, host=None, tags=()):
    return vm(name, gib, template="rbd", on=[host] if host else [], tags=tags)


def found(site):
    return [(each.kind, finding_text(site, each)) for each in findings_in(allocator_for(site, Options()))]


def placing(site, instance):
    return answer(allocator_for(site, Options()), Allocate(instance, instance.node_count))


def size(gib, tags=()):
    return htools.size(memory=f"{gib}g", disk="10g", template="rbd", tags=tags)


@pytest.mark.parametrize("down", ["drained", "offline"])
def test_an_empty_node_that_is_down_adds_no_room(down):
    up, old = [node("n1"), node("n2")], [shared("a", 24, "n1"), shared("b", 24, "n2")]
    beside = cluster([*up, node("n3", **{down: True})], old)
    assert not placing(beside, shared("new", 24)).success
    counts = [htools.capacity(site, size(4)) for site in (beside, cluster(up, old))]
    assert [(each.count, each.bound) for each in counts] == [(3, 3)] * 2


def test_a_drained_secondary_strands_its_instance_but_blocks_no_new_one():
    site = cluster([node("n1"), node("n2"), node("n3", drained=True)], [vm("db", on=["n1", "n3"])])
    assert ("stranded", "db on n1: its secondary n3 is drained") in found(site)
    assert warnings_of(placing(site, vm("new"))) == ["group a is not N+1: db already could not leave a failed node"]


def two_with_ssd(*instances):
    return cluster([node("n1", tags=("ssd",)), node("n2", tags=("ssd",)), node("n3")], instances)


def test_a_node_without_the_required_tag_is_no_target():
    assert not found(two_with_ssd(shared("db", 24, "n1", SSD), shared("other", 8, "n2")))
    tight = two_with_ssd(shared("db", 24, "n1", SSD), shared("other", 48, "n2"))
    assert found(tight) == [
        ("n+1", "if n1 failed, db would have nowhere to go"),
        (
            "stranded",
            "db on n1: no eligible node tagged ssd in its group has 24 GiB of memory free (closest: n2 with 16 GiB)",
        ),
    ]
    assert not placing(tight, shared("new", 1)).success


def test_an_instance_with_no_tag_leaves_the_room_that_a_tagged_one_needs():
    site = two_with_ssd(shared("db", 40, "n1", SSD), shared("other", 16, "n3"))
    assert placing(site, shared("new", 30)).outcome.nodes == ("n3",)


def test_the_count_and_its_bound_keep_to_the_tagged_nodes():
    count = htools.capacity(two_with_ssd(), size(8, SSD), pack=True)
    assert (count.count, count.bound, htools.capacity(two_with_ssd(), size(8, SSD)).bound) == (7, 7, 7)


def test_packing_proves_that_a_batch_is_too_much_for_the_tagged_nodes():
    batch = MultiAllocate(tuple(Allocate(shared(f"new{at}", 8, tags=SSD), 1) for at in range(8)))
    assert answer(allocator_for(two_with_ssd(), Options()), batch).outcome.verdict == "impossible"


def test_a_secondary_without_the_required_tag_is_no_target():
    site = two_with_ssd(vm("db", on=["n1", "n3"], tags=SSD))
    assert ("stranded", "db on n1: its secondary n3 is not tagged ssd, as htools:require asks") in found(site)


def test_a_tag_that_the_primary_lacks_does_not_hold_in_a_failure():
    site = cluster([node("n1"), node("n2")], [shared("db", 8, "n1", SSD)])
    assert [kind for kind, _ in found(site)] == ["rule"]


@pytest.mark.parametrize("template", ["rbd", "drbd"])
def test_a_group_that_is_only_short_of_room_stays_refused(template):
    pairs = [(one, other) for one in ("n1", "n2", "n3") for other in ("n1", "n2", "n3") if one != other]
    old = [vm("".join(pair), 24, template=template, on=pair[: 1 + (template == "drbd")]) for pair in pairs]
    assert not placing(cluster([node("n1"), node("n2"), node("n3")], old), shared("new", 1)).success


def test_an_instance_too_large_for_any_other_node_blocks_no_new_one():
    site = cluster([node("n1", 128), node("n2", 32), node("n3", 32)], [shared("huge", 60, "n1")])
    assert "huge already could not leave" in warnings_of(placing(site, shared("new", 1)))[0]


@pytest.mark.parametrize(("has", "asks"), PINS)
def test_a_pinned_instance_is_placed_and_is_only_a_warning(has, asks):
    site = cluster([node("n1"), node("n2", 60, tags=has), node("n3")])
    placed = placing(site, shared("key", 8, tags=asks))
    words = "key would stay down if n2 failed: its tags allow no other usable node of group a"
    assert (placed.outcome.nodes, warnings_of(placed)) == (("n2",), [words])
    assert found(placed.after.cluster) == [("pinned", words)]
    allocator = allocator_for(placed.after.cluster, Options())
    health = health_of(allocator, findings_in(allocator), {})
    assert (plugin_output(health)[0], health.redundant) == (PluginStatus.WARNING, {"a": False})


@pytest.mark.parametrize(("has", "asks"), PINS)
@pytest.mark.parametrize("pack", [False, True])
def test_pinned_instances_need_no_room_elsewhere(has, asks, pack):
    count = htools.capacity(cluster([node("n1", 8), node("n2", tags=has)]), size(8, asks), pack=pack)
    assert (count.count, count.bound) == (7, 7)


def test_an_instance_whose_other_tagged_node_is_drained_is_not_pinned_on_purpose():
    hosts = [node("n1", tags=("ssd",)), node("n2", tags=("ssd",), drained=True), node("n3")]
    assert [kind for kind, _ in found(cluster(hosts, [shared("db", 8, "n1", SSD)]))] == ["n+1", "stranded"]


@pytest.mark.parametrize(
    ("status", "later"), [("running", ""), ("ADMIN_down", " once the stopped and forthcoming ones run")]
)
def test_memory_that_is_given_out_twice_is_listed(status, later):
    old = [shared("a", 40, "n1"), vm("b", 40, template="rbd", on=["n1"], status=status)]
    words = f"n1 has 64 GiB of memory free when empty, but its instances take 80 GiB{later}"
    assert found(cluster([node("n1"), node("n2", 256)], old)) == [("overcommit", words)]


def test_a_loss_says_what_state_it_leaves():
    def after_loss(gib, vcpus):
        old = [vm(f"on-{name}", gib, template="rbd", vcpus=vcpus, on=[name]) for name in ("n1", "n2", "n3")]
        return htools.survival(cluster([node(name, cpus=4) for name in ("n1", "n2", "n3")], old), "n1")

    assert after_loss(8, 1).warnings == ()
    fragile, crowded = after_loss(24, 1), after_loss(8, 10)
    assert not fragile.lost
    assert fragile.warnings[0].startswith("after the loss, group a is not N+1: if n2 failed")
    assert "vCPU ratio when empty, but its instances take 20" in crowded.warnings[0]


def test_a_count_under_exclusive_storage_says_where_n1_ends():
    site = cluster([node(name, exclusive_storage=True, free_spindles=8) for name in ("n1", "n2")])
    count = htools.capacity(site, size(8))
    assert count.count == 14
    assert count.warnings[0].endswith("it stays N+1 with only 7 of its 14 new instances")
    assert "n+1" in dict(found(count.cluster))
    assert not htools.capacity(site, size(8), check_n1=False).warnings


def test_shared_instances_are_not_hopeless_for_want_of_spindles():
    hosts = [node(name, exclusive_storage=True, free_spindles=3) for name in ("n1", "n2")]
    site = cluster(hosts, [shared(f"vm{at}", 1, host) for at, host in enumerate(("n1", "n1", "n2", "n2"))])
    assert not found(site)
    assert not is_never_survivable(state_of(site).columns, "n1")
