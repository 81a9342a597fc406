"""Reading the live cluster from the master's LUXI socket, and asking it anything else."""

import socket
import time
from collections.abc import Sequence
from typing import TypeVar

from returns.result import Failure, Result, Success

from htools.ganeti.queries import END_OF_MESSAGE, QUESTIONS, question, read_replies, result_of
from htools.model.cluster import Cluster
from htools.model.values import BadInput, replace

Value = TypeVar("Value")

# The master answers the first question from memory. For the others it waits for its nodes, so we do too.
FIRST_ANSWER_S = 10.0
LATER_ANSWER_S = 180.0
MAX_ANSWER_MIB = 512
HINTS = {
    FileNotFoundError: "; -L works on the master, while Ganeti runs",
    ConnectionRefusedError: "; is ganeti-luxid running?",
    PermissionError: "; run this as root",
}


def live_cluster(
    path: str, static_kvm_memory_mib: int, first_answer_s: float = FIRST_ANSWER_S
) -> Result[Cluster, BadInput]:
    def read(replies: Sequence[bytes]) -> Result[Cluster, BadInput]:
        cluster = read_replies(replies, static_kvm_memory_mib)
        return cluster.alt(lambda fault: replace(fault, message=f"{path}: {fault.message}"))

    return ask(path, QUESTIONS, first_answer_s).bind(read)


def ask(path: str, questions: Sequence[bytes], first_answer_s: float = FIRST_ANSWER_S) -> Result[list[bytes], BadInput]:
    try:
        return Success(_conversation(path, questions, first_answer_s))
    except OSError as error:
        cause = f"{error.strerror or error}{HINTS.get(type(error), '')}"
        return Failure(BadInput(f"cannot read the cluster from {path}: {cause}"))


def _conversation(path: str, questions: Sequence[bytes], first_answer_s: float) -> list[bytes]:
    first, *others = questions
    with socket.socket(socket.AF_UNIX) as master:
        master.settimeout(first_answer_s)
        master.connect(path)
        return [_ask(master, first, first_answer_s), *(_ask(master, other, LATER_ANSWER_S) for other in others)]


def _ask(master: socket.socket, question: bytes, timeout_s: float) -> bytes:
    try:
        master.sendall(question)
        return _answer(master, time.monotonic() + timeout_s)
    except TimeoutError:
        raise TimeoutError(f"no answer within {timeout_s:g} s") from None


def _answer(master: socket.socket, deadline: float) -> bytes:
    received = bytearray()
    while not received.endswith(END_OF_MESSAGE):
        if (left_s := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        if len(received) > MAX_ANSWER_MIB << 20:
            raise ConnectionError(f"its answer is larger than the limit of {MAX_ANSWER_MIB} MiB")
        master.settimeout(left_s)
        if not (chunk := master.recv(1 << 20)):
            raise ConnectionError("it hung up before it had answered")
        received += chunk
    return bytes(received.removesuffix(END_OF_MESSAGE))


def call(
    path: str, kind: type[Value], method: str, *args: object, timeout_s: float = LATER_ANSWER_S
) -> Result[Value, BadInput]:
    """Make one LUXI call, and decode its result as `kind`."""
    return ask(path, [question(method, *args)], timeout_s).bind(lambda replies: result_of(kind, replies[0]))
