"""What `htools sets` finds: the answer, and a verdict on every set, where `choose` stops at the first that fits."""

from collections.abc import Iterator
from typing import Literal, TypeAlias

from msgspec import Struct
from returns.result import Failure, Result, Success

from htools.allocator.admission import allocations_in
from htools.allocator.answer import Allocator, Answer, admit, answer
from htools.model.outcomes import GroupResults
from htools.model.requests import Request
from htools.model.values import BadInput
from htools.rules.sets.building import PlacementSet, group_nodes_of, host_sets, pool_of
from htools.rules.sets.choosing import (
    SetChoice,
    SetRequest,
    attempt_in,
    choose,
    refusal_in,
    screened,
    when_empty,
    without_n1,
)
from htools.rules.sets.job import job_of

# A set that is `busy` would take the request if it were empty; one that is `unfit` would not. One that `has room`
# comes after the chosen set and is within every limit; since it is never reached, it is spared the N+1 check.
SetVerdict: TypeAlias = Literal["chosen", "has room", "busy", "unfit"]


class TriedSet(Struct, frozen=True):
    """`placed` instances found room before `refusal`. For an unfit set, both are as if it were empty."""

    candidate: PlacementSet
    verdict: SetVerdict
    placed: int
    refusal: GroupResults | None = None


class Review(Struct, frozen=True):
    choice: SetChoice
    sets: tuple[TriedSet, ...]
    all_set: PlacementSet
    hosts: tuple[PlacementSet, ...]


def review_sets(allocator: Allocator, request: Request) -> Result[tuple[Answer, Review | None], BadInput]:
    """Answer a request and review its sets. There is no review if it is refused before any set is built."""
    if not allocations_in(request):
        return Failure(BadInput("a set is chosen only for new instances; for a move, use `htools explain`"))
    asked = SetRequest(allocator.state, allocations_in(request), allocator.options)
    return Success((answer(allocator, request), admit(allocator, request).map(lambda _: review(asked)).value_or(None)))


def review(asked: SetRequest) -> Review:
    job, group_nodes = job_of(asked.state.cluster, asked.requests), group_nodes_of(asked.state)
    choice = choose(asked, job)
    return Review(
        choice,
        tuple(_verdicts(asked, choice)),
        pool_of(group_nodes, job.groups),
        tuple(host_sets(group_nodes, job.groups)),
    )


def _verdicts(asked: SetRequest, choice: SetChoice) -> Iterator[TriedSet]:
    empty, is_reached = when_empty(asked), True
    for candidate, share in zip(choice.candidates, screened(asked, choice.candidates), strict=True):
        if choice.verdict == "placed" and candidate is choice.subject:
            is_reached = False
            yield TriedSet(candidate, "chosen", len(asked.requests))
        else:
            yield _try_set(asked if is_reached and share >= 1 else without_n1(asked), empty, candidate)


def _try_set(asked: SetRequest, empty: SetRequest, candidate: PlacementSet) -> TriedSet:
    now = attempt_in(asked, candidate)
    if now.fits:
        return TriedSet(candidate, "has room", len(now.batch.placed))
    at_best = attempt_in(empty, candidate)
    if at_best.fits:
        return TriedSet(candidate, "busy", len(now.batch.placed), refusal_in(candidate, now))
    return TriedSet(candidate, "unfit", len(at_best.batch.placed), refusal_in(candidate, at_best))
