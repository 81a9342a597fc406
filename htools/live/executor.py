"""Carrying out a plan, one set of jobs after another. At the first doubt nothing more is sent."""

import time
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import TypeVar

from returns.pipeline import is_successful
from returns.result import Result, Success

from htools.formats.account import Account, Ending, MoveJob, job_line, objection_text, reboots_text
from htools.formats.jobs import FINISHED, Motive, WatchedJob, error_of, job_of_move, steps_done, verbs_of
from htools.formats.phrases import counted, listing
from htools.formats.script import move_commands
from htools.live.jobs import Unconfirmed, find_job, jobs_in_the_way, running_instances, submit, watch_jobs
from htools.model.cluster import Cluster
from htools.model.outcomes import Move
from htools.model.values import BadInput, either, replace
from htools.planning.answer import Allocator
from htools.plans.jobsets import leg_sets
from htools.plans.plan import MovePlan
from htools.plans.recheck import Leg, objection_to, start_of

Value = TypeVar("Value")

FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.05, 2.0
# Long enough for ganeti-luxid to be restarted.
PATIENCE_S = 30.0
REMINDER_S = 60.0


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


class Executor:
    """`jobs` is true at every instant, so that an account can be given whatever ends the run."""

    def __init__(
        self,
        path: str,
        plan: MovePlan,
        read: Callable[[], Result[Allocator, BadInput]],
        motive: Motive,
        say: Callable[[str], None],
        may_reboot: Collection[str] = (),
    ) -> None:
        self.path, self.plan, self.read, self.motive, self.say = path, plan, read, motive, say
        self.may_reboot, self.jobs, self.run_id = may_reboot, list(unsent(plan)), uuid.uuid4()
        # Once this is set, the jobs that are running are waited for, and no other is sent.
        self.interrupted = False

    def run(self) -> Account:
        try:
            sets = leg_sets(self.plan)
            legs, first = [leg for each in sets for leg in each], 0
            for number, each in enumerate(sets, 1):
                self._check(legs[first:], len(each))
                self.say(f"Set {number} of {len(sets)}: {counted(len(each), 'job')}")
                self._carry_out(range(first, first + len(each)))
                first += len(each)
        except StoppedError as stop:
            return Account(stop.ending, stop.why, tuple(self.jobs))
        except KeyboardInterrupt:
            return Account("abandoned", "stopped at once; jobs that were sent go on", tuple(self.jobs))
        return Account("complete", None, tuple(self.jobs))

    def _check(self, legs: Sequence[Leg], count: int) -> None:
        moves = [leg.planned.move for leg in legs[:count]]
        names = {name for move in moves for name in (move.instance.name, *move.instance.nodes, *move.nodes)}
        waited = partial(wait_for_others, self.path, names, self.say, lambda: self.interrupted)
        self._patiently(waited)
        while True:
            self._heed_interrupt()
            now = self._known(self.read())
            if objection := objection_to(start_of(self.plan, now.state, now.options), legs, count):
                raise StoppedError("changed", objection_text(now.state.cluster, objection))
            # A job that came while the cluster was read has outdated it.
            if not self._patiently(waited):
                break
        reboots = self._known(rebooted(self.path, self.plan.before.cluster, moves))
        if unagreed := [name for name in reboots if name not in self.may_reboot]:
            raise StoppedError("changed", reboots_text(unagreed))

    def _carry_out(self, places: range) -> None:
        for at in places:
            if self.interrupted or not self._send(at):
                break
        self._follow(places)
        jobs = [self.jobs[at] for at in places]
        if failed := [job.instance for job in jobs if job.fate == "failed"]:
            raise StoppedError("failed", f"the move of {listing(failed)} failed, so nothing more was sent")
        if doubtful := [job.instance for job in jobs if job.fate == "unknown"]:
            raise StoppedError("lost", f"the master did not confirm the job for {listing(doubtful)}; it is not resent")
        if any(job.fate == "not-sent" for job in self.jobs):
            self._heed_interrupt()

    def _send(self, at: int) -> bool:
        mark = f"run {self.run_id}, move {at + 1} of {len(self.jobs)}"
        opcodes = job_of_move(self.plan.before.cluster, self.plan.moves[at].move, self.motive, mark, time.time_ns())
        self.jobs[at] = job = replace(self.jobs[at], fate="unknown")
        outcome: int | Unconfirmed | None = either(submit(self.path, opcodes))
        if isinstance(outcome, Unconfirmed):
            if outcome.refusal is not None:
                self.jobs[at] = replace(job, fate="failed", error=f"the master refused it: {outcome.refusal}")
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
            if (found := find_job(self.path, mark).value_or(None)) is not None or waited_s > PATIENCE_S:
                break
        return found

    def _follow(self, places: range) -> None:
        reminders = 0
        for waited_s in rounds():
            running = {job.job_id: at for at in places if (job := self.jobs[at]).fate == "running" and job.job_id}
            if not running:
                return
            seen = {each.id: each for each in self._patiently(partial(watch_jobs, self.path, list(running)))}
            for job_id, at in running.items():
                self._note(at, seen.get(job_id))
            if waited_s > (reminders + 1) * REMINDER_S:
                reminders += 1
                self.say(f"  after {waited_s / 60:.0f} min, still waiting for job {listing(map(str, running))}")

    def _note(self, at: int, seen: WatchedJob | None) -> None:
        before = self.jobs[at]
        if seen is None or seen.status is None:
            raise StoppedError("lost", f"the master knows nothing of job {before.job_id} any more")
        job = replace(before, commands_done=steps_done(seen))
        if seen.status == "success":
            job = replace(job, fate="done")
        elif seen.status in FINISHED:
            job = replace(job, fate="failed", error=error_of(seen))
        self.jobs[at] = job
        if job != before:
            done = sum(each.fate == "done" for each in self.jobs)
            steps = f"step {job.commands_done + 1} of {len(job.commands)}"
            state = f"is at {steps}" if job.fate == "running" else job.fate
            self.say(f"  job {job.job_id} for {job.instance} {state} ({done} of {len(self.jobs)} moves done)")

    def _heed_interrupt(self) -> None:
        if self.interrupted:
            raise StoppedError("interrupted", "interrupted, so nothing more was sent")

    def _patiently(self, query: Callable[[], Result[Value, BadInput]]) -> Value:
        """Unlike a job, a query may be repeated. The patience counts from its first failure."""
        retries = rounds()
        while not is_successful(outcome := query()) and next(retries) <= PATIENCE_S:
            pass
        return self._known(outcome)

    @staticmethod
    def _known(outcome: Result[Value, BadInput]) -> Value:
        if not is_successful(outcome):
            raise StoppedError("lost", outcome.failure().message)
        return outcome.unwrap()
