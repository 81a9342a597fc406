"""Improving on a greedy placement: as a whole if it is small enough, and otherwise a few nodes at a time."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Generic, NamedTuple

from returns.curry import partial
from returns.result import Result

from htools.allocator.batch import BatchRun, Done, Failed, in_turn
from htools.kernel.state import State, add_instance, remove_instance
from htools.model.instance import Instance
from htools.model.options import narrowed
from htools.model.values import replace
from htools.packing.lots import Count, Judge, lots_of
from htools.packing.model import Goal, PackingQuestion
from htools.packing.neighbourhood import neighbourhood
from htools.packing.proposal import Accepted, bound_on, propose

# The nodes or pairs that are open to the lots of one model.
MAX_PLACES = 6_000
# Pairs are much harder than nodes, and the best placement harder than any.
MAX_PAIRS: dict[Goal, int] = {"all": 3_000, "most": 800, "in-order": 800}
# The search in parts ends after so many rounds in a row that gained nothing,
PATIENCE_ROUNDS = 16
# or once the allocator has reviewed so many places, and two more for each instance. These limits need no clock.
MAX_REVIEWED = 5_000
# The solver's branches for one proposal, times the places in the model.
WORK, WORK_IN_PART = 1_000_000, 20_000
INSTANCES_FOR_A_SECOND = 500


class Packing(NamedTuple, Generic[Done]):
    after: State
    done: tuple[Done, ...]
    # It is proved that no placement holds more.
    most: float
    # What the solver has left, and what the allocator has.
    seconds: float
    reviews: int

    @property
    def can_go_on(self) -> bool:
        return self.seconds > 0 and self.reviews > 0


def packed(
    judge: Judge[Done, Failed], instances: Sequence[Instance], goal: Goal, after: State, done: tuple[Done, ...]
) -> Packing[Done]:
    """At least as many of `instances` as the greedy placement, which has `done` and ends in `after`."""
    seconds = judge.options.packing_seconds + len(instances) // INSTANCES_FOR_A_SECOND
    greedy = Packing(after, done, len(instances), seconds, MAX_REVIEWED + 2 * len(instances))
    best = _as_a_whole(judge, instances, goal, greedy)
    idle, least_of_use = 0, len(instances) if goal == "all" else 0
    while best.most >= max(len(best.done) + 1, least_of_use) and idle < PATIENCE_ROUNDS and best.can_go_on:
        before, best = best, _in_part(judge, instances, "in-order" if goal == "in-order" else "most", best, idle)
        idle = 0 if len(best.done) > len(before.done) else idle + 1
    return best


def the_rest(
    judge: Judge[Done, Failed], instances: Sequence[Instance], best: Packing[Done], whole: bool = False
) -> BatchRun[Done, Failed]:
    """With the instances that are left out tried in turn, which gives the reason for each."""

    def decide(state: State, instance: Instance) -> Result[Done, Failed]:
        return judge.decide(state, instance, judge.options)

    after, done, failed, turns = in_turn(best.after, _left_out(instances, best.done), decide, whole)
    return BatchRun(after, best.done + done, failed, tuple(each.instance.name for each in best.done) + turns)


def _left_out(instances: Iterable[Instance], done: Iterable[Done]) -> list[Instance]:
    placed = {each.instance.name for each in done}
    return [each for each in instances if each.name not in placed]


def _as_a_whole(
    judge: Judge[Done, Failed], instances: Sequence[Instance], goal: Goal, best: Packing[Done]
) -> Packing[Done]:
    optional = {"all": (), "most": instances, "in-order": instances[len(best.done) :]}[goal]
    lots = lots_of(judge, judge.before, instances, MAX_PLACES)
    question = partial(PackingQuestion, judge.before, judge.options)
    if lots is not None and sum(len(lot.places) for lot in lots if lot.sample.node_count > 1) <= MAX_PAIRS[goal]:
        # Some time is kept for the search in parts.
        found = _improved(judge, best, best.done, question(lots, goal, optional), 0.7, WORK)
    elif halves := lots_of(judge, judge.before, instances, MAX_PLACES, in_halves=True):
        most, spent = bound_on(question(halves, goal, optional), 0.3 * best.seconds)
        found = best._replace(most=min(most, best.most), seconds=best.seconds - spent)
    else:
        return best
    if found.most < len(found.done):
        # The model has no solution. That says something only if the whole list was asked for.
        return found._replace(most=max(len(found.done), len(instances) - (goal == "all")))
    return found


def _in_part(
    judge: Judge[Done, Failed], instances: Sequence[Instance], goal: Goal, best: Packing[Done], idle: int
) -> Packing[Done]:
    near = neighbourhood(judge, best.after, best.done, _left_out(instances, best.done), goal, idle)
    judge = replace(judge, options=narrowed(judge.options, *near.restrictions))
    state, lifted = _undone(judge, best.after, near.lifted), {each.instance.name for each in near.lifted}
    asked = [*(each for each in instances if each.name in lifted), *near.newcomers]
    if not (lots := lots_of(judge, state, asked, MAX_PLACES)):
        return best
    question = PackingQuestion(state, judge.options, lots, goal, near.newcomers)
    return _improved(judge, best, near.lifted, question, 1, WORK_IN_PART)._replace(most=best.most)


def _improved(
    judge: Judge[Done, Failed],
    best: Packing[Done],
    lifted: Sequence[Done],
    question: PackingQuestion,
    share_of_time: float,
    work: int,
) -> Packing[Done]:
    """With more instances in place of the `lifted`, if the solver finds a way. `most` is of those in question."""
    if not any(lot.places for lot in question.lots):
        return best._replace(most=0)
    lot_of, position = question.lot_of, question.state.columns.layout.position
    start = Counter(Count(lot_of[each.instance.name], tuple(map(position.__getitem__, each.nodes))) for each in lifted)
    seconds = share_of_time * best.seconds
    reviews, most, spent = propose(judge, question, {} if question.goal == "all" else start, seconds, work)
    reviewed = sum(len(each.done) for each in reviews)
    best = best._replace(most=min(most, best.most), seconds=best.seconds - spent, reviews=best.reviews - reviewed)
    if question.goal == "in-order":
        in_order = [*(each.instance for each in lifted), *question.optional]
        reviews = [_in_order(judge, in_order, each) for each in reviews]
    review = max(reviews, key=lambda each: len(each.done), default=None)
    if review is None or len(review.done) <= len(lifted):
        return best
    return best._replace(after=review.after, done=_without(best.done, lifted) + review.done)


def _without(done: Iterable[Done], others: Iterable[Done]) -> tuple[Done, ...]:
    names = {each.instance.name for each in others}
    return tuple(each for each in done if each.instance.name not in names)


def _in_order(judge: Judge[Done, Failed], instances: Sequence[Instance], review: Accepted[Done]) -> Accepted[Done]:
    """Without those that come after the first one left out."""
    placed = {each.instance.name for each in review.done}
    kept = set(takewhile(placed.__contains__, (each.name for each in instances)))
    beyond = [each for each in review.done if each.instance.name not in kept]
    return review._replace(after=_undone(judge, review.after, beyond), done=_without(review.done, beyond))


def _undone(judge: Judge[Done, Failed], state: State, done: Iterable[Done]) -> State:
    for each in done:
        earlier = judge.before.cluster.instances.get(each.instance.name)
        state = add_instance(state, earlier, earlier.nodes) if earlier else remove_instance(state, each.instance.name)
    return state
