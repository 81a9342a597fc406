import re

import pytest

from htools.clones.cib.cluster import OLD_NAMES, SETTINGS
from tests.support.cibs import CRASHED, STARTED, cib, clone, node, pairs, planned, primitive, refusal
from tests.support.commands import ROOT
from tests.support.scenarios import homes, steps

A = primitive("a")


def timed_ban(condition):
    here = '<expression attribute="#uname" operation="eq" value="n1"/>'
    return (
        f'<rsc_location id="l" rsc="a"><rule score="-INFINITY" role="Started">{here}{condition}</rule></rsc_location>'
    )


def switched(tag, condition, **values):
    return pairs(tag, values).replace(">", f"><rule>{condition}</rule>", 1)


def test_the_manual_has_the_whole_table():
    lines = (ROOT / "docs/clones-reference.md").read_text().partition("## Pacemaker's settings")[2].splitlines()
    rows = [[re.findall("`(.*?)`", cell) for cell in line.split("|")[1:-1]] for line in lines if line.startswith("| ")]
    bearings = ("honoured", "without bearing", "refused")
    shown = [
        {name: support for support, cell in zip(bearings, row[1:], strict=True) for name in cell}
        for row in rows[1:]
        if len(row) == 4
    ]
    assert shown == list(SETTINGS.values())
    assert {row[0][0]: row[1][0] for row in rows if len(row) == 2 and row[0]} == OLD_NAMES


@pytest.mark.parametrize("name", [name for name, support in SETTINGS["meta"].items() if support == "refused"])
def test_each_refused_meta_attribute_is_refused(name):
    assert "is not supported" in refusal(cib(primitive("a", **{name: "restart"})))


def test_the_newer_name_counts():
    assert steps(planned(cib(A, stonith_enabled="true", fencing_enabled="false"))) == ["start a n1"]
    assert steps(planned(cib(A, stonith_enabled="false", fencing_enabled="true"))) == []


@pytest.mark.parametrize("name", ["stop_orphan_resources", "stop_removed_resources"])
def test_both_names_keep_a_removed_resource(name):
    plan = planned(cib(n1=node({"gone": STARTED}), **{name: "false"}))
    assert (steps(plan), plan.warnings) == ([], ())


def test_what_is_unknown_gets_a_warning():
    assert planned(cib(A, fencing_enabeld="true", placement_strategy="best")).warnings == (
        "the unknown cluster option 'fencing-enabeld' is ignored",
        "placement-strategy has the unknown value 'best', so it counts as default",
    )


def test_several_instances_a_node_make_a_clone_unique():
    assert homes(planned(cib(clone("a", clone_max=3, clone_node_max=2))), "a") == ["n1", "n1", "n2"]


# NOW is Tuesday 2023-11-14 22:13:20 UTC, day 318 in week 46.
@pytest.mark.parametrize(
    ("attributes", "inner", "holds"),
    [
        ('operation="lt" end="2023-11-14 23:13:21 +01:00"', "", True),
        ('operation="lt" end="2023-11-14 22:13:20Z"', "", False),
        ('operation="gt" start="2023-318T22:13"', "", True),
        ('operation="gt" start="2023-W46-3"', "", False),
        ('start="2023-11-14" end="2023-11-14T24:00:00"', "", True),
        ('start="2023-08-31"', '<duration months="2" weeks="2" hours="23"/>', True),
        ('start="2023-08-31"', '<duration months="2" weeks="2"/>', False),
        ('operation="date_spec"', '<date_spec hours="22-" weekdays="1-5" weeks="46" yeardays="-318"/>', True),
        ('operation="date_spec"', '<date_spec hours="9-16" weekdays="1-5"/>', False),
    ],
)
def test_a_timed_ban(attributes, inner, holds):
    text = cib(A, timed_ban(f"<date_expression {attributes}>{inner}</date_expression>"))
    assert homes(planned(text), "a") == ["n2" if holds else "n1"]


@pytest.mark.parametrize(
    ("condition", "words"),
    [
        ('<date_expression id="d" operation="lt" end="2023-366"/>', "the end of date_expression d is not an ISO 8601"),
        ('<date_expression id="d"/>', "date_expression d has no end"),
        ('<date_expression start="2023-001"><duration id="d" years="9000"/></date_expression>', "duration d ends out"),
        ('<date_expression operation="date_spec"><date_spec id="d" hours="x"/></date_expression>', "not a number"),
        ('<date_expression operation="date_spec"><date_spec moon="4"/></date_expression>', "moon is not supported"),
    ],
)
def test_a_bad_date_is_named(condition, words):
    assert words in refusal(cib(A, timed_ban(condition)))


def test_a_saved_input_is_judged_at_its_own_date():
    text = cib(A, timed_ban('<date_expression operation="lt" end="2001-01-01"/>'))
    assert homes(planned(text.replace("<cib ", '<cib execution-date="86400" ')), "a") == ["n2"]


def test_defaults_for_one_agent():
    defaults = switched("meta_attributes", '<rsc_expression class="lsb"/>', target_role="Stopped")
    text = cib(A + primitive("b", kind="lsb"), more=f"<rsc_defaults>{defaults}</rsc_defaults>")
    assert steps(planned(text)) == ["start a n1"]


@pytest.mark.parametrize(("interval", "expected"), [("10s", []), ("20s", ["start a n1", "stop a n1"])])
def test_defaults_for_one_operation(interval, expected):
    defaults = switched("meta_attributes", f'<op_expression name="monitor" interval="{interval}"/>', on_fail="ignore")
    assert steps(planned(cib(A, n1=node({"a": CRASHED}), more=f"<op_defaults>{defaults}</op_defaults>"))) == expected


def test_parameters_can_differ_by_node():
    on_n2 = switched("instance_attributes", '<expression attribute="#uname" operation="eq" value="n2"/>', port=1)
    text = cib(clone("a", primitive("a", on_n2)), n1=node({"a": STARTED}), n2=node({"a": STARTED}))
    assert steps(planned(text)) == ["start a:1 n2", "stop a:1 n2"]
