"""The reservations on disk: one SQLite file, in which every change is one transaction.

The book is one value and is stored as one, under a checksum, because SQLite notices damage to its own structure
but not to what is kept in it. The file only ever appears complete, so even an empty file counts as damaged.
Every change adds a revision with a random id, by which an older copy is told from one that has gone its own way.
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
from typing import TypeVar

from returns.functions import raise_exception
from returns.result import Failure, Result, Success

from htools.formats.reservations.saved import (
    READABLE_VERSIONS,
    VERSION,
    Saved,
    decode,
    encode,
    encode_book,
    other_version,
)
from htools.model.values import BadInput
from htools.reservations.accounting import Change, Event
from htools.reservations.book import Book

Value = TypeVar("Value")

APPLICATION_ID = int.from_bytes(b"htrv")
LOCK_WAIT_SECONDS = 60

# A new file starts as version 1, and takes the same migration as an old one.
_SCHEMA = f"""
    PRAGMA application_id = {APPLICATION_ID};
    PRAGMA user_version = 1;
    CREATE TABLE book (document BLOB NOT NULL, checksum INTEGER NOT NULL);
    CREATE TABLE events (number INTEGER PRIMARY KEY, document BLOB NOT NULL, checksum INTEGER NOT NULL);
"""
_MIGRATION = (
    "CREATE TABLE revisions (number INTEGER PRIMARY KEY, id TEXT NOT NULL, time INTEGER NOT NULL)",
    "INSERT INTO revisions SELECT 0, printf('%08x', checksum), 0 FROM book",
    f"PRAGMA user_version = {VERSION}",
)
_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class _UnusableError(Exception):
    """Ends a transaction early. It leaves this module as a `BadInput`."""


class _DamagedError(_UnusableError):
    pass


def backup_of(path: Path) -> Path:
    return Path(f"{path}.backup")


def exists(path: Path) -> bool:
    """False only if the file is surely absent: one that is out of reach must not pass for "no reservations"."""
    try:
        path.lstat()
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return True


def _attempt(work: Callable[[], Value]) -> Result[Value, _UnusableError]:
    try:
        return Success(work())
    except OSError as error:
        return Failure(_UnusableError(error.strerror or str(error)))
    except sqlite3.Error as error:
        damaged = getattr(error, "sqlite_errorcode", None) in _DAMAGE_CODES
        return Failure((_DamagedError if damaged else _UnusableError)(str(error)))
    except UnicodeError:
        return Failure(_DamagedError("its table definitions are not text"))
    except _UnusableError as error:
        return Failure(error)


def _explanation(path: Path, error: _UnusableError) -> BadInput:
    if not isinstance(error, _DamagedError):
        return BadInput(f"cannot use the reservation database {path}: {error}")
    remedy = f"; `htools reservation restore` brings back the state before the last change from {backup_of(path)}"
    return BadInput(f"the reservation database {path} is damaged: {error}{remedy if exists(backup_of(path)) else ''}")


def _explained(path: Path, work: Callable[[], Value]) -> Result[Value, BadInput]:
    return _attempt(work).alt(lambda error: _explanation(path, error))


@contextmanager
def _transaction(path: Path, begin: str) -> Iterator[sqlite3.Connection]:
    # Readers open for writing too, where they may: only so can they roll back what a killed writer left.
    address = f"{path.absolute().as_uri()}?mode=rw"
    with closing(sqlite3.connect(address, uri=True, timeout=LOCK_WAIT_SECONDS, isolation_level=None)) as database:
        database.execute(begin)
        if database.execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
            raise _DamagedError("it is empty, or another program's")
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version not in READABLE_VERSIONS:
            raise _UnusableError(other_version(version))
        yield database


def _sealed(document: bytes) -> tuple[bytes, int]:
    return document, zlib.crc32(document)


def _unsealed(row: tuple[object, object], kind: type[Value]) -> Value:
    document, checksum = row
    if not isinstance(document, bytes) or zlib.crc32(document) != checksum:
        raise _DamagedError("its contents do not match their checksum")
    return decode(document, kind).alt(lambda fault: raise_exception(_DamagedError(fault.message))).unwrap()


def _book_in(database: sqlite3.Connection) -> Book:
    rows = database.execute("SELECT document, checksum FROM book").fetchall()
    if len(rows) != 1:
        raise _DamagedError("its reservations are missing")
    return _unsealed(rows[0], Saved).book()


def _events_in(database: sqlite3.Connection) -> list[Event]:
    return [_unsealed(row, Event) for row in database.execute("SELECT document, checksum FROM events ORDER BY number")]


def _whole(database: sqlite3.Connection) -> tuple[Book, bytes]:
    return _book_in(database), _snapshot(database)


def _read(path: Path, part: Callable[[sqlite3.Connection], Value]) -> Value:
    with _transaction(path, "BEGIN") as database:
        return part(database)


def read_book(path: Path) -> Result[Book, BadInput]:
    """With no file there are no reservations."""
    return _explained(path, lambda: _read(path, _book_in) if exists(path) else Book())


def read_events(path: Path) -> Result[list[Event], BadInput]:
    return _explained(path, lambda: _read(path, _events_in) if exists(path) else [])


def read_snapshot(path: Path) -> Result[tuple[Book, bytes], BadInput]:
    """The book, and the whole file as it is between two changes."""
    absent = BadInput(f"there is no reservation database at {path}")
    return _explained(path, lambda: _read(path, _whole)) if exists(path) else Failure(absent)


def _replace(path: Path, contents: bytes, mode: int) -> None:
    """All at once. The caller holds a lock, so the draft needs no name of its own."""
    draft = Path(f"{path}.new")
    draft.unlink(missing_ok=True)
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(contents)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


@contextmanager
def _folder_lock(path: Path) -> Iterator[None]:
    """For putting a file in place, which no lock on the file itself can guard."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
        os.fsync(folder)
    finally:
        os.close(folder)


