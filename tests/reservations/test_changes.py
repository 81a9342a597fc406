import pytest
from pyrsistent import pmap

from htools import reservations
from htools.model.values import replace
from htools.reservations import Book, Job, announce, delete
from htools.reservations.book import listed
from htools.reservations.jobs import visible_to
from tests.support.reservations import MONDAY, NOW, SITE, at, booked, creating, kind, running, site, updating

A = f"Name=a {MONDAY}"


def nodes_of(outcome, name="a"):
    return " ".join(outcome.unwrap().book.reservations[name].nodes)


def test_every_public_name_loads():
    assert [getattr(reservations, name).__name__ for name in reservations.__all__] == reservations.__all__
    assert not hasattr(reservations, "put")


@pytest.mark.parametrize(
    ("words", "error"),
    [
        ("StartTime=now-61 Duration=60 Users=ann Nodes=n1", "invalid_time"),
        ("StartTime=now-60 Duration=60 Users=ann Nodes=n1", "ok"),
        ("StartTime=now Duration=0 Users=ann Nodes=n1", "invalid_time"),
        ("StartTime=now Duration=61 Users=ann Nodes=n1 Flags=HOURLY", "invalid_time"),
        ("StartTime=2999-12-31 Duration=UNLIMITED Users=ann Nodes=n1", "invalid_time"),
        (f"{MONDAY} Nodes=n1 Flags=DAILY,WEEKLY", "not_supported"),
        (f"{MONDAY} Nodes=n9 PartitionName=x", "invalid_partition"),
        ("StartTime=now Duration=60 Nodes=n9", "invalid_account"),
        (f"{MONDAY} Nodes=n9 Licenses=matlab:11", "invalid_licenses"),
        (f"{MONDAY} Licenses=ansys", "invalid_licenses"),
        (f"{MONDAY} Licenses=matlab", "ok"),
        (f"{MONDAY} Nodes=n9", "invalid_node"),
        (MONDAY, "invalid_node"),
        (f"{MONDAY} NodeCnt=0", "invalid_node"),
        (f"{MONDAY} Nodes=n1 Flags=REPLACE_DOWN", "invalid_node"),
        (f"{MONDAY} NodeCnt=5", "nodes_busy"),
        (f"{MONDAY} NodeCnt=1 Features=gpu", "invalid_feature"),
    ],
)
def test_the_first_failing_check_decides_the_error(words, error):
    assert kind(creating(Book(), words)) == error


def test_listed_users_accounts_and_associations_are_enforced():
    strict = site(users=frozenset({"ann", "bob"}), accounts=frozenset({"ml"}), associations=frozenset({("ann", "ml")}))
    owners = ("Users=eve", "Accounts=web", "Users=bob Accounts=ml", "Users=ann Accounts=ml")
    outcomes = [creating(Book(), f"Duration=5 Nodes=n1 {owner}", strict) for owner in owners]
    assert list(map(kind, outcomes)) == ["invalid_user", "invalid_account", "invalid_account", "ok"]
    assert outcomes[-1].unwrap().events[0].associations == (("ann", "ml"),)


def test_a_count_needs_a_partition():
    assert kind(creating(Book(), f"{A} NodeCnt=1", site(default_partition=None))) == "no_default_partition"


def test_names_are_generated_and_ids_wrap_past_those_in_use():
    book = replace(booked(f"{MONDAY} Nodes=n1", f"Name=ann_3 {MONDAY} Nodes=n2"), counter=9998)
    for words in ("Nodes=n3 Accounts=ml", "Nodes=n4"):
        book = creating(book, f"{MONDAY} {words}").unwrap().book
    assert [each.name for each in listed(book)] == ["ann_1", "ann_3", "ml_9999", "ann_4"]
    assert kind(creating(book, f"Name=ann_1 {MONDAY} Nodes=n5")) == "invalid_reservation"


@pytest.mark.parametrize(
    ("first", "second", "error"),
    [("", "", "overlap"), ("MAINT", "", "ok"), ("", "OVERLAP", "ok"), ("", "IGNORE_JOBS", "overlap")],
)
def test_a_flag_on_either_side_excuses_a_collision(first, second, error):
    book = booked(f"{A} Nodes=n1 Flags={first}")
    assert kind(creating(book, f"{MONDAY} Nodes=n[1-2] Flags={second}")) == error


def test_only_ignore_jobs_waives_a_job_that_ends_after_the_start():
    def attempt(end, flags=""):
        return kind(creating(Book(), f"{A} Nodes=n1 Flags={flags}", site(running("j", "n1", end=at(end)))))

    assert attempt("03-03T10:00") == "ok"
    assert attempt("03-03T10:01") == attempt("03-03T10:01", "MAINT") == "nodes_busy"
    assert attempt("03-03T10:01", "IGNORE_JOBS") == "ok"


@pytest.mark.parametrize(
    ("words", "where", "nodes"),
    [
        ("NodeCnt=2 Features=ssd", SITE, "n2 n4"),
        ("NodeCnt=2 Features=intel|ssd&ssd", SITE, "n2 n4"),
        ("NodeCnt=2 PartitionName=accel", SITE, "n5 n6"),
        ("NodeCnt=2", site(down=["n1"]), "n2 n3"),
        ("NodeCnt=2 Flags=MAINT", site(down=["n1"]), "n1 n2"),
        ("NodeCnt=2", site(running("j", "n1", end=at("03-02"))), "n2 n3"),
        ("NodeCnt=3", site(running("j", "n1", end=at("03-02")), running("k", "n2")), "n1 n3 n4"),
        ("NodeCnt=3 Flags=IGNORE_JOBS", site(running("j", "n1", "n2"), running("k", "n3")), "n1 n2 n4"),
        (
            "NodeCnt=3 Flags=IGNORE_JOBS",
            site(running("j", "n1", size=1), running("k", "n2", size=9), jobs_can_move=True),
            "n1 n3 n4",
        ),
    ],
)
def test_picking_by_count(words, where, nodes):
    assert nodes_of(creating(Book(), f"{A} {words}", where)) == nodes


