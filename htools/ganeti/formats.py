"""Read bytes as a cluster, whichever format they are in, or as one JSON value."""

import re
from typing import TypeVar

import msgspec
from returns.curry import partial
from returns.result import Failure, Result, Success

from htools.ganeti.iallocator.message import STATIC_KVM_MEMORY_MIB, Message, read_message
from htools.model.values import BadInput
from htools.shell.text import as_text

Value = TypeVar("Value")

# A dump's first line has columns, and does not open as JSON does.
DUMP_OPENING = r"\s*+[^{\[\n|]*+\|"


def read_cluster(data: bytes, static_kvm_memory_mib: int = STATIC_KVM_MEMORY_MIB) -> Result[Message, BadInput]:
    return as_text(data).bind(partial(_read_either, static_kvm_memory_mib))


def _read_either(static_kvm_memory_mib: int, text: str) -> Result[Message, BadInput]:
    if not text or text.isspace():
        return Failure(BadInput("the input is empty"))
    if not re.match(DUMP_OPENING, text):
        return read_message(text, static_kvm_memory_mib)
    from htools.ganeti.dump import read_dump  # for start-up: the master never sends one

    # A dump names no hypervisor: its figures for the hosts' memory stand.
    return read_dump(text).map(partial(Message, request=None))


def read_json(kind: type[Value], data: bytes, heading: str, strict: bool = True) -> Result[Value, BadInput]:
    """Decode JSON as `kind`. `heading` opens the error. Unless `strict`, 4096.0 is an integer."""
    try:
        return Success(msgspec.json.decode(data, type=kind, strict=strict))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        return Failure(BadInput(f"{heading}: {error}"))