def _install(path: Path, contents: bytes, mode: int = 0o666) -> None:
    """Put a database in place, whole, unless another writer got there first."""
    with _folder_lock(path):
        if not exists(path):
            # SQLite would play the journal of a former file back into this one.
            Path(f"{path}-journal").unlink(missing_ok=True)
            _replace(path, contents, mode)


def _empty_database() -> bytes:
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
        database.executescript(_SCHEMA)
        database.execute("INSERT INTO book VALUES (?, ?)", _sealed(encode_book(Book())))
        _migrate(database)
        return database.serialize()


def _migrate(database: sqlite3.Connection) -> None:
    if database.execute("PRAGMA user_version").fetchone() != (VERSION,):
        for statement in _MIGRATION:
            database.execute(statement)


def _snapshot(database: sqlite3.Connection) -> bytes:
    (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != "ok":
        raise _DamagedError(" ".join(verdict.splitlines()))
    return database.serialize()


def _commit(database: sqlite3.Connection, path: Path, change: Change) -> None:
    """The backup is replaced late, so that a file that cannot be written does not lose it."""
    before = _snapshot(database)
    _migrate(database)
    database.execute("INSERT INTO revisions (id, time) VALUES (?, ?)", (os.urandom(8).hex(), int(time.time())))
    database.execute("UPDATE book SET document = ?, checksum = ?", _sealed(encode_book(change.book)))
    events = [_sealed(encode(event)) for event in change.events]
    database.executemany("INSERT INTO events (document, checksum) VALUES (?, ?)", events)
    _replace(backup_of(path), before, path.stat().st_mode & 0o777)
    database.execute("COMMIT")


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
            _install(path, _empty_database())
        with _transaction(path, "BEGIN IMMEDIATE") as database:
            book = _book_in(database)
            change, answer = decide(book)
            if change is not None and alters(book, change):
                _commit(database, path, change)
            return answer

    return _explained(path, write)


def recover(path: Path, contents: bytes, mode: int) -> Result[Path | None, BadInput]:
    """Put a snapshot where the database is missing or damaged, and say where the damaged one went."""

    def work() -> Path | None:
        aside = None
        with _folder_lock(path):
            if exists(path) and isinstance(_attempt(lambda: _read(path, _whole)).swap().value_or(None), _DamagedError):
                names = (Path(f"{path}.damaged.{number}") for number in count(1))
                aside = path.rename(next(name for name in names if not exists(name)))
        _install(path, contents, mode)
        return aside

    return _explained(path, work)
