"""What `htools sets` finds: the answer to a request, and how each of its sets fares."""

from collections.abc import Iterator
from typing import Literal, TypeAlias

from msgspec import Struct
from returns.result import Failure, Result, Success

from htools.allocator.admission import allocations_in
from htools.allocator.answer import Allocator, Answer, admit, answer
from htools.model.outcomes import GroupResults
from htools.model.requests import Request
from htools.model.values import BadInput
from htools.rules.sets.building import PlacementSet, host_sets, pool_of, stock_of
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
from htools.rules.sets.hooks import set_request_for
from htools.rules.sets.job import job_of

# A set that is `busy` would take the request if it were empty; one that is `unfit` would not. One that `has room`
# comes after the chosen set and is within every limit; since it is never reached, it is spared the N+1 check.
SetVerdict: TypeAlias = Literal["chosen", "has room", "busy", "unfit"]


class Judged(Struct, frozen=True):
    """`placed` instances found room before `refusal`. For an unfit set, both are as if it were empty."""

    candidate: PlacementSet
    verdict: SetVerdict
    placed: int
    refusal: GroupResults | None = None


class Review(Struct, frozen=True):
    choice: SetChoice
    sets: tuple[Judged, ...]
    all_set: PlacementSet
    hosts: tuple[PlacementSet, ...]


def review(asked: SetRequest) -> Review:
    job, stock = job_of(asked.state.cluster, asked.requests), stock_of(asked.state)
    choice = choose(asked, job)
    return Review(
        choice, tuple(_verdicts(asked, choice)), pool_of(stock, job.groups), tuple(host_sets(stock, job.groups))
    )


def _verdicts(asked: SetRequest, choice: SetChoice) -> Iterator[Judged]:
    empty, is_reached = when_empty(asked), True
    for candidate, share in zip(choice.candidates, screened(asked, choice.candidates), strict=True):
        if choice.verdict == "placed" and candidate is choice.subject:
            is_reached = False
            yield Judged(candidate, "chosen", len(asked.requests))
        else:
            yield _judge(asked if is_reached and share >= 1 else without_n1(asked), empty, candidate)


def _judge(asked: SetRequest, empty: SetRequest, candidate: PlacementSet) -> Judged:
    now = attempt_in(asked, candidate)
    if now.fits:
        return Judged(candidate, "has room", len(now.batch.placed))
    at_best = attempt_in(empty, candidate)
    if at_best.fits:
        return Judged(candidate, "busy", len(now.batch.placed), refusal_in(candidate, now))
    return Judged(candidate, "unfit", len(at_best.batch.placed), refusal_in(candidate, at_best))


def review_sets(allocator: Allocator, request: Request) -> Result[tuple[Answer, Review | None], BadInput]:
    """There is no review if the request is refused before any set is built."""
    if not allocations_in(request):
        return Failure(BadInput("a set is chosen only for new instances; for a move, use `htools explain`"))
    asked = set_request_for(allocator.state, allocations_in(request), allocator.options)
    return Success((answer(allocator, request), admit(allocator, request).map(lambda _: review(asked)).value_or(None)))
