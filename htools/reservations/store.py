"""The reservations on disk: one SQLite file, in which every change is one transaction.

The book is one value and is stored as one, under a checksum, because SQLite notices corruption of its own structure but
not of what is kept in it. The file only ever appears complete, so even an empty file counts as corrupt.

Every change adds a revision with a random id. A copy is older than another if its last revision is among the other's. A
count alone would not do: two masters that each made a change would have the same.

The book is one JSON document, the same as `export` writes. The fields of `Reservation` and `Event` are the format, so
any change to them needs a new `VERSION`.
"""

import fcntl
import os
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct
from pyrsistent import pmap
from returns.functions import raise_exception
from returns.result import Failure, Result, Success

from htools.model.values import BadInput, unless
from htools.reservations.accounting import Change, Event
from htools.reservations.book import Book, book_of, listed
from htools.reservations.records import Reservation
from htools.shell.files import write_whole
from htools.shell.text import as_text

Value = TypeVar("Value")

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


def _licenses(_: type, counts: Any) -> object:
    return pmap(msgspec.convert(counts, dict[str, int], strict=False))


def encode(value: object) -> bytes:
    """Encode as JSON. Equal values give equal bytes."""
    return msgspec.json.encode(value, enc_hook=dict, order="deterministic")


def decode(data: bytes | str, kind: type[Value]) -> Result[Value, BadInput]:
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
    return Result.do(
        saved
        for text in as_text(data)
        for head in (decode(text, _Head) if text.strip() else Failure(BadInput("the input is empty")))
        for _ in unless([_export_fault(head)], head)
        for saved in decode(text, Saved)
    )


def _export_fault(head: _Head) -> str | None:
    if head.version is None or head.nodegroups is not None:
        return "it is not what `htools reservation export` writes"
    return None if head.version in READABLE_VERSIONS else other_version(head.version)


APPLICATION_ID = int.from_bytes(b"htrv")
LOCK_WAIT_SECONDS = 60

# A new file starts as version 1, and takes the same migration as an old one.
_SCHEMA = f"""
    PRAGMA application_id = {APPLICATION_ID};
    PRAGMA user_version = 1;
    CREATE TABLE book (document BLOB NOT NULL, checksum INTEGER NOT NULL);
    CREATE TABLE events (number INTEGER PRIMARY KEY, document BLOB NOT NULL, checksum INTEGER NOT NULL);
"""
FIRST_REVISION = "SELECT 0, printf('%08x', checksum), 0 FROM book"
_MIGRATION = (
    "CREATE TABLE revisions (number INTEGER PRIMARY KEY, id TEXT NOT NULL, time INTEGER NOT NULL)",
    f"INSERT INTO revisions {FIRST_REVISION}",
    f"PRAGMA user_version = {VERSION}",
)
_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class UnusableError(Exception):
    """Ends a transaction early. It leaves this module as a `BadInput`."""


class DamagedError(UnusableError):
    pass


def backup_of(path: Path) -> Path:
    return Path(f"{path}.backup")


def exists(path: Path) -> bool:
    """Whether the file may exist. One that is out of reach must not pass for "no reservations", so it counts."""
    try:
        path.lstat()
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return True


def absence(path: Path | str | None) -> str | None:
    """Say that a path which was given names no file, if so."""
    return None if path is None or exists(Path(path)) else f"there is no reservation database at {path}"


def read_book(path: Path) -> Result[Book, BadInput]:
    """Read the reservations. With no file there are none."""
    return explained(path, lambda: read(path, _book_in) if exists(path) else Book())


def read_events(path: Path) -> Result[list[Event], BadInput]:
    return explained(path, lambda: read(path, _events_in) if exists(path) else [])


def read_snapshot(path: Path) -> Result[tuple[Book, bytes], BadInput]:
    """Read the book, and the whole file as it is between two changes."""
    return unless([absence(path)], path).bind(lambda _: explained(path, lambda: read(path, whole)))


def _save(database: sqlite3.Connection, path: Path, change: Change) -> None:
    before = snapshot(database)
    migrate(database)
    database.execute("INSERT INTO revisions (id, time) VALUES (?, ?)", (os.urandom(8).hex(), int(time.time())))
    database.execute("UPDATE book SET document = ?, checksum = ?", _with_checksum(encode_book(change.book)))
    events = [_with_checksum(encode(event)) for event in change.events]
    database.executemany("INSERT INTO events (document, checksum) VALUES (?, ?)", events)
    commit(database, path, before)


