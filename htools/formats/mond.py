"""The reports of Ganeti's monitoring daemon that bear on a placement."""

from collections.abc import Mapping
from typing import Annotated, Generic, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct
from returns.result import Failure, Result, Success

from htools.model.limits import MAX_FIGURE
from htools.model.values import BadInput

Data = TypeVar("Data")
CpuLoad = Annotated[float, Meta(ge=0, le=MAX_FIGURE)]
# What a daemon would have answered, by node and collector.
SavedReports = Mapping[tuple[str, str], bytes]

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
    """The file of `--mond-data`."""
    try:
        nodes = msgspec.json.decode(data, type=list[SavedNode])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        return Failure(BadInput(f"not a list of nodes with their reports: {error}"))
    return Success({(each.node, report.name): msgspec.json.encode(report) for each in nodes for report in each.reports})


def read_node_cpu(body: bytes) -> Result[float, BadInput]:
    return _data(Report[NodeCpu], body).map(lambda cpu: cpu.cpu_total)


def read_xen_cpu(body: bytes) -> Result[Mapping[str, float], BadInput]:
    """By instance."""
    return _data(Report[Mapping[str, CpuLoad]], body)


def _data(kind: type[Report[Data]], body: bytes) -> Result[Data, BadInput]:
    try:
        return Success(msgspec.json.decode(body, type=kind).data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        return Failure(BadInput(f"unreadable report: {error}"))
