"""What htools needs of a cluster manager: to read the cluster, to word commands, and to submit and watch jobs."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Literal, Protocol, TypeAlias

from msgspec import Struct
from returns.result import Result

from htools.model.cluster import Cluster
from htools.model.instance import Instance
from htools.model.outcomes import Action, Step
from htools.model.status import may_run, primary_is_down, should_run
from htools.model.values import BadInput

Verb: TypeAlias = Literal["migrate", "failover", "replace-disks", "move"]
COPYING_VERBS: dict[Action, Verb] = {"replace-secondary": "replace-disks", "move": "move"}
Priority: TypeAlias = Literal["low", "normal", "high"]
# The state of mirrors is slow to ask for. A check asks as much as can be repeated every few minutes, a plan more.
MirrorDetail: TypeAlias = Literal["none", "check", "plan"]
NO_SCRIPT = "no Ganeti stands behind an inventory, so its plan has no script; the table and the JSON list the moves"


class Snapshot(Struct, frozen=True):
    """The cluster as it was read, with a warning for each thing that could not be seen."""

    cluster: Cluster
    warnings: tuple[str, ...] = ()


class Operation(Struct, frozen=True):
    """One step of a move, as a command or a job makes it. Nodes come primary first."""

    verb: Verb
    instance: str
    old_nodes: tuple[str, ...]
    new_nodes: tuple[str, ...]

    @property
    def target(self) -> str:
        """Named for DRBD too, so that a migration that would take the instance back is refused."""
        return self.new_nodes[-1 if self.verb == "replace-disks" else 0]


def operations(cluster: Cluster, instance: Instance, steps: Iterable[Step]) -> Iterator[Operation]:
    """Turn a move's steps into operations. `instance` is as it was before the move."""
    nodes, live = instance.nodes, may_run(instance) and not primary_is_down(cluster, instance)
    for step in steps:
        verb = COPYING_VERBS.get(step.action, "migrate" if live else "failover")
        after = nodes_after(nodes, step)
        yield Operation(verb, instance.name, nodes, after)
        # A failover starts what should run, so the next step finds it live.
        nodes, live = after, should_run(instance) if verb == "failover" else live


def nodes_after(nodes: tuple[str, ...], step: Step) -> tuple[str, ...]:
    if step.action == "replace-secondary":
        return nodes[0], step.node or nodes[-1]
    return (step.node,) if step.node and len(nodes) == 1 else nodes[::-1]


class ClearCheck(Struct, frozen=True):
    """No instance but the `allowed` may be on `nodes`; or, with `migrate_only`, running there."""

    nodes: tuple[str, ...]
    migrate_only: bool
    allowed: tuple[str, ...] = ()


class Script(Struct, frozen=True):
    """A plan to print as a script, which ends by checking `clear` if given, and else where the instances are."""

    comments: tuple[str, ...]
    # For each move a comment, which may be empty, and its operations.
    moves: tuple[tuple[str, tuple[Operation, ...]], ...]
    # What the plan leaves undone. The script then ends in failure, so that no reboot follows it.
    undone: str | None = None
    clear: ClearCheck | None = None


class Wave(Struct, frozen=True):
    """The commands `before` free the `nodes` of running instances, and those `after` bring the instances home."""

    nodes: tuple[str, ...]
    before: tuple[str, ...]
    after: tuple[str, ...]
    # The instances that cannot move, and are shut down for the wave.
    stopped: tuple[str, ...]
    # The running DRBD instances with a copy on these nodes, which must be in sync before and after.
    mirrored: tuple[str, ...]
    traffic_mib: int
    # The moves among the commands: the first of `before`, and the last of `after`.
    steps_before: tuple[Operation, ...]
    steps_after: tuple[Operation, ...]


class RollScript(Struct, frozen=True):
    """A rolling reboot to print as a script. `comments` and `undone` are as in `Script`."""

    comments: tuple[str, ...]
    waves: tuple[Wave, ...]
    master: str | None
    undone: str | None = None


class Commands(Protocol):
    """A cluster manager's shell commands. This part is pure, so it serves a cluster read from a file too."""

    @property
    def show_job(self) -> str:
        """The command that prints the log of the job `ID`."""

    @property
    def list_jobs(self) -> str: ...

    def line(self, operation: Operation) -> str: ...

    def power(self, verb: Literal["shutdown", "startup"], instance: str) -> str: ...

    def script(self, script: Script) -> str: ...

    def roll_script(self, roll: RollScript) -> str: ...


class ReasonTrail(Struct, frozen=True):
    """Who sends jobs, and why."""

    source: str
    reason: str
    priority: Priority | None = None


class Job(Struct, frozen=True):
    """One move to submit. Its operations run in order, and none runs once one has failed."""

    operations: tuple[Operation, ...]
    reason_trail: ReasonTrail
    # Unique to this submission, so that `find` can tell whether it arrived.
    mark: str


class Unconfirmed(Struct, frozen=True):
    """No job id came back. Unless there was a `refusal`, the job may be in the queue."""

    refusal: str | None


class JobProgress(Struct, frozen=True):
    """A submitted job as it was last seen. It is `queued` only if none of its operations has begun."""

    id: int
    status: Literal["queued", "running", "canceling", "canceled", "done", "failed"]
    operations_done: int = 0
    error: str | None = None


class Source(Protocol):
    """A live cluster that can be read."""

    def read(self, mirrors: MirrorDetail = "none", only: Collection[str] | None = None) -> Result[Snapshot, BadInput]:
        """Read the cluster as it is now, with the state of its mirrors, or of those of the instances in `only`."""


class Backend(Source, Protocol):
    """A live cluster that also takes jobs."""

    @property
    def commands(self) -> Commands: ...

    def lock(self) -> Result[AbstractContextManager[object], BadInput]:
        """Take the lock that lets one run at a time carry out a plan, or fail at once. Leaving the context frees it."""

    def submit(self, job: Job) -> Result[int, Unconfirmed]:
        """Queue a job, and give its id. A failure is never retried, since the job might run twice."""

    def find(self, mark: str) -> Result[int | None, BadInput]:
        """Look in the queue for the job with this mark."""

    def watch(self, ids: Sequence[int], timeout_s: float | None = None) -> Result[list[JobProgress], BadInput]:
        """Give the progress of these jobs, leaving out any that is unknown."""

    def cancel(self, job_id: int) -> None:
        """Ask to drop a job that has not started. Only `watch` tells whether it was dropped."""

    def conflicts(self, names: Collection[str], own: Collection[int] = ()) -> Result[dict[int, list[str]], BadInput]:
        """Summarise the unfinished jobs, but for `own`, that move anything or may touch these instances and nodes."""

    def running(self, instances: Collection[str]) -> Result[dict[str, bool], BadInput]:
        """Give those of the instances that run at this moment, each with its `always_failover`."""
