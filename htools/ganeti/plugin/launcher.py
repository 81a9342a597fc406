"""The script in Ganeti's plugin folders through which the master runs our `hail`: where it is, and what it says."""

import argparse
import io
import shlex
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from returns.result import Failure, Result, Success

from htools.ganeti.hail.cli import hail_parser
from htools.model.values import BadInput
from htools.shell.command import FlagError

# In the order of Ganeti's search. `install-plugin` writes to the first, and the Debian package to the second.
PLUGIN_FOLDER, PACKAGE_FOLDER = SEARCH_PATH = (
    Path("/usr/local/lib/ganeti/iallocators"),
    Path("/usr/lib/ganeti/iallocators"),
)
DEFAULT_NAME = "pyhail"
DEFAULT_RECORDS = Path("/var/log/ganeti/hail")
# Every script that starts our `hail` names it.
ENTRY_MODULE = "htools.cli.entry"
START_HAIL = f"import sys; from {ENTRY_MODULE} import hail; sys.exit(hail())"


def flags_in(script: str) -> list[str] | None:
    """What a launcher gives `hail` before the master's own arguments. None if the script is no launcher of ours."""
    try:
        words = shlex.split(script, comments=True)
        return words[words.index(START_HAIL) + 1 : words.index("$@")]
    except ValueError:
        # The `hail` that pip installs may be linked there as it is.
        return [] if ENTRY_MODULE in script else None


def installed_flags(name: str) -> list[str] | None:
    """Those of the allocator that the master would find under that name on this machine, if it is ours."""
    try:
        path = next(folder / name for folder in SEARCH_PATH if (folder / name).is_file())
        with path.open(errors="replace") as script:
            # Ganeti's own is a large binary.
            return flags_in(script.read(1 << 16))
    except (StopIteration, OSError):
        return None


def launcher_name(default_allocator: str) -> str:
    """The cluster's default allocator if that is ours, and otherwise `pyhail`."""
    return default_allocator if default_allocator and installed_flags(default_allocator) is not None else DEFAULT_NAME


def hail_arguments(words: Sequence[str], skip_unknown: bool = False) -> Result[argparse.Namespace, BadInput]:
    complaint = io.StringIO()
    try:
        with redirect_stderr(complaint), redirect_stdout(io.StringIO()):
            parser = hail_parser()
            return Success(parser.parse_known_args(words)[0] if skip_unknown else parser.parse_args(words))
    except (SystemExit, FlagError):
        return Failure(BadInput(complaint.getvalue().partition("error: ")[2].strip() or "it would print its help"))


def record_folder() -> Path:
    """Where this machine's `pyhail` records."""
    recording = hail_arguments(installed_flags(DEFAULT_NAME) or []).map(lambda args: args.record)
    return recording.value_or(None) or DEFAULT_RECORDS
