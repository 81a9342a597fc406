"""What became of each move of a plan that was carried out, and why the plan stopped."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias

from msgspec import Struct, field

from htools.allocator.report.phrases import condition, counted, restriction_clause
from htools.allocator.report.reasons import PINS, why_stuck
from htools.backend import Commands
from htools.model.cluster import Cluster
from htools.model.names import listing, printable
from htools.model.status import runs_on_primary, should_run, why_primary_cannot_move
from htools.plans.jobsets import FailedPrecondition
from htools.plans.plan import Plan

JobStatus: TypeAlias = Literal[
    "done",
    "failed",
    "running",  # when it was last seen
    "queued",  # likewise: it had not started
    "canceled",  # by this run, before it started
    "unknown",  # the master may have got it
    "not-sent",
]
Ending: TypeAlias = Literal[
    "complete",
    "declined",  # there was no consent
    "changed",  # the cluster has changed, so that a move is no longer feasible
    "failed",  # a job has failed
    "unmet",  # every job has succeeded, but the goal does not hold
    "lost",  # the master, or the reservations, could not be read
    "interrupted",  # the jobs that were running have succeeded
    "abandoned",  # nobody waited for them
]

HEADINGS: dict[JobStatus, str] = {
    "done": "done",
    "failed": "failed",
    "running": "left running",
    "queued": "left in the queue, to start at any time",
    "canceled": "canceled",
    "unknown": "perhaps sent",
    "not-sent": "not sent",
}


class MoveJob(Struct, frozen=True):
    instance: str
    # What the job does, one for each operation.
    commands: tuple[str, ...]
    status: JobStatus = field(name="fate", default="not-sent")
    job_id: int | None = None
    commands_done: int = 0
    error: str | None = None


class ExecutionReport(Struct, frozen=True):
    ending: Ending
    why: str | None
    jobs: tuple[MoveJob, ...]


def job_line(job: MoveJob) -> str:
    number = "" if job.job_id is None else f"job {job.job_id}: "
    partly = job.status != "done" and job.commands_done > 0
    steps = f" ({job.commands_done} of {len(job.commands)} steps done)" * partly
    return printable(f"{number}{' && '.join(job.commands)}{steps}{f': {job.error}' if job.error else ''}")


def report_lines(commands: Commands, report: ExecutionReport, reaches_goal: bool) -> Iterator[str]:
    """Say how the run ended, and what became of each move. `reaches_goal` is what the plan promised."""
    if report.ending == "complete":
        moves = counted(len(report.jobs), "move")
        yield f"Done: {moves}." if reaches_goal else f"Made {moves}. What the plan leaves undone remains."
        return
    counts = Counter(job.status for job in report.jobs)
    yield printable(f"Error: {report.why}")
    if counts["not-sent"] == len(report.jobs):
        yield "No job was sent."
        return
    for status, heading in HEADINGS.items():
        yield from [f"{counted(counts[status], 'move')} {heading}:"] * bool(counts[status])
        yield from (f"  {job_line(job)}" for job in report.jobs if job.status == status)
    if any(job.status == "failed" and job.job_id is not None for job in report.jobs):
        yield f"`{commands.show_job}` has a failed job's log. Check its instance before you go on."
    if counts["running"] or counts["queued"] or counts["unknown"]:
        yield f"`{commands.list_jobs}` shows how those jobs stand."
    yield "Run the command again to plan from the cluster as it then is."


def reboots_text(names: Sequence[str]) -> str:
    return f"this would reboot {listing(names)}, which Ganeti would fail over while running (see always_failover)"


def deviations(plan: Plan, cluster: Cluster) -> Iterator[str]:
    """Say how the instances that the plan has moved differ in `cluster` from what it promised."""
    for name, nodes in {planned.move.instance.name: planned.move.nodes for planned in plan.moves}.items():
        found = cluster.instances.get(name)
        if found is None:
            yield f"{name} is gone"
        elif found.nodes != nodes:
            yield f"{name} is on {':'.join(found.nodes)}, not on {':'.join(nodes)} as planned"
        elif runs_on_primary(plan.after.cluster.instances[name]) and should_run(found) and not runs_on_primary(found):
            yield f"{name} should be running, but is {found.status}"


def precondition_text(cluster: Cluster, failed: FailedPrecondition) -> str:
    name = failed.instance.name
    return f"the cluster has changed, and {name} cannot move as planned: {_cause_text(cluster, failed)}"


def _cause_text(cluster: Cluster, failed: FailedPrecondition) -> str:
    planned, found = failed.instance, failed.found
    if found is None:
        return "it is gone"
    if failed.stuck:
        return why_stuck(cluster, failed.stuck)
    home, target = cluster.nodes[found.nodes[0]], cluster.nodes.get(failed.node)
    match failed.cause:
        case "moved":
            return f"it is on {listing(found.nodes)}, in group {home.group}"
        case "status" if found.status != planned.status:
            return f"its status is {found.status}, not {planned.status}"
        case "status":
            return f"{home.name} is {condition(home)}"
        case "changed":
            return "its size or its disks have changed"
        case "fixed":
            pin = why_primary_cannot_move(cluster, found)
            return PINS[pin][0] if pin else "its nodes are in two groups"
        case "target" if target and not target.usable:
            return f"{target.name} is {condition(target)}"
        case "target":
            return f"{failed.node} has left group {home.group}"
        case "n+1":
            return f"group {home.group} would survive the failure of fewer nodes (N+1)"
    return "; ".join(map(restriction_clause, failed.restrictions)) or "it would break a rule on its way"
