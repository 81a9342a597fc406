"""A move as a job for Ganeti's master, and what the master says of its jobs."""

from collections.abc import Collection, Iterable
from typing import Any, Literal, TypeAlias

import msgspec
from msgspec import Struct

from htools.backend import Job, JobProgress, Priority
from htools.ganeti.queries import LuxiReply
from htools.ganeti.steps import Opcode, opcode
from htools.model.names import short_names

JobStatus: TypeAlias = Literal["queued", "waiting", "canceling", "running", "canceled", "success", "error"]

PRIORITIES: dict[Priority, int] = {"low": 10, "normal": 0, "high": -10}
FINISHED: tuple[JobStatus, ...] = ("canceled", "success", "error")
MOVING = {
    *(f"INSTANCE_{verb}" for verb in ("MIGRATE", "FAILOVER", "REPLACE_DISKS", "MOVE", "CHANGE_GROUP")),
    *("NODE_MIGRATE", "NODE_EVACUATE", "GROUP_EVACUATE"),
}
# These change what any node may take, or have yet to choose their nodes.
CLUSTER_WIDE = {"CLUSTER_SET_PARAMS", "GROUP_SET_PARAMS", "INSTANCE_MULTI_ALLOC"}
READ_ONLY = {"INSTANCE_QUERY_DATA", "INSTANCE_CONSOLE", "NODE_QUERYVOLS", "NODE_QUERY_STORAGE", "TAGS_GET"}
# The parameters by which Ganeti's opcodes name an instance or nodes to work on.
SUBJECTS = (
    *("instance_name", "name", "node_name", "node_names", "nodes", "on_nodes"),
    *("pnode", "snode", "src_node", "remote_node", "target_node"),
)
# The source of the entry in a job's reason trail by which the job can be found again.
MARK = "htools:apply"


class ListedJob(Struct, array_like=True):
    """The fields of these records are those that the master is asked for. A job that it cannot read has only its id."""

    id: int
    status: JobStatus | None
    # For each opcode, such as INSTANCE_MIGRATE(web), with the name as it was typed.
    summary: list[str] | None


class DetailedJob(Struct, array_like=True):
    id: int
    ops: list[dict[str, Any]] | None


class TrailedOpcode(Struct):
    reason: list[tuple[str, str, int]] = []


class TrailedJob(Struct, array_like=True):
    id: int
    ops: list[TrailedOpcode] | None


class WatchedJob(Struct, array_like=True):
    id: int
    status: JobStatus | None
    opstatus: list[JobStatus] | None
    opresult: list[Any] | None


def marked(mark: str, jobs: Iterable[TrailedJob]) -> int | None:
    trails = ((job.id, entry[:2]) for job in jobs for each in job.ops or () for entry in each.reason)
    return next((job_id for job_id, entry in trails if entry == (MARK, mark)), None)


def in_the_way(jobs: Iterable[DetailedJob], names: Collection[str]) -> set[int]:
    """The jobs that move any instance, or that may work on one of these instances and nodes."""
    spellings = {spelling.lower() for name in names for spelling in short_names(name)}

    def bears(op: dict[str, Any]) -> bool:
        operation = str(op.get("OP_ID")).removeprefix("OP_")
        if operation in MOVING or operation in READ_ONLY or not names:
            return operation in MOVING
        # The master writes the allocator's choice into the opcode.
        unplaced = (operation == "INSTANCE_CREATE" or op.get("iallocator")) and not op.get("pnode")
        values = (op[key] for key in SUBJECTS if op.get(key))
        subjects = {str(name).lower() for value in values for name in (value if isinstance(value, list) else [value])}
        return bool(unplaced) or operation in CLUSTER_WIDE or not subjects.isdisjoint(spellings)

    return {job.id for job in jobs if any(map(bears, job.ops or ()))}


def steps_done(job: WatchedJob) -> int:
    return (job.opstatus or []).count("success")


def error_of(job: WatchedJob) -> str:
    failed = (job.opresult or [])[steps_done(job) :]
    return _message(failed[0]) if failed and failed[0] else f"its status is {job.status}"


def refusal_in(reply: bytes) -> str | None:
    """The master's words, if this is a LUXI reply that says no."""
    try:
        opened = msgspec.json.decode(reply, type=LuxiReply)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    return None if opened.success else _message(msgspec.json.decode(opened.result))


def _message(error: object) -> str:
    """Ganeti gives an exception as its class and its arguments, of which the first is the message.

    For hooks, that is a list of each one's node, script and output.
    """
    match error:
        case ["HooksAbort", [list(failures), *_]]:
            said = (": ".join(filter(None, map(str, each[1:]))) for each in failures if isinstance(each, list))
            error = f"a hook refused it: {'; '.join(dict.fromkeys(said))}"
        case [str(), [message, *_]]:
            error = message
    return " ".join(str(error).split())


def opcodes_of(job: Job, now_ns: int) -> list[Opcode]:
    """Give one opcode for each operation. Ganeti drops the rest of a job once one has failed."""
    trail = job.reason_trail
    common: Opcode = {"reason": [(trail.source, trail.reason, now_ns), (MARK, job.mark, now_ns)]}
    common |= {"priority": PRIORITIES[trail.priority]} if trail.priority else {}
    return [opcode(step.verb, step.instance, step.target) | common for step in job.operations]


def progress_of(job: WatchedJob) -> JobProgress:
    done = steps_done(job)
    match job.status:
        case "success":
            return JobProgress(job.id, "done", done)
        case "error" | "canceled":
            return JobProgress(job.id, "failed" if job.status == "error" else "canceled", done, error_of(job))
        case "canceling":
            return JobProgress(job.id, "canceling", done)
    # Between two of its opcodes, too, a job is called queued or waiting.
    return JobProgress(job.id, "running" if done or job.status == "running" else "queued", done)
