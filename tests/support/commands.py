"""Running the installed programs, as a user does."""

import os
import subprocess
import sys
from pathlib import Path

from htools.cli.console import exit_status

BIN = Path(sys.executable).parent
ROOT = Path(__file__).parents[2]


def run(program, *words, stdin="", env=None, cwd=ROOT):
    return subprocess.run(
        [BIN / program, *map(str, words)],
        input=stdin,
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
        cwd=cwd,
        timeout=120,
    )


def run_main(main, *words):
    """Run a command in this process, and return its exit status. Its failure is printed as the entry point does."""
    return exit_status(main(list(map(str, words))))
