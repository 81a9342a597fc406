"""The four places at which a feature enters the allocator, and which features a cluster's tags call for."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from msgspec import Struct
from returns.result import Result

from htools.kernel.state import State
from htools.model.cluster import Cluster
from htools.model.options import Options
from htools.model.outcomes import Batch, Denied
from htools.model.requests import Allocate, Request
from htools.model.restriction import Restrict

Prepare: TypeAlias = Callable[[Cluster], Cluster]
# A request that is admitted may come with warnings.
Admit: TypeAlias = Callable[[Cluster, Request], Result[tuple[str, ...], Denied]]
BatchAllocator: TypeAlias = Callable[[State, Sequence[Allocate], Options], tuple[State, Batch]]
# Chooses where to call the batch allocator. Its text goes into the reply.
Searcher: TypeAlias = Callable[
    [BatchAllocator, State, Sequence[Allocate], Options], Result[tuple[State, Batch, str], Denied]
]


class Hooks(Struct, frozen=True, kw_only=True):
    prepare: tuple[Prepare, ...] = ()
    admit: tuple[Admit, ...] = ()
    restrict: tuple[Restrict, ...] = ()
    search: Searcher | None = None

    def __add__(self, other: "Hooks") -> "Hooks":
        return Hooks(
            prepare=self.prepare + other.prepare,
            admit=self.admit + other.admit,
            restrict=self.restrict + other.restrict,
            search=self.search or other.search,
        )


NO_HOOKS = Hooks()
