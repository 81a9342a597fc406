"""The moves that lower a group's score, best first, looking closely only at those that could be the next."""

from bisect import bisect_left
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from heapq import heappop, heappush, merge
from itertools import groupby as runs
from itertools import repeat
from typing import NamedTuple, TypeAlias

from toolz import groupby

from htools.allocator.moves.every import DRBD_KINDS, kinds_for
from htools.allocator.moves.routes import MoveKind, stops
from htools.kernel.columns import usable_nodes
from htools.kernel.estimate import SLACK, most_promising
from htools.kernel.instance_batch import PRIMARY, SECONDARY, TARGET, Roster, part_of, roster_of, with_moved
from htools.kernel.score import baseline_of, scope_of
from htools.model.instance import Instance
from htools.model.values import replace
from htools.plans.feasible import LawfulMove, is_free_to_move, traffic_by_kind
from htools.plans.search import Draft

# The instances of one group that may move, by the kinds of move that they may make.
Rosters: TypeAlias = Mapping[tuple[MoveKind, ...], Roster]
# An instance's moves of one kind, best first, each after its worth.
MovesOf: TypeAlias = Callable[[Instance, MoveKind], Iterator[tuple[float, LawfulMove]]]


class Prospect(NamedTuple):
    """No move of that kind is worth more. One that is within `slack` of it is worth as much, but for rounding."""

    worth: float
    slack: float
    instance: Instance
    kind: MoveKind


def instances_in(draft: Draft, group: str) -> list[Instance]:
    columns = draft.state.columns
    return [instance for at in columns.layout.members[group].tolist() for instance in columns.primaries[at]]


def rosters_of(
    draft: Draft, instances: Iterable[Instance], rate: Callable[[int], float], among: Container[MoveKind] | None = None
) -> Rosters:
    """`rate` is what a gain of 1 is worth at so much traffic."""

    def kinds_of(instance: Instance) -> tuple[MoveKind, ...]:
        allowed = (kind for kind in kinds_for(instance) if kind in draft.bounds.kinds)
        return tuple(kind for kind in allowed if among is None or kind in among)

    def roster(kinds: Sequence[MoveKind], alike: Sequence[Instance]) -> Roster:
        endings = [stops(kind, (PRIMARY, SECONDARY)[: alike[0].node_count], repeat(TARGET))[-1] for kind in kinds]
        rates = [[rate(traffic_by_kind(draft, each)[kind]) for kind in kinds] for each in alike]
        return roster_of(draft.state.columns, alike, endings, rates, draft.options.ignore_soft_errors)

    movable = sorted((each for each in instances if is_free_to_move(draft, each)), key=_place)
    return {kinds: roster(kinds, alike) for kinds, alike in groupby(kinds_of, movable).items() if kinds}


def after_move(rosters: Rosters, draft: Draft) -> Rosters:
    """With the latest move of `draft` made."""
    moved = draft.state.cluster.instances[draft.moves[-1].move.instance.name]

    def updated(roster: Roster) -> Roster:
        at = bisect_left(roster.instances, _place(moved), key=_place)
        is_here = at < len(roster.instances) and roster.instances[at].name == moved.name
        return with_moved(draft.state.columns, roster, at, moved) if is_here else roster

    return {kinds: updated(roster) for kinds, roster in rosters.items()}


def only(rosters: Rosters, names: Container[str]) -> Rosters:
    chosen = {
        kinds: [at for at, each in enumerate(roster.instances) if each.name in names]
        for kinds, roster in rosters.items()
    }
    return {kinds: part_of(rosters[kinds], some) for kinds, some in chosen.items() if some}


def prospects(draft: Draft, group: str, rosters: Rosters, least_gain: float) -> Iterator[Prospect]:
    """Those that might gain enough, the most promising first."""
    columns = draft.state.columns
    targets, baseline = usable_nodes(columns, group), baseline_of(columns, scope_of(columns, group))

    def of_one(kinds: Sequence[MoveKind], roster: Roster) -> Iterator[Prospect]:
        for worth, instance, ending in most_promising(columns, baseline, roster, targets, least_gain):
            yield Prospect(
                worth, 2 * SLACK * float(roster.rates[ending, instance, 0]), roster.instances[instance], kinds[ending]
            )

    return merge(*(of_one(*each) for each in rosters.items() if targets), key=lambda each: -each.worth)


def best_first(promising: Iterator[Prospect], moves_of: MovesOf) -> Iterator[tuple[float, LawfulMove]]:
    """As in Ganeti, a tie goes to the earlier instance, and then to the earlier target."""
    queue: list[tuple[tuple[float, int, str, int, int], LawfulMove, Iterator[tuple[float, LawfulMove]]]] = []
    prospect = latest = next(promising, None)
    while prospect or queue:
        if prospect and latest and (not queue or _may_beat(prospect, latest, -queue[0][0][0], queue[0][1])):
            moves, latest, prospect = moves_of(prospect.instance, prospect.kind), prospect, next(promising, None)
        else:
            rank, lawful, moves = heappop(queue)
            yield -rank[0], lawful
        if head := next(moves, None):
            heappush(queue, ((-head[0], *_turn(head[1])), head[1], moves))


def rescuing_if_need_be(proposals: Iterable[tuple[LawfulMove, Draft]]) -> Iterator[Draft]:
    """The drafts, for the search. A move off a down node may cost N+1, but only once its like have been refused."""
    for rescues, alike in runs(proposals, key=lambda proposal: proposal[0].stranded < 0):
        refused = []
        for _, draft in alike:
            yield draft
            refused += [draft] * rescues
        yield from (replace(draft, urgent=True) for draft in refused)


def _may_beat(prospect: Prospect, latest: Prospect, worth: float, best: LawfulMove) -> bool:
    """Instances that are alike promise just the same. If the first has kept that promise, the others can only tie."""
    is_alike = prospect.worth == latest.worth and _place(prospect.instance) > _place(best.mover.instance)
    return prospect.worth - prospect.slack * is_alike >= worth


def _place(instance: Instance) -> tuple[int, str]:
    return instance.order, instance.name


def _turn(lawful: LawfulMove) -> tuple[int, str, int, int]:
    instance, position = lawful.mover.instance, lawful.mover.columns.layout.position
    target = max((position[node] for node in lawful.nodes if node not in instance.nodes), default=-1)
    return *_place(instance), target, ("m", *DRBD_KINDS).index(lawful.kind)
