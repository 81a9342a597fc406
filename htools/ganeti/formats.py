"""A file's bytes as a cluster, whichever format they are in."""

import re

from returns.curry import partial
from returns.result import Failure, Result

from htools.ganeti.iallocator.message import STATIC_KVM_MEMORY_MIB, Message, read_message
from htools.model.values import BadInput
from htools.shell.text import as_text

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
