"""A master that is silent or slow ends in an answer, not in a wait."""

import socket
import time
from contextlib import contextmanager, suppress
from threading import Thread

import pytest

from htools.ganeti import mond
from htools.ganeti.rapi import remote_cluster
from tests.support.clusters import cluster, node
from tests.support.commands import run
from tests.support.luxi import master


@contextmanager
def trickling():
    """A server whose header never ends. Its thread ends when the client hangs up."""

    def trickle():
        with suppress(OSError), listener.accept()[0] as client:
            client.sendall(b"HTTP/1.1 200 OK\r\nServer: ")
            for _ in range(3000):
                client.sendall(b"x")
                time.sleep(0.02)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (server := Thread(target=trickle, daemon=True)).start()
        yield listener.getsockname()[1], server


def test_a_slow_header_from_rapi_times_out_and_the_connection_is_closed():
    with trickling() as (port, server):
        fault = remote_cluster(f"http://127.0.0.1:{port}", None, 0, first_answer_s=0.5).failure()
        server.join(20)
        assert ("no answer within 0.5 s" in fault.message, server.is_alive()) == (True, False)


def test_a_slow_header_from_mond_times_out(monkeypatch):
    with trickling() as (port, _):
        monkeypatch.setattr(mond, "PORT", port)
        monkeypatch.setattr(mond, "WAIT_S", 0.3)
        assert "timed out" in mond.with_measured_loads(cluster([node("127.0.0.1")], []), False).failure().message


@pytest.mark.parametrize(
    ("form", "status", "shown"),
    [
        ("nagios", 3, "UNKNOWN - the check timed out after 1 s"),
        ("prometheus", 1, "htools_check_success 0.0"),
        ("text", 1, "Error: the check timed out after 1 s"),
    ],
)
def test_a_check_that_runs_out_of_time_has_failed(form, status, shown):
    with master(None) as path:
        done = run("htools", "check", f"-L{path}", f"--format={form}", "--timeout=1")
    assert (done.returncode, shown in done.stdout + done.stderr) == (status, True)
