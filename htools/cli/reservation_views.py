"""The verbs that show what is stored."""

import msgspec

from htools import store
from htools.cli.reservation_clock import or_refuse
from htools.cli.reservation_desk import Desk, warn_of
from htools.cli.shell import fail, or_fail, print_json
from htools.formats.scontrol.calendar import MAX_DAYS, calendar_entries, calendar_text
from htools.formats.scontrol.reports import event_entry, event_text, reservation_entry, reservation_text
from htools.formats.scontrol.saved import encode_book
from htools.formats.scontrol.words import WINDOW_KEYS
from htools.reservations.access import visible_to
from htools.reservations.book import Book, book_of, find, holds_in, listed
from htools.reservations.clock import DAY, MINUTE, WEEK, in_range
from htools.reservations.edits import nodes_matching
from htools.reservations.request import Request
from htools.reservations.schedule import Window
from htools.reservations.upkeep import vanished


def _visible(desk: Desk, book: Book) -> Book:
    return book if desk.args.viewer is None else book_of(visible_to(book, desk.site, desk.args.viewer), book.counter)


def show(desk: Desk) -> None:
    name, book = desk.request(("ReservationName",)).name, _visible(desk, desk.book())
    shown = listed(book) if name is None else [or_refuse(find(book, name), desk.zone)]
    if desk.args.json:
        print_json({each.name: reservation_entry(each, desk.zone, desk.now) for each in shown})
    else:
        print("\n\n".join(reservation_text(each, desk.zone, desk.now) for each in shown) or "No reservations")
    if desk.has_cluster:
        warn_of(notice for each in shown for notice in vanished(desk.site, each))


def events(desk: Desk) -> None:
    name = desk.request(("ReservationName",)).name
    desk.book()  # a missing or damaged database is an error here as for every other verb
    chosen = [event for event in or_fail(store.read_events(desk.path)) if name in (None, event.name)]
    if desk.args.json:
        print_json([event_entry(event, desk.zone) for event in chosen])
    else:
        print("\n".join(event_text(event, desk.zone) for event in chosen) or "No events")


def export(desk: Desk) -> None:
    desk.request(())
    if not store.exists(desk.path):
        fail(f"there is no reservation database at {desk.path}")
    print_json(msgspec.Raw(encode_book(desk.book())))


def _span(desk: Desk, request: Request) -> Window:
    start = request.start.instant if request.start else desk.now
    seconds = WEEK if request.duration_minutes is None else request.duration_minutes * MINUTE
    end = start + seconds if request.end is None else request.end
    if not (0 < end - start <= MAX_DAYS * DAY and in_range(end)):
        fail(f"invalid_time: a calendar runs forward, for at most {MAX_DAYS} days")
    return Window(start, end)


def calendar(desk: Desk) -> None:
    request = desk.request((*WINDOW_KEYS, "Nodes", "PartitionName", "Features"))
    span, reserved = _span(desk, request), desk.reserved()
    nodes = or_refuse(nodes_matching(reserved.site, request), desk.zone)
    shown = frozenset(nodes)
    holds = holds_in(_visible(desk, reserved.book), span)
    warn_of(notice for hold in holds for notice in vanished(reserved.site, hold.reservation))
    holds = [hold for hold in holds if not hold.reservation.nodes or not shown.isdisjoint(hold.reservation.nodes)]
    if desk.args.json:
        print_json(calendar_entries(holds, span, desk.zone))
    else:
        print(calendar_text(holds, nodes, span, desk.zone))
