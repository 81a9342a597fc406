"""The functions of the public API. Each takes a cluster and changes nothing; bad input raises `InputError`."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from errno import ENOENT
from os import PathLike, fspath, strerror
from os.path import lexists
from pathlib import Path
from typing import Literal, TypeAlias

from returns.curry import partial
from returns.result import Result
from toolz import concat

from htools.allocator.answer import allocator_for, answer
from htools.capacity import changes
from htools.capacity import sizes as figures
from htools.capacity.api.findings import capacity_of, packed_capacity_of, placement_of, purchase_of, survival_of
from htools.capacity.api.results import Capacity, InputError, Key, Placed, Purchase, Refused, Survival, Sweep, or_raise
from htools.capacity.demand import Mix, Size, request_for
from htools.capacity.fill import fill
from htools.capacity.loss import Ready, lose_nodes, nodes_meant
from htools.capacity.packed import pack_fill
from htools.capacity.purchase import smallest_offer
from htools.capacity.sizes import Figure, hardware_from, names_from, optional, positive_count, read_ratio
from htools.ganeti.formats import read_cluster
from htools.ganeti.iallocator.message import STATIC_KVM_MEMORY_MIB
from htools.model.cluster import Cluster
from htools.model.names import unused_names
from htools.model.options import Options
from htools.model.requests import MultiAllocate, Request
from htools.model.tags import RESERVATIONS_IN_USE_TAG
from htools.reservations.api import Reservations, Time, hooks_for, reserved_in, set_reservations
from htools.shell.addresses import hide_account
from htools.shell.units import read_count, read_size

# One size, or several with their weights.
Demand: TypeAlias = Size | Mapping[Size, float]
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


def new_cluster(
    nodes: int,
    *,
    memory: Figure,
    disk: Figure,
    cpus: int,
    spindles: int = 8,
    host_memory: Figure = STATIC_KVM_MEMORY_MIB,
    group: str = "default",
    tags: Iterable[str] = (),
    cluster_tags: Iterable[str] = (),
    resources: Mapping[str, int] | None = None,
) -> Cluster:
    """Empty nodes, all alike and each with `tags`, in one group whose policy allows any size."""
    hardware = hardware_from(group=group, memory=memory, disk=disk, cpus=cpus, tags=tags, resources=resources)
    built = changes.new_cluster(
        count=or_raise(positive_count("nodes", nodes)),
        hardware=or_raise(hardware),
        spindles=or_raise(positive_count("spindles", spindles)),
        host_memory_mib=or_raise(read_size("host_memory", str(host_memory))),
        tags=or_raise(names_from(cluster_tags)),
    )
    return or_raise(built)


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


def add_nodes(
    cluster: Cluster,
    count: int,
    *,
    like: str | None = None,
    memory: Figure | None = None,
    disk: Figure | None = None,
    cpus: int | None = None,
    group: str | None = None,
    tags: Iterable[str] | None = None,
    resources: Mapping[str, int] | None = None,
) -> Cluster:
    """With more empty nodes: like the one named, or else the first, but for what is given. `group` may be new."""
    hardware = or_raise(hardware_from(like, memory, disk, cpus, group, tags, resources))
    return or_raise(changes.add_nodes(cluster, or_raise(read_count("count", str(count))), hardware))


def set_ratios(
    cluster: Cluster, *, vcpu: float | None = None, spindle: float | None = None, group: str | None = None
) -> Cluster:
    """With the policy's vCPU or spindle ratio changed, in one group or in all."""
    vcpu_ratio = or_raise(optional(read_ratio, "the vCPU ratio", vcpu))
    spindle_ratio = or_raise(optional(read_ratio, "the spindle ratio", spindle))
    return or_raise(changes.with_ratios(cluster, vcpu_ratio, spindle_ratio, group))


def lose(cluster: Cluster, *targets: str | Iterable[str]) -> Cluster:
    """With nodes, groups or tags such as `rack:1` offline, and the instances that can be saved moved away."""
    return survival(cluster, *targets).cluster


