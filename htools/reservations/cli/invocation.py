"""What every verb of `htools reservation` starts from."""

import argparse
import sys
from collections.abc import Collection, Iterable
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from returns.result import Result

from htools.ganeti.plugin.master_flags import master_database
from htools.model.cluster import Cluster
from htools.model.names import printable
from htools.reservations import store
from htools.reservations.book import Book
from htools.reservations.cluster.hooks import Reserved, reserved_at
from htools.reservations.cluster.site import cluster_tag_faults, site_of
from htools.reservations.loader import read_book_of, warn_of_absence
from htools.reservations.records import Refusal
from htools.reservations.request import Request
from htools.reservations.scontrol.parser import parse_words
from htools.reservations.site import Site
from htools.reservations.upkeep import Notice, notice_text
from htools.shell.clock import local_zone, or_refuse, read_time
from htools.shell.command import misused, or_fail, print_json
from htools.shell.flags import DEFAULT_RESERVATIONS, is_live
from htools.shell.legacy import cluster_for_moves, cluster_from

Value = TypeVar("Value")


def warn(warning: str, level: str = "Warning") -> None:
    print(f"{level}: {printable(warning)}", file=sys.stderr)


def warn_of(notices: Iterable[Notice]) -> None:
    for notice in notices:
        warn(notice_text(notice), "URGENT" if notice.urgent else "Warning")


class Invocation:
    """The arguments, the time, and the cluster, which is read when it is first needed."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.path = self.allocator_path if args.state is None else Path(args.state)
        self.zone = local_zone()
        self.now = read_time(args.now, self.zone)

    @property
    def allocator_path(self) -> Path:
        """The database that the allocator reads. Only with -L can that be known to be another than the default."""
        return (master_database(self.args.luxi) if self.args.luxi else None) or Path(DEFAULT_RESERVATIONS)

    @property
    def has_cluster(self) -> bool:
        return self.args.cluster is not None or is_live(self.args)

    @cached_property
    def cluster(self) -> Cluster:
        if not self.has_cluster:
            misused("this needs the cluster: give --cluster CLUSTER, or -L on the master")
        cluster = (cluster_for_moves if self.args.verb == "vacate" else cluster_from)(self.args)
        for fault in cluster_tag_faults(cluster):
            warn(f"on the cluster, {fault}")
        return cluster

    @cached_property
    def site(self) -> Site:
        return site_of(self.cluster, self.zone, self.now)

    def request(self, keys: Collection[str]) -> Request:
        """As in scontrol, the word `reservation` may come first, and a name may stand alone."""
        words = self.args.words
        if words and words[0].lower() in ("reservation", "reservations", "res"):
            words = words[1:]
        if words and "=" not in words[0] and words[0].lower() != "skip" and "ReservationName" in keys:
            words = [f"ReservationName={words[0]}", *words[1:]]
        return self.granted(parse_words(words, keys, self.zone, self.now))

    def granted(self, outcome: Result[Value, Refusal]) -> Value:
        return or_refuse(outcome, self.zone)

    def report(self, document: object, *lines: str) -> None:
        if self.args.json:
            print_json(document)
        elif lines:
            print(*lines, sep="\n", flush=True)

    def book(self) -> Book:
        book = or_fail(read_book_of(self.path, self.cluster) if self.has_cluster else store.read_book(self.path))
        warn_of_absence(self.args.state)
        return book

    def reserved(self) -> Reserved:
        return reserved_at(self.book(), self.cluster, self.zone, self.now)
