"""A file's bytes as text, and the faults in it as words."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from returns.pipeline import is_successful
from returns.result import Failure, Result, Success

from htools.model.names import offer
from htools.model.values import BadInput

Value = TypeVar("Value")


class UnreadableError(Exception):
    """Ends a reader's work at the first fault. The reader makes a `Failure` of it."""


def as_text(data: bytes) -> Result[str, BadInput]:
    try:
        return Success(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        return Failure(BadInput(f"the input is not UTF-8 text (byte {error.start}); save it as UTF-8"))


def with_choices(fault: str, choices: Mapping[str, Iterable[str]]) -> str:
    """msgspec names a value that is wrong, but not those that are right. `choices` has them, by key."""
    wrong = re.fullmatch(r"Invalid (?:enum )?value '(.*)' - at `.*?([\w-]+)(?:\[\d+\])?`", fault)
    return f"{fault}; {offer('choices', wrong[1], choices[wrong[2]])}" if wrong and wrong[2] in choices else fault


def or_unreadable(outcome: Result[Value, BadInput]) -> Value:
    if not is_successful(outcome):
        raise UnreadableError(outcome.failure().message)
    return outcome.unwrap()


def readable(read: Callable[[], Value]) -> Result[Value, BadInput]:
    """Run a reader, and make a `Failure` of its `UnreadableError`."""
    try:
        return Success(read())
    except UnreadableError as error:
        return Failure(BadInput(str(error)))
