"""The verbs that write the database, each in one transaction, and that copy it between master candidates."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from returns.curry import partial
from returns.pipeline import is_successful
from returns.result import Failure, Result, Success

from htools.ganeti.backend import LuxiBackend
from htools.ganeti.commands import add_cluster_tag
from htools.ganeti.peers import ANSWER_MARK, DAMAGE_MARK, PeerAnswer
from htools.model.cluster import Cluster
from htools.model.names import printable
from htools.model.tags import RESERVATIONS_IN_USE_TAG
from htools.model.values import BadInput
from htools.reservations import changes, store, upkeep
from htools.reservations.accounting import Change
from htools.reservations.book import Book, listed
from htools.reservations.cli.invocation import Invocation, allocator_database, warn, warn_of
from htools.reservations.cluster.site import impossible_tags
from htools.reservations.conflicts import outsiders
from htools.reservations.copies import Answers, ask_candidates, catch_up, distribute
from htools.reservations.loader import missing_database, warn_of_absence
from htools.reservations.records import Refusal, Reservation
from htools.reservations.report import event_entry, event_text, reservation_entry
from htools.reservations.request import Request
from htools.reservations.schedule import DAY
from htools.reservations.scontrol.parser import CREATE_KEYS, UPDATE_KEYS, with_window
from htools.reservations.site import Site
from htools.reservations.store import Saved, adopt, encode, mode_of, parse_export, read_history
from htools.reservations.upkeep import TickResult, vanished
from htools.reservations.wording import some_of
from htools.shell.command import Misuse, Outcome, print_warning, unless_misused
from htools.shell.files import read_file

Value = TypeVar("Value")

MAX_IMPORT_MIB = 128


def create(call: Invocation) -> Outcome:
    return Result.do(
        status
        for parsed in call.request(CREATE_KEYS)
        for request in call.granted(with_window(parsed))
        for site in call.site
        for change in _change(call, partial(changes.create, site=site, request=request, now=call.now), first=True)
        for status in _created(call, site, request, listed(change.book)[-1])
    )


def _created(call: Invocation, site: Site, request: Request, created: Reservation) -> Outcome:
    _announce(call, site, "created", created)
    tagged = _tag_cluster(call)
    ignored = request.node_count not in (None, len(created.nodes)) or (request.features and not request.restated)
    if request.nodes and ignored:
        print_warning("the nodes were named, so Features and NodeCnt had no part in choosing them")
    return tagged


def update(call: Invocation) -> Outcome:
    return Result.do(
        _announce(call, site, "updated", change.book.reservations[request.name or ""])
        for request in call.request(UPDATE_KEYS)
        for site in call.site
        for change in _change(call, partial(changes.update, site=site, request=request, now=call.now))
    )


def _announce(call: Invocation, site: Site, headline: str, reservation: Reservation) -> int:
    entry = reservation_entry(reservation, call.zone, call.now)
    call.report({reservation.name: entry}, f"Reservation {headline}: {reservation.name}")
    if tags := impossible_tags(reservation):
        rule = "Ganeti's tags have at most 128 characters, which are letters, digits and _.+*/:@-"
        print_warning(f"no instance can be given the tag {some_of(tags)}: {rule}")
    if jobs := outsiders(site, reservation, reservation.nodes, call.now):
        names = some_of([job.name for job in jobs])
        print_warning(f"its nodes are in use by {names}; `htools reservation vacate` plans the moves")
    return 0


def delete(call: Invocation) -> Outcome:
    return Result.do(
        call.report({"deleted": request.name}, f"Reservation deleted: {request.name}")
        for request in call.request(("ReservationName",))
        for site in call.site
        for _ in _change(call, partial(changes.delete, site=site, name=request.name, now=call.now))
    )


def tick(call: Invocation) -> Outcome:
    """Run the periodic pass. It is silent when there is nothing to tell, to suit cron."""
    return Result.do(
        _print_tick(call, done)
        for _ in call.request(())
        for site in call.site
        for done in _transact(call, partial(_tick, site, call.now))
    )


def _tick(site: Site, now: int, book: Book) -> tuple[Change, TickResult]:
    done = upkeep.tick(book, site, now)
    return done.change, done


def _print_tick(call: Invocation, done: TickResult) -> int:
    events = [event_entry(event, call.zone) for event in done.change.events]
    call.report(
        {"events": events, "purged": done.purged, "notices": done.notices, "jobs": dict(done.job_counts)},
        *(event_text(event, call.zone) for event in done.change.events),
        *(f"Reservation purged: {name}" for name in done.purged),
    )
    warn_of(() if call.settings.output.json else done.notices)
    return 0


def import_(call: Invocation) -> Outcome:
    if len(call.settings.words) != 1:
        return Failure(BadInput("import takes one file, as written by export"))
    (path,) = call.settings.words
    if path == call.settings.source.cluster == "-":
        return Failure(Misuse("only one of the file and the cluster can be stdin"))
    return Result.do(
        status
        for site in call.site
        for data in read_file(path, MAX_IMPORT_MIB)
        for saved in parse_export(data).alt(lambda fault: BadInput(f"cannot import {path}: {fault.message}"))
        for status in _import(call, site, saved)
    )


def _import(call: Invocation, site: Site, saved: Saved) -> Outcome:
    stored = _change(
        call, lambda book: changes.restore(book, site, saved.reservations, saved.counter, call.now), first=True
    )
    return stored.bind(lambda _: _report_import(call, site, saved))


def _report_import(call: Invocation, site: Site, saved: Saved) -> Outcome:
    names = [reservation.name for reservation in saved.reservations]
    call.report({"imported": names}, f"Reservations imported: {len(names)}")
    tagged = _tag_cluster(call) if names else Success(0)
    warn_of(notice for reservation in saved.reservations for notice in vanished(site, reservation))
    return tagged


def restore_(call: Invocation) -> Outcome:
    """Go back to a copy. An intact database takes it as one more change, so that the backup can undo this too."""
    words = call.settings.words
    if len(words) > 1:
        return Failure(BadInput("restore takes one database file, by default the backup"))
    source = Path(words[0]) if words else store.backup_of(call.path)

    def go_back(old: Book, aside: Path | None) -> Outcome:
        if aside:
            print_warning(f"the damaged database is kept as {aside}")
        names = [reservation.name for reservation in listed(old)]
        write = partial(
            store.transact, call.path, lambda book: (changes.replacing(book, Site(()), old, call.now), None)
        )
        done = f"Reservations restored from {source}: {len(names)}"
        return _with_copies(call, write).map(lambda _: call.report({"restored": names}, done))

    return Result.do(
        status
        for old, contents in store.read_snapshot(source)
        for aside in store.recover(call.path, contents, mode_of(source))
        for status in go_back(old, aside)
    )


def _change(
    call: Invocation, decide: Callable[[Book], Result[Change, Refusal]], first: bool = False
) -> Result[Change, BadInput]:
    return _transact(call, lambda book: ((outcome := decide(book)).value_or(None), outcome), first).bind(call.granted)


def _transact(
    call: Invocation, decide: Callable[[Book], tuple[Change | None, Value]], first: bool = False
) -> Result[Value, BadInput]:
    """Run one transaction. `first` lets a verb make the first database of a cluster that was tagged beforehand."""

    def write(cluster: Cluster) -> Result[Value, BadInput]:
        missing = missing_database(call.path, cluster)
        if missing and not first:
            return Failure(missing)
        warn_of_absence(None if first else call.settings.state)
        answer = store.transact(call.path, decide)
        if missing and is_successful(answer) and store.exists(call.path):
            print_warning(f"{call.path} is new, though the cluster's tags say that reservations are already in use")
        return answer

    return _with_copies(call, lambda: call.cluster.bind(write), first)


def _tag_cluster(call: Invocation) -> Outcome:
    """Tag the live cluster, so that whoever lacks the database refuses to plan: a new master, --rapi, the library."""
    socket, tag = call.settings.source.luxi, RESERVATIONS_IN_USE_TAG
    if socket is None:
        return Success(0)

    def add_tag(cluster: Cluster, database: Path) -> int:
        if call.path.resolve() != database.resolve():
            print_warning(
                f"the master's allocator reads {database}, so it does not heed the reservations in {call.path}"
            )
        elif tag not in cluster.tags:
            if is_successful(LuxiBackend(socket).tag_cluster(tag, "reservations are in use")):
                warn(f"the cluster gets the tag {tag}, so that a missing database is an error", "Note")
            else:
                print_warning(f"the master did not take the job that tags the cluster; run `{add_cluster_tag(tag)}`")
        return 0

    return Result.do(add_tag(cluster, path) for cluster in call.cluster for path in allocator_database(call.settings))


def _print_warnings(lines: Iterable[str]) -> None:
    for line in lines:
        print_warning(line)


def _with_copies(
    call: Invocation, write: Callable[[], Result[Value, BadInput]], first: bool = False
) -> Result[Value, BadInput]:
    """On the live cluster, fetch newer copies before a write and send it out after. A failed copy is only a warning."""

    def synchronized(cluster: Cluster) -> Result[Value, BadInput]:
        if not (first or store.exists(call.path) or RESERVATIONS_IN_USE_TAG in cluster.tags):
            return write()
        answers = ask_candidates(call.path, cluster)
        _print_warnings(catch_up(call.path, answers))
        written = write()
        if is_successful(written):
            _print_warnings(distribute(call.path, answers))
        return written

    return write() if call.settings.source.luxi is None or call.settings.no_copy else call.cluster.bind(synchronized)


def copy(call: Invocation) -> Outcome:
    return Result.do(
        status
        for _ in call.request(())
        for _ in unless_misused(None, (call.settings.source.luxi is None, "copy needs -L, on the master"))
        for cluster in call.cluster
        for status in _copy_to(call, ask_candidates(call.path, cluster))
    )


def _copy_to(call: Invocation, answers: Answers) -> Outcome:
    def send(_: object) -> Outcome:
        faults = distribute(call.path, answers, call.settings.force)
        done = [] if faults else [f"Other master candidates with the current reservations: {len(answers)}"]
        call.report({"candidates": list(answers), "faults": faults}, *done)
        _print_warnings(faults)
        return Failure(BadInput("not every master candidate has the current reservations")) if faults else Success(0)

    _print_warnings([] if call.settings.force else catch_up(call.path, answers))
    return store.read_snapshot(call.path).bind(send)


def peer(call: Invocation) -> Outcome:
    """Answer the master's `copy`, on another master candidate."""

    def printed(answer: PeerAnswer) -> int:
        print(ANSWER_MARK + encode(answer).decode())
        return 0

    def marked(fault: BadInput) -> BadInput:
        if isinstance(fault, store.DamagedDatabase):
            print(DAMAGE_MARK + printable(fault.cause))
        return fault

    match call.settings.words:
        case ["take", file]:
            return _take(call.path, Path(file), call.settings.force).map(printed).alt(marked)
        case ["revision" | "give" as wanted]:
            return Result.do(
                printed(PeerAnswer(history[-1] if history else None, contents))
                for history in read_history(call.path)
                for _, contents in (store.read_snapshot(call.path) if wanted == "give" else Success((Book(), b"")))
            ).alt(marked)
    return Failure(Misuse("peer takes `revision`, `give` or `take FILE`"))


def _take(path: Path, file: Path, force: bool) -> Result[PeerAnswer, BadInput]:
    """Adopt a snapshot that the master sent. Its file is deleted, with any that a broken transfer left a day ago."""
    sent = [snapshot for snapshot in path.parent.iterdir() if snapshot.name.startswith(f"{path.name}.sent.")]
    if file not in sent:
        return Failure(BadInput(f"{file} is not a snapshot that the master sent"))
    adopted = read_file(str(file)).bind(lambda contents: adopt(path, contents, mode_of(file), force))
    for snapshot in sent:
        with suppress(FileNotFoundError):
            if snapshot == file or snapshot.stat().st_ctime < time.time() - DAY:
                snapshot.unlink()
    return adopted.map(PeerAnswer)
