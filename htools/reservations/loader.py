"""Reading the reservations for a command that places instances. It never writes."""

from collections.abc import Callable
from pathlib import Path

from returns.curry import partial
from returns.pipeline import is_successful
from returns.result import Failure, Result, Success

from htools.allocator.admission import allocations_in, moves_in_emergency
from htools.allocator.answer import Allocator
from htools.allocator.hooks import Hooks
from htools.model.cluster import Cluster
from htools.model.requests import Request
from htools.model.tags import RESERVATION_TAG, RESERVATIONS_IN_USE_TAG, tag_values
from htools.model.values import BadInput
from htools.model.violation import Violation
from htools.reservations import store
from htools.reservations.book import Book
from htools.reservations.clock import reading_zone, time_from
from htools.reservations.cluster.hooks import Reserved, reservation_findings, reservation_hooks, reserved_at
from htools.shell.command import warn_once
from htools.shell.flags import DEFAULT_RESERVATIONS, Reserving


def missing_database(path: Path, cluster: Cluster) -> BadInput | None:
    if RESERVATIONS_IN_USE_TAG not in cluster.tags or store.exists(path):
        return None
    return BadInput(
        f"the cluster is tagged {RESERVATIONS_IN_USE_TAG}, but the reservation database {path} is missing; "
        "`htools reservation copy -L` fetches it from another master candidate"
    )


def absence_of(named: Path | str | None) -> tuple[str, ...]:
    """The warning for a path that was given, and may have been mistyped."""
    return (f"{absence}, so nothing counts as reserved",) if (absence := store.absence(named)) else ()


def warn_of_absence(named: Path | str | None) -> None:
    """Warn once, however often a command reads the reservations."""
    for warning in absence_of(named):
        warn_once(warning)


def read_book_of(path: Path, cluster: Cluster) -> Result[Book, BadInput]:
    missing = missing_database(path, cluster)
    return Failure(missing) if missing else store.read_book(path)


def mistyped(flag: str, named: Path | str | None) -> BadInput | None:
    """The error for a path on the command line that names no file."""
    return BadInput(f"{absence}; correct {flag}, or leave it out") if (absence := store.absence(named)) else None


def load_reserved(flags: Reserving, named: Path | None, cluster: Cluster) -> Result[Reserved, BadInput]:
    """Read the `named` database, or the default one. A verdict or a plan must not rest on a mistyped path."""
    # On a tagged cluster the file is more likely lost than mistyped, and that has its own remedy.
    if RESERVATIONS_IN_USE_TAG not in cluster.tags and (fault := mistyped("--reservations", flags.reservations)):
        return Failure(fault)
    zone = reading_zone()
    return time_from(flags.now, zone).bind(lambda now: _read_reserved(named, cluster, zone, now, warn=True))


def _read_reserved(named: Path | None, cluster: Cluster, zone: str, now: int, warn: bool) -> Result[Reserved, BadInput]:
    path = named or Path(DEFAULT_RESERVATIONS)
    if warn and not missing_database(path, cluster):
        warn_of_absence(named)
    return read_book_of(path, cluster).map(lambda book: reserved_at(book, cluster, zone, now))


def load_inspection(
    flags: Reserving, named: Path | None, cluster: Cluster, request: Request | None
) -> Result[tuple[Hooks, Callable[[Allocator], list[Violation]]], BadInput]:
    """Read the reservations, as hooks for the allocator and as an inspection for `htools check`."""
    return Result.do(
        (reservation_hooks(reserved, request), partial(reservation_findings, reserved))
        for reserved in load_reserved(flags, named, cluster)
    )


def _warning(*warnings: str) -> Hooks:
    return Hooks(admit=(lambda _cluster, _request: Success(warnings),))


def load_hooks(
    flags: Reserving, named: Path | None, cluster: Cluster, request: Request | None
) -> Result[Hooks, BadInput]:
    """Read the reservations, as hooks. If they cannot be read, only a move off an offline or drained node goes on.

    A request is answered even if the named database is absent, as it is until the first reservation is made.
    """
    if request is None:
        return load_reserved(flags, named, cluster).map(reservation_hooks)
    # An answer carries the warning only if it is a success, which one for a reservation's instance will not be.
    unreported = any(tag_values(RESERVATION_TAG, new.instance.tags) for new in allocations_in(request))
    zone = reading_zone()

    def hooks_at(now: int) -> Result[Hooks, BadInput]:
        read = _read_reserved(named, cluster, zone, now, warn=unreported)
        if is_successful(read) or not moves_in_emergency(cluster, request):
            return read.map(lambda reserved: reservation_hooks(reserved, request) + _warning(*absence_of(named)))
        return Success(_warning(f"this emergency move ignores reservations, because {read.failure().message}"))

    return time_from(flags.now, zone).bind(hooks_at)
