"""Advance reservations of nodes and licences, after Slurm's, as pure functions over a `Book`."""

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