def transact(path: Path, decide: Callable[[Book], tuple[Change | None, Value]]) -> Result[Value, BadInput]:
    """Hand the book to a pure function while no one else can change it, and keep the change that it returns, if any.

    Without a change no file is touched, or made.
    """

    def alters(book: Book, change: Change) -> bool:
        return change.book is not book and (bool(change.events) or encode_book(change.book) != encode_book(book))

    def write() -> Value:
        if not exists(path):
            change, answer = decide(Book())
            if change is None or not alters(Book(), change):
                return answer
            install(path, _empty_database())
        with transaction(path, "BEGIN IMMEDIATE") as database:
            book = _book_in(database)
            change, answer = decide(book)
            if change is not None and alters(book, change):
                _save(database, path, change)
            return answer

    return explained(path, write)


def recover(path: Path, contents: bytes, mode: int | None) -> Result[Path | None, BadInput]:
    """Put a snapshot where the database is missing or damaged, and say where the damaged one went."""

    def work() -> Path | None:
        aside = None
        with _folder_lock(path):
            if exists(path) and isinstance(attempt(lambda: read(path, whole)).swap().value_or(None), DamagedError):
                names = (Path(f"{path}.damaged.{number}") for number in count(1))
                aside = path.rename(next(name for name in names if not exists(name)))
        install(path, contents, mode)
        return aside

    return explained(path, work)


def attempt(work: Callable[[], Value]) -> Result[Value, UnusableError]:
    """Run database work, and turn its exceptions into a failure."""
    try:
        return Success(work())
    except OSError as error:
        return Failure(UnusableError(error.strerror or str(error)))
    except sqlite3.Error as error:
        damaged = getattr(error, "sqlite_errorcode", None) in _DAMAGE_CODES
        return Failure((DamagedError if damaged else UnusableError)(str(error)))
    except UnicodeError:
        return Failure(DamagedError("its table definitions are not text"))
    except UnusableError as error:
        return Failure(error)


class DamagedDatabase(BadInput, frozen=True):
    """The file itself is at fault, and is not merely out of reach."""

    # The message without the advice to restore.
    cause: str


def _explanation(path: Path, error: UnusableError) -> BadInput:
    if not isinstance(error, DamagedError):
        return BadInput(f"cannot use the reservation database {path}: {error}")
    remedy = f"; `htools reservation restore` brings back the state before the last change from {backup_of(path)}"
    cause = f"the reservation database {path} is damaged: {error}"
    return DamagedDatabase(cause + remedy * exists(backup_of(path)), cause)


def explained(path: Path, work: Callable[[], Value]) -> Result[Value, BadInput]:
    """Run database work, and turn its exceptions into an error message."""
    return attempt(work).alt(lambda error: _explanation(path, error))


def _check_format(database: sqlite3.Connection) -> None:
    if database.execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
        raise DamagedError("it is empty, or another program's")
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version not in READABLE_VERSIONS:
        raise UnusableError(other_version(version))


@contextmanager
def transaction(path: Path, begin: str) -> Iterator[sqlite3.Connection]:
    # Readers open for writing too, where they may: only so can they roll back what a killed writer left.
    address = f"{path.absolute().as_uri()}?mode=rw"
    with closing(sqlite3.connect(address, uri=True, timeout=LOCK_WAIT_SECONDS, isolation_level=None)) as database:
        database.execute(begin)
        _check_format(database)
        yield database


def _with_checksum(document: bytes) -> tuple[bytes, int]:
    return document, zlib.crc32(document)


def _verified(row: tuple[object, object], kind: type[Value]) -> Value:
    document, checksum = row
    if not isinstance(document, bytes) or zlib.crc32(document) != checksum:
        raise DamagedError("its contents do not match their checksum")
    return decode(document, kind).alt(lambda fault: raise_exception(DamagedError(fault.message))).unwrap()


def _book_in(database: sqlite3.Connection) -> Book:
    rows = database.execute("SELECT document, checksum FROM book").fetchall()
    if len(rows) != 1:
        raise DamagedError("its reservations are missing")
    saved = _verified(rows[0], Saved)
    return book_of(saved.reservations, saved.counter, saved.maintenance)


def _events_in(database: sqlite3.Connection) -> list[Event]:
    return [_verified(row, Event) for row in database.execute("SELECT document, checksum FROM events ORDER BY number")]


def whole(database: sqlite3.Connection) -> tuple[Book, bytes]:
    """Read the book, and a snapshot of the file."""
    return _book_in(database), snapshot(database)


