"""`htools install-plugin`: a launcher in Ganeti's plugin folder, through which the master runs our `hail`."""

import argparse
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from htools.ganeti.hail.cli import hail_parser
from htools.ganeti.plugin.installation import MASTER_ENVIRONMENT
from htools.ganeti.plugin.launcher import DEFAULT_NAME, PLUGIN_FOLDER, START_HAIL
from htools.shell.command import command_parser, fail, misused, print_warning
from htools.shell.files import write_whole

GANETI_DEFAULT = "hail"
# The master looks for plugins by such names only.
NAME_FORM = r"[A-Za-z0-9_][A-Za-z0-9_-]*"
HEADER = b"#!/bin/sh\n# Written by `htools install-plugin`, which replaces this file when it is run again.\n"
# Python's -P keeps the working directory off the path.
RUN_HAIL = (sys.executable, "-P", "-c", START_HAIL)


def install_parser() -> argparse.ArgumentParser:
    parser = command_parser(
        "htools install-plugin",
        "Make hail available to Ganeti as an allocator. Flags after -- are given to hail with every request.\n"
        "Run it on each master candidate. It changes nothing in the cluster's configuration.",
        "htools install-plugin pyhail -- --record=/var/log/ganeti/hail",
    )
    parser.usage = "%(prog)s [-h] [--folder DIR] [NAME] [-- FLAGS]"
    flag = parser.add_argument
    flag("name", nargs="?", default=DEFAULT_NAME, metavar="NAME", help="the allocator's name (default: %(default)s)")
    flag("--folder", type=Path, default=PLUGIN_FOLDER, metavar="DIR", help="where to put it (default: %(default)s)")
    return parser


def main(argv: list[str]) -> int:
    split = argv.index("--") if "--" in argv else len(argv)
    args, flags = install_parser().parse_args(argv[:split]), argv[split + 1 :]
    if not re.fullmatch(NAME_FORM, args.name):
        misused(f"Ganeti would not find an allocator named {args.name!r}: use only letters, digits, _ and -")
    hazards = list(hazards_of(checked_flags(flags)))
    check_start()
    path = args.folder.absolute() / args.name
    try:
        if os.path.lexists(path) and not is_launcher(path):
            fail(f"{path} is not a launcher that this command wrote, so it stays; choose another name")
        write_launcher(path, flags)
    except OSError as error:
        advice = "; run this as root" if isinstance(error, PermissionError) else ""
        fail(f"cannot write {path}: {error.strerror}{advice}")
    print(next_steps(path))
    for hazard in hazards:
        print_warning(hazard)
    return 0


def checked_flags(flags: list[str]) -> argparse.Namespace:
    """A flag that hail refuses, or one that does not answer for the master's cluster, would break every request."""
    try:
        args = hail_parser().parse_args(flags)
    except SystemExit:
        misused("with these flags after --, hail would answer no request")
    if args.file is not None or "--" in flags:
        misused("only flags go after --; the master names the request's file")
    if args.help_completion or args.text_data is not None or args.simulate:
        misused("with -t, --simulate or --help-completion, the plugin would not answer for the master's cluster")
    for path in (args.record, args.reservations, args.save):
        if path is not None and not Path(path).is_absolute():
            misused(f"the master runs the plugin in /, so give {path} as an absolute path")
    return args


def hazards_of(args: argparse.Namespace) -> Iterator[str]:
    """Flags that do no harm for one request, but do for all."""
    if args.partial:
        yield "with --partial, the master drops the instances that a batch leaves out, and reports success"
    if args.now is not None:
        yield f"with --now, every request is judged at {args.now}, so no reservation will ever start or end"
    if args.reservations is not None and not os.path.lexists(args.reservations):
        yield f"there is no file at {args.reservations}, so no reservation holds until there is"


def check_start() -> None:
    tried = subprocess.run([*RUN_HAIL, "--version"], cwd="/", env=MASTER_ENVIRONMENT, capture_output=True, check=False)
    if tried.returncode:
        cause = tried.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        fail(f"hail does not start in the master's bare environment ({cause}); install it in a virtual environment")


def is_launcher(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as existing:
        return existing.read(len(HEADER)) == HEADER


def write_launcher(path: Path, flags: list[str]) -> None:
    """In one step, since the master may run the old one at any moment."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, HEADER + os.fsencode(f'exec {shlex.join([*RUN_HAIL, *flags])} "$@"\n'), 0o755)


def next_steps(path: Path) -> str:
    remove = f"rm {shlex.quote(str(path))}"
    undo = [remove] if path.name == GANETI_DEFAULT else [make_default(GANETI_DEFAULT), remove]
    lines = [
        f"Installed {path}. Do the same on every other master candidate.",
        "To make it the cluster's default allocator:",
        f"  {make_default(path.name)}",
        "To undo:",
        *(f"  {command}" for command in undo),
    ]
    return "\n".join(lines)


def make_default(name: str) -> str:
    return f"gnt-cluster modify --default-iallocator={name}"
