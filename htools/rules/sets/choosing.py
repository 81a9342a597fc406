"""PBS's choice: the first set that takes the request; else wait, span, or never."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from msgspec import Struct
from returns.curry import partial

from htools.model.values import replace
from htools.rules.sets.building import PlacementSet, policy_rank, stock_of
from htools.rules.sets.job import SetJob, candidates_for
from htools.rules.sets.tags import NO_SPAN
from htools.rules.sets.trying import (
    Attempt,
    SetRequest,
    attempt_anywhere,
    attempt_in,
    packed_anywhere,
    packed_takers,
    screened,
    takers,
    when_empty,
    without_n1,
)

Verdict: TypeAlias = Literal["placed", "span", "wait", "never"]


class SetChoice(Struct, frozen=True):
    job: SetJob
    candidates: Sequence[PlacementSet]
    verdict: Verdict
    # The set that is chosen, or waited for, or that is the largest and still too small.
    subject: PlacementSet | None
    # What came of trying it; for `never`, when empty.
    in_subject: Attempt | None
    # What the allocator is to answer. None if it is the sets that stand in the way, and not a lack of room.
    result: Attempt | None


def choose(asked: SetRequest, job: SetJob) -> SetChoice:
    candidates = candidates_for(stock_of(asked.state), job)
    for candidate, attempt in takers(asked, candidates):
        return SetChoice(job, candidates, "placed", candidate, attempt, attempt)
    greedy = _without_a_taker(asked, job, candidates, anywhere := attempt_anywhere(asked))
    if len(asked.requests) == 1 or (greedy.result and greedy.result.fits):
        return greedy
    # The exact search comes only before a refusal, so that it changes no placement that greedy finds.
    for candidate, attempt in packed_takers(asked, candidates):
        return SetChoice(job, candidates, "placed", candidate, attempt, attempt)
    packed = packed_anywhere(asked, anywhere)
    if packed.fits and not anywhere.fits:
        return _without_a_taker(asked, job, candidates, packed)
    return replace(greedy, result=greedy.result and packed)


def _without_a_taker(
    asked: SetRequest, job: SetJob, candidates: Sequence[PlacementSet], anywhere: Attempt
) -> SetChoice:
    empty, decided = when_empty(asked), partial(SetChoice, job, candidates)
    pool_has_room = anywhere.fits or (asked.options.partial and bool(anywhere.batch.placed))
    may_span = not job.uses_sets or not (job.anchors or NO_SPAN.head in asked.state.cluster.tags)

    # To span is also to try the groups that have no keys, so there is no need to wait for those.
    worth_waiting_for = [each for each in candidates if each.name or not may_span]
    for awaited, _ in takers(empty, _nearest_first(asked, worth_waiting_for)):
        lacks_room = screened(asked, [awaited])[0] < 1
        attempt = attempt_in(without_n1(asked) if lacks_room else asked, awaited)
        return decided("wait", awaited, attempt, None if pool_has_room else anywhere)
    if pool_has_room and may_span:
        return decided("span" if job.uses_sets else "placed", None, None, anywhere)
    if not pool_has_room and not attempt_anywhere(empty).fits:
        return decided("never", None, None, anywhere)
    if may_span:
        return decided("wait", None, None, anywhere)
    largest = max(candidates, key=lambda each: each.size, default=None)
    return decided("never", largest, attempt_in(empty, largest) if largest else None, None)


def _nearest_first(asked: SetRequest, candidates: Sequence[PlacementSet]) -> list[PlacementSet]:
    """The set to wait for is the one in which there is least to free."""

    def distance(pair: tuple[PlacementSet, float]) -> tuple[float, ...]:
        candidate, share = pair
        return policy_rank(candidate), -share, -candidate.size.free_memory_mib

    pairs = zip(candidates, screened(asked, candidates), strict=True)
    return [candidate for candidate, _ in sorted(pairs, key=distance)]
