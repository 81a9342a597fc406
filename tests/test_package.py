"""What goes into the Debian package. `.ci/package-check` builds and installs it."""

import re
import subprocess
import sys

import pytest

from htools import __version__
from htools.cli.entry import COMMANDS
from tests.support.commands import ROOT


@pytest.fixture(scope="module")
def share(tmp_path_factory):
    folder = tmp_path_factory.mktemp("share")
    subprocess.run([sys.executable, ROOT / "debian/manuals.py", folder], check=True)
    return folder


def test_the_package_has_the_projects_version():
    assert (ROOT / "debian/changelog").read_text().startswith(f"htools ({__version__}) ")


def test_every_command_and_verb_has_a_manual_page(share):
    pages = {path.stem: path.read_text() for path in (share / "man/man8").iterdir()}
    assert set(pages) > {"htools", "htools-reservation-tick", *(f"htools-{name}" for name in COMMANDS)}
    assert r"\fB\-\-rapi\-ca\fR \fIFILE\fR" in pages["htools-check"]
    assert "(default: 4096)" in pages["htools-hail"]


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("doc", "doctor"),
        ("reservation ti", "tick"),
        ("reservation show --a", "--as"),
        ("check --rapi", "--rapi --rapi-ca"),
        ("check --format n", "nagios"),
        ("check --format = p", "prometheus"),
        ("check -L examples/too", "examples/too-large.json"),
        ("hail --record exa", "examples"),
    ],
)
def test_completion(share, typed, offered):
    script = '. "$0"; COMP_WORDS=(htools "$@"); COMP_CWORD=$#; _htools; echo "${COMPREPLY[*]}"'
    words = ["bash", "-c", script, share / "bash-completion/completions/htools", *typed.split()]
    assert subprocess.run(words, cwd=ROOT, capture_output=True, text=True, check=True).stdout.strip() == offered


def test_no_test_file_is_imported():
    imports = re.compile(r"^\s*(from|import) tests\b.*\btest_", re.MULTILINE)
    assert [path for path in ROOT.glob("tests/**/*.py") if imports.search(path.read_text())] == []
