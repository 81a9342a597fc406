"""A move as opcodes, and what the master says of its jobs."""

import pytest

from htools.backend import Job, ReasonTrail, operations
from htools.ganeti.backend import DetailedJob, WatchedJob, error_of, in_the_way, opcodes_of
from htools.model.outcomes import Move, Step
from htools.plans.executor import _names_involved
from tests.support.clusters import cluster, node, vm


@pytest.mark.parametrize(
    ("status", "result", "words"),
    [
        (
            "error",
            ["HooksAbort", [[["1", "gate", "not now"], ["2", "gate", "not now"]]]],
            "a hook refused it: gate: not now",
        ),
        ("canceled", "Job canceled by request", "Job canceled by request"),
        ("error", None, "its status is error"),
    ],
)
def test_the_error_is_that_of_the_first_opcode_that_did_not_succeed(status, result, words):
    assert error_of(WatchedJob(1, status, ["success", status], [None, result])) == words


@pytest.mark.parametrize(
    ("status", "offline", "expected"),
    [
        ("running", False, ["MIGRATE", "REPLACE_DISKS"]),
        ("ADMIN_down", False, ["FAILOVER", "REPLACE_DISKS"]),
        ("ERROR_nodeoffline", True, ["FAILOVER", "REPLACE_DISKS"]),
    ],
)
def test_a_migration_may_not_fall_back_on_a_failover(status, offline, expected):
    instance = vm("x", on="ab", status=status)
    move = Move(instance, "a", ("b", "c"), (Step("migrate"), Step("replace-secondary", "c")))
    before = cluster([node("a", offline=offline), node("b"), node("c")], [instance])
    job = opcodes_of(Job(tuple(operations(before, instance, move.steps)), ReasonTrail("hbal", "why", "low"), "mark"), 1)
    assert [each["OP_ID"].removeprefix("OP_INSTANCE_") for each in job] == expected
    assert not any(each.get("allow_failover") or each.get("ignore_consistency") for each in job)
    assert [each["priority"] for each in job] == [10, 10]


@pytest.mark.parametrize(
    ("operation", "parameters", "bears"),
    [
        ("INSTANCE_MIGRATE", {"instance_name": "far"}, True),
        ("INSTANCE_STARTUP", {"instance_name": "Web"}, True),
        ("INSTANCE_STARTUP", {"instance_name": "neighbour"}, True),
        ("INSTANCE_STARTUP", {"instance_name": "far"}, False),
        ("INSTANCE_CREATE", {"instance_name": "new", "pnode": "c", "snode": "b"}, True),
        ("INSTANCE_CREATE", {"instance_name": "new", "iallocator": "hail"}, True),
        ("INSTANCE_CREATE", {"instance_name": "new", "iallocator": "hail", "pnode": "c"}, False),
        ("BACKUP_EXPORT", {"instance_name": "far", "target_node": "b"}, True),
        ("GROUP_ASSIGN_NODES", {"nodes": ["c", "a"]}, True),
        ("TAGS_DEL", {"kind": "node", "name": "b"}, True),
        ("NODE_QUERY_STORAGE", {"nodes": ["a"]}, False),
    ],
)
def test_a_job_is_in_the_way_if_it_may_work_on_a_node_of_the_move(operation, parameters, bears):
    homes = {"web.example.org": "a", "neighbour": "b", "far": "c"}
    before = cluster([node(name) for name in "abc"], [vm(name, template="rbd", on=on) for name, on in homes.items()])
    move = Move(before.instances["web.example.org"], "a", ("b",), (Step("migrate", "b"),))
    job = DetailedJob(1, [{"OP_ID": f"OP_{operation}"} | parameters])
    assert bool(in_the_way([job, DetailedJob(2, None)], _names_involved(before, [move]))) == bears
