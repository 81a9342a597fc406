"""`--apply` and `hbal -X`: the flags, the question, the signals and the exit status."""

import argparse
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from msgspec.structs import asdict
from returns.result import Failure, Result, Success

from htools.cli.check import inspector_from
from htools.cli.inputs import cluster_from
from htools.cli.plans.output import show, write_page
from htools.cli.shell import fail, misused, or_fail, print_json, print_warning
from htools.formats.account import Account, account_lines, reboots_text
from htools.formats.jobs import Motive, Priority
from htools.formats.phrases import counted, printable
from htools.formats.plans.report import PlanReport
from htools.formats.plans.text import plan_text
from htools.live.executor import Executor, rebooted, unsent, wait_for_others
from htools.live.jobs import lock_master
from htools.model.requests import Request
from htools.model.values import BadInput
from htools.planning.answer import Allocator
from htools.plans.plan import MovePlan

INTERRUPTED = 130


def add_apply_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("--apply", action="store_true", help="show the plan, ask, and carry it out; needs -L")
    flag("--yes", action="store_true", help="with --apply, do not ask")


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
    lock = or_fail(lock_master(args.luxi))
    try:
        or_fail(wait_for_others(args.luxi, (), partial(_say, args)))
        yield
    finally:
        os.close(lock)


def show_and_apply(
    args: argparse.Namespace,
    plan: MovePlan,
    report: PlanReport,
    command: str,
    request: Request | None = None,
) -> int:
    """As `show`, and then what `add_apply_flags` asked for. JSON comes last, since it holds the account."""
    if not args.apply:
        return show(args, report)
    if not args.json:
        show(args, report)
    else:
        write_page(args, report)
        print(plan_text(report), file=sys.stderr)
    account = apply_plan(args, plan, lambda now: inspector_from(now, cluster_from(now), request)[0], command)
    if args.json:
        print_json(asdict(report) | {"success": report.success and account.ending == "complete", "applied": account})
    return exit_status(account) or int(not report.success)


def apply_plan(
    args: argparse.Namespace,
    plan: MovePlan,
    read: Callable[[argparse.Namespace], Allocator],
    reason: str,
    priority: Priority | None = None,
    source: str = "htools",
) -> Account:
    """The plan has been shown. `read` gives the live cluster, prepared as it was for the plan."""
    if not plan.moves:
        return Account("complete", None, ())
    reboots = or_fail(rebooted(args.luxi, plan.before.cluster, [each.move for each in plan.moves]))
    if objection := _lack_of_consent(args, plan, reboots):
        account = Account("declined", objection, unsent(plan))
    else:
        motive, say = Motive(source, reason, priority), partial(_say, args)
        executor = Executor(args.luxi, plan, partial(_read_again, read, args), motive, say, reboots)
        with _signals_to(executor):
            account = executor.run()
    for line in account_lines(account):
        _say(args, line, is_error=account.ending != "complete")
    return account


def exit_status(account: Account) -> int:
    return {"complete": 0, "interrupted": INTERRUPTED, "abandoned": INTERRUPTED}.get(account.ending, 1)


def _lack_of_consent(args: argparse.Namespace, plan: MovePlan, reboots: list[str]) -> str | None:
    if args.yes:
        ways_out = "agree to that on a terminal, with --apply and no --yes, or use --exclude-instances"
        return f"{reboots_text(reboots)}; {ways_out}" if reboots else None
    sys.stdout.flush()
    if reboots:
        print_warning(reboots_text(reboots))
    print(f"Carry out {counted(len(plan.moves), 'move')}? [y/N] ", end="", file=sys.stderr, flush=True)
    return None if sys.stdin.buffer.readline().strip().lower() in (b"y", b"yes") else "the plan was not agreed to"


def _read_again(
    read: Callable[[argparse.Namespace], Allocator], args: argparse.Namespace
) -> Result[Allocator, BadInput]:
    """By the clock, whatever time `--now` had the plan made for. Where `read` gives up, an account is still owed."""
    try:
        return Success(read(argparse.Namespace(**vars(args) | {"now": None})))
    except SystemExit as gave_up:
        return Failure(BadInput(str(gave_up.code).removeprefix("Error: ")))


def _say(args: argparse.Namespace, line: str, is_error: bool = False) -> None:
    # Ctrl-C also ends the reader of a pipe, and the jobs that are running must still be waited for.
    with suppress(OSError):
        print(printable(line), file=sys.stderr if is_error or getattr(args, "json", False) else sys.stdout, flush=True)


@contextmanager
def _signals_to(executor: Executor) -> Iterator[None]:
    def on_signal(number: int, _frame: object) -> None:
        if executor.interrupted or number == signal.SIGTERM:
            raise KeyboardInterrupt
        executor.interrupted = True
        # `print` may be what was interrupted, and cannot be entered twice.
        with suppress(OSError):
            os.write(2, b"\nNothing more will be sent. Waiting for the jobs that run; Ctrl-C again leaves them.\n")

    before = {number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
