"""Reservation databases for tests: writing them, and corrupting them."""

import multiprocessing
import os
import sqlite3
from contextlib import closing
from pathlib import Path

from returns.pipeline import is_successful

from htools.reservations import store
from htools.reservations.book import listed
from tests.support.reservations import NOW, creating

VERSION_1 = Path(__file__).parents[1] / "reservations" / "version-1.db"


FORK = multiprocessing.get_context("fork")


def write(path, words):
    def decide(book):
        outcome = creating(book, words)
        return outcome.value_or(None), is_successful(outcome)

    return store.transact(path, decide)


def nth(number):
    return f"StartTime=uts{NOW + 3600 * number} Duration=60 Users=ann NodeCnt=2"


def names_in(path):
    return [each.name for each in listed(store.read_book(path).unwrap())]


def execute(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(statement)


DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "text": lambda path: path.write_text("not a database\n" * 100),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:5000]),
    "one letter": lambda path: path.write_bytes(path.read_bytes().replace(b'"n1"', b'"n3"')),
    "no table": lambda path: execute(path, "DROP TABLE book"),
    "no row": lambda path: execute(path, "DELETE FROM book"),
    "newer": lambda path: execute(path, "PRAGMA user_version = 3"),
}


def kill_a_writer(path):
    def die_while_writing():
        database = sqlite3.connect(path)
        database.execute("PRAGMA cache_size = 1")
        database.execute("UPDATE book SET document = zeroblob(1000000)")
        os._exit(0)

    sound = path.read_bytes()
    process = FORK.Process(target=die_while_writing)
    process.start()
    process.join()
    assert path.read_bytes() != sound and Path(f"{path}-journal").exists()
