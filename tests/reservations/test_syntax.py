import random

import pytest

from htools.reservations.scontrol.hostlist import compress, expand
from htools.reservations.scontrol.parser import CREATE_KEYS, parse_words
from htools.reservations.scontrol.times import parse_duration, parse_time
from htools.reservations.wording import time_text
from tests.support.fuzz_reservations import TARGETS
from tests.support.reservations import at, kind, request


@pytest.mark.parametrize(
    ("text", "time"),
    [
        ("2031-03-05", "2031-03-05T00:00:00"),
        ("2031-03-05T10:00Z", "2031-03-05T11:00:00"),
        ("02/29/32-16:00", "2032-02-29T16:00:00"),
        ("03.05.31", "2031-03-05T00:00:00"),
        ("030531", "2031-03-05T00:00:00"),
        ("tomorrow", "2031-03-02T00:00:00"),
        ("tuesday-noon", "2031-03-04T12:00:00"),
        ("9:30", "2031-03-02T09:30:00"),
        ("12:30AM", "2031-03-02T00:30:00"),
        ("elevenses", "2031-03-02T11:00:00"),
        ("teatime", "2031-03-01T16:00:00"),
        ("now+90", "2031-03-01T13:01:30"),
        ("now-1day", "2031-02-28T13:00:00"),
        ("uts0", "1970-01-01T01:00:00"),
    ],
)
def test_times(text, time):
    moment = parse_time(text, "Europe/Berlin", at("03-01T12:00")).unwrap()
    assert time_text(moment.instant, "Europe/Berlin") == f"{time}+01:00"


@pytest.mark.parametrize("text", ["", "2031-02-30", "24:00", "13:00pm", "now+1year", "3000-01-01", "now+99999999weeks"])
def test_impossible_times(text):
    assert kind(parse_time(text, "UTC", at("03-01"))) == "invalid_time"


def test_durations():
    minutes = {"90": 90, "90:01": 91, "1:30:00": 90, "1-12": 2160, "1-0:5": 1445, "1-02:03:04": 1564, "-1": 525600}
    minutes |= {"4h": 240, "1d2h3m": 1563}
    assert {text: parse_duration(text).unwrap() for text in minutes} == minutes


def test_host_lists_keep_padding_and_collapse_duplicates():
    names = expand("n[08-10,7],n09,r[1-2]x[1-2].org").unwrap()
    assert names == ("n08", "n09", "n10", "n7", "r1x1.org", "r1x2.org", "r2x1.org", "r2x2.org")
    assert compress(names) == "n[08-10,7],r1x[1-2].org,r2x[1-2].org"


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("Nodes=n[1-100001]", "at most 100000 nodes"),
        ("Nodes=n[1-999999999999999999]", "at most 100000 nodes"),
        ("Nodes=n" + "[0-9]" * 200, "at most 100000 nodes"),
        ("Nodes=n[1-9]" + "x" * 256, "at most 256 characters"),
        ("Nodes=" + "[" * 100_000, "do not match"),
        ("Nodes=n[3-1]", "rising"),
        ("Features=" + "a&" * 1000 + "a", "at most 1000 features"),
        ("Features=(a|b)&c", "without brackets"),
        ("Users=" + "a," * 600_000, "1024 KiB"),
        ("NodeCnt=" + "9" * 5000, "not a count"),
        ("Licenses=matlab:0", "above 0"),
        ("Flags=WEEK", "not one of"),
        ("Flags=REPLACE", "not one of"),
        ("TRES=cpu=4", "only node=COUNT"),
        ("CoreCnt=4", "whole nodes"),
        ("Zone=Mars", "Europe/Berlin"),
        ("NodeCnt+=1", "+= and -="),
        ("Users=\x1b[2J", "cannot be printed"),
        ("Colour=red", "expected ReservationName="),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_word_or_one_past_a_limit_names_the_cause(word, cause):
    assert cause in parse_words([word], CREATE_KEYS, "UTC", 0).failure().reason


def test_keys_may_be_cut_short_in_any_case_and_signs_reach_every_item():
    asked = request("res=a dur=5 USER+=ann,bob Users-=eve flags-=license_only").unwrap()
    assert (asked.name, asked.duration_minutes) == ("a", 5)
    assert (asked.users, asked.flags) == (("+ann", "+bob", "-eve"), ("-ANY_NODES",))


@pytest.mark.parametrize("target", TARGETS)
def test_mangled_text_is_read_or_refused(target):
    rng = random.Random(0)
    assert {target(rng) for _ in range(400)} == {True, False}
