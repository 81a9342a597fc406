"""`--simulate`: an empty cluster from one `POLICY,NODES,DISK,MEMORY,CPUS[,SPINDLES[,EXCLUSIVE]]` a group."""

from collections.abc import Sequence
from typing import get_args

from returns.result import Failure, Result

from htools.model.cluster import MAX_NODES, AllocPolicy, Cluster, Group, Node, checked_cluster, too_many
from htools.model.names import offer
from htools.model.policy import Policy
from htools.model.values import BadInput, collected, replace
from htools.shell.text import read_count, read_size

SYNTAX = "POLICY,NODES,DISK,MEMORY,CPUS[,SPINDLES[,EXCLUSIVE]]"
POLICIES: dict[str, AllocPolicy] = {"p": "preferred", "a": "last_resort", "u": "unallocable"}
POLICIES |= {policy: policy for policy in get_args(AllocPolicy)}
OPTIONAL_WORDS = ("1", "False")
REQUIRED_WORDS = 5


def simulated_cluster(texts: Sequence[str]) -> Result[Cluster, BadInput]:
    groups = collected(_simulated_group(number, text) for number, text in enumerate(texts, 1))
    return groups.bind(_cluster).alt(lambda fault: BadInput(f"--simulate: {fault.message}"))


def _simulated_group(number: int, text: str) -> Result[tuple[Group, Node, int], BadInput]:
    """The group, one of its nodes, and how many it has."""
    words = [word.strip() for word in text.split(",")]
    if not 0 <= len(words) - REQUIRED_WORDS <= len(OPTIONAL_WORDS):
        return Failure(BadInput(f"{text!r} is not {SYNTAX}, such as p,8,2t,256g,32"))
    policy, nodes, disk, memory, cpus, spindles, exclusive = (*words, *OPTIONAL_WORDS[len(words) - REQUIRED_WORDS :])
    if policy not in POLICIES:
        return Failure(BadInput(f"unknown allocation policy {policy!r}; {offer('policies', policy, POLICIES)}"))
    if exclusive not in ("True", "False"):
        return Failure(BadInput(f"exclusive storage is True or False, not {exclusive!r}"))
    group = Group(f"group-{number:02}", f"fake-uuid-{number:02}", POLICIES[policy], order=number)

    def node(**total: int) -> Node:
        free = {"memory": total["memory"], "disk": total["disk"], "spindles": 0}
        return Node(f"node-{number:02}", group.name, total, free, host_cpus=1, exclusive_storage=exclusive == "True")

    return Result.do(
        (group, node(memory=memory_mib, disk=disk_mib, vcpus=cpu_count, spindles=spindle_count), node_count)
        for node_count in read_count("node count", nodes)
        for disk_mib in read_size("disk size", disk, decimal=True)
        for memory_mib in read_size("memory size", memory, decimal=True)
        for cpu_count in read_count("cpu count", cpus)
        for spindle_count in read_count("spindles", spindles)
    )


def _cluster(groups: Sequence[tuple[Group, Node, int]]) -> Result[Cluster, BadInput]:
    if excess := too_many("nodes", sum(count for _, _, count in groups), MAX_NODES):
        return Failure(BadInput(excess))
    copies = ((node, f"{node.name}-{at:03}") for _, node, count in groups for at in range(1, count + 1))
    nodes = [replace(node, name=name, master=order == 1, order=order) for order, (node, name) in enumerate(copies, 1)]
    return checked_cluster([group for group, _, _ in groups], nodes, (), (), Policy())
