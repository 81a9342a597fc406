"""Ganeti as a `Backend`, over the master's LUXI socket. Each call has a connection of its own."""

import fcntl
import os
import time
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import TypeVar

from msgspec import Struct
from returns.curry import partial
from returns.result import Failure, Result, Success

from htools.backend import Commands, Job, JobProgress, MirrorDetail, Snapshot, Unconfirmed
from htools.ganeti.disks import EFFORTS, cluster_with_storage, storage_warnings, with_mirrors_seen
from htools.ganeti.iallocator.message import STATIC_KVM_MEMORY_MIB
from htools.ganeti.jobs import (
    FINISHED,
    DetailedJob,
    ListedJob,
    TrailedJob,
    WatchedJob,
    in_the_way,
    marked,
    opcodes_of,
    progress_of,
    refusal_in,
)
from htools.ganeti.luxi import HINTS, LATER_ANSWER_S, ask, call
from htools.ganeti.queries import Table, question, result_of
from htools.ganeti.steps import Opcode
from htools.model.cluster import Cluster
from htools.model.values import BadInput

Row = TypeVar("Row", bound=Struct)

# The master has told the job by then. It would keep us waiting until the job has noticed.
CANCEL_ANSWER_S = 3.0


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
