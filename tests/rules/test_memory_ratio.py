"""Memory overcommit: where the ratio comes from, what it bounds, and what still limits a live node."""

import json

import pytest

import htools
from htools.allocator.answer import allocator_for, answer
from htools.check.findings import findings_in
from htools.model.cluster import by_name, with_free
from htools.model.options import Options
from htools.model.outcomes import Denied
from htools.model.values import replace
from tests.support.clusters import GIB, ROOMY, cluster, group, new, node, shared_on, vm
from tests.support.commands import ROOT, run

TWICE = ("htools:memory-ratio:2",)


def sharing(given_gib=60, free_gib=50, tags=(), **fields):
    """Three nodes of 64 GiB, which have more free than their instances would leave."""
    guests = [shared_on(f"n{at}-{part}", f"n{at}", given_gib // 10) for at in range(3) for part in range(10)]
    site = cluster([node(f"n{at}") for at in range(3)], guests, [group("a", **fields)], tags)
    return replace(site, nodes=by_name(with_free(host, memory=free_gib * GIB) for host in site.nodes.values()))


def asked(site, gib=8, check_n1=False):
    return answer(allocator_for(site, Options(check_n1=check_n1)), new(vm("new", gib, template="rbd")))


def kinds(site):
    return {finding.kind for finding in findings_in(allocator_for(site, Options()))}


def test_a_groups_tag_comes_before_the_clusters_and_that_before_the_policy():
    policy, once = replace(ROOMY, memory_ratio=2), ("htools:memory-ratio:1",)
    assert not asked(sharing()).success
    assert asked(sharing(tags=TWICE)).success and asked(sharing(policy=policy)).success
    assert not asked(sharing(tags=once, policy=policy)).success
    assert asked(replace(sharing(tags=once), groups=by_name([group("a", tags=TWICE)]))).success


def test_the_ratio_and_what_is_really_free_both_limit_a_start():
    assert not asked(sharing(free_gib=6, tags=TWICE)).success
    assert [asked(sharing(120, tags=TWICE), gib).success for gib in (7, 9)] == [True, False]


def test_n1_and_check_go_by_the_ratio():
    assert kinds(sharing(70, tags=TWICE)) == set() and "overcommit" in kinds(sharing(70))
    assert kinds(sharing(100, tags=TWICE)) == kinds(sharing(70, free_gib=20, tags=TWICE)) == {"n+1"}
    assert "overcommit" in kinds(sharing(130, tags=TWICE))


def test_nodes_that_measured_nothing_are_limited_by_the_ratio_alone(tmp_path):
    size, hardware = htools.size(memory="7g", disk="10g", template="rbd"), {"memory": "68g", "disk": "1t", "cpus": 64}
    fleet = htools.set_ratios(htools.new_cluster(3, **hardware), memory=1.5)
    assert [htools.capacity(fleet, size, check_n1=check).count for check in (False, True)] == [39, 26]
    htools.save(fleet, tmp_path / "fleet")
    assert htools.capacity(htools.load(tmp_path / "fleet"), size, check_n1=False).count == 39
    listed = htools.from_records([{"name": "n1", "cpus": 64, "memory": "68g"}], cluster_tags=TWICE)
    assert htools.capacity(listed, size, check_n1=False).count == 18

    htools.save(htools.new_cluster(3, **hardware), tmp_path / "plain")
    flags = "--size=memory=7g,disk=10g,template=rbd", "--no-capacity-checks", "--memory-ratio=1.5", "--json"
    assert json.loads(run("htools", "capacity", tmp_path / "plain", *flags).stdout)["count"] == 39


def test_a_policys_ratio_is_read_and_saved(tmp_path):
    message = json.loads((ROOT / "examples/allocate.json").read_text())
    for entry in message["nodegroups"].values():
        entry["ipolicy"]["memory-ratio"] = 1.25
    (tmp_path / "message").write_text(json.dumps(message))
    htools.save(htools.load(tmp_path / "message"), tmp_path / "dump")
    assert all("htools:memory-ratio:1.25" in saved.tags for saved in htools.load(tmp_path / "dump").groups.values())


@pytest.mark.parametrize(
    "tags", [("htools:memory-ratio:0",), ("htools:memory-ratio:1,5",), ("htools:memory-ratio:1.5", *TWICE)]
)
def test_a_bad_tag_is_named_and_refuses_only_its_own_group(tags):
    site = cluster(
        [node("a1"), node("a2"), node("b1", group="b"), node("b2", group="b")], [], [group("a", tags=tags), group("b")]
    )
    allocator, request = allocator_for(site, Options()), new(vm("new"))
    assert [finding.tag for finding in findings_in(allocator)] == [tags[0]]
    assert isinstance(answer(allocator, replace(request, group="a")).outcome, Denied)
    assert answer(allocator, replace(request, group="b")).success
