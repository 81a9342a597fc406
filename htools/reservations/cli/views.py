"""The verbs that show what is stored."""

import msgspec

from htools.reservations import store
from htools.reservations.book import Book, book_of, find, holds_in, listed
from htools.reservations.cli.invocation import Invocation, warn_of
from htools.reservations.edits import nodes_matching
from htools.reservations.jobs import visible_to
from htools.reservations.report.show import (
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
from htools.reservations.store.saved import encode_book
from htools.reservations.upkeep import vanished
from htools.shell.command import fail, or_fail, print_json


def _visible(call: Invocation, book: Book) -> Book:
    return book if call.args.viewer is None else book_of(visible_to(book, call.site, call.args.viewer), book.counter)


def show(call: Invocation) -> None:
    name, book = call.request(("ReservationName",)).name, _visible(call, call.book())
    shown = listed(book) if name is None else [call.granted(find(book, name))]
    text = "\n\n".join(reservation_text(reservation, call.zone, call.now) for reservation in shown) or "No reservations"
    call.report({reservation.name: reservation_entry(reservation, call.zone, call.now) for reservation in shown}, text)
    if call.has_cluster:
        warn_of(notice for reservation in shown for notice in vanished(call.site, reservation))


def events(call: Invocation) -> None:
    name = call.request(("ReservationName",)).name
    call.book()  # a missing or damaged database is an error here as for every other verb
    chosen = [event for event in or_fail(store.read_events(call.path)) if name in (None, event.name)]
    text = "\n".join(event_text(event, call.zone) for event in chosen) or "No events"
    call.report([event_entry(event, call.zone) for event in chosen], text)


def export(call: Invocation) -> None:
    call.request(())
    if not store.exists(call.path):
        fail(f"there is no reservation database at {call.path}")
    print_json(msgspec.Raw(encode_book(call.book())))


def _span(call: Invocation, request: Request) -> Window:
    start, seconds = request.start_or(call.now), WEEK if request.seconds is None else request.seconds
    end = start + seconds if request.end is None else request.end
    if not (0 < end - start <= MAX_DAYS * DAY and in_range(end)):
        fail(f"invalid_time: a calendar runs forward, for at most {MAX_DAYS} days")
    return Window(start, end)


def calendar(call: Invocation) -> None:
    request = call.request((*WINDOW_KEYS, "Nodes", "PartitionName", "Features"))
    span, reserved = _span(call, request), call.reserved()
    nodes = call.granted(nodes_matching(reserved.site, request))
    shown = frozenset(nodes)
    holds = holds_in(_visible(call, reserved.book), span)
    warn_of(notice for hold in holds for notice in vanished(reserved.site, hold.reservation))
    holds = [hold for hold in holds if not hold.reservation.nodes or not shown.isdisjoint(hold.reservation.nodes)]
    if call.args.json:
        print_json(calendar_entries(holds, span, call.zone))
    else:
        print(calendar_text(holds, nodes, span, call.zone))
