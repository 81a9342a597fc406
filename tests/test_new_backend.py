"""A second `Backend`, defined here alone, is read, repaired and scripted; and only `ganeti/` speaks Ganeti."""

import re
import shlex
from contextlib import nullcontext
from pathlib import Path

import pytest
from returns.result import Success

import htools
from htools.allocator.answer import allocator_for
from htools.backend import JobProgress, ReasonTrail, Snapshot
from htools.kernel.state import add_instance, state_of
from htools.model.options import Options
from htools.plans.cli.apply import ApplySettings, apply_plan, under_lock
from htools.plans.report.goals import repair_goal
from htools.plans.report.summary import PlanContext
from htools.plans.report.views import plan_script
from tests.support.clusters import cluster, node, vm


class VmctlCommands:
    show_job = "vmctl log ID"
    list_jobs = "vmctl jobs"

    def line(self, operation):
        return shlex.join(["vmctl", operation.verb, operation.instance, *operation.new_nodes])

    def power(self, verb, instance):
        return shlex.join(["vmctl", verb, instance])

    def script(self, script):
        lines = (self.line(operation) for _, operations in script.moves for operation in operations)
        return "\n".join([*(f"# {comment}" for comment in script.comments), *lines])

    def roll_script(self, roll):
        return "\n".join(line for wave in roll.waves for line in (*wave.before, "reboot", *wave.after))


class MemoryBackend:
    """Each look at a job runs its next operation, unless the instance is `broken`."""

    commands = VmctlCommands()

    def __init__(self, cluster, broken=()):
        self.cluster, self.broken, self.jobs, self.done = cluster, broken, {}, {}

    def read(self, mirrors="none", only=None):
        return Success(Snapshot(self.cluster))

    def lock(self):
        return Success(nullcontext())

    def submit(self, job):
        job_id = len(self.jobs) + 1
        self.jobs[job_id], self.done[job_id] = job, 0
        return Success(job_id)

    def find(self, mark):
        return Success(next((job_id for job_id, job in self.jobs.items() if job.mark == mark), None))

    def watch(self, ids, timeout_s=None):
        return Success([self.advance(job_id) for job_id in ids])

    def cancel(self, job_id):
        """Every job starts at once, so none can be dropped."""

    def conflicts(self, names, own=()):
        return Success({})

    def running(self, instances):
        return Success({name: False for name in instances if self.cluster.instances[name].status == "running"})

    def advance(self, job_id):
        operations = self.jobs[job_id].operations
        operation = operations[self.done[job_id]]
        if operation.instance in self.broken:
            return JobProgress(job_id, "failed", self.done[job_id], "out of luck")
        assert self.cluster.instances[operation.instance].nodes == operation.old_nodes
        self.move(operation.instance, *operation.new_nodes)
        self.done[job_id] += 1
        return JobProgress(job_id, "done" if self.done[job_id] == len(operations) else "running", self.done[job_id])

    def move(self, name, *nodes):
        self.cluster = add_instance(state_of(self.cluster), self.cluster.instances[name], nodes).cluster

    def homes(self):
        return {name: instance.nodes for name, instance in self.cluster.instances.items()}


SSD = ("htools:require:ssd",)
MISPLACED = cluster(
    [node("a"), node("b"), node("c", tags=("ssd",)), node("d", tags=("ssd",))],
    [vm("db", on="ac", tags=SSD), vm("web", template="rbd", on="b", tags=SSD), vm("idle", template="rbd", on="a")],
)


def allocator_on(snapshot):
    return Success(allocator_for(snapshot.cluster, Options()))


def repair_of(backend, snapshot):
    return allocator_on(snapshot).map(lambda allocator: repair_goal(PlanContext(allocator, backend.commands))).unwrap()


def repaired(backend):
    """Read, plan and apply, as `htools repair --apply --yes` does."""
    settings = ApplySettings(yes=True)

    def problems(snapshot):
        return Success([move.reason for move in repair_of(backend, snapshot)[1].moves])

    def apply(snapshot):
        plan, trail = repair_of(backend, snapshot)[0], ReasonTrail("test", "repair")
        return apply_plan(backend, plan, settings, trail, allocator_on, problems, keep_going=True)

    return under_lock(backend, settings, lambda: backend.read("plan").bind(apply)).unwrap()


def test_it_is_read_and_repaired_by_the_executor():
    backend = MemoryBackend(MISPLACED)
    report = repaired(backend)
    assert (report.ending, [job.status for job in report.jobs]) == ("complete", ["done", "done"])
    homes = backend.homes()
    assert (set(homes["db"]), homes["web"][0] in "cd", homes["idle"]) == ({"c", "d"}, True, ("a",))
    assert {job.reason_trail.reason for job in backend.jobs.values()} == {"repair"}
    assert (repaired(backend).jobs, len(backend.jobs)) == ((), 2)


def test_a_failure_is_reported_in_its_own_commands(capsys):
    report = repaired(MemoryBackend(MISPLACED, broken=["web"]))
    assert {job.instance: job.status for job in report.jobs} == {"db": "done", "web": "failed"}
    said = capsys.readouterr().err
    assert all(words in said for words in ("vmctl migrate web", "out of luck", "`vmctl log ID`"))
    assert "gnt-" not in said


def test_its_script_is_in_its_own_commands_and_does_what_the_executor_does():
    scripted, applied = MemoryBackend(MISPLACED), MemoryBackend(MISPLACED)
    report = repair_of(scripted, scripted.read().unwrap())[1]
    script = plan_script(report, scripted.commands)
    lines = [line for line in script.splitlines() if not line.startswith("#")]
    assert "gnt-" not in script
    assert lines == list(report.commands) == [line for job in repaired(applied).jobs for line in job.commands]
    for _, _, name, *nodes in map(shlex.split, lines):
        scripted.move(name, *nodes)
    assert scripted.homes() == applied.homes() != MemoryBackend(MISPLACED).homes()


@pytest.mark.parametrize(
    "pattern",
    [r"\bgnt[-_]", r"\bOP_[A-Z]|\bOpcode\b", r"\b(SubmitJob|QueryJobs|CancelJob|QueryClusterInfo)\b|ganeti\.luxi\b"],
    ids=["command", "opcode", "luxi"],
)
def test_only_the_ganeti_folder_knows_ganetis_words(pattern):
    root = Path(htools.__file__).parent
    knowing = {path.relative_to(root) for path in root.rglob("*.py") if re.search(pattern, path.read_text())}
    assert knowing, "the pattern no longer matches anything"
    assert sorted(str(path) for path in knowing if path.parts[0] != "ganeti") == []
