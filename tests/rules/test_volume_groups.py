"""Several volume groups: with no set-up, with tags, and the tags that `doctor` asks for."""

import json

import pytest
from returns.result import Success

import htools
from htools.allocator.answer import allocator_for, answer
from htools.check.findings import findings_in
from htools.ganeti.plugin.doctor import of_volume_groups
from htools.ganeti.plugin.volume_tags import Storage
from htools.model.cluster import with_free
from htools.model.instance import Disk, disk_needed_mib
from htools.model.options import Options
from htools.model.outcomes import Denied
from htools.model.values import replace
from htools.model.volumes import as_requested, tagged_groups
from tests.support.clusters import GIB, cluster, new, node, vm
from tests.support.commands import ROOT, run


def hdd(gib):
    return (f"htools:vg:hdd:{gib * GIB}",)


def on_hdd(name, gib, on):
    """Its 10 GiB in the default group are all that the node's free figure shows."""
    return vm(
        name, 1, 10 + gib, "drbd" if len(on) > 1 else "plain", on=on, tags=hdd(gib), other_volumes=(("hdd", gib * GIB),)
    )


def site(*instances, sizes=(0, 500, 500, 500)):
    built = cluster([node(f"n{at}", 64, 100, tags=hdd(gib) if gib else ()) for at, gib in enumerate(sizes)], instances)
    as_read = {name: replace(instance, other_volumes=()) for name, instance in built.instances.items()}
    return replace(built, instances=built.instances.update(as_read))


def asked(where, template="plain", check_n1=False, **gib):
    disks = tuple(Disk(size * GIB, 1, name) for name, size in gib.items())
    instance = replace(vm("new", template=template), disks=disks, disk_mib=disk_needed_mib(template, disks))
    request = new(as_requested(tagged_groups(where), instance))
    return answer(allocator_for(where, Options(check_n1=check_n1), only_request=request), request)


def nodes_of(answered):
    return {name for placed in answered.allocations for name in placed.placement.nodes}


@pytest.mark.parametrize("disks", [{"ssd": 20, "bulk": 900}, {"bulk": 900, "ssd": 20}, {"ssd": 60, "bulk": 70}])
def test_untagged_groups_are_not_added_up_and_the_unchecked_one_is_named(disks):
    answered = asked(site(sizes=(0, 0)), **disks)
    assert answered.success and "volume group bulk could not be checked" in answered.warnings[0]


def test_what_the_default_group_is_sure_to_need_is_checked():
    plain = site(sizes=(0, 0))
    assert not asked(plain, ssd=120).success and not asked(plain, ssd=120, bulk=900).success
    assert asked(plain, ssd=20).warnings == ()


def test_the_reader_tells_the_groups_of_a_request_apart():
    reply = json.loads(run("hail", ROOT / "examples/two-volume-groups.json").stdout)
    assert set(reply["result"]) == {"node3", "node4"} and "give archive the tag htools:vg:hdd:" in reply["info"]


def test_both_halves_need_room_in_a_tagged_group():
    used = site(on_hdd("old", 400, ["n1", "n2"]), sizes=(0, 500, 500, 500, 500))
    assert nodes_of(asked(used, "drbd", ssd=10, hdd=200)) == {"n3", "n4"}
    assert not asked(used, "drbd", ssd=10, hdd=500).success and asked(used, hdd=500).success


def test_n1_rebuilds_a_local_disk_only_where_its_group_has_room():
    def is_accepted(third_gib):
        return asked(site(on_hdd("old", 300, ["n1"]), sizes=(0, 400, 400, third_gib)), check_n1=True, hdd=200).success

    assert is_accepted(400) and not is_accepted(0)


def test_a_plan_copies_to_a_node_with_the_group_and_counts_all_disks_as_traffic():
    plan = htools.drain(site(on_hdd("db", 300, ["n1", "n2"])), "n2")
    assert plan.commands == ("gnt-instance replace-disks -n n3 db",) and plan.traffic_mib == 310 * GIB + 128
    rows = {row["node"]: row for row in plan.node_rows()}
    assert rows["n3"]["free_vg:hdd_mib_after"] == 200 * GIB
    assert plan.cluster.nodes["n3"].free_disk_mib == 90 * GIB - 128
    assert not htools.drain(site(on_hdd("db", 300, ["n1", "n2"])), "n2", min_disk=0.5).success


def test_capacity_counts_a_named_group_and_a_dump_keeps_it(tmp_path):
    size = htools.size(memory="1g", disk=["10g", "hdd:200g"], template="plain")
    room = htools.capacity(site(), size, check_n1=False)
    assert (room.count, room.limit) == (6, "vg:hdd")
    htools.save(room.cluster, tmp_path / "full")
    assert htools.capacity(htools.load(tmp_path / "full"), size, check_n1=False).count == 0
    with pytest.raises(htools.InputError, match="no node has a tag htools:vg:nvme:MIB"):
        htools.capacity(site(), htools.size(memory="1g", disk="nvme:1g"))


def test_check_names_a_group_that_is_over_its_size():
    found = findings_in(allocator_for(site(on_hdd("db", 300, ["n0", "n1"])), Options(check_n1=False)))
    assert [(finding.kind, finding.nodes) for finding in found] == [("overcommit", ("n0",))]


@pytest.mark.parametrize("tags", [("htools:vg:hdd:4T",), (*hdd(500), *hdd(600)), ("htools:vg:4096",)])
def test_a_bad_tag_is_named_and_refuses_only_what_it_bears_on(tags):
    where = cluster([node("n1", tags=tags), node("n2", tags=hdd(500))])
    assert [finding.tag for finding in findings_in(allocator_for(where, Options()))] == [tags[0]]
    assert isinstance(asked(where, ssd=1, hdd=1).outcome, Denied) and asked(where, ssd=1).success


def test_a_move_off_a_node_with_hidden_disks_is_not_counted_on():
    def room_for_80(total_gib):
        hosts = [node("n1", 64, total_gib), node("n2", 64, 60), node("n3", 64, 70)]
        where = cluster(hosts, [vm("db", 1, 50, on=["n2", "n1"]), vm("local", 1, 60, "plain", on=["n1"])])
        where = replace(where, nodes=where.nodes.set("n1", with_free(where.nodes["n1"], disk=40 * GIB)))
        return htools.make_room(where, htools.size(memory="1g", disk="80g", template="plain"), check_n1=False)

    assert room_for_80(151).success and not room_for_80(100).success
    assert any("n1 (110 GiB of disks in 100 GiB)" in warning for warning in room_for_80(100).warnings)


def test_doctor_gives_the_tags_that_are_missing_or_wrong():
    where = cluster([node("n1", tags=hdd(1)), node("n2"), node("silent", tags=hdd(1))], [vm("db", on=["n1", "n2"])])
    groups = [("n1", "xenvg", 9.0), ("n1", "hdd", 2048.0), ("n2", "xenvg", 9.0)]
    volumes = [("n1", "hdd", "100", "a", "db")] * 2 + [("n1", "hdd", "7", "b", "db"), ("n1", "xenvg", "5", "c", "db")]
    found = of_volume_groups(where, Success(Storage("xenvg", groups, [*volumes, ("n1", "hdd", "9", "swap", "-")])))
    assert [(diagnosis.state, diagnosis.command) for diagnosis in found] == [
        ("FAULT", "gnt-node remove-tags n1 htools:vg:hdd:1024 && gnt-node add-tags n1 htools:vg:hdd:2048"),
        ("FAULT", "gnt-instance add-tags db htools:vg:hdd:107"),
    ]
