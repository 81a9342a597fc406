"""The functions of the public API. Each takes a cluster and changes nothing; bad input raises `InputError`."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from typing import TypeAlias

from returns.curry import partial
from toolz import concat

from htools.allocator.api import ScoreOver, ready_for
from htools.capacity import changes
from htools.capacity import sizes as figures
from htools.capacity.demand import Mix, Size, request_for
from htools.capacity.fill import fill, pack_fill
from htools.capacity.purchase import smallest_offer
from htools.capacity.results import (
    Capacity,
    Key,
    Purchase,
    Survival,
    Sweep,
    capacity_of,
    packed_capacity_of,
    purchase_of,
    survival_of,
)
from htools.capacity.scenario import lose_nodes, nodes_meant
from htools.capacity.sizes import Figure, hardware_from, names_from, optional, positive_count, read_ratio
from htools.errors import InputError, or_raise
from htools.ganeti.iallocator.message import STATIC_KVM_MEMORY_MIB
from htools.model.cluster import Cluster
from htools.model.requests import MultiAllocate, Request
from htools.shell.units import read_count, read_size

# One size, or several with their weights.
Demand: TypeAlias = Size | Mapping[Size, float]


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


def one_of_each(mix: Mix) -> Request:
    return MultiAllocate(tuple(request_for(each, each.name) for each in mix))


def _mix(cluster: Cluster, demand: Demand) -> Mix:
    weighted = list(demand.items()) if isinstance(demand, Mapping) else [(demand, 1.0)]
    if not all(isinstance(each, Size) for each, _ in weighted):
        raise InputError("a demand is what htools.size(...) returns, or a dict from such sizes to their weights")
    return or_raise(figures.mix_from(weighted).bind(partial(figures.allowed_on, cluster)))
