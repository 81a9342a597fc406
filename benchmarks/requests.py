"""Seeded clusters of any size, about half full and N+1, and requests to run on them."""

import random
from collections import Counter
from collections.abc import Sequence

from htools.model.cluster import Cluster, Node, with_free
from htools.model.instance import LOCAL_STORAGE, Instance
from htools.model.values import replace
from tests.support.clusters import GIB, group, node, numbered, vm

STORAGE = {"drbd": ("drbd",), "shared": ("rbd", "ext"), "mixed": ("drbd", "drbd", "drbd", "plain", "rbd")}
# GiB of memory, GiB of disk, CPUs
HOSTS = ((128, 3500, 32), (256, 7000, 48), (384, 10500, 64))
GUESTS = ((1, 10, 1), (2, 20, 2), (4, 50, 2), (4, 50, 2), (8, 100, 4), (16, 200, 8))


def guest(dice: random.Random, name: str, storage: str) -> Instance:
    memory_gib, disk_gib, vcpus = dice.choice(GUESTS)
    return vm(name, memory_gib, disk_gib, dice.choice(STORAGE[storage]), vcpus)


def large_cluster(
    node_count: int, group_count: int = 1, storage: str = "drbd", rack_size: int = 10, apart: bool = False
) -> Cluster:
    """Nodes are tagged `rack:N`, in racks of `rack_size`. With `apart`, no mirror lies in one rack."""
    dice = random.Random(1)
    nodes = [
        node(
            f"node{at:05}",
            *dice.choice(HOSTS),
            f"group{at * group_count // node_count}",
            tags=(f"rack:{at // rack_size}",),
        )
        for at in range(node_count)
    ]
    groups = [group(f"group{at}") for at in range(group_count)]
    instances: list[Instance] = []
    for each in groups:
        instances += residents(
            dice, [host for host in nodes if host.group == each.name], storage, rack_size if apart else 1
        )
    return Cluster(numbered(groups), numbered(charged(nodes, instances)), numbered(instances))


def residents(dice: random.Random, nodes: Sequence[Node], storage: str, gap: int) -> list[Instance]:
    instances = []
    for at, host in enumerate(nodes):
        room = host.total_memory_mib * dice.uniform(0.3, 0.5) - 16 * GIB
        while room > 0:
            instance = guest(dice, f"vm{len(instances)}.{host.group}", storage)
            peer = nodes[(at + dice.randrange(gap, len(nodes) + 1 - gap)) % len(nodes)]
            instances.append(replace(instance, nodes=(host.name, peer.name)[: instance.node_count]))
            room -= instance.memory_mib
    return instances


def charged(nodes: Sequence[Node], instances: Sequence[Instance]) -> list[Node]:
    memory: Counter[str] = Counter()
    disk: Counter[str] = Counter()
    for instance in instances:
        memory[instance.nodes[0]] += instance.memory_mib
        for name in instance.nodes if instance.template in LOCAL_STORAGE else ():
            disk[name] += instance.disk_mib
    return [
        with_free(host, memory=host.free_memory_mib - memory[host.name], disk=host.free_disk_mib - disk[host.name])
        for host in nodes
    ]


def newcomers(count: int, storage: str = "drbd") -> list[Instance]:
    dice = random.Random(2)
    return [guest(dice, f"new{at}", storage) for at in range(count)]
