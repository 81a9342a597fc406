"""A resource that both halves of a mirror take is one row, defined here, and shows everywhere."""

import msgspec
import pytest
from returns.curry import partial

from htools.allocator.answer import allocator_for, answer
from htools.allocator.hooks import Hooks
from htools.capacity.changes import NodeSpec
from htools.capacity.demand import Size, mix_of
from htools.capacity.fill import fill
from htools.capacity.report import report_json, tables
from htools.capacity.results import capacity_of, survival_of
from htools.capacity.scenario import WhatIf, scenario_of
from htools.check.findings import findings_in
from htools.explain.explanation import explain
from htools.explain.report.text import explanation_text
from htools.ganeti.iallocator.reply import reply_to
from htools.ganeti.script import GANETI_COMMANDS
from htools.model.cluster import with_free, with_total
from htools.model.options import Options
from htools.model.refusals import Unit
from htools.model.requests import Allocate
from htools.model.resources import Resource
from htools.model.tags import tag_values
from htools.model.values import replace
from htools.plans.api import plan_of
from htools.plans.report.goals import repair_goal
from htools.plans.report.summary import PlanContext
from tests.support.clusters import GIB, cluster, node, vm

FLASH = Resource(
    "flash",
    takes=lambda instance, _: GIB * sum(map(int, tag_values("flash:", instance.tags))),
    mirrored=True,
    unit=Unit("of flash free", fail_mode="FailDisk", in_mib=True),
)
ready = partial(allocator_for, options=Options(), hooks=Hooks(resources=(FLASH,)))
SIZE = Size("cached", GIB, 1, (GIB,), "drbd", tags=("flash:40",))


def hosts(*flash_gib):
    return [with_total(node(f"n{at}"), flash=gib * GIB) for at, gib in enumerate(flash_gib, 1)]


def cached(name, flash_gib, *on, **fields):
    return vm(name, on=on, tags=(f"flash:{flash_gib}",), **fields)


def capacity_on(site):
    return capacity_of(fill(ready(site), mix_of({SIZE: 1})).unwrap())


def test_a_refusal_names_it_when_only_the_secondary_lacks_it():
    allocator = ready(cluster(hosts(100, 30, 20)))
    assert answer(allocator, Allocate(cached("new", 30), 2)).outcome.nodes in (("n1", "n2"), ("n2", "n1"))
    refused = reply_to(answer(allocator, Allocate(cached("new", 40), 2)))
    assert not refused.success
    assert "40 GiB of flash free" in refused.info and "n2 with 30 GiB" in refused.info


def test_explain_suggests_more_of_it():
    text = explanation_text(explain(ready(cluster(hosts(20, 30, 100))), Allocate(cached("new", 40), 2)).unwrap())
    assert "give n2 10 GiB more free flash" in text
    assert "add 1 empty node like n3" in text


def test_a_row_with_a_ratio_is_limited_by_it_and_explain_suggests_a_higher_one():
    thin = replace(FLASH, name="thin", draws_on="flash", ratio="vcpu_ratio", limit="soft")
    allocator = ready(cluster(hosts(10, 10)), hooks=Hooks(resources=(thin,)))
    assert answer(allocator, Allocate(cached("new", 40), 2)).success
    text = explanation_text(explain(allocator, Allocate(cached("new", 45), 2)).unwrap())
    assert "raise the vcpu-ratio of group a to 4.5" in text


@pytest.mark.parametrize(("resources", "count"), [((), 4), ((("flash", 40 * GIB),), 3), ((("flash", 0),), 2)])
def test_added_nodes_have_their_models_amount_or_the_one_given(resources, count):
    site = cluster(hosts(80, 80))
    grown = scenario_of(ready, site, WhatIf(2, NodeSpec(resources=resources))).unwrap().cluster
    assert (capacity_on(site).count, capacity_on(grown).count) == (2, count)


def test_after_a_loss_a_mirror_is_rebuilt_only_where_there_is_enough():
    site = cluster(hosts(100, 100, 30), [cached("small", 20, "n1", "n2"), cached("large", 40, "n1", "n2")])
    survival = survival_of(scenario_of(ready, site, WhatIf(lose=("n2",))).unwrap().loss)
    assert survival.unmirrored == ("large",) and survival.cluster.instances["small"].nodes == ("n1", "n3")
    assert any("flash" in (row["reason"] or "") for row in survival.rows())
    assert survival.cluster.nodes["n2"].total["flash"] == 0


def test_a_repair_moves_the_secondary_that_takes_too_much():
    site = cluster(hosts(100, 30, 20, 50), [cached("old", 40, "n1", "n2")])
    allocator = ready(site)
    plan, report = repair_goal(PlanContext(allocator, GANETI_COMMANDS))
    assert [violation.nodes for violation in findings_in(allocator)] == [("n2",)]
    assert [move.new_nodes for move in report.moves] == [("n1", "n4")]
    assert "flash" in report.before.violations[0].text and not report.after.violations
    assert msgspec.to_builtins(report.after.nodes["n4"])["resources"] == {
        "flash_mib": {"total": 50 * GIB, "free": 10 * GIB}
    }
    rows = plan_of(site, plan, report).node_rows()
    assert [row["free_flash_mib_after"] // GIB for row in rows] == [60, 30, 20, 10]


def test_the_capacity_report_names_it_as_the_limit_and_says_what_is_left():
    result = capacity_on(cluster(hosts(100, 100)))
    document = report_json(result, [result])
    assert (document["count"], document["bound"], document["limit"]) == (2, 2, "flash")
    assert document["unusable"]["flash_mib"] == 40 * GIB
    assert [row["flash_mib"] for row in document["nodes"]] == [100 * GIB] * 2
    assert [row["flash left"] for table in tables(result, [result]) for row in table.rows] == ["40 GiB"]


def test_a_reported_free_figure_binds_and_follows_each_placement():
    site = cluster([with_free(host, flash=50 * GIB) for host in hosts(100, 100)])
    placed = answer(ready(site), Allocate(cached("new", 40), 2)).after.cluster
    assert [host.free["flash"] for host in placed.nodes.values()] == [10 * GIB] * 2
    assert not answer(ready(placed), Allocate(cached("more", 20), 2)).success


def test_n1_counts_it_even_where_no_node_reports_its_disk():
    def fits(flash_gib):
        diskless = [with_free(with_total(host, disk=0), disk=0) for host in hosts(100, 100)]
        site = cluster(diskless, [cached("old", 80, "n2", template="rbd")])
        return answer(ready(site), Allocate(cached("new", flash_gib, template="rbd"), 1)).success

    assert (fits(20), fits(30)) == (True, False)
