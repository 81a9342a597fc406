"""Debian's own tools, for the tests that hold ours against them. Where they are missing, those tests are skipped."""

import shutil
import subprocess
from pathlib import Path

import pytest

HAIL = Path("/usr/lib/ganeti/iallocators/hail")
needs_ganeti = pytest.mark.skipif(not (HAIL.exists() and shutil.which("hspace")), reason="needs ganeti-htools")


def theirs(program, *words, stdin=""):
    command = [HAIL if program == "hail" else program, *map(str, words)]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120, check=True)
