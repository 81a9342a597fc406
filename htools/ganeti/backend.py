"""Ganeti as a `Backend`, over the master's LUXI socket. Each call has a connection of its own."""

import fcntl
import os
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypeVar

import msgspec
from msgspec import Struct
from returns.curry import partial
from returns.result import Failure, Result, Success

from htools.backend import Commands, Job, JobProgress, MirrorDetail, Priority, Snapshot, Unconfirmed
from htools.ganeti.commands import Opcode, opcode
from htools.ganeti.disks import EFFORTS, cluster_with_storage, storage_warnings, with_mirrors_seen
from htools.ganeti.iallocator.message import STATIC_KVM_MEMORY_MIB
from htools.ganeti.luxi import HINTS, LATER_ANSWER_S, ask, call
from htools.ganeti.queries import LuxiReply, Table, question, read_answer, result_of
from htools.model.cluster import Cluster
from htools.model.names import short_names
from htools.model.values import BadInput

Row = TypeVar("Row", bound=Struct)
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
# The master has told the job by then. It would keep us waiting until the job has noticed.
CANCEL_ANSWER_S = 3.0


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


class LuxiBackend(Struct, frozen=True):
    path: str
    static_kvm_memory_mib: int = STATIC_KVM_MEMORY_MIB

    def read(self, mirrors: MirrorDetail = "none", only: Collection[str] | None = None) -> Result[Snapshot, BadInput]:
        def snapshot(cluster: Cluster) -> Snapshot:
            effort = EFFORTS.get(mirrors)
            seen, warnings = with_mirrors_seen(self.path, cluster, effort, only) if effort else (cluster, [])
            return Snapshot(seen, (*storage_warnings(cluster), *warnings))

        return cluster_with_storage(self.path, self.static_kvm_memory_mib).map(snapshot)

    @property
    def commands(self) -> Commands:
        from htools.ganeti.script import GANETI_COMMANDS  # for start-up: `check` prints no script

        return GANETI_COMMANDS

    def lock(self) -> Result[AbstractContextManager[object], BadInput]:
        """Lock the socket's directory, so that there is no file to create, or to be left behind."""
        try:
            folder = os.open(Path(os.path.realpath(self.path)).parent, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            cause = f"{error.strerror}{HINTS.get(type(error), '')}"
            return Failure(BadInput(f"cannot open the directory of {self.path}: {cause}"))
        with ExitStack() as held:
            held.callback(os.close, folder)
            try:
                fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return Failure(BadInput(f"another run is carrying out a plan through {self.path}; nothing was sent"))
            return Success(held.pop_all())

    def submit(self, job: Job) -> Result[int, Unconfirmed]:
        return self._submit(opcodes_of(job, time.time_ns()))

    def tag_cluster(self, tag: str, reason: str) -> Result[int, Unconfirmed]:
        trail = [("htools", reason, time.time_ns())]
        return self._submit([{"OP_ID": "OP_TAGS_SET", "kind": "cluster", "tags": [tag], "reason": trail}])

    def find(self, mark: str) -> Result[int | None, BadInput]:
        return self._jobs(TrailedJob, []).map(partial(marked, mark))

    def watch(self, ids: Sequence[int], timeout_s: float | None = None) -> Result[list[JobProgress], BadInput]:
        watched = self._jobs(WatchedJob, ids, timeout_s or LATER_ANSWER_S)
        return watched.map(lambda jobs: [progress_of(job) for job in jobs if job.status])

    def cancel(self, job_id: int) -> None:
        call(self.path, object, "CancelJob", job_id, False, timeout_s=CANCEL_ANSWER_S)

    def conflicts(self, names: Collection[str], own: Collection[int] = ()) -> Result[dict[int, list[str]], BadInput]:
        def among(jobs: list[ListedJob]) -> Result[dict[int, list[str]], BadInput]:
            # The queue may hold thousands of finished jobs, so only the others' opcodes are fetched.
            others = {job.id: job.summary or [] for job in jobs if job.status not in (None, *FINISHED)}
            if not (ids := [job_id for job_id in others if job_id not in own]):
                return Success({})
            found = self._jobs(DetailedJob, ids).map(lambda detailed: in_the_way(detailed, names))
            return found.map(lambda conflicting: {job_id: others[job_id] for job_id in ids if job_id in conflicting})

        return self._jobs(ListedJob, []).bind(among)

    def running(self, instances: Collection[str]) -> Result[dict[str, bool], BadInput]:
        wanted = ["|", *(["=", "name", name] for name in instances)]
        table = call(self.path, Table, "Query", "instance", ["name", "oper_state", "be/always_failover"], wanted)
        return table.map(lambda rows: {name: bool(always) for (_, name), (_, runs), (_, always) in rows.data if runs})

    def _submit(self, opcodes: Sequence[Opcode]) -> Result[int, Unconfirmed]:
        replies = ask(self.path, [question("SubmitJob", opcodes)], LATER_ANSWER_S).value_or(None)
        if replies is None:
            return Failure(Unconfirmed(None))
        return result_of(int, replies[0]).alt(lambda _: Unconfirmed(refusal_in(replies[0])))

    def _jobs(
        self, kind: type[Row], ids: Sequence[int], timeout_s: float = LATER_ANSWER_S
    ) -> Result[list[Row], BadInput]:
        """Query these jobs; or, with no `ids`, all that are not archived."""
        rows_type: type[list[Row | None]] = list[kind | None]  # type: ignore[valid-type]
        rows = call(self.path, rows_type, "QueryJobs", ids, kind.__struct_fields__, timeout_s=timeout_s)
        return rows.map(lambda jobs: [job for job in jobs if job is not None])


def marked(mark: str, jobs: Iterable[TrailedJob]) -> int | None:
    """Find the id of the job that has this mark in its reason trail."""
    trails = ((job.id, entry[:2]) for job in jobs for op in job.ops or () for entry in op.reason)
    return next((job_id for job_id, entry in trails if entry == (MARK, mark)), None)


def in_the_way(jobs: Iterable[DetailedJob], names: Collection[str]) -> set[int]:
    """Find the jobs that move any instance, or that may work on one of these instances and nodes."""
    spellings = {spelling.lower() for name in names for spelling in short_names(name)}

    def is_in_the_way(op: dict[str, Any]) -> bool:
        operation = str(op.get("OP_ID")).removeprefix("OP_")
        if operation in MOVING or operation in READ_ONLY or not names:
            return operation in MOVING
        # The master writes the allocator's choice into the opcode.
        unplaced = (operation == "INSTANCE_CREATE" or op.get("iallocator")) and not op.get("pnode")
        values = (op[key] for key in SUBJECTS if op.get(key))
        subjects = {str(name).lower() for value in values for name in (value if isinstance(value, list) else [value])}
        return bool(unplaced) or operation in CLUSTER_WIDE or not subjects.isdisjoint(spellings)

    return {job.id for job in jobs if any(map(is_in_the_way, job.ops or ()))}


def steps_done(job: WatchedJob) -> int:
    return (job.opstatus or []).count("success")


def error_of(job: WatchedJob) -> str:
    failed = (job.opresult or [])[steps_done(job) :]
    return _message(failed[0]) if failed and failed[0] else f"its status is {job.status}"


def refusal_in(reply: bytes) -> str | None:
    """Give the master's words, if this is a LUXI reply that says no."""
    opened = read_answer(LuxiReply, reply).value_or(None)
    return None if opened is None or opened.success else _message(msgspec.json.decode(opened.result))


def _message(error: object) -> str:
    """Take the message from an exception, which Ganeti gives as its class and its arguments, the message first.

    For hooks, that is a list of each one's node, script and output.
    """
    match error:
        case ["HooksAbort", [list(failures), *_]]:
            said = (": ".join(filter(None, map(str, hook[1:]))) for hook in failures if isinstance(hook, list))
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
