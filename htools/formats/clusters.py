"""A file's bytes as a cluster, whichever format they are in."""

from returns.curry import partial
from returns.result import Failure, Result, Success

from htools.formats.iallocator.message import STATIC_KVM_MEMORY_MIB, Message, read_message
from htools.model.values import BadInput


def as_text(data: bytes) -> Result[str, BadInput]:
    try:
        return Success(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        return Failure(BadInput(f"the input is not UTF-8 text (byte {error.start}); save it as UTF-8"))


def read_cluster(data: bytes, static_kvm_memory_mib: int = STATIC_KVM_MEMORY_MIB) -> Result[Message, BadInput]:
    return as_text(data).bind(partial(read_message, static_kvm_memory_mib=static_kvm_memory_mib))
