"""The verbs that change the reservations. Each is one transaction."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from returns.result import Result

from htools import store
from htools.cli.clock import or_refuse
from htools.cli.reservation.invocation import Invocation, warn, warn_of
from htools.cli.reserved import missing_database, warn_of_absence
from htools.cli.shell import fail, misused, or_fail, print_json, read_input
from htools.formats.reservations.reports import event_entry, event_text, reservation_entry
from htools.formats.reservations.saved import parse_export
from htools.formats.reservations.words import CREATE_KEYS, UPDATE_KEYS, with_window
from htools.model.values import BadInput, replace
from htools.planning.reservations.site import impossible_tags
from htools.reservations import changes, upkeep
from htools.reservations.accounting import Change
from htools.reservations.book import Book, listed
from htools.reservations.conflicts import outsiders
from htools.reservations.records import Refusal, Reservation
from htools.reservations.restoring import replacing, restore
from htools.reservations.site import Site
from htools.reservations.upkeep import Pass, vanished
from htools.reservations.wording import some_of

Value = TypeVar("Value")

MAX_IMPORT_MIB = 128


def _transact(
    call: Invocation, decide: Callable[[Book], tuple[Change | None, Value]], may_start: bool = False
) -> Value:
    """`may_start` lets a verb make the first database of a cluster that was tagged beforehand."""
    missing = missing_database(call.path, call.cluster)
    if missing and not may_start:
        fail(missing.message)
    if not may_start:
        warn_of_absence(call.args.state)
    answer = or_fail(store.transact(call.path, decide))
    if missing and store.exists(call.path):
        warn(f"Warning: {call.path} is new, though the cluster's tags say that reservations are already in use")
    return answer


def _change(call: Invocation, decide: Callable[[Book], Result[Change, Refusal]], may_start: bool = False) -> Change:
    def decided(book: Book) -> tuple[Change | None, Result[Change, Refusal]]:
        outcome = decide(book)
        return outcome.value_or(None), outcome

    return or_refuse(_transact(call, decided, may_start), call.zone)


def _announce(call: Invocation, headline: str, reservation: Reservation) -> None:
    if call.args.json:
        print_json({reservation.name: reservation_entry(reservation, call.zone, call.now)})
    else:
        print(f"Reservation {headline}: {reservation.name}")
    if tags := impossible_tags(reservation):
        rule = "Ganeti's tags have at most 128 characters, which are letters, digits and _.+*/:@-"
        warn(f"Warning: no instance can be given the tag {some_of(tags)}: {rule}")
    if jobs := outsiders(call.site, reservation, reservation.nodes, call.now):
        names = some_of([job.name for job in jobs])
        warn(f"Warning: its nodes are in use by {names}; `htools reservation vacate` plans the moves")


def create(call: Invocation) -> None:
    request, site = or_refuse(with_window(call.request(CREATE_KEYS)), call.zone), call.site
    change = _change(call, lambda book: changes.create(book, site, request, call.now), may_start=True)
    created = listed(change.book)[-1]
    _announce(call, "created", created)
    unheeded = request.node_count not in (None, len(created.nodes)) or (request.features and not request.restated)
    if request.nodes and unheeded:
        warn("Warning: the nodes were named, so Features and NodeCnt had no part in choosing them")


def update(call: Invocation) -> None:
    request, site = call.request(UPDATE_KEYS), call.site
    change = _change(call, lambda book: changes.update(book, site, request, call.now))
    _announce(call, "updated", change.book.reservations[request.name or ""])


def delete(call: Invocation) -> None:
    name, site = call.request(("ReservationName",)).name, call.site
    _change(call, lambda book: changes.delete(book, site, name, call.now))
    if call.args.json:
        print_json({"deleted": name})
    else:
        print(f"Reservation deleted: {name}")


def tick(call: Invocation) -> None:
    """Silent when there is nothing to tell, to suit cron."""
    call.request(())
    site = call.site

    def decided(book: Book) -> tuple[Change, Pass]:
        done = upkeep.tick(book, site, call.now)
        return done.change, done

    done = _transact(call, decided)
    if call.args.json:
        events = [event_entry(event, call.zone) for event in done.change.events]
        print_json({"events": events, "purged": done.purged, "notices": done.notices, "jobs": dict(done.job_counts)})
        return
    for event in done.change.events:
        print(event_text(event, call.zone))
    for name in done.purged:
        print(f"Reservation purged: {name}")
    warn_of(done.notices)


def import_(call: Invocation) -> None:
    if len(call.args.words) != 1:
        fail("import takes one file, as written by export")
    if call.args.words == [call.args.cluster] == ["-"]:
        misused("only one of the file and the cluster can be stdin")
    (path,), site = call.args.words, call.site

    def located(fault: BadInput) -> BadInput:
        return replace(fault, message=f"cannot import {path}: {fault.message}")

    saved = or_fail(parse_export(read_input(path, MAX_IMPORT_MIB)).alt(located))
    _change(call, lambda book: restore(book, site, saved.reservations, saved.counter, call.now), may_start=True)
    if call.args.json:
        print_json({"imported": [reservation.name for reservation in saved.reservations]})
    else:
        print(f"Reservations imported: {len(saved.reservations)}")
    warn_of(notice for reservation in saved.reservations for notice in vanished(site, reservation))


def restore_(call: Invocation) -> None:
    """A sound database takes the old state as one more change, so that the backup can undo this too."""
    if len(call.args.words) > 1:
        fail("restore takes one database file, by default the backup")
    source = Path(call.args.words[0]) if call.args.words else store.backup_of(call.path)
    old, contents = or_fail(store.read_snapshot(source))
    if aside := or_fail(store.recover(call.path, contents, source.stat().st_mode & 0o777)):
        warn(f"Warning: the damaged database is kept as {aside}")
    or_fail(store.transact(call.path, lambda book: (replacing(book, Site(()), old, call.now), None)))
    if call.args.json:
        print_json({"restored": [reservation.name for reservation in listed(old)]})
    else:
        print(f"Reservations restored from {source}: {len(old.reservations)}")
