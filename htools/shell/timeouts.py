"""A time limit for work that has none of its own, such as a name lookup, a wait for a lock or a long count."""

from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread
from typing import TypeVar

Value = TypeVar("Value")


def within(timeout_s: float, work: Callable[[], Value]) -> Value:
    """Return or raise what `work` does, or raise `TimeoutError`.

    Late work is abandoned in its thread, which does not keep the process from ending. So it must only read.
    """
    outcome: Future[Value] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    Thread(target=run, daemon=True).start()
    return outcome.result(timeout_s)
