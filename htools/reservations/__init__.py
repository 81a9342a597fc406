"""Advance reservations of nodes and licences, after Slurm's, as pure functions over a `Book`."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from htools.reservations.accounting import announce
    from htools.reservations.book import Book
    from htools.reservations.changes import create, delete, update
    from htools.reservations.earliest import earliest_start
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
    from htools.reservations.request import Request
    from htools.reservations.schedule import at_instant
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

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import a name on first use, so that importing one module of this package does not load the others."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        parts = ("site", "book", "request", "schedule", "jobs", "accounting", "upkeep", "changes", "earliest")
        modules = (import_module(f"{__name__}.{part}") for part in parts)
        return next(getattr(module, name) for module in modules if hasattr(module, name))

    def __dir__() -> list[str]:
        return list(__all__)
