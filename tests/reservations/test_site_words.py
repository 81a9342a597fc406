"""Reservations as sites write them, and as `show` prints them."""

import shlex

import pytest

from htools.reservations import Book, Job, can_start, create, is_overrunning, submit, update
from htools.reservations.report import reservation_text
from htools.reservations.scontrol.parser import CREATE_KEYS, UPDATE_KEYS, parse_words, with_window
from htools.reservations.wording import refusal_text
from tests.support.reservations import MONDAY, NOW, SITE, at, booked, creating, kind, running, site, updating

A = f"Name=a {MONDAY}"


def created(words, now=NOW):
    asked = parse_words(words, CREATE_KEYS, "UTC", now).bind(with_window).unwrap()
    return create(Book(), SITE, asked, now).unwrap().book


@pytest.mark.parametrize("paste", [shlex.split, str.split, lambda text: [text]], ids=["shell", "split", "whole"])
@pytest.mark.parametrize(
    "words",
    [
        f"{A} Nodes=n[1,3] Flags=MAINT,PURGE_COMP=10,NO_HOLD_JOBS_AFTER Groups=bio Accounts=-guest",
        f"{A} NodeCnt=2 Features=intel&ssd Flags=REPLACE_DOWN,DAILY Zone=Europe/Berlin",
        f"{A} Nodes=ALL Flags=WEEKLY",
        f"{A} Nodes=ALL PartitionName=accel",
        f"""'Name=rack 4' {MONDAY} Licenses=matlab:2 "Comment=Ann's Nodes=n2; \\"$HOME\\"" """,
        "StartTime=2031-03-03T10:00:20 EndTime=2031-03-03T11:00 Users=-root NodeCnt=1 Flags=STATIC_ALLOC",
    ],
)
def test_what_show_prints_creates_the_same_and_updates_nothing(words, paste):
    book = created(shlex.split(words))
    ((name, reservation),) = book.reservations.items()
    for now in (NOW, reservation.schedule.start + 600):
        shown = reservation_text(reservation, "UTC", now)
        assert reservation_text(created(paste(shown), now).reservations[name], "UTC", now) == shown
        change = update(book, SITE, parse_words(paste(shown), UPDATE_KEYS, "UTC", now).unwrap(), now).unwrap()
        assert change.book.reservations[name] == reservation


@pytest.mark.parametrize(
    ("old", "new", "nodes", "end"),
    [
        ("Nodes=n1", "Nodes=n[1-2]", 2, "11:00"),
        ("NodeCnt=1", "NodeCnt=3", 3, "11:00"),
        ("T11:00", "T12:00", 1, "12:00"),
        ("Duration=01", "Duration=03", 1, "13:00"),
    ],
)
def test_the_edited_word_of_a_paste_wins(old, new, nodes, end):
    book = booked(f"{A} Nodes=n1")
    words = reservation_text(book.reservations["a"], "UTC", NOW).replace(old, new)
    edited = updating(book, words).unwrap().book.reservations["a"]
    assert (len(edited.nodes), edited.schedule.end) == (nodes, at(f"03-03T{end}"))


@pytest.mark.parametrize(
    ("words", "result"),
    [
        ("Nodes+=n[4-5]", ("n1 n2 n4 n5", 60)),
        ("Nodes-=n1 Nodes+=n3", ("n2 n3", 60)),
        ("Duration+=1:00:00", ("n1 n2", 120)),
        ("Duration-=1", ("n1 n2", 59)),
        ("TRES=node=1,license/matlab=2", ("n2", 60)),
        ("Nodes-=n3", "invalid_node"),
        ("Nodes-=n[1-2]", "invalid_node"),
        ("Duration-=60", "invalid_time"),
        ("TRES=node=1 NodeCnt=3", "not_supported"),
    ],
)
def test_nodes_and_time_are_added_and_taken_away(words, result):
    def figures(change):
        edited = change.book.reservations["a"]
        return " ".join(edited.nodes), edited.schedule.seconds // 60

    outcome = updating(booked(f"{A} Nodes=n[1-2]"), f"Name=a {words}")
    assert outcome.map(figures).value_or(kind(outcome)) == result


