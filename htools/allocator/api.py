"""The public functions that load a cluster and allocate on it."""

from collections.abc import Callable, Iterable, Mapping
from errno import ENOENT
from os import PathLike, fspath, strerror
from os.path import lexists
from pathlib import Path
from typing import Literal, TypeAlias

from msgspec import Struct
from returns.result import Failure, Result, Success

from htools.allocator.answer import Allocator, Answer, allocator_for, answer
from htools.allocator.report.reasons import distinct_warnings, why_not_placed
from htools.capacity import sizes as figures
from htools.capacity.demand import Size, request_for
from htools.capacity.sizes import Figure
from htools.errors import InputError, or_raise
from htools.ganeti.formats import read_cluster
from htools.ganeti.iallocator.message import STATIC_KVM_MEMORY_MIB
from htools.model.cluster import Cluster
from htools.model.names import listing, printable, unused_names
from htools.model.options import Options
from htools.model.outcomes import Allocation, Score
from htools.model.requests import Request
from htools.model.tags import RESERVATIONS_IN_USE_TAG
from htools.reservations.api import Reservations, Time, hooks_for, reserved_in, set_reservations
from htools.shell.addresses import hide_account


class Placed(Struct, frozen=True):
    """Where an instance goes, primary first, and the `cluster` with it there."""

    name: str
    nodes: tuple[str, ...]
    group: str
    score: Score
    warnings: tuple[str, ...]
    cluster: Cluster

    def __repr__(self) -> str:
        return printable(f"<Placed: {self.name} on {listing(self.nodes)} in group {self.group}>")


class Refused(Struct, frozen=True):
    """Why an instance has no place, in the words of `hail`."""

    reason: str


def placement_of(answered: Answer) -> Result[Placed, Refused]:
    if not isinstance(allocation := answered.outcome, Allocation):
        return Failure(Refused(why_not_placed(answered)))
    name, place = allocation.group_results.instance.name, allocation.placement
    return Success(
        Placed(name, place.nodes, place.group.name, place.score, distinct_warnings([answered]), answered.after.cluster)
    )


ScoreOver: TypeAlias = Literal["cluster", "group"]


def load(
    path: str | PathLike[str],
    *,
    rapi_ca: str | PathLike[str] | None = None,
    reservations: Reservations | None = None,
    now: Time | None = None,
    no_reservations: bool = False,
) -> Cluster:
    """The cluster in an iallocator message or a Ganeti text dump, or at the `https://` address of a master's RAPI.

    `reservations` and `now` are those of `set_reservations`. A file that cannot be read raises `OSError`.
    """
    if reservations is not None and no_reservations:
        raise InputError("give either reservations or no_reservations, not both")
    if reservations is None and now is not None:
        raise InputError("now is the time of the reservations, so give reservations as well")
    if is_remote := isinstance(path, str) and path.lower().startswith(("https://", "http://")):
        from htools.ganeti.disks import FOR_A_PLAN
        from htools.ganeti.rapi import remote_cluster, with_remote_mirrors  # for start-up: TLS is slow to import

        ca_file = None if rapi_ca is None else local_path(rapi_ca)
        cluster = or_raise(remote_cluster(str(path), ca_file, STATIC_KVM_MEMORY_MIB))
        # A plan that counts on a mirror which was left out has a warning of its own.
        cluster, _ = with_remote_mirrors(str(path), ca_file, cluster, FOR_A_PLAN)
    else:
        cluster = or_raise(read_cluster(local_path(path).read_bytes())).cluster
    if reservations is not None or (no_reservations and RESERVATIONS_IN_USE_TAG in cluster.tags):
        return set_reservations(cluster, reservations, now=now)
    if is_remote:
        # A file can be loaded again at no cost, so there the refusal waits for the first question.
        reserved_in(cluster)
    return cluster


def size(
    *,
    memory: Figure,
    vcpus: int = 1,
    disk: Figure | Iterable[Figure] = (),
    template: str = "drbd",
    spindles: int = 1,
    tags: Iterable[str] = (),
    networks: Iterable[str] = (),
    group: str | None = None,
    name: str | None = None,
    resources: Mapping[str, int] | None = None,
) -> Size:
    """A kind of instance, such as `size(memory="8g", vcpus=2, disk="50g")`. A list gives it several disks.

    `resources={"gpu": 2}` gives it the tag `htools:uses:gpu:2`.
    """
    read = figures.size_from(
        memory=memory,
        vcpus=vcpus,
        disks=disk,
        template=template,
        spindles=spindles,
        tags=tags,
        networks=networks,
        group=group,
        name=name,
        resources=resources,
    )
    return or_raise(read)


def allocate(
    cluster: Cluster, size: Size, name: str | None = None, *, score: ScoreOver = "cluster", check_n1: bool = True
) -> Result[Placed, Refused]:
    """Where `hail` would put one instance, or why it would refuse. `score="group"` judges each group on its own."""
    if name in cluster.instances:
        raise InputError(f"the cluster already has an instance called {name!r}")
    name = name or next(unused_names(cluster.instances, "new"))
    allocator = ready_for(score, check_n1, request_for(size, name))(cluster)
    return Result.do(
        placed
        for connected in figures.connected(cluster, size).alt(lambda fault: Refused(fault.message))
        for placed in placement_of(answer(allocator, request_for(connected, name)))
    )


def local_path(path: str | PathLike[str]) -> Path:
    """Refuse an address with an account in place of a file, which an `OSError` would repeat."""
    name = fspath(path)
    if hide_account(name) != name and not lexists(name):
        raise FileNotFoundError(ENOENT, strerror(ENOENT), hide_account(name))
    return Path(name)


def ready_for(score: ScoreOver, check_n1: bool, request: Request | None = None) -> Callable[[Cluster], Allocator]:
    """How to make a cluster's allocator, under its reservations. Give the request if it asks for new instances."""
    if score not in ("cluster", "group"):
        raise InputError(f"score is 'cluster' or 'group', not {score!r}")
    options = Options(score_per_group=score == "group", check_n1=check_n1)
    return lambda cluster: allocator_for(cluster, options, hooks_for(cluster, request))
