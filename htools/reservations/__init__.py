"""Advance reservations of nodes and licences, after Slurm's, as pure functions over a `Book`.

`hail` loads a part of this package on every call, so the public names are imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from htools.reservations.accounting import announce
    from htools.reservations.book import Book
    from htools.reservations.changes import create, delete, update
    from htools.reservations.clock import at_instant
    from htools.reservations.earliest import earliest_start
    from htools.reservations.edits import Request
    from htools.reservations.jobs import (
        attracting,
        can_start,
        is_overrunning,
        licenses_fit,
        submit,
        trimmed,
        usable_nodes,
        withheld_licenses,
    )
    from htools.reservations.records import Refusal
    from htools.reservations.site import Host, Job, Partition, Site
    from htools.reservations.upkeep import tick

__all__ = [
    "Book",
    "Host",
    "Job",
    "Partition",
    "Refusal",
    "Request",
    "Site",
    "announce",
    "at_instant",
    "attracting",
    "can_start",
    "create",
    "delete",
    "earliest_start",
    "is_overrunning",
    "licenses_fit",
    "submit",
    "tick",
    "trimmed",
    "update",
    "usable_nodes",
    "withheld_licenses",
]

_HOMES = ("records", "clock", "book", "site", "jobs", "accounting", "upkeep", "edits", "changes", "earliest")


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = (import_module(f"{__name__}.{home}") for home in _HOMES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))
