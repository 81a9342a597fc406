"""Read-only jobs over LUXI. They take shared locks, so they avoid what is locked, and are not left waiting."""

import time
from collections.abc import Sequence
from typing import TypeVar

import msgspec
from returns.result import Result

from htools.ganeti.luxi import LATER_ANSWER_S, ask
from htools.ganeti.queries import Table, question, result_of
from htools.model.values import BadInput

Value = TypeVar("Value")

# Ganeti runs 20 jobs at a time by default.
MAX_JOBS_AT_ONCE = 4
PAUSE_S = 0.1
UNFINISHED = ("queued", "waiting", "running")


def locked_names(path: str) -> frozenset[str]:
    """The instances and nodes that a job holds exclusively, as a resync does for hours."""
    locks = _rows(path, "lock", "name", "mode")
    held = {str(name).partition("/")[2] for name, mode in locks if mode == "exclusive"}
    nodes = {str(name) for name, uuid in _rows(path, "node", "name", "uuid") if uuid in held} if held else set()
    return frozenset(held | nodes)


def run_queries(
    path: str, kind: type[Value], opcodes: Sequence[dict[str, object]], deadline: float
) -> list[Value | None]:
    """The result of each opcode, or None if it failed or had not ended by `deadline` on the monotonic clock.

    Each job is archived, as the watcher's are, so that a frequent check does not fill the queue.
    """
    results: list[Value | None] = [None] * len(opcodes)
    unsent, running = list(enumerate(opcodes)), dict[int, int]()
    try:
        while (unsent or running) and time.monotonic() < deadline:
            while unsent and len(running) < MAX_JOBS_AT_ONCE:
                at, opcode = unsent.pop(0)
                reason = {"reason": [("htools", "reading the state of disks", time.time_ns())]}
                if (job_id := _call(path, int, "SubmitJob", [opcode | reason]).value_or(None)) is not None:
                    running[job_id] = at
            time.sleep(PAUSE_S * bool(running))
            for job_id, result in _ended(path, list(running)).items():
                results[running.pop(job_id)] = _converted(result, kind)
                _call(path, object, "ArchiveJob", job_id)
    finally:
        # One that waits for a lock would hold up other jobs with the locks that it has already.
        for job_id in running:
            _call(path, object, "CancelJob", job_id, False)
    return results


def _ended(path: str, ids: Sequence[int]) -> dict[int, object]:
    """The result of each of these jobs that has ended, which is None unless it succeeded."""
    if not ids:
        return {}
    kind = list[tuple[str | None, list[object] | None] | None]
    jobs = _call(path, kind, "QueryJobs", ids, ("status", "opresult")).value_or([])
    states = zip(ids, (job or (None, None) for job in jobs), strict=False)
    return {
        job_id: results[0] if status == "success" and results else None
        for job_id, (status, results) in states
        if status not in UNFINISHED
    }


def _converted(result: object, kind: type[Value]) -> Value | None:
    try:
        return msgspec.convert(result, kind)
    except msgspec.ValidationError:
        return None


def _rows(path: str, what: str, *fields: str) -> list[list[object]]:
    table = _call(path, Table, "Query", what, fields, None).value_or(Table([]))
    return [[value for _, value in row] for row in table.data]


def _call(path: str, kind: type[Value], method: str, *args: object) -> Result[Value, BadInput]:
    return ask(path, [question(method, *args)], LATER_ANSWER_S).bind(lambda replies: result_of(kind, replies[0]))
