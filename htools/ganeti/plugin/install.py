"""`htools install-plugin`: a launcher in Ganeti's plugin folder, through which the master runs our `hail`."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from returns.result import Failure, Result, Success

from htools.ganeti.hail.cli import HailSettings
from htools.ganeti.plugin.installation import MASTER_ENVIRONMENT
from htools.ganeti.plugin.launcher import DEFAULT_NAME, PLUGIN_FOLDER, START_HAIL, hail_arguments
from htools.model.values import BadInput
from htools.shell.command import (
    CommandParser,
    Misuse,
    Outcome,
    Settings,
    command_parser,
    parse,
    print_warning,
    unless_misused,
)
from htools.shell.files import write_whole

GANETI_DEFAULT = "hail"
# The master looks for plugins by such names only.
NAME_FORM = r"[A-Za-z0-9_][A-Za-z0-9_-]*"
HEADER = b"#!/bin/sh\n# Written by `htools install-plugin`, which replaces this file when it is run again.\n"
# Python's -P keeps the working directory off the path.
RUN_HAIL = (sys.executable, "-P", "-c", START_HAIL)


class InstallSettings(Settings, frozen=True):
    name: str
    folder: Path


def install_parser() -> CommandParser:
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


def main(argv: list[str]) -> Outcome:
    split = argv.index("--") if "--" in argv else len(argv)
    flags = argv[split + 1 :]
    return Result.do(
        _report(path, hail)
        for settings in parse(install_parser(), InstallSettings, argv[:split]).bind(_checked_name)
        for hail in _checked_flags(flags)
        for _ in _check_start()
        for path in _write_launcher(settings.folder.absolute() / settings.name, flags)
    )


def _checked_name(settings: InstallSettings) -> Result[InstallSettings, BadInput]:
    fault = f"Ganeti would not find an allocator named {settings.name!r}: use only letters, digits, _ and -"
    return unless_misused(settings, (not re.fullmatch(NAME_FORM, settings.name), fault))


def _checked_flags(flags: list[str]) -> Result[HailSettings, BadInput]:
    """Refuse flags with which hail would fail every request, or answer for another cluster than the master's."""

    def checked(hail: HailSettings) -> Result[HailSettings, BadInput]:
        paths = hail.record, hail.reserving.reservations, hail.verbosity.save
        relative = next((path for path in paths if path is not None and not Path(path).is_absolute()), None)
        elsewhere = hail.source.text_data is not None or hail.source.simulate
        return unless_misused(
            hail,
            (hail.file is not None or "--" in flags, "only flags go after --; the master names the request's file"),
            (elsewhere, "with -t or --simulate, the plugin would not answer for the master's cluster"),
            (relative is not None, f"the master runs the plugin in /, so give {relative} as an absolute path"),
        )

    def refused(fault: BadInput) -> BadInput:
        return Misuse(f"with these flags after --, hail would answer no request: {fault.message}")

    return hail_arguments(flags).alt(refused).bind(checked)


def hazards_of(hail: HailSettings) -> Iterator[str]:
    """Describe the flags that do no harm for one request, but do for all."""
    now, database = hail.reserving.now, hail.reserving.reservations
    if hail.placing.partial:
        yield "with --partial, the master drops the instances that a batch leaves out, and reports success"
    if now is not None:
        yield f"with --now, every request is judged at {now}, so no reservation will ever start or end"
    if database is not None and not os.path.lexists(database):
        yield f"there is no file at {database}, so no reservation holds until there is"


def _check_start() -> Result[None, BadInput]:
    tried = subprocess.run([*RUN_HAIL, "--version"], cwd="/", env=MASTER_ENVIRONMENT, capture_output=True, check=False)
    cause = tried.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    fault = f"hail does not start in the master's bare environment ({cause}); install it in a virtual environment"
    return Failure(BadInput(fault)) if tried.returncode else Success(None)


def is_launcher(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as existing:
        return existing.read(len(HEADER)) == HEADER


def _write_launcher(path: Path, flags: list[str]) -> Result[Path, BadInput]:
    """Write it in one step, since the master may run the old one at any moment."""
    try:
        if os.path.lexists(path) and not is_launcher(path):
            fault = f"{path} is not a launcher that this command wrote, so it stays; choose another name"
            return Failure(BadInput(fault))
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, HEADER + os.fsencode(f'exec {shlex.join([*RUN_HAIL, *flags])} "$@"\n'), 0o755)
    except OSError as error:
        advice = "; run this as root" if isinstance(error, PermissionError) else ""
        return Failure(BadInput(f"cannot write {path}: {error.strerror}{advice}"))
    return Success(path)


def _report(path: Path, hail: HailSettings) -> int:
    print(next_steps(path))
    for hazard in hazards_of(hail):
        print_warning(hazard)
    return 0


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
