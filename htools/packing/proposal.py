"""Asking the solver, and holding what it proposes to the allocator. A refusal makes the next model stricter."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from math import inf
from typing import Generic, NamedTuple

from returns.result import Failure

from htools.allocator.batch import Done, Failed, carry_out
from htools.kernel.state import State
from htools.model.instance import largest_first
from htools.model.options import narrowed
from htools.model.outcomes import GroupResults
from htools.model.restriction import ROLES, Reason, Restriction
from htools.model.values import replace
from htools.packing.lots import Count, Judge
from htools.packing.model import PackingQuestion, most_placed, program_for

# One proposal under each, until one is accepted.
CAUTIONS = (0, 1, 2, 4)
MAX_BRANCHES = 5_000


class Accepted(NamedTuple, Generic[Done]):
    after: State
    done: tuple[Done, ...]
    # The places that were refused for some other reason than N+1, and how many they did take.
    caps: Mapping[Count, int]


class Proposals(NamedTuple, Generic[Done]):
    reviews: Sequence[Accepted[Done]]
    # No placement holds more.
    most: float
    seconds: float


def propose(
    judge: Judge[Done, Failed], question: PackingQuestion, start: Mapping[Count, int], seconds: float, work: int
) -> Proposals[Done]:
    """`start` is the placement to beat."""
    from htools.packing.solver import solve  # for start-up: most refusals are proved without it

    reviews: list[Accepted[Done]] = []
    most, spent, to_beat = inf, 0.0, sum(start.values())
    branches = min(MAX_BRANCHES, 1 + work // max(1, sum(len(lot.places) for lot in question.lots)))
    for caution in CAUTIONS:
        program = program_for(question := replace(question, caution=caution))
        known: dict[Hashable, int] = {each: start.get(each, 0) for each in program.upper if isinstance(each, Count)}
        solution = solve(program, known if start else {}, branches, seconds - spent)
        spent += solution.seconds
        most = most if caution else most_placed(question, solution.ceiling)
        counts = {each: number for each, number in (solution.values or {}).items() if isinstance(each, Count)}
        if sum(counts.values()) <= to_beat:
            break
        reviews.append(review := _reviewed(judge, question.state, counts))
        if len(review.done) == sum(counts.values()) or spent >= seconds:
            break
        question = replace(question, caps={**question.caps, **review.caps})
    return Proposals(reviews, most, spent)


def bound_on(question: PackingQuestion, seconds: float) -> tuple[float, float]:
    """The most that any placement could hold, from the solver's first look at the model; and the time that took."""
    from htools.packing.solver import solve  # for start-up

    solution = solve(program_for(question), {}, 0, seconds)
    return most_placed(question, solution.ceiling), solution.seconds


def _reviewed(judge: Judge[Done, Failed], state: State, counts: Mapping[Count, int]) -> Accepted[Done]:
    """Each instance is put to the allocator with only its own nodes open. One that is refused may then go anywhere.

    The largest come last, since the N+1 check moves the latest first.
    """
    places = sorted(Counter(counts).elements(), key=lambda each: largest_first(each.lot.sample), reverse=True)
    taken: Counter[Hashable] = Counter()
    turns = [(place, True) for place in places]
    done, caps = [], {}
    for place, pinned in turns:
        options = narrowed(judge.options, *_only(state, place.hosts)) if pinned else judge.options
        result = judge.decide(state, place.lot.instances[taken[place.lot]], options)
        if not isinstance(result, Failure):
            done.append(result.unwrap())
            state = carry_out(state, result.unwrap())
            taken.update([place.lot, place])
        elif pinned:
            turns.append((place, False))
            if not _is_for_n1(result.failure()):
                caps[place] = taken[place]
    return Accepted(state, tuple(done), caps)


def _only(state: State, hosts: Iterable[int]) -> list[Restriction]:
    names = state.columns.layout.names
    roles = zip(ROLES, hosts, strict=False)
    return [Restriction(state.node_names - {names[at]}, Reason("packed"), (role,)) for role, at in roles]


def _is_for_n1(refusal: object) -> bool:
    no_fits = refusal.no_fits if isinstance(refusal, GroupResults) else ()
    return any(stats.nearest.rule == "n+1" for no_fit in no_fits for stats in no_fit.fail_stats)
