"""The changes that are suggested for a refusal, against figures worked out by hand."""

from htools.explain import remedies
from htools.model.policy import Spec, SpecRange
from htools.model.requests import Evacuate, MultiAllocate
from htools.model.values import replace
from tests.support.clusters import GIB, ROOMY, cluster, group, new, node, vm
from tests.support.explain import as_json, nodes


def advice(*arguments, **more):
    return [remedy["text"] for remedy in as_json(*arguments, **more)["detail"]["remedies"]]


def with_policy(hosts, **fields):
    return cluster(hosts, groups=[group("a", policy=replace(ROOMY, **fields))])


def test_the_largest_size_that_fits_and_the_least_to_add():
    found = advice(cluster(nodes(2, memory_gib=42)), new(vm("big", 48)))
    assert found == [
        "ask for at most 41 GiB of memory",
        "give n1 7 GiB more free memory, and give n2 7 GiB more free memory",
    ]


def test_the_size_allows_for_n1():
    before = cluster(nodes(2), [vm("old", 30, template="rbd", on=["n1"])])
    found = advice(before, new(vm("big", 50, template="rbd")))
    # One node must be able to hold both, with something to spare.
    assert found[0] == "ask for at most 33 GiB of memory"
    assert "add 1 empty node like n1 to its group" in found


def test_sizes_below_one_gib_come_in_finer_steps():
    assert advice(cluster(nodes(2, memory_gib=1)), new(vm("big", 2)))[0] == "ask for at most 896 MiB of memory"


def test_two_sizes_are_changed_together_when_neither_is_enough():
    found = advice(cluster(nodes(2, memory_gib=16, disk_gib=100)), new(vm("big", 20, 200)))
    assert found[0] == "ask for at most 15 GiB of memory, and ask for at most 99 GiB per disk"


def test_a_policy_is_met_or_widened():
    allowed = SpecRange(Spec(2 * GIB, 1, GIB, 0, 0, 0), Spec(5000, 4, 100 * GIB, 8, 8, 12))
    before = with_policy(nodes(2), ranges=(allowed,))
    assert advice(before, new(vm("large", 8))) == [
        "ask for at most 5000 MiB of memory",
        "set the maximum in the instance policy of group a to 8 GiB of memory",
    ]
    assert advice(before, new(vm("small", 1)))[0] == "ask for at least 2 GiB of memory"


def test_a_template_is_changed_or_allowed():
    assert advice(with_policy(nodes(2), templates=("drbd",)), new(vm("new", template="rbd"))) == [
        "use the disk template drbd",
        "allow the template rbd in the instance policy of group a",
    ]


def test_the_vcpu_ratio():
    found = advice(with_policy(nodes(2, cpus=4), vcpu_ratio=1.0), new(vm("new", vcpus=6)))
    assert found[:2] == ["ask for at most 4 vCPUs", "raise the vcpu-ratio of group a to 1.5"]
    assert found[-1].startswith("give --ignore-soft-errors")


def test_what_bars_a_whole_group():
    assert advice(cluster([node("n1"), node("n2", drained=True)]), new(vm("new")))[0] == "undrain n2"
    assert advice(cluster(nodes(2)), new(vm("new", networks=("dmz",)))) == ["connect group a to network dmz"]
    closed = cluster(nodes(2), groups=[group("a", alloc_policy="unallocable")])
    assert advice(closed, new(vm("new"))) == ["set the allocation policy of group a to last_resort"]


def test_what_the_request_itself_rules_out():
    before = cluster([*nodes(2, memory_gib=8), *nodes(2, "b", group="b")])
    assert "leave out the request's group_name" in advice(before, new(vm("new", 16), group="a"))
    assert "leave out the request's restrict-to-nodes" in advice(before, new(vm("new"), only_nodes=("n1",)))
    assert advice(before, new(vm("new", tags=("htools:require:ssd",)))) == [
        "remove the tag htools:require:ssd from new"
    ]


def test_a_move_barred_by_migration_tags():
    hosts = [node("n1", tags=("hv:new",)), node("n2", tags=("hv:old",))]
    before = cluster(hosts, [vm("web", template="rbd", on=["n1"])], tags=["htools:migration:hv"])
    found = advice(before, Evacuate(("web",), "all"))
    assert found[0] == "tag the cluster htools:allowmigration:hv:new::hv:old, if that is safe"


def test_a_request_that_may_not_span_its_sets():
    hosts = [node(f"n{at}", tags=(f"rack:{at}",)) for at in (1, 2)]
    before = cluster(hosts, tags=["htools:pset:rack", "htools:pset-nospan"])
    batch = MultiAllocate(tuple(new(vm(name, 40, template="rbd")) for name in ("one", "two")))
    assert "remove the cluster's tag htools:pset-nospan" in advice(before, batch, check_n1=False)


def test_a_batch_says_who_is_still_left_out():
    batch = MultiAllocate(tuple(new(vm(name, 40, template="rbd")) for name in ("one", "two", "three", "four")))
    found = as_json(cluster(nodes(2)), batch, check_n1=False)["detail"]["remedies"]
    left_out = {remedy["text"]: remedy["left_out"] for remedy in found}
    assert left_out["ask for at most 23 GiB of memory"] == ["four"]
    assert left_out["add 2 empty nodes like n1 to its group"] == []
    assert left_out["give --partial, so that the rest of the batch goes ahead"] == ["three", "four"]


def test_a_large_request_gets_one_suggestion(monkeypatch):
    monkeypatch.setattr(remedies, "LARGE_REQUEST", 5)
    batch = MultiAllocate(tuple(new(vm(name, 40, template="rbd")) for name in ("one", "two", "three")))
    assert advice(cluster(nodes(2)), batch, check_n1=False) == ["ask for at most 23 GiB of memory"]


def test_nothing_is_suggested_for_disks_that_cannot_move():
    before = cluster(nodes(2), [vm("local", template="plain", on=["n1"])])
    assert advice(before, Evacuate(("local",), "all")) == []
