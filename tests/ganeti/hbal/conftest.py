"""hbal in this process, on a cluster that is given as a value."""

import re
from typing import NamedTuple

import pytest

from htools.ganeti.dump import write_dump
from htools.ganeti.hbal import cli as command
from tests.support.commands import run_main


class Done(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def moves(self):
        return re.findall(r"(?m)^ +\d+\. (\S+) .* a=(.*)$", self.out)

    @property
    def commands(self):
        return re.findall(r"gnt-instance (.*)", self.out)


@pytest.fixture
def hbal(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(cluster, *words):
        if cluster is not None:
            (tmp_path / "dump").write_text(write_dump(cluster).unwrap())
        status = run_main(command.main, *["-t", "dump"] * (cluster is not None), *words)
        return Done(status, *capsys.readouterr())

    return run
