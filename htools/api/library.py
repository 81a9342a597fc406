"""The functions of the public API. Each takes a cluster and changes nothing; bad input raises `InputError`."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from os import PathLike
from pathlib import Path
from typing import Literal, TypeAlias, TypeVar

from returns.curry import partial
from returns.pipeline import is_successful
from returns.result import Result
from toolz import concat

from htools.api.findings import capacity_of, packed_capacity_of, placement_of, purchase_of, survival_of
from htools.api.results import Capacity, InputError, Key, Placed, Purchase, Refused, Survival, Sweep
from htools.formats.capacity import figures
from htools.formats.capacity.figures import Figure, hardware_from, names_from, optional, positive_count, read_ratio
from htools.formats.clusters import read_cluster
from htools.formats.iallocator.message import STATIC_KVM_MEMORY_MIB
from htools.formats.units import read_count, read_size
from htools.model.cluster import Cluster
from htools.model.names import unused_names
from htools.model.options import Options
from htools.model.tags import RESERVATIONS_IN_USE_TAG
from htools.model.values import BadInput
from htools.model.words import printable
from htools.planning.answer import allocator_for, answer
from htools.planning.capacity import changes
from htools.planning.capacity.demand import Mix, Size, request_for
from htools.planning.capacity.fill import fill
from htools.planning.capacity.loss import Ready, lose_nodes, nodes_meant
from htools.planning.capacity.packed import pack_fill
from htools.planning.capacity.purchase import smallest_offer

Value = TypeVar("Value")
# One size, or several with their weights.
Demand: TypeAlias = Size | Mapping[Size, float]
ScoreOver: TypeAlias = Literal["cluster", "group"]


def load(
    path: str | PathLike[str], *, rapi_ca: str | PathLike[str] | None = None, no_reservations: bool = False
) -> Cluster:
    """The cluster in an iallocator message or a Ganeti text dump, or at the `https://` address of a master's RAPI.

    A file that cannot be read raises `OSError`.
    """
    if not (isinstance(path, str) and path.lower().startswith(("https://", "http://"))):
        return or_raise(read_cluster(Path(path).read_bytes())).cluster
    from htools.live.rapi import remote_cluster  # for start-up: TLS is slow to import

    cluster = or_raise(remote_cluster(path, None if rapi_ca is None else Path(rapi_ca), STATIC_KVM_MEMORY_MIB))
    if RESERVATIONS_IN_USE_TAG in cluster.tags and not no_reservations:
        unread = f"the cluster is tagged {RESERVATIONS_IN_USE_TAG}, and the library reads no reservations"
        raise InputError(f"{unread}; pass no_reservations=True to plan without them")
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
    allocator, name = ready_for(score, check_n1)(cluster), name or next(unused_names(cluster.instances, "new"))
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
    return survival_of(lose_nodes(partial(allocator_for, options=Options()), cluster, lost))


def capacity(
    cluster: Cluster, demand: Demand, *, score: ScoreOver = "cluster", check_n1: bool = True, pack: bool = False
) -> Capacity:
    """How many more instances `hail` would place: of one size, or of a mix such as `{web: 3, database: 1}`.

    With `pack`, how many would fit if they were placed together.
    """
    allocator, mix = ready_for(score, check_n1)(cluster), _mix(cluster, demand)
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
    offer = smallest_offer(ready_for(score, check_n1), cluster, mix, wanted, model, hardware)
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


def or_raise(outcome: Result[Value, BadInput]) -> Value:
    if not is_successful(outcome):
        raise InputError(printable(outcome.failure().message))
    return outcome.unwrap()


def ready_for(score: ScoreOver, check_n1: bool) -> Ready:
    if score not in ("cluster", "group"):
        raise InputError(f"score is 'cluster' or 'group', not {score!r}")
    return partial(allocator_for, options=Options(score_per_group=score == "group", check_n1=check_n1))


def _mix(cluster: Cluster, demand: Demand) -> Mix:
    weighted = list(demand.items()) if isinstance(demand, Mapping) else [(demand, 1.0)]
    if not all(isinstance(each, Size) for each, _ in weighted):
        raise InputError("a demand is what htools.size(...) returns, or a dict from such sizes to their weights")
    return or_raise(figures.mix_from(weighted).bind(partial(figures.allowed_on, cluster)))
