"""What is to be placed: one size of instance, or several in fixed proportions."""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import zip_longest
from typing import TypeAlias

from msgspec import Struct
from returns.result import Result

from htools.model.cluster import Cluster, in_order, is_allocable
from htools.model.instance import Disk, Instance, Template, disk_needed_mib
from htools.model.policy import policy_breach
from htools.model.refusals import NodeRefusal
from htools.model.requests import Allocate, MultiAllocate
from htools.model.values import BadInput, replace, unless
from htools.model.volumes import tags_with_volumes, with_volumes


class Size(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True):
    """A kind of instance. `htools.size` makes one from figures with units."""

    name: str
    memory_mib: int
    vcpus: float
    disks_mib: tuple[int, ...]
    template: Template
    spindles: int = 1
    tags: tuple[str, ...] = ()
    networks: tuple[str, ...] = ()
    group: str | None = None
    # For each disk, or empty if all are in the default volume group.
    volume_groups: tuple[str | None, ...] = ()


# The share of each size among the instances. The shares add up to 1.
Mix: TypeAlias = Mapping[Size, Fraction]


def mix_of(weights: Mapping[Size, float]) -> Mix:
    # By way of the text, so that 0.1 is a tenth exactly.
    exact = {size: Fraction(str(weight)) for size, weight in weights.items()}
    return {size: weight / sum(exact.values()) for size, weight in exact.items()}


def arrivals(mix: Mix) -> Iterator[Size]:
    """Yield the sizes in turn, for ever. Of the first n, each has at least its share of n, rounded down."""
    due = {size: 1 / mix[size] for size in sorted(mix, key=lambda size: (-mix[size], *_tie_break(size)))}
    while True:
        size = min(due, key=due.__getitem__)
        yield size
        due[size] += 1 / mix[size]


def _tie_break(size: Size) -> tuple[int, int, float, str]:
    """Order sizes that are due together from the smallest, so that the order they were written in does not matter."""
    return size.memory_mib, sum(size.disks_mib), size.vcpus, repr(replace(size, name="")) + size.name


def request_for(size: Size, name: str) -> Allocate:
    """Build the request as the master would: DRBD's metadata comes on top of each disk."""
    disks = tuple(Disk(mib, size.spindles, name) for mib, name in zip_longest(size.disks_mib, size.volume_groups))
    instance = Instance(
        name=name,
        memory_mib=size.memory_mib,
        vcpus=size.vcpus,
        disk_mib=disk_needed_mib(size.template, disks),
        disks=disks,
        template=size.template,
        tags=size.tags,
        networks=size.networks,
        spindle_use=size.spindles,
    )
    if size.tags or size.volume_groups:
        instance = with_volumes(instance, size.volume_groups)
        instance = replace(instance, tags=tags_with_volumes(instance))
    return Allocate(instance, instance.node_count, size.group)


def one_of_each(mix: Mix) -> MultiAllocate:
    """Build a request that tells the reservations which kinds of instance will be asked for."""
    return MultiAllocate(tuple(request_for(size, size.name) for size in mix))


def in_groups(groups: Sequence[str], mix: Mix) -> Result[Mix, BadInput]:
    """Refuse a size that names a group outside `groups`. A single group is asked for by name, even if unallocable."""
    outside = (size for size in mix if groups and size.group not in (None, *groups))
    faults = (f"the size {size.name} asks for group {size.group}, which --group leaves out" for size in outside)
    named = {replace(size, group=groups[0]): share for size, share in mix.items()} if len(set(groups)) == 1 else mix
    return unless(faults, named)


def policy_refusals(cluster: Cluster, size: Size) -> list[NodeRefusal]:
    """If the policy of every group that `size` may use forbids it, one refusal a group; otherwise none."""
    instance = request_for(size, size.name).instance
    samples = {(node.group, node.exclusive_storage): node for node in in_order(cluster.nodes) if node.usable}
    refusals: dict[str, NodeRefusal] = {}
    for (name, exclusive_storage), node in samples.items():
        group = cluster.groups[name]
        if size.group == name or (size.group is None and is_allocable(group)):
            breach = policy_breach(group.policy, instance, exclusive_storage)
            if breach is None:
                return []
            refusals[name] = NodeRefusal("policy", node.name, breach=breach)
    return list(refusals.values())
