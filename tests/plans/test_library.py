"""Plans from Python, and through them the words and the page of every plan."""

import pickle
import shlex
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from returns.pipeline import is_successful

import htools
from htools.model.cluster import in_order
from htools.model.values import replace
from tests.support.clusters import GIB, Dice, cluster, new, node, numbered, shared, vm
from tests.support.commands import ROOT
from tests.support.explain import as_json, nodes

DRIFTED = htools.load(ROOT / "examples/drifted.data")
LARGE = htools.size(memory="90g", vcpus=8, disk="100g", template="rbd")
APART = ["htools:iextags:service"]


def rivals(**fields):
    return [vm(name, on=["n1"], tags=("service:a",), **{"template": "rbd"} | fields) for name in ("a", "b")]


def test_the_resulting_cluster_goes_into_the_next_question():
    repaired = htools.repair(DRIFTED)
    assert (len(repaired.violations_before), repaired.violations_after) == (3, ())
    balanced = htools.balance(repaired.cluster)
    assert balanced.violations_before == () and balanced.score_after < balanced.score_before
    assert htools.balance(balanced.cluster).commands == ()
    room = htools.make_room(DRIFTED, LARGE)
    assert (htools.capacity(DRIFTED, LARGE).count, htools.capacity(room.cluster, LARGE).count) == (0, 1)
    assert htools.allocate(room.cluster, LARGE).unwrap().nodes == room.placements["new1"]


def test_a_plan_pickles_and_gives_rows():
    plan = htools.repair(DRIFTED)
    assert isinstance(plan, htools.Plan) and pickle.loads(pickle.dumps(plan)) == plan
    first = plan.rows()[0]
    assert [first[key] for key in ("instance", "old_primary", "primary", "secondary")] == [
        "db3",
        "node4",
        "node5",
        None,
    ]
    (row,) = (row for row in plan.node_rows() if row["node"] == "node4")
    assert row["free_memory_mib_after"] - row["free_memory_mib_before"] == first["traffic_mib"] == 32 * GIB


def test_the_resulting_cluster_has_nothing_that_a_hook_prepared():
    hosts = [node("n1"), node("n2", tags=("htools:hostmem:8192",))]
    plan = htools.balance(cluster(hosts, [shared(name, 4, "n1") for name in "abcd"]))
    expected = cluster(hosts, in_order(plan.cluster.instances))
    assert plan.commands and plan.cluster.nodes == expected.nodes
    assert plan.cluster.nodes["n2"].host_memory_mib == 0


def test_room_is_made_in_the_groups_named_even_if_another_has_some():
    hosts = [*nodes(3), *nodes(3, "m", group="b"), *nodes(3, "k", group="c")]
    full = cluster(hosts, [shared(f"on-{each.name}", 16, each.name) for each in hosts[:6]])
    size = htools.size(memory="50g", disk="1g", template="rbd")
    assert htools.make_room(full, size).commands == ()
    for groups in ("a", ["a", "b"]):
        plan = htools.make_room(full, size, groups=groups)
        assert plan.commands and full.nodes[plan.placements["new1"][0]].group in groups


def lost(instances, count=3):
    whole = cluster(nodes(count), instances)
    return replace(whole, nodes=whole.nodes.set("n1", node("n1", 0, 0, 0, offline=True)))


def sized(memory):
    return lambda given: htools.make_room(given, htools.size(memory=memory, disk="1g", template="rbd"))


@pytest.mark.parametrize(
    ("ask", "given", "words"),
    [
        (htools.balance, cluster(nodes(1), rivals()), "group a has 1 usable node. Next: add a node"),
        (htools.balance, cluster(nodes(2), rivals(template="plain")), "the disks are local for a and b"),
        (htools.balance, lost(rivals(template="plain")), "n1 is offline, and still holds a and b"),
        (htools.repair, cluster(nodes(3), rivals(auto_balance=False), tags=APART), "auto_balance is off for a and b"),
        (htools.repair, lost(rivals(template="plain")), "cannot leave n1 by a migration. Next: bring n1 back"),
        (htools.repair, lost([vm("a", on=["n2", "n1"])], 2), "a has its secondary on n1, which is offline"),
        (htools.repair, cluster(nodes(2), [shared("a", 4, "n1", tags=("htools:require",))]), "no move bears on it"),
        (htools.repair, cluster(nodes(2), [shared("a", 40, "n1"), shared("b", 40, "n2")]), "too full"),
        (sized("40g"), cluster(nodes(2), [shared("a", 30, "n1"), shared("b", 30, "n2")]), "68 GiB of memory"),
        (sized("48g"), cluster(nodes(2, memory_gib=32)), "empty: no node has 48 GiB of memory free"),
        (lambda given: htools.make_room(given, LARGE, max_moves=1), DRIFTED, "Next: raise --max-moves"),
    ],
)
def test_what_is_left_undone_has_its_cause(ask, given, words):
    plan = ask(given)
    assert words in " ".join(plan.undone)
    assert plan.script().endswith("exit 1\n") != plan.success


