"""The places at which a feature enters the allocator."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from msgspec import Struct
from returns.result import Result, Success

from htools.allocator.batch import try_batch
from htools.kernel.state import State
from htools.model.cluster import Cluster
from htools.model.options import Options
from htools.model.outcomes import Batch, Denied
from htools.model.requests import Allocate, Request
from htools.model.resources import Resource
from htools.model.restriction import Restrict
from htools.model.rule import Rule
from htools.packing.fallback import with_packing

Prepare: TypeAlias = Callable[[Cluster], Cluster]
# A request that is admitted may come with warnings.
Admit: TypeAlias = Callable[[Cluster, Request], Result[tuple[str, ...], Denied]]


class Found(Struct, frozen=True):
    """What came of a search. `note` goes into the reply."""

    after: State
    batch: Batch
    note: str = ""
    warnings: tuple[str, ...] = ()


# Chooses where to call the batch allocator.
Searcher: TypeAlias = Callable[[State, Sequence[Allocate], Options], Result[Found, Denied]]


def anywhere(state: State, requests: Sequence[Allocate], options: Options) -> Result[Found, Denied]:
    """Place a batch on any nodes. This is the search when no feature has one."""
    return Success(Found(*with_packing(state, requests, options, try_batch(state, requests, options))))


class Hooks(Struct, frozen=True, kw_only=True):
    prepare: tuple[Prepare, ...] = ()
    admit: tuple[Admit, ...] = ()
    restrict: tuple[Restrict, ...] = ()
    rules: tuple[Rule, ...] = ()
    resources: tuple[Resource, ...] = ()
    search: Searcher | None = None

    def __add__(self, other: "Hooks") -> "Hooks":
        return Hooks(
            prepare=self.prepare + other.prepare,
            admit=self.admit + other.admit,
            restrict=self.restrict + other.restrict,
            rules=self.rules + other.rules,
            resources=self.resources + other.resources,
            search=self.search or other.search,
        )


NO_HOOKS = Hooks()
