"""Reading the live cluster from Ganeti's remote API. Every request is a GET, and no redirect is followed."""

import base64
import os
import socket
import ssl
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import closing, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection, IncompleteRead
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote, urlsplit

import msgspec
from msgspec import Struct
from returns.result import Failure, Result, Success

from htools.backend import MirrorDetail, Snapshot
from htools.ganeti.disks import (
    EFFORTS,
    MAX_JOBS_AT_ONCE,
    PAUSE_S,
    UNFINISHED,
    Effort,
    InstanceInfos,
    active_mirrors,
    storage_warnings,
    unseen_warnings,
    with_infos,
    worth_asking,
)
from htools.ganeti.iallocator.message import STATIC_KVM_MEMORY_MIB
from htools.ganeti.luxi import FIRST_ANSWER_S, LATER_ANSWER_S, MAX_ANSWER_MIB
from htools.ganeti.queries import QUERIED_FIELDS, read_answer, read_results
from htools.model.cluster import Cluster
from htools.model.values import BadInput, replace
from htools.shell.timeouts import within

Value = TypeVar("Value")

DEFAULT_PORT = 5080
USER, PASSWORD = "HTOOLS_RAPI_USER", "HTOOLS_RAPI_PASSWORD"
LOOPBACK = ("localhost", "127.0.0.1", "::1")
INFO = "/2/info"
# Here each mirror takes a job of its own, which an account that only reads cannot archive.
MAX_ROUTINE_MIRRORS = 20
RESOURCES = (INFO, *(f"/2/query/{what}?fields={','.join(fields)}" for what, fields in QUERIED_FIELDS.items()))

NOT_THE_MASTER = "is this node the master, and does its ganeti-luxid run?"
CUT_SHORT = "the reply was cut short"
STATUS_HINTS: dict[int, str] = {
    HTTPStatus.UNAUTHORIZED: f"set {USER} and {PASSWORD} to an account of the master's /var/lib/ganeti/rapi/users",
    HTTPStatus.FORBIDDEN: "the account needs the option `read` in the master's /var/lib/ganeti/rapi/users",
    HTTPStatus.NOT_FOUND: "this is not the address of Ganeti's remote API",
    HTTPStatus.BAD_GATEWAY: NOT_THE_MASTER,
    HTTPStatus.GATEWAY_TIMEOUT: NOT_THE_MASTER,
}


class Endpoint(Struct, frozen=True):
    scheme: str
    host: str
    port: int
    prefix: str

    def __str__(self) -> str:
        return f"{self.scheme}://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}{self.prefix}"


class RapiSource(Struct, frozen=True):
    """Ganeti as a `Source`, over its remote API."""

    url: str
    ca_file: Path | None = None
    static_kvm_memory_mib: int = STATIC_KVM_MEMORY_MIB

    def read(self, mirrors: MirrorDetail = "none", only: Collection[str] | None = None) -> Result[Snapshot, BadInput]:
        def snapshot(cluster: Cluster) -> Snapshot:
            effort = EFFORTS.get(mirrors)
            seen, warnings = (
                with_remote_mirrors(self.url, self.ca_file, cluster, effort, only) if effort else (cluster, [])
            )
            return Snapshot(seen, (*storage_warnings(cluster), *warnings))

        return remote_cluster(self.url, self.ca_file, self.static_kvm_memory_mib).map(snapshot)


def remote_cluster(
    url: str, ca_file: Path | None, static_kvm_memory_mib: int, first_answer_s: float = FIRST_ANSWER_S
) -> Result[Cluster, BadInput]:
    return _ask(url, ca_file, RESOURCES, lambda bodies: read_results(bodies, static_kvm_memory_mib), first_answer_s)


class RemoteJob(Struct):
    status: str
    opresult: list[msgspec.Raw] = []


