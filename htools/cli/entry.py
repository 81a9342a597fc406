"""The two programs. Each imports only the command that it runs."""

import gc
import os
import sys
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, NoReturn

from htools.version import __version__

if TYPE_CHECKING:
    from htools.shell.command import Outcome

# Each command's module, or an object in it, which has a `main(argv) -> Outcome`, and its summary.
COMMANDS = {
    "hail": ("ganeti.hail.cli", "answer a Ganeti iallocator request"),
    "explain": ("explain.cli", "say why a request goes where it does, or what would make it fit"),
    "check": ("check.cli", "list what is wrong with a cluster now"),
    "repair": ("plans.cli.goals:REPAIR", "plan the moves that repair what check lists"),
    "balance": ("plans.cli.goals:BALANCE", "plan the moves that even out each group, for little traffic"),
    "make-room": ("plans.cli.goals:MAKE_ROOM", "plan the fewest moves after which an instance fits, or can grow"),
    "drain": ("plans.cli.goals:DRAIN", "plan the moves that empty some nodes"),
    "consolidate": ("plans.cli.goals:CONSOLIDATE", "plan the moves that free the most nodes"),
    "roll": ("plans.cli.goals:ROLL", "plan a rolling reboot, in waves of nodes"),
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


def main_of(command: str) -> "Callable[[list[str]], Outcome]":
    """Import a command."""
    path, _, name = COMMANDS[command][0].partition(":")
    module = import_module(f"htools.{path}")
    main: Callable[[list[str]], Outcome] = (getattr(module, name) if name else module).main
    return main


def run(command: str, argv: list[str]) -> int:
    # Starting OpenBLAS's threads costs more than they could ever save here.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    try:
        # Modules live as long as the process, so the garbage collector need never look at them.
        gc.disable()
        from htools.cli.console import run_guarded

        if command not in ("clones", "reservation"):
            # Deep in a chain of imports, numpy's can make CPython map and unmap a stack chunk thousands of times.
            import_module("numpy")
        main = main_of(command)
        gc.freeze()
        gc.enable()
        return run_guarded(main, argv)
    except KeyboardInterrupt:
        return 130
    except MemoryError:
        print("Error: out of memory", file=sys.stderr)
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
        print(usage() if command in ("-h", "--help") else f"htools {__version__}")
        return 0
    from htools.shell.visible import hide_account  # for start-up: `run` imports with the garbage collector off

    print(f"htools: unknown command {hide_account(command)!r}\n{usage()}" if command else usage(), file=sys.stderr)
    return 2