def survival(cluster: Cluster, *targets: str | Iterable[str]) -> Survival:
    """Which instances survive the loss of nodes, groups or tags such as `rack:1`, all at once, and which do not."""
    lost = or_raise(nodes_meant(cluster, concat(or_raise(names_from(each)) for each in targets)))
    return survival_of(lose_nodes(ready_for("cluster", True), cluster, lost))


def capacity(
    cluster: Cluster, demand: Demand, *, score: ScoreOver = "cluster", check_n1: bool = True, pack: bool = False
) -> Capacity:
    """How many more instances `hail` would place: of one size, or of a mix such as `{web: 3, database: 1}`.

    With `pack`, how many would fit if they were placed together.
    """
    mix = _mix(cluster, demand)
    allocator = ready_for(score, check_n1, one_of_each(mix))(cluster)
    filled = or_raise(fill(allocator, mix))
    return packed_capacity_of(pack_fill(allocator, mix, filled)) if pack else capacity_of(filled)


def nodes_to_buy(
    cluster: Cluster,
    demand: Demand,
    count: int,
    *,
    like: str | None = None,
    memory: Figure | None = None,
    disk: Figure | None = None,
    cpus: int | None = None,
    group: str | None = None,
    tags: Iterable[str] | None = None,
    resources: Mapping[str, int] | None = None,
    score: ScoreOver = "cluster",
    check_n1: bool = True,
) -> Purchase:
    """How many nodes, described as for `add_nodes`, must be added before `count` more instances fit."""
    mix, wanted = _mix(cluster, demand), or_raise(positive_count("count", count))
    described = or_raise(hardware_from(like, memory, disk, cpus, group, tags, resources))
    hardware = changes.suited_to(cluster, mix, described)
    model = or_raise(changes.model_node(cluster, hardware))
    offer = smallest_offer(ready_for(score, check_n1, one_of_each(mix)), cluster, mix, wanted, model, hardware)
    return purchase_of(cluster, wanted, or_raise(offer))


def sweep(
    scenarios: Mapping[Key, Cluster],
    demand: Demand,
    executor: Executor | None = None,
    *,
    score: ScoreOver = "cluster",
    check_n1: bool = True,
    pack: bool = False,
) -> Sweep[Key]:
    """The `capacity` of each cluster. An `executor`, such as a process pool, works on them side by side."""
    count = partial(capacity, demand=demand, score=score, check_n1=check_n1, pack=pack)
    results = map(count, scenarios.values()) if executor is None else executor.map(count, scenarios.values())
    return Sweep(zip(scenarios, results, strict=True))


def local_path(path: str | PathLike[str]) -> Path:
    """Refuse an address with an account in place of a file, which an `OSError` would repeat."""
    name = fspath(path)
    if hide_account(name) != name and not lexists(name):
        raise FileNotFoundError(ENOENT, strerror(ENOENT), hide_account(name))
    return Path(name)


def ready_for(score: ScoreOver, check_n1: bool, request: Request | None = None) -> Ready:
    """How to make a cluster's allocator, under its reservations. Give the request if it asks for new instances."""
    if score not in ("cluster", "group"):
        raise InputError(f"score is 'cluster' or 'group', not {score!r}")
    options = Options(score_per_group=score == "group", check_n1=check_n1)
    return lambda cluster: allocator_for(cluster, options, hooks_for(cluster, request))


def one_of_each(mix: Mix) -> Request:
    return MultiAllocate(tuple(request_for(each, each.name) for each in mix))


def _mix(cluster: Cluster, demand: Demand) -> Mix:
    weighted = list(demand.items()) if isinstance(demand, Mapping) else [(demand, 1.0)]
    if not all(isinstance(each, Size) for each, _ in weighted):
        raise InputError("a demand is what htools.size(...) returns, or a dict from such sizes to their weights")
    return or_raise(figures.mix_from(weighted).bind(partial(figures.allowed_on, cluster)))
