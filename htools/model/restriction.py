"""How a rule from outside the allocator keeps an instance off nodes."""

from collections.abc import Callable, Container, Iterable, Sequence
from typing import Literal, TypeAlias

from msgspec import Struct

from htools.model.cluster import Cluster
from htools.model.instance import Instance
from htools.model.values import replace

Role: TypeAlias = Literal["primary", "secondary"]
ROLES: tuple[Role, ...] = ("primary", "secondary")


class Reason(Struct, frozen=True):
    """Why, as facts. The allocator's report has the sentences for each `key`."""

    key: str
    tag: str = ""
    place: str = ""
    names: tuple[str, ...] = ()
    amount: int = 0


class Restriction(Struct, frozen=True):
    """Nodes that are closed to an instance, or only avoided while there is another choice.

    A text as `reason` completes "NODE is closed: ...". If an avoided node is used, that is a warning, unless `quiet`.
    """

    nodes: frozenset[str]
    reason: Reason | str
    roles: tuple[Role, ...] = ROLES
    closed: bool = True
    quiet: bool = False
    # False for avoided nodes that only earn the warning, and count for nothing in the ranking.
    steers: bool = True
    # False if it ends with time, so that the nodes are worth waiting for.
    lasting: bool = True
    # Whether an instance that is on these nodes breaks the rule. By default, if they are closed.
    binds: bool | None = None
    # So many may be there. Those that are, under the same tag and place, then make one violation together.
    quota: int = 0

    @property
    def is_binding(self) -> bool:
        return self.closed if self.binds is None else self.binds


# Narrows one question, as a flag does. An instance that is to move is still in the cluster, on its old nodes.
Restrict: TypeAlias = Callable[[Cluster, Instance], tuple[Restriction, ...]]


def only_on(names: frozenset[str], reason: str, cluster: Cluster, _: Instance) -> tuple[Restriction, ...]:
    """With its first two arguments given, a `Restrict` that closes every other node."""
    return (Restriction(frozenset(cluster.nodes) - names, reason),)


def closing(restrictions: Iterable[Restriction]) -> list[Restriction]:
    return [restriction for restriction in restrictions if restriction.closed]


def avoided(restrictions: Iterable[Restriction]) -> list[Restriction]:
    return [restriction for restriction in restrictions if not restriction.closed]


def open_nodes(restrictions: Sequence[Restriction], role: Role, names: Sequence[str]) -> Sequence[str]:
    for restriction in restrictions:
        if restriction.closed and role in restriction.roles:
            names = [name for name in names if name not in restriction.nodes]
    return names


def avoided_at(
    restrictions: Iterable[Restriction], nodes: Sequence[str], roles: Container[Role]
) -> tuple[Restriction, ...]:
    """Those that `nodes` meet in the `roles` which they take on anew."""
    gaining: dict[str, list[str]] = {role: [name] for role, name in zip(ROLES, nodes, strict=False) if role in roles}
    return bearing_on(avoided(restrictions), **gaining)


def bearing_on(restrictions: Iterable[Restriction], **nodes: Iterable[str]) -> tuple[Restriction, ...]:
    """The restrictions that cover any of the `primary` or `secondary` nodes given, cut down to those nodes."""
    covered = (
        (
            restriction,
            frozenset().union(*(restriction.nodes.intersection(nodes.get(role, ())) for role in restriction.roles)),
        )
        for restriction in restrictions
    )
    return tuple(replace(restriction, nodes=names) for restriction, names in covered if names)
