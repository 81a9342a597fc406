"""An address with an account, given where none belongs, is not repeated."""

from pathlib import Path

import pytest

import htools
from htools.shell.visible import hide_url_account
from tests.support.commands import run

URL = "https://reader:s3c/r3t@x@127.0.0.1:1"


@pytest.mark.parametrize(
    "words",
    [
        [URL],
        ["check", URL, "--format=nagios"],
        ["check", "reader:s3cr3t@127.0.0.1:1"],
        ["check", "examples/datacenter.data", URL],
        ["check", "examples/datacenter.data", f"--reservations={URL}"],
        ["repair", f"-L{URL}"],
        ["explain", URL, URL],
        ["hbal", "-t", URL],
        ["reservation", "show", "--cluster", URL],
    ],
)
def test_no_command_repeats_it(words):
    done = run("htools", *words)
    assert ("***@127.0.0.1" in done.stdout + done.stderr, "s3c" in done.stdout + done.stderr) == (True, False)


@pytest.mark.parametrize("address", [Path(URL), "reader:s3cr3t@127.0.0.1", URL.replace("https", "ftp"), URL])
@pytest.mark.parametrize("read", [htools.load, htools.from_records])
def test_the_library_does_not_repeat_it(read, address):
    with pytest.raises((OSError, htools.InputError)) as raised:
        read(address)
    assert "s3c" not in str(raised.value)


@pytest.mark.parametrize("word", ["owner:ann@example.org", "-mfile://a@b", "Comment=https://a@b", "https://host:5080"])
def test_other_arguments_stay_as_they_are(word):
    assert hide_url_account(word) == word
