"""Seeded, mostly malformed text for each parser, and what must hold of any answer.

The tests try a little of it. For a long run: `python -m tests.support.fuzz_reservations SECONDS_FOR_EACH`.
"""

import random
import sys
import time

from returns.pipeline import is_successful

from htools.reservations import Book, tick
from htools.reservations.book import listed
from htools.reservations.changes import restore
from htools.reservations.report import reservation_text
from htools.reservations.scontrol.hostlist import MAX_HOSTS, compress, expand
from htools.reservations.scontrol.parser import features_text, parse_features
from htools.reservations.scontrol.times import duration_text, parse_duration, parse_time
from htools.reservations.store import encode_book, parse_export
from htools.reservations.wording import refusal_text, time_text
from tests.support.reservations import MONDAY, NOW, SITE, booked, creating, updating

NOISE = [*"0123456789[],-:/.&|()+= \t\nTtZn", "00", "99", "9" * 19, "9" * 5000, "é", "٣", "²", "İ", "\0", "\udcff"]
ZONES = ["UTC", "Europe/Berlin", "Pacific/Apia", "Australia/Lord_Howe", "Africa/Monrovia", "Pacific/Kiritimati"]
TIMES = (
    "2031-03-30T02:30 2031-02-28 1970-01-01T00:00:00 2999-12-31T23:59:59 2031-03-03T10:00+14:00 02/29/32-16:00 "
    "022932 02.28.31 now now+2hours now-1week uts1930000000 11:59:59pm fika tomorrow tuesday-noon"
)
WORDS = (
    "Nodes=n[1-3] Nodes=ALL Nodes= NodeCnt=2 Flags=DAILY,MAINT Flags-=WEEKLY Flags=PURGE_COMP=10 Flags=PART_NODES "
    "Users+=bob Accounts=ml Licenses=matlab:3 Features=intel&ssd PartitionName=accel EndTime=2031-03-04 Skip "
    "StartTime=2999-12-31T22:00 Duration=1-0"
)
BOOK = booked(f"Name=a {MONDAY} NodeCnt=2 Flags=WEEKLY,PURGE_COMP Licenses=matlab", f"{MONDAY} Nodes=n3")


def mangled(rng, seeds):
    text = rng.choice(seeds.split())
    for _ in range(rng.randrange(4)):
        start = rng.randrange(len(text) + 1)
        text = text[:start] + rng.choice([*NOISE, "", text[start:][:20]]) + text[start + rng.randrange(3) :]
    return text


def accepted(outcome):
    if not is_successful(outcome):
        assert refusal_text(outcome.failure(), "UTC").isprintable()
    return is_successful(outcome)


def host_lists(rng):
    outcome = expand(mangled(rng, "n[01-03,07],n13 r[1-2]n[08-11].example.org [9-10] a,b,n099,n100,n1"))
    if accepted(outcome):
        names = outcome.unwrap()
        assert len(set(names)) == len(names) <= MAX_HOSTS
        assert expand(compress(names)).unwrap() == names
    return is_successful(outcome)


def times(rng):
    zone = rng.choice(ZONES)
    outcome = parse_time(mangled(rng, TIMES), zone, NOW)
    if accepted(outcome):
        instant = outcome.unwrap().instant
        assert parse_time(time_text(instant, "UTC"), zone, NOW).unwrap().instant == instant
    return is_successful(outcome)


def durations(rng):
    outcome = parse_duration(mangled(rng, "90 90:01 1:30:00 2-12 1-02:03:04 UNLIMITED -1"))
    if accepted(outcome) and outcome.unwrap() < 10**9:
        assert parse_duration(duration_text(outcome.unwrap() * 60)) == outcome
    return is_successful(outcome)


def features(rng):
    outcome = parse_features(mangled(rng, "amd amd|intel&ssd a,b rack:a|rack:b"))
    if accepted(outcome):
        assert parse_features(features_text(outcome.unwrap())) == outcome
    return is_successful(outcome)


def is_usable(book):
    shown = [reservation_text(each, "UTC", NOW) for each in listed(tick(book, SITE, NOW + 10**7).change.book)]
    saved = parse_export(encode_book(book)).unwrap()
    restored = restore(Book(), SITE, saved.reservations, saved.counter, NOW)
    return all(text.startswith("ReservationName=") for text in shown) and is_successful(restored)


def changes(rng):
    words = " ".join(mangled(rng, WORDS) if rng.random() < 0.3 else rng.choice(WORDS.split()) for _ in range(2))
    outcome = creating(BOOK, f"{MONDAY} {words}") if rng.random() < 0.5 else updating(BOOK, f"Name=a {words}")
    if accepted(outcome):
        assert is_usable(outcome.unwrap().book)
    return is_successful(outcome)


def exports(rng):
    saved = parse_export(mangled(rng, encode_book(BOOK).decode()).encode(errors="replace"))
    if not is_successful(saved):
        return False
    outcome = restore(BOOK, SITE, saved.unwrap().reservations, saved.unwrap().counter, NOW)
    if accepted(outcome):
        assert is_usable(outcome.unwrap().book)
    return is_successful(outcome)


TARGETS = (host_lists, times, durations, features, changes, exports)


def main(seconds):
    for target in TARGETS:
        rng, deadline, tried, good, slowest = random.Random(1), time.monotonic() + seconds, 0, 0, 0.0
        while time.monotonic() < deadline:
            began = time.process_time()
            good += target(rng)
            tried, slowest = tried + 1, max(slowest, time.process_time() - began)
        print(f"{target.__name__}: {tried} inputs, {good} accepted, the slowest {slowest:.2f} s", flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]))
