from itertools import islice

import pytest
from pyrsistent import pmap

from htools.reservations import Job, Partition, tick
from htools.reservations.schedule import windows_after
from htools.reservations.wording import time_text
from tests.support.reservations import MONDAY, NOW, SITE, at, booked, running, site

A = f"Name=a {MONDAY}"


def notices(done):
    return [(notice.kind, notice.names, notice.urgent) for notice in done.notices]


@pytest.mark.parametrize(
    ("start", "repeat", "starts"),
    [
        ("03-29T02:30", "DAILY", ["03-29T02:30:00+01:00", "03-30T03:30:00+02:00", "03-31T02:30:00+02:00"]),
        ("03-30T02:30", "DAILY", ["03-30T03:30:00+02:00", "03-31T02:30:00+02:00", "04-01T02:30:00+02:00"]),
        ("10-25T02:30", "DAILY", ["10-25T02:30:00+02:00", "10-26T02:30:00+02:00", "10-27T02:30:00+01:00"]),
        ("10-26T01:30", "HOURLY", ["10-26T01:30:00+02:00", "10-26T02:30:00+02:00", "10-26T02:30:00+01:00"]),
        ("03-27T09:00", "WEEKDAY", ["03-27T09:00:00+01:00", "03-28T09:00:00+01:00", "03-31T09:00:00+02:00"]),
        ("03-29T09:00", "WEEKEND", ["03-29T09:00:00+01:00", "03-30T09:00:00+02:00", "04-05T09:00:00+02:00"]),
    ],
)
def test_repeats_keep_their_time_and_length_across_daylight_saving(start, repeat, starts):
    berlin = site(zone="Europe/Berlin")
    book = booked(f"Name=a StartTime=2031-{start} Duration=45 Users=ann Nodes=n1 Flags={repeat}", where=berlin)
    windows = list(islice(windows_after(book.reservations["a"].schedule, NOW), 3))
    assert [time_text(window.start, berlin.zone)[5:] for window in windows] == starts
    assert {window.end - window.start for window in windows} == {45 * 60}


def test_one_pass_catches_up_fully_and_a_second_does_nothing():
    change = tick(booked(f"{A} Nodes=n1 Flags=WEEKLY"), SITE, at("05-06")).change
    assert [(event.kind, event.start) for event in change.events] == [("added", at("05-12T10:00"))]
    again = tick(change.book, SITE, at("05-06")).change
    assert (again.book, again.events) == (change.book, ())


def test_an_ended_one_off_is_purged_silently_once_its_jobs_are_gone():
    book = booked(f"{A} Nodes=n1")
    kept = tick(book, site(running("j", "n1", reservation="a"), Job("k", reservation="a")), at("03-04"))
    assert (kept.purged, notices(kept)) == ((), [("overrun", ("j", "k"), False)])
    assert [(count.pending, count.running) for _, count in kept.job_counts] == [(1, 1)]
    purged = tick(book, SITE, at("03-03T11:00"))
    assert (purged.purged, purged.change.events) == (("a",), ())


def test_purge_comp_counts_from_the_start_or_the_last_job():
    book = booked(f"{A} Nodes=n1 Flags=PURGE_COMP=10")
    assert [tick(book, SITE, at(time)).purged for time in ("03-03T10:09", "03-03T10:10")] == [(), ("a",)]
    book = tick(book, site(running("j", "n1", reservation="a")), at("03-03T10:20")).change.book
    book = tick(book, SITE, at("03-03T10:30")).change.book
    assert [tick(book, SITE, at(time)).purged for time in ("03-03T10:39", "03-03T10:40")] == [(), ("a",)]


@pytest.mark.parametrize(
    ("words", "where", "nodes"),
    [
        ("NodeCnt=2", site(down=["n1"]), ("n2", "n3")),
        ("NodeCnt=2 Features=ssd|intel", site(down=["n1", "n3"]), ("n2", "n4")),
        ("NodeCnt=2 Flags=REPLACE_DOWN", site(running("j", "n3", end=at("03-02")), down=["n1"]), ("n2", "n4")),
        ("NodeCnt=2 Flags=STATIC_ALLOC", site(down=["n1"]), ("n1", "n2")),
        ("Nodes=n[1-2]", site(down=["n1"]), ("n1", "n2")),
    ],
)
def test_failed_nodes_are_replaced_unless_named_or_static(words, where, nodes):
    assert tick(booked(f"{A} {words}"), where, NOW).change.book.reservations["a"].nodes == nodes


def test_replacement_is_all_or_none_and_warns_more_loudly_near_the_start():
    book, where = booked(f"{A} NodeCnt=3"), site(down=["n1", "n2"])
    early, late = tick(book, where, at("03-03T09:49")), tick(book, where, at("03-03T09:50"))
    assert late.change.book.reservations == book.reservations
    assert notices(early) + notices(late) == [("unreplaced_nodes", ("n1", "n2"), urgent) for urgent in (False, True)]


def test_the_maintenance_mark_lasts_until_the_last_reservation_ends():
    longer = "StartTime=2031-03-03T10:00 Duration=120 Users=ann"
    book, reports = booked(f"{A} Nodes=n[1-2] Flags=MAINT", f"{longer} Nodes=n1 Flags=MAINT"), []
    for time in ("03-03T10:00", "03-03T11:00", "03-03T12:00"):
        change = tick(book, site(down=["n1"]), at(time)).change
        book = change.book
        reports.append((sorted(book.maintenance), [(event.kind, event.flags) for event in change.events]))
    assert reports == [(["n1", "n2"], [("node_down", ("MAINT",))]), (["n1"], []), ([], [("node_down", ())])]


def test_part_nodes_follows_its_partition_but_takes_no_reserved_node():
    book = booked(f"{A} Nodes=ALL PartitionName=accel", f"{MONDAY} Nodes=n3")
    done = tick(book, site(partitions=pmap({"accel": Partition(("n3", "n4", "n5"))})), NOW)
    assert done.change.book.reservations["a"].nodes == ("n4", "n5")
    assert notices(done) == [("unfollowed_nodes", ("n3",), False)]


def test_what_has_vanished_is_reported_and_the_reservation_kept():
    book = booked(f"{A} Nodes=n[5-6]")
    done = tick(book, site(hosts=SITE.hosts[:5], users=frozenset({"bob"})), NOW)
    assert done.change.book.reservations == book.reservations
    assert notices(done) == [("vanished_nodes", ("n6",), False), ("vanished_users", ("ann",), False)]
