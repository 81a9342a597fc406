"""A small site, and reservations made with scontrol's words."""

from types import SimpleNamespace

from pyrsistent import pmap
from returns.pipeline import is_successful

from htools.allocator.answer import allocator_for
from htools.ganeti.script import GANETI_COMMANDS
from htools.model.options import Options
from htools.plans.plan import Bounds
from htools.plans.report.summary import PlanContext
from htools.reservations.book import Book
from htools.reservations.changes import create, update
from htools.reservations.cli.plans import vacate_goal, vacate_views
from htools.reservations.cluster.hooks import reservation_hooks, reserved_at
from htools.reservations.cluster.site import site_of
from htools.reservations.records import Hold
from htools.reservations.scontrol.parser import UPDATE_KEYS, parse_words
from htools.reservations.scontrol.times import parse_time
from htools.reservations.site import Host, Job, Partition, Site


def at(text, zone="UTC"):
    return parse_time(text if text[:4].isdigit() else f"2031-{text}", zone, 0).unwrap().instant


NOW = at("03-01")
MONDAY = "StartTime=2031-03-03T10:00 Duration=60 Users=ann"


def site(*jobs, down=(), **fields):
    """n1 to n4 are the default partition, n5 and n6 another. The even nodes have an ssd."""
    names = [f"n{number}" for number in range(1, 7)]
    features = [frozenset({"intel", "ssd"} if int(name[1]) % 2 == 0 else {"intel"}) for name in names]
    usual = {
        "hosts": tuple(Host(name, 8, tags, name not in down) for name, tags in zip(names, features, strict=True)),
        "partitions": pmap({"batch": Partition(tuple(names[:4])), "accel": Partition(tuple(names[4:]))}),
        "default_partition": "batch",
        "licenses": pmap({"matlab": 10}),
        "jobs": jobs,
    }
    return Site(**usual | fields)


SITE = site()


def running(name, *nodes, **fields):
    return Job(name, "running", nodes=nodes, **fields)


def request(words, where=SITE, now=NOW):
    return parse_words(words.split(), UPDATE_KEYS, where.zone, now)


def creating(book, words, where=SITE, now=NOW):
    return request(words, where, now).bind(lambda asked: create(book, where, asked, now))


def updating(book, words, where=SITE, now=NOW):
    return request(words, where, now).bind(lambda asked: update(book, where, asked, now))


def booked(*lines, where=SITE, now=NOW):
    book = Book()
    for words in lines:
        book = creating(book, words, where, now).unwrap().book
    return book


def kind(outcome):
    return "ok" if is_successful(outcome) else outcome.failure().kind


DURING = at("03-03T10:30")


TEAM = f"Name=team {MONDAY} Flags=IGNORE_JOBS"


def reserved_on(place, lines, now):
    return reserved_at(booked(*lines, where=site_of(place, "UTC", NOW)), place, "UTC", now)


def vacated(place, words, migrate_only=False, to_groups=()):
    """Give vacate's JSON keys as attributes, beside its `plan` and its `script`."""
    reserved = reserved_on(place, [f"{TEAM} {words}"], NOW)
    team = reserved.book.reservations["team"]
    allocator = allocator_for(place, Options(), reservation_hooks(reserved))
    hold, context = (
        Hold(team, team.schedule.window),
        PlanContext(allocator, GANETI_COMMANDS, Bounds(to_groups=to_groups)),
    )
    plan, report = vacate_goal(reserved, hold, "UTC", migrate_only, False, context)
    views = vacate_views(hold, "UTC")
    return SimpleNamespace(**views.json(report), plan=plan, script=views.script(report, GANETI_COMMANDS))
