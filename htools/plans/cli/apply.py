"""`--apply` and `hbal -X`: the lock, the question and the signals."""

import os
import signal
import sys
import syslog
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import TypeVar

from returns.result import Failure, Result, Success

from htools.allocator.report.phrases import counted
from htools.backend import Backend, ReasonTrail, Snapshot
from htools.model.names import printable
from htools.model.values import BadInput
from htools.plans.executor import Executor, GoalCheck, SetUp, unsent_jobs, wait_for_others, would_reboot
from htools.plans.plan import Plan
from htools.plans.report.execution import ExecutionReport, reboots_text, report_lines
from htools.shell.command import Settings, print_warning

Value = TypeVar("Value")


class ApplySettings(Settings, frozen=True):
    yes: bool = False
    # Then stdout is kept for the report, and progress goes to stderr.
    json: bool = False


def under_lock(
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
    plan: Plan,
    settings: ApplySettings,
    reason_trail: ReasonTrail,
    set_up: SetUp,
    check_goal: GoalCheck | None = None,
    keep_going: bool = False,
) -> Result[ExecutionReport, BadInput]:
    """Ask about a plan that has been shown, carry it out, and say how that ended. A failure has sent nothing."""
    if not plan.moves:
        return Success(ExecutionReport("complete", None, ()))
    # A plan that could not be shown, as on a full disk, is not carried out.
    sys.stdout.flush()

    def print_report(report: ExecutionReport) -> ExecutionReport:
        for line in report_lines(backend.commands, report, plan.success):
            _say(settings, line, is_error=report.ending != "complete")
        return report

    def carry_out(reboots: list[str]) -> ExecutionReport:
        if why := _why_declined(settings, plan, reboots):
            return print_report(ExecutionReport("declined", why, unsent_jobs(backend.commands, plan)))
        checks = _catching_io(set_up), _catching_io(check_goal) if check_goal else None
        executor = Executor(backend, plan, reason_trail, *checks, partial(_say, settings), reboots, keep_going)
        with _signals_to(executor):
            return print_report(executor.run())

    return would_reboot(backend, plan, [planned.move for planned in plan.moves]).map(carry_out)


def _why_declined(settings: ApplySettings, plan: Plan, reboots: list[str]) -> str | None:
    """Ask for consent, and say why there is none. --yes agrees to no reboot."""
    if settings.yes:
        ways_out = "agree to that on a terminal, with --apply and no --yes, or use --exclude-instances"
        return f"{reboots_text(reboots)}; {ways_out}" if reboots else None
    if reboots:
        print_warning(reboots_text(reboots))
    print(f"Carry out {counted(len(plan.moves), 'move')}? [y/N] ", end="", file=sys.stderr, flush=True)
    return None if sys.stdin.buffer.readline().strip().lower() in (b"y", b"yes") else "the plan was not agreed to"


def _catching_io(check: Callable[[Snapshot], Result[Value, BadInput]]) -> Callable[[Snapshot], Result[Value, BadInput]]:
    """Turn an `OSError`, as from printing a warning, into a failure, so that the run still ends with its report."""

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