def test_overlap_takes_reserved_nodes_last_and_never_comes_up_short():
    book = booked(f"{MONDAY} NodeCnt=3", f"{A} NodeCnt=2 Flags=OVERLAP")
    assert book.reservations["a"].nodes == ("n1", "n4")
    assert nodes_of(updating(book, "Name=a NodeCnt=4")) == "n1 n2 n3 n4"
    assert kind(updating(book, "Name=a NodeCnt=5")) == "nodes_busy"


def test_shrinking_drops_idle_nodes_first_and_own_jobs_are_no_collision():
    book, busy = booked(f"{A} NodeCnt=4"), site(running("j", "n1", "n2", reservation="a"))
    assert nodes_of(updating(book, "Name=a NodeCnt=3", busy)) == "n1 n2 n4"
    assert nodes_of(updating(book, "Name=a NodeCnt=1", busy)) == "n1"


def test_a_job_that_a_magnetic_reservation_attracts_is_no_collision():
    book, busy = booked(f"{A} Nodes=n1 Flags=MAGNETIC"), site(running("j", "n1", user="ann"))
    assert kind(updating(book, "Name=a Duration=90", busy)) == "ok"
    assert kind(creating(Book(), f"{A} Nodes=n1 Flags=MAGNETIC", busy)) == "nodes_busy"


@pytest.mark.parametrize(
    ("words", "result"),
    [
        ("Users+=bob,ann", ("ann", "bob")),
        ("Users=-ann,+bob", ("bob",)),
        ("Users=bob", ("bob",)),
        ("Users= Accounts=ml", ()),
        ("Users-=bob", "invalid_user"),
        ("Users=bob,+eve", "invalid_user"),
        ("Users-=ann", "invalid_account"),
    ],
)
def test_signed_lists(words, result):
    outcome = updating(booked(f"{A} Nodes=n1"), f"Name=a {words}")
    assert outcome.map(lambda change: change.book.reservations["a"].users).value_or(kind(outcome)) == result


def test_a_new_start_drags_the_end_only_while_a_duration_is_stored():
    book = booked(f"{A} Nodes=n1")
    ends = []
    for words in ("StartTime=2031-03-03T12:00", "EndTime=2031-03-03T15:00", "StartTime=2031-03-03T09:00", "Duration=5"):
        book = updating(book, f"Name=a {words}").unwrap().book
        ends.append(book.reservations["a"].schedule.window.end)
    assert ends == [at("03-03T13:00"), at("03-03T15:00"), at("03-03T15:00"), at("03-03T09:05")]


def test_licences_are_judged_by_their_peak_not_their_sum():
    later = "StartTime=2031-03-03T11:00 Duration=60 Users=ann"
    book = booked(f"{A} Licenses=matlab:6", f"{later} Licenses=matlab:6")
    both = "StartTime=2031-03-03T10:00 Duration=120 Users=ann Licenses=matlab"
    assert [kind(creating(book, f"{both}:{count}")) for count in (4, 5)] == ["ok", "invalid_licenses"]
    assert kind(updating(book, "Name=a Duration=61")) == kind(updating(book, "Name=a Licenses=")) == "invalid_licenses"


def test_skip_drops_the_coming_occurrence_of_a_repeat():
    skipped = updating(booked(f"{A} Nodes=n1 Flags=WEEKLY"), "Name=a Skip").unwrap()
    assert [(event.kind, event.start) for event in skipped.events] == [
        ("removed", at("03-03T10:00")),
        ("added", at("03-10T10:00")),
    ]
    assert kind(creating(skipped.book, f"{MONDAY} Nodes=n1")) == "ok"
    assert kind(updating(booked(f"{A} Nodes=n1"), "Name=a Skip")) == "not_supported"


def test_delete_waits_for_unfinished_jobs():
    book = booked(f"{A} Nodes=n1")
    assert kind(delete(book, site(Job("j", reservation="a")), "a", NOW)) == "reservation_busy"
    assert kind(delete(book, SITE, "b", NOW)) == "invalid_reservation"
    deleted = delete(book, site(Job("j", "finished", reservation="a")), "a", NOW).unwrap()
    assert (listed(deleted.book), [event.kind for event in deleted.events]) == ([], ["removed"])


def test_an_edit_under_way_opens_a_new_accounting_period():
    book, during = booked(f"{A} NodeCnt=1"), at("03-03T10:30")
    (longer,) = updating(book, "Name=a Duration=90", now=during).unwrap().events
    assert (longer.start, longer.end, longer.nodes) == (at("03-03T10:00"), at("03-03T11:30"), None)
    grown = updating(book, "Name=a NodeCnt=2", now=during).unwrap()
    (event,) = grown.events
    assert (event.start, event.previous_start, event.cpus, event.flags) == (during, at("03-03T10:00"), 16, None)
    assert grown.book.reservations["a"].schedule.start == at("03-03T10:00")
    assert [(event.kind, event.start) for event in announce(grown.book, SITE, during)] == [("added", during)]


def test_privacy_shows_what_a_user_can_use():
    book = booked(f"{A} Nodes=n1", "Name=b Duration=5 Accounts=science Nodes=n2")
    where = site(Job("j", user="bob", account="ml"), account_parents=pmap({"ml": "science"}))
    seen = {user: [each.name for each in visible_to(book, where, user)] for user in ("root", "ann", "bob", "eve")}
    assert seen == {"root": ["a", "b"], "ann": ["a"], "bob": ["b"], "eve": []}
