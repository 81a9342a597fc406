"""The verbs that write the database, each in one transaction, and that copy it between master candidates."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from returns.pipeline import is_successful
from returns.result import Result

from htools.ganeti.job_queue import submit
from htools.ganeti.peers import ANSWER_MARK, PeerAnswer
from htools.model.tags import RESERVATIONS_IN_USE_TAG
from htools.model.values import BadInput
from htools.reservations import changes, store, upkeep
from htools.reservations.accounting import Change
from htools.reservations.book import Book, listed
from htools.reservations.changes import replacing, restore
from htools.reservations.cli.invocation import Invocation, warn, warn_of
from htools.reservations.cluster.site import impossible_tags
from htools.reservations.conflicts import outsiders
from htools.reservations.loader import missing_database, warn_of_absence
from htools.reservations.records import Refusal, Reservation
from htools.reservations.report.show import event_entry, event_text, reservation_entry
from htools.reservations.schedule import DAY
from htools.reservations.scontrol.parser import CREATE_KEYS, UPDATE_KEYS, with_window
from htools.reservations.site import Site
from htools.reservations.store import adopt, mode_of, read_history
from htools.reservations.store.copies import ask_candidates, catch_up, distribute
from htools.reservations.store.saved import encode, parse_export
from htools.reservations.upkeep import vanished
from htools.reservations.wording import some_of
from htools.shell.command import fail, misused, or_fail, read_input


@contextmanager
def copied(call: Invocation, first: bool = False) -> Iterator[None]:
    """Around a change on the live cluster. A failed copy is only a warning, since the change itself has been made."""
    live = call.args.luxi is not None and not call.args.no_copy
    if not (live and (first or store.exists(call.path) or RESERVATIONS_IN_USE_TAG in call.cluster.tags)):
        yield
        return
    answers = ask_candidates(call.path, call.cluster)
    for line in catch_up(call.path, answers):
        warn(line)
    yield
    for line in distribute(call.path, answers):
        warn(line)


def copy(call: Invocation) -> None:
    call.request(())
    if call.args.luxi is None:
        misused("copy needs -L, on the master")
    answers = ask_candidates(call.path, call.cluster)
    for line in [] if call.args.force else catch_up(call.path, answers):
        warn(line)
    or_fail(store.read_snapshot(call.path))
    faults = distribute(call.path, answers, call.args.force)
    done = [] if faults else [f"Other master candidates with the current reservations: {len(answers)}"]
    call.report({"candidates": list(answers), "faults": faults}, *done)
    for fault in faults:
        warn(fault)
    if faults:
        fail("not every master candidate has the current reservations")


def _take(path: Path, file: Path, force: bool) -> PeerAnswer:
    """The file is used up, and so is any that a broken transfer left a day ago."""
    sent = [snapshot for snapshot in path.parent.iterdir() if snapshot.name.startswith(f"{path.name}.sent.")]
    if file not in sent:
        fail(f"{file} is not a snapshot that the master sent")
    adopted = adopt(path, read_input(str(file)), mode_of(file), force)
    for snapshot in sent:
        with suppress(FileNotFoundError):
            if snapshot == file or snapshot.stat().st_ctime < time.time() - DAY:
                snapshot.unlink()
    return PeerAnswer(or_fail(adopted))


def peer(call: Invocation) -> None:
    match call.args.words:
        case ["take", file]:
            answer = _take(call.path, Path(file), call.args.force)
        case ["revision" | "give" as wanted]:
            history = or_fail(read_history(call.path))
            contents = or_fail(store.read_snapshot(call.path))[1] if wanted == "give" else b""
            answer = PeerAnswer(history[-1] if history else None, contents)
        case _:
            misused("peer takes `revision`, `give` or `take FILE`")
    print(ANSWER_MARK + encode(answer).decode())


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


def _tag_cluster(call: Invocation) -> None:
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
    _tag_cluster(call)
    ignored = request.node_count not in (None, len(created.nodes)) or (request.features and not request.restated)
    if request.nodes and ignored:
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
        _tag_cluster(call)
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
