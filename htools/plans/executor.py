"""Carrying out a plan, one set of jobs after another. Nothing is sent, or left to start, that is in doubt."""

import time
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from returns.pipeline import is_successful
from returns.result import Result, Success

from htools.allocator.answer import Allocator
from htools.allocator.report.phrases import counted
from htools.backend import ReasonTrail, Unconfirmed
from htools.ganeti.job_queue import (
    CANCEL_ANSWER_S,
    cancel,
    find_job,
    jobs_in_the_way,
    running_instances,
    submit,
    watch_jobs,
)
from htools.ganeti.jobs import (
    FINISHED,
    WatchedJob,
    error_of,
    has_not_started,
    job_of_move,
    names_at_stake,
    steps_done,
    verbs_of,
)
from htools.ganeti.script import move_commands
from htools.model.cluster import Cluster
from htools.model.names import listing
from htools.model.outcomes import Move
from htools.model.status import should_run
from htools.model.values import BadInput, either, replace
from htools.plans.jobsets import leg_sets
from htools.plans.plan import MovePlan
from htools.plans.recheck import failed_precondition, start_of
from htools.plans.report.execution import (
    Ending,
    ExecutionReport,
    Fate,
    MoveJob,
    job_line,
    precondition_text,
    reboots_text,
)

Value = TypeVar("Value")

FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.05, 2.0
# Long enough for ganeti-luxid to be restarted.
TIMEOUT_S = 30.0
REMINDER_S = 60.0
INTERRUPTED = "interrupted, so nothing more was sent"
UNFINISHED: tuple[Fate, ...] = ("queued", "running")


class StoppedError(Exception):
    def __init__(self, ending: Ending, why: str) -> None:
        self.ending, self.why = ending, why


def rounds() -> Iterator[float]:
    """The seconds since the first round, for ever, with pauses that grow."""
    start, pause_s = time.monotonic(), FIRST_PAUSE_S
    while True:
        yield time.monotonic() - start
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.3, LONGEST_PAUSE_S)


def wait_for_others(
    path: str, names: Collection[str], say: Callable[[str], None], gives_up: Callable[[], bool] = bool
) -> Result[bool, BadInput]:
    """Until no job is in the way of these instances and nodes. The value tells whether any was."""
    told: set[int] = set()
    for _ in rounds():
        jobs = either(listed := jobs_in_the_way(path, names))
        if isinstance(jobs, BadInput) or not jobs or gives_up():
            break
        for job in (each for each in jobs if each.id not in told):
            say(f"Waiting for job {job.id}, which has not finished: {listing(job.summary or ())}")
            told.add(job.id)
    return listed.map(lambda last: bool(told or last))


def rebooted(path: str, cluster: Cluster, moves: Sequence[Move]) -> Result[list[str], BadInput]:
    """The instances that run at this moment, and that these moves would fail over, whatever the opcode is called."""
    verbs = {(move.instance.name, verb) for move in moves for verb in verbs_of(cluster, move)}

    def among(running: dict[str, bool]) -> list[str]:
        return [
            name
            for name, always in sorted(running.items())
            if (name, "failover") in verbs or (always and (name, "migrate") in verbs)
        ]

    return running_instances(path, sorted({name for name, _ in verbs})).map(among) if moves else Success([])


def unsent(plan: MovePlan) -> tuple[MoveJob, ...]:
    moves, cluster = (each.move for each in plan.moves), plan.before.cluster
    return tuple(
        MoveJob(move.instance.name, tuple(move_commands(cluster, move.instance, move.steps))) for move in moves
    )


def job_as_seen(job: MoveJob, seen: WatchedJob, withdrawn: bool) -> MoveJob:
    job = replace(job, commands_done=steps_done(seen))
    if withdrawn and seen.status in ("canceling", "canceled") and not job.commands_done:
        return replace(job, fate="canceled")
    if seen.status == "success":
        return replace(job, fate="done")
    if seen.status in FINISHED:
        return replace(job, fate="failed", error=error_of(seen))
    return replace(job, fate="queued" if has_not_started(seen) else "running")


