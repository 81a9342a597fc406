"""How a rule from outside the allocator keeps an instance off nodes."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, TypeAlias

from msgspec import Struct

from htools.model.cluster import Cluster
from htools.model.instance import Instance
from htools.model.values import replace

Role: TypeAlias = Literal["primary", "secondary"]
ROLES: tuple[Role, ...] = ("primary", "secondary")


class Restriction(Struct, frozen=True):
    """Nodes that are closed to an instance, or only avoided while there is another choice.

    `reason` completes "NODE is closed: ...". If an avoided node is used, it becomes a warning, unless `quiet`.
    """

    nodes: frozenset[str]
    reason: str
    roles: tuple[Role, ...] = ROLES
    closed: bool = True
    quiet: bool = False
    # False for avoided nodes that only earn the warning, and count for nothing in the ranking.
    steers: bool = True
    # False if it ends with time, so that the nodes are worth waiting for.
    lasting: bool = True


# An instance that is to move is still in the cluster, on its old nodes, which keep the roles that they have.
Restrict: TypeAlias = Callable[[Cluster, Instance], tuple[Restriction, ...]]


def only_on(names: frozenset[str], reason: str, cluster: Cluster, _: Instance) -> tuple[Restriction, ...]:
    """With its first two arguments given, a `Restrict` that closes every other node."""
    return (Restriction(frozenset(cluster.nodes) - names, reason),)


def open_nodes(restrictions: Sequence[Restriction], role: Role, names: Sequence[str]) -> Sequence[str]:
    for restriction in restrictions:
        if restriction.closed and role in restriction.roles:
            names = [name for name in names if name not in restriction.nodes]
    return names


def bearing_on(restrictions: Iterable[Restriction], **nodes: Iterable[str]) -> tuple[Restriction, ...]:
    """The restrictions that cover any of the `primary` or `secondary` nodes given, cut down to those nodes."""
    covered = (
        (each, frozenset().union(*(each.nodes.intersection(nodes.get(role, ())) for role in each.roles)))
        for each in restrictions
    )
    return tuple(replace(each, nodes=names) for each, names in covered if names)
