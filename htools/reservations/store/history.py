"""Which of two copies of the database is the newer, and taking one in.

Every change adds a revision with a random id. A copy is older than another if its last revision is among the other's.
A count alone would not do: two masters that each made a change would have the same.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from returns.result import Result

from htools.model.values import BadInput
from htools.reservations.store import database as db
from htools.reservations.store import recover


class Revision(NamedTuple):
    number: int
    id: str


History = tuple[Revision, ...]


def _history_in(database: sqlite3.Connection) -> History:
    """A version 1 file has the one revision that its migration will give it."""
    old = database.execute("PRAGMA user_version").fetchone() == (1,)
    rows = database.execute(db.FIRST_REVISION if old else "SELECT number, id FROM revisions ORDER BY number")
    history = tuple(Revision(number, name) for number, name, *_ in rows)
    if not history:
        raise db.DamagedError("its revisions are missing")
    return history


def _checked_history(database: sqlite3.Connection) -> History:
    db.whole(database)
    return _history_in(database)


def read_history(path: Path) -> Result[History, BadInput]:
    """Empty if there is no file. A damaged file must not pass for current."""
    return db.explained(path, lambda: db.read(path, _checked_history) if db.exists(path) else ())


@contextmanager
def _opened(contents: bytes) -> Iterator[sqlite3.Connection]:
    """A snapshot in the present format, checked whole, since it may have been cut short on its way."""
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as source:

        def load() -> None:
            source.deserialize(contents or b"empty")
            db.check_format(source)
            _checked_history(source), db.events_in(source)
            db.migrate(source)

        if fault := db.attempt(load).swap().value_or(None):
            raise db.UnusableError(f"the copy that came cannot be used: {fault}")
        yield source


def _overwrite(database: sqlite3.Connection, path: Path, source: sqlite3.Connection, before: bytes) -> None:
    """Row by row in one transaction, so that readers and other writers need no lock but SQLite's."""
    db.migrate(database)
    for table, columns in (("book", "?, ?"), ("events", "?, ?, ?"), ("revisions", "?, ?, ?")):
        database.execute(f"DELETE FROM {table}")
        database.executemany(f"INSERT INTO {table} VALUES ({columns})", source.execute(f"SELECT * FROM {table}"))
    db.commit(database, path, before)


def adopt(path: Path, contents: bytes, mode: int, force: bool = False) -> Result[Revision, BadInput]:
    """Take in a snapshot if it has every change that the file has, and give the file's last revision afterwards.

    `force` takes it regardless, and keeps a file that would lose changes or is damaged under another name.
    """

    def work() -> Revision:
        with _opened(contents) as source:
            offered = _history_in(source)
            if force:
                recover(path, contents, mode)
            db.install(path, contents, mode)
            with db.transaction(path, "BEGIN IMMEDIATE") as database:
                last = _checked_history(database)[-1]
                if last == offered[-1] or not (force or last in offered):
                    return last
                before = db.snapshot(database)
                if last not in offered:
                    db.write_whole(Path(f"{path}.superseded.{last.id}"), before, mode)
                _overwrite(database, path, source, before)
                return offered[-1]

    return db.explained(path, work)
