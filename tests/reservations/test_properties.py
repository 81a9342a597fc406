"""The core against a brute-force calendar, which lists every occurrence with `datetime` and marks half hours."""

from collections import Counter
from datetime import datetime, timedelta
from functools import cache
from itertools import combinations
from zoneinfo import ZoneInfo

from hypothesis import given
from hypothesis import strategies as st
from pyrsistent import pmap
from returns.pipeline import is_successful

from htools.model.values import replace
from htools.reservations import Book, Job, delete, earliest_start, tick
from htools.reservations.book import book_of, listed
from htools.reservations.changes import restore
from htools.reservations.earliest import earliest_window
from htools.reservations.store import encode_book, parse_export
from tests.support.reservations import SITE, at, booked, creating, kind, request, site, updating

SLOT = 1800
NOW = at("03-20")  # America has changed its clocks, and Europe is about to
HORIZON = NOW + 400 * 86400
DAYS = {"DAILY": range(7), "WEEKDAY": range(5), "WEEKEND": (5, 6)}
SITES = {zone: site(zone=zone) for zone in ("UTC", "Europe/Berlin", "America/New_York")}


def starts(first, zone, repeat):
    def instant(days):
        return int((first + timedelta(days)).replace(tzinfo=ZoneInfo(zone)).timestamp())

    if repeat == "HOURLY":
        return range(instant(0), HORIZON, 3600)
    weekdays = {None: (), "WEEKLY": (first.weekday(),), **DAYS}[repeat]
    return [instant(0), *(instant(days) for days in range(1, 402) if (first + timedelta(days)).weekday() in weekdays)]


@cache
def slots(schedule):
    first = datetime(1970, 1, 1) + timedelta(seconds=schedule.first.wall)
    coming = (start for start in starts(first, schedule.zone, schedule.repeat) if start >= schedule.start)
    return frozenset(slot for start in coming for slot in range(start, start + schedule.seconds, SLOT))


def double_booked(reservations):
    exclusive = [each for each in reservations if not each.flags & {"MAINT", "OVERLAP"}]
    sharing = (pair for pair in combinations(exclusive, 2) if set(pair[0].nodes) & set(pair[1].nodes))
    return any(slots(one.schedule) & slots(other.schedule) for one, other in sharing)


def licence_peak(reservations):
    demand = Counter()
    for each in reservations:
        if each.licenses:
            demand.update(dict.fromkeys(slots(each.schedule), each.licenses["matlab"]))
    return max(demand.values(), default=0)


zones = st.sampled_from(list(SITES.values()))
nodes = st.sampled_from(["Nodes=n1", "Nodes=n2", "Nodes=n[1-2]", "Nodes=n[2-4]"])
counts = st.integers(1, 4).map("NodeCnt={}".format)
licences = st.integers(3, 7).map("Licenses=matlab:{}".format)
start_times = st.builds(
    "StartTime=2031-{}T{:02}:{}".format,
    st.sampled_from(["03-22", "03-24", "03-29", "03-30", "03-31", "04-07", "10-26", "10-27"]),
    st.sampled_from([0, 1, 2, 3, 4, 7, 8, 21, 22]),
    st.sampled_from(["00", "30"]),
)
repeats = {"": 4320, "HOURLY": 30, "DAILY": 1440, "WEEKDAY": 1440, "WEEKEND": 1440, "WEEKLY": 4320}


@st.composite
def windows(draw):
    repeat = draw(st.sampled_from(list(repeats)))
    minutes = min(draw(st.sampled_from([30, 60, 120, 360, 1380, 1440, 4320])), repeats[repeat])
    return f"{draw(start_times)} Duration={minutes} Flags={repeat}"


def words_of(*parts):
    return st.tuples(*parts).map(lambda words: " ".join((*words, "Users=ann")))


flags = st.sampled_from(["", "", "", "Flags=OVERLAP", "Flags=MAINT"])
creations = st.tuples(zones, words_of(windows(), nodes | counts, st.just("") | licences, flags))
edits = st.sampled_from(["Flags+=DAILY", "Flags-=OVERLAP,MAINT", "Flags-=WEEKLY", "Duration=600", "Skip", "Nodes="])
names = st.integers(1, 4).map("ann_{}".format)
steps = st.one_of(
    st.tuples(st.just("create"), creations),
    st.tuples(st.just("update"), st.tuples(names, edits | start_times | nodes | counts | licences)),
    st.tuples(st.just("delete"), names),
    st.tuples(st.just("tick"), st.sets(st.sampled_from(["n1", "n2", "n3"]))),
)


