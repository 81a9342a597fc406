"""Carry out a plan on a `Backend`, one set of jobs after another. A move is rechecked before it is sent."""

import time
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import ParamSpec, TypeAlias, TypeVar

from msgspec import Struct
from returns.pipeline import is_successful
from returns.result import Failure, Result, Success

from htools.allocator.answer import Allocator
from htools.allocator.report.phrases import counted
from htools.backend import (
    Backend,
    Commands,
    Job,
    JobProgress,
    Operation,
    ReasonTrail,
    Snapshot,
    Unconfirmed,
    operations,
)
from htools.model.cluster import Cluster
from htools.model.names import listing
from htools.model.outcomes import Move
from htools.model.status import should_run
from htools.model.values import BadInput, replace
from htools.plans.jobsets import checked_sets, failed_precondition, start_of
from htools.plans.plan import Plan
from htools.plans.report.execution import (
    Ending,
    ExecutionReport,
    JobStatus,
    MoveJob,
    deviations,
    job_line,
    precondition_text,
    reboots_text,
)

Value = TypeVar("Value")
Params = ParamSpec("Params")
# Sets up the allocator on the cluster as it has just been read, as it was set up for the plan.
SetUp: TypeAlias = Callable[[Snapshot], Result[Allocator, BadInput]]
# Says what keeps the plan's goal from holding on that cluster.
GoalCheck: TypeAlias = Callable[[Snapshot], Result[list[str], BadInput]]

FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.05, 2.0
# Long enough for the master's daemon to be restarted.
TIMEOUT_S = 30.0
LAST_POLL_S = 3.0
REMINDER_S = 60.0
UNFINISHED: tuple[JobStatus, ...] = ("queued", "running")


class Stop(Struct, frozen=True):
    """Why a run ends before its plan is complete."""

    ending: Ending
    why: str


INTERRUPTED = Stop("interrupted", "interrupted, so nothing more was sent")


