"""Reading the reservations for a command that places instances. It never writes."""

import argparse
from functools import cache
from pathlib import Path

from returns.pipeline import is_successful
from returns.result import Failure, Result, Success

from htools.allocator.admission import allocations_in, moves_in_emergency
from htools.allocator.hooks import Hooks
from htools.model.cluster import Cluster
from htools.model.requests import Request
from htools.model.tags import RESERVATION_TAG, RESERVATIONS_IN_USE_TAG, tag_values
from htools.model.values import BadInput
from htools.reservations import store
from htools.reservations.book import Book
from htools.reservations.cluster.hooks import Reserved, reservation_hooks, reserved_at
from htools.shell.clock import read_time, reading_zone
from htools.shell.command import or_fail, print_warning
from htools.shell.flags import DEFAULT_RESERVATIONS
from htools.shell.loader import named_database


def missing_database(path: Path, cluster: Cluster) -> BadInput | None:
    if RESERVATIONS_IN_USE_TAG not in cluster.tags or store.exists(path):
        return None
    return BadInput(
        f"the cluster is tagged {RESERVATIONS_IN_USE_TAG}, but the reservation database {path} is missing; "
        "`htools reservation copy -L` fetches it from another master candidate"
    )


def absence_of(named: Path | str | None) -> tuple[str, ...]:
    """The warning for a path that was given, and may have been mistyped."""
    if named is None or store.exists(Path(named)):
        return ()
    return (f"there is no reservation database at {named}, so nothing counts as reserved",)


@cache
def warn_of_absence(named: Path | str | None) -> None:
    """Once, however often a command reads the reservations."""
    for warning in absence_of(named):
        print_warning(warning)


def read_book_of(path: Path, cluster: Cluster) -> Result[Book, BadInput]:
    missing = missing_database(path, cluster)
    return Failure(missing) if missing else store.read_book(path)


def mistyped(flag: str, named: Path | str | None) -> BadInput | None:
    """The error for a path on the command line that names no file."""
    if named is None or store.exists(Path(named)):
        return None
    return BadInput(f"there is no reservation database at {named}; correct {flag}, or leave it out")


def load_reserved(args: argparse.Namespace, cluster: Cluster) -> Result[Reserved, BadInput]:
    """What `--reservations` and `--now` asked for. A verdict or a plan must not rest on a mistyped path."""
    # On a tagged cluster the file is more likely lost than mistyped, and that has its own remedy.
    fault = None if RESERVATIONS_IN_USE_TAG in cluster.tags else mistyped("--reservations", args.reservations)
    return Failure(fault) if fault else _read_reserved(args, cluster, warn=True)


def _read_reserved(args: argparse.Namespace, cluster: Cluster, warn: bool) -> Result[Reserved, BadInput]:
    named, zone = named_database(args), reading_zone()
    path, now = named or Path(DEFAULT_RESERVATIONS), read_time(args.now, zone)
    if warn and not missing_database(path, cluster):
        warn_of_absence(named)
    return read_book_of(path, cluster).map(lambda book: reserved_at(book, cluster, zone, now))


def _warning(*warnings: str) -> Hooks:
    return Hooks(admit=(lambda _cluster, _request: Success(warnings),))


def load_hooks(args: argparse.Namespace, cluster: Cluster, request: Request | None) -> Hooks:
    """Reservations that cannot be read stop everything but a move off a node that is offline or drained.

    A request is answered even if the named database is absent, as it is until the first reservation is made.
    """
    if request is None:
        return reservation_hooks(or_fail(load_reserved(args, cluster)))
    # An answer carries the warning only if it is a success, which one for a reservation's instance will not be.
    untold = any(tag_values(RESERVATION_TAG, new.instance.tags) for new in allocations_in(request))
    reserved = _read_reserved(args, cluster, warn=untold)
    if is_successful(reserved) or not moves_in_emergency(cluster, request):
        return reservation_hooks(or_fail(reserved), request) + _warning(*absence_of(named_database(args)))
    return _warning(f"this emergency move ignores reservations, because {reserved.failure().message}")
