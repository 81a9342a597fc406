"""What every frozen record shares: a checked `replace`, and the failure for input that makes no sense."""

from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct

if TYPE_CHECKING:
    # mypy checks the field names given to this `replace`, but not to msgspec's.
    from dataclasses import replace
else:
    from msgspec.structs import replace

__all__ = ["BadInput", "replace", "without_one"]

Item = TypeVar("Item")


class BadInput(Struct, frozen=True):
    """Input that cannot be used. `message` is one line that names the place and the cause."""

    message: str


def without_one(items: tuple[Item, ...], item: Item) -> tuple[Item, ...]:
    at = items.index(item)
    return items[:at] + items[at + 1 :]
