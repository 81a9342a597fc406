"""The one exception of the public API: input that cannot be used."""

from typing import TypeVar

from returns.pipeline import is_successful
from returns.result import Result

from htools.model.names import printable
from htools.model.values import BadInput

Value = TypeVar("Value")


class InputError(ValueError):
    """A question that cannot be answered as it was put. The message names the cause."""


def or_raise(outcome: Result[Value, BadInput]) -> Value:
    if not is_successful(outcome):
        raise InputError(printable(outcome.failure().message))
    return outcome.unwrap()