def with_remote_mirrors(
    url: str, ca_file: Path | None, cluster: Cluster, effort: Effort, only: Collection[str] | None = None
) -> tuple[Cluster, list[str]]:
    """Add the state of the mirrors, or of those of `only`, with a warning if some were left out."""
    active, deadline = active_mirrors(cluster, only), time.monotonic() + effort.timeout_s
    wanted = worth_asking(cluster, active, effort._replace(max_routine=MAX_ROUTINE_MIRRORS))
    unsent, running, infos = [instance.name for instance in wanted], set[int](), InstanceInfos()
    while (unsent or running) and time.monotonic() < deadline:
        while unsent and len(running) < MAX_JOBS_AT_ONCE and time.monotonic() < deadline:
            _resource(url, ca_file, f"/2/instances/{quote(unsent.pop(0), safe='')}/info", int).map(running.add)
        time.sleep(2 * PAUSE_S * bool(running))
        for job_id in sorted(running):
            job = _resource(url, ca_file, f"/2/jobs/{job_id}", RemoteJob).value_or(RemoteJob("error"))
            if job.status not in UNFINISHED:
                running.remove(job_id)
            if job.status == "success" and job.opresult:
                infos |= read_answer(InstanceInfos, bytes(job.opresult[0])).value_or({})
    cause = f"RAPI is asked about all only up to {MAX_ROUTINE_MIRRORS}, and within {effort.timeout_s:g} s; -L sees more"
    return with_infos(cluster, infos, {}), unseen_warnings(active, infos, cause)


def remote_info(url: str, ca_file: Path | None, kind: type[Value]) -> Result[Value, BadInput]:
    """Read those of the cluster's settings that `kind` has fields for."""
    return _resource(url, ca_file, INFO, kind)


def _resource(url: str, ca_file: Path | None, resource: str, kind: type[Value]) -> Result[Value, BadInput]:
    return _ask(url, ca_file, [resource], lambda bodies: read_answer(kind, bodies[0]), FIRST_ANSWER_S)


def _ask(
    url: str,
    ca_file: Path | None,
    resources: Sequence[str],
    read: Callable[[list[bytes]], Result[Value, BadInput]],
    first_answer_s: float,
) -> Result[Value, BadInput]:
    def ask(endpoint: Endpoint) -> Result[Value, BadInput]:
        answer = _results(endpoint, ca_file, resources, first_answer_s).bind(read)
        return answer.alt(
            lambda fault: replace(fault, message=f"cannot read the cluster from {endpoint}: {fault.message}")
        )

    return endpoint_of(url).bind(ask)


def endpoint_of(url: str) -> Result[Endpoint, BadInput]:
    """Parse RAPI's address. No error repeats it, in case there is a password in it."""
    if "@" in url:
        return Failure(BadInput(f"leave the account out of RAPI's address, and set {USER} and {PASSWORD}"))
    malformed = BadInput(f"RAPI's address must be like https://cluster.example.org:{DEFAULT_PORT}")
    try:
        parts = urlsplit(url if "://" in url else f"https://{url}")
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port or DEFAULT_PORT
    except ValueError:
        return Failure(malformed)
    if parts.scheme not in ("http", "https") or not host or parts.query or " " in url or not parts.path.isascii():
        return Failure(malformed)
    if parts.scheme == "http" and host not in LOOPBACK:
        return Failure(BadInput("http:// would send the RAPI account in the clear, so it is only for localhost"))
    return Success(Endpoint(parts.scheme, host, port, parts.path.rstrip("/").removesuffix("/2")))


def _results(
    endpoint: Endpoint, ca_file: Path | None, resources: Sequence[str], first_answer_s: float
) -> Result[list[bytes], BadInput]:
    bodies: list[bytes] = []
    for resource in resources:
        timeout_s = LATER_ANSWER_S if bodies else first_answer_s
        try:
            bodies.append(_fetch(endpoint, ca_file, resource, timeout_s))
        except TimeoutError:
            return Failure(BadInput(f"timed out with no answer within {timeout_s:g} s; {NOT_THE_MASTER}"))
        except (OSError, HTTPException) as error:
            return Failure(BadInput(_cause(error)))
    return Success(bodies)


