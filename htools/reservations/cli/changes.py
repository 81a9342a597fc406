"""The verbs that change the reservations. Each is one transaction."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from returns.pipeline import is_successful
from returns.result import Result

from htools.ganeti.job_queue import submit
from htools.model.tags import RESERVATIONS_IN_USE_TAG
from htools.model.values import BadInput
from htools.reservations import changes, store, upkeep
from htools.reservations.accounting import Change
from htools.reservations.book import Book, listed
from htools.reservations.cli.copies import copied
from htools.reservations.cli.invocation import Invocation, warn, warn_of
from htools.reservations.cluster.site import impossible_tags
from htools.reservations.conflicts import outsiders
from htools.reservations.loader import missing_database, warn_of_absence
from htools.reservations.records import Refusal, Reservation
from htools.reservations.report.entries import event_entry, event_text, reservation_entry
from htools.reservations.restoring import replacing, restore
from htools.reservations.scontrol.words import CREATE_KEYS, UPDATE_KEYS, with_window
from htools.reservations.site import Site
from htools.reservations.store.database import mode_of
from htools.reservations.store.saved import parse_export
from htools.reservations.upkeep import vanished
from htools.reservations.wording import some_of
from htools.shell.command import fail, misused, or_fail, read_input

Value = TypeVar("Value")

MAX_IMPORT_MIB = 128


def _transact(call: Invocation, decide: Callable[[Book], tuple[Change | None, Value]], first: bool = False) -> Value:
    """`first` lets a verb make the first database of a cluster that was tagged beforehand."""
    with copied(call, first):
        missing = missing_database(call.path, call.cluster)
        if missing and not first:
            fail(missing.message)
        warn_of_absence(None if first else call.args.state)
        answer = or_fail(store.transact(call.path, decide))
    if missing and store.exists(call.path):
        warn(f"{call.path} is new, though the cluster's tags say that reservations are already in use")
    return answer


def _put_in_force(call: Invocation) -> None:
    """Tag the live cluster, so that whoever lacks the database refuses to plan: a new master, --rapi, the library."""
    if call.args.luxi is None:
        return
    if call.path.resolve() != call.allocator_path.resolve():
        warn(f"the master's allocator reads {call.allocator_path}, so it does not heed the reservations in {call.path}")
    elif RESERVATIONS_IN_USE_TAG not in call.cluster.tags:
        tag = RESERVATIONS_IN_USE_TAG
        reason = [("htools", "reservations are in use", time.time_ns())]
        opcode: dict[str, object] = {"OP_ID": "OP_TAGS_SET", "kind": "cluster", "tags": [tag], "reason": reason}
        if is_successful(submit(call.args.luxi, [opcode])):
            warn(f"the cluster gets the tag {tag}, so that a missing database is an error", "Note")
        else:
            warn(f"the master did not take the job that tags the cluster; run `gnt-cluster add-tags {tag}`")


def _change(call: Invocation, decide: Callable[[Book], Result[Change, Refusal]], first: bool = False) -> Change:
    return call.granted(_transact(call, lambda book: ((outcome := decide(book)).value_or(None), outcome), first))


def _announce(call: Invocation, headline: str, reservation: Reservation) -> None:
    entry = reservation_entry(reservation, call.zone, call.now)
    call.report({reservation.name: entry}, f"Reservation {headline}: {reservation.name}")
    if tags := impossible_tags(reservation):
        rule = "Ganeti's tags have at most 128 characters, which are letters, digits and _.+*/:@-"
        warn(f"no instance can be given the tag {some_of(tags)}: {rule}")
    if jobs := outsiders(call.site, reservation, reservation.nodes, call.now):
        names = some_of([job.name for job in jobs])
        warn(f"its nodes are in use by {names}; `htools reservation vacate` plans the moves")


def create(call: Invocation) -> None:
    request, site = call.granted(with_window(call.request(CREATE_KEYS))), call.site
    change = _change(call, lambda book: changes.create(book, site, request, call.now), first=True)
    created = listed(change.book)[-1]
    _announce(call, "created", created)
    _put_in_force(call)
    unheeded = request.node_count not in (None, len(created.nodes)) or (request.features and not request.restated)
    if request.nodes and unheeded:
        warn("the nodes were named, so Features and NodeCnt had no part in choosing them")


def update(call: Invocation) -> None:
    request, site = call.request(UPDATE_KEYS), call.site
    change = _change(call, lambda book: changes.update(book, site, request, call.now))
    _announce(call, "updated", change.book.reservations[request.name or ""])


def delete(call: Invocation) -> None:
    name, site = call.request(("ReservationName",)).name, call.site
    _change(call, lambda book: changes.delete(book, site, name, call.now))
    call.report({"deleted": name}, f"Reservation deleted: {name}")


def tick(call: Invocation) -> None:
    """Silent when there is nothing to tell, to suit cron."""
    call.request(())
    site = call.site
    done = _transact(call, lambda book: ((ticked := upkeep.tick(book, site, call.now)).change, ticked))
    events = [event_entry(event, call.zone) for event in done.change.events]
    call.report(
        {"events": events, "purged": done.purged, "notices": done.notices, "jobs": dict(done.job_counts)},
        *(event_text(event, call.zone) for event in done.change.events),
        *(f"Reservation purged: {name}" for name in done.purged),
    )
    warn_of(() if call.args.json else done.notices)


def import_(call: Invocation) -> None:
    if len(call.args.words) != 1:
        fail("import takes one file, as written by export")
    if call.args.words == [call.args.cluster] == ["-"]:
        misused("only one of the file and the cluster can be stdin")
    (path,), site = call.args.words, call.site
    parsed = parse_export(read_input(path, MAX_IMPORT_MIB))
    saved = or_fail(parsed.alt(lambda fault: BadInput(f"cannot import {path}: {fault.message}")))
    _change(call, lambda book: restore(book, site, saved.reservations, saved.counter, call.now), first=True)
    names = [reservation.name for reservation in saved.reservations]
    call.report({"imported": names}, f"Reservations imported: {len(names)}")
    if names:
        _put_in_force(call)
    warn_of(notice for reservation in saved.reservations for notice in vanished(site, reservation))


def restore_(call: Invocation) -> None:
    """A sound database takes the old state as one more change, so that the backup can undo this too."""
    if len(call.args.words) > 1:
        fail("restore takes one database file, by default the backup")
    source = Path(call.args.words[0]) if call.args.words else store.backup_of(call.path)
    old, contents = or_fail(store.read_snapshot(source))
    if aside := or_fail(store.recover(call.path, contents, mode_of(source))):
        warn(f"the damaged database is kept as {aside}")
    with copied(call):
        or_fail(store.transact(call.path, lambda book: (replacing(book, Site(()), old, call.now), None)))
    names = [reservation.name for reservation in listed(old)]
    call.report({"restored": names}, f"Reservations restored from {source}: {len(names)}")
