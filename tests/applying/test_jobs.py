"""A move as opcodes, and what the master says of its jobs."""

import pytest

from htools.formats.jobs import ListedJob, Motive, WatchedJob, error_of, in_the_way, job_of_move
from htools.model.outcomes import Move, Step
from tests.clusters import cluster, node, vm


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
    ("status", "offline", "operations"),
    [
        ("running", False, ["MIGRATE", "REPLACE_DISKS"]),
        ("ADMIN_down", False, ["FAILOVER", "REPLACE_DISKS"]),
        ("ERROR_nodeoffline", True, ["FAILOVER", "REPLACE_DISKS"]),
    ],
)
def test_a_migration_may_not_fall_back_on_a_failover(status, offline, operations):
    instance = vm("x", on="ab", status=status)
    move = Move(instance, "a", ("b", "c"), (Step("migrate"), Step("replace-secondary", "c")))
    before = cluster([node("a", offline=offline), node("b"), node("c")], [instance])
    job = job_of_move(before, move, Motive("hbal", "why", "low"), "mark", 1)
    assert [each["OP_ID"].removeprefix("OP_INSTANCE_") for each in job] == operations
    assert not any(each.get("allow_failover") or each.get("ignore_consistency") for each in job)
    assert [each["priority"] for each in job] == [10, 10]


def test_only_unfinished_jobs_that_bear_on_a_set_are_in_its_way():
    jobs = [
        ListedJob(1, "canceling", ["INSTANCE_MIGRATE(other)"]),
        ListedJob(2, "queued", ["INSTANCE_STARTUP(Web)"]),
        ListedJob(3, "running", ["INSTANCE_STARTUP(other)"]),
        ListedJob(4, "error", ["INSTANCE_MIGRATE(web)"]),
        ListedJob(5, None, None),
    ]
    assert [job.id for job in in_the_way(jobs, ["web.example.org"])] == [1, 2]
