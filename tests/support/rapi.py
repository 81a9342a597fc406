"""A stand-in for RAPI, on a port of the test's own."""

import base64
import json
import ssl
import subprocess
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.support.luxi import INFO, as_master

PASSWORD = "sésame"


@pytest.fixture(autouse=True)
def account(monkeypatch):
    monkeypatch.setenv("HTOOLS_RAPI_USER", "reader")
    monkeypatch.setenv("HTOOLS_RAPI_PASSWORD", PASSWORD)


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    """`ganeti` is self-signed, as a master's is. `authority` has signed `named`, for this host, and `misnamed`."""
    folder = tmp_path_factory.mktemp("pems")
    signed = ["-CA", "authority", "-CAkey", "authority.key"]
    for name, more in {
        "ganeti": [],
        "authority": [],
        "named": [*signed, "-addext", "subjectAltName=IP:127.0.0.1"],
        "misnamed": signed,
    }.items():
        made = f"req -x509 -newkey ed25519 -nodes -subj /CN={name}.example.com -keyout {name}.key -out {name}"
        subprocess.run(["openssl", *made.split(), *more], cwd=folder, check=True, capture_output=True)
    return folder


def send(request, status, body=b"", **headers):
    request.send_response(status)
    for name, value in ({"Content-Length": len(body)} | headers).items():
        request.send_header(name, value)
    request.end_headers()
    request.wfile.write(body)


def as_rapi(request, info=INFO):
    if request.headers["Authorization"] != f"Basic {base64.b64encode(f'reader:{PASSWORD}'.encode()).decode()}":
        return send(request, 401)
    url = urlsplit(request.path)
    if url.path == "/2/info":
        return send(request, 200, json.dumps(info).encode())
    asked = [url.path.removeprefix("/2/query/"), parse_qs(url.query)["fields"][0].split(","), None]
    return send(request, 200, json.dumps(as_master({"method": "Query", "args": asked})["result"]).encode())


@contextmanager
def rapi(pem, answer=as_rapi):
    handler = type("Handler", (BaseHTTPRequestHandler,), {"do_GET": answer, "log_message": lambda *_: None})
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem, f"{pem}.key")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
