"""The verdict on every set, where `choose` stops at the first that takes the request."""

from typing import Literal, TypeAlias

from msgspec import Struct

from htools.model.outcomes import Survey
from htools.sets.building import PlacementSet, host_sets, pool_of, stock_of
from htools.sets.choosing import Choice, choose
from htools.sets.job import job_of
from htools.sets.trying import Bench, attempt_in, refusal_in, when_empty

# A set that is `busy` would take the request if it were empty; one that is `unfit` would not.
SetVerdict: TypeAlias = Literal["chosen", "fits", "busy", "unfit"]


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
    job, stock, empty = job_of(bench.state.cluster, bench.requests), stock_of(bench.state), when_empty(bench)
    choice = choose(bench, job)
    judged = tuple(_judge(bench, empty, choice, candidate) for candidate in choice.candidates)
    return Review(choice, judged, pool_of(stock, job.groups), tuple(host_sets(stock, job.groups)))


def _judge(bench: Bench, empty: Bench, choice: Choice, candidate: PlacementSet) -> Judged:
    now = attempt_in(bench, candidate)
    if now.fits:
        return Judged(candidate, "chosen" if candidate is choice.subject else "fits", len(now.batch.placed))
    at_best = attempt_in(empty, candidate)
    if at_best.fits:
        return Judged(candidate, "busy", len(now.batch.placed), refusal_in(candidate, now))
    return Judged(candidate, "unfit", len(at_best.batch.placed), refusal_in(candidate, at_best))
