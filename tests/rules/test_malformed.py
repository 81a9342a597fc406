"""A tag that cannot be followed refuses the requests that it bears on, and no others."""

import pytest

from htools.model.requests import AllocateSecondary, Evacuate, Relocate
from tests.support.clusters import cluster, group, new, node, vm
from tests.support.fuzz_tags import try_seed
from tests.support.rules import DB, listed, racks, reply


@pytest.mark.parametrize(
    "tag",
    [
        "htools:require",
        "htools:require:",
        "htools:requires:disk:ssd",
        "htools:clone:",
        "htools:clone:db:1",
        "htools:clonemax:db:rack:1",
        "htools:hostmem:1024",
        "htools:pset",
        "htools:pset:rack:a",
        "htools:pset-with:",
        "htools:pset-nospan",
    ],
)
def test_on_an_instance(tag):
    site = cluster(racks("aab"), [vm("old", template="rbd", on=["n1"], tags=(tag,))])
    named = f"the tag {tag} on instance"
    for request in (new(vm("x", tags=(tag,))), Relocate("old", 1, ("n1",))):
        refused = reply(site, request)
        assert not refused.success
        assert named in refused.info
    evacuated = reply(site, Evacuate(("old",), "all"))
    assert len(evacuated.result[0]) == 1
    assert f"Warning: {named}" in evacuated.info
    assert "Warning" not in reply(site, new(vm("bystander"))).info
    assert listed(site) == [tag]


def test_a_relocation_off_a_drained_node_is_an_evacuation():
    site = cluster([node("n1", drained=True), node("n2")], [vm("x", template="rbd", on=["n1"], tags=("htools:clone",))])
    moved = reply(site, Relocate("x", 1, ("n1",)))
    assert moved.result == ["n2"]
    assert "Warning: the tag htools:clone on instance x is malformed: write htools:clone:NAME" in moved.info


@pytest.mark.parametrize(
    "rest", ["", ":db", ":db:1", ":db:rack:0", ":db:rack:one", ":db:rack:-1", ":db::1", "::rack:1"]
)
def test_a_limit_bears_on_its_own_clone(rest):
    site = cluster(racks("ab"), tags=[f"htools:clonemax{rest}"])
    assert f"the tag htools:clonemax{rest} on the cluster is malformed" in reply(site, new(vm("x", tags=DB))).info
    assert reply(site, new(vm("x"))).success
    assert reply(site, new(vm("x", tags=("htools:clone:web",)))).success == rest.startswith(":db")


@pytest.mark.parametrize("values", [["4g"], ["-1"], ["1.5"], ["٤"], ["9" * 5000], ["1024", "2048"]])
def test_host_memory_bears_on_requests_that_may_use_the_node(values):
    tags = tuple(f"htools:hostmem:{value}" for value in values)
    site = cluster([*racks("ab"), node("b1", group="b", tags=tags), node("b2", group="b")])
    refused = reply(site, new(vm("x")))
    assert not refused.success
    assert "on node b1" in refused.info
    assert reply(site, new(vm("x"), group="a")).success
    assert listed(site) == [tags[0]]


def test_a_bad_key_bears_only_where_its_level_counts():
    nodes = [*racks("aa"), node("b1", group="b"), node("b2", group="b")]
    groups = [group("a", tags=("htools:pset:rack",)), group("b")]
    site = cluster(nodes, [vm("old", template="plain", on=["b1"])], groups, ["htools:pset:"])
    assert "the tag htools:pset: on the cluster is malformed" in reply(site, new(vm("x"), group="b")).info
    assert reply(site, new(vm("x"), group="a")).success
    assert reply(site, new(vm("x", tags=("htools:pset:rack",)))).success
    assert reply(site, AllocateSecondary("old")).success


def test_a_misspelt_setting_bears_only_on_requests_that_use_sets():
    site = cluster(racks("aa"), tags=["htools:pset-no-span"])
    assert reply(site, new(vm("x"))).success
    refused = reply(site, new(vm("x", tags=("htools:pset:rack",))))
    assert "htools:pset-no-span on the cluster is malformed" in refused.info
    assert "htools:pset-nospan" in refused.info


def test_garbled_tags_get_an_answer_or_a_refusal_that_check_also_lists():
    assert {try_seed(seed) for seed in range(80)} == {"answered", "refused for a tag"}
