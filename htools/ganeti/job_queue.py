"""Submitting opcodes, until the reservations' command uses `LuxiBackend.tag_cluster`."""

from collections.abc import Sequence

from returns.result import Result

from htools.ganeti.luxi import call
from htools.model.values import BadInput


def submit(path: str, opcodes: Sequence[dict[str, object]]) -> Result[int, BadInput]:
    return call(path, int, "SubmitJob", opcodes)
