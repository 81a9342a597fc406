"""The script in Ganeti's plugin folders through which the master runs our `hail`: where it is, and what it says."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from returns.result import Result

from htools.ganeti.hail.cli import HailSettings, hail_parser
from htools.model.values import BadInput
from htools.shell.command import Help, parse, parse_known

# In the order of Ganeti's search. `install-plugin` writes to the first, and the Debian package to the second.
SEARCH_PATH = Path("/usr/local/lib/ganeti/iallocators"), Path("/usr/lib/ganeti/iallocators")
PLUGIN_FOLDER, PACKAGE_FOLDER = SEARCH_PATH
DEFAULT_NAME = "pyhail"
DEFAULT_RECORDS = Path("/var/log/ganeti/hail")
# Every script that starts our `hail` names it.
ENTRY_MODULE = "htools.cli.entry"
START_HAIL = f"import sys; from {ENTRY_MODULE} import hail; sys.exit(hail())"


def flags_in(script: str) -> list[str] | None:
    """Read the flags that a launcher gives `hail`. None if the script is no launcher of ours."""
    try:
        words = shlex.split(script, comments=True)
        return words[words.index(START_HAIL) + 1 : words.index("$@")]
    except ValueError:
        # The `hail` that pip installs may be linked there as it is.
        return [] if ENTRY_MODULE in script else None


def installed_flags(name: str) -> list[str] | None:
    """Read the flags of the allocator that the master would find under that name on this machine, if it is ours."""
    try:
        path = next(folder / name for folder in SEARCH_PATH if (folder / name).is_file())
        with path.open(errors="replace") as script:
            # Ganeti's own is a large binary.
            return flags_in(script.read(1 << 16))
    except (StopIteration, OSError):
        return None


def launcher_name(default_allocator: str) -> str:
    """Return the cluster's default allocator if that is ours, and otherwise `pyhail`."""
    return default_allocator if default_allocator and installed_flags(default_allocator) is not None else DEFAULT_NAME


def hail_arguments(words: Sequence[str], skip_unknown: bool = False) -> Result[HailSettings, BadInput]:
    """Parse flags that are meant for `hail`. A fault in them is no misuse of the command that asks."""
    parsed = (parse_known if skip_unknown else parse)(hail_parser(), HailSettings, words)
    return parsed.alt(lambda fault: BadInput("it would print its help" if isinstance(fault, Help) else fault.message))


def record_folder() -> Path:
    """Find where this machine's `pyhail` records."""
    return hail_arguments(installed_flags(DEFAULT_NAME) or []).value_or(HailSettings()).record or DEFAULT_RECORDS
