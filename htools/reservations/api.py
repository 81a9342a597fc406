"""A cluster that carries its reservations, and the hooks through which they bind every question."""

from datetime import datetime
from os import PathLike, fspath
from pathlib import Path
from typing import TypeAlias

from msgspec.structs import fields
from returns.curry import partial

from htools.allocator.admission import allocations_in
from htools.allocator.hooks import NO_HOOKS, Hooks
from htools.check.findings import Inspection
from htools.errors import InputError, or_raise
from htools.model.cluster import Cluster
from htools.model.requests import Request
from htools.model.tags import LICENSE_TAG, RESERVATION_TAG, RESERVATIONS_IN_USE_TAG, tags_with
from htools.model.values import replace
from htools.reservations.book import Book
from htools.reservations.clock import local_zone, time_from
from htools.reservations.cluster.hooks import Reserved, reservation_findings, reservation_hooks, reserved_at
from htools.shell.visible import hide_account

# The path of a reservation database, or the reservations themselves.
Reservations: TypeAlias = str | PathLike[str] | Book
# A `datetime`, or a time as `--now` takes it.
Time: TypeAlias = datetime | str


class ReservedCluster(Cluster, frozen=True, kw_only=True):
    """A cluster with its reservations, which `replace` keeps. With no `book`, reservations are left out."""

    book: Book | None
    zone: str
    now: int


def set_reservations(cluster: Cluster, reservations: Reservations | None, *, now: Time | None = None) -> Cluster:
    """Attach reservations, as they hold at `now`, which is by default the present. None plans without any."""
    zone = local_zone().value_or("UTC")
    book = reservations if isinstance(reservations, Book | None) else _read_book(reservations)
    facts = {field.name: getattr(cluster, field.name) for field in fields(Cluster)}
    text = f"uts{int(now.timestamp())}" if isinstance(now, datetime) else None if now is None else str(now)
    return ReservedCluster(**facts, book=book, zone=zone, now=or_raise(time_from(text, zone)))


def _read_book(path: str | PathLike[str]) -> Book:
    from htools.reservations import store  # for start-up: SQLite

    if not store.exists(Path(path)):
        raise InputError(f"there is no reservation database at {hide_account(fspath(path))}")
    return or_raise(store.read_book(Path(path)))


def reserved_in(cluster: Cluster, request: Request | None = None) -> Reserved | None:
    """The reservations that apply to the cluster. It raises `InputError` if its reservations were not given."""
    if isinstance(cluster, ReservedCluster):
        return None if cluster.book is None else reserved_at(cluster.book, cluster, cluster.zone, cluster.now)
    if RESERVATIONS_IN_USE_TAG in cluster.tags:
        raise InputError(
            f"the cluster is tagged {RESERVATIONS_IN_USE_TAG}, but its reservations were not given; pass "
            "reservations=DB to htools.load, or no_reservations=True to plan without them"
        )
    # As in hail, licences are counted and a reservation's name is looked up even where nothing is reserved.
    new = [allocation.instance.tags for allocation in allocations_in(request)] if request else []
    if any(tags_with((RESERVATION_TAG, LICENSE_TAG), tags) for tags in (cluster.tags, *new)):
        return reserved_in(set_reservations(cluster, Book()))
    return None


def hooks_for(cluster: Cluster, request: Request | None = None) -> Hooks:
    reserved = reserved_in(cluster, request)
    hooks = NO_HOOKS if reserved is None else reservation_hooks(reserved, request)
    return Hooks(prepare=(_without_earlier_maintenance,)) + hooks if isinstance(cluster, ReservedCluster) else hooks


def _without_earlier_maintenance(cluster: Cluster) -> Cluster:
    """Clear the maintenance marks in a result's cluster, which hold only for that request and time."""
    marked = {
        node.name: replace(node, failover_target=True) for node in cluster.nodes.values() if not node.failover_target
    }
    return replace(cluster, nodes=cluster.nodes.update(marked)) if marked else cluster


def inspections_for(cluster: Cluster) -> list[Inspection]:
    reserved = reserved_in(cluster)
    return [] if reserved is None else [partial(reservation_findings, reserved)]
