"""--rapi, against a stand-in on a port of the test's own."""

import shutil
import socket

import pytest

import htools
from htools.ganeti.luxi import live_cluster
from htools.ganeti.rapi import endpoint_of, remote_cluster
from tests.support import rapi as stand_in
from tests.support.commands import run
from tests.support.luxi import INFO, master
from tests.support.rapi import PASSWORD, as_rapi, rapi, send

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
account, pems = stand_in.account, stand_in.pems


@pytest.mark.parametrize(("shown", "trusted"), [("ganeti", "ganeti"), ("named", "authority"), ("misnamed", "misnamed")])
def test_rapi_gives_what_luxi_gives(pems, shown, trusted):
    with rapi(pems / shown) as url, master() as path:
        assert htools.load(url, rapi_ca=pems / trusted) == live_cluster(path, 4096).unwrap()


@pytest.mark.parametrize(("shown", "trusted"), [("ganeti", None), ("ganeti", "authority"), ("misnamed", "authority")])
def test_a_server_that_is_not_trusted_is_sent_nothing(pems, shown, trusted):
    heard = []
    with rapi(pems / shown, lambda request: heard.append(request)) as url:
        assert "certificate is not trusted" in remote_cluster(url, trusted and pems / trusted, 0).failure().message
    assert heard == []


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda request: send(request, 401, PASSWORD.encode()), "401; set HTOOLS_RAPI_USER"),
        (lambda request: send(request, 403), "the option `read`"),
        (lambda request: send(request, 502), "is this node the master"),
        (lambda request: send(request, 200, b"{", **{"Content-Length": 99}), "cut short"),
        (lambda request: None, "cut short"),
        (lambda request: send(request, 200, b"<html>"), "not that of a Ganeti master"),
        (lambda request: request.wfile.write(b"SSH-2.0\r\n"), "not HTTP"),
    ],
)
def test_each_failure_is_one_clear_error(pems, answer, cause):
    with rapi(pems / "ganeti", answer) as url:
        message = remote_cluster(url, pems / "ganeti", 0).failure().message
    assert cause in message
    assert PASSWORD not in message


def test_a_redirect_is_not_followed(pems):
    heard = []
    with rapi(pems / "ganeti", lambda request: heard.append(request)) as elsewhere:
        with rapi(pems / "ganeti", lambda request: send(request, 302, Location=f"{elsewhere}/2/info")) as url:
            assert "redirect" in remote_cluster(url, pems / "ganeti", 0).failure().message
        assert heard == []


def test_a_silent_server_times_out_and_a_closed_port_is_not_the_master():
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        url = f"127.0.0.1:{port.getsockname()[1]}"
        assert "only on the master" in remote_cluster(url, None, 0).failure().message
        port.listen()
        assert "no answer within 0.1 s" in remote_cluster(url, None, 0, first_answer_s=0.1).failure().message


def test_addresses():
    assert str(endpoint_of("cluster.example.org").unwrap()) == "https://cluster.example.org:5080"
    assert str(endpoint_of("https://[::1]:443/ganeti/2/").unwrap()) == "https://[::1]:443/ganeti"
    for url in ("https://ann:secret@host", "https://host:secret", "http://secret", "", "https://a..secret", "ftp://a"):
        assert "secret" not in endpoint_of(url).failure().message


def test_a_tagged_cluster_needs_its_reservations_or_a_waiver(pems, tmp_path):
    with rapi(pems / "ganeti", lambda request: as_rapi(request, INFO | {"tags": ["htools:reservations"]})) as url:
        live = ["--rapi", url, "--rapi-ca", pems / "ganeti"]
        stopped = run("htools", "check", *live, "--reservations", tmp_path / "none.db")
        waived = run("htools", "explain", *live, "--no-reservations", "--size", "memory=1g,disk=1g")
        with pytest.raises(htools.InputError, match="no_reservations=True"):
            htools.load(url, rapi_ca=pems / "ganeti")
        assert len(htools.load(url, rapi_ca=pems / "ganeti", no_reservations=True).nodes) == 3
    assert (stopped.returncode, stopped.stdout, "--no-reservations" in stopped.stderr) == (1, "", True)
    assert "Placed on" in waived.stdout
    assert "reservations are left out" in waived.stderr


def test_ganetis_flag_for_rapi_works_in_hspace(pems):
    with rapi(pems / "ganeti") as url:
        done = run("htools", "hspace", "-m", url, "--rapi-ca", pems / "ganeti", "-l1", "--machine-readable")
    assert "HTS_CLUSTER_NODES=3" in done.stdout, done.stderr
