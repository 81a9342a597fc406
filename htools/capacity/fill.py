"""Counting what fits, by asking the allocator for one instance after another until it refuses."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeAlias

from msgspec import Struct
from returns.result import Failure, Result, Success

from htools.allocator.answer import Allocator, Answer, answer
from htools.allocator.pruning import carried_past, learnt
from htools.allocator.search import groups_with_nodes
from htools.capacity.bound import upper_bound
from htools.capacity.dedicated import counts_within_n1
from htools.capacity.demand import Mix, Size, arrivals, request_for
from htools.capacity.limit import SHUT_OUT, Limit, limits_by_group
from htools.kernel.columns import usable_nodes
from htools.kernel.figures import Gauge, gauge_of
from htools.kernel.state import State
from htools.model.names import unused_names
from htools.model.options import Carried
from htools.model.outcomes import Allocation
from htools.model.requests import Allocate
from htools.model.values import BadInput, replace

# Each instance takes a millisecond or more.
MAX_COUNT = 250_000
MAX_READINGS = 100


class Newcomer(Struct, frozen=True):
    size: Size
    request: Allocate
    answer: Answer


class Reading(Struct, frozen=True):
    """How full each group's usable nodes are, with `count` instances added."""

    count: int
    groups: Mapping[str, Gauge]


class Fill(Struct, frozen=True):
    bound: int
    by_size: Mapping[Size, int]
    by_group: Mapping[str, int]
    limits: Mapping[str, Limit]
    before: State
    # The attempt that ended it. Its answer has the full cluster.
    refused: Newcomer
    # The first answer to come with each kind of warning.
    notable: tuple[Answer, ...]
    readings: tuple[Reading, ...]
    # The groups that are filled past N+1, with how many instances each took until then.
    within_n1: Mapping[str, int]


# Passes the attempts on, of which there will be about that many. A shell may show progress meanwhile.
Watch: TypeAlias = Callable[[Iterator[Newcomer], int], Iterable[Newcomer]]


def unwatched(tried: Iterator[Newcomer], _: int) -> Iterable[Newcomer]:
    return tried


def attempts(allocator: Allocator, mix: Mix) -> Iterator[Newcomer]:
    """Each instance in turn. The first refusal is the last attempt, so that a mix keeps its proportions."""
    state, carried = allocator.state, dict[Size, Carried]()
    for size, name in zip(arrivals(mix), unused_names(allocator.state.cluster.instances, "new"), strict=True):
        request = request_for(size, name)
        options = replace(allocator.options, winner_only=True, carried=carried.get(size))
        answered = answer(replace(allocator, state=state, options=options), request)
        if not isinstance(allocation := answered.outcome, Allocation):
            # Afresh, since a refusal that was carried forward may name another nearest miss.
            yield Newcomer(size, request, answer(replace(allocator, state=state), request))
            return
        yield Newcomer(size, request, answered)
        carried[size], state = learnt(state, request, options, allocation.group_results), answered.after
        carried = {each: carried_past(known, allocation, state) for each, known in carried.items()}


def fill(allocator: Allocator, mix: Mix, watch: Watch = unwatched) -> Result[Fill, BadInput]:
    bound = upper_bound(allocator, mix)
    if bound > MAX_COUNT:
        return Failure(
            BadInput(f"up to {bound} instances of that size could fit; the limit for a count is {MAX_COUNT}")
        )
    return Success(_tally(allocator, mix, bound, watch(attempts(allocator, mix), bound + 1)))


def main_group(filled: Fill) -> str | None:
    """The group that took most. Its limit stands for the cluster's."""
    limits, counts = filled.limits, filled.by_group
    return max(limits, key=lambda name: (limits[name] not in SHUT_OUT, counts[name]), default=None)


def _tally(allocator: Allocator, mix: Mix, bound: int, tried: Iterable[Newcomer]) -> Fill:
    by_size = Counter(dict.fromkeys(mix, 0))
    by_group = Counter({group.name: 0 for group in groups_with_nodes(allocator.state)})
    notable: dict[object, Answer] = {}
    readings = [_reading(0, allocator.state)]
    for count, attempt in enumerate(tried, start=1):
        if isinstance(allocation := attempt.answer.outcome, Allocation):
            by_size[attempt.size] += 1
            by_group[allocation.placement.group.name] += 1
            notable.setdefault(_kind_of_warning(attempt.answer, allocation), attempt.answer)
            if count % (1 + bound // MAX_READINGS) == 0:
                readings.append(_reading(count, attempt.answer.after))
    readings.append(_reading(by_size.total(), attempt.answer.after))
    return Fill(
        bound=bound,
        by_size=by_size,
        by_group=by_group,
        limits=limits_by_group(replace(allocator, state=attempt.answer.after), attempt.request, attempt.answer.outcome),
        before=allocator.state,
        refused=attempt,
        notable=tuple(notable.values()),
        readings=tuple(readings),
        within_n1=counts_within_n1(allocator, mix, attempt.answer.after),
    )


def _kind_of_warning(answered: Answer, allocation: Allocation) -> object:
    placement = allocation.placement
    reasons = tuple(restriction.reason for restriction in placement.avoided if not restriction.quiet)
    overlooked = bool(placement.stranded), placement.lone_node, placement.pinned
    return placement.group.name, overlooked, bool(answered.warnings), reasons


def _reading(count: int, state: State) -> Reading:
    groups = (group.name for group in groups_with_nodes(state))
    return Reading(count, {name: gauge_of(state.columns, usable_nodes(state.columns, name)) for name in groups})
