"""The verbs that show what is stored."""

from collections.abc import Sequence

import msgspec
from returns.curry import partial
from returns.result import Failure, Result, Success

from htools.model.values import BadInput, unless
from htools.reservations import store
from htools.reservations.accounting import Event
from htools.reservations.book import Book, book_of, find, holds_in, listed
from htools.reservations.cli.invocation import Invocation, warn_of
from htools.reservations.edits import nodes_matching
from htools.reservations.jobs import visible_to
from htools.reservations.records import Hold, Refusal, Reservation
from htools.reservations.report import (
    MAX_DAYS,
    calendar_entries,
    calendar_text,
    event_entry,
    event_text,
    reservation_entry,
    reservation_text,
)
from htools.reservations.request import Request
from htools.reservations.schedule import DAY, WEEK, Window, in_range
from htools.reservations.scontrol.parser import WINDOW_KEYS
from htools.reservations.site import Site
from htools.reservations.store import encode_book
from htools.reservations.upkeep import vanished
from htools.shell.command import Outcome, print_json


def _visible(call: Invocation, book: Book) -> Result[Book, BadInput]:
    """Keep the reservations that the user of --as may see."""
    viewer = call.settings.viewer
    if viewer is None:
        return Success(book)
    return call.site.map(lambda site: book_of(visible_to(book, site, viewer), book.counter))


def show(call: Invocation) -> Outcome:
    return Result.do(
        _print_reservations(call, shown)
        for request in call.request(("ReservationName",))
        for book in call.book().bind(partial(_visible, call))
        for shown in call.granted(_named(book, request.name))
    )


def _named(book: Book, name: str | None) -> Result[list[Reservation], Refusal]:
    return Success(listed(book)) if name is None else find(book, name).map(lambda reservation: [reservation])


def _print_reservations(call: Invocation, shown: Sequence[Reservation]) -> int:
    entries = {reservation.name: reservation_entry(reservation, call.zone, call.now) for reservation in shown}
    texts = (reservation_text(reservation, call.zone, call.now) for reservation in shown)
    call.report(entries, "\n\n".join(texts) or "No reservations")
    if site := call.site.value_or(None):
        warn_of(notice for reservation in shown for notice in vanished(site, reservation))
    return 0


def events(call: Invocation) -> Outcome:
    return Result.do(
        _print_events(call, [event for event in stored if request.name in (None, event.name)])
        for request in call.request(("ReservationName",))
        for _ in call.book()  # a missing or corrupt database is an error here as for every other verb
        for stored in store.read_events(call.path)
    )


def _print_events(call: Invocation, chosen: Sequence[Event]) -> int:
    text = "\n".join(event_text(event, call.zone) for event in chosen) or "No events"
    return call.report([event_entry(event, call.zone) for event in chosen], text)


def export(call: Invocation) -> Outcome:
    def printed(book: Book) -> int:
        print_json(msgspec.Raw(encode_book(book)))
        return 0

    present = call.request(()).bind(partial(unless, [store.absence(call.path)]))
    return present.bind(lambda _: call.book()).map(printed)


def calendar(call: Invocation) -> Outcome:
    return Result.do(
        _print_calendar(call, reserved.site, holds_in(book, span), nodes, span)
        for request in call.request((*WINDOW_KEYS, "Nodes", "PartitionName", "Features"))
        for span in call.granted(_span(request, call.now))
        for reserved in call.reserved()
        for nodes in call.granted(nodes_matching(reserved.site, request))
        for book in _visible(call, reserved.book)
    )


def _span(request: Request, now: int) -> Result[Window, Refusal]:
    start, seconds = request.start_or(now), WEEK if request.seconds is None else request.seconds
    end = start + seconds if request.end is None else request.end
    if not (0 < end - start <= MAX_DAYS * DAY and in_range(end)):
        return Failure(Refusal("invalid_time", f"a calendar runs forward, for at most {MAX_DAYS} days"))
    return Success(Window(start, end))


def _print_calendar(call: Invocation, site: Site, holds: Sequence[Hold], nodes: Sequence[str], span: Window) -> int:
    warn_of(notice for hold in holds for notice in vanished(site, hold.reservation))
    shown = frozenset(nodes)
    holds = [hold for hold in holds if not hold.reservation.nodes or not shown.isdisjoint(hold.reservation.nodes)]
    if call.settings.output.json:
        print_json(calendar_entries(holds, span, call.zone))
    else:
        print(calendar_text(holds, nodes, span, call.zone))
    return 0
