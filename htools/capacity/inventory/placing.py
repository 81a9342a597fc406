"""Placing a list of instances. Those that have a node stay on it, and the allocator finds room for the others."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from returns.pipeline import is_successful

from htools.allocator.answer import Allocator, Answer, admit, answer
from htools.allocator.batch import hardest_first
from htools.capacity.demand import Size
from htools.kernel.state import State, add_instance
from htools.model.instance import Instance
from htools.model.outcomes import Batch
from htools.model.requests import Allocate, MultiAllocate
from htools.model.values import replace


class Listed(Struct, frozen=True):
    """An instance of the list, with the name of its `size`. It has `nodes` if it runs already."""

    size: Size
    nodes: tuple[str, ...]
    instance: Instance

    @property
    def request(self) -> Allocate:
        return Allocate(self.instance, self.instance.node_count, self.size.group)


def with_running(state: State, listed: Iterable[Listed]) -> State:
    """Add the instances that have their nodes already. They are facts, so no limit is checked."""
    for instance in listed:
        if instance.nodes:
            state = add_instance(state, instance.instance, instance.nodes)
    return state


def one_by_one(allocator: Allocator, requests: Iterable[Allocate]) -> Iterator[Answer]:
    """Answer as `hail` would if the requests came in this order."""
    allocator = replace(allocator, options=replace(allocator.options, winner_only=True))
    for request in requests:
        answered = answer(allocator, request)
        allocator = replace(allocator, state=answered.after)
        yield answered


def all_at_once(allocator: Allocator, requests: Sequence[Allocate]) -> Iterator[Answer]:
    """Place the requests as one batch, after answering those that would have it denied as a whole."""
    admitted = []
    for request in requests:
        if is_successful(admit(allocator, request)):
            admitted.append(request)
        else:
            yield answer(allocator, request)
    if admitted:
        yield from _fullest(allocator, admitted)


def _fullest(allocator: Allocator, requests: Sequence[Allocate]) -> Iterable[Answer]:
    """Pack hardest first, or keep the list's order in the rare case that it holds more.

    Hardest first leaves out small instances, which the solver soon fits in.
    """
    ordered = sorted(requests, key=lambda request: hardest_first(allocator.state, request.instance))
    partly = replace(allocator, options=replace(allocator.options, partial=True, winner_only=True))
    packed = answer(partly, MultiAllocate(tuple(ordered)))
    placed = len(packed.outcome.placed) if isinstance(packed.outcome, Batch) else 0
    if placed < len(requests) and placed < sum(answered.success for answered in one_by_one(allocator, requests)):
        return one_by_one(allocator, requests)
    return [packed]
