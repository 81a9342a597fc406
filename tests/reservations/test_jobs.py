import pytest
from pyrsistent import pmap

from htools.reservations import (
    Job,
    Partition,
    attracting,
    can_start,
    earliest_start,
    is_overrunning,
    licenses_fit,
    submit,
    trimmed,
    usable_nodes,
    withheld_licenses,
)
from htools.reservations.earliest import earliest_window
from tests.support.reservations import MONDAY, NOW, SITE, at, booked, kind, request, running, site

A = f"Name=a {MONDAY}"
DURING = at("03-03T10:30")
MEMBER = Job("j", user="ann", reservation="a", limit_minutes=600)


def usable(book, job, time, where=SITE):
    outcome = usable_nodes(book, where, job, at(time))
    return outcome.map(" ".join).value_or(kind(outcome))


@pytest.mark.parametrize(
    ("user", "account", "result"),
    [("ann", "science", "ok"), ("ann", "ml", "ok"), ("ann", "web", "access_denied"), ("bob", "ml", "access_denied")],
)
def test_users_plus_accounts_means_both_and_a_parent_counts(user, account, result):
    where = site(account_parents=pmap({"ml": "science", "web": "web"}))
    book = booked(f"{A} Accounts=science Nodes=n1")
    assert kind(submit(book, where, Job("j", user=user, account=account, reservation="a"))) == result


def test_a_bound_job_gets_its_reservation_during_a_half_open_window():
    book = booked(f"{A} Nodes=n[1-2]")
    times = ("03-03T09:59", "03-03T10:00", "03-03T11:00")
    assert [usable(book, MEMBER, time) for time in times] == ["invalid_time", "n1 n2", "invalid_reservation"]
    assert can_start(book, SITE, MEMBER, NOW).failure().retry_at == at("03-03T10:00")
    assert usable(book, Job("j", user="ann", reservation="a", nodes=("n3",)), times[1]) == "invalid_reservation"
    assert kind(submit(book, SITE, Job("j", reservation="b"))) == "invalid_reservation"


@pytest.mark.parametrize(
    ("words", "time", "nodes"),
    [
        ("Nodes=n[1-2]", "03-03T10:00", "n1"),
        ("Nodes=n[1-2] Flags=OVERLAP", "03-03T10:00", "n1 n2"),
        ("Licenses=matlab", "03-03T10:00", "n1 n3 n4 n5 n6"),
        ("Nodes=n1 Flags=ANY_NODES", "03-03T10:00", "n1 n3 n4 n5 n6"),
        ("Nodes=n1 Flags=FLEX", "04-01", "n1 n2 n3 n4 n5 n6"),
    ],
)
def test_flags_decide_what_a_bound_job_may_use(words, time, nodes):
    book = booked(f"{A} {words}", "StartTime=2031-03-03T12:00 Duration=5 Users=bob Nodes=n2")
    assert usable(book, MEMBER, time) == nodes


def test_an_unbound_job_loses_the_nodes_that_its_run_would_meet():
    book = booked(f"{A} Nodes=n[1-5] Flags=WEEKLY")
    assert usable(book, Job("j", limit_minutes=60), "06-02T09:00") == "n1 n2 n3 n4 n5 n6"
    assert usable(book, Job("j", limit_minutes=61), "06-02T09:00") == "n6"
    gang = site(partitions=pmap({"batch": Partition(("n1",), max_minutes=31, gang_shares=2)}))
    assert usable(book, Job("j"), "06-02T09:00", gang) == "n6"
    assert usable_nodes(book, SITE, Job("j", nodes=("n1",)), NOW).failure().retry_at == at("03-03T11:00")


def test_magnetic_reservations_attract_only_those_with_access():
    book = booked(f"{A} Nodes=n1 Flags=MAGNETIC", f"{MONDAY} Nodes=n2")
    assert [each.name for each in attracting(book, SITE, Job("j", user="ann"), DURING)] == ["a"]
    assert attracting(book, SITE, Job("j", user="bob"), DURING) == []


def test_licences_are_withheld_from_all_but_members():
    book, where = booked(f"{A} Licenses=matlab:6"), site(running("k", licenses=pmap({"matlab": 2}), end=at("03-04")))
    assert withheld_licenses(book, where, Job("j"), "matlab", NOW) == 6
    assert withheld_licenses(book, where, MEMBER, "matlab", DURING) == 0
    jobs = [Job("j", licenses=pmap({"matlab": count})) for count in (2, 3, 9, 11)]
    assert [kind(licenses_fit(book, where, job, NOW)) for job in jobs[:2]] == ["ok", "invalid_licenses"]
    starts = [earliest_start(book, where, job, NOW).map(lambda opening: opening.start).value_or(None) for job in jobs]
    assert starts == [NOW, at("03-03T11:00"), at("03-04"), None]


def test_the_search_has_no_retry_limit_and_knows_when_to_give_up():
    book = booked(*(f"StartTime=2031-03-{day:02} Duration=1-0 Users=ann Nodes=n1" for day in range(1, 31)))
    assert earliest_start(book, SITE, Job("j", nodes=("n1",)), NOW).unwrap().start == at("03-31")
    hourly = booked("StartTime=now Duration=5 Users=ann Nodes=n1 Flags=HOURLY")
    assert kind(earliest_start(hourly, SITE, Job("j", nodes=("n1",), limit_minutes=56), NOW)) == "nodes_busy"


def test_a_gap_that_only_the_long_night_of_autumn_has_is_found():
    berlin = site(zone="Europe/Berlin")
    book = booked("StartTime=2031-03-01T12:00 Duration=60 Users=ann Nodes=n1 Flags=DAILY", where=berlin)
    job = Job("j", nodes=("n1",), limit_minutes=24 * 60)
    assert earliest_start(book, berlin, job, NOW).unwrap().start == at("10-25T13:00", "Europe/Berlin")


def test_the_earliest_window_waits_for_jobs_and_reservations():
    book, where = booked(f"{A} Nodes=n1"), site(running("j", "n2", end=at("03-03T09:30")))
    found = earliest_window(book, where, request("NodeCnt=4 Duration=60").unwrap(), NOW)
    assert found.unwrap().schedule.start == at("03-03T11:00")
    assert kind(earliest_window(book, where, request("NodeCnt=5 Duration=60").unwrap(), NOW)) == "nodes_busy"


@pytest.mark.parametrize(("node", "least", "minutes"), [("n1", 0, 59), ("n1", 90, 90), ("n2", 0, 600)])
def test_trimming(node, least, minutes):
    job = Job("j", nodes=(node,), limit_minutes=600, min_minutes=least)
    assert trimmed(booked(f"{A} Nodes=n1"), SITE, job, at("03-03T09:00:30")).limit_minutes == minutes


def test_a_job_is_judged_by_the_occurrence_that_it_started_in():
    daily = booked(f"{A} Nodes=n1 Flags=DAILY").reservations["a"]
    job, lenient = running("j", "n1", reservation="a", start=DURING), site(overrun_minutes=10)
    times = ("03-03T11:10", "03-03T11:11", "03-04T10:30")
    assert [is_overrunning(lenient, daily, job, at(time)) for time in times] == [False, True, True]
