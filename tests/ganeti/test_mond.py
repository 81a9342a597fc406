"""--mond, against stand-in daemons. The nodes are named by loopback addresses."""

import json
import os
import socket
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count
from threading import Thread

import pytest

from htools.ganeti.mond import PORT
from tests.support.clusters import cluster, node, vm
from tests.support.commands import run
from tests.support.ganeti import needs_ganeti, theirs
from tests.support.messages import allocate, message

HOST_NUMBERS = count(1)
NODE_CPU, XEN_CPU = "/1/report/default/cpu-avg-load", "/1/report/default/xen-cpu-avg-load"


@pytest.fixture
def hosts():
    """The port is fixed, so each test has addresses of its own."""
    return [f"127.{1 + os.getpid() // 256 % 250}.{os.getpid() % 256}.{next(HOST_NUMBERS)}" for _ in range(3)]


@contextmanager
def daemons(data_by_host, path):
    class Daemon(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path == path else 404)
            self.end_headers()
            about = {"name": "", "version": "B", "format_version": 1, "timestamp": 0, "category": None, "kind": 0}
            self.wfile.write(json.dumps(about | {"data": data_by_host[self.server.server_address[0]]}).encode())

        def log_message(self, *_):
            pass

    class Server(HTTPServer):
        def server_bind(self):
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            self.socket.bind(self.server_address)

    with ExitStack() as stack:
        for host in data_by_host:
            server = stack.enter_context(Server((host, PORT), Daemon))
            Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
        yield


def cpu(*totals):
    return [{"cpu_number": 1, "cpus": [total], "cpu_total": total} for total in totals]


def request_on(hosts):
    guests = [vm(f"vm{at}", template="rbd", vcpus=2, on=[host]) for at, host in enumerate(hosts)]
    return json.dumps(
        message(cluster([node(host, host_cpus=1) for host in hosts], guests), allocate(vm("new", template="rbd")))
    )


def chosen(hosts, *flags):
    done = run("hail", *flags, "-", stdin=request_on(hosts))
    return hosts.index(json.loads(done.stdout)["result"][0]), done.stderr


def test_the_idlest_node_is_chosen(hosts):
    with daemons(dict(zip(hosts, cpu(0.1, 3, 6), strict=True)), NODE_CPU):
        assert chosen(hosts, "--mond") == (0, "")
        assert chosen(hosts, "--mond=no") == chosen(hosts, "--mond", "--ignore-dynu") == (2, "")


def test_xen_gives_each_instances_load(hosts):
    with daemons(dict(zip(hosts, [{"vm0": 2}, {"vm1": 0.5}, {"vm2": 2}], strict=True)), XEN_CPU):
        assert chosen(hosts, "--mond", "--mond-xen") == (1, "")
    with daemons(dict(zip(hosts, [{"vm0": 2}, {"vm1": 0.5}, {}], strict=True)), XEN_CPU):
        choice, warning = chosen(hosts, "--mond", "--mond-xen")
    assert (choice, f"{hosts[2]} reports no load for vm2" in warning) == (2, True)


def test_nodes_that_are_silent_or_talk_nonsense_only_warn(hosts):
    with daemons({hosts[0]: "nonsense"}, NODE_CPU), socket.create_server((hosts[1], PORT)):
        choice, warning = chosen(hosts, "--mond")
    assert choice == 2
    for host, cause in zip(hosts, ("unreadable report", "timed out", "Connection refused"), strict=True):
        assert f"{host} ({cause}" in warning


@needs_ganeti
def test_the_score_is_ganetis(hosts, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with daemons(dict(zip(hosts, cpu(4, 0.7, 2.2), strict=True)), NODE_CPU):
        ours, ganetis = (each("hail", "--mond", "-", stdin=request_on(hosts)) for each in (run, theirs))
    assert json.loads(ours.stdout) == json.loads(ganetis.stdout)
    assert json.loads(ours.stdout)["result"] == [hosts[1]]
