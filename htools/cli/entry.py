"""The two programs. Each imports only the command that it runs."""

import gc
import io
import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from importlib import import_module
from types import ModuleType
from typing import NoReturn

from returns.pipeline import is_successful
from returns.result import Failure

from htools.model.names import printable
from htools.shell.addresses import hide_account, hide_url_account
from htools.shell.command import FlagError, Help, Misuse, Outcome
from htools.shell.visible import VisibleStream
from htools.version import __version__

# Each command's module, which has a `main(argv) -> Outcome`, and its summary.
COMMANDS = {
    "hail": ("ganeti.hail.cli", "answer a Ganeti iallocator request"),
    "explain": ("explain.cli", "say why a request goes where it does, or what would make it fit"),
    "check": ("check.cli", "list what is wrong with a cluster now"),
    "repair": ("plans.cli.repair", "plan the moves that mend what check lists"),
    "balance": ("plans.cli.balance", "plan the moves that even out each group, for little traffic"),
    "make-room": ("plans.cli.make_room", "plan the fewest moves after which a new instance fits"),
    "roll": ("plans.cli.roll", "plan a rolling reboot, in waves of nodes"),
    "capacity": ("capacity.cli", "count the instances that fit, under what-ifs"),
    "place": ("capacity.inventory.cli", "put a list of instances on a list of nodes, from CSV files"),
    "hspace": ("ganeti.hspace.cli", "Ganeti's hspace, with its flags and reports"),
    "hbal": ("ganeti.hbal.cli", "Ganeti's hbal, with its flags and moves, within the rules"),
    "sets": ("rules.cli", "show the placement sets for a request, and the verdict on each"),
    "reservation": ("reservations.cli", "hold nodes for a team or for maintenance"),
    "clones": ("clones.cli", "place, promote and order replicated services"),
    "install-plugin": ("ganeti.plugin.install", "make hail available to Ganeti as an allocator"),
    "doctor": ("ganeti.plugin.doctor", "say whether this installation will work on its cluster"),
}


def usage() -> str:
    listing = "\n".join(f"  {name:16}{summary}" for name, (_, summary) in COMMANDS.items())
    return f"usage: htools COMMAND [ARGUMENTS]\n\n{listing}\n\n`htools COMMAND --help` has the details and an example."


def run(command: str, argv: list[str]) -> int:
    # Starting OpenBLAS's threads costs more than they could ever save here.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    if sys.stdout is None:
        return _give_up("standard output is closed")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Names are read as UTF-8, and must come out as they went in, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    errors = sys.stderr or io.StringIO()
    try:
        try:
            with (
                redirect_stdout(VisibleStream(sys.stdout)),
                redirect_stderr(VisibleStream(errors)),
            ):
                return exit_status(_load(command).main([*map(hide_url_account, argv)]))
        except FlagError as error:
            return exit_status(Failure(error.fault))
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except MemoryError:
        return _give_up("out of memory")
    except OSError as error:
        # Python flushes stdout once more as it exits, and would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141 if isinstance(error, BrokenPipeError) else _give_up(str(error))


def exit_status(outcome: "Outcome | int") -> int:
    """Print a command's failure, if it has one, and return its exit status."""
    if isinstance(outcome, int):
        return outcome
    if is_successful(outcome):
        return outcome.unwrap()
    fault = outcome.failure()
    if isinstance(fault, Help):
        print(fault.message)
        return 0
    if isinstance(fault, Misuse):
        print(f"{fault.preamble}{printable(fault.message)}", file=sys.stderr)
        return 2
    return _give_up(fault.message)


def _load(command: str) -> ModuleType:
    """Modules live as long as the process, so the garbage collector need never look at them."""
    gc.disable()
    module = import_module(f"htools.{COMMANDS[command][0]}")
    gc.freeze()
    gc.enable()
    return module


def _give_up(message: str) -> int:
    print(f"Error: {printable(message)}", file=sys.stderr)
    return 1


def hail() -> NoReturn:
    # The reply is out and every file is closed; taking the modules apart would only keep the master waiting.
    os._exit(run("hail", sys.argv[1:]))


def htools() -> int:
    command, *argv = sys.argv[1:] or [""]
    if command == "hbal":
        # As for hail: on a small group, taking the modules apart is a tenth of the run.
        os._exit(run(command, argv))
    if command in COMMANDS:
        return run(command, argv)
    if command in ("-h", "--help", "-V", "--version"):
        print(usage() if "h" in command else f"htools {__version__}")
        return 0
    print(f"htools: unknown command {hide_account(command)!r}\n{usage()}" if command else usage(), file=sys.stderr)
    return 2
