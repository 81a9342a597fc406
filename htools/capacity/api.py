"""The library's capacity functions. Each takes a cluster and changes nothing; bad input raises `InputError`."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from typing import TypeAlias

from returns.curry import partial
from toolz import concat

from htools.allocator.api import ScoreOver, ready_for
from htools.capacity import changes
from htools.capacity.demand import Size, one_of_each
from htools.capacity.question import Question, assumed_in, capacities, priced_purchase, purchase, validated
from htools.capacity.results import (
    Capacity,
    Cheapest,
    Key,
    Purchase,
    Survival,
    Sweep,
    survival_of,
)
from htools.capacity.scenario import WhatIf, lose_nodes, target_nodes
from htools.capacity.sizes import hardware_from, mix_from, models_from, positive_count, read_memory_ratio, read_ratio
from htools.errors import InputError, check_type, or_raise
from htools.ganeti.iallocator.message import STATIC_KVM_MEMORY_MIB
from htools.model.cluster import Cluster, with_group_ratios
from htools.model.tags import tolerating
from htools.model.values import replace
from htools.shell.text import Figure, names_from, optional, read_count, read_size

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
    """Build a cluster of empty nodes, all alike and each with `tags`, in one group whose policy allows any size."""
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
    """Add empty nodes: like the one named, or else the first, but for what is given. `group` may be new."""
    hardware = or_raise(hardware_from(like, memory, disk, cpus, group, tags, resources))
    return or_raise(changes.add_nodes(cluster, or_raise(read_count("count", str(count))), hardware))


def set_ratios(
    cluster: Cluster,
    *,
    vcpu: float | None = None,
    spindle: float | None = None,
    memory: float | None = None,
    group: str | None = None,
) -> Cluster:
    """Change the vCPU, spindle or memory ratio, in one group or in all."""
    vcpu_ratio = or_raise(optional(read_ratio, "the vCPU ratio", vcpu))
    spindle_ratio = or_raise(optional(read_ratio, "the spindle ratio", spindle))
    overcommitted = changes.with_memory_ratio(
        cluster, or_raise(optional(read_memory_ratio, "the memory ratio", memory)), group
    )
    return or_raise(with_group_ratios(overcommitted, vcpu_ratio, spindle_ratio, group))


def lose(cluster: Cluster, *targets: str | Iterable[str]) -> Cluster:
    """Take nodes, groups or tags such as `rack:1` offline, and move away the instances that can be saved."""
    return survival(cluster, *targets).cluster


def survival(cluster: Cluster, *targets: str | Iterable[str]) -> Survival:
    """Tell which instances survive the loss of nodes, groups or tags such as `rack:1`, all at once."""
    lost = or_raise(target_nodes(cluster, concat(or_raise(names_from(target)) for target in targets)))
    return survival_of(lose_nodes(ready_for("cluster", True), cluster, lost))


def capacity(
    cluster: Cluster,
    demand: Demand,
    *,
    score: ScoreOver = "cluster",
    check_n1: bool = True,
    pack: bool = False,
    tolerate: str | None = None,
) -> Capacity:
    """Count how many more instances `hail` would place: of one size, or of a mix such as `{web: 3, database: 1}`.

    With `pack`, how many would fit if they were placed together. With `tolerate="rack"`, while any rack may fail.
    """
    cluster = or_raise(tolerating(cluster, tolerate))
    return or_raise(capacities(_question(cluster, demand, score, check_n1, pack), [WhatIf()]))[0]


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
    tolerate: str | None = None,
) -> Purchase:
    """Find how many nodes, described as for `add_nodes`, must be added before `count` more instances fit."""
    cluster = or_raise(tolerating(cluster, tolerate))
    question, need = _question(cluster, demand, score, check_n1), or_raise(positive_count("count", count))
    hardware = or_raise(hardware_from(like, memory, disk, cpus, group, tags, resources))
    return or_raise(purchase(question, need, hardware, question.cluster))


def cheapest(
    cluster: Cluster,
    demand: Demand,
    count: int,
    models: Mapping[str, Mapping[str, object]],
    *,
    score: ScoreOver = "cluster",
    check_n1: bool = True,
    tolerate: str | None = None,
) -> Cheapest:
    """Find the mix of `models`, and their groups, with which `count` more instances fit for the least money.

    Each model has a `price` and the keywords of `add_nodes`, as in `{"large": {"memory": "512g", "price": 9000}}`.
    """
    question = _question(or_raise(tolerating(cluster, tolerate)), demand, score, check_n1)
    priced, need = replace(question, models=or_raise(models_from(models))), or_raise(positive_count("count", count))
    bought = or_raise(priced_purchase(priced, need, question.cluster))
    return replace(bought, assumptions=assumed_in(priced, question.cluster))


def sweep(
    scenarios: Mapping[Key, Cluster],
    demand: Demand,
    executor: Executor | None = None,
    *,
    score: ScoreOver = "cluster",
    check_n1: bool = True,
    pack: bool = False,
    tolerate: str | None = None,
) -> Sweep[Key]:
    """Count the `capacity` of each cluster. An `executor`, such as a process pool, works on them side by side."""
    for key, cluster in scenarios.items():
        check_type(f"sweep: the scenario {key!r}", cluster, Cluster)
    count = partial(capacity, demand=demand, score=score, check_n1=check_n1, pack=pack, tolerate=tolerate)
    results = map(count, scenarios.values()) if executor is None else executor.map(count, scenarios.values())
    return Sweep(zip(scenarios, results, strict=True))


def _question(cluster: Cluster, demand: Demand, score: ScoreOver, check_n1: bool, pack: bool = False) -> Question:
    weighted = list(demand.items()) if isinstance(demand, Mapping) else [(demand, 1.0)]
    if not all(isinstance(size, Size) for size, _ in weighted):
        raise InputError("a demand is what htools.size(...) returns, or a dict from such sizes to their weights")
    mix = or_raise(mix_from(weighted))
    return or_raise(validated(Question(cluster, ready_for(score, check_n1, one_of_each(mix)), mix, pack=pack)))
