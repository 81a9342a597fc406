"""Instances that are alike make a lot. The model counts how many of each lot go where."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Generic, NamedTuple

from msgspec import Struct
from returns.result import Result
from toolz import groupby

from htools.allocator.batch import Done, Failed
from htools.kernel.bounds.linear import Hosts, halves_passing, hosts_passing
from htools.kernel.state import State
from htools.kernel.trial import Trial
from htools.model.instance import Instance
from htools.model.options import Options
from htools.model.restriction import ROLES, Restriction, avoided


class OpenPlaces(NamedTuple):
    """The candidates of one instance in one group, as the allocator tries them."""

    trial: Trial
    restrictions: Sequence[Restriction]
    last_resort: bool = False
    check_n1: bool = False


class Judge(Struct, Generic[Done, Failed], frozen=True):
    """The allocator, as packing sees it. It places new instances, or moves those that exist."""

    before: State
    options: Options
    # Instances that agree in this may swap places.
    likeness: Callable[[Instance], Hashable]
    openings: Callable[[State, Instance, Options], Iterable[OpenPlaces]]
    decide: Callable[[State, Instance, Options], Result[Done, Failed]]


class Lot(Struct, frozen=True, eq=False):
    instances: Sequence[Instance]
    # Where one of them could go, and how much the allocator would dislike it there.
    places: Mapping[Hosts, int]
    check_n1: bool

    @property
    def sample(self) -> Instance:
        return self.instances[0]


class Count(NamedTuple):
    """A variable: how many of a lot have these hosts."""

    lot: Lot
    hosts: Hosts


class InRole(NamedTuple):
    """A variable: how many of a lot have a node as their primary (0) or their secondary (1)."""

    lot: Lot
    role: int
    node: int


def lots_of(
    judge: Judge[Done, Failed], state: State, instances: Iterable[Instance], most_places: int, in_halves: bool = False
) -> list[Lot] | None:
    """None if they have more than `most_places` between them. `in_halves`, a pair's nodes are two places."""
    lots = []
    for alike in groupby(judge.likeness, instances).values():
        places: dict[Hosts, int] = {}
        check_n1 = False
        for opening in judge.openings(state, alike[0], judge.options):
            halves = halves_passing(opening.trial) if in_halves else []
            if (most_places := most_places - (len(halves) if in_halves else opening.trial.passed)) < 0:
                return None
            places.update(dict.fromkeys(halves, 0) if in_halves else _dislikes(state, alike[0], opening))
            check_n1 = opening.check_n1
        lots.append(Lot(alike, places, check_n1))
    return lots


def _dislikes(state: State, instance: Instance, opening: OpenPlaces) -> Iterator[tuple[Hosts, int]]:
    names = state.columns.layout.names
    shunned = [each for each in avoided(opening.restrictions) if each.steers]
    for hosts, location_faults in hosts_passing(state.columns, instance, opening.trial).items():
        roles = list(zip(ROLES, hosts, strict=False))
        avoided_nodes = sum(
            any(role in each.roles and names[at] in each.nodes for each in shunned) for role, at in roles
        )
        yield hosts, opening.last_resort + avoided_nodes + location_faults
