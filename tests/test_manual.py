"""The manual's examples, run as they are printed."""

import doctest
import os
import re
import shutil
import subprocess

import pytest

from htools.cli.entry import COMMANDS
from tests.support.commands import BIN, ROOT, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, language)], ids=lambda page: page.name
    )


@pytest.fixture
def checkout(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    return tmp_path


@pages_with("console")
def test_commands_print_what_the_manual_shows(page, checkout):
    """A page is one shell session: a later command sees the files of an earlier one."""
    environment = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}", "TZ": "UTC"}
    for block in blocks(page, "console"):
        for command, shown in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
            done = subprocess.run(
                command,
                shell=True,
                cwd=checkout,
                env=environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            assert doctest.OutputChecker().check_output(shown, done.stdout, LOOSELY), f"$ {command}\n{done.stdout}"


@pages_with("pycon")
def test_python_sessions_give_what_the_manual_shows(page, checkout, monkeypatch):
    monkeypatch.chdir(checkout)
    session = doctest.DocTestParser().get_doctest("\n".join(blocks(page, "pycon")), {}, page.name, str(page), 0)
    assert doctest.DocTestRunner(optionflags=LOOSELY).run(session).failed == 0


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def is_in_the_source(path, name):
    found = [folder / path for folder in (ROOT / "htools", ROOT) if (folder / path).exists()]
    return bool(found) and (not name or re.search(rf"^(def |class )?{name}\b", found[0].read_text(), re.MULTILINE))


def test_the_architecture_names_only_paths_and_definitions_that_exist():
    page = (ROOT / "docs/architecture.md").read_text()
    named = re.findall(r"`([\w.-]+/[\w./-]*|\w+\.(?:py|toml))(?::(\w+))?`", page)
    assert ("groups.py", "try_mg_alloc") in named
    assert [(path, name) for path, name in named if not is_in_the_source(path, name)] == []
    folders = {f"{module.parent.name}/" for module in ROOT.glob("htools/*/__init__.py")}
    assert folders <= {path for path, _ in named}


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_is_listed_and_has_an_example(command):
    assert f"\n  {command} " in run("htools", "--help").stdout
    assert re.search(rf"example:\n.*{command}", run("htools", command, "--help").stdout)
