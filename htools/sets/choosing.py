"""PBS's choice: the first set that takes the request; else wait, span, or never."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from msgspec import Struct

from htools.sets.building import PlacementSet, policy_rank, stock_of
from htools.sets.job import Job, candidates_for
from htools.sets.tags import NO_SPAN
from htools.sets.trying import Attempt, Bench, attempt_anywhere, attempt_in, screened, takers, when_empty

Verdict: TypeAlias = Literal["placed", "span", "wait", "never"]


class Choice(Struct, frozen=True):
    verdict: Verdict
    job: Job
    candidates: Sequence[PlacementSet]
    # The set that is chosen, or waited for, or that is the largest and still too small.
    subject: PlacementSet | None
    # What came of trying `subject` (for `never`, when empty), or else the whole pool.
    attempt: Attempt
    # Whether the request is refused for its sets' sake, and not because the pool has no room.
    held_back: bool = False


def choose(bench: Bench, job: Job) -> Choice:
    candidates = candidates_for(stock_of(bench.state), job)
    for candidate, attempt in takers(bench, candidates):
        return Choice("placed", job, candidates, candidate, attempt)
    return _without_a_taker(bench, job, candidates)


def _without_a_taker(bench: Bench, job: Job, candidates: Sequence[PlacementSet]) -> Choice:
    empty = when_empty(bench)
    may_span = not job.uses_sets or not (job.anchors or NO_SPAN.head in bench.state.cluster.tags)
    # To span is also to try the groups that have no keys, so there is no need to wait for those.
    worth_waiting_for = [each for each in candidates if each.name or not may_span]
    for awaited, _ in takers(empty, _nearest_first(bench, worth_waiting_for)):
        return Choice("wait", job, candidates, awaited, attempt_in(bench, awaited), held_back=True)

    anywhere = attempt_anywhere(bench)
    spans = anywhere.fits or (bench.options.partial and bool(anywhere.batch.placed))
    if spans and may_span:
        return Choice("span" if job.uses_sets else "placed", job, candidates, None, anywhere)
    if not spans and not attempt_anywhere(empty).fits:
        return Choice("never", job, candidates, None, anywhere)
    if may_span:
        return Choice("wait", job, candidates, None, anywhere)
    largest = max(candidates, key=lambda each: each.size, default=None)
    return Choice("never", job, candidates, largest, attempt_in(empty, largest) if largest else anywhere, True)


def _nearest_first(bench: Bench, candidates: Sequence[PlacementSet]) -> list[PlacementSet]:
    """The set to wait for is the one in which there is least to free."""

    def distance(pair: tuple[PlacementSet, float]) -> tuple[float, ...]:
        candidate, share = pair
        return policy_rank(candidate), -share, -candidate.size.free_memory_mib

    pairs = zip(candidates, screened(bench, candidates), strict=True)
    return [candidate for candidate, _ in sorted(pairs, key=distance)]
