"""What every layer shares: a checked `replace`, the failure for bad input, and helpers for `Result`s."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NoReturn, TypeVar

from msgspec import Struct
from returns.result import Failure, Result, Success

if TYPE_CHECKING:
    # mypy checks the field names given to this `replace`, but not to msgspec's.
    from dataclasses import replace
else:
    from msgspec.structs import replace

__all__ = ["BadInput", "FrozenDict", "NodeDown", "collected", "either", "partition", "replace", "unless", "without_one"]

Item = TypeVar("Item")
Error = TypeVar("Error")
Key = TypeVar("Key")


class BadInput(Struct, frozen=True):
    """Input that cannot be used. `message` is one line that names the place and the cause."""

    message: str


class NodeDown(BadInput, frozen=True):
    """The cluster cannot be read because a node has stopped answering, which is a fault of the cluster itself."""


class FrozenDict(dict[Key, Item]):
    """A dict that cannot be changed. Unlike a `PMap` it keeps its order, and JSON and pandas take it."""

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("a result cannot be changed; dict(...) gives a copy that can")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (dict(self),)


def without_one(items: tuple[Item, ...], item: Item) -> tuple[Item, ...]:
    at = items.index(item)
    return items[:at] + items[at + 1 :]


def partition(results: Sequence[Result[Item, Error]]) -> tuple[list[Item], list[Error]]:
    successes = [result.unwrap() for result in results if isinstance(result, Success)]
    return successes, [result.failure() for result in results if isinstance(result, Failure)]


def either(result: Result[Item, Error]) -> Item | Error:
    return result.unwrap() if isinstance(result, Success) else result.failure()


def collected(results: Iterable[Result[Item, BadInput]]) -> Result[tuple[Item, ...], BadInput]:
    """All the values, or the first failure."""
    values, faults = partition(list(results))
    return Failure(faults[0]) if faults else Success(tuple(values))


def unless(faults: Iterable[str | None], value: Item) -> Result[Item, BadInput]:
    """`value`, or the first fault. The later ones are not looked for, so each may count on those before it."""
    fault = next(filter(None, faults), None)
    return Failure(BadInput(fault)) if fault else Success(value)
