"""What became of each move of a plan that was carried out, and why the plan stopped."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias

from msgspec import Struct

from htools.allocator.report.phrases import condition, counted, restriction_clause
from htools.allocator.report.reasons import PINS, why_stuck
from htools.model.cluster import Cluster
from htools.model.names import listing, printable
from htools.model.status import runs_on_primary, should_run, why_pinned
from htools.plans.plan import MovePlan
from htools.plans.recheck import FailedPrecondition

Fate: TypeAlias = Literal[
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
    "changed",  # the cluster has changed, so that a move is no longer lawful
    "failed",  # a job has failed
    "unmet",  # every job has succeeded, but the goal does not hold
    "lost",  # the master, or the reservations, could not be read
    "interrupted",  # the jobs that were running have succeeded
    "abandoned",  # nobody waited for them
]

HEADINGS: dict[Fate, str] = {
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
    # What its opcodes do, one for one.
    commands: tuple[str, ...]
    fate: Fate = "not-sent"
    job_id: int | None = None
    commands_done: int = 0
    error: str | None = None


class ExecutionReport(Struct, frozen=True):
    ending: Ending
    why: str | None
    jobs: tuple[MoveJob, ...]


def job_line(job: MoveJob) -> str:
    number = "" if job.job_id is None else f"job {job.job_id}: "
    partly = job.fate != "done" and job.commands_done > 0
    steps = f" ({job.commands_done} of {len(job.commands)} steps done)" * partly
    return printable(f"{number}{' && '.join(job.commands)}{steps}{f': {job.error}' if job.error else ''}")


def account_lines(account: ExecutionReport, reaches_goal: bool) -> Iterator[str]:
    """`reaches_goal` is what the plan promised."""
    if account.ending == "complete":
        moves = counted(len(account.jobs), "move")
        yield f"Done: {moves}." if reaches_goal else f"Made {moves}. What the plan leaves undone remains."
        return
    fates = Counter(job.fate for job in account.jobs)
    yield printable(f"Error: {account.why}")
    if fates["not-sent"] == len(account.jobs):
        yield "No job was sent."
        return
    for fate, heading in HEADINGS.items():
        yield from [f"{counted(fates[fate], 'move')} {heading}:"] * bool(fates[fate])
        yield from (f"  {job_line(job)}" for job in account.jobs if job.fate == fate)
    if any(job.fate == "failed" and job.job_id is not None for job in account.jobs):
        yield "`gnt-job info ID` has a failed job's log. Check its instance before you go on."
    if fates["running"] or fates["queued"] or fates["unknown"]:
        yield "`gnt-job list` shows how those jobs stand."
    yield "Run the command again to plan from the cluster as it then is."


def reboots_text(names: Sequence[str]) -> str:
    return f"this would reboot {listing(names)}, which Ganeti would fail over while running (see always_failover)"


def unkept_promises(plan: MovePlan, cluster: Cluster) -> Iterator[str]:
    """How the instances that the plan has moved differ in `cluster` from what it promised."""
    for name, nodes in {planned.move.instance.name: planned.move.nodes for planned in plan.moves}.items():
        found = cluster.instances.get(name)
        if found is None:
            yield f"{name} is gone"
        elif found.nodes != nodes:
            yield f"{name} is on {':'.join(found.nodes)}, not on {':'.join(nodes)} as planned"
        elif runs_on_primary(plan.after.cluster.instances[name]) and should_run(found) and not runs_on_primary(found):
            yield f"{name} should be running, but is {found.status}"


def precondition_text(cluster: Cluster, objection: FailedPrecondition) -> str:
    name = objection.instance.name
    return f"the cluster has changed, and {name} cannot move as planned: {_ground_text(cluster, objection)}"


def _ground_text(cluster: Cluster, objection: FailedPrecondition) -> str:
    planned, found = objection.instance, objection.found
    if found is None:
        return "it is gone"
    if objection.stuck:
        return why_stuck(cluster, objection.stuck)
    home, target = cluster.nodes[found.nodes[0]], cluster.nodes.get(objection.node)
    match objection.ground:
        case "moved":
            return f"it is on {listing(found.nodes)}, in group {home.group}"
        case "status" if found.status != planned.status:
            return f"its status is {found.status}, not {planned.status}"
        case "status":
            return f"{home.name} is {condition(home)}"
        case "changed":
            return "its size or its disks have changed"
        case "fixed":
            pin = why_pinned(cluster, found)
            return PINS[pin][0] if pin else "its nodes are in two groups"
        case "target" if target and not target.usable:
            return f"{target.name} is {condition(target)}"
        case "target":
            return f"{objection.node} has left group {home.group}"
        case "n+1":
            return f"group {home.group} would survive the failure of fewer nodes (N+1)"
    return "; ".join(map(restriction_clause, objection.restrictions)) or "it would break a rule on its way"
