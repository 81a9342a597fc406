"""`--apply` and `hbal -X`: the flags, the question, the signals and the exit status."""

import argparse
import os
import signal
import sys
import syslog
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import TypeAlias, TypeVar

from msgspec.structs import asdict
from returns.result import Failure, Result, Success

from htools.allocator.answer import Allocator
from htools.allocator.report.phrases import counted
from htools.backend import Backend, ReasonTrail, Snapshot
from htools.check.findings import Inspection
from htools.ganeti.backend import LuxiBackend
from htools.model.names import printable
from htools.model.requests import Request
from htools.model.values import BadInput, replace
from htools.plans.cli.output import show, write_page
from htools.plans.executor import Executor, Prepare, Problems, unsent_jobs, wait_for_others, would_reboot
from htools.plans.plan import Bounds, MovePlan
from htools.plans.report.execution import ExecutionReport, reboots_text, report_lines
from htools.plans.report.summary import PlanReport
from htools.plans.report.views import plan_text
from htools.shell.command import Settings, fail, misused, or_fail, print_json, print_warning
from htools.shell.legacy import cluster_for_moves, inspector_from

Value = TypeVar("Value")

INTERRUPTED = 130


class ApplySettings(Settings, frozen=True):
    yes: bool = False
    # Then stdout is kept for the report, and progress goes to stderr.
    json: bool = False


def add_apply_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("--apply", action="store_true", help="show the plan, ask, and carry it out; needs -L")
    flag("--yes", action="store_true", help="with --apply, do not ask")


def as_sole_mover(
    backend: Backend, settings: ApplySettings, work: Callable[[], Result[Value, BadInput]]
) -> Result[Value, BadInput]:
    """Do `work`, which reads, plans and applies, under the lock and once no job is moving an instance."""

    def holding(lock: AbstractContextManager[object]) -> Result[Value, BadInput]:
        with lock:
            return wait_for_others(backend, (), partial(_say, settings)).bind(lambda _: work())

    if not (settings.yes or os.isatty(0)):
        return Failure(
            BadInput("there is no terminal to ask on; give --yes to carry out the plan without the question")
        )
    return backend.lock().bind(holding)


def apply_plan(
    backend: Backend,
    plan: MovePlan,
    settings: ApplySettings,
    reason_trail: ReasonTrail,
    prepare: Prepare,
    problems: Problems | None = None,
    keep_going: bool = False,
) -> Result[ExecutionReport, BadInput]:
    """Ask about a plan that has been shown, carry it out, and say how that ended. A failure has sent nothing."""
    if not plan.moves:
        return Success(ExecutionReport("complete", None, ()))
    # A plan that could not be shown, as on a full disk, is not carried out.
    sys.stdout.flush()

    def told(report: ExecutionReport) -> ExecutionReport:
        for line in report_lines(backend.commands, report, plan.success):
            _say(settings, line, is_error=report.ending != "complete")
        return report

    def carry_out(reboots: list[str]) -> ExecutionReport:
        if why := _lack_of_consent(settings, plan, reboots):
            return told(ExecutionReport("declined", why, unsent_jobs(backend.commands, plan)))
        checks = _catching_io(prepare), _catching_io(problems) if problems else None
        executor = Executor(backend, plan, reason_trail, *checks, partial(_say, settings), reboots, keep_going)
        with _signals_to(executor):
            return told(executor.run())

    return would_reboot(backend, plan, [planned.move for planned in plan.moves]).map(carry_out)


def exit_status(report: ExecutionReport) -> int:
    return {"complete": 0, "interrupted": INTERRUPTED, "abandoned": INTERRUPTED}.get(report.ending, 1)


def _lack_of_consent(settings: ApplySettings, plan: MovePlan, reboots: list[str]) -> str | None:
    if settings.yes:
        ways_out = "agree to that on a terminal, with --apply and no --yes, or use --exclude-instances"
        return f"{reboots_text(reboots)}; {ways_out}" if reboots else None
    if reboots:
        print_warning(reboots_text(reboots))
    print(f"Carry out {counted(len(plan.moves), 'move')}? [y/N] ", end="", file=sys.stderr, flush=True)
    return None if sys.stdin.buffer.readline().strip().lower() in (b"y", b"yes") else "the plan was not agreed to"


def _catching_io(check: Callable[[Snapshot], Result[Value, BadInput]]) -> Callable[[Snapshot], Result[Value, BadInput]]:
    """Make a failure of a warning that cannot be written, since the report of the run is still owed."""

    def checked(snapshot: Snapshot) -> Result[Value, BadInput]:
        try:
            return check(snapshot)
        except OSError as error:
            return Failure(BadInput(str(error)))

    return checked


