"""A change that is asked for, and the shape of the steps that carry it out."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Literal, TypeAlias, TypeVar

from msgspec import Struct
from returns.result import Result, Success

from htools.reservations.book import Book
from htools.reservations.records import Features, Licenses, Refusal, Reservation
from htools.reservations.schedule import MINUTE, Moment
from htools.reservations.site import Site


class Request(Struct, frozen=True, kw_only=True):
    """What to create or change. None leaves a field as it is, and an empty value clears it.

    An item of `flags`, `users`, `accounts`, `groups` or `nodes` may begin with `+` or `-`.
    """

    name: str | None = None
    start: Moment | None = None
    end: int | None = None
    duration_minutes: int | None = None
    flags: tuple[str, ...] = ()
    purge_minutes: int | None = None  # goes with the flag PURGE_COMP
    partition: str | None = None
    users: tuple[str, ...] | None = None
    accounts: tuple[str, ...] | None = None
    licenses: Licenses | None = None
    features: Features | None = None
    nodes: tuple[str, ...] | Literal["ALL"] | None = None
    node_count: int | None = None
    skip: bool = False
    groups: tuple[str, ...] | None = None
    comment: str | None = None
    added_minutes: int = 0  # moves the end, later or earlier
    zone: str | None = None  # goes with `start`, in place of the site's
    # It describes a reservation as `show` did: it may have begun, and `flags` say how its nodes were chosen.
    restated: bool = False

    @property
    def seconds(self) -> int | None:
        return None if self.duration_minutes is None else self.duration_minutes * MINUTE

    def start_or(self, instant: int) -> int:
        return self.start.instant if self.start else instant


class Edit(Struct, frozen=True):
    """A request, with all that it is judged against."""

    book: Book
    site: Site
    request: Request
    now: int


Edited: TypeAlias = Result[Reservation, Refusal]
Step: TypeAlias = Callable[[Edit, Reservation], Edited]
Value = TypeVar("Value")

OUT_OF_RANGE = Refusal("invalid_time", "times must lie in the years 1970 to 2999")


def through(steps: Iterable[Callable[[Value], Result[Value, Refusal]]], value: Value) -> Result[Value, Refusal]:
    """Apply the steps in order. The first step to fail decides the error."""
    start: Result[Value, Refusal] = Success(value)
    return reduce(lambda outcome, step: outcome.bind(step), steps, start)


def split_sign(item: str) -> tuple[str, str]:
    """Split a leading `+` or `-` from a name."""
    return (item[0], item[1:]) if item.startswith(("+", "-")) else ("", item)