class Executor:
    """`jobs` is true at every instant, so that an account can be given whatever ends the run.

    A move goes by its index in the plan. `read` gives the cluster as it is now, with the mirrors of the instances
    named, and `unmet` what is then amiss with the goal.
    With `keep_going`, a failed job stops only the moves that count on it.
    """

    def __init__(
        self,
        path: str,
        plan: MovePlan,
        read: Callable[[Sequence[str]], Result[Allocator, BadInput]],
        unmet: Callable[[], Result[list[str], BadInput]],
        reason_trail: ReasonTrail,
        say: Callable[[str], None],
        may_reboot: Collection[str] = (),
        keep_going: bool = False,
    ) -> None:
        self.path, self.plan, self.read, self.unmet, self.reason_trail, self.say = (
            path,
            plan,
            read,
            unmet,
            reason_trail,
            say,
        )
        self.may_reboot, self.keep_going, self.run_id = may_reboot, keep_going, uuid.uuid4()
        self.jobs, self.sets, self.cluster = list(unsent(plan)), leg_sets(plan), plan.before.cluster
        self.legs = [leg for legs in self.sets for leg in legs]
        # The ids of the jobs that this run has asked the master to cancel.
        self.withdrawn: set[int] = set()
        # Once this is set, the jobs that have started are waited for, and no other is.
        self.interrupted = False

    def run(self) -> ExecutionReport:
        try:
            self._run_sets()
            self._verify()
            return ExecutionReport("complete", None, tuple(self.jobs))
        except StoppedError as stop:
            ending, why = stop.ending, stop.why
        except KeyboardInterrupt:
            ending, why = "abandoned", "stopped at once; jobs that have started go on"
        with suppress(KeyboardInterrupt, StoppedError):
            self._leave_nothing_queued()
        return ExecutionReport(ending, why, tuple(self.jobs))

    def _run_sets(self) -> None:
        end = 0
        for number, legs in enumerate(self.sets, 1):
            due, end = list(range(end, end + len(legs))), end + len(legs)
            while due and (due := self._checked(due, end)):
                self.say(f"Set {number} of {len(self.sets)}: {counted(len(due), 'job')}")
                self._carry_out(due)
                # These gave way to another's job. The master has confirmed that they did nothing.
                due = [at for at in due if self.jobs[at].fate == "canceled"]

    def _verify(self) -> None:
        if failed := self._instances("failed"):
            raise StoppedError("failed", f"the move of {listing(failed)} failed; all that did not count on it was sent")
        unread = "every move was made, but the goal could not be checked"
        if problems := self._known(self.unmet().alt(lambda fault: BadInput(f"{unread}: {fault.message}"))):
            raise StoppedError("unmet", f"every move was made, but the goal does not hold: {listing(problems, 3)}")

    def _checked(self, due: Sequence[int], end: int) -> list[int]:
        """Those of the moves that may be sent now. The next set begins at `end`."""
        while True:
            self._wait_for_others(due)
            self._heed_interrupt()
            now = self._known(self.read([self.jobs[at].instance for at in due]))
            self.cluster, feasible = now.state.cluster, self._feasible(now, due, end)
            # A job that came while the cluster was read has outdated it.
            if not self._wait_for_others(due):
                break
        if reboots := self._unagreed_reboots(feasible):
            raise StoppedError("changed", reboots_text(reboots))
        for at in (at for at in due if at not in feasible):
            self.say(f"Leaving out {job_line(self.jobs[at])}")
        return feasible

    def _feasible(self, now: Allocator, due: Sequence[int], end: int) -> list[int]:
        partial_plan, failed = start_of(self.plan, now.state, now.options), self._instances("failed")

        def objection(first: Sequence[int], rest: Sequence[int]) -> str | None:
            found = failed_precondition(
                partial_plan, [*(self.legs[at] for at in (*first, *rest)), *self.legs[end:]], len(first)
            )
            return precondition_text(now.state.cluster, found) if found else None

        if not failed:
            if why := objection(due, ()):
                raise StoppedError("changed", why)
            return list(due)
        kept: list[int] = []
        for place, at in enumerate(due, 1):
            is_failed = self.jobs[at].instance in failed
            why = "its earlier move failed" if is_failed else objection([*kept, at], due[place:])
            self.jobs[at] = replace(self.jobs[at], error=why)
            kept += [] if why else [at]
        return kept

    def _wait_for_others(self, due: Sequence[int]) -> bool:
        names = names_at_stake(self.cluster, self._moves(due))
        return self._patiently(partial(wait_for_others, self.path, names, self.say, lambda: self.interrupted))

    def _unagreed_reboots(self, places: Sequence[int]) -> list[str]:
        reboots = self._patiently(partial(rebooted, self.path, self.plan.before.cluster, self._moves(places)))
        return [name for name in reboots if name not in self.may_reboot]

    def _carry_out(self, due: Sequence[int]) -> None:
        for at in due:
            if self.interrupted or not self._send(at):
                break
        self._follow(due)
        if stop := self._reason_to_stop():
            raise stop
        # An instance may have been started in the instant between the last look and its failover.
        done = (at for at in due if self.jobs[at].fate == "done")
        if started := self._unagreed_reboots([at for at in done if not should_run(self.plan.moves[at].move.instance)]):
            raise StoppedError("changed", f"a failover may have rebooted {listing(started)}, started meanwhile")

    def _reason_to_stop(self) -> StoppedError | None:
        if doubtful := self._instances("unknown"):
            return StoppedError("lost", f"the master did not confirm the job for {listing(doubtful)}; it is not resent")
        if (failed := self._instances("failed")) and not self.keep_going:
            return StoppedError("failed", f"the move of {listing(failed)} failed, so nothing more was sent")
        if self.interrupted and any(job.fate != "done" for job in self.jobs):
            return StoppedError("interrupted", INTERRUPTED)
        return None

    def _send(self, at: int) -> bool:
        job = self.jobs[at]
        mark = f"run {self.run_id}, move {at + 1} of {len(self.jobs)}" + f", after job {job.job_id}" * bool(job.job_id)
        opcodes = job_of_move(
            self.plan.before.cluster, self.plan.moves[at].move, self.reason_trail, mark, time.time_ns()
        )
        self.jobs[at] = job = MoveJob(job.instance, job.commands, "unknown")
        outcome: int | Unconfirmed | None = either(submit(self.path, opcodes))
        if isinstance(outcome, Unconfirmed):
            if outcome.refusal is not None:
                self.jobs[at] = replace(job, fate="failed", error=f"the master refused it: {outcome.refusal}")
                # It would refuse the others too.
                self.keep_going = False
                return False
            self.say(f"The master did not confirm the job for {job.instance}; looking for it in the queue")
            outcome = self._look_for(mark)
        if outcome is not None:
            self.jobs[at] = replace(job, fate="running", job_id=outcome)
            self.say(f"  sent {job_line(self.jobs[at])}")
        return outcome is not None

    def _look_for(self, mark: str) -> int | None:
        """A master that is slow may yet queue the job, so its absence proves nothing."""
        for waited_s in rounds():
            if (found := find_job(self.path, mark).value_or(None)) is not None or waited_s > TIMEOUT_S:
                break
        return found

    def _follow(self, due: Sequence[int]) -> None:
        reminders = 0
        for waited_s in rounds():
            if ids := list(self._unfinished()):
                self._note(self._patiently(partial(watch_jobs, self.path, ids)))
            if not (unfinished := self._unfinished()):
                return
            for job_id, at in unfinished.items():
                if self.jobs[at].fate == "queued" and job_id not in self.withdrawn and self._is_in_doubt(at, due):
                    self._withdraw(job_id)
            if waited_s > (reminders + 1) * REMINDER_S:
                reminders += 1
                self.say(f"  after {waited_s / 60:.0f} min, still waiting for job {listing(map(str, unfinished))}")

    def _is_in_doubt(self, at: int, due: Sequence[int]) -> bool:
        """Whether a job that has yet to start must not: the run is stopping, or the job's check is out of date."""
        if self._reason_to_stop() or self._unagreed_reboots([at]):
            return True
        names, own = names_at_stake(self.cluster, self._moves([at])), {self.jobs[at].job_id or 0 for at in due}
        return bool(self._patiently(partial(jobs_in_the_way, self.path, names, own | self.withdrawn)))

    def _withdraw(self, job_id: int) -> None:
        self.withdrawn.add(job_id)
        cancel(self.path, job_id)

    def _leave_nothing_queued(self) -> None:
        """One try, with short timeouts: the master may be why the run ends."""
        self._glance()
        for job_id, at in self._unfinished().items():
            if self.jobs[at].fate == "queued":
                self._withdraw(job_id)
        self._glance()

    def _glance(self) -> None:
        if ids := list(self._unfinished()):
            self._note(self._known(watch_jobs(self.path, ids, CANCEL_ANSWER_S)))

    def _note(self, watched: Sequence[WatchedJob]) -> None:
        unfinished = self._unfinished()
        for seen in (job for job in watched if job.status and job.id in unfinished):
            before = self.jobs[at := unfinished.pop(seen.id)]
            self.jobs[at] = job = job_as_seen(before, seen, seen.id in self.withdrawn)
            # Whoever cancels a job of the plan does not want the plan to go on.
            self.keep_going &= not (job.fate == "failed" and seen.status == "canceled")
            if job.fate not in UNFINISHED or job.commands_done != before.commands_done:
                steps = f"step {job.commands_done + 1} of {len(job.commands)}"
                state = f"is at {steps}" if job.fate in UNFINISHED else job.fate
                done = len(self._instances("done"))
                self.say(f"  job {job.job_id} for {job.instance} {state} ({done} of {len(self.jobs)} moves done)")
        if unfinished:
            raise StoppedError("lost", f"the master knows nothing of job {listing(map(str, unfinished))} any more")

    def _unfinished(self) -> dict[int, int]:
        """Each move's index, by its job's id."""
        return {job.job_id: at for at, job in enumerate(self.jobs) if job.fate in UNFINISHED and job.job_id}

    def _instances(self, fate: Fate) -> list[str]:
        return [job.instance for job in self.jobs if job.fate == fate]

    def _moves(self, places: Sequence[int]) -> list[Move]:
        return [self.plan.moves[at].move for at in places]

    def _heed_interrupt(self) -> None:
        if self.interrupted:
            raise StoppedError("interrupted", INTERRUPTED)

    def _patiently(self, query: Callable[[], Result[Value, BadInput]]) -> Value:
        """Unlike a job, a query may be repeated. The patience counts from its first failure."""
        retries = rounds()
        while not is_successful(outcome := query()) and next(retries) <= TIMEOUT_S:
            pass
        return self._known(outcome)

    @staticmethod
    def _known(outcome: Result[Value, BadInput]) -> Value:
        if not is_successful(outcome):
            raise StoppedError("lost", outcome.failure().message)
        return outcome.unwrap()
