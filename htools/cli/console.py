"""Running a command on the process's streams. This is the one place that prints a command's failure."""

import io
import os
import sys
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout

from returns.pipeline import is_successful

from htools.model.names import printable
from htools.shell.command import Help, Misuse, Outcome
from htools.shell.visible import VisibleStream, hide_url_account


def run_guarded(main: Callable[[list[str]], Outcome], argv: list[str]) -> int:
    """Run a command so that no password or control character gets out, and a failed write gives no traceback."""
    if sys.stdout is None:
        return _print_error("standard output is closed")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Names are read as UTF-8, and must come out as they went in, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    errors = sys.stderr or io.StringIO()
    try:
        try:
            with redirect_stdout(VisibleStream(sys.stdout)), redirect_stderr(VisibleStream(errors)):
                return exit_status(main([*map(hide_url_account, argv)]))
        finally:
            sys.stdout.flush()
    except OSError as error:
        # Python flushes stdout once more as it exits, and would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141 if isinstance(error, BrokenPipeError) else _print_error(str(error))


def exit_status(outcome: Outcome) -> int:
    """Print a command's failure, if it has one, and return its exit status."""
    if is_successful(outcome):
        return outcome.unwrap()
    fault = outcome.failure()
    if isinstance(fault, Help):
        print(fault.message)
        return 0
    if isinstance(fault, Misuse):
        print(f"{fault.preamble}{printable(fault.message)}", file=sys.stderr)
        return 2
    return _print_error(fault.message)


def _print_error(message: str) -> int:
    print(f"Error: {printable(message)}", file=sys.stderr)
    return 1
