import hashlib

import pytest

from htools.clones.cib.definitions import digest
from tests.support.cibs import (
    CRASHED,
    NOW,
    STARTED,
    cib,
    clone,
    entry,
    node,
    on_fail,
    pairs,
    planned,
    primitive,
    refusal,
)
from tests.support.scenarios import homes, steps, waits_for

A, B, C = map(primitive, "abc")
RESTART, MOVE = ["start a n1", "stop a n1"], ["start a n2", "stop a n1"]
OWN_SCORE = '<resource_set id="s" score="2"><resource_ref id="a"/></resource_set>'


def rule(expression, attributes='score="100"'):
    return f'<rsc_location id="l" rsc="a"><rule id="r" {attributes}>{expression}</rule></rsc_location>'


def resource_set(names, attributes=""):
    references = "".join(f'<resource_ref id="{name}"/>' for name in names)
    return f'<resource_set id="s" {attributes}>{references}</resource_set>'


def test_anonymous_instances_are_numbered_afresh_and_the_surplus_stops():
    text = cib(clone("a", clone_max=1), n1=node({"a:7": STARTED}), n2=node({"a": STARTED}))
    assert steps(planned(text)) == ["stop a:1 n2"]


def test_unique_instances_keep_their_numbers():
    assert steps(planned(cib(clone("a", globally_unique="true"), n1=node({"a:1": STARTED})))) == ["start a:0 n2"]


def test_an_agent_that_takes_no_parameters_cannot_be_unique():
    text = cib(clone("a", primitive("a", kind="systemd"), globally_unique="true", clone_max=4, clone_node_max=2))
    assert homes(planned(text), "a") == ["n1", "n2"]


def test_meta_attributes_come_from_the_nearest_level():
    defaults = f"<rsc_defaults>{pairs('meta_attributes', {'target_role': 'Stopped'})}</rsc_defaults>"
    assert steps(planned(cib(A + clone("b", target_role="Started", clone_max=1), more=defaults))) == ["start b:0 n1"]


def test_a_removed_resource_stops():
    assert steps(planned(cib(n1=node({"gone": STARTED})))) == ["stop gone n1"]


@pytest.mark.parametrize(
    ("policy", "expected"),
    [("restart", RESTART), ("ignore", []), ("block", []), ("stop", ["stop a n1"]), ("standby", MOVE)],
)
def test_on_fail(policy, expected):
    assert steps(planned(cib(primitive("a", on_fail(policy)), n1=node({"a": CRASHED})))) == expected


@pytest.mark.parametrize(
    ("meta", "expected"),
    [
        ({"migration_threshold": 3}, RESTART),
        ({"migration_threshold": 2}, MOVE),
        ({"migration_threshold": 2, "failure_timeout": "5min"}, MOVE),
        ({"migration_threshold": 2, "failure_timeout": "1min"}, []),
    ],
)
def test_fail_counts_ban_a_node_until_they_expire(meta, expected):
    failing = node({"a": CRASHED}, fail_count_a=2, last_failure_a=NOW - 100)
    assert steps(planned(cib(primitive("a", **meta), n1=failing))) == expected


@pytest.mark.parametrize(
    ("policy", "expected"),
    [("stop_start", [*RESTART, "stop a n2"]), ("stop_only", ["stop a n1", "stop a n2"]), ("block", [])],
)
def test_multiple_active(policy, expected):
    twice = node({"a": STARTED})
    assert steps(planned(cib(primitive("a", multiple_active=policy), n1=twice, n2=twice))) == expected


def test_changed_parameters_restart_or_reload():
    changed = primitive("a", pairs("instance_attributes", {"colour": "red"}))
    reloadable = entry("start", more=f'op-force-restart=" state " op-restart-digest="{digest({})}"')
    assert steps(planned(cib(changed, n1=node({"a": STARTED})))) == RESTART
    assert steps(planned(cib(changed, n1=node({"a": reloadable})))) == ["reload a n1"]


def test_the_digest_is_of_the_sorted_and_escaped_parameters():
    assert digest({"b": "<2>", "a": "1"}) == hashlib.md5(b' <parameters a="1" b="&lt;2&gt;"/>\n').hexdigest()


def test_an_ignored_failure_bans_no_node():
    ignoring = primitive("a", on_fail("ignore"), migration_threshold=1)
    assert steps(planned(cib(ignoring, n1=node({"a": CRASHED}, fail_count_a=5)))) == []


@pytest.mark.parametrize(
    "untouchable", [node({"a": STARTED}, maintenance="true"), node({"a": CRASHED})], ids=["maintenance", "blocked"]
)
def test_an_unmanaged_instance_is_listed_but_not_notified(untouchable):
    plan = planned(cib(clone("a", primitive("a", on_fail("block")), notify="true"), n1=untouchable))
    assert steps(plan, "start", "notify") == ["notify a:1 n2", "start a:1 n2"]
    assert [each.node for action in plan.actions if action.lists for each in action.lists["active"]] == ["n1"]


