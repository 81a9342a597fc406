"""What reservations need to know of a scheduler: its nodes, partitions, people, licences and jobs."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Literal, TypeAlias, TypeVar

from msgspec import Struct
from pyrsistent import PMap, pmap
from toolz import groupby, valmap

from htools.reservations.records import NO_LICENSES, Licenses, unsigned
from htools.reservations.schedule import UNLIMITED_MINUTES

Association: TypeAlias = tuple[str, str]  # a user, and an account that the user may charge
Key = TypeVar("Key")
Value = TypeVar("Value")


class Host(Struct, frozen=True):
    """A node, as far as reservations care."""

    name: str
    cpus: int = 1
    features: frozenset[str] = frozenset()
    available: bool = True


class Partition(Struct, frozen=True):
    nodes: tuple[str, ...]  # in configuration order
    max_minutes: int = UNLIMITED_MINUTES
    gang_shares: int = 1  # how many jobs share a node in time slices


class Job(Struct, frozen=True):
    """A job, pending or running. On a Ganeti cluster, an instance."""

    name: str
    state: Literal["pending", "running", "finished"] = "pending"  # a suspended job counts as running
    user: str | None = None
    account: str | None = None
    reservation: str | None = None
    partition: str | None = None
    nodes: tuple[str, ...] = ()  # those it holds, or while pending those it requires
    node_count: int = 1
    licenses: Licenses = NO_LICENSES
    limit_minutes: int | None = None
    min_minutes: int = 0
    start: int | None = None
    end: int | None = None  # a running job without one never ends
    size: int = 0  # how much there is to move, in any unit
    groups: tuple[str, ...] = ()  # those of its user

    def runs_past(self, instant: int) -> bool:
        return self.state == "running" and (self.end is None or self.end > instant)


# `dict=True` gives the look-up tables a place; they are derived on first use and `replace` starts afresh.
class Site(Struct, frozen=True, dict=True):
    """The scheduler's configuration and its jobs."""

    hosts: tuple[Host, ...]  # in configuration order, which decides what "the first nodes" are
    name: str = ""
    zone: str = "UTC"
    partitions: PMap[str, Partition] = pmap()
    default_partition: str | None = None
    users: frozenset[str] = frozenset()  # with none listed, any name is valid
    accounts: frozenset[str] = frozenset()  # likewise
    account_parents: PMap[str, str] = pmap()
    associations: frozenset[Association] | None = None  # None unless an accounting database enforces them
    operators: frozenset[str] = frozenset({"root"})  # they see every reservation
    licenses: Licenses = NO_LICENSES
    jobs: tuple[Job, ...] = ()
    jobs_can_move: bool = False
    overrun_minutes: int = 0
    groups: frozenset[str] = frozenset()  # of users; with none listed, any name is valid

    @cached_property
    def position(self) -> Mapping[str, int]:
        return {host.name: index for index, host in enumerate(self.hosts)}

    @cached_property
    def available(self) -> frozenset[str]:
        return frozenset(host.name for host in self.hosts if host.available)

    @cached_property
    def by_feature(self) -> Mapping[str, frozenset[str]]:
        return valmap(frozenset, indexed((feature, host.name) for host in self.hosts for feature in host.features))

    @cached_property
    def by_short_name(self) -> Mapping[str, list[str]]:
        return groupby(lambda name: name.partition(".")[0], self.position)

    @cached_property
    def running_on(self) -> Mapping[str, list[Job]]:
        return indexed((node, job) for job in self.jobs if job.state == "running" for node in job.nodes)

    @cached_property
    def unfinished_in(self) -> Mapping[str | None, list[Job]]:
        return groupby(lambda job: job.reservation, (job for job in self.jobs if job.state != "finished"))


def indexed(pairs: Iterable[tuple[Key, Value]]) -> dict[Key, list[Value]]:
    """Group the pairs' values by their keys."""
    return {key: [value for _, value in group] for key, group in groupby(lambda pair: pair[0], pairs).items()}


def full_name(site: Site, node: str) -> str | None:
    """Resolve a node's name. Its domain may be left out, if no other node could be meant."""
    if node in site.position:
        return node
    matches = site.by_short_name.get(node, [])
    return matches[0] if len(matches) == 1 else None


def in_order(site: Site, nodes: Iterable[str]) -> tuple[str, ...]:
    """Sort nodes into configuration order, without duplicates; those that the site no longer has come last."""
    return tuple(sorted(set(nodes), key=lambda node: (site.position.get(node, len(site.hosts)), node)))


def cpu_total(site: Site, nodes: Iterable[str]) -> int:
    return sum(site.hosts[site.position[node]].cpus for node in nodes if node in site.position)


def unknown_among(known: frozenset[str], names: tuple[str, ...]) -> tuple[str, ...]:
    """The names that are not known. If none is known, any name is valid."""
    return tuple(name for name in unsigned(names) if name not in known) if known else ()


def lineage(site: Site, account: str | None) -> Iterator[str]:
    """An account and its ancestors. Parents that form a circle are each given once."""
    seen: set[str] = set()
    while account is not None and account not in seen:
        seen.add(account)
        yield account
        account = site.account_parents.get(account)
