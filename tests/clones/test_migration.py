import pytest

from tests.support.cibs import CRASHED, STARTED, cib, clone, entry, node, order, planned, prefer, primitive
from tests.support.scenarios import homes, steps, waits_for

VM, ALSO = primitive("a", allow_migrate="true"), primitive("b", allow_migrate="true")
TASKS = ("start", "stop", "migrate_to", "migrate_from")
MIGRATION = ["migrate_from a n2", "migrate_to a n1", "stop a n1"]
ABSENT = entry("monitor", 7, 7, more='on_node="n2" last-rc-change="1"')
PENDING = entry("start", 193, call=-1, status=-1)


def step(task, result=0):
    where = "n1" if task == "migrate_to" else "n2"
    ends = f'migrate_source="n1" migrate_target="n2" on_node="{where}" last-rc-change="5"'
    return entry(task, result, call=2, more=ends)


def test_a_move_is_a_migration():
    plan = planned(cib(VM, prefer("a", "n2"), node({"a": STARTED})))
    assert (steps(plan, *TASKS), homes(plan, "a")) == (MIGRATION, ["n2"])
    assert waits_for(plan, "migrate_from a n2", "migrate_to a n1")
    assert waits_for(plan, "stop a n1", "migrate_from a n2")


def test_a_failed_resource_does_not_migrate():
    assert steps(planned(cib(VM, prefer("a", "n2"), node({"a": CRASHED}))), *TASKS) == ["start a n2", "stop a n1"]


def test_a_migration_restarts_nothing():
    running = node({"a": STARTED, "b": STARTED})
    text = cib(VM + primitive("b"), prefer("a", "n2") + prefer("b", "n1") + order("a", "b"), running)
    assert steps(planned(text), *TASKS) == MIGRATION


def test_what_stands_on_a_restarting_resource_cannot_migrate():
    running = node({"a": STARTED, "b": STARTED}, standby="on")
    plan = planned(cib(VM + primitive("b"), order("b", "a"), running))
    assert steps(plan, *TASKS) == ["start a n2", "start b n2", "stop a n1", "stop b n1"]
    assert plan.outcomes[0].reasons[-1].kind == "no-migration"


def test_ordered_resources_migrate_in_turn():
    plan = planned(cib(VM + ALSO, order("b", "a"), node({"a": STARTED, "b": STARTED}, standby="on")))
    assert waits_for(plan, "migrate_to a n1", "migrate_from b n2")


@pytest.mark.parametrize(
    ("source", "target", "best", "expected"),
    [
        (step("migrate_to"), "", "n2", ["migrate_from a n2", "stop a n1"]),
        (step("migrate_to"), "", "n1", ["start a n1", "stop a n1", "stop a n2"]),
        (step("migrate_to"), step("migrate_from"), "n2", ["stop a n1"]),
        (step("migrate_to") + entry("stop", call=3, more='on_node="n1"'), step("migrate_from"), "n2", []),
        (step("migrate_to", 1), "", "n2", ["start a n2", "stop a n1", "stop a n2"]),
        (step("migrate_to"), step("migrate_from", 1), "n2", ["start a n2", "stop a n1", "stop a n2"]),
    ],
    ids=["half done", "given up", "dangling", "done", "departure failed", "arrival failed"],
)
def test_a_migration_under_way(source, target, best, expected):
    plan = planned(cib(VM, prefer("a", best), node({"a": source}), node({"a": ABSENT + target})))
    assert (steps(plan, *TASKS), homes(plan, "a")) == (expected, [best])


def test_others_wait_for_a_pending_start():
    plan = planned(cib(primitive("a") + primitive("b"), order("a", "b"), n2=node({"a": PENDING})))
    assert steps(plan) == ["start a n2", "start b n1"]
    assert waits_for(plan, "start b n1", "start a n2")


def test_a_pending_start_is_stopped_if_its_node_is_no_good():
    assert steps(planned(cib(VM, n1=node({"a": PENDING}, standby="on"))), *TASKS) == ["start a n2", "stop a n1"]


def test_a_pending_promotion_counts_as_done():
    promoting = node({"a": STARTED + entry("promote", 193, call=-1, status=-1)}, master_a=5)
    plan = planned(cib(clone("a", promotable="true", clone_max=1), n1=promoting))
    assert (steps(plan), homes(plan, "a", "Promoted")) == ([], ["n1"])
