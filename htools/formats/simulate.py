"""`--simulate`: an empty cluster from one `POLICY,NODES,DISK,MEMORY,CPUS[,SPINDLES[,EXCLUSIVE]]` a group."""

from collections.abc import Iterator, Sequence
from typing import get_args

from msgspec import Struct
from returns.iterables import Fold
from returns.result import Failure, Result, Success

from htools.formats.units import read_count, read_size
from htools.model.cluster import AllocPolicy, Cluster, Group, Node
from htools.model.limits import MAX_NODES, checked_cluster, too_many
from htools.model.policy import Policy
from htools.model.values import BadInput
from htools.model.words import offer

SYNTAX = "POLICY,NODES,DISK,MEMORY,CPUS[,SPINDLES[,EXCLUSIVE]]"
POLICIES: dict[str, AllocPolicy] = {"p": "preferred", "a": "last_resort", "u": "unallocable"}
POLICIES |= {policy: policy for policy in get_args(AllocPolicy)}
OPTIONAL_WORDS = ("1", "False")
REQUIRED_WORDS = 5


class GroupSpec(Struct, frozen=True):
    alloc_policy: AllocPolicy
    node_count: int
    disk_mib: int
    memory_mib: int
    cpus: int
    spindles: int
    exclusive_storage: bool


def simulated_cluster(texts: Sequence[str]) -> Result[Cluster, BadInput]:
    specs: Result[tuple[GroupSpec, ...], BadInput] = Fold.collect(map(_group_spec, texts), Success(()))
    return specs.bind(_cluster).alt(_naming_the_flag)


def _naming_the_flag(fault: BadInput) -> BadInput:
    return BadInput(f"--simulate: {fault.message}")


def _group_spec(text: str) -> Result[GroupSpec, BadInput]:
    words = [word.strip() for word in text.split(",")]
    if not 0 <= len(words) - REQUIRED_WORDS <= len(OPTIONAL_WORDS):
        return Failure(BadInput(f"{text!r} is not {SYNTAX}, such as p,8,2t,256g,32"))
    policy, nodes, disk, memory, cpus, spindles, exclusive = (*words, *OPTIONAL_WORDS[len(words) - REQUIRED_WORDS :])
    if policy not in POLICIES:
        return Failure(BadInput(f"unknown allocation policy {policy!r}; {offer('policies', policy, POLICIES)}"))
    if exclusive not in ("True", "False"):
        return Failure(BadInput(f"exclusive storage is True or False, not {exclusive!r}"))
    return Result.do(
        GroupSpec(POLICIES[policy], node_count, disk_mib, memory_mib, cpu_count, spindle_count, exclusive == "True")
        for node_count in read_count("node count", nodes)
        for disk_mib in read_size("disk size", disk)
        for memory_mib in read_size("memory size", memory)
        for cpu_count in read_count("cpu count", cpus)
        for spindle_count in read_count("spindles", spindles)
    )


def _cluster(specs: Sequence[GroupSpec]) -> Result[Cluster, BadInput]:
    if excess := too_many("nodes", sum(spec.node_count for spec in specs), MAX_NODES):
        return Failure(BadInput(excess))
    groups = [
        Group(f"group-{number:02}", f"fake-uuid-{number:02}", spec.alloc_policy, order=number)
        for number, spec in enumerate(specs, 1)
    ]
    return checked_cluster(groups, list(_nodes(groups, specs)), (), (), Policy())


def _nodes(groups: Sequence[Group], specs: Sequence[GroupSpec]) -> Iterator[Node]:
    places = (
        (group, spec, number)
        for group, spec in zip(groups, specs, strict=True)
        for number in range(1, spec.node_count + 1)
    )
    for order, (group, spec, number) in enumerate(places, 1):
        yield Node(
            name=f"node-{group.order:02}-{number:03}",
            group=group.name,
            total_memory_mib=spec.memory_mib,
            free_memory_mib=spec.memory_mib,
            total_disk_mib=spec.disk_mib,
            free_disk_mib=spec.disk_mib,
            total_cpus=spec.cpus,
            host_cpus=1,
            total_spindles=spec.spindles,
            exclusive_storage=spec.exclusive_storage,
            master=order == 1,
            order=order,
        )
