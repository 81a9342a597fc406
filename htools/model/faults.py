"""From many results, or from a list of faults, to one `Result`."""

from collections.abc import Iterable
from typing import TypeVar

from returns.iterables import Fold
from returns.result import Failure, Result, Success

from htools.model.values import BadInput

Value = TypeVar("Value")


def collected(results: Iterable[Result[Value, BadInput]]) -> Result[tuple[Value, ...], BadInput]:
    """All the values, or the first failure."""
    return Fold.collect(results, Success(()))


def unless(faults: Iterable[str | None], value: Value) -> Result[Value, BadInput]:
    """`value`, or the first fault. The later ones are not looked for, so each may count on those before it."""
    fault = next(filter(None, faults), None)
    return Failure(BadInput(fault)) if fault else Success(value)
