import pytest

from htools.clones.cib.definitions import digest
from tests.support.cibs import CRASHED, NOW, STARTED, cib, clone, entry, node, on_fail, planned, prefer, primitive
from tests.support.scenarios import homes, steps, waits_for

A = primitive("a")
DEVICE, SCSI = primitive("ipmi", kind="stonith"), primitive("scsi", kind="stonith", provides="unfencing")
LOST = 'in_ccm="false" crmd="offline" join="down" expected="member"'
GONE = 'in_ccm="false" crmd="offline" join="down" expected="down"'
UNFENCED = {"#node-unfenced": NOW}


def fenced(resources=A, **rest):
    return cib(resources + DEVICE, fencing_enabled="true", **rest)


def reasons(text):
    return [(each.node, each.action, each.reason.kind) for each in planned(text).fencing]


@pytest.mark.parametrize(
    ("status", "why"),
    [
        (node(state=LOST), "lost"),
        (node(state='in_ccm="true" crmd="offline" join="down" expected="member"'), "controller-lost"),
        (node(state='crmd="offline"'), "unseen"),
        (node(terminate="true"), "terminate"),
        (node({"a": STARTED}, GONE), "still-active"),
        (node({"a": STARTED + entry("stop", 1, call=2)}), "failed-action"),
        (node({"a": CRASHED}), "failed-action"),
        (node(state=f'in_ccm="{NOW - 61}" crmd="0" join="down" expected="down"'), "pending-timeout"),
        (node(state=f'in_ccm="{NOW - 59}" crmd="0" join="down" expected="down"'), None),
        (node(state=GONE), None),
        (node(state=LOST, shutdown=NOW), None),
        (node({"a": STARTED}, GONE, maintenance="true"), None),
    ],
)
def test_why_a_node_is_fenced(status, why):
    text = fenced(primitive("a", on_fail("fence")), n2=status, node_pending_timeout="1min")
    assert reasons(text) == ([("n2", "reboot", why)] if why else [])


@pytest.mark.parametrize(("startup", "expected"), [("true", [("n3", "off", "unseen")]), ("false", [])])
def test_a_node_with_no_status(startup, expected):
    assert reasons(fenced(capacities=({},) * 3, startup_fencing=startup, stonith_action="off")) == expected


def test_fencing_stands_for_the_stop_and_comes_before_the_start():
    plan = planned(fenced(n2=node({"a": STARTED}, LOST)))
    assert steps(plan, "stop", "implied-stop") == ["implied-stop a n2"]
    assert waits_for(plan, "start a n1", "fence n2")
    assert next(action.meta for action in plan.actions if action.task == "fence") == {"action": "reboot"}


def test_what_needs_only_quorum_does_not_wait():
    plan = planned(fenced(primitive("a", requires="quorum"), n2=node({"a": STARTED}, LOST)))
    assert not waits_for(plan, "start a n1", "fence n2")


def test_the_survivors_are_notified_of_the_implied_stop():
    plan = planned(fenced(clone("a", notify="true"), n1=node({"a": STARTED}), n2=node({"a": STARTED}, LOST)))
    notices = [action for action in plan.actions if action.task == "notify"]
    assert [(each.node, each.lists["stopping"][0].node) for each in notices] == [("n1", "n2")] * 2
    assert waits_for(plan, "notify a:0 n1", "fence n2")


def test_without_quorum_a_lost_node_cannot_be_fenced():
    plan = planned(fenced(n2=node({"a": STARTED}, LOST)).replace('have-quorum="1"', 'have-quorum="0"'))
    assert (plan.fencing, homes(plan, "a")) == ((), ["n2"])
    assert ("fence", "no-quorum") in [(each.task, each.reason.kind) for each in plan.blocked]


def test_a_partition_that_loses_quorum_fences_itself_and_its_dc_last():
    text = fenced(no_quorum_policy="fence").replace('have-quorum="1"', 'have-quorum="0" no-quorum-panic="1"')
    assert waits_for(planned(text), "fence n1", "fence n2")
    assert reasons(text.replace('panic="1"', 'panic="0"')) == []


def test_losing_quorum_can_demote():
    leader = node({"a": entry("promote"), "b": STARTED}, master_a=5)
    text = cib(clone("a", promotable="true", clone_max=1) + primitive("b"), n1=leader, no_quorum_policy="demote")
    assert steps(planned(text.replace('have-quorum="1"', 'have-quorum="0"'))) == ["demote a:0 n1", "stop b n1"]


def test_a_node_is_unfenced_before_its_first_probe():
    plan = planned(fenced(A + SCSI, n1=node(**UNFENCED), enable_startup_probes="true"))
    assert [(each.node, each.action) for each in plan.fencing] == [("n2", "on")]
    assert waits_for(plan, "probe a n2", "fence n2")


@pytest.mark.parametrize(("recorded", "expected"), [({}, []), ({"key": "old"}, ["start a n1", "stop a n1"])])
def test_a_changed_device_unfences_again_and_restarts(recorded, expected):
    running = node({"a": STARTED}, **UNFENCED, **{"#digests-all": f"scsi:Dummy:{digest(recorded)},"})
    plan = planned(fenced(A + SCSI, n1=running, n2=node(**UNFENCED)))
    assert [step for step in steps(plan) if " a " in step] == expected
    assert not expected or (waits_for(plan, "fence n1", "stop a n1") and waits_for(plan, "start a n1", "fence n1"))


OUTDATED = UNFENCED | {"#digests-all": f"scsi:Dummy:{digest({'key': 'old'})},"}


@pytest.mark.parametrize(
    ("requires", "symmetric", "histories", "unfenced"),
    [
        ("fencing", "true", {}, []),
        ("unfencing", "true", {}, ["n1"]),
        ("unfencing", "false", {}, []),
        ("unfencing", "false", {"a": STARTED}, ["n1"]),
    ],
)
def test_a_changed_device_unfences_only_a_node_that_has_a_use_for_it(requires, symmetric, histories, unfenced):
    text = cib(
        primitive("a", requires=requires) + SCSI,
        prefer("a", "n2") + prefer("scsi", "n2"),
        n1=node(histories, **OUTDATED),
        n2=node({"scsi": STARTED}, **UNFENCED),
        fencing_enabled="true",
        symmetric_cluster=symmetric,
    )
    assert reasons(text) == [(name, "on", "device-changed") for name in unfenced]


@pytest.mark.parametrize(("standby", "unfenced"), [("off", ["n1"]), ("on", [])])
def test_a_device_that_changed_while_it_ran_unfences_its_node(standby, unfenced):
    before = node({"scsi": STARTED.replace(digest({}), digest({"key": "old"}))}, standby=standby, **UNFENCED)
    text = cib(SCSI, prefer("scsi", "n2"), n1=before, n2=node(**UNFENCED), fencing_enabled="true")
    assert reasons(text) == [(name, "on", "device-changed") for name in unfenced]


def test_a_node_is_unfenced_even_if_nothing_is_managed():
    text = fenced(A + SCSI, n1=node(**UNFENCED), n2=node({"a": STARTED}), maintenance_mode="true")
    assert reasons(text) == [("n2", "on", "never-unfenced")]
    assert steps(planned(text), "start", "stop") == []
