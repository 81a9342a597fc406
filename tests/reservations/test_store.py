import random
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest
from returns.pipeline import is_successful

from htools.reservations import Book, store
from htools.reservations.book import listed
from htools.reservations.store import encode_book, parse_export
from tests.support.clusters import cluster, node
from tests.support.commands import run
from tests.support.databases import DAMAGE, FORK, VERSION_1, execute, kill_a_writer, names_in, nth, write
from tests.support.reservation_admin import Admin
from tests.support.reservations import MONDAY, NOW, at, creating


def version_of(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "é ?#%.db"
    for number in range(2):
        write(path, nth(number)).unwrap()
    return path


def test_a_refused_change_touches_nothing_and_makes_no_file(path):
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    for target in (path, path.with_name("new.db")):
        assert write(target, f"{MONDAY} NodeCnt=9").unwrap() is False
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before


def test_the_backup_is_the_state_before_the_last_change_and_as_private(path):
    path.chmod(0o600)
    write(path, nth(2)).unwrap()
    assert names_in(store.backup_of(path)) == ["ann_1", "ann_2"]
    assert store.backup_of(path).stat().st_mode & 0o777 == 0o600


def test_a_write_that_fails_keeps_the_backup(path):
    # A trigger stands in for a read-only file, which would not stop root.
    execute(path, "CREATE TRIGGER locked BEFORE UPDATE ON book BEGIN SELECT RAISE(ABORT, 'read-only'); END")
    assert "read-only" in write(path, nth(2)).failure().message
    assert (names_in(path), names_in(store.backup_of(path))) == (["ann_1", "ann_2"], ["ann_1"])


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_or_newer_file_is_an_error_and_is_never_overwritten(path, damage):
    DAMAGE[damage](path)
    before = path.read_bytes(), store.backup_of(path).read_bytes()
    cause = "a newer htools" if damage == "newer" else "is damaged"
    assert cause in store.read_book(path).failure().message
    assert cause in write(path, nth(2)).failure().message
    assert (path.read_bytes(), store.backup_of(path).read_bytes()) == before


def test_a_changed_byte_anywhere_gives_the_true_book_or_an_error(path):
    sound, book, rng = path.read_bytes(), store.read_book(path).unwrap(), random.Random(0)
    used = [place for place, byte in enumerate(sound) if byte]
    outcomes = set()
    for place in [*range(100), *rng.sample(used, 500)]:
        path.write_bytes(sound[:place] + bytes([sound[place] ^ rng.randrange(1, 256)]) + sound[place + 1 :])
        outcomes.add(store.read_book(path).map(encode_book).value_or("error"))
    assert outcomes == {encode_book(book), "error"}


def test_a_path_that_cannot_be_used_is_not_taken_for_no_reservations(path):
    (link := path.with_name("link")).symlink_to("nowhere")
    assert not any(is_successful(store.read_book(each)) for each in (path.parent, path / "db", link))
    assert "No such file" in write(path.with_name("folder") / "db", nth(0)).failure().message


def test_a_version_1_file_is_read_and_can_be_changed(tmp_path):
    path = shutil.copy(VERSION_1, tmp_path / "old.db")
    team, patch, licences = listed(store.read_book(path).unwrap())
    assert (team.name, team.nodes, team.accounts, team.features) == ("ml", ("n2", "n4"), ("ml",), (("&", "ssd"),))
    assert (patch.schedule.zone, patch.schedule.repeat) == ("Europe/Berlin", "WEEKLY")
    assert patch.schedule.window == (at("03-04T01:00"), at("03-04T05:00"))
    assert (dict(licences.licenses), licences.purge_minutes) == ({"matlab": 4}, 10)
    assert [event.kind for event in store.read_events(path).unwrap()] == ["added", "added", "added", "modified"]
    write(path, nth(0)).unwrap()
    assert names_in(path) == ["ml", "patch", "bob_3", "ann_4"]


def test_the_migration_keeps_the_events_and_a_backup_that_the_old_release_reads(tmp_path):
    path = Path(shutil.copy(VERSION_1, tmp_path / "old.db"))
    before = listed(store.read_book(path).unwrap()), store.read_events(path).unwrap()
    assert path.read_bytes() == VERSION_1.read_bytes()
    write(path, nth(0)).unwrap()
    assert (listed(store.read_book(path).unwrap())[:-1], store.read_events(path).unwrap()[:-1]) == before
    assert (version_of(path), version_of(store.backup_of(path))) == (2, 1)


def test_a_version_1_export_holds_what_its_database_does():
    exported = parse_export(VERSION_1.with_suffix(".json").read_bytes()).unwrap()
    stored = parse_export(encode_book(store.read_book(VERSION_1).unwrap())).unwrap()
    assert exported.version == 1
    assert (exported.counter, exported.reservations) == (stored.counter, stored.reservations)


def test_a_version_2_file_is_read_and_can_be_changed(tmp_path):
    path = Path(shutil.copy(VERSION_1.with_name("version-2.db"), tmp_path))
    *_, lab = listed(store.read_book(path).unwrap())
    assert (lab.users, lab.accounts, lab.groups, lab.comment) == (("-root",), ("-guest",), ("bio",), "Ann's new PSU")
    assert "NO_HOLD_JOBS_AFTER" in lab.flags and store.read_events(path).unwrap()[-1].groups == ("bio",)
    write(path, nth(0)).unwrap()
    assert names_in(path) == ["ml", "patch", "bob_3", "lab", "ann_5"]


def test_twenty_writers_at_once_lose_nothing_and_double_book_nothing(tmp_path):
    """They are let go together, on a database that does not exist yet, and ask for more than there is."""
    path, gate, granted = tmp_path / "db", FORK.Barrier(20), FORK.SimpleQueue()

    def writer(number):
        gate.wait()
        for hour in range(5):
            words = f"Name=w{number}h{hour} StartTime=uts{NOW + 3600 * (hour + 5 * (number % 4))} Duration=60"
            if write(path, f"{words} Users=ann NodeCnt=1").unwrap():
                granted.put(f"w{number}h{hour}")

    writers = [FORK.Process(target=writer, args=(number,)) for number in range(20)]
    for each in writers:
        each.start()
    for each in writers:
        each.join()
    assert [each.exitcode for each in writers] == [0] * 20
    reservations = listed(store.read_book(path).unwrap())
    assert len({(each.nodes, each.schedule.start) for each in reservations}) == len(reservations) == 80
    assert {each.name for each in reservations} == {granted.get() for _ in reservations} and granted.empty()
    assert [event.id for event in store.read_events(path).unwrap()] == list(range(1, 81))


def test_commands_that_race_for_one_node_have_one_winner(tmp_path):
    admin = Admin(tmp_path, cluster([node("n1")]))
    with ThreadPoolExecutor(4) as pool:
        done = list(pool.map(admin.call, [f"create {MONDAY} Nodes=n1"] * 4))
    assert sorted(each.stderr[:14] for each in done) == ["", *["Error: overlap"] * 3]


def test_a_writer_killed_at_any_of_fifty_moments_leaves_the_old_state_or_the_new(tmp_path):
    rng, books = random.Random(0), [Book()]

    def writer(path, finished):
        for number in count():
            write(path, nth(number)).unwrap()
            finished.value = number + 1

    for attempt in range(50):
        path, finished = tmp_path / f"{attempt}.db", FORK.Value("i", 0, lock=False)
        process = FORK.Process(target=writer, args=(path, finished))
        process.start()
        while finished.value < attempt % 3 and process.is_alive():
            time.sleep(0.001)
        time.sleep(rng.uniform(0, 0.02))
        process.kill()
        process.join()
        assert process.exitcode == -9
        while len(books) < finished.value + 2:
            books.append(creating(books[-1], nth(len(books) - 1)).unwrap().book)
        book = store.read_book(path).unwrap()
        assert encode_book(book) in map(encode_book, books[finished.value : finished.value + 2])
        assert len(store.read_events(path).unwrap()) == len(book.reservations)
        assert len(book.reservations) - len(names_in(store.backup_of(path))) in (0, 1)
        assert write(path, nth(len(book.reservations))).unwrap()


def test_a_reader_rolls_back_a_change_that_was_half_written(path):
    kill_a_writer(path)
    assert names_in(path) == ["ann_1", "ann_2"]


def restore(path):
    return run("htools", "reservation", "restore", "--state", path)


@pytest.mark.parametrize("mishap", [lambda _: None, Path.unlink, DAMAGE["empty"]], ids=["none", "removed", "emptied"])
def test_a_leftover_journal_does_not_undo_a_restore(path, mishap):
    kill_a_writer(path)
    mishap(path)
    assert restore(path).returncode == 0
    assert names_in(path) == ["ann_1"] and not Path(f"{path}-journal").exists()


def test_a_leftover_journal_is_not_played_into_a_new_database(path):
    kill_a_writer(path)
    path.unlink()
    write(path, f"Name=fresh {nth(0)}").unwrap()
    assert names_in(path) == ["fresh"]


def test_a_restore_keeps_a_damaged_file_and_spares_a_newer_one(path):
    DAMAGE["one letter"](path)
    damaged = path.read_bytes()
    assert "damaged.1" in restore(path).stderr and Path(f"{path}.damaged.1").read_bytes() == damaged
    DAMAGE["newer"](path)
    assert "a newer htools" in restore(path).stderr and version_of(path) == 3
