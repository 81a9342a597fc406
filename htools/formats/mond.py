"""The reports of Ganeti's monitoring daemon that bear on a placement."""

from collections.abc import Mapping
from typing import Annotated, Generic, TypeVar

import msgspec
from msgspec import Meta, Struct
from returns.result import Failure, Result, Success

from htools.model.limits import MAX_FIGURE
from htools.model.values import BadInput

Data = TypeVar("Data")
CpuLoad = Annotated[float, Meta(ge=0, le=MAX_FIGURE)]

NODE_CPU_PATH = "/1/report/default/cpu-avg-load"
XEN_CPU_PATH = "/1/report/default/xen-cpu-avg-load"


class Report(Struct, Generic[Data]):
    data: Data


class NodeCpu(Struct):
    cpu_total: CpuLoad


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
