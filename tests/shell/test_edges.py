"""How a command ends when its surroundings fail it: quietly or with one line, never with a traceback."""

import os
import signal
import subprocess

import pytest

from tests.support.commands import BIN, ROOT

HAIL = f"{BIN / 'hail'} examples/allocate.json"


def in_shell(line):
    return subprocess.run(["sh", "-c", line], cwd=ROOT, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"{HAIL} >/dev/full", "No space left"),
        (f"{HAIL} >&-", "output is closed"),
        (f"{BIN / 'hail'} <&-", "cannot read"),
        (f"{BIN / 'hail'} examples", "Is a directory"),
        (f"ulimit -v 400000; {BIN / 'hail'} /dev/zero", "out of memory"),
    ],
)
def test_one_line_and_status_1(line, cause):
    done = in_shell(line)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    assert cause in done.stderr


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge").open("wb") as sparse:
        sparse.truncate(2**31)
    assert "limit of 512 MiB" in in_shell(f"ulimit -v 400000; {BIN / 'hail'} {tmp_path / 'huge'}").stderr


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(HAIL.split(), cwd=ROOT, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_ctrl_c_ends_quietly(tmp_path):
    os.mkfifo(tmp_path / "request")

    def heed_interrupts():
        # A shell starts its background jobs with the signal ignored.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    # The signal may come between the opening of the file and the `with` that would close it.
    env = os.environ | {"PYTHONWARNINGS": "error,ignore::ResourceWarning"}
    waiting = subprocess.Popen(
        [BIN / "hail", tmp_path / "request"], stderr=subprocess.PIPE, preexec_fn=heed_interrupts, env=env
    )
    # This returns once hail has opened its end, and so is past its start-up.
    with (tmp_path / "request").open("w"):
        waiting.send_signal(signal.SIGINT)
    assert (waiting.communicate(timeout=60)[1], waiting.returncode) == (b"", 130)