class Executor:
    """One run of a plan. A move goes by its index in the plan.

    `jobs` is true at every instant, so that a report can be given whatever ends the run.
    `may_reboot` names the instances whose reboot was agreed to.
    With `keep_going`, a failed job stops only the moves that count on it.
    """

    def __init__(
        self,
        backend: Backend,
        plan: Plan,
        reason_trail: ReasonTrail,
        set_up: SetUp,
        check_goal: GoalCheck | None,
        say: Callable[[str], None],
        may_reboot: Collection[str] = (),
        keep_going: bool = False,
    ) -> None:
        self.backend, self.plan, self.reason_trail = backend, plan, reason_trail
        self.set_up, self.check_goal, self.say = set_up, check_goal, say
        self.may_reboot, self.keep_going, self.run_id = may_reboot, keep_going, uuid.uuid4()
        self.jobs, self.sets = list(unsent_jobs(backend.commands, plan)), checked_sets(plan)
        self.checked = [checked for job_set in self.sets for checked in job_set]
        # As it was last read.
        self.cluster = plan.before.cluster
        # The ids of the jobs that this run has asked to cancel.
        self.canceled: set[int] = set()
        # Once this is set, the jobs that have started are waited for, and no other is.
        self.interrupted = False

    def run(self) -> ExecutionReport:
        try:
            outcome = self._run_sets().bind(lambda _: self._verify())
        except KeyboardInterrupt:
            outcome = Failure(Stop("abandoned", "stopped at once; jobs that have started go on"))
        if is_successful(outcome):
            return ExecutionReport("complete", None, tuple(self.jobs))
        with suppress(KeyboardInterrupt):
            self._leave_nothing_queued()
        return ExecutionReport(outcome.failure().ending, outcome.failure().why, tuple(self.jobs))

    def _run_sets(self) -> Result[object, Stop]:
        end = 0
        for number, job_set in enumerate(self.sets, 1):
            start, end = end, end + len(job_set)
            due: Result[list[int], Stop] = Success(list(range(start, end)))
            while due.value_or(None):
                due = due.bind(partial(self._try_set, number, end))
            if not is_successful(due):
                return due
        return Success(None)

    def _try_set(self, number: int, end: int, due: list[int]) -> Result[list[int], Stop]:
        """Check these moves and make them, and give those to try again. The next set begins at `end`."""
        return Result.do(
            again
            for _ in self._wait_for_others(due)
            for _ in _stop_if(INTERRUPTED if self.interrupted else None)
            for now in self._read(due)
            for feasible in self._feasible(now, due, end)
            # A job that came while the cluster was read has outdated it.
            for outdated in self._wait_for_others(due)
            for again in (Success(due) if outdated else self._carry_out(number, due, feasible))
        )

    def _verify(self) -> Result[None, Stop]:
        """Read the cluster once more, and see that the goal holds."""
        if failed := self._instances("failed"):
            why = f"the move of {listing(failed)} failed; all that did not count on it was sent"
            return Failure(Stop("failed", why))
        found: Result[list[str], BadInput] = Result.do(
            [*deviations(self.plan, now.cluster), *problems]
            for now in self.backend.read("plan")
            for problems in (self.check_goal(now) if self.check_goal else Success([]))
        )
        unread = "every move was made, but the goal could not be checked: "
        unmet = "every move was made, but the goal does not hold: "
        return found.alt(lambda fault: Stop("lost", unread + fault.message)).bind(
            lambda problems: _stop_if(Stop("unmet", unmet + listing(problems, 3)) if problems else None)
        )

    def _read(self, due: Sequence[int]) -> Result[Allocator, Stop]:
        now = self.backend.read("plan", [self.jobs[at].instance for at in due]).bind(self.set_up)
        self.cluster = now.map(lambda allocator: allocator.state.cluster).value_or(self.cluster)
        return now.alt(_lost)

    def _feasible(self, now: Allocator, due: list[int], end: int) -> Result[list[int], Stop]:
        """Give the moves that still hold. One that does not stops the run, unless a job has failed before it."""
        partial_plan, failed = start_of(self.plan, now.state, now.options), self._instances("failed")

        def obstacle(first: Sequence[int], rest: Sequence[int]) -> str | None:
            """Say why the `first` moves cannot be made, with the `rest` of their set and the later sets to follow."""
            remaining = [*(self.checked[at] for at in (*first, *rest)), *self.checked[end:]]
            found = failed_precondition(partial_plan, remaining, len(first))
            return precondition_text(now.state.cluster, found) if found else None

        if not failed:
            return Failure(Stop("changed", why)) if (why := obstacle(due, ())) else Success(due)
        kept: list[int] = []
        for place, at in enumerate(due, 1):
            why = "its earlier move failed" if self.jobs[at].instance in failed else obstacle([*kept, at], due[place:])
            self.jobs[at] = replace(self.jobs[at], error=why)
            kept += [] if why else [at]
        return Success(kept)

    def _carry_out(self, number: int, due: Sequence[int], feasible: Sequence[int]) -> Result[list[int], Stop]:
        """Send and watch the `feasible` moves of set `number`, and give those to try again."""
        return Result.do(
            # These gave way to another's job, and are known to have done nothing.
            [at for at in feasible if self.jobs[at].status == "canceled"]
            for reboots in self._unagreed_reboots(feasible)
            for _ in _stop_if(Stop("changed", reboots_text(reboots)) if reboots else None)
            for _ in self._send_and_follow(number, due, feasible)
            for _ in _stop_if(self._reason_to_stop() if feasible else None)
            for _ in self._check_none_rebooted(feasible)
        )

    def _send_and_follow(self, number: int, due: Sequence[int], feasible: Sequence[int]) -> Result[object, Stop]:
        for at in (at for at in due if at not in feasible):
            self.say(f"Leaving out {job_line(self.jobs[at])}")
        if feasible:
            self.say(f"Set {number} of {len(self.sets)}: {counted(len(feasible), 'job')}")
        for at in feasible:
            if self.interrupted or not self._send(at):
                break
        return self._follow(feasible)

    def _check_none_rebooted(self, sent: Sequence[int]) -> Result[None, Stop]:
        """Look for an instance that was started in the instant between the last look and its failover."""
        done = (at for at in sent if self.jobs[at].status == "done")
        stopped = [at for at in done if not should_run(self.plan.moves[at].move.instance)]
        why = "a failover may have rebooted {}, started meanwhile"
        return self._unagreed_reboots(stopped).bind(
            lambda started: _stop_if(Stop("changed", why.format(listing(started))) if started else None)
        )

    def _reason_to_stop(self) -> Stop | None:
        if doubtful := self._instances("unknown"):
            return Stop("lost", f"the master did not confirm the job for {listing(doubtful)}; it is not resent")
        if (failed := self._instances("failed")) and not self.keep_going:
            return Stop("failed", f"the move of {listing(failed)} failed, so nothing more was sent")
        return INTERRUPTED if self.interrupted and any(job.status != "done" for job in self.jobs) else None

    def _send(self, at: int) -> bool:
        """Submit a move's job, and tell whether it is known to be in the queue."""
        job, (move,) = self.jobs[at], self._moves([at])
        mark = f"run {self.run_id}, move {at + 1} of {len(self.jobs)}" + f", after job {job.job_id}" * bool(job.job_id)
        self.jobs[at] = job = MoveJob(job.instance, job.commands, "unknown")
        sent = self.backend.submit(Job(_operations(self.plan, move), self.reason_trail, mark))
        sent = sent.lash(partial(self._find_in_queue, job.instance, mark))
        if is_successful(sent):
            self.jobs[at] = replace(job, status="running", job_id=sent.unwrap())
            self.say(f"  sent {job_line(self.jobs[at])}")
        elif (refusal := sent.failure().refusal) is not None:
            self.jobs[at] = replace(job, status="failed", error=f"the master refused it: {refusal}")
            # It would refuse the others too.
            self.keep_going = False
        return is_successful(sent)

    def _find_in_queue(self, instance: str, mark: str, unconfirmed: Unconfirmed) -> Result[int, Unconfirmed]:
        """Search the queue for a while. A slow master may yet queue the job, so its absence proves nothing."""
        if unconfirmed.refusal is not None:
            return Failure(unconfirmed)
        self.say(f"The master did not confirm the job for {instance}; looking for it in the queue")
        for waited_s in _polls():
            if (found := self.backend.find(mark).value_or(None)) is not None or waited_s > TIMEOUT_S:
                break
        return Failure(unconfirmed) if found is None else Success(found)

    def _follow(self, sent: Sequence[int]) -> Result[object, Stop]:
        """Watch the jobs until all have ended."""
        reminders = 0
        for waited_s in _polls():
            seen = self._update(lambda ids: _retried(self.backend.watch, ids))
            outcome = seen.bind(lambda _: self._cancel_doubtful(sent))
            if not is_successful(outcome) or not (unfinished := self._unfinished()):
                break
            if waited_s > (reminders + 1) * REMINDER_S:
                reminders += 1
                self.say(f"  after {waited_s / 60:.0f} min, still waiting for job {listing(map(str, unfinished))}")
        return outcome

    def _cancel_doubtful(self, sent: Sequence[int]) -> Result[object, Stop]:
        for job_id, at in self._unfinished().items():
            if self.jobs[at].status == "queued" and job_id not in self.canceled:
                if not is_successful(in_doubt := self._is_in_doubt(at, sent)):
                    return in_doubt
                if in_doubt.unwrap():
                    self._cancel(job_id)
        return Success(None)

    def _is_in_doubt(self, at: int, sent: Sequence[int]) -> Result[bool, Stop]:
        """Tell whether a job that has yet to start must not: the run is stopping, or its check is out of date."""
        if self._reason_to_stop():
            return Success(True)
        names, own = _names_involved(self.cluster, self._moves([at])), {self.jobs[at].job_id or 0 for at in sent}
        return Result.do(
            bool(reboots or others)
            for reboots in self._unagreed_reboots([at])
            for others in (Success({}) if reboots else _retried(self.backend.conflicts, names, own | self.canceled))
        )

    def _cancel(self, job_id: int) -> None:
        self.canceled.add(job_id)
        self.backend.cancel(job_id)

    def _leave_nothing_queued(self) -> None:
        """Cancel the jobs that have not started, in one try with short timeouts: the master may be why the run ends."""

        def watch_briefly(ids: Sequence[int]) -> Result[list[JobProgress], Stop]:
            return self.backend.watch(ids, LAST_POLL_S).alt(_lost)

        if is_successful(self._update(watch_briefly)):
            for job_id, at in self._unfinished().items():
                if self.jobs[at].status == "queued":
                    self._cancel(job_id)
            self._update(watch_briefly)

    def _update(self, watch: Callable[[list[int]], Result[list[JobProgress], Stop]]) -> Result[None, Stop]:
        return watch(ids).bind(self._record) if (ids := list(self._unfinished())) else Success(None)

    def _record(self, watched: Sequence[JobProgress]) -> Result[None, Stop]:
        unseen = self._unfinished()
        for seen in (job for job in watched if job.id in unseen):
            before = self.jobs[at := unseen.pop(seen.id)]
            self.jobs[at] = job = _updated(before, seen, seen.id in self.canceled)
            # Whoever cancels a job of the plan does not want the plan to go on.
            self.keep_going &= not (job.status == "failed" and seen.status == "canceled")
            if job.status not in UNFINISHED or job.commands_done != before.commands_done:
                steps = f"step {job.commands_done + 1} of {len(job.commands)}"
                state = f"is at {steps}" if job.status in UNFINISHED else job.status
                done = len(self._instances("done"))
                self.say(f"  job {job.job_id} for {job.instance} {state} ({done} of {len(self.jobs)} moves done)")
        if unseen:
            return Failure(Stop("lost", f"the master knows nothing of job {listing(map(str, unseen))} any more"))
        return Success(None)

    def _wait_for_others(self, due: Sequence[int]) -> Result[bool, Stop]:
        names = _names_involved(self.cluster, self._moves(due))
        return _retried(wait_for_others, self.backend, names, self.say, lambda: self.interrupted)

    def _unagreed_reboots(self, indexes: Sequence[int]) -> Result[list[str], Stop]:
        reboots = _retried(would_reboot, self.backend, self.plan, self._moves(indexes))
        return reboots.map(lambda names: [name for name in names if name not in self.may_reboot])

    def _unfinished(self) -> dict[int, int]:
        """Map the id of each job that has not ended to its move's index."""
        return {job.job_id: at for at, job in enumerate(self.jobs) if job.status in UNFINISHED and job.job_id}

    def _instances(self, status: JobStatus) -> list[str]:
        return [job.instance for job in self.jobs if job.status == status]

    def _moves(self, indexes: Sequence[int]) -> list[Move]:
        return [self.plan.moves[at].move for at in indexes]


