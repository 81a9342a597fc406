"""Many instances at once: each in turn, and if some are left out, once more with the largest first."""

from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

from returns.result import Failure, Result

from htools.allocator.search import search_for
from htools.groups import try_mg_alloc
from htools.kernel.state import State, add_instance
from htools.model.instance import Instance, largest_first
from htools.model.options import Options
from htools.model.outcomes import Allocation, Batch, GroupResults
from htools.model.requests import Allocate
from htools.model.values import partition


class Decided(Protocol):
    """An instance, and the nodes that it is to have."""

    @property
    def instance(self) -> Instance: ...

    @property
    def nodes(self) -> tuple[str, ...]: ...


Done = TypeVar("Done", bound=Decided)
Failed = TypeVar("Failed")


class BatchRun(NamedTuple, Generic[Done, Failed]):
    after: State
    done: tuple[Done, ...]
    failed: tuple[Failed, ...]
    order: tuple[str, ...]


def try_batch(
    state: State, requests: Sequence[Allocate], options: Options, stop_at_refusal: bool = False
) -> tuple[State, Batch]:
    """Allocate a batch greedily. With `stop_at_refusal`, each try ends at its first refusal."""
    request_for = {request.instance.name: request for request in requests}

    def allocate_one(before: State, instance: Instance) -> Result[Allocation, GroupResults]:
        return try_mg_alloc(search_for(before, request_for[instance.name], options))

    after, placed, refused, order = in_best_order(
        state, [request.instance for request in requests], allocate_one, stop_at_refusal
    )
    return after, Batch(placed, refused, order)


def in_best_order(
    state: State,
    instances: Sequence[Instance],
    decide: Callable[[State, Instance], Result[Done, Failed]],
    stop_at_refusal: bool,
) -> BatchRun[Done, Failed]:
    """Decide the instances as given. If some fail, try the largest first, and keep the run that decides more."""
    as_asked = in_turn(state, instances, decide, stop_at_refusal)
    if not as_asked.failed or (reordered := by_size(state, instances)) == list(instances):
        return as_asked
    return max(as_asked, in_turn(state, reordered, decide, stop_at_refusal), key=lambda run: len(run.done))


def by_size(state: State, instances: Iterable[Instance]) -> list[Instance]:
    return sorted(instances, key=lambda instance: hardest_first(state, instance))


def hardest_first(state: State, instance: Instance) -> tuple[float, ...]:
    """Sort by countable resources before memory: a node's GPUs are soon broken up, and few nodes may have any."""
    return *(-resource.takes(instance, False) for resource in state.columns.rows.extras), *largest_first(instance)


def commit(state: State, decided: Decided) -> State:
    return add_instance(state, decided.instance, decided.nodes)


def in_turn(
    state: State,
    instances: Sequence[Instance],
    decide: Callable[[State, Instance], Result[Done, Failed]],
    stop_at_refusal: bool,
) -> BatchRun[Done, Failed]:
    """Decide each instance on the cluster that the ones before it leave."""
    results = []
    for instance in instances:
        results.append(result := decide(state, instance))
        if not isinstance(result, Failure):
            state = commit(state, result.unwrap())
        elif stop_at_refusal:
            break
    done, failed = partition(results)
    return BatchRun(state, tuple(done), tuple(failed), tuple(instance.name for instance in instances[: len(results)]))
