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
from htools.shell.text import as_text

Record = TypeVar("Record")

VERSION = 2
# Version 2 only adds fields that have defaults, so one decoder reads both.
READABLE_VERSIONS = (1, VERSION)


class _Head(Struct, frozen=True):
    version: int | None = None
    # A cluster's file is easily given in an export's place, and has a version too.
    nodegroups: object = None


class Saved(Struct, frozen=True, forbid_unknown_fields=True):
    version: int
    counter: int
    reservations: tuple[Reservation, ...]
    maintenance: frozenset[str] = frozenset()

    def book(self) -> Book:
        return book_of(self.reservations, self.counter, self.maintenance)


def _licenses(_: type, counts: Any) -> object:
    return pmap(msgspec.convert(counts, dict[str, int], strict=False))


def encode(value: object) -> bytes:
    """Encode as JSON. Equal values give equal bytes."""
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
    return f"it has format version {version}, from {origin}; this one reads versions 1 to {VERSION}"


def parse_export(data: bytes) -> Result[Saved, BadInput]:
    """Parse what `htools reservation export` wrote."""
    return as_text(data).bind(_exported)


def _exported(text: str) -> Result[Saved, BadInput]:
    def contents(head: _Head) -> Result[Saved, BadInput]:
        if head.version is None or head.nodegroups is not None:
            return Failure(BadInput("it is not what `htools reservation export` writes"))
        return (
            decode(text, Saved) if head.version in READABLE_VERSIONS else Failure(BadInput(other_version(head.version)))
        )

    return decode(text, _Head).bind(contents) if text.strip() else Failure(BadInput("the input is empty"))