def wait_for_others(
    backend: Backend, names: Collection[str], say: Callable[[str], None], gives_up: Callable[[], bool] = lambda: False
) -> Result[bool, BadInput]:
    """Wait until no job is in the way of these instances and nodes, and tell whether any was."""
    told: set[int] = set()
    for _ in _polls():
        conflicts = backend.conflicts(names)
        if not (jobs := conflicts.value_or(None)) or gives_up():
            break
        for job_id in (job_id for job_id in jobs if job_id not in told):
            say(f"Waiting for job {job_id}, which has not finished: {listing(jobs[job_id] or ['no summary'])}")
            told.add(job_id)
    return conflicts.map(lambda last: bool(told or last))


def would_reboot(backend: Backend, plan: Plan, moves: Sequence[Move]) -> Result[list[str], BadInput]:
    """Name the instances that run at this moment and that these moves would fail over, even if asked to migrate."""
    verbs = {(step.instance, step.verb) for move in moves for step in _operations(plan, move)}

    def among(running: dict[str, bool]) -> list[str]:
        return [
            name
            for name, always_failover in sorted(running.items())
            if (name, "failover") in verbs or (always_failover and (name, "migrate") in verbs)
        ]

    return backend.running(sorted({name for name, _ in verbs})).map(among) if moves else Success([])