def _cause(error: OSError | HTTPException) -> str:
    match error:
        case ssl.SSLCertVerificationError():
            remedy = "give --rapi-ca the master's own certificate, or that of the authority that signed it"
            return f"its certificate is not trusted ({error.verify_message.rstrip('.')}); {remedy}"
        case ConnectionRefusedError():
            return "connection refused; RAPI runs only on the master, at the address that RAPI_ARGS gives it there"
        case IncompleteRead() | ConnectionResetError() | ssl.SSLEOFError():
            return CUT_SHORT
        case ssl.SSLError():
            return f"no TLS connection ({error.reason})"
        case OSError():
            return error.strerror or str(error)
    return "the answer is not HTTP"


def _fetch(endpoint: Endpoint, ca_file: Path | None, resource: str, timeout_s: float) -> bytes:
    """GET within one time limit, from the name lookup to the last byte. A socket's own covers only each read."""
    context = _trusting(ca_file) if endpoint.scheme == "https" else None
    connection = (
        HTTPSConnection(endpoint.host, endpoint.port, timeout=timeout_s, context=context)
        if context
        else HTTPConnection(endpoint.host, endpoint.port, timeout=timeout_s)
    )
    deadline = time.monotonic() + timeout_s

    def exchange() -> bytes:
        with closing(connection):
            if isinstance(connection, HTTPSConnection) and context and ca_file:
                _connect_pinned(connection, context, ca_file)
            return _get(connection, endpoint.prefix + resource, deadline)

    try:
        return within(timeout_s, exchange)
    finally:
        # Ends the read of an abandoned exchange.
        if (channel := connection.sock) is not None:
            with suppress(OSError):
                socket.socket.shutdown(channel, socket.SHUT_RDWR)


def _connect_pinned(connection: HTTPSConnection, context: ssl.SSLContext, ca_file: Path) -> None:
    """Ganeti signs its own certificate, for ganeti.example.com. So a certificate that is itself in `ca_file` needs no
    name. Any other must bear the host's."""
    context.check_hostname = False
    connection.connect()
    shown = base64.b64encode(connection.sock.getpeercert(binary_form=True) or b"?")
    if b"-" + shown + b"-" not in b"".join(ca_file.read_bytes().split()):
        connection.close()
        context.check_hostname = True
        connection.connect()


def _trusting(ca_file: Path | None) -> ssl.SSLContext:
    # The default context of Python 3.13 insists on extensions that Ganeti's certificates lack.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if ca_file is None:
        context.load_default_certs()
        return context
    try:
        context.load_verify_locations(ca_file)
    except ssl.SSLError:
        raise OSError(f"{ca_file} holds no certificate in PEM form") from None
    except OSError as error:
        raise OSError(f"cannot read the certificate {ca_file}: {error.strerror}") from None
    return context


def _get(connection: HTTPConnection, resource: str, deadline: float) -> bytes:
    connection.request("GET", resource, headers={"Accept": "application/json", **_account()})
    with connection.getresponse() as response:
        if response.status == HTTPStatus.OK:
            return _body(response, deadline)
    # The server's own words stay out of the error: they could repeat the account.
    if HTTPStatus.MULTIPLE_CHOICES <= response.status < HTTPStatus.BAD_REQUEST:
        raise OSError(f"HTTP status {response.status} is a redirect, which is not followed; give the master's address")
    raise OSError(f"HTTP status {response.status}; {STATUS_HINTS.get(response.status, 'see its rapi-daemon.log')}")


def _account() -> dict[str, str]:
    if not os.environ.get(USER):
        return {}
    account = os.fsencode(f"{os.environ[USER]}:{os.environ.get(PASSWORD, '')}")
    return {"Authorization": f"Basic {base64.b64encode(account).decode()}"}


def _body(response: HTTPResponse, deadline: float) -> bytes:
    received = bytearray()
    while chunk := response.read1(1 << 20):
        received += chunk
        if time.monotonic() > deadline:
            raise TimeoutError
        if len(received) > MAX_ANSWER_MIB << 20:
            raise OSError(f"its answer is larger than the limit of {MAX_ANSWER_MIB} MiB")
    if response.length:
        raise OSError(CUT_SHORT)
    return bytes(received)