def after(book, verb, details):
    if verb == "tick":
        return tick(book, site(down=details), NOW).change.book
    if verb == "create":
        outcome = creating(book, details[1], details[0], NOW)
    elif verb == "update":
        outcome = updating(book, "Name={} {}".format(*details), now=NOW)
    else:
        outcome = delete(book, SITE, details, NOW)
    return outcome.map(lambda change: change.book).value_or(book)


@st.composite
def books(draw):
    book = Book()
    for creation in draw(st.lists(creations, min_size=3, max_size=6)):
        book = after(book, "create", creation)
    return book


@given(books(), st.lists(steps, min_size=4, max_size=10))
def test_no_sequence_of_changes_double_books_a_node_or_a_licence(book, sequence):
    for verb, details in sequence:
        book = after(book, verb, details)
        assert not double_booked(listed(book))
        assert licence_peak(listed(book)) <= 10


@given(books(), zones, words_of(windows(), nodes))
def test_named_nodes_are_refused_exactly_when_they_would_be_double_booked(book, where, words):
    wanted = listed(booked(words, where=where, now=NOW))
    assert kind(creating(book, words, where, NOW)) == ("overlap" if double_booked(listed(book) + wanted) else "ok")


@given(books(), zones, words_of(windows(), licences))
def test_licences_are_refused_exactly_when_they_would_run_out(book, where, words):
    peak = licence_peak(listed(book) + listed(booked(words, where=where, now=NOW)))
    assert kind(creating(book, words, where, NOW)) == ("invalid_licenses" if peak > 10 else "ok")


@given(st.lists(st.tuples(zones, words_of(windows(), nodes)), min_size=2, max_size=4))
def test_an_import_is_refused_exactly_when_it_double_books(lines):
    alone = (listed(booked(words, where=where, now=NOW))[0] for where, words in lines)
    together = [replace(each, name=f"r{number}", id=number) for number, each in enumerate(alone, 1)]
    assert kind(restore(Book(), SITE, together, 0, NOW)) == ("overlap" if double_booked(together) else "ok")


def first_start(book, since, minutes, suffices):
    """Try every half hour of a year."""
    held = [(each, slots(each.schedule)) for each in listed(book)]
    for start in range(since, since + 370 * 86400, SLOT):
        run = range(start, start + minutes * 60, SLOT)
        if suffices([each for each, taken in held if not taken.isdisjoint(run)]):
            return start
    return None


def free_of(met, among):
    return set(among).difference(*(each.nodes for each in met))


searches = (books(), st.sampled_from([at("03-29"), at("03-31T02:00")]), st.sampled_from([30, 120, 1380, 1440]))


@given(*searches, st.integers(3, 6), st.integers(1, 8))
def test_the_earliest_start_is_the_earliest(book, since, minutes, count, matlab):
    def suffices(met):
        withheld = sum(each.licenses.get("matlab", 0) for each in met)
        return len(free_of(met, SITE.position)) >= count and matlab + withheld <= 10

    job = Job("j", node_count=count, limit_minutes=minutes, licenses=pmap({"matlab": matlab}))
    found = earliest_start(book, SITE, job, since).map(lambda opening: opening.start)
    assert found.value_or(None) == first_start(book, since, minutes, suffices)


@given(*searches, st.integers(2, 4))
def test_the_earliest_window_is_the_earliest_and_can_be_created(book, since, minutes, count):
    words = f"NodeCnt={count} Duration={minutes}"
    found = earliest_window(book, SITE, request(words).unwrap(), since).map(
        lambda partial_plan: partial_plan.schedule.start
    )
    batch = SITE.partitions["batch"].nodes
    assert found.value_or(None) == first_start(book, since, minutes, lambda met: len(free_of(met, batch)) >= count)
    if is_successful(found):
        assert kind(creating(book, f"{words} StartTime=uts{found.unwrap()} Users=ann", now=NOW)) == "ok"


@given(books(), st.lists(steps, max_size=5))
def test_a_book_survives_saving_and_its_indexes_match_those_built_afresh(book, sequence):
    for verb, details in sequence:
        book = after(book, verb, details)
    assert list(parse_export(encode_book(book)).unwrap().reservations) == list(listed(book))
    afresh = book_of(listed(book), book.counter)
    assert afresh.ids == book.ids
    assert {day: set(filed) for day, filed in afresh.by_day.items()} == {
        day: set(filed) for day, filed in book.by_day.items()
    }