def unsent_jobs(commands: Commands, plan: Plan) -> tuple[MoveJob, ...]:
    moves = (planned.move for planned in plan.moves)
    return tuple(MoveJob(move.instance.name, tuple(map(commands.line, _operations(plan, move)))) for move in moves)


def _names_involved(cluster: Cluster, moves: Sequence[Move]) -> set[str]:
    """Name the nodes of these moves, and every instance on them."""
    nodes = {node for move in moves for node in (*move.instance.nodes, *move.nodes)}
    residents = (instance.name for instance in cluster.instances.values() if not nodes.isdisjoint(instance.nodes))
    return nodes.union(residents, (move.instance.name for move in moves))


def _operations(plan: Plan, move: Move) -> tuple[Operation, ...]:
    return tuple(operations(plan.before.cluster, move.instance, move.steps))


def _updated(job: MoveJob, seen: JobProgress, canceled_by_us: bool) -> MoveJob:
    job = replace(job, commands_done=seen.operations_done)
    if canceled_by_us and seen.status in ("canceling", "canceled") and not job.commands_done:
        return replace(job, status="canceled")
    match seen.status:
        case "failed" | "canceled":
            return replace(job, status="failed", error=seen.error)
        case "canceling":
            return replace(job, status="running")
        case status:
            return replace(job, status=status)


def _polls() -> Iterator[float]:
    """Yield the seconds since the first round, for ever, with pauses that grow."""
    start, pause_s = time.monotonic(), FIRST_PAUSE_S
    while True:
        yield time.monotonic() - start
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.3, LONGEST_PAUSE_S)


def _retried(
    query: Callable[Params, Result[Value, BadInput]], *args: Params.args, **keywords: Params.kwargs
) -> Result[Value, Stop]:
    """Repeat a query until it succeeds, for `TIMEOUT_S` after it first fails. Never give this a submission."""
    retries = _polls()
    while not is_successful(outcome := query(*args, **keywords)) and next(retries) <= TIMEOUT_S:
        pass
    return outcome.alt(_lost)


def _lost(fault: BadInput) -> Stop:
    return Stop("lost", fault.message)


def _stop_if(stop: Stop | None) -> Result[None, Stop]:
    return Success(None) if stop is None else Failure(stop)
