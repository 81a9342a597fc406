"""Choosing a reservation's nodes by count."""

from collections.abc import Sequence
from itertools import islice

from returns.curry import partial
from returns.result import Failure, Result, Success

from htools.reservations.book import Book
from htools.reservations.conflicts import outsiders, outsiders_on, reserved_nodes
from htools.reservations.records import Features, Refusal, Reservation
from htools.reservations.site import Site, full_name, in_order


def named_nodes(site: Site, given: Sequence[str]) -> Result[tuple[str, ...], Refusal]:
    names = [full_name(site, node) for node in given]
    if unknown := tuple(node for node, name in zip(given, names, strict=True) if name is None):
        return Failure(Refusal("invalid_node", "no such node", nodes=unknown, known=tuple(site.position)))
    return Success(in_order(site, filter(None, names)))


def partition_nodes(site: Site, partition: str | None) -> Result[tuple[str, ...], Refusal]:
    name, known = partition or site.default_partition, tuple(site.partitions)
    if name is None:
        return Failure(
            Refusal("no_default_partition", "there is no default partition, so one must be named", known=known)
        )
    if name not in site.partitions:
        return Failure(Refusal("invalid_partition", "no such partition", names=(name,), known=known))
    return Success(site.partitions[name].nodes)


def with_features(site: Site, features: Features, nodes: Sequence[str]) -> Result[Sequence[str], Refusal]:
    if not features:
        return Success(nodes)
    if unknown := tuple(name for _, name in features if name not in site.by_feature):
        return Failure(
            Refusal("invalid_feature", "no node has this feature", names=unknown, known=tuple(site.by_feature))
        )
    matching = frozenset(nodes)
    for operator, name in features:
        matching = matching & site.by_feature[name] if operator == "&" else matching | site.by_feature[name]
    return Success([node for node in nodes if node in matching])


def _least_to_move(site: Site, reservation: Reservation, nodes: Sequence[str], count: int, now: int) -> list[str]:
    def burden(node: str) -> tuple[int, int]:
        sizes = [job.size for job in outsiders_on(site, reservation, node, now)]
        return sum(sizes), len(sizes)

    return sorted(nodes, key=burden)[:count]


def _sparing_jobs(site: Site, reservation: Reservation, nodes: Sequence[str], count: int, now: int) -> list[str]:
    """Job by job, leave its nodes out unless too few would remain."""
    in_the_way = {job.name for job in outsiders(site, reservation, nodes, now)}
    left = frozenset(nodes)
    for job in site.jobs:
        if job.name in in_the_way and len(rest := left.difference(job.nodes)) >= count:
            left = rest
    return [node for node in nodes if node in left][:count]


def _best(site: Site, reservation: Reservation, nodes: Sequence[str], count: int, now: int) -> list[str]:
    """Up to `count` of the nodes: idle ones if there are enough, else those that will be free in time."""
    idle = list(islice((node for node in nodes if node not in site.running_on), count))
    if len(idle) == count:
        return idle
    if "IGNORE_JOBS" in reservation.flags:
        choose = _least_to_move if site.jobs_can_move else _sparing_jobs
        return choose(site, reservation, nodes, count, now)
    return list(islice((node for node in nodes if not any(outsiders_on(site, reservation, node, now))), count))


def pick(
    book: Book, site: Site, reservation: Reservation, count: int, now: int, among: frozenset[str] | None = None
) -> Result[tuple[str, ...], Refusal]:
    """The reservation's nodes and `count` more, all or none. `among` narrows the choice further."""

    def choose(matching: Sequence[str]) -> Result[tuple[str, ...], Refusal]:
        allowed = frozenset(matching) if "MAINT" in reservation.flags else site.available
        allowed = (allowed if among is None else allowed & among).difference(reservation.nodes)
        reserved = reserved_nodes(book, reservation, now)
        usable = [node for node in matching if node in allowed]
        unreserved = [node for node in usable if node not in reserved]
        shared = [node for node in usable if node in reserved and reservation.may_overlap]
        chosen = _best(site, reservation, unreserved, count, now)
        chosen += _best(site, reservation, shared, count - len(chosen), now)
        if len(chosen) == count:
            return Success(in_order(site, (*reservation.nodes, *chosen)))
        offered = len(unreserved) + len(shared)
        counts = {
            "unavailable or already its own": len(matching) - len(usable),
            "reserved": len(usable) - offered,
            "in use": offered - len(chosen),
        }
        causes = "".join(f", {number} {cause}" for cause, number in counts.items() if number)
        reason = f"{count} wanted, but {len(chosen)} of the {len(matching)} matching nodes are free{causes}"
        jobs = outsiders(site, reservation, unreserved + shared, now) if counts["in use"] else []
        return Failure(Refusal("nodes_busy", reason, jobs=tuple(job.name for job in jobs)))

    matching = partition_nodes(site, reservation.partition).bind(partial(with_features, site, reservation.features))
    return matching.bind(choose)


def shrunk(site: Site, nodes: tuple[str, ...], count: int) -> tuple[str, ...]:
    """Let go of vanished nodes, then of idle ones, the first first. If that is not enough, the first ones stay."""
    idle = sorted((node for node in nodes if node not in site.running_on), key=lambda node: node in site.position)
    dropped = frozenset(idle[: len(nodes) - count])
    return tuple(node for node in nodes if node not in dropped)[:count]