def _say(settings: ApplySettings, line: str, is_error: bool = False) -> None:
    """Print to the first place that takes it. A disk may fill, or a terminal go, while jobs must still be watched."""
    for stream in (sys.stderr,) if is_error or settings.json else (sys.stdout, sys.stderr):
        with suppress(OSError):
            print(printable(line), file=stream, flush=True)
            return
    syslog.openlog("htools")
    syslog.syslog(syslog.LOG_WARNING, printable(line))


@contextmanager
def _signals_to(executor: Executor) -> Iterator[None]:
    def on_signal(number: int, _frame: object) -> None:
        if number != signal.SIGINT:
            # Both the kernel and the shell send SIGHUP, and the second must not cut the report short.
            signal.signal(number, signal.SIG_IGN)
        if executor.interrupted or number != signal.SIGINT:
            raise KeyboardInterrupt
        executor.interrupted = True
        # `print` may be what was interrupted, and cannot be entered twice.
        with suppress(OSError):
            os.write(2, b"\nNothing more will be sent. Waiting for the jobs that run; Ctrl-C again leaves them.\n")

    # Under nohup, a hangup stops nothing.
    hangup = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    before = {number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM, *hangup)}
    try:
        yield
    finally:
        for number, handler in before.items():
            if signal.getsignal(number) == on_signal:
                signal.signal(number, handler)


# What follows goes once the plans' commands are on the typed shell.
Reading: TypeAlias = tuple[Allocator, Sequence[Inspection]]
Planner: TypeAlias = Callable[[Allocator, Sequence[Inspection], Bounds], tuple[MovePlan, PlanReport]]


@contextmanager
def sole_mover(args: argparse.Namespace) -> Iterator[None]:
    """Read, plan and apply within this, so that no plan is made on top of another's jobs."""
    if not args.apply:
        yield
        return
    if args.luxi is None:
        misused("a plan can be carried out only with -L, on the master; neither a file nor RAPI takes jobs")
    if getattr(args, "script", False):
        misused("give either --script or --apply, not both: whoever ran the script would make each move again")
    if not (args.yes or os.isatty(0)):
        fail("there is no terminal to ask on; give --yes to carry out the plan without the question")
    with or_fail(LuxiBackend(args.luxi).lock()):
        or_fail(
            wait_for_others(LuxiBackend(args.luxi), (), partial(_say, ApplySettings(json=getattr(args, "json", False))))
        )
        yield


def plan_and_apply(
    args: argparse.Namespace,
    reading: Reading,
    bounds: Bounds,
    planner: Planner,
    command: str,
    request: Request | None = None,
    keep_going: bool = False,
) -> int:
    """Plan, `show`, and then do what `add_apply_flags` asked for. JSON comes last, since it holds the account."""
    plan, report = planner(*reading, bounds)
    if not args.apply:
        return show(args, report)
    if not args.json:
        show(args, report)
    else:
        write_page(args, report)
        print(plan_text(report), file=sys.stderr)

    def read(now: argparse.Namespace) -> Reading:
        return inspector_from(now, cluster_for_moves(now), request)

    def problems(now: Reading) -> list[str]:
        """The goal holds if a plan with no moves reaches it."""
        left = planner(*now, replace(bounds, max_moves=0))[1]
        if left.success:
            return []
        named = [undone.problem for undone in left.undone if undone.problem]
        return named or [f"the allocator says: {left.refusal}" if left.refusal else left.headline]

    account = apply_parsed(
        args, plan, read, ReasonTrail("htools", command), problems if plan.success else None, keep_going
    )
    if args.json:
        print_json(asdict(report) | {"success": report.success and account.ending == "complete", "applied": account})
    return exit_status(account) or int(not report.success)


def apply_parsed(
    args: argparse.Namespace,
    plan: MovePlan,
    read: Callable[[argparse.Namespace], Reading],
    reason_trail: ReasonTrail,
    problems: Callable[[Reading], Iterable[str]] | None = None,
    keep_going: bool = False,
) -> ExecutionReport:
    """The plan has been shown. `problems` says what is amiss with its goal, beyond where its instances are."""

    def prepare(_: Snapshot) -> Result[Allocator, BadInput]:
        return _without_exit(lambda: read(argparse.Namespace(**vars(args) | {"now": None}))[0])

    def unmet(_: Snapshot) -> Result[list[str], BadInput]:
        return _without_exit(lambda: list(problems(read(args))) if problems else [])

    settings = ApplySettings(args.yes, getattr(args, "json", False))
    return or_fail(apply_plan(LuxiBackend(args.luxi), plan, settings, reason_trail, prepare, unmet, keep_going))


def _without_exit(read: Callable[[], Value]) -> Result[Value, BadInput]:
    """Where `read` gives up, or cannot write a warning, an account is still owed."""
    try:
        return Success(read())
    except SystemExit as gave_up:
        return Failure(BadInput(str(gave_up.code).removeprefix("Error: ")))
    except OSError as error:
        return Failure(BadInput(str(error)))