def test_a_watchdog_counts_as_a_fence_device():
    assert steps(planned(cib(A, stonith_enabled="true", have_watchdog="true"))) == ["start a n1"]


def test_fencing_with_no_device_leaves_everything_unmanaged():
    assert steps(planned(cib(A, stonith_enabled="true"))) == []


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ('attribute="#uname" operation="eq" value="N2"', "n2"),
        ('attribute="#is_dc" operation="ne" value="true"', "n2"),
        ('attribute="cores" operation="defined"', "n2"),
        ('attribute="cores" operation="gt" value="9"', "n2"),
        ('attribute="cores" operation="gt" value="9" type="string"', "n1"),
        ('attribute="kernel" operation="gte" value="5.9" type="version"', "n2"),
    ],
)
def test_rules(expression, expected):
    text = cib(A, rule(f"<expression {expression}/>"), n2=node(cores=16, kernel="5.10"))
    assert homes(planned(text), "a") == [expected]


def test_resource_sets():
    order = f'<rsc_order id="o">{resource_set("ab", "sequential=" + repr("false"))}{resource_set("c")}</rsc_order>'
    together = f'<rsc_colocation id="t" score="INFINITY">{resource_set("abc")}</rsc_colocation>'
    plan = planned(cib(A + B + C, order + together))
    assert steps(plan) == ["start a n1", "start b n1", "start c n1"]
    assert waits_for(plan, "start c n1", "start a n1")
    assert not waits_for(plan, "start b n1", "start a n1")


def test_templates_tags_and_references():
    stopped = '<meta_attributes id="off"><nvpair name="target-role" value="Stopped"/></meta_attributes>'
    resources = (
        f'<template id="t" class="ocf" type="Dummy">{stopped}</template><primitive id="d" template="t"/>'
        + primitive("e", '<meta_attributes id-ref="off"/>')
    )
    tags = '<tags><tag id="both"><obj_ref id="a"/><obj_ref id="b"/></tag></tags>'
    text = cib(A + B + resources, '<rsc_location id="l" rsc="both" node="n2" score="5"/>', more=tags)
    assert steps(planned(text)) == ["start a n2", "start b n2"]


def test_allow_migrate_is_harmless_until_the_resource_moves():
    assert steps(planned(cib(primitive("a", allow_migrate="true"), n1=node({"a": STARTED})))) == []


@pytest.mark.parametrize(
    ("text", "feature"),
    [
        (cib('<bundle id="b"/>'), "a bundle"),
        (cib(primitive("a", remote_node="guest")), "a guest node"),
        (cib('<primitive id="r" class="ocf" provider="pacemaker" type="remote"/>'), "a remote node"),
        (cib(A, '<rsc_ticket id="t" rsc="a" ticket="site"/>'), "a ticket"),
        (cib(A, '<rsc_location id="l" rsc-pattern="a" node="n1" score="1"/>'), "rsc-pattern"),
        (cib(A + B, '<rsc_order id="o" first="a" then="b" first-instance="1"/>'), "first-instance"),
        (cib(A + B, '<rsc_order id="o" first="a" then="b" patience="1"/>'), "patience"),
        (cib(A, f'<rsc_colocation id="c" score="1">{OWN_SCORE}</rsc_colocation>'), "a resource set with its own score"),
        (cib(A, n1=node(shutdown=NOW), shutdown_lock="true"), "shutdown-lock"),
    ],
    ids=lambda value: value[:20],
)
def test_a_feature_beyond_the_engine_is_refused_by_name(text, feature):
    message = refusal(text)
    assert message.startswith(feature)
    assert "is not supported" in message


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "the input is empty"),
        ("<cib><configuration></cib>", "malformed XML: mismatched tag: line 1"),
        ("<html/>", "expected <cib>"),
        ('<!DOCTYPE cib [<!ENTITY a "b">]>' + cib("&a;"), "DTD or entities"),
        (cib(A, '<rsc_order id="o" first="a" then="ghost"/>'), "rsc_order o names the unknown resource ghost"),
        (cib(A, '<rsc_location id="l" rsc="a" node="n1" score="lots"/>'), "rsc_location l needs a score"),
        (cib('<group id="g"><group id-ref="g"/></group>'), "holds another reference"),
        (cib(A + A), "two resources are named a"),
        (cib(clone("a", clone("b"))), "clone b-clone cannot be inside clone a-clone"),
        (cib(primitive("a&#10;b")), "unprintable"),
        (cib(clone("a", clone_max=10**30)), "clone-max of clone a-clone is more than the limit of 2,000"),
        (cib("".join(clone(f"a{at}", clone_max=2000) for at in range(1000))), "more instances than the limit"),
        (cib(more="<x>" * 100_000 + "</x>" * 100_000), "nested deeper than the limit of 64"),
    ],
    ids=lambda value: value[-20:],
)
def test_bad_input_names_its_cause(text, words):
    assert words in refusal(text)
