"""The reservations on disk: one SQLite file, in which every change is one transaction.

The book is one value and is stored as one, under a checksum, because SQLite notices damage to its own structure
but not to what is kept in it. The file only ever appears complete, so even an empty file counts as damaged.
"""

import os
import sqlite3
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import TypeVar

from returns.result import Failure, Result

from htools.model.values import BadInput
from htools.reservations.accounting import Change, Event
from htools.reservations.book import Book
from htools.reservations.store import database as db
from htools.reservations.store.database import backup_of, exists
from htools.reservations.store.saved import encode, encode_book

__all__ = ["backup_of", "exists", "read_book", "read_events", "read_snapshot", "recover", "transact"]

Value = TypeVar("Value")


def read_book(path: Path) -> Result[Book, BadInput]:
    """With no file there are no reservations."""
    return db.explained(path, lambda: db.read(path, db.book_in) if exists(path) else Book())


def read_events(path: Path) -> Result[list[Event], BadInput]:
    return db.explained(path, lambda: db.read(path, db.events_in) if exists(path) else [])


def read_snapshot(path: Path) -> Result[tuple[Book, bytes], BadInput]:
    """The book, and the whole file as it is between two changes."""
    absent = BadInput(f"there is no reservation database at {path}")
    return db.explained(path, lambda: db.read(path, db.whole)) if exists(path) else Failure(absent)


def _commit(database: sqlite3.Connection, path: Path, change: Change) -> None:
    before = db.snapshot(database)
    db.migrate(database)
    database.execute("INSERT INTO revisions (id, time) VALUES (?, ?)", (os.urandom(8).hex(), int(time.time())))
    database.execute("UPDATE book SET document = ?, checksum = ?", db.sealed(encode_book(change.book)))
    events = [db.sealed(encode(event)) for event in change.events]
    database.executemany("INSERT INTO events (document, checksum) VALUES (?, ?)", events)
    db.commit(database, path, before)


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
            db.install(path, db.empty_database())
        with db.transaction(path, "BEGIN IMMEDIATE") as database:
            book = db.book_in(database)
            change, answer = decide(book)
            if change is not None and alters(book, change):
                _commit(database, path, change)
            return answer

    return db.explained(path, write)


def recover(path: Path, contents: bytes, mode: int) -> Result[Path | None, BadInput]:
    """Put a snapshot where the database is missing or damaged, and say where the damaged one went."""

    def work() -> Path | None:
        aside = None
        with db.folder_lock(path):
            if exists(path) and isinstance(
                db.attempt(lambda: db.read(path, db.whole)).swap().value_or(None), db.DamagedError
            ):
                names = (Path(f"{path}.damaged.{number}") for number in count(1))
                aside = path.rename(next(name for name in names if not exists(name)))
        db.install(path, contents, mode)
        return aside

    return db.explained(path, work)
