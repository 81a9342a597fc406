"""The master's job queue, over LUXI. Each call has a connection of its own, so none depends on an earlier one."""

import fcntl
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TypeVar

from msgspec import Struct
from returns.result import Failure, Result, Success

from htools.backend import Unconfirmed
from htools.ganeti.jobs import (
    FINISHED,
    DetailedJob,
    ListedJob,
    TrailedJob,
    WatchedJob,
    in_the_way,
    marked,
    refusal_in,
)
from htools.ganeti.luxi import HINTS, LATER_ANSWER_S, ask
from htools.ganeti.queries import Table, question, result_of
from htools.ganeti.steps import Opcode
from htools.model.values import BadInput

Row = TypeVar("Row", bound=Struct)
Value = TypeVar("Value")

# The master has told the job by then. It would keep us waiting until the job has noticed.
CANCEL_ANSWER_S = 3.0


def lock_master(path: str) -> Result[int, BadInput]:
    """A descriptor that holds the lock until it is closed, or its process dies.

    The lock is on the socket's directory, so there is no file to create, or to be left behind.
    """
    try:
        folder = os.open(Path(os.path.realpath(path)).parent, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        return Failure(BadInput(f"cannot open the directory of {path}: {error.strerror}{HINTS.get(type(error), '')}"))
    try:
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(folder)
        return Failure(BadInput(f"another run is carrying out a plan through {path}; nothing was sent"))
    return Success(folder)


def submit(path: str, opcodes: Sequence[Opcode]) -> Result[int, Unconfirmed]:
    """Never to be tried again: the master would run the job twice."""
    replies = ask(path, [question("SubmitJob", opcodes)], LATER_ANSWER_S).value_or(None)
    if replies is None:
        return Failure(Unconfirmed(None))
    return result_of(int, replies[0]).alt(lambda _: Unconfirmed(refusal_in(replies[0])))


def find_job(path: str, mark: str) -> Result[int | None, BadInput]:
    return _jobs(path, TrailedJob, []).map(lambda jobs: marked(mark, jobs))


def cancel(path: str, job_id: int) -> None:
    """Ask the master to drop a job, but not to kill it. Only the job's status tells whether it did."""
    ask(path, [question("CancelJob", job_id, False)], CANCEL_ANSWER_S)


def watch_jobs(path: str, ids: Sequence[int], timeout_s: float = LATER_ANSWER_S) -> Result[list[WatchedJob], BadInput]:
    return _jobs(path, WatchedJob, ids, timeout_s)


def jobs_in_the_way(path: str, names: Collection[str], own: Collection[int] = ()) -> Result[list[ListedJob], BadInput]:
    """The queue may hold thousands of finished jobs, so only the others' opcodes are fetched."""

    def bearing(jobs: list[ListedJob]) -> Result[list[ListedJob], BadInput]:
        unfinished = {job.id: job for job in jobs if job.status not in (None, *FINISHED) and job.id not in own}
        if not unfinished:
            return Success([])
        ids = _jobs(path, DetailedJob, list(unfinished)).map(lambda detailed: in_the_way(detailed, names))
        return ids.map(lambda found: [job for job in unfinished.values() if job.id in found])

    return _jobs(path, ListedJob, []).bind(bearing)


def running_instances(path: str, names: Collection[str]) -> Result[dict[str, bool], BadInput]:
    """Those of them that their hypervisor runs, each with its `always_failover`."""
    wanted = ["|", *(["=", "name", name] for name in names)]
    table = _answer(path, Table, question("Query", "instance", ["name", "oper_state", "be/always_failover"], wanted))
    return table.map(lambda rows: {name: bool(always) for (_, name), (_, runs), (_, always) in rows.data if runs})


def _jobs(
    path: str, kind: type[Row], ids: Sequence[int], timeout_s: float = LATER_ANSWER_S
) -> Result[list[Row], BadInput]:
    """With no `ids`, all that are not archived."""
    asked = question("QueryJobs", ids, kind.__struct_fields__)
    rows: Result[list[Row | None], BadInput] = _answer(path, list[kind | None], asked, timeout_s)  # type: ignore[valid-type]
    return rows.map(lambda jobs: [job for job in jobs if job is not None])


def _answer(path: str, kind: type[Value], asked: bytes, timeout_s: float = LATER_ANSWER_S) -> Result[Value, BadInput]:
    return ask(path, [asked], timeout_s).bind(lambda replies: result_of(kind, replies[0]))
