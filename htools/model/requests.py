"""The six things that Ganeti asks of an allocator."""

from typing import Literal, TypeAlias

from msgspec import Struct

from htools.model.cluster import Cluster, Group, home_group, in_order, is_allocable
from htools.model.instance import Instance

EvacMode: TypeAlias = Literal["primary-only", "secondary-only", "all"]


class Allocate(Struct, frozen=True):
    instance: Instance
    node_count: int
    group: str | None = None
    only_nodes: tuple[str, ...] | None = None


class MultiAllocate(Struct, frozen=True):
    allocations: tuple[Allocate, ...]


class AllocateSecondary(Struct, frozen=True):
    instance: str


class Relocate(Struct, frozen=True):
    instance: str
    node_count: int
    away_from: tuple[str, ...]


class Evacuate(Struct, frozen=True):
    instances: tuple[str, ...]
    mode: EvacMode


class ChangeGroup(Struct, frozen=True):
    """With no `target_groups`, any group but the instances' own will do."""

    instances: tuple[str, ...]
    target_groups: tuple[str, ...]


Request: TypeAlias = Allocate | MultiAllocate | AllocateSecondary | Relocate | Evacuate | ChangeGroup


def groups_open_to(cluster: Cluster, named: str | None) -> list[Group]:
    if named is not None:
        return [cluster.groups[named]]
    return [group for group in in_order(cluster.groups) if is_allocable(group)]


def groups_wanted(cluster: Cluster, request: ChangeGroup) -> set[str]:
    homes = {home_group(cluster, cluster.instances[name]) for name in request.instances}
    return set(request.target_groups or cluster.groups) - homes