@pytest.mark.parametrize(
    ("first", "then", "admitted"),
    [
        ("Users=-root", "", "ann bob"),
        ("Users-=root", "Users-=bob", "ann"),
        ("Users=-root,-bob", "Users+=bob", "ann bob"),
        ("Users=-root", "Users=root", "root"),
        ("Accounts=-ml", "", "root bob"),
        ("Groups=bio", "", "bob"),
        ("Groups=bio,chem", "Groups-=bio", "root bob"),
        ("Groups=chem Users=-root", "", "bob"),
    ],
)
def test_deny_lists_and_groups(first, then, admitted):
    book = booked(f"Name=a StartTime=2031-03-03 Duration=60 Nodes=n1 {first}")
    book = updating(book, f"Name=a {then}").unwrap().book
    people = {"root": {"groups": ("chem",)}, "ann": {"account": "ml"}, "bob": {"groups": ("bio", "chem")}}
    jobs = (Job("j", user=user, reservation="a", **fields) for user, fields in people.items())
    assert [job.user for job in jobs if kind(submit(book, SITE, job)) == "ok"] == admitted.split()


def test_no_hold_jobs_after_frees_a_waiting_job_but_not_one_that_began_inside():
    book, later = booked(f"{A} Nodes=n1 Flags=no_hold"), at("03-04")
    waiting, inside = Job("j", user="ann", reservation="a"), running("k", "n1", start=at("03-03T10:30"))
    assert can_start(book, SITE, waiting, later).unwrap() is None
    assert [is_overrunning(SITE, book.reservations["a"], job, later) for job in (waiting, inside)] == [False, True]


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        ("PartitionName=zz NodeCnt=1", "the partitions are accel and batch"),
        ("Nodes=n9", "the nodes are n1, n2"),
        ("NodeCnt=1 Features=sdd", "the features are intel and ssd"),
        ("Licenses=mathlab", "there is only matlab"),
        ("Nodes=n1 Groups=-boi", "the user groups are bio and chem"),
    ],
)
def test_an_unknown_name_is_answered_with_the_known_ones(words, offered):
    outcome = creating(Book(), f"{A} {words}", site(groups=frozenset({"bio", "chem"})))
    assert offered in refusal_text(outcome.failure(), "UTC")


FROM_SLURM = """ReservationName=a StartTime=2031-03-03T10:00:00 EndTime=2031-03-03T11:00:00 Duration=01:00:00
   {nodes} Features=(null) PartitionName=(null) Flags={flags}
   TRES={tres}
   Users=ann Groups=(null) Accounts=(null) Licenses={licenses} State=INACTIVE BurstBuffer=(null) Watts=n/a
   MaxStartDelay=(null)
"""
TWO_NODES = {
    "nodes": "Nodes=n[1-2] NodeCnt=2 CoreCnt=32",
    "flags": "SPEC_NODES",
    "tres": "cpu=64",
    "licenses": "(null)",
}


@pytest.mark.parametrize("paste", [str.split, lambda text: [text]], ids=["split", "whole"])
@pytest.mark.parametrize(
    ("shown", "words"),
    [
        ({}, "Nodes=n[1-2]"),
        ({"flags": "SPEC_NODES,NO_HOLD_JOBS_AFTER_END"}, "Nodes=n[1-2] Flags=NO_HOLD_JOBS_AFTER"),
        ({"flags": ""}, "NodeCnt=2"),
        ({"tres": "cpu=64,license/matlab=1", "licenses": "matlab"}, "Nodes=n[1-2] Licenses=matlab"),
        (
            {
                "nodes": "Nodes=(null) NodeCnt=0 CoreCnt=0",
                "flags": "ANY_NODES",
                "tres": "(null)",
                "licenses": "matlab:2",
            },
            "Licenses=matlab:2 Flags=ANY_NODES",
        ),
    ],
)
def test_what_scontrol_shows_can_be_pasted(shown, words, paste):
    pasted = created(paste(FROM_SLURM.format_map(TWO_NODES | shown))).reservations["a"]
    typed = created(f"{A} {words}".split()).reservations["a"]
    assert (pasted.nodes, pasted.flags, pasted.licenses) == (typed.nodes, typed.flags, typed.licenses)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("BurstBuffer=(null)", "BurstBuffer=10G"),
        ("Watts=n/a", "Watts=500"),
        ("MaxStartDelay=(null)", "MaxStartDelay=00:05:00"),
        ("cpu=64", "cpu=64,gres/gpu=2"),
        ("TRES", "NodeName=n1 CoreIDs=0-3 TRES"),
        ("State=INACTIVE", ""),
    ],
)
def test_what_cannot_be_honoured_is_refused_in_a_paste_too(old, new):
    words = FROM_SLURM.format_map(TWO_NODES).replace(old, new).split()
    assert kind(parse_words(words, CREATE_KEYS, "UTC", NOW)) == "not_supported"
