"""The two programs. Each imports only the command that it runs."""

import gc
import os
import sys
from importlib import import_module
from typing import NoReturn

from htools.shell.addresses import hide_account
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
    try:
        # Modules live as long as the process, so the garbage collector need never look at them.
        gc.disable()
        from htools.cli.console import run_guarded

        main = import_module(f"htools.{COMMANDS[command][0]}").main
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
        print(usage() if "h" in command else f"htools {__version__}")
        return 0
    print(f"htools: unknown command {hide_account(command)!r}\n{usage()}" if command else usage(), file=sys.stderr)
    return 2
