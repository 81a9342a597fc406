"""A file's bytes as a cluster, whichever format they are in."""

import re

from returns.curry import partial
from returns.result import Failure, Result, Success

from htools.formats.iallocator.message import STATIC_KVM_MEMORY_MIB, Message, read_message
from htools.model.values import BadInput

# A dump's first line has columns, and does not open as JSON does.
DUMP_OPENING = r"\s*+[^{\[\n|]*+\|"


def as_text(data: bytes) -> Result[str, BadInput]:
    try:
        return Success(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        return Failure(BadInput(f"the input is not UTF-8 text (byte {error.start}); save it as UTF-8"))


def read_cluster(data: bytes, static_kvm_memory_mib: int = STATIC_KVM_MEMORY_MIB) -> Result[Message, BadInput]:
    return as_text(data).bind(partial(_read_either, static_kvm_memory_mib))


def _read_either(static_kvm_memory_mib: int, text: str) -> Result[Message, BadInput]:
    if not text or text.isspace():
        return Failure(BadInput("the input is empty"))
    if not re.match(DUMP_OPENING, text):
        return read_message(text, static_kvm_memory_mib)
    from htools.formats.dump.reader import read_dump  # the master never sends one, so its requests do not pay for this

    # A dump names no hypervisor: its figures for the hosts' memory stand.
    return read_dump(text).map(partial(Message, request=None))
