"""What every verb of `htools reservation` starts from."""

import sys
from collections.abc import Collection, Iterable
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from msgspec import Struct
from returns.curry import partial
from returns.pipeline import is_successful
from returns.result import Failure, Result, Success

from htools.ganeti.plugin.master_flags import database_of_master
from htools.model.cluster import Cluster
from htools.model.names import printable
from htools.model.values import BadInput
from htools.plans.cli.command import PlanSettings
from htools.reservations import store
from htools.reservations.book import Book
from htools.reservations.clock import local_zone, time_from
from htools.reservations.cluster.hooks import Reserved, reserved_at
from htools.reservations.cluster.site import cluster_tag_faults, site_of
from htools.reservations.loader import read_book_of, warn_of_absence
from htools.reservations.records import Refusal
from htools.reservations.request import Request
from htools.reservations.scontrol.parser import parse_words
from htools.reservations.site import Site
from htools.reservations.upkeep import Notice, notice_text
from htools.reservations.wording import refusal_text
from htools.shell.command import Misuse, print_json, print_warning
from htools.shell.flags import DEFAULT_RESERVATIONS, Inputs
from htools.shell.loader import as_flagged, load_cluster, read_source

Value = TypeVar("Value")

_ADVICE_ABOUT_JOBS = {
    "nodes_busy": "; Flags=IGNORE_JOBS takes them all the same, and `htools reservation vacate` plans the moves",
    "reservation_busy": "; remove their htools:reservation: tags first",
}


class ReservationSettings(PlanSettings, frozen=True):
    verb: str = ""
    words: tuple[str, ...] = ()
    state: str | None = None
    viewer: str | None = None
    no_copy: bool = False
    force: bool = False
    size: tuple[str, ...] = ()
    migrate_only: bool = False
    allow_downtime: bool = False
    table: bool = False


def warn(warning: str, level: str) -> None:
    print(f"{level}: {printable(warning)}", file=sys.stderr)


def warn_of(notices: Iterable[Notice]) -> None:
    for notice in notices:
        warn(notice_text(notice), "URGENT" if notice.urgent else "Warning")


def allocator_database(settings: Inputs) -> Result[Path, BadInput]:
    """Find the database that the allocator reads. Only with -L can that be known to be another than the default."""
    default, socket = Path(DEFAULT_RESERVATIONS), settings.source.luxi
    return database_of_master(socket).map(lambda named: named or default) if socket else Success(default)


class Invocation(Struct, frozen=True, dict=True):
    """The settings, the database's path, the time, and the cluster, which is read when it is first needed."""

    settings: ReservationSettings
    path: Path
    zone: str
    now: int

    @property
    def has_cluster(self) -> bool:
        return self.settings.source.cluster is not None or self.settings.source.is_live

    @cached_property
    def cluster(self) -> Result[Cluster, BadInput]:
        if not self.has_cluster:
            return Failure(Misuse("this needs the cluster: give --cluster CLUSTER, or -L on the master"))
        source, verb = self.settings.source, self.settings.verb
        if source.is_live and verb not in ("when", "vacate"):
            # A warning about storage bears only on placing, and cron would mail it at every pass.
            loaded = read_source(source).map(lambda snapshot: snapshot.cluster)
        else:
            loaded = load_cluster(source, "plan" if verb == "vacate" else "none")
        for fault in loaded.map(cluster_tag_faults).value_or(()):
            print_warning(f"on the cluster, {fault}")
        return loaded.bind(lambda cluster: as_flagged(self.settings.placing, cluster))

    @cached_property
    def site(self) -> Result[Site, BadInput]:
        return self.cluster.map(lambda cluster: site_of(cluster, self.zone, self.now))

    def request(self, keys: Collection[str]) -> Result[Request, BadInput]:
        """Parse the words. As in scontrol, `reservation` may come first, and a name may stand alone."""
        words = self.settings.words
        if words and words[0].lower() in ("reservation", "reservations", "res"):
            words = words[1:]
        if words and "=" not in words[0] and words[0].lower() != "skip" and "ReservationName" in keys:
            words = (f"ReservationName={words[0]}", *words[1:])
        return self.granted(parse_words(words, keys, self.zone, self.now))

    def granted(self, outcome: Result[Value, Refusal]) -> Result[Value, BadInput]:
        """Turn a refusal into the command's error."""
        return outcome.alt(lambda refusal: BadInput(self.refusal_text(refusal)))

    def refusal_text(self, refusal: Refusal) -> str:
        return refusal_text(refusal, self.zone) + (_ADVICE_ABOUT_JOBS.get(refusal.kind, "") if refusal.jobs else "")

    def report(self, document: object, *lines: str) -> int:
        """Print the document as JSON, or else the lines, and return the exit status."""
        if self.settings.output.json:
            print_json(document)
        elif lines:
            print(*lines, sep="\n", flush=True)
        return 0

    def book(self) -> Result[Book, BadInput]:
        read = self.cluster.bind(partial(read_book_of, self.path)) if self.has_cluster else store.read_book(self.path)
        if is_successful(read):
            warn_of_absence(self.settings.state)
        return read

    def reserved(self) -> Result[Reserved, BadInput]:
        return Result.do(
            reserved_at(book, cluster, self.zone, self.now) for book in self.book() for cluster in self.cluster
        )


def invocation(settings: ReservationSettings) -> Result[Invocation, BadInput]:
    return Result.do(
        Invocation(settings, path, zone, now)
        for path in (allocator_database(settings) if settings.state is None else Success(Path(settings.state)))
        for zone in local_zone()
        for now in time_from(settings.reserving.now, zone)
    )
