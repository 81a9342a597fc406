"""The verdict on every set, where `choose` stops at the first that takes the request."""

from collections.abc import Iterator
from typing import Literal, TypeAlias

from msgspec import Struct

from htools.model.outcomes import Survey
from htools.sets.building import PlacementSet, host_sets, pool_of, stock_of
from htools.sets.choosing import Choice, choose
from htools.sets.job import job_of
from htools.sets.trying import Bench, attempt_in, refusal_in, screened, when_empty, without_n1

# A set that is `busy` would take the request if it were empty; one that is `unfit` would not. One that `has room`
# comes after the chosen set and is within every limit; since it is never reached, it is spared the N+1 check.
SetVerdict: TypeAlias = Literal["chosen", "has room", "busy", "unfit"]


class Judged(Struct, frozen=True):
    """`placed` instances found room before `refusal`. For an unfit set, both are as if it were empty."""

    candidate: PlacementSet
    verdict: SetVerdict
    placed: int
    refusal: Survey | None = None


class Review(Struct, frozen=True):
    choice: Choice
    sets: tuple[Judged, ...]
    all_set: PlacementSet
    hosts: tuple[PlacementSet, ...]


def review(bench: Bench) -> Review:
    job, stock = job_of(bench.state.cluster, bench.requests), stock_of(bench.state)
    choice = choose(bench, job)
    return Review(
        choice, tuple(_verdicts(bench, choice)), pool_of(stock, job.groups), tuple(host_sets(stock, job.groups))
    )


def _verdicts(bench: Bench, choice: Choice) -> Iterator[Judged]:
    empty, is_reached = when_empty(bench), True
    for candidate, share in zip(choice.candidates, screened(bench, choice.candidates), strict=True):
        if choice.verdict == "placed" and candidate is choice.subject:
            is_reached = False
            yield Judged(candidate, "chosen", len(bench.requests))
        else:
            yield _judge(bench if is_reached and share >= 1 else without_n1(bench), empty, candidate)


def _judge(bench: Bench, empty: Bench, candidate: PlacementSet) -> Judged:
    now = attempt_in(bench, candidate)
    if now.fits:
        return Judged(candidate, "has room", len(now.batch.placed))
    at_best = attempt_in(empty, candidate)
    if at_best.fits:
        return Judged(candidate, "busy", len(now.batch.placed), refusal_in(candidate, now))
    return Judged(candidate, "unfit", len(at_best.batch.placed), refusal_in(candidate, at_best))
