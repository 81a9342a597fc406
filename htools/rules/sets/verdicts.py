"""The verdict on every set, where `choose` stops at the first that takes the request."""

from collections.abc import Iterator
from typing import Literal, TypeAlias

from msgspec import Struct

from htools.model.outcomes import GroupResults
from htools.rules.sets.building import PlacementSet, host_sets, pool_of, stock_of
from htools.rules.sets.choosing import SetChoice, choose
from htools.rules.sets.job import job_of
from htools.rules.sets.trying import SetRequest, attempt_in, refusal_in, screened, when_empty, without_n1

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
