"""The saved form of a book: one JSON document, the same in the database as for `export` and `import`.

The fields of `Reservation` and `Event` are the format, so any change to them needs a new `VERSION`.
"""

from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from pyrsistent import pmap
from returns.result import Failure, Result, Success

from htools.model.values import BadInput
from htools.reservations.book import Book, book_of, listed
from htools.reservations.records import Reservation

Record = TypeVar("Record")

VERSION = 1


class _Versioned(Struct, frozen=True):
    version: int


class Saved(_Versioned, frozen=True, forbid_unknown_fields=True):
    counter: int
    reservations: tuple[Reservation, ...]
    maintenance: frozenset[str] = frozenset()

    def book(self) -> Book:
        return book_of(self.reservations, self.counter, self.maintenance)


def _licenses(_: type, counts: Any) -> object:
    return pmap(msgspec.convert(counts, dict[str, int], strict=False))


def encode(value: object) -> bytes:
    """Equal values give equal bytes."""
    return msgspec.json.encode(value, enc_hook=dict, order="deterministic")


def decode(data: bytes | str, kind: type[Record]) -> Result[Record, BadInput]:
    try:
        return Success(msgspec.json.decode(data, type=kind, dec_hook=_licenses, strict=False))
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        return Failure(BadInput(str(error)))


def encode_book(book: Book) -> bytes:
    return encode(Saved(VERSION, book.counter, tuple(listed(book)), book.maintenance))


def other_version(version: int) -> str:
    origin = "a newer htools" if version > VERSION else "no known htools"
    return f"it has format version {version}, from {origin}; this one reads version {VERSION}"


def parse_export(data: bytes) -> Result[Saved, BadInput]:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeError:
        return Failure(BadInput("it is not UTF-8 text"))

    def contents(head: _Versioned) -> Result[Saved, BadInput]:
        return decode(text, Saved) if head.version == VERSION else Failure(BadInput(other_version(head.version)))

    return decode(text, _Versioned).bind(contents)