def read(path: Path, part: Callable[[sqlite3.Connection], Value]) -> Value:
    with transaction(path, "BEGIN") as database:
        return part(database)


@contextmanager
def _folder_lock(path: Path) -> Iterator[None]:
    """Lock the directory, to put a file in place: no lock on the file itself can guard that."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
        os.fsync(folder)
    finally:
        os.close(folder)


def install(path: Path, contents: bytes, mode: int | None = None) -> None:
    """Put a database in place, whole, unless another writer got there first."""
    with _folder_lock(path):
        if not exists(path):
            # SQLite would play the journal of a former file back into this one.
            Path(f"{path}-journal").unlink(missing_ok=True)
            write_whole(path, contents, mode, locked=True)


def _empty_database() -> bytes:
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
        database.executescript(_SCHEMA)
        database.execute("INSERT INTO book VALUES (?, ?)", _with_checksum(encode_book(Book())))
        migrate(database)
        return database.serialize()


def migrate(database: sqlite3.Connection) -> None:
    """Bring a version 1 database up to the present version."""
    if database.execute("PRAGMA user_version").fetchone() != (VERSION,):
        for statement in _MIGRATION:
            database.execute(statement)


def snapshot(database: sqlite3.Connection) -> bytes:
    """Serialize the database, after checking its structure."""
    (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != "ok":
        raise DamagedError(" ".join(verdict.splitlines()))
    return database.serialize()


def commit(database: sqlite3.Connection, path: Path, before: bytes) -> None:
    """Replace the backup and commit: so late, that a file that cannot be written does not lose its backup."""
    write_whole(backup_of(path), before, mode_of(path), locked=True)
    database.execute("COMMIT")


def mode_of(path: Path) -> int:
    return path.stat().st_mode & 0o777


class Revision(NamedTuple):
    number: int
    id: str


History = tuple[Revision, ...]


def _history_in(database: sqlite3.Connection) -> History:
    """Read the revisions. A version 1 file has the one revision that its migration will give it."""
    old = database.execute("PRAGMA user_version").fetchone() == (1,)
    rows = database.execute(FIRST_REVISION if old else "SELECT number, id FROM revisions ORDER BY number")
    history = tuple(Revision(number, name) for number, name, *_ in rows)
    if not history:
        raise DamagedError("its revisions are missing")
    return history


def _checked_history(database: sqlite3.Connection) -> History:
    whole(database)
    return _history_in(database)


def read_history(path: Path) -> Result[History, BadInput]:
    """Check the file and read its revisions, so that a corrupt one cannot pass for current. With no file, none."""
    return explained(path, lambda: read(path, _checked_history) if exists(path) else ())


@contextmanager
def _opened(contents: bytes) -> Iterator[sqlite3.Connection]:
    """Open a snapshot in memory, migrated and fully checked, since it may have been truncated on its way."""
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as source:

        def load() -> None:
            source.deserialize(contents or b"empty")
            _check_format(source)
            _checked_history(source), _events_in(source)
            migrate(source)

        if fault := attempt(load).swap().value_or(None):
            raise UnusableError(f"the copy that came cannot be used: {fault}")
        yield source


def _overwrite(database: sqlite3.Connection, path: Path, source: sqlite3.Connection, before: bytes) -> None:
    """Copy `source` row by row in one transaction, so that readers and other writers need no lock but SQLite's."""
    migrate(database)
    for table, columns in (("book", "?, ?"), ("events", "?, ?, ?"), ("revisions", "?, ?, ?")):
        database.execute(f"DELETE FROM {table}")
        database.executemany(f"INSERT INTO {table} VALUES ({columns})", source.execute(f"SELECT * FROM {table}"))
    commit(database, path, before)


def adopt(path: Path, contents: bytes, mode: int | None, force: bool = False) -> Result[Revision, BadInput]:
    """Take in a snapshot if it has every change that the file has, and give the file's last revision afterwards.

    `force` takes it regardless, and keeps a file that would lose changes or is damaged under another name.
    """

    def work() -> Revision:
        with _opened(contents) as source:
            offered = _history_in(source)
            if force:
                recover(path, contents, mode)
            install(path, contents, mode)
            with transaction(path, "BEGIN IMMEDIATE") as database:
                last = _checked_history(database)[-1]
                if last == offered[-1] or not (force or last in offered):
                    return last
                before = snapshot(database)
                if last not in offered:
                    write_whole(Path(f"{path}.superseded.{last.id}"), before, mode, locked=True)
                _overwrite(database, path, source, before)
                return offered[-1]

    return explained(path, work)
