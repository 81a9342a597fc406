"""All reservations as one persistent value, indexed by day so that a change looks only at its neighbours in time."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count
from operator import attrgetter

from msgspec import Struct
from pyrsistent import PMap, PSet, pmap, pset
from returns.result import Failure, Result, Success
from toolz import concat, valmap

from htools.model.values import replace
from htools.reservations.records import Hold, Refusal, Reservation
from htools.reservations.schedule import DAY, Window, first_window_in, second_at
from htools.reservations.site import indexed

LAST_ID = 9999
MAX_RESERVATIONS = 100_000
TOO_MANY = Refusal("not_supported", f"there can be at most {MAX_RESERVATIONS} reservations")

_MAX_DAYS_INDEXED = 8  # what lasts longer, or repeats, is indexed once, under `None`


class _Entry(Struct, frozen=True, gc=False):
    """A reservation in the index, with the bounds of all its occurrences at hand."""

    start: int
    end: int
    reservation: Reservation


class Book(Struct, frozen=True):
    """The set of reservations.

    Make one with `Book()` or `book_of`, and change it with `put` and `drop`, which keep the indexes true.
    """

    reservations: PMap[str, Reservation] = pmap()
    counter: int = 0  # the id given out last
    maintenance: frozenset[str] = frozenset()  # the nodes that accounting last knew to be in maintenance
    next_serial: int = 0
    ids: PSet[int] = pset()
    by_day: PMap[int | None, tuple[_Entry, ...]] = pmap()


def _days(span: Window) -> range:
    return range(span.start // DAY, (span.end - 1) // DAY + 1)


def _index_entries(reservation: Reservation) -> list[tuple[int | None, _Entry]]:
    extent = reservation.schedule.extent
    days, entry = _days(extent), _Entry(extent.start, extent.end, reservation)
    return [(day, entry) for day in days] if len(days) <= _MAX_DAYS_INDEXED else [(None, entry)]


def book_of(reservations: Sequence[Reservation], counter: int, maintenance: frozenset[str] = frozenset()) -> Book:
    """Build a book, with its indexes, from reservations."""
    by_day = indexed(concat(map(_index_entries, reservations)))
    return Book(
        reservations=pmap({reservation.name: reservation for reservation in reservations}),
        counter=counter,
        maintenance=maintenance,
        next_serial=1 + max((reservation.serial for reservation in reservations), default=-1),
        ids=pset([reservation.id for reservation in reservations]),
        by_day=pmap(valmap(tuple, by_day)),
    )


def drop(book: Book, name: str) -> Book:
    """Remove a reservation, if the book has it."""
    old = book.reservations.get(name)
    if old is None:
        return book
    by_day = book.by_day
    for day, _ in _index_entries(old):
        rest = tuple(other for other in by_day[day] if other.reservation.name != name)
        by_day = by_day.set(day, rest) if rest else by_day.remove(day)
    return replace(book, reservations=book.reservations.remove(name), ids=book.ids.remove(old.id), by_day=by_day)


def put(book: Book, reservation: Reservation) -> Book:
    """Add a reservation, in place of any with its name."""
    rest = drop(book, reservation.name)
    by_day = rest.by_day
    for day, entry in _index_entries(reservation):
        by_day = by_day.set(day, (*by_day.get(day, ()), entry))
    return replace(
        rest,
        reservations=rest.reservations.set(reservation.name, reservation),
        next_serial=max(rest.next_serial, reservation.serial + 1),
        ids=rest.ids.add(reservation.id),
        by_day=by_day,
    )


def find(book: Book, name: str | None) -> Result[Reservation, Refusal]:
    """Look up a reservation by name."""
    if not name:
        return Failure(Refusal("invalid_reservation", "a reservation must be named"))
    if reservation := book.reservations.get(name):
        return Success(reservation)
    return Failure(Refusal("invalid_reservation", "no such reservation", names=(name,), known=tuple(book.reservations)))


def _by_age(reservations: Iterable[Reservation]) -> list[Reservation]:
    return sorted(reservations, key=attrgetter("serial"))


def listed(book: Book) -> list[Reservation]:
    """Every reservation, in the order of creation."""
    return _by_age(book.reservations.values())


def near(book: Book, span: Window) -> list[Reservation]:
    """Every reservation with an occurrence in the span, and some without, in the order of creation."""
    days = _days(span)
    if len(days) > len(book.by_day):
        return listed(book)
    start, end = span
    buckets = (book.by_day.get(day, ()) for day in (None, *days))
    met = [entry.reservation for bucket in buckets for entry in bucket if entry.start < end and start < entry.end]
    return _by_age({reservation.name: reservation for reservation in met}.values())


def holds_in(book: Book, span: Window) -> list[Hold]:
    """The first occurrence in the span of each reservation that has one."""
    return [Hold(other, window) for other in near(book, span) if (window := first_window_in(other.schedule, span))]


def maintenance_nodes(book: Book, now: int) -> frozenset[str]:
    """The nodes under an active `MAINT` reservation. Derived, so the mark cannot be stranded."""
    active = (hold.reservation for hold in holds_in(book, second_at(now)))
    return frozenset(node for reservation in active if "MAINT" in reservation.flags for node in reservation.nodes)


def free_ids(book: Book) -> Iterator[int]:
    """The unused ids from the counter on. They wrap after `LAST_ID`, and pass it only when they run out."""
    if len(book.ids) >= LAST_ID:
        turn: Iterable[int] = count(book.counter + 1)
    else:
        last = min(book.counter, LAST_ID)
        turn = chain(range(last + 1, LAST_ID + 1), range(1, last + 1), count(LAST_ID + 1))
    return (number for number in turn if number not in book.ids)
