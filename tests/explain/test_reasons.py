"""The sentence that opens a refusal claims no more than is true."""

import pytest

from htools.allocator.report.phrases import need_and_room
from htools.model.refusals import NodeRefusal
from htools.model.requests import Evacuate, Relocate
from htools.model.resources import MEMORY
from htools.model.values import replace
from tests.support.clusters import ROOMY, cluster, group, new, node, vm
from tests.support.explain import as_json, nodes


def reason(before, request):
    return as_json(before, request)["instances"][0]["reason"]


@pytest.mark.parametrize(
    ("need", "room", "texts"),
    [
        (49152, 41230, ("48 GiB", "40.26 GiB")),
        (49152, 49151, ("49152 MiB", "49151 MiB")),
        (8192, 8192, ("more than 8 GiB", "8 GiB")),
        (512, -100, ("512 MiB", "0 MiB")),
    ],
)
def test_need_and_room_come_in_one_unit_that_shows_the_difference(need, room, texts):
    assert need_and_room(NodeRefusal("memory", "n1", need=need, room=room, unit=MEMORY.unit)) == texts


def test_nodes_that_were_not_in_question_may_have_the_room():
    small, big = nodes(2, memory_gib=8), vm("big", 16, template="rbd")
    assert reason(cluster(small), new(big)).startswith("no node has 16 GiB")
    assert reason(cluster([*small, node("roomy", drained=True)]), new(big)).startswith("no usable node has")
    assert reason(cluster([*small, node("roomy", group="b")]), new(big, group="a")).startswith("no node in group a has")
    moving = cluster([*small, node("roomy")], [replace(big, nodes=("roomy",))])
    assert reason(moving, Evacuate(("big",), "all")).startswith("no eligible node has")


def test_every_group_whose_policy_refuses_is_named():
    groups = [group(name, policy=replace(ROOMY, templates=("plain",))) for name in "ab"]
    text = reason(cluster([*nodes(2), *nodes(2, "b", group="b")], groups=groups), new(vm("new")))
    assert text.endswith("group a allows the templates plain, not drbd. Also, it is outside the policy of group b")


def test_a_failover_names_the_secondary():
    before = cluster([node("n1"), node("n2", drained=True)], [vm("db", on=["n1", "n2"])])
    assert reason(before, Evacuate(("db",), "primary-only")) == "its secondary n2 is drained"


def test_disk_that_is_not_reported_is_not_called_full():
    before = cluster(nodes(3, disk_gib=0), [vm("db", on=["n1", "n2"])])
    assert reason(before, Relocate("db", 1, ("n2",))).endswith("the request reports no disk on any node")