def test_outages_and_lost_redundancy_are_warned_of():
    down = shared("down", 30, "n1", status="ERROR_nodeoffline")
    plan = htools.repair(lost([down, shared("b", 20, "n2"), shared("c", 20, "n3")]))
    assert plan.commands[0].startswith("gnt-instance failover")
    assert plan.node_rows()[0]["memory_mib"] == plan.node_rows()[0]["free_memory_mib_after"] == 0
    assert plan.warnings[0].startswith("failover reboots down")
    assert any("makes one more node failure unsurvivable" in each for each in plan.warnings)


@pytest.mark.parametrize(
    "ask",
    [
        lambda: htools.balance(DRIFTED, groups=["nowhere"]),
        lambda: htools.repair(DRIFTED, exclude=[3]),
        lambda: htools.balance(DRIFTED, max_moves=-1),
        lambda: htools.make_room(DRIFTED),
        lambda: htools.make_room(DRIFTED, [LARGE]),
    ],
)
def test_a_senseless_question_raises(ask):
    with pytest.raises(htools.InputError):
        ask()


class Markup(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data


def test_names_stay_text_in_the_page_and_the_script():
    name, host, tag = "-<b onx='1'>$(id)", '<img src="x">', "service:</title><script>"
    instances = [shared(name, 4, host, tags=(tag,)), shared("b\nid", 8, host, tags=(tag,))]
    plan = htools.repair(cluster([node(host, group="<u>"), node("n2", group="<u>")], instances, tags=APART))
    for page in map(Markup, (plan.html(), plan._repr_html_())):
        assert page.tags.isdisjoint({"img", "script", "u", "link"}) and page.attributes.isdisjoint(
            {"onx", "src", "href"}
        )
        assert all(each in page.text for each in (name, host, tag, "<u>"))
    assert shlex.split(plan.script(), comments=True)[-6:] == ["n2", "--", name, "check_on", name, "n2"]


@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_any_plan_can_be_shown_and_its_rows_lead_to_its_cluster(seed):
    dice = Dice(seed)
    before, size = dice.cluster(), htools.size(memory="36g", disk="10g", template="rbd")
    for plan in (
        htools.balance(before, max_moves=4),
        htools.repair(before),
        htools.make_room(before, size, max_moves=2),
    ):
        homes = {each.name: each.nodes for each in before.instances.values()}
        for row in plan.rows():
            assert homes[row["instance"]][0] == row["old_primary"]
            homes[row["instance"]] = tuple(filter(None, (row["primary"], row["secondary"])))
        assert homes == {each.name: each.nodes for each in plan.cluster.instances.values()}
        assert plan.success or plan.undone
        assert all(each in Markup(plan.html()).text for each in (*before.nodes, *plan.commands))
        assert str(plan).count("Warning: ") == len(plan.warnings)
    assert is_successful(htools.allocate(plan.cluster, size)) == plan.success


def moves_offered(given, instance):
    remedies = as_json(given, new(instance))["detail"]["remedies"]
    return [remedy for remedy in remedies if remedy["changes"][0]["kind"] == "move-instance"]


def test_explain_offers_the_moves_that_would_make_room():
    hosts = nodes(4)
    spread, wanted = [shared(f"on-{each.name}", 16, each.name) for each in hosts], vm("new", 50, template="rbd")
    (remedy,) = moves_offered(cluster(hosts, spread), wanted)
    assert len(remedy["changes"]) == 2 and remedy["nodes"]
    pinned = cluster(hosts, spread)
    pinned = replace(pinned, instances=numbered(replace(each, auto_balance=False) for each in spread))
    assert moves_offered(pinned, wanted) == []
