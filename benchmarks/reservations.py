"""The speed of reservations: creating them in the pure core, and what 1,000 stored ones add to a call of `hail`.

Run it as `python -m benchmarks.reservations`.
"""

import json
import random
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean

from returns.pipeline import is_successful

from benchmarks.requests import large_cluster, newcomers
from benchmarks.timing import BIN, import_floor_s, timed, verdict
from htools.model.cluster import Cluster
from htools.model.values import replace
from htools.reservations import Book, Request, Site, at_instant, create, store
from htools.reservations.accounting import Change
from htools.reservations.book import holds_in
from htools.reservations.cluster.site import site_of
from htools.reservations.schedule import DAY, HOUR, second_at
from tests.support.messages import allocate, message

NOW = 1_930_003_200  # 2031-02-28, at midnight
HAIL_RUNS = 15


def requests(site: Site, count: int) -> list[Request]:
    """Within one year, so that ten times as many are also ten times as dense. Half name a node, half ask a count."""
    dice = random.Random(1)

    def request(number: int) -> Request:
        named = (dice.choice(site.hosts).name,) if number % 2 else None
        # The first few are under way when `hail` is asked.
        start = NOW if number < 10 else NOW + dice.randrange(0, 365 * DAY, HOUR)
        return Request(
            name=f"r{number}",
            start=at_instant(start, site.zone),
            duration_minutes=dice.choice((60, 240, 480, 1440)),
            users=(f"user{number % 50}",),
            nodes=named,
            node_count=None if named else dice.randint(1, 4),
            flags=("IGNORE_JOBS",) if site.jobs else (),
        )

    return [request(number) for number in range(2 * count)]


def fill(site: Site, count: int) -> tuple[Book, float]:
    """A book of `count` reservations and the CPU time it took, that of the refused attempts included."""
    book, asked = Book(), iter(requests(site, count))
    began = time.process_time()
    while len(book.reservations) < count:
        outcome = create(book, site, next(asked), NOW)
        if is_successful(outcome):
            book = outcome.unwrap().book
    return book, time.process_time() - began


def hail_times(cluster: Cluster, book: Book) -> tuple[float, float]:
    """Without reservations and with them, in turns, so that both meet the same noise."""
    with tempfile.TemporaryDirectory() as folder:
        request, database = Path(folder, "request.json"), Path(folder, "db")
        request.write_text(json.dumps(message(cluster, allocate(newcomers(1)[0]))))
        store.transact(database, lambda _: (Change(book), None)).unwrap()
        plain = [BIN / "hail", request]
        reserved = [*plain, f"--reservations={database}", f"--now=uts{NOW}"]
        runs = [(timed(*plain), timed(*reserved)) for _ in range(HAIL_RUNS)]
    (without, _), (with_them, output) = min(run[0] for run in runs), min(run[1] for run in runs)
    reply = json.loads(output)
    held = {node for hold in holds_in(book, second_at(NOW)) for node in hold.reservation.nodes}
    if not (reply["success"] and held and held.isdisjoint(reply["result"])):
        sys.exit(f"hail did not honour the reservations: {reply}")
    return without, with_them


def main() -> int:
    cluster = large_cluster(200)
    site = site_of(cluster, "Europe/Berlin", NOW)
    floor = import_floor_s()
    idle = replace(site, jobs=())
    # Means over equal work, in turns: the best of several short runs would catch a quiet moment that no long run has.
    rounds = [(mean(fill(idle, 1000)[1] for _ in range(10)), fill(idle, 10_000)[1]) for _ in range(2)]
    thousand, ten_thousand = map(mean, zip(*rounds, strict=True))
    book, _ = fill(idle, 1000)
    without, with_them = hail_times(cluster, book)
    floors, growth, added = thousand / floor, ten_thousand / thousand, with_them / without - 1
    met = [
        verdict(f"1,000 creations: {thousand:.2f} s, {floors:.1f} times the import time (target 5)", floors < 5),
        verdict(f"10,000 creations: {ten_thousand:.2f} s, {growth:.1f} times as long (target 15)", growth <= 15),
        verdict(
            f"hail on 200 nodes: {without:.3f} s, and {with_them:.3f} s with 1,000 reservations, "
            f"{added:.0%} more (target 25%)",
            added < 0.25,
        ),
    ]
    each_ms = 1000 * fill(site, 200)[1] / 200
    print(f"one creation with IGNORE_JOBS among {len(site.jobs):,} instances: {each_ms:.1f} ms (no target)")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
