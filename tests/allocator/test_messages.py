"""Reading iallocator messages: as they are really saved, and when they are wrong."""

import copy
import json
import math
import re

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from returns.pipeline import is_successful

from htools.allocator.admission import with_known_names
from htools.allocator.answer import allocator_for, answer
from htools.ganeti.formats import read_cluster
from htools.ganeti.iallocator.reply import reply_to
from htools.model.options import Options
from tests.support.clusters import cluster, node, vm
from tests.support.messages import allocate, message, multi_allocate

CLUSTER = cluster(
    [node("n1"), node("n2"), node("n3")], [vm("db", on=["n1", "n2"]), vm("log", template="plain", on=["n3"])]
)
SENT = message(CLUSTER, allocate(vm("new")))
TEXT = json.dumps(SENT, indent=1)
REQUESTS = [
    SENT["request"],
    multi_allocate(vm("one"), vm("two", template="rbd")),
    {"type": "relocate", "name": "db", "required_nodes": 1, "relocate_from": ["n2"]},
    {"type": "node-evacuate", "instances": ["db", "log"], "evac_mode": "all"},
    {"type": "change-group", "instances": ["db"], "target_groups": []},
    {"type": "allocate-secondary", "name": "log"},
]
GONE = object()


def changed(sent, path, value):
    *parents, key = path
    inner = sent = copy.deepcopy(sent)
    for parent in parents:
        inner = inner[parent]
    if value is GONE:
        del inner[key]
    else:
        inner[key] = value
    return sent


def read(sent):
    return read_cluster(json.dumps(sent).encode())


def reply(sent):
    """None for bad input."""
    loaded = read(sent).value_or(None)
    if not (loaded and loaded.request and is_successful(with_known_names(loaded.cluster, loaded.request))):
        return None
    return reply_to(answer(allocator_for(loaded.cluster, Options()), loaded.request))


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + TEXT,
        "\r\n\r\n" + TEXT.replace("\n", "\r\n"),
        json.dumps(SENT, sort_keys=True),
        re.sub(r"(: \d+),", r"\1.0,", TEXT),
        json.dumps(SENT | {"unknown": {"key": 1}}),
    ],
)
def test_a_message_reads_the_same_however_it_was_saved(saved):
    assert read_cluster(saved.encode()) == read(SENT)


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        (("nodes", "n2", "free_memory"), GONE, ["node 'n2'", "free_memory"]),
        (("nodes", "n2", "total_disk"), -1, ["node 'n2'", "total_disk"]),
        (("nodes", "n2", "group"), "nowhere", ["node 'n2'", "group 'nowhere'"]),
        (("instances", "db", "memory"), "much", ["instance 'db'", "memory"]),
        (("instances", "db", "memory"), 4096.5, ["instance 'db'", "memory"]),
        (("instances", "db", "nodes"), ["n1", "n9"], ["instance 'db'", "node 'n9'"]),
        (("instances", "db", "nodes"), ["n1", "n1"], ["instance 'db'", "both"]),
        (("instances", "db", "nodes"), ["n1"], ["instance 'db'", "2 nodes"]),
        (("instances", "db", "disk_template"), "tape", ["instance 'db'", "disk_template"]),
        (("request", "vcpus"), 10**30, ["request", "vcpus"]),
        (("request", "type"), "dance", ["request", "dance"]),
        (("request",), multi_allocate(vm("twin"), vm("twin")), ["'twin'", "twice"]),
    ],
)
def test_an_error_names_the_place_and_the_key(path, value, words):
    error = read(changed(SENT, path, value)).failure().message
    assert all(word in error for word in words), error


def test_a_repeated_name_is_not_silently_dropped():
    assert read_cluster(TEXT.replace('"n3": {', '"n2": {').encode()).failure().message == "node 'n2' occurs twice"


def test_a_syntax_error_has_its_line():
    assert "(line 3," in read_cluster(b'{\n"nodes": {},\n}').failure().message


def test_other_encodings_and_deep_nesting_are_named():
    assert "UTF-8" in read_cluster(TEXT.encode("utf-16")).failure().message
    assert "nested" in read_cluster(b'{"x":' + b"[" * 100_000).failure().message


def test_an_offline_node_needs_no_figures():
    bare = {key: value for key, value in SENT["nodes"]["n3"].items() if not re.match("total|free|reserved", key)}
    assert reply(changed(SENT, ("nodes", "n3"), bare | {"offline": True})).result == ["n2", "n1"]


def test_an_empty_cluster_and_nodes_of_no_size_are_refusals():
    assert not reply(SENT | {"nodes": {}, "instances": {}}).success
    assert "FailMem" in reply(message(cluster([node(name, 0, 0, 0) for name in "xy"]), SENT["request"])).info


def test_recreating_disks_allocates_a_name_that_exists():
    assert reply(message(CLUSTER, allocate(vm("db")))).success


def paths_in(value, path=()):
    entries = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [found for key, inner in entries for found in [(*path, key), *paths_in(inner, (*path, key))]]


ODD_VALUES = [
    GONE,
    None,
    True,
    False,
    0,
    1,
    2,
    -1,
    0.5,
    2**40,
    1e300,
    "",
    "n1",
    "db",
    "drbd",
    "mixed",
    "é",
    [],
    ["n1"],
    {},
]


@settings(max_examples=300)
@given(st.sampled_from(REQUESTS), st.randoms(use_true_random=False))
def test_a_damaged_message_gives_an_error_or_a_sound_reply(asked, dice):
    sent = SENT | {"request": asked}
    for _ in range(dice.randint(1, 3)):
        sent = changed(sent, dice.choice(paths_in(sent)), dice.choice(ODD_VALUES))
    if answered := reply(sent):
        assert answered.info.isascii()
        assert all(math.isfinite(float(score)) for score in re.findall(r"score: ([^(,]+),", answered.info))
        assert json.loads(msgspec.json.encode(answered))["info"].startswith("Request ")
