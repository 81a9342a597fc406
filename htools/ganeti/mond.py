"""The reports of Ganeti's monitoring daemon that bear on a placement."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from threading import Thread
from typing import Annotated, Generic, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct
from returns.curry import partial
from returns.pipeline import is_successful
from returns.result import Failure, Result, Success

from htools.ganeti.formats import read_json
from htools.ganeti.loads import monitored_nodes, with_instance_loads, with_node_loads
from htools.model.cluster import MAX_FIGURE, Cluster
from htools.model.names import listing
from htools.model.values import BadInput

Data = TypeVar("Data")
Figures = TypeVar("Figures")
CpuLoad = Annotated[float, Meta(ge=0, le=MAX_FIGURE)]
# What a daemon would have answered, by node and collector.
SavedReports = Mapping[tuple[str, str], bytes]

PORT = 1815
# One wait covers all the nodes, and grows a little with their number.
WAIT_S, WAIT_PER_NODE_S = 3.0, 0.005
MAX_AT_ONCE = 64
MAX_REPORT_BYTES = 1 << 20
NODE_CPU_PATH = "/1/report/default/cpu-avg-load"
XEN_CPU_PATH = "/1/report/default/xen-cpu-avg-load"


class Report(Struct, Generic[Data]):
    data: Data


class NodeCpu(Struct):
    cpu_total: CpuLoad


class SavedReport(Struct):
    name: str
    data: Raw


class SavedNode(Struct):
    node: str
    reports: list[SavedReport]


def read_saved_reports(data: bytes) -> Result[SavedReports, BadInput]:
    """Read the file of `--mond-data`."""
    return read_json(list[SavedNode], data, "not a list of nodes with their reports").map(
        lambda nodes: {
            (node.node, report.name): msgspec.json.encode(report) for node in nodes for report in node.reports
        }
    )


def read_node_cpu(body: bytes) -> Result[float, BadInput]:
    return _data(Report[NodeCpu], body).map(lambda cpu: cpu.cpu_total)


def read_xen_cpu(body: bytes) -> Result[Mapping[str, float], BadInput]:
    """Read the load of each instance."""
    return _data(Report[Mapping[str, CpuLoad]], body)


def _data(kind: type[Report[Data]], body: bytes) -> Result[Data, BadInput]:
    return read_json(kind, body, "unreadable report").map(lambda report: report.data)


def with_measured_loads(cluster: Cluster, xen: bool, saved: SavedReports | None = None) -> Result[Cluster, BadInput]:
    """Add the measured loads. As in Ganeti it is all or none: a node without a figure would look idle."""
    nodes = monitored_nodes(cluster)
    if not xen:
        return _reports(nodes, NODE_CPU_PATH, read_node_cpu, saved).map(partial(with_node_loads, cluster))
    reports = _reports(nodes, XEN_CPU_PATH, read_xen_cpu, saved)
    loads = reports.map(lambda by_node: {name: load for report in by_node.values() for name, load in report.items()})
    return loads.bind(partial(with_instance_loads, cluster))


def _reports(
    nodes: Sequence[str], path: str, read: Callable[[bytes], Result[Figures, BadInput]], saved: SavedReports | None
) -> Result[dict[str, Figures], BadInput]:
    bodies = _fetch_all(nodes, path) if saved is None else {node: _saved(saved, node, path) for node in nodes}
    reports = {node: body.bind(read) for node, body in bodies.items()}
    faults = [f"{node} ({report.failure().message})" for node, report in reports.items() if not is_successful(report)]
    if faults:
        return Failure(BadInput(f"no report from the monitoring daemon on {listing(faults)}"))
    return Success({node: report.unwrap() for node, report in reports.items()})


def _saved(saved: SavedReports, node: str, path: str) -> Result[bytes, BadInput]:
    body = saved.get((node, path.rpartition("/")[2]))
    return Failure(BadInput("not in the file")) if body is None else Success(body)


def _fetch_all(nodes: Sequence[str], path: str) -> dict[str, Result[bytes, BadInput]]:
    wait_s = WAIT_S + WAIT_PER_NODE_S * len(nodes)
    deadline = time.monotonic() + wait_s
    bodies: dict[str, Result[bytes, BadInput]] = dict.fromkeys(nodes, Failure(BadInput("timed out")))

    def work(waiting: Iterator[str]) -> None:
        for node in waiting:
            bodies[node] = _fetch(node, path, wait_s)

    # A name lookup has no time-out. Unlike a pool's threads, these do not keep the process from ending.
    waiting = iter(nodes)
    workers = [Thread(target=work, args=(waiting,), daemon=True) for _ in nodes[:MAX_AT_ONCE]]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(deadline - time.monotonic())
    return dict(bodies)


def _fetch(node: str, path: str, wait_s: float) -> Result[bytes, BadInput]:
    try:
        with closing(HTTPConnection(node, PORT, timeout=wait_s)) as daemon:
            daemon.request("GET", path)
            response = daemon.getresponse()
            if response.status != HTTPStatus.OK:
                return Failure(BadInput(f"HTTP status {response.status}"))
            return Success(response.read(MAX_REPORT_BYTES))
    except OSError as error:
        return Failure(BadInput(error.strerror or str(error)))
    except (HTTPException, UnicodeError) as error:
        return Failure(BadInput(type(error).__name__))
